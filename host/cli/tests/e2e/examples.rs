//! The example kernels, the guide that quotes them, and the C interface.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Outcome, Sandbox, assert_near, lib, root};

/// Each width, with a CPU that runs it.
const WIDTHS: [(&str, &str); 2] = [("x86_64", "core2"), ("i686", "p6")];
/// QEMU's exit status after the kernels' `power_off`.
const POWERED_OFF: i32 = 0x21;

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// Copies a file from `scripts/build examples` into the sandbox.
fn take_built(sandbox: &Sandbox, built: &str, name: &str) {
    let path = root().join("target/examples").join(built);
    let copied = fs::copy(&path, sandbox.path(name));
    assert!(copied.is_ok(), "run `scripts/build examples` for {path:?}");
}

fn library(arch: &str) -> PathBuf {
    lib().join(format!("libbarepmc-{arch}.a"))
}

/// A sandbox with `kernel` in it, made by the C example's Makefile with these settings.
pub fn make(arch: &str, settings: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut make = sandbox.program("make");
    make.arg("-C").arg(root().join("firmware/examples/c"));
    make.arg(format!("ARCH={arch}")).args(settings);
    make.arg(format!("OUT={}", sandbox.path("kernel").display()));
    sandbox.spawn(&mut make).wait().succeeds();
    sandbox
}

fn test_kernel(arch: &str) -> Sandbox {
    make(arch, &["SOURCES=../../capi/tests/kernel.c"])
}

/// Runs the test kernel with no host, and its console on standard error.
fn boot(sandbox: &Sandbox, cpu: &str, words: &str) -> Outcome {
    let ran = sandbox.run(&format!(
        "qemu --cpu {cpu} -- -kernel kernel -append {words} -display none -no-reboot \
         -serial file:/dev/stderr -serial null -device isa-debug-exit,iobase=0xf4"
    ));
    ran.exits(POWERED_OFF)
}

fn record(sandbox: &Sandbox, options: &str) -> (Outcome, Value) {
    let recorded = sandbox.run(&format!("record {options}")).succeeds();
    assert!(!recorded.stderr.contains("FAILED"), "{recorded}");
    (recorded, report(sandbox))
}

fn report(sandbox: &Sandbox) -> Value {
    let report = sandbox.run("report barepmc.data --elf kernel --json");
    report.succeeds().json()
}

fn samples(report: &Value) -> f64 {
    report["events"][0]["samples"].as_f64().unwrap()
}

/// A function's `self` or `total` samples.
fn weight(report: &Value, function: &str, column: &str) -> f64 {
    let rows = report["events"][0]["functions"].as_array().unwrap().iter();
    rows.filter(|row| row["name"].as_str().unwrap().rsplit("::").next() == Some(function))
        .map(|row| row[column].as_f64().unwrap())
        .sum()
}

/// Checks the 3:1 split, and returns the samples in both functions.
#[track_caller]
fn assert_split(report: &Value, tolerance: f64) -> f64 {
    let [big, small] = ["three_quarters", "one_quarter"].map(|name| weight(report, name, "self"));
    assert!(big + small > samples(report) / 2.0, "{report:#}");
    assert_near("the larger share", big / (big + small), 0.75, tolerance);
    assert_eq!(report["lost"], 0, "{report:#}");
    big + small
}

#[track_caller]
fn assert_split_with_callers(report: &Value, tolerance: f64) -> f64 {
    let leaves = assert_split(report, tolerance);
    for caller in ["work", "kernel_main"] {
        assert!(weight(report, caller, "total") >= leaves, "{report:#}");
    }
    leaves
}

