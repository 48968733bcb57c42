//! The values that reach the registers, against the manuals, and what other users keep.

use crate::support::*;

const LVTPC: u32 = 0x834;

fn sampling(part: Part, event: Event) -> std::rc::Rc<Machine> {
    let machine = Machine::boot(part, 1);
    machine
        .profiler
        .start(&[Probe::sample(event.period(100_000)).exact_period()])
        .unwrap();
    machine
}

#[test]
fn sampling_cycles_on_every_scheme() {
    const MINUS_100_000: u64 = 0xFFFF_FFFE_7960;
    let zen_1 = Part::amd(0x80_0F11)
        .claiming_six_counters()
        .registers(0xC001_0200..=0xC001_020B);
    for (part, select, value, counter, width) in [
        (Part::real("p6"), 0x186, 0x53_0079, 0xC1, 40),
        (Part::real("core2"), 0x186, 0x53_003C, 0xC1, 40),
        (Part::real("atom"), 0x186, 0x53_003C, 0xC1, 40),
        (Part::emulated("corei7"), 0x186, 0x53_003C, 0xC1, 48),
        (
            Part::intel(0x6EC, [0x0728_0201, 0, 0, 0]),
            0x186,
            0x53_003C,
            0xC1,
            40,
        ),
        (Part::real("k7"), 0xC001_0000, 0x53_0076, 0xC001_0004, 48),
        (zen_1, 0xC001_0200, 0x53_0076, 0xC001_0201, 48),
        (Part::real("zen"), 0xC001_0200, 0x53_0076, 0xC001_0201, 48),
    ] {
        let machine = sampling(part, Event::CYCLES);
        assert_eq!(machine.msr(select), value);
        assert_eq!(machine.msr(counter), MINUS_100_000 & ((1 << width) - 1));
        machine.profiler.stop().unwrap();
        assert_eq!(machine.msr(select), 0);
    }
}

#[test]
fn rings_and_modifiers() {
    let select = |part, msr, event| sampling(part, event).msr(msr);
    let modified = Event::raw(0x412E).edge().invert().threshold(2);
    assert_eq!(
        select(Part::real("core2"), 0x186, modified.user_only()),
        0x02D5_412E
    );
    assert_eq!(
        select(Part::real("core2"), 0x186, Event::BRANCHES.kernel_only()),
        0x52_00C4
    );
    assert_eq!(
        select(Part::real("zen"), 0xC001_0200, Event::IC_MISSES),
        0x1_0053_188E
    );
    // A fixed counter's ring bits are the other way round.
    let fixed = Event::CYCLES.on_counter(33);
    assert_eq!(
        select(Part::real("core2"), 0x38D, fixed.kernel_only()),
        0x90
    );
    assert_eq!(select(Part::real("core2"), 0x38D, fixed.user_only()), 0xA0);
}

#[test]
fn reserved_select_bits_are_refused_before_they_fault() {
    for model in models() {
        let machine = Machine::new([Part::real(model).virtualised()]);
        for bit in 0..64 {
            let result = machine.open([Event::raw(0xC0 | 1 << bit)]).map(drop);
            let is_reserved = match bit {
                19 | 36.. => true,
                21 => !matches!(model, "corei7" | "atom" | "pineview"),
                32..36 => model != "zen",
                _ => false,
            };
            assert_eq!(
                result.err(),
                is_reserved.then_some(Error::BadEncoding { event: 0 }),
                "{model}, bit {bit}"
            );
        }
    }
}

#[test]
fn p6_counters_share_one_enable_bit_yet_stop_apart() {
    let machine = Machine::new([Part::real("p6").preset(0x186, 0x03_00C0)]);
    let mut second = machine.open([Event::INSTRUCTIONS.on_counter(1)]).unwrap();
    second.start();
    assert_eq!(
        [machine.msr(0x186), machine.msr(0x187)],
        [0x40_0000, 0x03_00C0]
    );
    machine.run(1);
    let mut first = machine.open([Event::CYCLES]).unwrap();
    first.start();
    machine.run(10);
    first.stop();
    machine.run(100);
    assert_eq!(first.read(), [10]);
    drop(first);
    machine.run(1000);
    assert_eq!(second.read(), [1111]);
    drop(second);
    assert_eq!([machine.msr(0x186), machine.msr(0x187)], [0, 0]);
}

