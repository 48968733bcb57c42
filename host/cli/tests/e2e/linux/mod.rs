//! Debian's Linux on the emulated PMU. Its drivers were written for the real parts, so they show
//! that the emulation is true to the hardware and not just to this project's driver.

mod image;

use barepmc_vpmu::Model;

use crate::emulated_pmu::printed;
use crate::support::{Outcome, Sandbox, assert_near};

/// Keeps the boot short, leaves every counter free, and stops Linux from throttling samples when
/// the host is slow.
const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests \
    no_timer_check nowatchdog sysctl.kernel.perf_cpu_time_max_percent=0";

/// Boots Linux, checks its driver, counts and samples, and then runs `more`.
fn check(cpu: &str, cpus: u32, driver: &str, more: &str) -> Outcome {
    let linux = match Model::named(cpu).unwrap().long_mode {
        true => &image::AMD64,
        false => &image::I386,
    };
    let sandbox = Sandbox::new();
    let script = format!("busybox dmesg | busybox grep 'Performance Events'\n/workload\n{more}");
    linux.write_initramfs(&sandbox, &script);
    let mut command = sandbox.barepmc(&format!(
        "qemu --cpu {cpu} --smp {cpus} -- -nodefaults -display none -serial stdio -no-reboot \
         -m 256 -initrd initramfs -kernel"
    ));
    command.arg(&linux.kernel).args(["-append", COMMAND_LINE]);
    let run = sandbox.spawn(&mut command).wait().succeeds().prints(driver);

    // Entering and leaving the measurement takes a few instructions.
    for (name, expected) in [("instructions", 2e6), ("cycles", 2e6), ("branches", 1e6)] {
        assert_near(name, printed(&run, name) as f64, expected, 100.0);
    }
    // 100 rounds of six instructions, with system calls and page faults left out.
    assert_eq!(printed(&run, "crossings"), 600, "{run}");
    assert_eq!(printed(&run, "samples"), 40_000_000 / 100_003, "{run}");
    run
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
    let perf = "export PATH=/usr/bin
        busybox mkdir /proc /sys /tmp
        busybox mount -t proc proc /proc
        busybox mount -t sysfs sysfs /sys
        busybox mount -t devtmpfs devtmpfs /dev
        perf record -q -B --no-bpf-event -e instructions:u -c 100003 -- \
            busybox sh -c 'busybox taskset 1 /workload split & busybox taskset 2 /workload split; wait'
        perf script -F ip,sym | busybox awk '{ n[$2]++ } END { for (s in n) print \"=\" s, n[s] }'";
    let run = check("core2", 2, "Core2 events", perf);
    let [most, rest] = ["three_quarters", "one_quarter"].map(|name| printed(&run, name) as f64);
    assert_near("the larger share", 100.0 * most / (most + rest), 75.0, 2.0);
    assert_near("samples", most + rest, 2.0 * 80e6 / 100_003.0, 16.0);
}
