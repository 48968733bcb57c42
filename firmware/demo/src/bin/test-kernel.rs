//! The kernel that this project's own tests boot with `barepmc run`.
//!
//! With no word on its command line it checks the driver from within. A word chooses a scene for the
//! tests of the runner.

#![no_std]
#![no_main]

use core::arch::asm;
use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use barepmc::{Counters, Event, Probe, Scope};
use barepmc_demo::profiler::{self, PROFILER};
use barepmc_demo::{Options, Verdict, apic, current_cpu, disable_interrupts, exit, println, smp};
use barepmc_demo_user::{keep_frame, retire};

barepmc_demo::entry!(main);

const MILLION: usize = 1_000_000;
/// The most that calling a loop may add to it.
const CALL_COST: u64 = 20;
/// The same for a nested region, whose cost is subtracted by estimate.
const NESTING_COST: u64 = 80;

fn main(options: &Options) -> Verdict {
    let rounds = options.rounds.map_or(100, usize::from);
    let Some(scene) = options.workload else {
        check_driver();
        return Verdict::Pass;
    };
    profiler::begin();
    match scene {
        "budget" => budgeted(rounds),
        "fewer" => PROFILER.region("steady", || fixed_work(MILLION)),
        "twice" => {
            budgeted(rounds);
            profiler::finish();
            profiler::begin();
            budgeted(rounds);
        }
        "unfinished" => {
            budgeted(rounds);
            profiler::pump();
            exit(Verdict::Pass);
        }
        "panic" => {
            budgeted(rounds);
            panic!("as it was asked to");
        }
        "hang" => smp::on_every_cpu(hang),
        _ => panic!("there is no scene `{scene}`"),
    }
    Verdict::Pass
}

#[unsafe(no_mangle)]
#[inline(never)]
fn fixed_work(instructions: usize) {
    retire!(instructions);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn growing_work(instructions: usize) {
    retire!(instructions);
}

/// Regions under a running timer. Each round adds 50,000 instructions to `growing`.
fn budgeted(rounds: usize) {
    apic::start_tick();
    for _ in 0..3 {
        PROFILER.region("steady", || fixed_work(MILLION));
    }
    PROFILER.region("growing", || {
        growing_work(rounds * 50_000);
        // SAFETY: interrupts are on, so the next tick ends the wait. It thus falls within the region.
        unsafe { asm!("hlt", options(nomem, nostack)) };
    });
    apic::stop_timer();
}

/// How many CPUs have got into [`halt_for_ever`].
static HALTING: AtomicUsize = AtomicUsize::new(0);

fn hang() {
    disable_interrupts();
    match current_cpu() {
        0 => spin_for_ever(),
        _ => halt_for_ever(),
    }
    keep_frame();
}

#[unsafe(no_mangle)]
#[inline(never)]
fn spin_for_ever() {
    while HALTING.load(SeqCst) + 1 < smp::cpu_count() {
        spin_loop();
    }
    println!("every CPU is stuck");
    while black_box(true) {
        spin_loop();
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
fn halt_for_ever() {
    HALTING.fetch_add(1, SeqCst);
    while black_box(true) {
        // SAFETY: this is ring 0.
        unsafe { asm!("hlt", options(nomem, nostack)) };
    }
}

fn check_driver() {
    let checks: [(&str, fn()); 6] = [
        ("an empty region counts nothing", empty_region),
        ("a known loop counts its length", known_loop),
        ("a region includes those within it", nested_regions),
        ("a timer's ticks are left out", ticking),
        ("a count stands still after its stop", read_after_stop),
        ("counters work without a profiler", bare_counters),
    ];
    let probes = [Event::INSTRUCTIONS, Event::BRANCHES].map(Probe::count);
    PROFILER.start(&probes).expect("the PMU counts");
    for (name, check) in checks {
        check();
        println!("ok: {name}");
    }
}

/// The instructions and the branches of `work`.
#[inline(always)]
fn counts(work: impl FnOnce()) -> [u64; 2] {
    let mut start = barepmc::RegionStart::default();
    PROFILER.begin_region(&mut start);
    work();
    let counts = PROFILER.end_region(&start, "");
    [0, 1].map(|event| counts.get(event).expect("each event has a counter"))
}

#[inline(never)]
fn loop_counts(instructions: usize) -> [u64; 2] {
    counts(|| fixed_work(instructions))
}

#[track_caller]
fn assert_near(count: u64, expected: usize, slack: u64) {
    let is_near = count.abs_diff(expected as u64) <= slack;
    assert!(is_near, "{count} is not {expected} ± {slack}");
}

fn empty_region() {
    let [instructions, branches] = counts(|| ());
    // The compiler may put the moves of arguments on either side of a call.
    assert_near(instructions, 0, 4);
    assert_eq!(branches, 0);
}

fn known_loop() {
    let [short, long] = [MILLION, 3 * MILLION].map(|length| loop_counts(black_box(length)));
    assert_near(short[0], MILLION, CALL_COST);
    assert_eq!(long[0] - short[0], 2_000_000);
    assert_eq!(long[1] - short[1], 200_000);
}

fn nested_regions() {
    let mut inner = [0; 2];
    let outer = counts(|| {
        fixed_work(MILLION);
        inner = loop_counts(black_box(2 * MILLION));
    });
    assert_near(inner[0], 2 * MILLION, CALL_COST);
    assert_near(outer[0], 3 * MILLION, NESTING_COST);
}

fn ticking() {
    let quiet = loop_counts(black_box(20 * MILLION));
    apic::start_tick();
    let interrupted = loop_counts(black_box(20 * MILLION));
    apic::stop_timer();
    assert_eq!(quiet, interrupted);
}

fn read_after_stop() {
    let read = || PROFILER.read(0, Scope::System).expect("it can be read");
    let before = read().count;
    fixed_work(MILLION);
    PROFILER.stop().expect("it stops");
    let at_stop = read();
    fixed_work(MILLION);
    assert!(at_stop.count >= before + MILLION as u64);
    assert_eq!(read(), at_stop);
}

fn bare_counters() {
    // SAFETY: this is ring 0, only tasks change CPU, and the profiler has stopped.
    let mut counters = unsafe { Counters::open([Event::INSTRUCTIONS]) }.expect("a counter is free");
    let ((), [instructions]) = counters.measure(|| fixed_work(MILLION));
    assert_near(instructions, MILLION, CALL_COST);
}
