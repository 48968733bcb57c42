//! Regions, baselines and limits, on the test kernel.
//!
//! Its scene `budget` passes three times through `steady`, of a million instructions, and once
//! through `growing`, of 50,000 for each of 100 rounds, while its timer ticks.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::run::{make, with_test_kernel};
use crate::support::{Outcome, Sandbox, assert_near};

#[track_caller]
fn row<'a>(result: &'a Value, region: &str, event: &str) -> &'a Value {
    let mut rows = result["regions"].as_array().unwrap().iter();
    rows.find(|row| row["region"] == region && row["event"] == event)
        .unwrap_or_else(|| panic!("no {event} of {region} in {result}"))
}

fn count(result: &Value, region: &str, event: &str) -> u64 {
    row(result, region, event)["count"].as_u64().unwrap()
}

fn check(sandbox: &Sandbox, words: &str) -> Outcome {
    sandbox.run(&format!("run --baseline b.json kernel {words}"))
}

#[test]
fn twenty_runs_count_the_same_while_a_timer_ticks() {
    let sandbox = with_test_kernel();
    let line = "run --json -e instructions,branches,interrupts kernel budget";
    let mut distinct = BTreeSet::new();
    // Four at a time, to load the machine.
    for _ in 0..5 {
        for running in [(); 4].map(|()| sandbox.spawn(&mut sandbox.barepmc(line))) {
            let result = running.wait().succeeds().json();
            assert!(count(&result, "growing", "interrupts") > 0);
            let both = |region| ["instructions", "branches"].map(|it| count(&result, region, it));
            distinct.insert([both("steady"), both("growing")]);
        }
    }
    assert_eq!(distinct.len(), 1, "{distinct:?}");
    let counts = distinct.first().unwrap().as_flattened();
    for (&count, known) in counts.iter().zip([3e6, 3e5, 5e6, 5e5]) {
        assert_near("a count", count as f64, known, 60.0);
    }
}

#[test]
fn one_percent_more_fails_and_no_change_passes() {
    let sandbox = with_test_kernel();
    check(&sandbox, "budget").exits(1).says("--save");
    check(&sandbox, "budget --save").succeeds();
    let saved = fs::read_to_string(sandbox.path("b.json")).unwrap();
    let on_windows = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
    fs::write(sandbox.path("b.json"), on_windows).unwrap();
    check(&sandbox, "budget --limit 0").succeeds().prints("ok");

    let over = check(&sandbox, "budget rounds=101 --json").exits(3);
    let over = over
        .says("`growing` is over budget")
        .says("+50,000 (+1.00%)");
    let result = over.never_says("`steady`").json();
    assert_eq!(result["result"], "over-budget");
    assert_eq!(row(&result, "growing", "instructions")["status"], "over");
    assert_eq!(row(&result, "steady", "instructions")["passes"], 3);

    check(&sandbox, "budget rounds=101 --limit 1%").succeeds();
    check(
        &sandbox,
        "budget rounds=101 --limit 9% --limit instructions=49999",
    )
    .exits(3);
    check(&sandbox, "budget --limit instrucions=1%")
        .exits(2)
        .says("no region counted");
    check(&sandbox, "budget --save").succeeds();
    assert_eq!(fs::read_to_string(sandbox.path("b.json")).unwrap(), saved);
}

#[test]
fn a_profile_names_the_function_that_grew() {
    let sandbox = with_test_kernel();
    check(&sandbox, "budget --save --profile").succeeds();
    check(&sandbox, "budget --limit 0").succeeds();
    check(&sandbox, "budget rounds=101 --markdown -o profiles/")
        .exits(3)
        .says("`growing_work` grew by about")
        .never_says("fixed_work")
        .prints("### kernel: over budget")
        .prints("| +50,000 (+1.00%) |")
        .prints("| growing\\_work | instructions |");
    let report = sandbox.run("report profiles/kernel.data");
    report.succeeds().prints("growing_work");
}

#[test]
fn what_cannot_be_compared_never_passes() {
    let sandbox = with_test_kernel();
    check(&sandbox, "budget --save").succeeds();
    let saved = fs::read_to_string(sandbox.path("b.json")).unwrap();
    for (words, cause) in [
        ("fewer", "lacks: `growing`"),
        ("unfinished", "has no end"),
        ("unfinished --save", "has no end"),
        ("budget --cpu none", "cannot measure instructions"),
        ("budget --cpu none --save", "cannot measure instructions"),
        ("budget --cpu core2", "another machine"),
        ("budget --pmu-option interrupts=include", "another machine"),
    ] {
        let outcome = check(&sandbox, &format!("{words} --json"));
        assert_eq!(outcome.exits(1).says(cause).json()["result"], "failed");
    }
    assert_eq!(fs::read_to_string(sandbox.path("b.json")).unwrap(), saved);

    make(&sandbox, "exit-16.elf").succeeds();
    let plain = sandbox.run("run --baseline b.json --name kernel exit-16.elf");
    plain.exits(1).says("measured nothing");
    let no_pmu = sandbox.run("run --baseline b.json --save --cpu none exit-16.elf");
    no_pmu.exits(1).says("no emulated PMU");
    fs::write(
        sandbox.path("b.json"),
        saved.replace("emulated", "hardware"),
    )
    .unwrap();
    check(&sandbox, "budget").exits(1).says("another machine");
}

#[test]
fn kernels_share_a_file_or_a_folder() {
    let sandbox = with_test_kernel();
    let kernel = |hash: &str, name: &str| {
        let file = format!("{name}-{}", hash.repeat(16));
        let _ = std::os::unix::fs::symlink("kernel", sandbox.path(&file));
        file
    };
    for baseline in ["b.json", "budgets/"] {
        for (hash, option) in [("0", "--save"), ("f", "--json")] {
            let start = |name| {
                let line = format!("run --baseline {baseline} {option} {}", kernel(hash, name));
                sandbox.spawn(sandbox.barepmc(&line).arg(name))
            };
            let [_, twice] = ["fewer", "twice"].map(start).map(|it| it.wait().succeeds());
            if option == "--json" {
                assert_eq!(row(&twice.json(), "steady", "instructions")["passes"], 6);
            }
        }
    }
    assert!(sandbox.path("budgets/fewer.json").exists());
}

/// A folder with the test kernel, and in `b.json` a baseline that format 1's first release wrote.
pub fn with_stored_baseline() -> Sandbox {
    let sandbox = with_test_kernel();
    fs::write(sandbox.path("b.json"), STORED).unwrap();
    sandbox
}

/// Never rewrite this file. A new format gets one of its own.
const STORED: &str = include_str!("../fixtures/baseline-v1.json");

#[test]
fn a_baseline_of_format_1_still_holds_a_kernel_to_its_counts() {
    let sandbox = with_stored_baseline();
    let same = check(&sandbox, "budget --json").succeeds().json();
    assert_eq!(row(&same, "growing", "instructions")["status"], "ok");
    assert_eq!(row(&same, "steady", "branches")["status"], "ok");
    let grown = check(&sandbox, "budget rounds=102").exits(3);
    grown.says("`growing_work` grew by about");

    check(&sandbox, "fewer --name another --save").succeeds();
    let saved = fs::read_to_string(sandbox.path("b.json")).unwrap();
    let [saved, stored] = [&saved, STORED].map(|text| text.parse::<Value>().unwrap());
    for name in ["kernel", "plain"] {
        assert!(stored["kernels"][name].is_object());
        assert_eq!(saved["kernels"][name], stored["kernels"][name]);
    }
}
