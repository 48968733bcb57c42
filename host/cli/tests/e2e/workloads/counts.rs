//! Counts.

use super::*;

const LOOP_INSTRUCTIONS: u64 = 2_000_000;

fn stat(words: &str) -> Outcome {
    Sandbox::new()
        .run(&format!("stat --json {words}"))
        .succeeds()
}

/// The sum of the counts that `keep` accepts.
fn sum(stat: &Value, keep: impl Fn(&Value) -> bool) -> f64 {
    let rows = stat["counts"].as_array().unwrap().iter();
    rows.filter(|row| keep(row))
        .map(|row| number(&row["count"]))
        .sum()
}

/// The numbers in the console line that starts with `start`.
#[track_caller]
fn numbers_in_line(outcome: &Outcome, start: &str) -> Vec<u64> {
    let line = outcome.stderr.lines().find(|line| line.starts_with(start));
    let line = line.unwrap_or_else(|| panic!("no line starts with {start:?}: {outcome}"));
    line.split(' ')
        .filter_map(|word| word.parse().ok())
        .collect()
}

/// How far each of the three counts of `loop` is above the loop's length.
fn loop_overheads(model: &str, rounds: u64) -> [u64; 3] {
    let outcome = stat(&format!(
        "--demo loop --append rounds={rounds} --cpu {model} -e instructions"
    ));
    let total = sum(&outcome.json(), |_| true) as u64;
    assert_eq!(
        numbers_in_line(&outcome, "loop: the first event read"),
        [total; 2]
    );
    let stopped = numbers_in_line(&outcome, "loop: Counters read");
    assert_eq!(stopped[0], stopped[1], "a stopped counter moved");
    let measured = numbers_in_line(&outcome, "loop: Counters measured")[0];
    [total, stopped[0], measured].map(|count| {
        count
            .checked_sub(rounds * LOOP_INSTRUCTIONS)
            .expect("too few were counted")
    })
}

on_every_model!(a_loop_counts_exactly_and_stays_after_a_stop);
fn a_loop_counts_exactly_and_stays_after_a_stop(model: &str) {
    let overheads @ [from_host, start_to_stop, measured] = loop_overheads(model, 1);
    assert_eq!(loop_overheads(model, 3), overheads);
    assert!(
        from_host < 10_000 && start_to_stop < 200 && measured < 20,
        "{overheads:?}"
    );
}

#[test]
fn k7_counts_critical_sections_and_interrupts() {
    let stat =
        stat("--demo interrupts --cpu k7 -e interrupts_masked_cycles,edge -e interrupts_taken")
            .json();
    // Each interrupt masks interrupts too.
    assert_eq!(
        sum(&stat, |row| row["event"] == "interrupts_masked_cycles,edge"),
        1000.0 + 300.0
    );
    assert_eq!(sum(&stat, |row| row["event"] == "interrupts_taken"), 300.0);
}

#[test]
fn tasks_count_three_to_one_and_add_up_to_the_system() {
    for model in ["core2", "k7"] {
        let words = format!("--demo tasks --cpu {model} --smp 4 -e instructions --per-task");
        let stat = stat(&words).json();
        let task = |name: &str| sum(&stat, |row| row["task"] == name);
        assert_within_percent("big over small", task("big") / task("small"), 3.0, 1.0);
        for (name, millions) in [
            ("big", 120.0),
            ("small", 40.0),
            ("heavy-child", 12.0),
            ("light-child", 4.0),
        ] {
            assert_within_percent(name, task(name), millions * 1e6, 1.0);
        }
        assert!(
            sum(&stat, |row| row["task"].is_null()) > 0.0,
            "the kernel has no share"
        );
        assert_eq!(sum(&stat, |_| true), number(&stat["totals"][0]["count"]));
    }
}

#[test]
fn a_task_that_migrates_keeps_its_count_in_ring_3_exact() {
    let count = |cpus: usize| {
        let words =
            format!("--demo tasks --cpu core2 --smp {cpus} -e instructions:u -t ^big$ --switches");
        let stat = stat(&words).json();
        let turns = stat["switches"].as_array().unwrap();
        let visited: std::collections::BTreeSet<_> =
            turns.iter().map(|turn| turn["cpu"].as_u64()).collect();
        assert_eq!(visited.len(), cpus);
        let count = sum(&stat, |row| row["task"] == "big");
        assert_eq!(
            turns.iter().map(|turn| number(&turn["count"])).sum::<f64>(),
            count
        );
        count
    };
    let alone = count(1);
    assert_within_percent("big's count", alone, 90e6, 0.01);
    assert_eq!(count(4), alone);
}

#[test]
fn eight_events_on_two_counters_are_estimated_within_five_percent() {
    const TURNS: f64 = 20e6;
    const PER_TURN: [(&str, f64); 8] = [
        ("instructions", 10.0),
        ("cycles", 10.0),
        ("branches", 3.0),
        ("p6-br-taken-retired", 2.0),
        ("p6-data-mem-refs", 3.0),
        ("dc-misses", 1.0),
        ("cache-references", 1.0),
        ("cache-misses", 1.0),
    ];
    let events = PER_TURN.map(|(event, _)| event).join(",");
    let stat = stat(&format!("--demo steady --cpu p6 -e {events}")).json();
    for (event, per_turn) in PER_TURN {
        let estimate = sum(&stat, |row| {
            row["event"] == event && row["estimate"] == true
        });
        assert_within_percent(event, estimate, per_turn * TURNS, 5.0);
    }
}

/// The kernel's share is what the tasks leave over, so only ring 3, where it has none, can show
/// that nothing is missed or counted twice.
#[test]
fn in_ring_3_the_tasks_add_up_to_a_separate_count_of_the_system() {
    let words = "--demo tasks --cpu core2 --smp 4 -e instructions:u";
    let system = sum(&stat(words).json(), |_| true);
    let per_task = stat(&format!("{words} --per-task")).json();
    assert_eq!(sum(&per_task, |row| row["task"].is_string()), system);
}
