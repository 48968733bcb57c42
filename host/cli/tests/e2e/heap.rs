//! Heap blocks, from a C kernel's allocator to the report.

use serde_json::Value;

use crate::examples::make;
use crate::support::{Sandbox, assert_near};

/// The rows of `report --by data`, and its warnings.
fn record(sandbox: &Sandbox, cpu: &str) -> (Vec<Value>, String) {
    let record = format!("record --data -n 1000 --cpu {cpu} --qemu kernel");
    sandbox.run(&record).succeeds();
    let report = sandbox.run("report --by data --json").succeeds().json();
    let rows = report["events"][0]["data"].as_array().unwrap().clone();
    (rows, report["warnings"].to_string())
}

fn row<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    let row = rows.iter().find(|row| row["name"] == name);
    row.unwrap_or_else(|| panic!("no {name} in {rows:#?}"))
}

fn samples(row: &Value) -> f64 {
    row["samples"].as_f64().unwrap()
}

/// The kernel's packets and inodes take turns at the same addresses, and it pumps once both are freed.
#[test]
fn blocks_have_the_names_that_they_had_when_they_missed() {
    for (arch, cpu, second) in [("x86_64", "corei7", 0xC), ("i686", "zen", 0x8)] {
        let (rows, warnings) = record(&make(arch, &["SOURCES=heap.c"]), cpu);
        let [packets, inodes] =
            ["packet", "inode"].map(|it| row(&rows, &format!("[heap struct {it}]")));
        let named = samples(packets) + samples(inodes);
        assert_near("the packets' share", samples(packets) / named, 0.75, 0.02);
        assert_eq!(packets["kind"], "heap");
        let hottest = &packets["elements"][0];
        assert_eq!(hottest["name"], format!("[heap struct packet]+{second:#x}"));
        assert!(samples(hottest) > 0.98 * samples(packets), "{packets:#}");
        // Only the allocator touches the arena outside any block.
        assert!(samples(row(&rows, "arena")) < 0.03 * named, "{rows:#?}");
        assert!(!warnings.contains("heap blocks"), "{warnings}");
    }
}

#[test]
fn a_table_that_is_too_small_is_reported_with_its_remedy() {
    // These hold about 600 and 2,500 blocks. The kernel has 2,048 at once, and frees 4,096 between pumps.
    for (bytes, cause) in [(64 << 10, "table full"), (280 << 10, "pump more often")] {
        let compiler = format!("CC=gcc -DTABLE_BYTES={bytes}");
        let (rows, warnings) = record(&make("x86_64", &["SOURCES=heap.c", &compiler]), "corei7");
        for text in [cause, "barepmc_blocks_init"] {
            assert!(warnings.contains(text), "{warnings}");
        }
        // What has lost its block is put down to the array that holds the heap.
        let [arena, inodes] = ["arena", "[heap struct inode]"].map(|it| samples(row(&rows, it)));
        assert!(arena > inodes, "{rows:#?}");
    }
}
