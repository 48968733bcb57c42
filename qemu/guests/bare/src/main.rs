//! Measures known workloads on counter 0, and prints `=NAME VALUE` lines on the debug console.
//! Its last act is a write that faults on every model. With more than two CPUs it runs only
//! [`contention`], and with the argument `precise` only [`precise`].

#![no_std]
#![no_main]

mod contention;
mod hypervisor;
mod machine;
mod precise;
mod skid;
mod workloads;

use core::arch::asm;
use core::arch::x86::{__cpuid, __cpuid_count};
use core::fmt::{Display, Write};
use core::sync::atomic::Ordering::Relaxed;

use machine::{BootInformation, Console, rdmsr, set_gate, write_apic, wrmsr};
use workloads::*;

const USER: u64 = 1 << 16;
const KERNEL: u64 = 1 << 17;
const EDGE: u64 = 1 << 18;
const INTERRUPT: u64 = 1 << 20;
const ENABLE: u64 = 1 << 22;
const INSTRUCTIONS: u64 = 0xC0;

fn print(name: impl Display, value: impl Into<u64>) {
    writeln!(Console, "={name} {}", value.into()).unwrap();
}

#[derive(Clone, Copy)]
struct Counter {
    select: u32,
    value: u32,
}

impl Counter {
    #[inline(never)]
    fn run(self, select: u64, start: i64, workload: Workload, times: u32) -> u64 {
        wrmsr(self.value, start as u64);
        wrmsr(self.select, select | ENABLE);
        // SAFETY: the workloads keep all registers, and `main` has installed their handlers.
        unsafe { workload(times) };
        wrmsr(self.select, select & !(USER | KERNEL) | ENABLE);
        rdmsr(self.value)
    }

    /// The events in 1,000 rounds of `workload`, free of the cost of measuring.
    fn thousand(self, select: u64, workload: Workload) -> u64 {
        let [_warm_up, short, long] =
            [2, 2, 1002].map(|times| self.run(select, 0, workload, times));
        long - short
    }

    /// The NMIs in 2 million instructions.
    fn sample(self, handler: unsafe extern "C" fn()) -> u32 {
        set_gate(2, handler);
        self.run(
            INSTRUCTIONS | KERNEL | INTERRUPT,
            -i64::from(PERIOD),
            plain,
            1_000_000,
        );
        NMIS.swap(0, Relaxed)
    }
}

fn count_instructions(counter: Counter) {
    let workloads: [(&str, Workload); 6] = [
        ("plain", plain),
        ("reading", reading),
        ("device", device),
        ("restarted", restarted),
        ("trapping", trapping),
        ("sysenter-kernel", sysenter),
    ];
    for (name, workload) in workloads {
        print(name, counter.thousand(INSTRUCTIONS | KERNEL, workload));
    }
    print(
        "sysenter-user",
        counter.thousand(INSTRUCTIONS | USER, sysenter),
    );
    let [short, long] = [1, 11].map(|times| counter.run(INSTRUCTIONS | KERNEL, 0, repeated, times));
    print("repeated", long - short);

    counter.run(INSTRUCTIONS | KERNEL, 0, flags, 100);
    print("wrong-flags", WRONG_FLAGS.load(Relaxed));
    wrmsr(counter.value, 123_456);
    let low: u32;
    // SAFETY: counter 0 exists on every model.
    unsafe { asm!("rdpmc", in("ecx") 0, out("eax") low, out("edx") _) };
    print("rdpmc", low);
}

/// Counts `select` while the timer ticks. Prints the count beyond that of a quiet run of one
/// round, and the ticks.
fn count_with_timer(counter: Counter, name: &str, select: u64) {
    const LVT_TIMER: usize = 0x320;
    const INITIAL_COUNT: usize = 0x380;
    const PERIODIC: u32 = 1 << 17;
    let quiet = counter.run(select, 0, interruptible, 1);
    write_apic(LVT_TIMER, PERIODIC | 0x20);
    write_apic(INITIAL_COUNT, 200_000);
    // However loaded the host, some run sees a tick.
    let (count, ticks) = loop {
        TICKS.store(0, Relaxed);
        let count = counter.run(select, 0, interruptible, 2_000_001);
        if let ticks @ 1.. = TICKS.load(Relaxed) {
            break (count, ticks);
        }
    };
    write_apic(INITIAL_COUNT, 0);
    // Take the tick that may be pending.
    counter.run(select, 0, interruptible, 1000);
    print(name, count - quiet);
    writeln!(Console, "={name}-ticks {ticks}").unwrap();
}

