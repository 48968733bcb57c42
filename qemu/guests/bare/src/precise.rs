//! PEBS, the last branch records and IBS, in 32-bit code and on instructions that are awkward to
//! emulate.

use core::arch::x86::__cpuid;
use core::arch::{asm, naked_asm};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::machine::{APIC, rdmsr, set_gate, write_apic, wrmsr};
use crate::workloads::*;
use crate::{Counter, INSTRUCTIONS, KERNEL, USER, print};

const DS_AREA: u32 = 0x600;
const PEBS_ENABLE: u32 = 0x3F1;
const DEBUGCTL: u32 = 0x1D9;
const IBS_OP_CTL: u32 = 0xC001_1033;
const IBS_OP_RIP: u32 = 0xC001_1034;

/// Beyond what the workloads overwrite.
const AREA: *mut u64 = (2 * SCRATCH) as *mut u64;
const BUFFER: *mut u64 = AREA.wrapping_add(512);

const AWKWARD: [(&str, Workload); 6] = [
    ("reading", reading),
    ("device", device),
    ("restarted", restarted),
    ("trapping", trapping),
    ("sysenter", sysenter),
    ("repeated", repeated),
];

fn word(index: usize) -> u64 {
    // SAFETY: the callers stay within a few megabytes of memory that nothing else uses.
    unsafe { BUFFER.add(index).read_volatile() }
}

/// How many different `addresses` occur at least `least` times.
fn places(addresses: impl Iterator<Item = u64> + Clone, least: usize) -> u32 {
    let earlier = |count, it| addresses.clone().take(count).filter(|&a| a == it).count();
    let all = addresses.clone().enumerate();
    all.filter(|&(index, it)| earlier(index, it) + 1 == least)
        .count() as u32
}

/// Writes a record of every eleventh instruction, and returns how many bytes that took.
fn record(counter: Counter, workload: Workload, times: u32) -> usize {
    let (base, end) = (BUFFER as u64, BUFFER as u64 + (1 << 20));
    let fields = AREA.wrapping_add(4).cast::<[u64; 5]>();
    // SAFETY: nothing else uses this memory.
    unsafe { fields.write_volatile([base, base, end, end, -10_i64 as u64]) };
    counter.run(INSTRUCTIONS | KERNEL | USER, -10, workload, times);
    // SAFETY: likewise.
    (unsafe { fields.read_volatile() }[1] - base) as usize
}

/// Takes a software interrupt, its return and a jump, and prints how many of their records are right.
fn trace(sources: u32, targets: u32, depth: u32) {
    let start: u32;
    // SAFETY: `main` has installed the handler, and only the last branch records change.
    unsafe {
        asm!(
            "wrmsr", "2: int 0x30", "jmp 3f", "nop", "3: dec eax", "wrmsr", "lea eax, [2b]",
            in("ecx") DEBUGCTL, inout("eax") 1 => start, in("edx") 0,
        );
    }
    let (start, handler) = (u64::from(start), on_trap as *const () as u64);
    let expected = [
        (start + 2, start + 5),
        (handler, start + 2),
        (start, handler),
    ];
    let top = rdmsr(0x1C9) as u32;
    let right = (0..).zip(expected).filter(|&(age, branch)| {
        let slot = (top + depth - age) % depth;
        (rdmsr(sources + slot), rdmsr(targets + slot)) == branch
    });
    print("right-branches", right.count() as u32);
}

/// Ends with a record for which there is no memory.
pub fn sample_with_pebs(counter: Counter) {
    const NO_MEMORY: u64 = 0x9000_0000;
    let (size, sources, targets, depth) = match __cpuid(1).eax >> 4 & 0xF {
        0xA => (176, 0x680, 0x6C0, 16),
        0xC => (144, 0x40, 0x60, 8),
        _ => (144, 0x40, 0x60, 4),
    };
    print("misc-enable", rdmsr(0x1A0) & 0x1880);
    trace(sources, targets, depth);
    wrmsr(DS_AREA, AREA as u64);
    wrmsr(PEBS_ENABLE, 1);
    for (name, workload) in AWKWARD {
        let [short, long] = [1, 56].map(|times| record(counter, workload, times) / size);
        print(format_args!("{name}-records"), (long - short) as u32);
        let addresses = (0..long).map(|record| word(record * size / 8 + 1));
        print(format_args!("{name}-places"), places(addresses, 4));
    }
    // The probes go after a while, and must come back.
    wrmsr(PEBS_ENABLE, 0);
    let [short, long] =
        [1, 10_000_001].map(|times| counter.run(INSTRUCTIONS | KERNEL, 0, plain, times));
    print("while-probes-go", long - short);
    wrmsr(PEBS_ENABLE, 1);
    let [short, long] = [1, 56].map(|times| record(counter, plain, times) / size);
    print("later-records", (long - short) as u32);

    wrmsr(DS_AREA, NO_MEMORY);
    counter.run(INSTRUCTIONS | KERNEL, -10, plain, 100);
}

/// Cycles, enabled, with a period of 64.
const IBS_RUNNING: u32 = 1 << 17 | 4;
static IBS_CONTROL: AtomicU32 = AtomicU32::new(0);

/// Adds the sample's address to the buffer.
#[unsafe(naked)]
unsafe extern "C" fn on_ibs() {
    naked_asm!(
        "pushad", "mov ecx, {rip}", "rdmsr", "mov ecx, [{nmis}]", "mov [{buffer} + 8 * ecx], eax",
        "inc dword ptr [{nmis}]", "mov ecx, {control}", "mov eax, [{value}]", "cdq", "wrmsr",
        "popad", "iretd",
        rip = const IBS_OP_RIP, control = const IBS_OP_CTL, buffer = const 2 * SCRATCH + 4096,
        nmis = sym NMIS, value = sym IBS_CONTROL,
    )
}

/// Returns the number of samples.
fn tag(workload: Workload, times: u32) -> u32 {
    IBS_CONTROL.store(IBS_RUNNING, Relaxed);
    wrmsr(IBS_OP_CTL, IBS_RUNNING.into());
    // SAFETY: the workloads keep all registers, and `main` has installed their handlers.
    unsafe { workload(times) };
    IBS_CONTROL.store(0, Relaxed);
    wrmsr(IBS_OP_CTL, 0);
    NMIS.swap(0, Relaxed)
}

fn read_apic(offset: usize) -> u32 {
    let value;
    // SAFETY: paging is off, and the local APIC is at its usual address.
    unsafe { asm!("mov {}, [{}]", out(reg) value, in(reg) APIC + offset) };
    value
}

pub fn sample_with_ibs() {
    const NMI: u32 = 0x400;
    set_gate(2, on_ibs);
    print("entries", read_apic(0x400) >> 16);
    print("entry-at-reset", read_apic(0x500));
    print("samples-masked", tag(plain, 3000));
    write_apic(0x500, NMI);
    print("entry", read_apic(0x500));
    print("samples-xapic", tag(plain, 3000));
    // Without a task-state segment, no NMI may come in ring 3.
    for (name, workload) in &AWKWARD[..4] {
        let addresses = (0..tag(*workload, 3000) as usize).map(word);
        print(format_args!("{name}-places"), places(addresses, 4));
    }

    wrmsr(0x1B, rdmsr(0x1B) | 1 << 10);
    print("entry-x2apic", rdmsr(0x850));
    print("samples-x2apic", tag(plain, 3000));
    wrmsr(0x850, 1 << 16);
    print("samples-x2apic-masked", tag(plain, 3000));
}
