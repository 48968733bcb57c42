//! Finding QEMU, and choosing its PMU.

use crate::support::profile::Report;
use crate::support::{Sandbox, cache, demo_kernel, skip};

#[test]
fn qemu_passes_on_the_streams_and_the_status() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.barepmc("qemu --cpu k7 --smp 2 --pmu-option report=pmu,1.json -- -display none -nic none -serial stdio");
    command.args([
        "-device",
        "isa-debug-exit,iobase=0xf4",
        "-append",
        "nonsense",
        "-kernel",
    ]);
    let outcome = sandbox.spawn(command.arg(demo_kernel("i686"))).wait();
    outcome
        .exits(0x11 << 1 | 1)
        .prints("no workload `nonsense`");
    assert!(
        std::fs::read_to_string(sandbox.path("pmu,1.json"))
            .unwrap()
            .contains("k7")
    );
}

#[test]
fn what_qemu_refuses_gets_its_remedy() {
    let sandbox = Sandbox::new();
    let many = sandbox.run("stat --demo loop --cpu core2 --smp 256");
    many.exits(1).says("at most --smp 255");
    let program = crate::support::lib().join("demo-user-x86_64");
    let unbootable = sandbox.spawn(sandbox.barepmc("run").arg(program)).wait();
    unbootable.exits(1).says("neither a Multiboot header");
}

#[test]
fn an_old_qemu_gets_its_remedy_and_still_profiles_time() {
    let sandbox = Sandbox::new();
    let run = |words, folder| {
        sandbox
            .spawn(sandbox.barepmc(words).env("BAREPMC_QEMU", folder))
            .wait()
    };
    let old = || cache().join("qemu-7.2/bin");
    run("qemu --cpu core2", old())
        .exits(1)
        .says("is version 7.2")
        .says("or unset it")
        .says("`barepmc setup`")
        .says("`--cpu none`");
    run("setup", old()).exits(1).says("or unset it");

    // With no choice made, an old QEMU still gives a profile.
    let outcome = run("record --demo split", old()).succeeds();
    if !outcome.stderr.contains("using --cpu host") {
        outcome.says("using --cpu none").says("sampling time");
        let report = Report::of(&sandbox, "barepmc.data");
        assert_eq!(report.0["source"], "timer");
        assert!(report.own("three_quarters") > report.own("one_quarter"));
    }
}

#[test]
fn kvm_is_used_only_if_its_counters_work() {
    let sandbox = Sandbox::new();
    let kvm = sandbox.run("record --demo split --cpu host -e instructions --append rounds=250");
    let default = sandbox
        .run("stat --json --demo loop -e instructions")
        .succeeds();
    if kvm
        .stderr
        .contains("`--cpu corei7` emulates a PMU on any machine")
    {
        skip(
            "profiling under KVM",
            kvm.exits(1).stderr.lines().next().unwrap(),
        );
        assert_eq!(
            default.says("using --cpu corei7").json()["source"],
            "emulated"
        );
    } else {
        kvm.succeeds();
        Report::of(&sandbox, "barepmc.data").assert_split(2.0);
        assert_eq!(
            default.says("using --cpu host").json()["source"],
            "hardware"
        );
    }
}