/// Events beyond instructions, in the K7's encodings.
fn count_k7_events(counter: Counter) {
    let rows: [(&str, u64, Workload); 9] = [
        ("branches", 0xC2, alternating),
        ("taken", 0xC4, alternating),
        ("well-predicted", 0xC3, plain),
        ("accesses", 0x40, sequential),
        ("strided-misses", 0x41, strided),
        ("strided-tlb-misses", 0x46, strided),
        ("code-misses", 0x81, sprawling),
        ("masked-cycles", 0xCD, sections),
        ("masked-sections", 0xCD | EDGE, sections),
    ];
    for (name, event, workload) in rows {
        print(name, counter.thousand(event | KERNEL, workload));
    }
    print("mispredicted", counter.thousand(0xC3 | KERNEL, alternating));
    print(
        "sequential-misses",
        counter.run(0x41 | KERNEL, 0, sequential, 160_000),
    );
    // Instructions must still be exact now that every probe is in place.
    print("probed", counter.thousand(INSTRUCTIONS | KERNEL, restarted));
    count_with_timer(counter, "interrupts", 0xCF | KERNEL);
    count_with_timer(counter, "edges", 0xCD | EDGE | KERNEL);
    // An event that is not modelled, for the warning.
    counter.run(0xD1 | KERNEL, 0, plain, 1);
}

fn take_nmis(counter: Counter) {
    const HAS_X2APIC: u32 = 1 << 21;
    print("nmis-xapic", counter.sample(on_nmi_xapic));
    print("nmis-not-rearmed", counter.sample(on_nmi_without_rearming));
    if __cpuid(1).ecx & HAS_X2APIC != 0 {
        wrmsr(0x1B, rdmsr(0x1B) | 1 << 10);
        wrmsr(0x834, 0x400);
        counter.run(INSTRUCTIONS | KERNEL | INTERRUPT, -100, plain, 100);
        print("x2apic-lvtpc", rdmsr(0x834));
        wrmsr(0x834, 0x400);
        NMIS.store(0, Relaxed);
        print("nmis-x2apic", counter.sample(on_nmi_x2apic));
    }
}

extern "C" fn main(boot: &BootInformation) -> ! {
    const SYSENTER_CS: u32 = 0x174;
    const GLOBAL_STATUS: u32 = 0x38E;
    set_gate(0, on_divide_error);
    set_gate(13, on_protection_fault);
    set_gate(0x20, on_tick);
    set_gate(0x30, on_trap);
    wrmsr(SYSENTER_CS, machine::KERNEL_CODE);
    write_apic(0xF0, 0x1FF);
    write_apic(0x340, 0x400);
    if let cpus @ 3.. = contention::cpus() {
        contention::contend_on(cpus);
        machine::exit(0);
    }

    let amd = __cpuid(0).ebx.to_le_bytes() == *b"Auth";
    let (select, value) = if amd {
        (0xC001_0000, 0xC001_0004)
    } else {
        (0x186, 0xC1)
    };
    let counter = Counter { select, value };
    COUNTER_MSR.store(value, Relaxed);
    if boot.ends_with("precise") {
        match amd {
            true => precise::sample_with_ibs(),
            false => precise::sample_with_pebs(counter),
        }
        machine::exit(0);
    }

    print("signature", __cpuid(1).eax);
    print("last-leaf", __cpuid_count(0x4000_0100, 0).eax);
    count_instructions(counter);
    count_with_timer(counter, "with-timer", INSTRUCTIONS | KERNEL);
    if amd && __cpuid(1).eax >> 8 & 0xF == 6 {
        skid::sample_short_callee(counter);
        count_k7_events(counter);
    } else if amd {
        hypervisor::count_guest_and_host(counter);
    }
    take_nmis(counter);
    wrmsr(GLOBAL_STATUS, 1);
    print("faulting-msr", PROTECTION_FAULTS.load(Relaxed));
    // SAFETY: no model has this counter, and the handler skips the instruction.
    unsafe { asm!("rdpmc", in("ecx") 64, out("eax") _, out("edx") _) };
    print("faulting-counter", PROTECTION_FAULTS.load(Relaxed));
    machine::exit(0)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let _ = writeln!(Console, "{info}");
    machine::exit(1)
}
