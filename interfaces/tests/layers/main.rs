//! Each crate's modules form layers: no import goes upwards, and none closes a cycle.

mod imports;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use imports::{Crate, Import};

/// Each crate's top-level modules, lowest layer first. Modules of one layer may use each other, if that
/// closes no cycle.
const DRIVER: &[&str] = &[
    "support",
    "hw",
    "console",
    "kernel pmu",
    "counters setup",
    "stack",
    "buffer",
    "blocks tasks",
    "percpu",
    "session",
    "stream",
    "remote",
    "profiler",
    "check",
];
const C_LIBRARY: &[&str] = &[
    "error abi registers",
    "setup event line own_stacks",
    "kernel",
    "console counters cpu_numbers hooks measurement nmi pump region self_test setup_lines start_up totals tracked_blocks",
];
const DEMO: &[&str] = &[
    "multiboot options memory arch",
    "clock apic cpus topology console exit loader",
    "task profiler",
    "smp scheduler trap",
    "workloads check boot",
];

/// All that is wrong with the imports of the crate whose root is in `src`.
fn faults(src: &Path, layers: &[&str]) -> Vec<String> {
    let code = Crate::read(src);
    [breaches(&code, layers), cycles(&code.imports())].concat()
}

/// The modules that are in no layer, and the imports from a higher one.
fn breaches(code: &Crate, layers: &[&str]) -> Vec<String> {
    let layer = |module: &[String]| match module.first() {
        Some(name) => (layers.iter()).position(|layer| layer.split(' ').any(|it| it == name)),
        None => Some(layers.len()),
    };
    let unlisted = code
        .modules()
        .filter(|it| it.len() == 1 && layer(it).is_none());
    let mut faults = Vec::from_iter(unlisted.map(|it| format!("{} is in no layer", it[0])));
    for import in &code.imports() {
        if layer(&import.from).is_some_and(|from| Some(from) < layer(&import.to)) {
            faults.push(format!("upwards: {}", describe(import)));
        }
    }
    faults
}

fn cycles(imports: &BTreeSet<Import>) -> Vec<String> {
    let mut graph = Graph::new();
    for import in imports {
        let (from, to) = siblings(import);
        graph.entry(from).or_default().entry(to).or_insert(import);
    }
    let mut cycles = Vec::from_iter(graph.keys().filter_map(|node| shortest_cycle(&graph, node)));
    cycles.sort();
    cycles.dedup();
    Vec::from_iter(cycles.iter().map(|it| format!("cycle: {}", it.join("; "))))
}

fn describe(import: &Import) -> String {
    let name = |module: &[String]| {
        if module.is_empty() {
            "lib".into()
        } else {
            module.join("::")
        }
    };
    format!(
        "{} uses {}::{}",
        name(&import.from),
        name(&import.to),
        import.item
    )
}

/// One import for each pair of files or folders of which the first uses the second.
type Graph<'a> = BTreeMap<String, BTreeMap<String, &'a Import>>;

/// The two entries of one folder that an import joins. A cycle of files is a cycle of such entries in
/// the deepest folder that holds them all, so one graph shows cycles both of files and of modules.
fn siblings(import: &Import) -> (String, String) {
    let shared = (import.from.iter().zip(&import.to))
        .take_while(|(a, b)| a == b)
        .count();
    let entry = |module: &[String]| match module.get(..=shared) {
        Some(child) => child.join("/"),
        None => module.join("/") + "/mod.rs",
    };
    (entry(&import.from), entry(&import.to))
}

/// The imports of a shortest way from `start` back to it, sorted.
fn shortest_cycle(graph: &Graph, start: &String) -> Option<Vec<String>> {
    let mut ways = vec![(start, Vec::new())];
    let mut next = 0;
    while let Some((node, way)) = ways.get(next).cloned() {
        next += 1;
        for (to, import) in graph.get(node).into_iter().flatten() {
            let mut way = [&way[..], &[describe(import)]].concat();
            if to == start {
                way.sort();
                return Some(way);
            }
            if ways.iter().all(|(seen, _)| *seen != to) {
                ways.push((to, way));
            }
        }
    }
    None
}

