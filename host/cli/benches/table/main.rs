//! The program behind `scripts/bench`: measures barepmc beside Linux perf, and prints the table.

mod driver;
mod emulator;
mod exec;
mod exits;
mod host;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/outside/kernels.rs"]
mod kernels;

mod perf;
mod ports;
mod row;
mod size;
mod stub;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
mod usage;

use std::process::ExitCode;

use row::Row;

type Measure = fn() -> Vec<Row>;

const GROUPS: [(&str, Measure); 13] = [
    ("nmi", driver::nmi),
    ("exits", exits::rows),
    ("detail", driver::detail),
    ("drain", driver::drain),
    ("bytes", driver::bytes),
    ("line", driver::line),
    ("ports", ports::rows),
    ("exec", exec::rows),
    ("report", host::report),
    ("emulator", emulator::rows),
    ("gdb", stub::gdb),
    ("hooks", driver::hooks),
    ("size", size::rows),
];

fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args().skip(1).collect();
    if words.first().is_some_and(|word| word == usage::FLAG) {
        return usage::run_and_record(&words[1..]);
    }
    let as_json = words.iter().any(|word| word == "--json");
    // Cargo adds `--bench`.
    words.retain(|word| word != "--json" && word != "--bench");
    let names = GROUPS.map(|(name, _)| name);
    if let Some(word) = words.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("bench: error: '{word}' is not one of: {}", names.join(" "));
        return ExitCode::from(2);
    }

    let mut rows = Vec::new();
    for (name, measure) in GROUPS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            eprintln!("bench: measuring {name}");
            rows.extend(measure());
        }
    }
    match as_json {
        true => println!("{:#}", row::json(&rows)),
        false => print!("{}", row::table(&rows)),
    }
    ExitCode::SUCCESS
}
