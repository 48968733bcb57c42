//! The data addresses of a kernel that has no driver.

use serde_json::Value;

use super::kernels::with_kernel;
use crate::support::profile::Report;
use crate::support::{Sandbox, assert_near};

/// The misses in each array for one call of `touch_lines`, and the period that samples them.
const MISSES: f64 = 2000.0 * 128.0;
const PERIOD: f64 = 100.0;

/// The rows of `report --by data`.
fn record(sandbox: &Sandbox, options: &str) -> Vec<Value> {
    let words = format!("record --data -n {PERIOD} {options} --qemu kernel.elf");
    sandbox.run(&words).succeeds();
    let report = Report::of(sandbox, "--by data");
    report.0["events"][0]["data"].as_array().unwrap().clone()
}

/// Asserts the samples of the rows whose `key` is `value`, and which of them read and write.
#[track_caller]
fn assert_row(rows: &[Value], (key, value): (&str, &str), misses: f64, [reads, writes]: [bool; 2]) {
    let rows = rows.iter().filter(|row| row[key] == value);
    let sum = |field: &str| {
        rows.clone()
            .map(|row| row[field].as_f64().unwrap())
            .sum::<f64>()
    };
    let samples = sum("samples");
    assert_near(value, samples, misses / PERIOD, 0.1 * misses / PERIOD);
    for (field, is_all) in [("loads", reads), ("stores", writes)] {
        assert_near(field, sum(field) / samples, is_all.into(), 0.01);
    }
}

#[test]
fn loads_stores_and_the_stack_are_told_apart() {
    for (bits, options) in [(32, "--cpu p6"), (64, "--depth 0")] {
        let rows = record(&with_kernel(bits, "touch_and_exit", ""), options);
        assert_row(&rows, ("name", "only_read"), MISSES, [true, false]);
        assert_row(&rows, ("name", "only_written"), MISSES, [false, true]);
        assert_row(&rows, ("name", "counted"), MISSES, [true, true]);
        let in_kernel = |row: &&Value| row["functions"][0]["name"] == "touch_lines";
        let rows = Vec::from_iter(rows.iter().filter(in_kernel).cloned());
        assert_row(&rows, ("kind", "stack"), MISSES, [false, true]);
    }
}

#[test]
fn a_kernel_that_moves_keeps_the_names_of_its_data() {
    let rows = record(&with_kernel(64, "touch_in_two_places", "-fPIE"), "");
    assert_row(&rows, ("name", "only_read"), 2.0 * MISSES, [true, false]);
}
