//! Compiles the docs' Rust and C against the real interfaces.

use std::fs;

use super::page::Block;
use crate::support::{Sandbox, root};

/// What a Rust fragment may use without declaring it.
const RUST_SETTING: &str = "#![no_std]
#![allow(unused, unreachable_code)]
fn fragment(mut serial: barepmc::Uart16550, mut table: [u32; 4]) -> Result<(), barepmc::Error> {
    use barepmc_demo::{current_cpu, profiler::PROFILER};
    fn stack_holding(_: usize) -> Option<core::ops::Range<usize>> { None }
    fn sort(_: &mut [u32]) {}
    { FRAGMENT }
    Ok(())
}";

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// Whether an example kernel has each line, other than comments that say where a piece goes.
pub fn is_excerpt(block: &Block) -> bool {
    let page = block.place.split(':').next().unwrap();
    let file = match (page, block.language.as_str()) {
        ("docs/smp.md", "c") => "smp/profiler.c",
        ("docs/data.md", "c") => "c/heap.c",
        ("docs/limine.md", "rust") => "limine/src/main.rs",
        ("docs/bootloader.md", "rust") => "bootloader/src/executor.rs",
        ("docs/uefi.md", "rust") => "uefi/src/main.rs",
        ("docs/uefi.md", "toml") => "uefi/.cargo/config.toml",
        (_, "c") => "c/kernel.c",
        (_, "rust") => "rust/src/main.rs",
        _ => "rust/.cargo/config.toml",
    };
    let example = read(&format!("firmware/examples/{file}"));
    (block.text.lines().map(str::trim))
        .filter(|line| !(line.is_empty() || line.starts_with("//") && line.ends_with(':')))
        .all(|line| example.lines().any(|its| its.trim() == line))
}

/// Checks all `blocks` for bare metal, each as a crate of a package that depends on the demo kernel.
pub fn compile_rust<'a>(blocks: impl Iterator<Item = &'a Block>) -> Result<(), String> {
    let sandbox = Sandbox::new();
    let mut manifest = format!(
        "[workspace]
        [package]
        name = 'docs'
        edition = '2024'
        [dependencies]
        barepmc = {{ path = '{root}/firmware/driver' }}
        barepmc-demo = {{ path = '{root}/firmware/demo' }}
        barepmc-events = {{ path = '{root}/events' }}
        # As the demo's, so that what is built for it serves here.
        [profile.release]
        panic = 'abort'
        debug = true\n",
        root = root().display()
    );
    for block in blocks {
        let name = block.place.replace(['/', '.', ':'], "-");
        let (source, kind) = match block.text.contains("#![no_main]") {
            true => (block.text.clone(), "bin"),
            false => (RUST_SETTING.replace("FRAGMENT", &block.text), "lib"),
        };
        fs::write(sandbox.path(&format!("{name}.rs")), source).unwrap();
        manifest +=
            &format!("[[example]]\nname = '{name}'\npath = '{name}.rs'\ncrate-type = ['{kind}']\n");
    }
    fs::write(sandbox.path("Cargo.toml"), manifest).unwrap();
    fs::write(sandbox.path("Cargo.lock"), read("firmware/demo/Cargo.lock")).unwrap();

    let mut cargo = sandbox.program(root().join("scripts/cargo-bare"));
    cargo.args([".", "check", "--quiet", "--offline", "--release"]);
    cargo.args(["--examples", "--keep-going", "--target=x86_64-unknown-none"]);
    let outcome = sandbox.spawn(&mut cargo).wait_without_limit();
    (outcome.code == Some(0))
        .then_some(())
        .ok_or(outcome.stderr)
}

/// Checks a whole file, if the block includes a header, and otherwise a function's body.
pub fn compile_c(block: &Block) -> Result<(), String> {
    let sandbox = Sandbox::new();
    let source = match &block.text {
        text if text.contains("#include") => text.clone(),
        text => format!("#include <barepmc.h>\nvoid fragment(void) {{\n{text}}}\n"),
    };
    fs::write(sandbox.path("block.c"), source).unwrap();
    let mut gcc = sandbox.program("gcc");
    gcc.args(["-fsyntax-only", "-ffreestanding", "-Wall", "-Werror"]);
    gcc.args(["-Wno-unused", "block.c", "-I"]);
    gcc.arg(root().join("firmware/capi/include"));
    let outcome = sandbox.spawn(gcc.env("LC_ALL", "C")).wait();
    let fault = format!("{}: {}", block.place, outcome.stderr);
    (outcome.code == Some(0)).then_some(()).ok_or(fault)
}
