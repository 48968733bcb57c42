//! Recordings of the demo kernel in each format version, which every later release must read. They
//! were made by `scripts/stream-fixtures`, and docs/demo.md gives the workloads' answers.
//!
//! `BAREPMC_RECORDING` names another recording for the damage tests. The output of `nm -S` for its
//! kernel lies beside it, with the extension `symbols`.

use std::{fs, path::PathBuf};

use barepmc_profile::internal::{
    recording::Recording,
    wire::{DataSource, Source, armor::Armor},
};

use crate::{damage, reference::assert_the_page_reads, support::*};

/// Makes each function a test of each version's recordings.
macro_rules! on_every_version {
    ($($test:ident),* $(,)?) => {
        mod v1 {
            $(#[test] fn $test() { super::$test(1) })*
        }
        mod v2 {
            $(#[test] fn $test() { super::$test(2) })*
        }
    };
}

on_every_version!(
    split_is_three_to_one,
    tasks_has_the_selected_task_and_its_child,
    user_code_lies_in_its_own_image,
    a_region_has_its_count,
    the_reference_reads_them,
    damaged_copies_are_never_wrong,
    a_noisy_line_keeps_the_shares,
    a_late_reader_has_whole_stacks_within_five_seconds
);

fn path(version: u8, name: &str) -> PathBuf {
    let crate_folder = env!("CARGO_MANIFEST_DIR");
    format!("{crate_folder}/tests/fixtures/v{version}/{name}.pmc").into()
}

fn bytes(version: u8, name: &str) -> Vec<u8> {
    fs::read(path(version, name)).unwrap()
}

fn whole(version: u8, name: &str) -> Recording {
    let recording = load(&bytes(version, name));
    assert_eq!(
        (recording.warnings(), recording.lost(), recording.source()),
        (vec![], 0, Some(Source::Emulated))
    );
    recording
}

/// A recording, and what gives the start of the function that holds an address, or 0.
fn with_functions(path: PathBuf) -> (Vec<u8>, impl Fn(u64) -> u64) {
    let number = |word: &str| u64::from_str_radix(word, 16).ok();
    let function = |line: &str| {
        line.split(' ')
            .next()
            .and_then(number)
            .zip(line.split(' ').nth(1).and_then(number))
    };
    let symbols = fs::read_to_string(path.with_extension("symbols")).unwrap();
    let sizes: std::collections::BTreeMap<u64, u64> =
        symbols.lines().filter_map(function).collect();
    let start = move |address| {
        sizes
            .range(..=address)
            .next_back()
            .filter(|&(start, size)| address - start < *size)
            .map_or(0, |(&start, _)| start)
    };
    (fs::read(path).unwrap(), start)
}

fn chosen(version: u8, default: &str) -> PathBuf {
    std::env::var_os("BAREPMC_RECORDING").map_or_else(|| path(version, default), PathBuf::from)
}

#[track_caller]
fn assert_near(value: u64, truth: f64, tolerance: f64) {
    assert!(
        (value as f64 / truth - 1.0).abs() <= tolerance,
        "{value} is not near {truth}"
    );
}

fn split_is_three_to_one(version: u8) {
    let (recording, (_, function)) = (
        whole(version, "split"),
        with_functions(path(version, "split")),
    );
    let mut weights = std::collections::BTreeMap::<u64, u64>::new();
    for (address, weight) in leaves(&recording)
        .into_iter()
        .filter(|leaf| function(leaf.0) != 0)
    {
        *weights.entry(function(address)).or_default() +=
            weight * u64::from(recording.events()[0].config.period);
    }
    let mut weights: Vec<_> = weights.into_values().collect();
    weights.sort_unstable();
    assert_near(weights[0], 2.0 * 25e6, 0.02);
    assert_near(weights[1], 2.0 * 75e6, 0.02);
}

fn tasks_has_the_selected_task_and_its_child(version: u8) {
    let recording = whole(version, "tasks");
    for (name, instructions) in [("big", 15e6), ("heavy-child", 12e6)] {
        let serial = recording
            .tasks()
            .find(|task| task.name == name)
            .unwrap()
            .serial;
        let count = recording
            .exit_counts()
            .find(|count| (count.task, count.event) == (serial, 0))
            .unwrap()
            .value;
        assert_near(count, instructions, 0.01);
        let slices = recording
            .slices()
            .iter()
            .filter(|slice| (slice.task, slice.event) == (serial, 0));
        assert_eq!(slices.map(|slice| slice.value).sum::<u64>(), count);
    }
    assert!(
        recording
            .samples()
            .all(|sample| recording.task(sample.task).unwrap().selected)
    );
}

fn user_code_lies_in_its_own_image(version: u8) {
    let recording = whole(version, "user");
    for sample in recording.samples() {
        let image = recording.image_at(sample, recording.stacks().node(sample.stack).address);
        assert_eq!(
            image.map(|at| recording.images()[at].name.as_str()),
            (sample.ring == 3).then_some("demo-user-x86_64")
        );
    }
    assert_near(
        recording
            .samples()
            .filter(|sample| sample.ring == 3)
            .map(|sample| sample.weight)
            .sum(),
        75.0,
        0.1,
    );
}

fn a_region_has_its_count(version: u8) {
    let recording = whole(version, "loop");
    let branches = recording
        .regions()
        .iter()
        .find(|region| region.name == "loop" && region.event == 1)
        .unwrap();
    assert_near(branches.value.unwrap(), 200_000.0, 0.01);
}

/// Version 1 has no detail.
#[test]
fn data_has_its_addresses_its_load_and_its_branches() {
    let (recording, (_, symbol)) = (whole(2, "data"), with_functions(path(2, "data")));
    let stacks = recording.stacks();
    let mut tables = std::collections::BTreeMap::<u64, u64>::new();
    for sample in recording.samples() {
        let (stack, touch) = stacks.split_off_access(sample.stack);
        let touch = touch.unwrap();
        let table = symbol(touch.address.unwrap());
        if table != 0 {
            *tables.entry(table).or_default() += sample.weight * 10_007;
            assert_eq!(touch.access.source, DataSource::Dram);
            assert_ne!(symbol(stacks.cause(stack).unwrap().1), 0);
            assert_eq!(stacks.branches(stack).len(), 16);
        }
    }
    let mut misses: Vec<_> = tables.into_values().collect();
    misses.sort_unstable();
    assert_near(misses[0], 1e6, 0.05);
    assert_near(misses[1], 3e6, 0.05);
    assert_the_page_reads(&bytes(2, "data"), Armor::Text, 2);
}

fn the_reference_reads_them(version: u8) {
    for name in ["tasks", "user", "loop"] {
        assert_the_page_reads(&bytes(version, name), Armor::Text, version);
    }
    assert_the_page_reads(
        &frames(&bytes(version, "split"), Armor::Binary)[..20].concat(),
        Armor::Binary,
        version,
    );
}

fn damaged_copies_are_never_wrong(version: u8) {
    damage::never_wrong(&fs::read(chosen(version, "tasks")).unwrap(), 200);
}

fn a_noisy_line_keeps_the_shares(version: u8) {
    let (bytes, function) = with_functions(chosen(version, "split"));
    let (survived, moved) = damage::noisy_line(&bytes, 10, function);
    assert!(survived >= 95.0 && moved <= 1.0);
}

fn a_late_reader_has_whole_stacks_within_five_seconds(version: u8) {
    let bytes = fs::read(chosen(version, "split")).unwrap();
    let seconds = damage::slowest_join(&bytes, 20) as f64 / 11_520.0;
    println!("the slowest join took {seconds:.2} s at 115200 baud");
    assert!(seconds <= 5.0);
}