/// The number that the kernel printed after `label`.
fn printed(outcome: &Outcome, label: &str) -> f64 {
    let after = outcome.stderr.split_once(label).map(|(_, after)| after);
    let number = after.and_then(|after| after.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no {label:?}: {outcome}"))
}

/// Both examples retire 80 million instructions in their two functions.
fn assert_example_profile(sandbox: &Sandbox, target: &str, counted: f64) {
    let (recorded, report) = record(sandbox, &format!("-e instructions -n 100003 {target}"));
    assert_near(
        "samples",
        assert_split_with_callers(&report, 0.02),
        800.0,
        16.0,
    );
    assert_eq!(report["warnings"], Value::Array(vec![]));
    assert_near(
        "the count",
        printed(&recorded, "instructions:"),
        counted,
        10.0,
    );
}

#[test]
fn the_rust_example_is_profiled_from_its_disk_image() {
    let sandbox = Sandbox::new();
    take_built(&sandbox, "rust", "kernel");
    take_built(&sandbox, "rust.img", "disk.img");
    const ET_DYN: u8 = 3;
    assert_eq!(fs::read(sandbox.path("kernel")).unwrap()[16], ET_DYN);
    let target = "--cpu corei7 --qemu disk.img --wait 240 --elf kernel";
    assert_example_profile(&sandbox, target, 200_000.0);
}

#[test]
fn the_c_example_is_profiled_at_both_widths() {
    for (arch, cpu) in WIDTHS {
        let target = format!("--cpu {cpu} --qemu kernel");
        assert_example_profile(&make(arch, &[]), &target, 100_000.0);
    }
}

#[test]
fn a_kernel_in_c_links_only_what_it_calls() {
    for (arch, _) in WIDTHS {
        let sandbox = make(arch, &[]);
        let listed = sandbox.spawn(sandbox.program("nm").arg("kernel")).wait();
        let symbols = listed.succeeds().prints("barepmc_pump").stdout;
        for unused in ["self_test", "tables", "barepmc_region", "barepmc_start"] {
            assert!(!symbols.contains(unused), "{unused}: {symbols}");
        }
    }
}

#[test]
fn the_c_example_falls_back_to_its_timer() {
    let sandbox = make("x86_64", &[]);
    let (_, report) = record(&sandbox, "--cpu none -n 200000 --qemu kernel");
    assert_eq!(report["source"], "timer");
    // The run is too short for its shares to hold on a busy machine.
    assert!(
        weight(&report, "three_quarters", "self") > 0.0,
        "{report:#}"
    );
}

#[test]
fn without_frame_pointers_the_profile_is_flat_and_names_the_flag() {
    let sandbox = make("x86_64", &["FRAMES=-fomit-frame-pointer"]);
    let (_, report) = record(&sandbox, "--cpu core2 --qemu kernel");
    assert_split(&report, 0.02);
    let warnings = report["warnings"].to_string();
    assert!(warnings.contains("-fno-omit-frame-pointer"), "{report:#}");
}

#[test]
fn calls_from_c_count_exactly_and_refuse_with_a_reason() {
    let checks = ["CHECK(", "OK(", "NEAR("];
    let source = read("firmware/capi/tests/kernel.c");
    let part = source.split("static void counters").nth(1).unwrap();
    let part = part.split("static void buffer_then_dump").next().unwrap();
    let written: usize = checks.map(|name| part.matches(name).count()).iter().sum();
    for (arch, cpu) in WIDTHS {
        let ran = boot(&test_kernel(arch), cpu, "part=calls");
        assert!(!ran.stderr.contains("FAILED"), "{ran}");
        assert!(printed(&ran, "checks passed:") >= written as f64, "{ran}");
    }
}

#[test]
fn a_kernel_that_only_transmits_buffers_and_then_dumps() {
    let sandbox = test_kernel("i686");
    sandbox
        .run(
            "qemu --cpu k7 -- -kernel kernel -append part=dump -display none -no-reboot \
             -serial file:barepmc.data -device isa-debug-exit,iobase=0xf4",
        )
        .exits(POWERED_OFF);
    assert_split_with_callers(&report(&sandbox), 0.02);
    let records = sandbox.run("dump barepmc.data").succeeds();
    let records = records.prints("early-boot").prints("all-the-work");
    records.prints("module.ko");
}

#[test]
fn a_kernel_in_c_asks_for_data_and_branches_by_itself() {
    for arch in ["x86_64", "i686"] {
        let sandbox = test_kernel(arch);
        sandbox
            .run(
                "qemu --cpu corei7 -- -kernel kernel -append part=detail -display none -no-reboot \
                 -serial file:barepmc.data -device isa-debug-exit,iobase=0xf4",
            )
            .exits(POWERED_OFF);
        let line = fs::read(sandbox.path("barepmc.data")).unwrap();
        assert!(!String::from_utf8_lossy(&line).contains("FAILED"));
        // It reads the 16,384 lines of its table eight times, and the period is 1,000.
        let first = &report(&sandbox)["events"][0]["data"][0];
        assert_eq!(first["name"], "big_table");
        assert_near("misses", first["samples"].as_f64().unwrap(), 131.0, 3.0);
        let records = sandbox.run("dump barepmc.data").succeeds();
        records.prints("BranchFrom");
    }
}

#[test]
fn a_kernel_in_c_is_profiled_through_a_virtio_console() {
    for (arch, cpu) in WIDTHS {
        let sandbox = test_kernel(arch);
        let target = format!("--cpu {cpu} --qemu kernel --append part=virtio --port virtio");
        let (_, report) = record(&sandbox, &format!("-e instructions -n 25013 {target}"));
        let samples = assert_split_with_callers(&report, 0.02);
        assert_near("samples", samples, 1600.0, 32.0);
    }
    let without = boot(&test_kernel("i686"), "p6", "part=virtio");
    without.says("there is no virtio 1 console on PCI");
}

#[test]
fn a_kernel_in_c_is_profiled_through_a_memory_mapped_uart() {
    let sandbox = test_kernel("x86_64");
    for stride in [1, 4] {
        let target = format!("--cpu core2 --qemu kernel --append part=stride{stride}");
        let (_, report) = record(&sandbox, &format!("-e instructions -n 25013 {target}"));
        let samples = assert_split_with_callers(&report, 0.02);
        assert_near("samples", samples, 1600.0, 32.0);
    }
}

#[test]
fn a_dying_kernel_flushes_its_samples_to_debugcon() {
    let options = "--cpu atom --qemu kernel --append part=panic --port debugcon";
    let (recorded, report) = record(&test_kernel("x86_64"), options);
    // Four fifths of them were taken after the last pump.
    assert_near(
        "samples",
        assert_split_with_callers(&report, 0.02),
        400.0,
        8.0,
    );
    recorded.says("panic");
}

#[test]
fn the_kernels_own_timer_and_line_give_a_time_profile() {
    let options = "--cpu none --qemu kernel --append part=tick";
    let (_, report) = record(&test_kernel("x86_64"), options);
    assert_eq!(report["source"], "timer");
    assert_split_with_callers(&report, 0.15);
}

#[test]
fn the_rtc_gives_a_time_profile() {
    let options = "--cpu none --qemu kernel --append part=rtc";
    let (_, report) = record(&test_kernel("i686"), options);
    assert_eq!(report["source"], "timer");
    // The kernel goes on for 600 ms of ticks, which come 1,024 times a second.
    assert!(samples(&report) >= 614.0, "{report:#}");
    for function in ["three_quarters", "work"] {
        assert!(weight(&report, function, "total") > 0.0, "{report:#}");
    }
}

#[test]
fn a_kernel_in_c_tests_its_counters() {
    for (arch, cpu) in WIDTHS {
        let check = format!("check --cpu {cpu} --qemu kernel --append part=serve --json");
        let report = test_kernel(arch).run(&check).succeeds().json();
        let nmis = crate::check::having(&report, "test", "nmi");
        assert!(nmis.len() >= 2, "{report:#}");
        assert!(nmis.iter().all(|it| it["value"] == 32), "{report:#}");
    }
    let sandbox = test_kernel("x86_64");
    for (cpu, failed) in [("zen", 0.0), ("none", 1.0)] {
        let ran = boot(&sandbox, cpu, "part=check");
        assert_eq!(printed(&ran, "parts that failed:"), failed, "{ran}");
    }
    let moved = boot(&sandbox, "zen", "part=moved");
    assert_eq!(printed(&moved, "parts that failed:"), 0.0, "{moved}");
    let in_khz = boot(&sandbox, "zen", "part=khz");
    assert_eq!(printed(&in_khz, "parts that failed:"), 1.0, "{in_khz}");
    in_khz.says("FAIL clock: 2400000 Hz [clock-too-slow]");
}

#[test]
fn the_library_links_into_position_independent_cpp_with_its_own_runtime() {
    let sandbox = Sandbox::new();
    for (arch, width) in [("x86_64", "-m64"), ("i686", "-m32")] {
        let mut link = sandbox.program("g++");
        link.args([width, "-Wall", "-Wextra", "-Wpedantic", "-Werror"])
            .args(["-ffreestanding", "-fPIE", "-static-pie", "-nostdlib"])
            .arg("-Wl,-z,text,--fatal-warnings")
            .arg("-I")
            .arg(root().join("firmware/capi/include"))
            .arg(root().join("firmware/capi/tests/own_runtime.cpp"))
            .arg(library(arch));
        sandbox.spawn(&mut link).wait().succeeds();

        let mut list = sandbox.program("nm");
        list.args(["--extern-only", "--just-symbols"]);
        let symbols = sandbox.spawn(list.arg(library(arch))).wait().succeeds();
        for symbol in symbols.prints("barepmc_pump").stdout.lines() {
            let is_the_linkers = symbol == "_GLOBAL_OFFSET_TABLE_";
            assert!(symbol.starts_with("barepmc_") || is_the_linkers, "{symbol}");
        }
    }
}

/// The lines of `source` that are not blank, each with the purpose that it is marked with, or "".
pub fn marked_lines(source: &str) -> Vec<(&str, &str)> {
    let mut purpose = "";
    let mut lines = Vec::new();
    for line in source.lines().map(str::trim).filter(|it| !it.is_empty()) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["//" | "#", "begin", begun] => purpose = begun,
            ["//" | "#", "end", ended] => assert_eq!(std::mem::take(&mut purpose), ended),
            _ => lines.push((purpose, line)),
        }
    }
    lines
}

