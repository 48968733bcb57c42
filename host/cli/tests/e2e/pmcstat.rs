//! `barepmc pmcstat`, on the command lines of pmcstat(8)'s examples and the demo's known answers.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use crate::support::profile::Report;
use crate::support::{Outcome, Sandbox, assert_near};

fn pmcstat(sandbox: &Sandbox, words: &str) -> Outcome {
    sandbox.run(&format!("pmcstat {words}"))
}

/// Each column's figures, by its title.
fn columns(outcome: &Outcome) -> BTreeMap<&str, Vec<f64>> {
    let mut lines = outcome
        .stdout
        .lines()
        .filter(|it| it.starts_with(['#', ' ']));
    let heading = lines.next().unwrap_or_else(|| panic!("{outcome}"));
    let titles: Vec<_> = heading.split_whitespace().skip(1).collect();
    let mut columns = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        for (title, figure) in titles.iter().zip(line.split_whitespace()) {
            let column = columns.entry(*title).or_default();
            column.push(figure.parse().unwrap());
        }
    }
    columns
}

#[track_caller]
fn sum(outcome: &Outcome, title: &str) -> f64 {
    match columns(outcome).get(title) {
        Some(figures) => figures.iter().sum(),
        None => panic!("no {title}: {outcome}"),
    }
}

/// The first total in a log.
fn logged_count(sandbox: &Sandbox, log: &str) -> f64 {
    let counts = sandbox.run(&format!("stat --json {log}")).succeeds().json();
    counts["totals"][0]["count"].as_f64().unwrap()
}

#[test]
fn a_log_has_the_period_that_was_asked_for_and_converts_to_every_profile() {
    let sandbox = Sandbox::new();
    let line = "-O sample.stat -n 32768 -S k7-retired-instructions";
    pmcstat(&sandbox, &format!("--demo split --cpu k7 {line}")).succeeds();
    let report = Report::of(&sandbox, "sample.stat");
    let big = report.own("three_quarters");
    assert_near("the samples", big, 75e6 / 32768.0, 25.0);
    report.assert_split(1.0);
    pmcstat(&sandbox, "-R sample.stat -O out").succeeds();
    let read = |name| fs::read_to_string(sandbox.path(name)).unwrap();
    let native = |words: &str| sandbox.run(words).succeeds().stdout;

    pmcstat(&sandbox, "-R out -G foo.graph").succeeds();
    let graph = native("report out --callers --depth 16 --threshold 0");
    assert!(read("foo.graph") == graph && graph.contains("three_quarters"));
    for (option, format) in [("F", "callgrind"), ("m", "addresses"), ("a", "chains")] {
        pmcstat(&sandbox, &format!("-R out -{option} callgrind.out")).succeeds();
        let expected = native(&format!("export out --format {format}"));
        assert!(read("callgrind.out") == expected, "-{option}");
    }
    pmcstat(&sandbox, "-R out -g").succeeds();
    native("export out --format gprof -o native");
    let gmon = "k7-retired-instructions/demo-i686.gmon";
    let bytes = |folder| fs::read(sandbox.path(folder).join(gmon)).unwrap();
    assert!(bytes(".") == bytes("native"));

    let line = "-R out -e -g -D there -M - -I -z 1 -f threshold=50 -G - -o text -v";
    let outcome = pmcstat(&sandbox, line).succeeds().says("#samples/total");
    let outcome = outcome.says("-e has no effect");
    assert!(outcome.stdout.is_empty() && bytes("there") == bytes("native"));
    assert!(read("text").contains("three_quarters+0x") && read("text").contains(gmon));
    assert!(!read("text").contains("one_quarter"));
    let addresses = pmcstat(&sandbox, "-R out -A -T").succeeds().prints("0x");
    assert!(!addresses.stdout.contains("three_quarters"));
    pmcstat(&sandbox, "-R out")
        .succeeds()
        .prints("sample event=0");
    pmcstat(&sandbox, "-R out -G - -o out").exits(2);
    assert_eq!(Report::of(&sandbox, "out").own("three_quarters"), big);
    let idle = pmcstat(&sandbox, "-R out -T -U -f skiplink=1").succeeds();
    idle.says("-U has no effect").says("skiplink has no effect");
}

