//! Exports of the demo kernel, read by other people's tools.

use std::collections::BTreeMap;
use std::fs;

use crate::exports::row;
use crate::reports::known::tool;
use crate::support::{Sandbox, assert_near, demo_kernel};

/// Records `workload`, and puts a copy of the kernel beside the recording.
fn record(workload: &str, options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let command = format!("record --demo {workload} --cpu core2 -e instructions {options}");
    sandbox.run(&command).succeeds();
    fs::copy(demo_kernel("x86_64"), sandbox.path("kernel")).unwrap();
    sandbox
}

#[test]
fn gprof_callgrind_annotate_and_perf_show_the_split() {
    let sandbox = record("split", "-n 65536");
    for (format, reader) in [
        (
            "gprof",
            "gprof -b -p kernel gprof/instructions/demo-x86_64.gmon",
        ),
        (
            "callgrind",
            "callgrind_annotate --auto=no --show-percs=no callgrind",
        ),
        (
            "perf",
            "perf report -i perf --stdio --no-children -g none --sort sym",
        ),
    ] {
        sandbox
            .run(&format!("export --format {format} -o {format}"))
            .succeeds();
        let text = tool(&sandbox, reader).stdout;
        let [most, rest] = ["three_quarters", "one_quarter"].map(|name| {
            let first = row(&text, name)[0].replace([',', '%'], "");
            first.parse::<f64>().unwrap()
        });
        assert_near(format, 100.0 * most / (most + rest), 75.0, 1.0);
    }
}

/// A frame's function, file and line, from the innermost.
type Frames = Vec<(String, String)>;

/// Where there is no line, addr2line makes up a file from the symbol table, so none is compared.
fn place(file_and_line: &str) -> String {
    match file_and_line.rsplit_once(':') {
        Some((_, "0" | "?")) => String::new(),
        _ => file_and_line.to_owned(),
    }
}

#[test]
fn every_address_of_mix_has_the_lines_and_inline_chain_that_addr2line_gives() {
    let sandbox = record("mix", "");
    let mut ours = BTreeMap::<u64, Frames>::new();
    let chains = sandbox.run("export --format chains").succeeds().stdout;
    for stack in chains.split_terminator("\n\n") {
        let frames = stack
            .lines()
            .skip(1)
            .map(|line| Vec::from_iter(line.split('\t').skip(1)));
        let frames: Vec<_> = frames.collect();
        let sampled = frames.iter().take_while(|frame| frame[0] == frames[0][0]);
        let address = u64::from_str_radix(&frames[0][0][2..], 16).unwrap();
        ours.insert(
            address,
            sampled.map(|it| (it[1].to_owned(), place(it[2]))).collect(),
        );
    }
    assert!(ours.len() > 200, "only {} addresses", ours.len());
    assert!(
        ours.values().any(|frames| frames.len() >= 3),
        "nothing was inlined"
    );

    let addresses: String = ours
        .keys()
        .map(|address| format!(" {address:#x}"))
        .collect();
    let output = tool(
        &sandbox,
        &format!("addr2line -a -f -i -e kernel{addresses}"),
    )
    .stdout;
    let mut theirs = BTreeMap::<u64, Frames>::new();
    for entry in format!("\n{output}").split("\n0x").skip(1) {
        let lines: Vec<_> = entry.lines().collect();
        let frames = lines[1..].chunks(2).map(|frame| {
            let place = place(frame[1].split(" (discriminator").next().unwrap());
            (format!("{:#}", rustc_demangle::demangle(frame[0])), place)
        });
        theirs.insert(u64::from_str_radix(lines[0], 16).unwrap(), frames.collect());
    }
    let differing = ours
        .iter()
        .filter(|(address, frames)| theirs[address] != **frames);
    let differing: Vec<_> = differing
        .map(|(at, frames)| (at, frames, &theirs[at]))
        .collect();
    let (count, first) = (differing.len(), &differing[..differing.len().min(4)]);
    assert!(count == 0, "{count} of {} differ: {first:#x?}", ours.len());
}
