//! The self-test, on healthy PMUs, on faulty ones, and over bad cables.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use serde_json::Value;

use crate::support::bench::{Adapter, Board, Cable, Fault};
use crate::support::{Sandbox, demo_kernel};

fn check(words: &str, status: i32) -> Value {
    let outcome = Sandbox::new().run(&format!("check --demo --json {words}"));
    outcome.exits(status).json()
}

/// The findings whose `field` is `value`.
pub fn having<'a>(report: &'a Value, field: &str, value: &str) -> Vec<&'a Value> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding[field] == value).collect()
}

/// The kernel skips timing the line when a busy host keeps it from finding its clock's rate.
pub fn assert_no_counter_test_is_skipped(report: &Value) {
    for skipped in having(report, "status", "skip") {
        assert_eq!(skipped["test"], "transmit", "{skipped}");
    }
}

/// Each failure as `COUNTER TEST CAUSE`, for all CPUs together.
fn failures(report: &Value) -> Vec<String> {
    let describe = |finding: &Value| {
        let words =
            ["counter", "test", "cause"].map(|field| finding[field].as_str().unwrap_or("-"));
        words.join(" ")
    };
    let failures = having(report, "status", "fail").into_iter().map(describe);
    Vec::from_iter(BTreeSet::from_iter(failures))
}

#[test]
fn every_healthy_model_passes_every_test_on_every_counter() {
    let models = [
        ("p6", 2, 40),
        ("k7", 4, 48),
        ("core2", 5, 40),
        ("corei7", 7, 48),
        ("atom", 3, 40),
        ("zen", 6, 48),
        ("kvm-intel", 7, 48),
        ("penryn", 5, 40),
        ("pineview", 3, 40),
    ];
    assert_eq!(models.len(), barepmc_vpmu::MODELS.len());
    for (model, counters, width) in models {
        let report = check(&format!("--cpu {model} --smp 2"), 0);
        assert_no_counter_test_is_skipped(&report);
        for test in "firmware read-back width loop rdpmc overflow ring-0 ring-3 nmi skid".split(' ')
        {
            assert_eq!(
                having(&report, "test", test).len(),
                2 * counters,
                "{model} {test}"
            );
        }
        for (test, value) in [
            ("width", width),
            ("loop", 100_000),
            ("nmi", 32),
            ("from-board", 0),
        ] {
            let findings = having(&report, "test", test);
            assert!(
                !findings.is_empty() && findings.iter().all(|finding| finding["value"] == value),
                "{findings:?}"
            );
        }
    }
}

#[test]
fn each_fault_is_named_and_nothing_else_is() {
    for (model, general, fixed) in [("p6", 2, 0), ("core2", 2, 3), ("zen", 6, 0)] {
        let on = |general: usize, fixed: usize, failure: &str| -> Vec<_> {
            let general = (0..general).map(|counter| format!("{counter} {failure}"));
            general
                .chain((0..fixed).map(|counter| format!("fixed{counter} {failure}")))
                .collect()
        };
        for (fault, expected) in [
            ("dead-counter:1", vec!["1 loop dead-counter".into()]),
            ("firmware", vec!["0 firmware held-by-firmware".into()]),
            ("narrow:36", on(general, fixed, "width narrow-counter")),
            ("no-interrupt", on(general, fixed, "nmi no-interrupt")),
            // Skid is judged only in instructions.
            ("late-nmi", on(general, fixed.min(1), "skid late-nmi")),
        ] {
            let report = check(&format!("--cpu {model} --pmu-option fault={fault}"), 1);
            assert_eq!(failures(&report), expected, "{model} {fault}");
            let first = having(&report, "status", "fail")[0]["value"].as_u64();
            match fault {
                "narrow:36" => assert_eq!(first, Some(36)),
                "late-nmi" => assert!((5000..5200).contains(&first.unwrap()), "{first:?}"),
                _ => {}
            }
        }
    }
}

#[test]
fn each_rarer_fault_is_named_too() {
    let on_both = |failures: &[&str]| -> Vec<_> {
        let on = |counter| failures.iter().map(move |it| format!("{counter} {it}"));
        on(0).chain(on(1)).collect()
    };
    let stopped = ["0 nmi nmis-stop", "1 nmi no-interrupt"].map(String::from);
    for (fault, expected) in [
        ("miscounts", on_both(&["loop miscounts"])),
        ("rdpmc", on_both(&["rdpmc rdpmc"])),
        ("no-overflow", on_both(&["overflow no-overflow"])),
        (
            "ring-filter",
            on_both(&["ring-0 ring-filter", "ring-3 ring-filter"]),
        ),
        ("extra-nmis", on_both(&["nmi extra-nmis"])),
        ("nmis-stop", stopped.into()),
    ] {
        let report = check(&format!("--cpu p6 --pmu-option fault={fault}"), 1);
        assert_eq!(failures(&report), expected, "{fault}");
    }
}

