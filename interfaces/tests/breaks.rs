//! Changes small interfaces in one way at a time, and asks the guard whether that is a break.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// Replaces the first text with the second. If that is a break, the third is among what was lost.
type Change = (&'static str, &'static str, Option<&'static str>);

/// Makes what the guard reads of the source that it is given.
type Prepare = fn(&Path) -> PathBuf;

fn guard(action: &str, folder: &Path, kind: &str, source: &str, prepare: Prepare) -> Output {
    let path = folder.join("sample");
    fs::write(&path, source).unwrap();
    let mut guard = Command::new(env!("CARGO_BIN_EXE_barepmc-interfaces"));
    guard.arg(action).arg(folder.join("listing")).arg(kind);
    guard.arg(prepare(&path)).output().unwrap()
}

fn assert_verdicts(kind: &str, source: &str, prepare: Prepare, changes: &[Change]) {
    let folder = tempfile::tempdir().unwrap();
    let run = |action, source: &str| {
        let output = guard(action, folder.path(), kind, source, prepare);
        let said = String::from_utf8(output.stderr).unwrap();
        (output.status.success(), said)
    };
    assert!(!run("check", source).0, "a missing listing passed");
    assert_eq!(run("update", source), (true, String::new()));
    assert_eq!(run("check", source), (true, String::new()));
    for &(from, to, lost) in changes {
        assert!(source.contains(from), "{from}");
        // `update` must refuse a break as `check` does, and leave the listing as it was.
        let action = if lost.is_some() { "update" } else { "check" };
        let (passed, said) = run(action, &source.replacen(from, to, 1));
        assert_eq!(passed, lost.is_none(), "{from} to {to}: {said}");
        let broken = said.split("New:").next().unwrap();
        assert!(broken.contains(lost.unwrap_or("")), "{to}: {said}");
    }
    assert_eq!(run("check", source), (true, String::new()));

    let (from, to, _) = changes.iter().find(|change| change.2.is_some()).unwrap();
    let broken = source.replacen(from, to, 1);
    assert!(!run("check", &broken).0);
    assert!(run("rewrite", &broken).0 && run("check", &broken).0);
}

const RUST: &str = "
    #![no_std]
    pub fn gone() {}
    pub fn takes(value: u32) -> u32 { value }
    pub const fn early() {}
    pub struct Literal { pub a: u8 }
    #[non_exhaustive] pub struct Open { pub b: u8 }
    #[derive(Clone)] pub struct Opaque<T = u8> { hidden: u16, of: T }
    impl<T: Clone> Opaque<T> { pub fn method(&self) {} }
    pub enum Closed { One, Two { c: u8 } }
    #[non_exhaustive] pub enum Growing { First }
    pub trait Duty { fn must(&self); fn may(&self) {} }
    mod private { pub struct Moved; }
    pub use private::Moved;
    pub use core::ops::Range as Span;
    pub fn gives() -> Moved { Moved }
    #[doc(hidden)] pub mod internal { pub fn anything() {} }
";

fn rustdoc_json(source: &Path) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut rustdoc = Command::new(root.join("scripts/lib/rustdoc-json"));
    rustdoc.arg("--edition=2024").arg(source);
    rustdoc.arg("-o").arg(source.parent().unwrap());
    assert!(rustdoc.status().unwrap().success());
    source.with_extension("json")
}

#[test]
fn rust() {
    let version = Command::new("rustdoc").arg("-V").output().unwrap().stdout;
    let wanted = env!("CARGO_PKG_RUST_VERSION");
    if !version.starts_with(format!("rustdoc {wanted}.").as_bytes()) {
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), "SKIPPED rust: it needs Rust {wanted}");
        return;
    }
    #[rustfmt::skip]
    let changes = [
        ("pub fn gone", "fn gone", Some("pub fn gone()")),
        ("value: u32) -> u32 { value }", "value: u8) -> u32 { 0 }", Some("takes(u32)")),
        ("pub fn takes", "pub unsafe fn takes", Some("takes(u32)")),
        ("const fn early", "fn early", Some("early() => const")),
        ("pub a: u8", "pub a: u8, pub z: u8", Some("Literal => exactly {a}")),
        ("pub a: u8", "pub a: u8, z: u8", Some("Literal => exactly {a}")),
        ("pub struct Literal", "#[non_exhaustive] pub struct Literal", Some("exactly {a}")),
        ("One, Two", "One, Three, Two", Some("Closed => exactly {One, Two}")),
        ("c: u8", "c: u8, d: u8", Some("Two => exactly {c}")),
        ("{ First }", "{ First { e: u8 } }", Some("First => exactly itself")),
        ("fn must(&self);", "fn must(&self); fn also(&self);", Some("requires exactly {must}")),
        ("fn may(&self) {}", "fn may(&self);", Some("requires exactly {must}")),
        ("fn may(&self) {}", "fn may(&self) {} fn any<T>(&self) {}", Some("Duty => dyn")),
        ("trait Duty", "trait Duty: Send", Some("pub trait Duty")),
        ("hidden: u16", "hidden: *const u8", Some("Send for Opaque")),
        ("hidden: u16", "hidden: core::cell::Cell<u8>", Some("Sync for Opaque")),
        ("#[derive(Clone)]", "", Some("Clone for Opaque")),
        ("<T = u8>", "<T>", Some("T = ")),
        ("impl<T: Clone>", "impl<T: Copy>", Some("method")),
        ("Range as", "RangeTo as", Some("Span => Range")),
        ("pub fn gone() {}", "pub const fn gone() {} pub struct New;", None),
        ("value: u32) -> u32 { value }", "renamed: u32) -> u32 { 0 }", None),
        ("pub b: u8", "pub b: u8, pub z: u8", None),
        ("hidden: u16", "hidden: u16, more: u64", None),
        ("{ First }", "{ First, Second(u8) }", None),
        ("fn must(&self);", "fn must(&self); fn also(&self) {}", None),
        ("pub enum Closed", "#[derive(Debug)] pub enum Closed", None),
        ("{ pub struct Moved; }", "{ mod deep { pub struct Moved; } pub use deep::*; }", None),
        ("pub fn anything() {}", "", None),
    ];
    assert_verdicts("rust", RUST, rustdoc_json, &changes);
}