#[test]
fn erratum_ae49_needs_the_first_enable_bit_for_counter_1() {
    let core_2 = |signature| Part::intel(signature, [0x0728_0202, 0, 0, 0x0503]);
    for (part, first) in [
        (Part::intel(0x6EC, [0x0728_0201, 0, 0, 0]), 0x40_0000),
        (core_2(0x6F4), 0x40_0000),
        (core_2(0x6F6), 0),
    ] {
        let machine = sampling(part, Event::CYCLES.on_counter(1));
        assert_eq!([machine.msr(0x186), machine.msr(0x187)], [first, 0x53_003C]);
    }
}

#[test]
fn constrained_events_displace_free_ones() {
    let machine = Machine::new([Part::real("p6")]);
    let (flops, multiplies) = (Event::raw(0xC1), Event::raw(0x12));
    let mut counters = machine.open([Event::CYCLES, flops]).unwrap();
    counters.start();
    assert_eq!(
        [machine.msr(0x186), machine.msr(0x187)],
        [0x43_00C1, 0x03_0079]
    );
    drop(counters);
    assert_eq!(
        machine.open([multiplies, multiplies]).err(),
        Some(Error::NoCounterFree { event: 1 })
    );

    // Nehalem's last two counters read 0 for level 1 events.
    let machine = Machine::new([Part::emulated("corei7")]);
    let events = [
        Event::CYCLES,
        Event::INSTRUCTIONS,
        Event::BRANCHES,
        Event::CACHE_MISSES,
        Event::DC_MISSES,
        Event::raw(0x0143),
    ];
    let mut counters = machine.open(events).unwrap();
    let signals = [
        Signal::Cycles,
        Signal::Instructions,
        Signal::Branches,
        Signal::L2Misses,
        Signal::DataMisses,
        Signal::DataAccesses,
    ];
    let work = || {
        (1..)
            .zip(signals)
            .for_each(|(times, signal)| machine.signal(&[signal], times))
    };
    assert_eq!(counters.measure(work).1, [1, 2, 3, 4, 5, 6]);
}

fn nehalem() -> Part {
    Part::real("corei7").registers(0x3F1..=0x3F1)
}

#[test]
fn offcore_events() {
    let offcore = |msr, value| Event::raw(0x01B7).extra(msr, value);
    let machine = Machine::new([nehalem()]);
    let counters = machine
        .open([offcore(0x1A6, 0x4033), offcore(0x1A6, 0x4033)])
        .unwrap();
    assert_eq!(machine.msr(0x1A6), 0x4033);
    drop(counters);
    let clash = machine.open([offcore(0x1A6, 1), offcore(0x1A6, 2)]);
    assert_eq!(clash.err(), Some(Error::NoCounterFree { event: 1 }));

    let intel = |signature| {
        Part::intel(signature, [0x0730_0403, 0, 0, 0x0603])
            .registers(0x1A6..=0x1A7)
            .registers(0x3F1..=0x3F7)
    };
    for (part, msr, value, is_accepted) in [
        (nehalem(), 0x1A6, 0x1_0000, false),
        (nehalem(), 0x1A7, 1, false),
        (nehalem(), 0x10, 1, false),
        (Part::real("core2"), 0x1A6, 1, false),
        (Part::real("zen"), 0x1A6, 1, false),
        (Part::real("kvm-intel").virtualised(), 0x1A6, 1, false),
        (intel(0x2_0652), 0x1A7, 0xFFFF, true),
        (intel(0x5_0654), 0x1A7, 0x3F_BC00_0491, true),
        (intel(0x5_0654), 0x1A6, 1 << 12, false),
        (intel(0x5_0654), 0x1A6, 1 << 38, false),
        (intel(0x5_0654), 0x3F7, 0x40_0406, true),
        (intel(0x5_0654), 0x3F7, 1 << 5, false),
        (intel(0x2_06A7), 0x1A6, 1 << 23, false),
        (intel(0x2_06D7), 0x1A6, 1 << 23, true),
        (intel(0x3_0678), 0x1A6, 1 << 38, true),
        (intel(0x3_0678), 0x1A7, 1 << 38, false),
        (intel(0xF_06F0), 0x1A6, 1 << 63, false),
        (intel(0xC_0662), 0x1A6, 0x3F_FFFF_FFFF, true),
    ] {
        let result = Machine::new([part]).open([offcore(msr, value)]).map(drop);
        assert_eq!(
            result.err(),
            (!is_accepted).then_some(Error::BadEncoding { event: 0 }),
            "{msr:#x} = {value:#x}"
        );
    }
}