#[test]
fn a_task_and_its_children_are_counted_until_they_exit() {
    let sandbox = Sandbox::new();
    let line = "--demo tasks --cpu k7 -d -w 12 -p k7-dc-misses -t big";
    // Their loops touch no data, so only their stacks and the kernel's tables can miss.
    let misses = sum(&pmcstat(&sandbox, line).succeeds(), "p/k7-dc-misses");
    assert!((1.0..5000.0).contains(&misses), "{misses}");

    let line = "--demo tasks --cpu core2 -w 0.05 -d -E -p instructions -EC -p branches -t ^big$";
    let outcome = pmcstat(&sandbox, line).succeeds();
    let instructions = sum(&outcome, "p/instructions");
    assert_near("instructions", instructions, 132e6, 2e6);
    let branches = &columns(&outcome)["p/branches"];
    assert!(branches.is_sorted());
    assert_near("branches", *branches.last().unwrap(), 13.2e6, 0.3e6);
    let exits = outcome.stdout.lines().filter(|it| it.starts_with("exit"));
    let exits: Vec<Vec<_>> = exits.map(|line| line.split(' ').collect()).collect();
    assert_eq!(exits.len(), 2, "{outcome}");
    for exit in exits {
        let known = if exit[5] == "big" { 120e6 } else { 12e6 };
        assert_near(exit[5], exit[1].parse().unwrap(), known, known / 50.0);
    }
}

#[test]
fn a_command_bounds_a_count() {
    let sandbox = Sandbox::new();
    let start = Instant::now();
    let line = "--demo serve --cpu core2 -O log -t ^big$ -p instructions sleep 2";
    let count = sum(&pmcstat(&sandbox, line).succeeds(), "p/instructions");
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert!(count > 0.0);
    assert_eq!(count, logged_count(&sandbox, "log"));
}

#[test]
fn only_the_chosen_cpus_are_counted() {
    let line = "--demo split --append rounds=5 --cpu p6 --smp 3 \
                -c 0,2 -s p6-itlb-miss -c 1 -s instructions";
    let outcome = pmcstat(&Sandbox::new(), line).succeeds();
    let titles = Vec::from_iter(columns(&outcome).into_keys());
    assert_eq!(
        titles,
        [
            "s/00/p6-itlb-miss",
            "s/01/instructions",
            "s/02/p6-itlb-miss"
        ]
    );
    assert_near("CPU 1's work", sum(&outcome, titles[1]), 20e6, 0.2e6);
    // CPU 2 runs a few pages of code, which then stay in its TLB.
    assert!(
        (1.0..=32.0).contains(&sum(&outcome, titles[2])),
        "{outcome}"
    );
}

#[test]
fn a_task_is_sampled_by_its_id() {
    let sandbox = Sandbox::new();
    let line = "-P ic-misses -t 1 -O out --demo serve --cpu core2 -l 1";
    // The task fits in the cache, so the log is right to have no sample.
    pmcstat(&sandbox, line).succeeds().says("no samples");
    assert!((0.0..65536.0).contains(&logged_count(&sandbox, "out")));

    let line = "--demo serve --cpu core2 -n 100003 -P instructions -t 2 -O out -l 2";
    pmcstat(&sandbox, line).succeeds();
    let samples = Report::of(&sandbox, "out").samples();
    let expected = logged_count(&sandbox, "out") / 100_003.0;
    assert_near("the samples of `small`", samples, expected, 1.0);
    assert_eq!(Report::of(&sandbox, "out -t small").samples(), samples);
    pmcstat(&sandbox, "-R out -i 0x2 -T").prints("user_work");
    pmcstat(&sandbox, "-R out -i 1 -T").exits(1);
}