#[test]
fn each_example_adds_few_lines_and_the_guide_shows_just_those() {
    let guide = read("docs/integration.md");
    let (guide, _) = guide.split_once("\n## Traps").unwrap();
    let rust = ["rust/Cargo.toml", "rust/src/main.rs"];
    for (language, files) in [("rust", &rust[..]), ("c", &["c/kernel.c"])] {
        let source: String = (files.iter())
            .map(|file| read(&format!("firmware/examples/{file}")))
            .collect();
        let lines = marked_lines(&source);
        let marked = |wanted| {
            let lines = lines.iter().filter(move |(purpose, _)| *purpose == wanted);
            lines.map(|(_, line)| *line).collect::<Vec<_>>()
        };
        let (sampling, counting) = (marked("sampling"), marked("counting"));
        assert!((1..=30).contains(&sampling.len()), "{sampling:#?}");
        assert!((1..=5).contains(&counting.len()), "{counting:#?}");
        for line in marked("").iter().filter(|line| !line.starts_with("//")) {
            let words = line.to_lowercase();
            assert!(
                !words.contains("barepmc") && !words.contains("profiler"),
                "unmarked: {line}"
            );
        }

        // The guide says where a piece goes in a comment that ends with a colon.
        let blocks = guide.split("```").skip(1).step_by(2);
        let mut shown: Vec<_> = (blocks.filter_map(|block| block.split_once('\n')))
            .filter(|(its, _)| *its == language)
            .flat_map(|(_, code)| code.lines().map(str::trim))
            .filter(|line| !(line.is_empty() || line.starts_with("//") && line.ends_with(':')))
            .collect();
        let mut added = [sampling, counting].concat();
        // A reader takes the dependency from elsewhere.
        added.retain(|line| !line.starts_with("barepmc = "));
        shown.sort_unstable();
        added.sort_unstable();
        assert_eq!(shown, added);
    }
}