fn assert_layered(folder: &str, layers: &[&str]) {
    // Cargo runs a test in its package's folder.
    let root = Path::new("../firmware");
    let faults = faults(&root.join(folder).join("src"), layers);
    assert!(
        faults.is_empty(),
        "in firmware/{folder}:\n{}",
        faults.join("\n")
    );
}

#[test]
fn the_driver_is_layered() {
    assert_layered("driver", DRIVER);
}

#[test]
fn the_c_library_is_layered() {
    assert_layered("capi", C_LIBRARY);
}

#[test]
fn the_demo_is_layered() {
    assert_layered("demo", DEMO);
}

/// Within one of these modules, files may still use the types of its `mod.rs`.
#[test]
fn the_top_level_modules_of_the_host_form_no_cycle() {
    for src in ["../host/profile/src", "../host/cli/src"] {
        let mut imports = Crate::read(Path::new(src)).imports();
        imports.retain(|it| !it.from.is_empty() && it.from.first() != it.to.first());
        assert_eq!(cycles(&imports), [""; 0], "in {src}");
    }
}

/// The faults of a small layered crate, after `code` is added to one of its files.
fn faults_with(file: &str, code: &str) -> Vec<String> {
    let src = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "lib.rs",
            "mod low; mod high; mod side; pub use high::Top as Renamed; pub struct Root;",
        ),
        (
            "low/mod.rs",
            "mod a; mod b; pub use a::A; pub use b::B; pub const C: u8 = 0;",
        ),
        ("low/a.rs", "pub struct A(pub u8); const D: u8 = super::C;"),
        ("low/b.rs", "use super::A; pub struct B(A);"),
        ("side.rs", "pub fn side(_: crate::low::A) {}"),
        (
            "high.rs",
            "pub struct Top(crate::low::B); macro_rules! shout { () => {} }",
        ),
        ("new.rs", ""),
    ] {
        let path = src.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, [text, if name == file { code } else { "" }].concat()).unwrap();
    }
    faults(src.path(), &["low side", "high"])
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for (code, item) in [
        ("use crate::high::Top;", "high::Top"),
        ("use crate::{low::B, high::{Top as T}};", "high::Top"),
        ("use crate::Renamed;", "high::Top"),
        ("use super::high::*;", "high::*"),
        (
            "use crate::high::{self as h}; fn f(_: h::Top) {}",
            "high::Top",
        ),
        ("fn f() { use crate::{high::Top}; }", "high::Top"),
        (
            "fn f() { asm!(\"\", sym crate::Renamed::new); }",
            "high::Top",
        ),
        ("fn f() { shout!(); }", "high::shout!"),
        ("use crate::shout;", "high::shout!"),
        ("fn f() -> crate::Root {}", "lib::Root"),
    ] {
        let expected = format!("upwards: side uses {item}");
        assert_eq!(faults_with("side.rs", code), [expected], "{code}");
    }
}

#[test]
fn a_cycle_is_found_among_files_and_among_modules() {
    for (file, code, cycle) in [
        (
            "low/a.rs",
            "use crate::low::B;",
            "low::a uses low::b::B; low::b uses low::a::A",
        ),
        (
            "low/mod.rs",
            "fn f(_: A) {}",
            "low uses low::a::A; low::a uses low::C",
        ),
        // The files form no cycle here, but `low` and `side` do.
        (
            "low/b.rs",
            "use crate::side::side;",
            "low::b uses side::side; side uses low::a::A",
        ),
    ] {
        assert_eq!(faults_with(file, code), [format!("cycle: {cycle}")]);
    }
}

#[test]
fn a_new_module_must_be_given_a_layer() {
    assert_eq!(faults_with("lib.rs", "mod new;"), ["new is in no layer"]);
}

#[test]
fn tests_comments_and_fields_are_no_imports() {
    let code =
        "/** [`crate::Renamed`] */ fn f(it: X) { it.B; } #[cfg(test)] mod t { use crate::Root; }";
    assert_eq!(faults_with("low/mod.rs", code), [""; 0]);
}