#[test]
fn no_pmu_is_a_failure_and_no_crash() {
    assert_eq!(failures(&check("--cpu none", 1)), ["- presence no-pmu"]);
    // Every target names a workload, which the self-test replaces.
    let named = Sandbox::new().run("check --demo split --cpu none");
    named.exits(1).says("no-pmu");
}

#[test]
fn a_cpu_with_no_apic_boots_and_is_told_so() {
    let report = check("--cpu core2 -- -cpu core2duo,-apic", 1);
    assert_eq!(failures(&report), ["- apic no-apic"]);
    assert_eq!(having(&report, "test", "loop").len(), 5);
}

#[test]
fn a_sweep_tells_what_counts_from_what_is_not_modelled() {
    let report = check("--cpu k7 --sweep", 0);
    let events = having(&report, "test", "event");
    assert!(events.len() > 30, "{report:#}");
    let event = |name| having(&report, "event", name)[0];
    assert!(event("branches")["value"].as_u64().unwrap() >= 4000);
    assert!(event("dc-misses")["value"].as_u64().unwrap() >= 4000);
    assert_eq!(event("cache-misses")["detail"], "not on this CPU");
    let unmodelled = having(&report, "detail", "not modelled");
    assert!(unmodelled.len() > 10 && unmodelled.iter().all(|event| event["value"].is_null()));
}

#[test]
fn the_result_is_plain_text_with_no_host() {
    for (option, status, text) in [
        ("", 33, " 0 failed"),
        (
            "--pmu-option fault=dead-counter",
            35,
            "FAIL cpu 0 counter 0 loop: 0 instructions",
        ),
    ] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.barepmc(&format!(
            "qemu --cpu core2 {option} -- -display none -no-reboot -serial stdio \
             -device isa-debug-exit,iobase=0xf4,iosize=4 -kernel"
        ));
        command
            .arg(demo_kernel("x86_64"))
            .args(["-append", "check auto"]);
        let outcome = sandbox
            .spawn(&mut command)
            .wait()
            .exits(status)
            .prints(text);
        assert!(
            outcome
                .stdout
                .bytes()
                .all(|byte| byte.is_ascii_graphic() || b" \r\n".contains(&byte))
        );
    }
}

/// Checks a board whose own report went by before the cable was plugged in.
fn check_late(fault: Fault, words: &str, status: i32) -> Value {
    let sandbox = Sandbox::new();
    let board = Board::new(&sandbox, "line", "check");
    let mut line = File::from(board.connect());
    let (mut text, mut byte) = (Vec::new(), [0]);
    while !text.ends_with(b"check is ready") {
        line.read_exact(&mut byte).unwrap();
        text.extend(byte);
    }
    let adapter = Adapter::plug_in(&sandbox, "tty");
    let _cable = Cable::new(adapter.far_end(), line.into(), fault);
    let outcome = sandbox.run(&format!("check --serial tty --wait 120 --json {words}"));
    outcome.exits(status).json()
}

#[test]
fn a_host_that_attaches_late_gets_the_result() {
    let report = check_late(Fault::None, "", 0);
    assert_eq!(having(&report, "test", "nmi").len(), 5);
}

#[test]
fn a_bad_cable_is_named() {
    let seven_bits = check_late(Fault::SevenBits, "", 1);
    assert_eq!(failures(&seven_bits), ["- from-board seven-bit-line"]);
    check_late(Fault::SevenBits, "--text-safe", 0);
    let deaf = check_late(Fault::TransmitOnly, "", 1);
    assert_eq!(failures(&deaf), ["- to-board transmit-only"]);
}

#[test]
fn a_kernel_without_the_self_test_is_not_waited_for_in_silence() {
    let sandbox = Sandbox::new();
    crate::run::make(&sandbox, "exit-130.elf").succeeds();
    let check = |words| sandbox.run(&format!("check --cpu none --qemu exit-130.elf {words}"));
    check("").exits(1).says("has no self-test in it");
    check("--wait 7").exits(1).says("waiting for a self-test");
}

#[test]
fn a_silent_line_is_explained() {
    let sandbox = Sandbox::new();
    let _adapter = Adapter::plug_in(&sandbox, "tty");
    (sandbox.run("check --serial tty --wait 1").exits(1)).says("no self-test answers on tty");
}
