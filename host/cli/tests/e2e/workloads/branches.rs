//! The last branches of each sample.

use super::{Recording, address, arch_of, disassemble, number, on_every_model};
use crate::support::assert_near;

/// Each turn of `steady` passes a JS that is never taken, and then takes a JNS and a JNE.
fn the_jumps_of_steady_are_found(target: &str) {
    let code = disassemble(arch_of(target), "steady_work");
    let jump = |mnemonic: &str| {
        let words = code
            .iter()
            .map(|it| (it.address, Vec::from_iter(it.text.split_whitespace())));
        let found = Vec::from_iter(words.filter(|(_, words)| words[0] == mnemonic));
        let [(from, words)] = &found[..] else {
            panic!("not one {mnemonic} in {code:#?}");
        };
        (*from, u64::from_str_radix(words[1], 16).unwrap())
    };
    let words = format!("--demo steady --append rounds=300 --branches {target}");
    let recording = Recording::of(&words);
    let report = recording.whole_report("--branches");
    let rows = report["events"][0]["branches"].as_array().unwrap();
    let in_loop = rows
        .iter()
        .filter(|row| row["from"]["function"] == "steady_work");
    let all: f64 = in_loop.map(|row| number(&row["taken"])).sum();
    assert!(all >= 1000.0, "{report}");
    let share = |(from, to)| {
        let is_it = |row: &&serde_json::Value| {
            address(&row["from"]["address"]) == from && address(&row["to"]["address"]) == to
        };
        rows.iter()
            .filter(is_it)
            .map(|row| 100.0 * number(&row["taken"]) / all)
            .sum::<f64>()
    };
    assert_near("the JNS", share(jump("jns")), 50.0, 1.0);
    assert_near("the JNE", share(jump("jne")), 50.0, 1.0);
    assert_eq!(share(jump("js")), 0.0);
    recording.outcome.says("report run.data --branches");
}
on_every_model!(the_jumps_of_steady_are_found:
    core2 "--cpu core2", corei7 "--cpu corei7", atom "--cpu atom", i686 "--cpu corei7 --i686",
    no_driver "--no-driver --cpu zen");
