//! Detail that cannot be had is refused, with its cause and a remedy.

use crate::support::{Sandbox, root};

#[test]
fn a_cpu_says_what_it_lacks() {
    let sandbox = Sandbox::new();
    for (words, cause) in [
        ("--cpu p6 -e instructions:p", "no PEBS or IBS"),
        ("--cpu k7 --data", "no PEBS or IBS"),
        ("--cpu kvm-intel -e instructions:pp", "PEBS"),
        ("--cpu core2 --data", "no data addresses"),
        ("--cpu k7 --branches", "no last branch records"),
    ] {
        let outcome = sandbox.run(&format!("record --demo data {words}")).exits(1);
        outcome.says(cause).says("--cpu corei7").says("--no-driver");
        assert!(!sandbox.path("barepmc.data").exists());
    }
}

#[test]
fn the_emulator_says_what_an_event_lacks() {
    let sandbox = Sandbox::new();
    let record = |words: &str| sandbox.run(&format!("record --demo data --no-driver {words}"));
    record("-e interrupts:pp")
        .exits(1)
        .says("no instruction of its own");
    record("-e rc4 --data").exits(1).says("no data address");
    record("--cpu none --accel tcg --data")
        .exits(2)
        .says("stub only samples time");
}

#[test]
fn a_kernel_that_has_not_opted_in_is_told_how() {
    let sandbox = Sandbox::new();
    let kernel = root().join("target/firmware/x86_64-unknown-none/release/test-kernel");
    let record = |words: &str| {
        let mut command = sandbox.barepmc(&format!(
            "record --cpu corei7 {words} --append budget --qemu"
        ));
        sandbox.spawn(command.arg(&kernel)).wait()
    };
    record("--data").exits(1).says("Setup::detail");
    record("-e instructions:P")
        .succeeds()
        .says("lie where the interrupt arrives");
}

#[test]
fn loads_that_were_all_discarded_are_explained() {
    let sandbox = Sandbox::new();
    let record = |event| {
        sandbox.run(&format!(
            "record --demo sharing --cpu corei7 --data {event}"
        ))
    };
    record("-e cache-misses")
        .exits(1)
        .says("another core's")
        .says("--data -e dc-misses")
        .never_says("period");
    record("-e dc-misses").succeeds();
}

#[test]
fn mistakes_are_found_before_anything_boots() {
    let sandbox = Sandbox::new();
    for (words, cause) in [
        ("stat -e cycles:pp --demo", "a count has none"),
        ("record --count instructions:p --demo", "a count has none"),
        ("pmcstat -s instructions:p --demo", "a count has none"),
        ("stat -e mem-loads --demo", "its count means nothing"),
        ("record -e time:p --demo", "comes from a timer"),
        ("top -e time --branches --demo", "comes from a timer"),
        (
            "record -e dc-misses,cycles --data --demo",
            "which cycles is not",
        ),
        (
            "record -e cycles:pp --exact-period --demo",
            "drawn at random",
        ),
        ("record -e cycles:pppp --demo", "no such level"),
        (
            "record --data --gdb no-such-socket",
            "stub only samples time",
        ),
    ] {
        sandbox
            .run(words)
            .exits(2)
            .says(cause)
            .says("help: ")
            .never_says("using --cpu");
    }
}

#[test]
fn sharing_needs_two_cpus() {
    let sandbox = Sandbox::new();
    // The tool knows its own option, and the kernel finds out in any other case.
    for (words, status) in [("--smp 1", 2), ("-- -smp 1", 1)] {
        let outcome = sandbox.run(&format!("record --demo sharing --data {words}"));
        outcome.exits(status).says("needs two CPUs").says("--smp 2");
    }
}