#[test]
fn an_unknown_model_is_not_taken_to_have_offcore_registers() {
    // This part has neither, so a write would fail the test as #GP.
    let diamond_rapids = Part::intel(0x40_0F10, [0x0730_0403, 0, 0, 0x0603]);
    let machine = Machine::new([diamond_rapids]);
    for msr in [0x1A6, 0x1A7] {
        let refusal = machine.open([Event::raw(0x012A).extra(msr, 1)]).err();
        assert_eq!(refusal, Some(Error::BadEncoding { event: 0 }));
    }
}

#[test]
fn two_users_do_not_share_an_offcore_register() {
    let offcore = |value| Event::raw(0x01B7).extra(0x1A6, value);
    let busy = Error::NoCounterFree { event: 0 };
    let machine = Machine::boot(nehalem(), 1);
    let first = machine.open([offcore(1)]).unwrap();
    assert_eq!(machine.open([offcore(2)]).err(), Some(busy));
    assert_eq!(
        machine.profiler.start(&[Probe::count(offcore(2))]),
        Err(busy)
    );
    assert_eq!(machine.msr(0x1A6), 1);
    drop(first);
    machine.profiler.start(&[Probe::count(offcore(2))]).unwrap();
    assert_eq!(machine.open([offcore(1)]).err(), Some(busy));
    machine.open([Event::BRANCHES]).unwrap();
    assert_eq!(machine.msr(0x1A6), 2);
}

fn golden_cove() -> Part {
    Part::intel(0x8_06F8, [0x0730_0403, 0, 0, 0x0603]).registers(0x3F1..=0x3F7)
}

#[test]
fn every_event_that_reads_the_front_end_register_keeps_others_from_it() {
    let selects = [0x01C6, 0x03C6, 0x40AD, 0x04C2];
    let machine = Machine::new([golden_cove()]);
    for first in selects {
        let _held = machine.open([Event::raw(first).extra(0x3F7, 1)]).unwrap();
        for second in selects {
            let refusal = machine.open([Event::raw(second).extra(0x3F7, 8)]).err();
            assert_eq!(refusal, Some(Error::NoCounterFree { event: 0 }));
        }
    }
}

#[test]
fn a_sampled_event_keeps_its_offcore_register_while_others_take_turns() {
    let machine = Machine::boot(nehalem(), 1);
    let mut probes = [Probe::count(Event::BRANCHES.on_counters(0b10)); 3];
    probes[0] = Probe::sample(Event::raw(0x01B7).extra(0x1A6, 1));
    machine.profiler.start(&probes).unwrap();
    let _reader = machine.open([Event::raw(0x01B7)]).unwrap();
    let held = machine.detect().held;
    machine.idle(3 * MILLISECOND);
    Host::new(&machine).pump();
    assert_eq!(machine.detect().held, held);
}

#[test]
fn erratum_aak100_runs_its_sequence_only_on_idle_hardware() {
    let writes = |part| {
        let machine = Machine::new([part]);
        machine.writes_of(|| drop(machine.open([Event::BRANCHES]).unwrap()))
    };
    #[rustfmt::skip]
    let sequence = [
        (0x38F, 0), (0x3F1, 0),
        (0x186, 0x43_00B5), (0xC1, 0), (0x187, 0x43_00D2), (0xC2, 0),
        (0x188, 0x43_00B1), (0xC3, 0), (0x189, 0x43_00B1), (0xC4, 0),
        (0x38F, 0xF), (0x38F, 0),
    ];
    assert!(
        writes(nehalem())
            .windows(sequence.len())
            .any(|run| run == sequence)
    );
    for part in [
        nehalem().virtualised(),
        nehalem().defect(Defect::HeldByFirmware(3)),
    ] {
        assert!(!writes(part).contains(&sequence[2]));
    }
}

