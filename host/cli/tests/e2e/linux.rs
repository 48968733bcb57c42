//! Debian's Linux on the emulated PMU. Its drivers were written for the real parts, so they show
//! that the emulation is true to the hardware and not just to this project's driver.

use crate::support::costs::{Nmi, REPORT};
use crate::support::guest::printed;
use crate::support::{Outcome, Sandbox, assert_near, linux};

/// Boots Linux, checks its driver, counts and samples, and then runs `more`.
fn check(cpu: &str, cpus: u32, driver: &str, more: &str) -> (Outcome, Nmi) {
    let script = format!("busybox dmesg | busybox grep 'Performance Events'\n/workload\n{more}");
    let sandbox = Sandbox::new();
    let run = linux::run(&sandbox, cpu, &format!("--smp {cpus} {REPORT}"), &script).prints(driver);

    // Entering and leaving the measurement takes a few instructions.
    for (name, expected) in [("instructions", 2e6), ("cycles", 2e6), ("branches", 1e6)] {
        assert_near(name, printed(&run, name) as f64, expected, 100.0);
    }
    // 100 rounds of six instructions, with system calls and page faults left out.
    assert_eq!(printed(&run, "crossings"), 600, "{run}");
    assert_eq!(printed(&run, "samples"), 40_000_000 / 100_003, "{run}");
    (run, Nmi::reported(&sandbox))
}

#[test]
fn p6() {
    check("p6", 1, "p6 PMU driver", "");
}

#[test]
fn k7() {
    check("k7", 1, "AMD PMU driver", "");
}

#[test]
fn corei7() {
    check("corei7", 1, "Nehalem events", "");
}

#[test]
fn atom() {
    check("atom", 1, "Atom events", "");
}

#[test]
fn zen() {
    check("zen", 1, "Fam17h+ core perfctr, AMD PMU driver", "");
}

#[test]
fn kvm_intel() {
    check("kvm-intel", 1, "Skylake events, full-width counters", "");
}

#[test]
fn core2_with_perf_on_two_cpus() {
    let perf = "perf record -g -q -B --no-bpf-event -e instructions:u -c 100003 -- \
            busybox sh -c 'busybox taskset 1 /workload split & busybox taskset 2 /workload split; wait'
        perf script -G -F ip,sym | busybox awk '{ n[$2]++ } END { for (s in n) print \"=\" s, n[s] }'";
    let script = format!("{}\n{perf}", linux::PREPARE_FOR_PERF);
    let (run, nmi) = check("core2", 2, "Core2 events", &script);
    // Freeze, status, acknowledge, read, reload, status and thaw. The last two come after the page
    // fault that ends the walk of the stack.
    assert_eq!(nmi.pmu_accesses, 7);
    let [most, rest] = ["three_quarters", "one_quarter"].map(|name| printed(&run, name) as f64);
    assert_near("the larger share", 100.0 * most / (most + rest), 75.0, 2.0);
    assert_near("samples", most + rest, 2.0 * 80e6 / 100_003.0, 16.0);
}
