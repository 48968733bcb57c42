//! The rows about the driver.

use std::fs;
use std::time::Instant;

use crate::perf::{ADDRESS_ONLY, WITH_18_FRAMES};
use crate::row::Row;
use crate::support::Sandbox;
use crate::support::costs::{self, CPU, Host, Nmi};
use crate::support::guest::printed;
use crate::support::profile::Report;

const BAUD: u32 = 115_200;
const LINE_BYTES_A_SECOND: f64 = BAUD as f64 / 10.0;

pub fn nmi() -> Vec<Row> {
    let (flat, chain, cut) = (Nmi::of("deep", 0), Nmi::of("wide", 64), Nmi::of("deep", 18));
    let for_locals = Nmi::of("mix", 5).instructions - Nmi::of("deep", 5).instructions;
    let (perf_flat, perf_chain) = (&ADDRESS_ONLY.nmi, &WITH_18_FRAMES.nmi);
    vec![
        Row::new(
            "nmi-address",
            "Instructions from NMI to IRET, address only",
            flat.instructions as f64,
        )
        .perf(perf_flat.instructions as f64)
        .at_most(190.0),
        Row::new(
            "nmi-chain",
            "The same with 18 frames",
            chain.instructions as f64,
        )
        .perf(perf_chain.instructions as f64)
        .at_most(430.0),
        Row::new(
            "nmi-locals",
            "The same, plus what a leaf with locals adds at 5 callers",
            (chain.instructions + for_locals) as f64,
        )
        .at_most(430.0),
        Row::new(
            "nmi-two-events",
            "Address only, for the second of two sampled events",
            Nmi::of_two_events().instructions as f64,
        )
        .at_most(300.0),
        Row::new(
            "nmi-cut",
            "The same with a longer chain, cut at 18 callers",
            cut.instructions as f64,
        ),
        Row::new(
            "pmu-accesses",
            "PMU register accesses per sample",
            chain.pmu_accesses as f64,
        )
        .perf(perf_chain.pmu_accesses as f64)
        .at_most(5.0),
    ]
}

pub fn detail() -> Vec<Row> {
    let row = |key, title, options: &str| {
        let sandbox = Sandbox::new();
        let words = format!("record --demo data --cpu corei7 --depth 0 {options}");
        sandbox
            .run(&format!("{words} {}", costs::REPORT))
            .succeeds();
        Row::new(key, title, Nmi::reported(&sandbox).instructions as f64)
    };
    vec![
        row("nmi-data", "Instructions in an NMI with --data", "--data"),
        row(
            "nmi-branches",
            "The same with 16 branches",
            "-e instructions --branches",
        ),
    ]
}

pub fn drain() -> Vec<Row> {
    let row = |key, title, workload, host| {
        Row::new(key, title, costs::instructions_per_sample(workload, host))
            .perf(WITH_18_FRAMES.nmi.instructions as f64)
    };
    vec![
        row(
            "drain-deep",
            "NMI plus drain, a known stack of 18 frames (perf: NMI alone)",
            "deep",
            Host::Listens,
        )
        .at_most(1100.0),
        row(
            "drain-wide",
            "The same over 512 stacks",
            "wide",
            Host::TalksBack,
        )
        .at_most(1800.0),
        row(
            "drain-wide-listening",
            "The same for a host that only listens",
            "wide",
            Host::Listens,
        ),
    ]
}

/// Samples a demo workload into `barepmc.data`, and checks that the recording is whole.
pub fn record(sandbox: &Sandbox, workload: &str, options: &str) -> Report {
    let words = format!("record --demo {workload} --cpu {CPU} -e instructions {options}");
    sandbox.run(&words).succeeds();
    let report = Report::of(sandbox, "barepmc.data");
    report.assert_whole();
    report
}

fn recorded_bytes(sandbox: &Sandbox) -> f64 {
    fs::metadata(sandbox.path("barepmc.data")).unwrap().len() as f64
}

pub fn bytes() -> Vec<Row> {
    let row = |key, title, workload, options| {
        let sandbox = Sandbox::new();
        record(
            &sandbox,
            workload,
            &format!("-n 100003 --append rounds=1000 {options}"),
        );
        // Records, and not samples, so that any that did merge cannot flatter the figure.
        let dump = sandbox.run("dump").succeeds().stdout;
        let records = dump.lines().filter(|line| line.starts_with("  sample "));
        Row::new(
            key,
            title,
            recorded_bytes(&sandbox) / records.count() as f64,
        )
        .perf(WITH_18_FRAMES.bytes as f64)
        .decimals(1)
    };
    vec![
        row(
            "bytes-deep",
            "Bytes per unmerged sample of 18 frames",
            "deep",
            "--depth 17",
        )
        .at_most(24.0),
        row("bytes-wide", "The same over 512 stacks", "wide", "").at_most(28.0),
    ]
}

pub fn line() -> Vec<Row> {
    let sandbox = Sandbox::new();
    let start = Instant::now();
    let report = record(
        &sandbox,
        "wide",
        &format!("-n 5003 --append rounds=500 --baud {BAUD}"),
    );
    let seconds = start.elapsed().as_secs_f64();
    assert!(
        recorded_bytes(&sandbox) <= seconds * LINE_BYTES_A_SECOND,
        "the line was not paced"
    );
    let folded = sandbox.run("export --format folded").succeeds().stdout;
    let stacks = folded.lines().filter(|line| line.contains(";wide_work "));
    assert!(stacks.count() >= 500, "too few stacks were sampled");
    // A stretched sample stands for several, but is only one.
    let dump = sandbox.run("dump").succeeds().stdout;
    let overflows = dump
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("overflows="));
    let taken: f64 = overflows.map(|count| count.parse::<f64>().unwrap()).sum();
    assert!(taken <= report.samples());
    vec![
        Row::new(
            "line",
            "Samples a second through 115200 baud, 512 stacks, none lost",
            taken / seconds,
        )
        .perf(LINE_BYTES_A_SECOND / WITH_18_FRAMES.bytes as f64)
        .at_least(5000.0),
    ]
}

pub fn printed_rows(rows: &[(&'static str, &str)]) -> Vec<Row> {
    let console = costs::hooks_and_memory();
    let row = |&(key, title): &(_, &str)| Row::new(key, title, printed(&console, key) as f64);
    rows.iter().map(row).collect()
}

pub fn hooks() -> Vec<Row> {
    printed_rows(&[
        (
            "region-idle",
            "Instructions of an empty region, with no measurement",
        ),
        (
            "region-active",
            "The same, counting one event and logging it",
        ),
        (
            "switch-idle",
            "Instructions of the task-switch hook, with no measurement",
        ),
        (
            "switch-active",
            "The same, counting one event for both tasks",
        ),
    ])
}
