//! Names and callers, checked against what gcc and binutils make of small programs.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod api;
mod branches;
mod built;
mod callers;
mod causes;
mod damaged;
mod data;
mod debug_files;
mod images;
mod margins;
mod names;
mod overhead;
mod pe;
mod rebuilt;
mod reports;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use barepmc_profile::internal::{
    Filter, Profile, SymbolError, SymbolOptions, Symbolizer,
    analysis::{Inlining, View},
    recording::Recording,
};

use built::Built;

/// Runs a program with `words`, split at spaces, and `paths`, and gives its output.
fn run(program: impl AsRef<Path>, words: &str, paths: &[&Path]) -> String {
    let mut command = Command::new(program.as_ref());
    let output = command.args(words.split_whitespace()).args(paths).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

fn compile(source: &str, flags: &str, output: PathBuf) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/symbols");
    let flags = format!("-O2 -fno-omit-frame-pointer -fno-stack-protector {flags} -o");
    run("gcc", &flags, &[&output, &folder.join(source)]);
    output
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

/// The address of each defined symbol, according to `nm`.
fn addresses(elf: &Path) -> BTreeMap<String, u64> {
    let symbol = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        (words[2].to_owned(), hex(words[0]))
    };
    run("nm", "--defined-only", &[elf])
        .lines()
        .map(symbol)
        .collect()
}

/// The address after `caller`'s call of `callee`, according to `objdump`.
fn return_address(elf: &Path, caller: &str, callee: &str) -> u64 {
    let code = run("objdump", &format!("--disassemble={caller}"), &[elf]);
    let mut lines = code
        .lines()
        .skip_while(|it| !it.ends_with(&format!("<{callee}>")));
    hex(lines.nth(1).unwrap().split(':').next().unwrap().trim())
}

/// The 32 bytes at `address` in `.text`, according to `objcopy`.
fn code_at(elf: &Path, address: u64) -> [u8; 32] {
    let sections = run("objdump", "-h -j .text", &[elf]);
    let mut words = sections.split_whitespace().skip_while(|&it| it != ".text");
    let (start, text) = (
        hex(words.nth(2).unwrap()),
        tempfile::NamedTempFile::new().unwrap(),
    );
    run("objcopy", "-O binary -j .text", &[elf, text.path()]);
    let text = std::fs::read(text).unwrap();
    std::array::from_fn(|at| *text.get((address - start) as usize + at).unwrap_or(&0))
}

fn text_of(write: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut text = Vec::new();
    write(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn with_elfs(elfs: &[&Path]) -> SymbolOptions {
    SymbolOptions {
        elfs: elfs.iter().map(|&elf| elf.to_owned()).collect(),
        ..SymbolOptions::default()
    }
}

fn profile(recording: &Recording, options: SymbolOptions) -> Result<Profile, SymbolError> {
    Symbolizer::new(options)?.profile(recording, &Filter::default())
}

/// Each chain as `outer;inner`, with its samples.
fn chains(profile: &Profile) -> BTreeMap<String, u64> {
    let view = View {
        inlining: Inlining::All,
        ..View::default()
    };
    let chains = profile.chains(&profile.events[0], view);
    let folded = chains.iter().map(|(chain, samples)| {
        let names: Vec<_> = chain.map(|label| label.name.as_str()).collect();
        (names.join(";"), samples)
    });
    folded.collect()
}

fn names(profile: &Profile) -> Vec<String> {
    chains(profile).into_keys().collect()
}

#[track_caller]
fn assert_warns(profile: &Profile, text: &str) {
    let warnings = &profile.warnings;
    assert!(warnings.iter().any(|it| it.contains(text)), "{warnings:?}");
}