#[test]
fn call_chains_can_be_turned_off() {
    let sandbox = Sandbox::new();
    pmcstat(
        &sandbox,
        "--demo split --cpu core2 -N -S instructions -O out",
    )
    .succeeds();
    Report::of(&sandbox, "out").assert_split(1.5);
    let stacks = sandbox
        .run("export out --format folded --no-inline")
        .succeeds();
    assert!(!stacks.stdout.contains(";three_quarters"), "{stacks}");
}

#[test]
fn top_hides_what_is_under_its_threshold() {
    let line = "--demo split --append rounds=5 --cpu core2 -S instructions -T -f threshold=50";
    let outcome = pmcstat(&Sandbox::new(), &format!("{line} -w 1000")).succeeds();
    assert!(
        !outcome
            .prints("three_quarters")
            .stdout
            .contains("one_quarter")
    );
}

#[test]
fn a_measurement_outlives_a_profile_that_cannot_be_written() {
    let sandbox = Sandbox::new();
    let line = "pmcstat --demo split --cpu core2 -S instructions -G absent/graph";
    let running = sandbox.spawn(sandbox.barepmc(line).env("TMPDIR", sandbox.path("")));
    let outcome = running.wait().exits(1).says("cannot write absent/graph");
    let kept = outcome.stderr.split_once("kept for -R, as ").unwrap().1;
    Report::of(&sandbox, kept.lines().next().unwrap()).assert_split(1.5);
}

#[test]
fn nc_collects_the_log() {
    let sandbox = Sandbox::new();
    let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
    let port = free.unwrap().port();
    let mut shell = sandbox.program("sh");
    let script = format!("exec \"$0\" -nvl 127.0.0.1 {port} >out");
    shell.args(["-c", &script]);
    let mut nc = sandbox.spawn(shell.arg(sandbox.program("nc").get_program()));
    nc.wait_for_text("Listening");
    let line = format!("--demo split --cpu core2 -S instructions -O 127.0.0.1:{port}");
    pmcstat(&sandbox, &line).succeeds();
    nc.wait().succeeds();
    let report = Report::of(&sandbox, "out");
    report.assert_whole();
    report.assert_split(1.5);
}

#[test]
fn a_command_bounds_a_profile() {
    let sandbox = Sandbox::new();
    let line = "--demo serve --cpu core2 -S instructions -O out /bin/sleep 2";
    pmcstat(&sandbox, line).succeeds();
    let report = Report::of(&sandbox, "out");
    let expected = logged_count(&sandbox, "out") / 65536.0;
    // A period that is stretched to fit the line leaves a longer remainder.
    assert_near(
        "the samples",
        report.samples(),
        expected,
        2.0 + expected / 20.0,
    );
    assert!(report.own("user_work") > report.own("kernel_work"));
}

#[test]
fn each_turn_of_a_task_can_be_logged() {
    let line = "--demo tasks --append rounds=4 --cpu core2 -W -p instructions -t small";
    let outcome = pmcstat(&Sandbox::new(), line).succeeds();
    let lines = outcome.stdout.lines();
    let turns = lines.filter_map(|line| line.strip_prefix("switch ")?.split(' ').next());
    let turns: f64 = turns.map(|count| count.parse::<f64>().unwrap()).sum();
    assert_eq!(turns, sum(&outcome, "p/instructions"));
    assert_near("the work of `small`", turns, 4e6, 0.3e6);
}

#[test]
fn events_are_listed_and_mistakes_explained_without_a_boot() {
    let sandbox = Sandbox::new();
    pmcstat(&sandbox, "-L --cpu k7")
        .succeeds()
        .prints("dc-misses");
    pmcstat(&sandbox, "-u p6-itlb-miss")
        .succeeds()
        .prints("0x85");
    for (words, cause) in [
        ("--demo mix", "nothing to measure"),
        ("-s cycles", "no target"),
        ("--demo mix -s cycles -t big", "-p and -P"),
        ("--demo mix -p cycles -d -p branches", "-d must be the same"),
        ("--demo mix -s cycles -G graph", "needs samples"),
        ("--demo mix -n 0 -S cycles", "above 0"),
        ("-R out -S cycles", "measure nothing"),
    ] {
        pmcstat(&sandbox, words).exits(2).says(cause);
    }
}
