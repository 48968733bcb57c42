//! Samples that lie on the instruction that caused them.

use super::{Recording, address, arch_of, disassemble, number, on_every_model};

/// The percentages of the samples of `spec` that lie on the one load of the workload `data`, and on
/// the instruction after it.
fn shares_at_the_load(spec: &str, target: &str) -> [f64; 2] {
    let code = disassemble(arch_of(target), "read_table");
    // Only that load adds two registers.
    let is_load = |text: &str| text.contains("DWORD PTR [") && text.contains("*1]");
    let loads = Vec::from_iter((0..code.len()).filter(|&at| is_load(&code[at].text)));
    let [load] = loads[..] else {
        panic!("read_table has not one load: {code:#?}");
    };
    let rounds = if target.contains("rounds=") {
        ""
    } else {
        "--append rounds=8"
    };
    let recording = Recording::of(&format!("--demo data {rounds} -e {spec} {target}"));
    let all = number(&recording.whole_report("")["events"][0]["samples"]);
    assert!(all >= 200.0, "{}", recording.outcome);
    let listing = recording.sandbox.run("annotate --json run.data read_table");
    let listing = listing.succeeds().json();
    let rows = listing["events"][0]["functions"][0]["instructions"]
        .as_array()
        .unwrap();
    [load, load + 1].map(|at| {
        let row = rows
            .iter()
            .find(|row| address(&row["address"]) == code[at].address);
        100.0 * number(&row.unwrap()["samples"]) / all
    })
}

fn misses_land_on_their_load(target: &str) {
    let [on_load, _] = shares_at_the_load("dc-misses:pp", target);
    assert!(on_load >= 99.0, "{on_load}%");
}
on_every_model!(misses_land_on_their_load:
    core2 "--cpu core2", corei7 "--cpu corei7", atom "--cpu atom", zen "--cpu zen",
    core2_i686 "--cpu core2 --i686", zen_i686 "--cpu zen --i686");

/// The firmware's misses and the demo's own are sampled too, so the workload must be a longer one.
#[test]
fn misses_land_on_their_load_with_no_driver() {
    misses_land_on_their_load("--no-driver -n 4096 --append rounds=32");
}

fn without_precision_they_skid(target: &str) {
    let [on_load, _] = shares_at_the_load("dc-misses", &format!("{target} -n 8192"));
    assert!(on_load < 10.0, "{on_load}%");
}
on_every_model!(without_precision_they_skid: core2 "--cpu core2", corei7 "--cpu corei7", zen "--cpu zen");

#[test]
fn one_p_is_at_most_one_instruction_off() {
    let shares = shares_at_the_load("dc-misses:kp", "--cpu core2");
    assert!(shares[0] + shares[1] >= 99.0, "{shares:?}");
}

#[test]
fn a_capital_p_takes_the_best_that_there_is() {
    let [on_load, _] = shares_at_the_load("dc-misses:P", "--cpu corei7");
    assert!(on_load >= 99.0, "{on_load}%");
    let recording = Recording::of("--demo data --append rounds=1 -e dc-misses:P --cpu k7");
    recording.outcome.says("lie where the interrupt arrives");
}