#[test]
fn json_of_an_unknown_format_is_told_from_a_break() {
    let folder = tempfile::tempdir().unwrap();
    let json = r#"{"format_version": 999, "paths": {}}"#;
    let output = guard("rewrite", folder.path(), "rust", json, Path::to_path_buf);
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("format 999"));
}

const C: &str = "
    #include <stddef.h>
    #include <stdint.h>
    #define BAREPMC_LIMIT 16
    typedef enum barepmc_status { BAREPMC_OK, BAREPMC_BAD } barepmc_status;
    typedef uint32_t barepmc_task;
    typedef struct barepmc_error { uint32_t code; uint64_t value; char text[8]; } barepmc_error;
    struct barepmc_setup { size_t size; void (*call)(int); };
    struct barepmc_probe { void *event; uint32_t flags; };
    struct barepmc_total { int count; int reserved[2]; };
    struct barepmc_overflow { int cpu; };
    void barepmc_gone(void);
    barepmc_status barepmc_read(size_t event, struct barepmc_error *error);
    void barepmc_init_sized(const struct barepmc_setup *, const struct barepmc_probe *, size_t);
    static inline int barepmc_inline(void) { return 0; }
";

#[test]
fn c() {
    #[rustfmt::skip]
    let changes = [
        ("void barepmc_gone(void);", "", Some("barepmc_gone: void ()")),
        ("size_t event", "uint32_t event", Some("barepmc_read")),
        ("inline int", "inline long", Some("barepmc_inline: int ()")),
        ("LIMIT 16", "LIMIT 17", Some("BAREPMC_LIMIT 16")),
        ("OK, ", "OK, BAREPMC_NEW, ", Some("BAREPMC_BAD = 1")),
        ("uint32_t barepmc_task", "uint64_t barepmc_task", Some("barepmc_task: uint32_t")),
        ("text[8];", "text[8]; int more;", Some("x86_64 size 24 | i686 size 20")),
        ("text[8];", "text[7];", Some("char[8]")),
        // It fits into padding on x86_64.
        ("code;", "code; int more;", Some("value: uint64_t => i686 at 4")),
        ("{ size_t size;", "{ int first; size_t size;", Some("x86_64 at 0 | i686 at 0")),
        ("(*call)(int)", "(*call)(long)", Some("void (int) *")),
        ("flags;", "flags; uint32_t more;", Some("x86_64 padding 12..16")),
        ("int reserved[2]", "int more, reserved[2]", Some("barepmc_total => x86_64 size 12")),
        ("int reserved[2]", "int more, reserved[1]", None),
        ("int cpu;", "int cpu, more;", None),
        ("flags;", "flags; size_t more;", None),
        ("(int);", "(int); int last;", None),
        ("BAREPMC_BAD }", "BAREPMC_BAD, BAREPMC_NEW }", None),
        ("gone(void);", "gone(void); int barepmc_new(int);", None),
        ("size_t event, struct barepmc_error", "size_t renamed, barepmc_error", None),
    ];
    assert_verdicts("c", C, Path::to_path_buf, &changes);
}

const COMMANDS: &str = "#!/bin/sh
[ $1 = -h ] && echo 'Commands:
  record  Sample a kernel,
          at length
  ports   List' && exit
echo 'Usage: barepmc record [OPTIONS] <KERNEL> [WORD]...

Arguments:
  <KERNEL>   The kernel
  [WORD]...  Words

Options:
  -o, --output <FILE>      The file
      --demo [<WORKLOAD>]  A workload
      --cpu <CPU>          The PMU [possible values: p6,
                           k7]

Examples:
  barepmc record --example'
";

#[test]
fn commands() {
    let executable: Prepare = |path| {
        // A copy, since a file that a parallel test's child has inherited open cannot be run.
        let copy = path.with_extension("sh");
        let copied = Command::new("cp").arg(path).arg(&copy).status();
        assert!(copied.unwrap().success());
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o755)).unwrap();
        copy
    };
    #[rustfmt::skip]
    let changes = [
        ("  ports ", "  lines ", Some("barepmc ports")),
        ("--output", "--out", Some("barepmc record --output")),
        ("-o, ", "    ", Some("--output => -o")),
        ("[<WORKLOAD>]", "<WORKLOAD>", Some("--demo => alone")),
        ("k7]", "k8]", Some("--cpu => k7")),
        ("[OPTIONS] ", "[OPTIONS] --cpu <CPU> ", Some("requires exactly (VALUE)")),
        ("[WORD]...  ", "[WORD]  ", Some("argument 2 => repeated")),
        ("k7]", "k7, k8]\n      --new  A flag", None),
        ("<FILE>      The file", "<PATH>  Other words", None),
        ("  ports ", "  new  New\n  ports ", None),
        ("--example", "", None),
    ];
    assert_verdicts("commands", COMMANDS, executable, &changes);
}
