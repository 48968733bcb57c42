//! Which data missed.

use serde_json::Value;

use super::{Recording, assert_within_percent, number, on_every_model};
use crate::support::assert_near;

/// The row of an event's `data` that has this name.
#[track_caller]
fn row<'a>(event: &'a Value, name: &str) -> &'a Value {
    let mut rows = event["data"].as_array().unwrap().iter();
    let found = rows.find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {}", event["data"]))
}

/// The percentage of all the event's samples that lie in `name`.
#[track_caller]
fn share(event: &Value, name: &str) -> f64 {
    100.0 * number(&row(event, name)["samples"]) / number(&event["samples"])
}

fn names(rows: &Value) -> Vec<&str> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row["name"].as_str().unwrap()).collect()
}

fn the_tables_miss_three_to_one(target: &str) {
    let recording = Recording::of(&format!("--demo data --data {target}"));
    let report = recording.whole_report("--by data");
    let event = &report["events"][0];
    for (table, expected) in [("hot_table", 75.0), ("cold_table", 25.0)] {
        assert_near(table, share(event, table), expected, 2.0);
        assert_eq!(names(&row(event, table)["functions"]), ["read_table"]);
    }
    recording
        .outcome
        .says("report run.data --by data")
        .never_says("warning");
}
on_every_model!(the_tables_miss_three_to_one:
    corei7 "--cpu corei7", zen "--cpu zen", no_driver "--no-driver",
    i686 "--cpu corei7 --i686 --append rounds=12");

#[test]
fn reports_say_when_the_misses_of_stores_are_left_out() {
    let demo = "--demo data --append rounds=1";
    let recording = Recording::of(&format!("{demo} --data --cpu corei7"));
    let run = |words: &str| recording.sandbox.run(words).succeeds();
    run("report run.data").prints("dc-misses of loads only, ");
    run("diff run.data run.data").never_says("loads only");
    for with_stores in ["--cpu corei7 -e dc-misses", "--data --cpu zen"] {
        run(&format!("record {demo} {with_stores} -o all.data"));
        run("report all.data").prints("Event:   dc-misses, ");
        run("diff run.data all.data").says("the dc-misses of loads only");
    }
}

/// Each load misses every cache, so that every such event has a known count in each table.
fn every_miss_has_its_address_with_no_driver(cpu: &str) {
    let events = match cpu {
        "p6" => "dc-misses,cache-references,cache-misses,r43",
        "k7" => "dc-misses,dtlb-misses,r40",
        _ => "dc-misses,dtlb-misses,cache-references,cache-misses",
    };
    let words = format!("--demo data --append rounds=1 --data --no-driver --cpu {cpu} -n 2000");
    let report = Recording::of(&format!("{words} -e {events}")).whole_report("--by data");
    let reported = report["events"].as_array().unwrap();
    assert_eq!(reported.len(), events.split(',').count());
    for event in reported {
        for (table, loads) in [("hot_table", 750e3), ("cold_table", 250e3)] {
            let (row, what) = (row(event, table), format!("{} in {table}", event["name"]));
            // The boot loader and the timer's handler add a few.
            assert_within_percent(&what, number(&row["samples"]), loads / 2000.0, 5.0);
        }
    }
}
on_every_model!(every_miss_has_its_address_with_no_driver);

fn globals_the_heap_and_the_stack_are_named(target: &str) {
    let recording = Recording::of(&format!("--demo places --data {target}"));
    let report = recording.whole_report("--by data");
    let event = &report["events"][0];
    let rows = event["data"].as_array().unwrap();
    let of_kind = |kind: &str| {
        let rows = rows.iter().filter(|row| row["kind"] == kind);
        100.0 * rows.map(|row| number(&row["samples"])).sum::<f64>() / number(&event["samples"])
    };
    assert_near("run_queues", share(event, "run_queues"), 50.0, 4.0);
    assert_near("the stack", of_kind("stack"), 12.5, 3.0);
    // Only the driver hears of heap blocks.
    let in_heap = match target.contains("--no-driver") {
        true => of_kind("page"),
        false => share(event, "[heap packet buffers]"),
    };
    assert_near("the heap", in_heap, 37.5, 4.0);
    let fields = names(&row(event, "run_queues")["fields"]);
    assert!(
        fields.len() == 1 && fields[0].ends_with(".lock"),
        "{fields:?}"
    );
}
on_every_model!(globals_the_heap_and_the_stack_are_named:
    corei7 "--cpu corei7", zen_i686 "--cpu zen --i686", no_driver "--no-driver -n 4096");

fn the_falsely_shared_line_comes_first(target: &str) {
    let recording = Recording::of(&format!("--demo sharing --data {target}"));
    let report = recording.whole_report("--by cache-line");
    let lines = report["events"][0]["cache_lines"].as_array().unwrap();
    let first = &lines[0];
    assert_eq!(first["sharing"], "false", "{first}");
    let fields = first["fields"].as_array().unwrap();
    let sides = fields.iter().map(|field| {
        let name = field["name"].as_str().unwrap();
        (name, field["cpus"].to_string(), names(&field["functions"]))
    });
    assert_eq!(
        sides.collect::<Vec<_>>(),
        [
            (
                "packet_counts.received",
                "[0]".into(),
                vec!["receive_packets"]
            ),
            ("packet_counts.sent", "[1]".into(), vec!["send_packets"]),
        ]
    );
    // It is first for its contention, and not for its misses.
    let misses = |line: &Value| number(&line["samples"]);
    assert!(
        lines.iter().any(|line| misses(line) > misses(first)),
        "{report}"
    );
    recording.outcome.never_says("warning");
}
on_every_model!(the_falsely_shared_line_comes_first:
    corei7 "--cpu corei7", zen "--cpu zen", no_driver "--no-driver", i686 "--cpu corei7 --i686");

/// `sharing` has 400,000 loads that another CPU's cache serves, in 70 cycles, and 4 million that
/// take 12.
fn a_latency_threshold_leaves_the_slow_loads(target: &str) {
    let words = format!("--demo sharing --data -e mem-loads:ldlat=50 -n 500 {target}");
    let report = Recording::of(&words).whole_report("--by data");
    let event = &report["events"][0];
    let counts = row(event, "packet_counts");
    assert_eq!(number(&counts["latency"]).round(), 70.0);
    assert!(number(&counts["samples"]) > 100.0, "{counts}");
    assert!(!names(&event["data"]).contains(&"routes") || share(event, "routes") < 1.0);
}
on_every_model!(a_latency_threshold_leaves_the_slow_loads:
    corei7 "--cpu corei7", no_driver "--no-driver");
