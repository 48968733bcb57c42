//! The rows about the driver's size.

use std::fs;
use std::path::Path;

use crate::driver::printed_rows;
use crate::row::Row;
use crate::support::{Sandbox, lib, root};

const KIB: f64 = 1024.0;

/// What makes the Rust example a kernel that starts by itself and only transmits.
const TO_TRANSMIT_ONLY: [(&str, &str); 2] = [
    (
        "wait_for_host(&mut { SERIAL }, 10_000)",
        "start(&[barepmc::Probe::sample(barepmc::Event::CYCLES)])",
    ),
    ("&mut { SERIAL }", "&mut barepmc::TransmitOnly(SERIAL)"),
];

fn example_file(path: &str) -> String {
    fs::read_to_string(root().join("firmware/examples").join(path)).unwrap()
}

/// An example's source, less the lines that are marked with this purpose.
fn without(purpose: &str, source: &str) -> String {
    let (begin, end) = (format!("// begin {purpose}"), format!("// end {purpose}"));
    assert!(source.contains(&begin), "nothing is marked `{purpose}`");
    let pieces = source.split(&begin);
    let kept = pieces.map(|piece| piece.split_once(&end).map_or(piece, |(_, rest)| rest));
    kept.collect()
}

/// A kernel's code, constants, initialised data and relocations. Its unwind tables are left out, since
/// only the host reads those.
fn loaded_bytes(kernel: &Path) -> f64 {
    let sandbox = Sandbox::new();
    let mut size = sandbox.program("size");
    let sizes = sandbox.spawn(size.arg("-A").arg(kernel)).wait().succeeds();
    let bytes = |line: &str| {
        let mut words = line.split_whitespace();
        let section = words.next()?;
        let kinds = [".text", ".rodata", ".data", ".got", ".rela"];
        let is_counted = kinds.iter().any(|kind| section.starts_with(kind));
        is_counted.then(|| words.next().unwrap().parse::<f64>().unwrap())
    };
    sizes.stdout.lines().filter_map(bytes).sum()
}

/// Builds the Rust example with this `main.rs`, at `opt-level = "z"` with LTO.
fn rust_kernel_bytes(source: &str) -> f64 {
    let folder = root().join("target/sizes");
    fs::create_dir_all(folder.join("src")).unwrap();
    for file in ["Cargo.toml", "Cargo.lock", "src/machine.rs"] {
        let text = example_file(&format!("rust/{file}"));
        let text = text.replace("../../driver", "../../firmware/driver");
        fs::write(folder.join(file), text).unwrap();
    }
    fs::write(folder.join("src/main.rs"), source).unwrap();
    let sandbox = Sandbox::new();
    let mut build = sandbox.program(root().join("scripts/cargo-bare"));
    build.arg(folder).args(["build", "--locked"]);
    build.args(["--target=x86_64-unknown-none", "--profile=small"]);
    for setting in ["inherits='release'", "opt-level='z'", "lto=true"] {
        build.arg(format!("--config=profile.small.{setting}"));
    }
    sandbox.spawn(&mut build).wait_without_limit().succeeds();
    loaded_bytes(&root().join("target/firmware/x86_64-unknown-none/small/example-kernel"))
}

/// Builds the C example with this `kernel.c`. Its Makefile links with `--gc-sections`.
fn c_kernel_bytes(source: &str) -> f64 {
    let sandbox = Sandbox::new();
    let (file, kernel) = (sandbox.path("kernel.c"), sandbox.path("kernel"));
    // Only the marked lines use some of the kernel's own functions.
    let pragma = "#pragma GCC diagnostic ignored \"-Wunused-function\"";
    fs::write(&file, format!("{pragma}\n{source}")).unwrap();
    let mut make = sandbox.program("make");
    make.arg("-C").arg(root().join("firmware/examples/c"));
    make.arg(format!("SOURCES={}", file.display()));
    make.arg(format!("OUT={}", kernel.display()));
    sandbox.spawn(&mut make).wait().succeeds();
    loaded_bytes(&kernel)
}

/// What the lines for sampling add to each example kernel, when it has none for counting.
fn added_to_examples() -> Vec<Row> {
    let [rust, c] =
        ["rust/src/main.rs", "c/kernel.c"].map(|file| without("counting", &example_file(file)));
    let mut transmitting = rust.clone();
    for (old, new) in TO_TRANSMIT_ONLY {
        assert!(transmitting.contains(old), "the example has no `{old}`");
        transmitting = transmitting.replace(old, new);
    }
    let in_detail = rust.replace("Setup::new()", "Setup::new().detail()");
    assert_ne!(in_detail, rust, "the example has no `Setup::new()`");
    let plain = rust_kernel_bytes(&without("sampling", &rust));
    vec![
        Row::new(
            "added-transmit",
            "Bytes that sampling adds to a Rust kernel that only transmits",
            rust_kernel_bytes(&transmitting) - plain,
        )
        .at_most(32.0 * KIB),
        Row::new(
            "added-requests",
            "The same, to one that takes requests",
            rust_kernel_bytes(&rust) - plain,
        )
        .at_most(48.0 * KIB),
        Row::new(
            "added-c",
            "The same, to the C example",
            c_kernel_bytes(&c) - c_kernel_bytes(&without("sampling", &c)),
        )
        .at_most(64.0 * KIB),
        Row::new(
            "added-detail",
            "The same, to a Rust kernel that takes requests and has detail",
            rust_kernel_bytes(&in_detail) - plain,
        ),
    ]
}

/// The code and constants of a member of the C library.
fn member_bytes(arch: &str, member: &str) -> f64 {
    let sandbox = Sandbox::new();
    let mut size = sandbox.program("size");
    size.arg(lib().join(format!("libbarepmc-{arch}.a")));
    let sizes = sandbox.spawn(&mut size).wait().succeeds();
    let line = sizes.stdout.lines().find(|line| line.contains(member));
    let columns = line
        .unwrap_or_else(|| panic!("no {member}: {sizes}"))
        .split_whitespace();
    columns
        .take(2)
        .map(|bytes| bytes.parse::<f64>().unwrap())
        .sum()
}

pub fn rows() -> Vec<Row> {
    let mut rows = added_to_examples();
    rows.extend([
        Row::new(
            "code-x86_64",
            "Bytes of the driver as a C library, x86_64",
            member_bytes("x86_64", "driver.o"),
        ),
        Row::new(
            "code-i686",
            "The same, i686",
            member_bytes("i686", "driver.o"),
        ),
        Row::new(
            "code-specs",
            "Bytes of the optional event parser and tables, x86_64",
            member_bytes("x86_64", "specs.o"),
        ),
    ]);
    rows.extend(printed_rows(&[
        ("static-bytes", "Bytes of a `Profiler`"),
        ("least-bytes", "Least bytes to lend it, for one CPU"),
        ("bytes-per-cpu", "Least bytes for each further CPU"),
    ]));
    rows
}