#[test]
fn erratum_aaj80_replaces_branch_misses() {
    assert_eq!(
        sampling(nehalem(), Event::BRANCH_MISSES).msr(0x186),
        0x53_7F89
    );
}

#[test]
fn a_counter_is_never_armed_closer_than_its_erratum_allows() {
    for (part, floor) in [(Part::emulated("corei7"), 32), (Part::emulated("core2"), 2)] {
        let machine = Machine::boot(part, 1);
        let task = machine.profiler.task_spawned(1, "task", Task::NONE);
        machine.profiler.start(&[every(1000).per_task()]).unwrap();
        // Turns of 333 leave every rest of a period in time, 1 included.
        let writes = machine.writes_of(|| {
            for _ in 0..100 {
                machine.profiler.task_switched(task);
                machine.run(333);
            }
        });
        let loads = writes.iter().filter(|&&(msr, _)| msr == 0xC1);
        assert_eq!(
            loads.map(|&(_, value)| (value as u32).wrapping_neg()).min(),
            Some(floor)
        );
        assert_eq!(machine.count(0, Scope::Task(task)), 33_300);
        assert_eq!(Host::new(&machine).finish().lossless(0), 33);
    }
}

#[test]
fn an_overflow_that_the_floor_delays_does_not_delay_the_next() {
    let machine = Machine::boot(Part::emulated("corei7"), 1);
    let task = machine.profiler.task_spawned(1, "task", Task::NONE);
    machine.profiler.start(&[every(1000).per_task()]).unwrap();
    for turn in [999, 1001] {
        machine.profiler.task_switched(task);
        machine.run(turn);
    }
    assert_eq!(machine.overflows(), 2);
}

#[test]
fn lvtpc_is_rearmed_after_the_thaw_from_haswell_on() {
    for (signature, is_late) in [(0x3_06A9, false), (0x3_06C3, true), (0x5_06E3, true)] {
        let machine = sampling(Part::real("kvm-intel").signature(signature), Event::CYCLES);
        let writes = machine.writes_of(|| machine.run(100_000));
        let last = |register| {
            writes
                .iter()
                .rposition(|&(msr, _)| msr == register)
                .unwrap()
        };
        assert_eq!(writes[last(LVTPC)].1, 0x400);
        assert_eq!(last(LVTPC) > last(0x38F), is_late);
        assert!(writes.contains(&(0x390, 1)));
    }
}

#[test]
fn counters_held_by_firmware_go_on_counting() {
    for model in models() {
        for held in 0..2 {
            let machine = Machine::boot(
                Part::emulated(model).defect(Defect::HeldByFirmware(held)),
                1,
            );
            machine.profiler.start(&[every(1000)]).unwrap();
            machine.run(5500);
            assert_eq!(Host::new(&machine).finish().lossless(0), 5, "{model}");
            machine.run(500);
            assert_eq!(
                machine.core().part.pmu.as_ref().unwrap().rdpmc(held as u32),
                Ok(6000),
                "{model}"
            );
            assert_eq!(machine.detect().held, 1 << held, "{model}");
        }
    }
}

#[test]
fn a_watchdogs_bits_are_preserved_in_every_write() {
    // Fixed counter 1 runs, and general counter 0 is held but paused.
    let part = Part::real("core2")
        .preset(0x38D, 0xB0)
        .preset(0x186, 0x43_00C4)
        .preset(0x38F, 1 << 33);
    let machine = Machine::boot(part, 1);
    let writes = machine.writes_of(|| {
        machine
            .profiler
            .start(&[every(100_000), Probe::count(Event::BRANCHES)])
            .unwrap();
        machine.run(300_000);
        machine.profiler.stop().unwrap();
    });
    for (msr, value) in writes {
        match msr {
            0x38D => assert_eq!(value & 0xF0, 0xB0),
            0x38F => assert_eq!(value & (1 << 33 | 1), 1 << 33),
            0x390 => assert_eq!(value & (1 << 33 | 1), 0),
            _ => assert!(![0x186, 0xC1, 0x30A].contains(&msr)),
        }
    }
    assert_eq!((machine.msr(0x38D), machine.msr(0x30A)), (0xB0, 300_000));
}
