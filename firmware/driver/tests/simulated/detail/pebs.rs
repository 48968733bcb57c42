//! PEBS in each format, with and without load latency.

use events::Portable::{Branches, CacheMisses, Cycles, DcMisses, DtlbMisses, Instructions};

use super::*;

const HOT: u64 = 0xFFFF_8000_0020_0040;
const COLD: u64 = 0xFFFF_8000_0030_0080;
const CODE: u64 = 0xFFFF_FFFF_8010_0000;

/// A loop whose first load misses on two tables at 3:1, and whose second hits.
fn two_tables() -> Vec<Op> {
    let round = |table| {
        let (miss, hit) = (Op::miss(CODE, table), Op::hit(CODE + 4, 0x5000));
        [miss, hit, Op::jump(CODE + 8, CODE, false)]
    };
    [HOT, HOT, HOT, COLD].map(round).concat()
}

/// The counter that has PEBS, with its event-select register and IA32_PEBS_ENABLE.
fn programmed(machine: &Machine) -> (u32, u64, u64) {
    let enable = machine.msr(0x3F1);
    let counter = enable.trailing_zeros();
    (counter, machine.msr(0x186 + counter), enable)
}

#[test]
fn each_format_names_the_load_that_missed() {
    let (start, end) = ((Cause::Start, CODE), (Cause::End, CODE + 4));
    for (part, select, cause) in [
        (penryn(), 0x43_01CB, end),
        (atom(10), 0x43_03CB, end),
        (nehalem(), 0x43_1ECB, end),
        (sandy_bridge(), 0x43_01CD, end),
        (haswell(), 0x43_08D1, start),
        (skylake(), 0x43_08D1, start),
        (goldmont(), 0x43_08D1, start),
        (ice_lake(), 0x4_0043_08D1, start),
        (ice_lake_guest(), 0x43_08D1, start),
        (granite_rapids(), 0x4_0043_08D1, start),
    ] {
        let (machine, probe) = (boot(part, 1), sample(DcMisses, 400).exact());
        machine.profiler.start(&[probe]).unwrap();
        assert_eq!(programmed(&machine).1, select);
        (two_tables().iter().cycle().take(12_000)).for_each(|op| retire(&machine, op));
        let capture = Host::new(&machine).finish();
        assert_eq!(capture.count(0, 0).unwrap().value, 4000, "{select:#x}");
        assert_near(capture.lossless(0), 10, 1);
        for found in found(&capture) {
            assert_eq!(found.cause, Some((cause.0, cause.1 as usize)));
            assert_eq!(found.interrupted, CODE as usize + 4 + SKID);
            assert_eq!((found.access, found.branches.len()), (None, 0));
        }
    }
}

#[test]
fn data_comes_with_its_address_source_and_latency() {
    let timed = (DataSource::Dram, 210);
    for (part, registers, (source, latency)) in [
        (nehalem(), (0, 0x43_100B, 0x1_0000_0001), timed),
        (sandy_bridge(), (3, 0x43_01CD, 0x8_0000_0008), timed),
        (haswell(), (3, 0x43_01CD, 0x8_0000_0008), timed),
        (skylake(), (0, 0x43_01CD, 0x1_0000_0001), timed),
        (ice_lake(), (0, 0x4_0043_01CD, 1), timed),
        (goldmont(), (0, 0x43_08D1, 1), (DataSource::BeyondL1, 0)),
        (
            granite_rapids(),
            (0, 0x4_0043_08D1, 1),
            (DataSource::BeyondL1, 0),
        ),
    ] {
        let (machine, probe) = (boot(part, 1), sample(DcMisses, 40).data());
        machine.profiler.start(&[probe]).unwrap();
        assert_eq!(programmed(&machine), registers);
        (two_tables().iter().cycle().take(36_000)).for_each(|op| retire(&machine, op));
        let capture = Host::new(&machine).finish();
        assert_near(capture.lossless(0), 300, 1);
        // The period is a multiple of the loop's length, so only random samples find both tables.
        let found = found(&capture);
        let at = |table| weight(&found, |it| it.data == Some(table as usize));
        assert_near(at(HOT), 225, 25);
        assert_eq!(at(HOT) + at(COLD), capture.lossless(0));
        let access = Access {
            source,
            latency,
            is_load: true,
            ..Access::default()
        };
        assert!(
            found.iter().all(|it| it.access == Some(access)),
            "{found:?}"
        );
    }
}

/// The access that a part reports for a load with this data source.
fn access_of(part: Part, event: Event, source: u64) -> Option<Access> {
    let load = Op {
        source,
        ..Op::miss(CODE, HOT)
    };
    let probe = Probe::sample(event.period(50)).data();
    let capture = measure(&boot(part, 1), &[probe], &[load], 120);
    capture.lossless(0);
    found(&capture).pop()?.access
}

#[test]
fn sources_are_read_as_each_generation_means_them() {
    use DataSource::*;
    #[rustfmt::skip]
    let tables = [
        (nehalem(), 0x100B, [BeyondL1, L1, FillBuffer, L2, L3, OtherCore, OtherCoreModified, OtherCoreModified,
            OtherCore, OtherCoreModified, Dram, RemoteDram, Dram, RemoteDram, Uncached, Uncached]),
        (haswell(), 0x01CD, [BeyondL1, L1, FillBuffer, L2, L3, L3, OtherCore, OtherCoreModified,
            OtherCore, OtherCoreModified, Dram, RemoteDram, Dram, RemoteDram, Uncached, Uncached]),
        (skylake(), 0x01CD, [BeyondL1, L1, FillBuffer, L2, L3, L3, OtherCore, OtherCoreModified,
            BeyondL1, BeyondL1, Dram, RemoteDram, OtherCore, OtherCoreModified, Uncached, Uncached]),
    ];
    for (part, select, sources) in tables {
        let read = |code| access_of(part.clone(), Event::raw(select), code as u64).unwrap();
        assert_eq!(std::array::from_fn(|code| read(code).source), sources);
    }
    let flags = |part| {
        let access = access_of(part, Event::raw(0x100B), 0x33).unwrap();
        (access.missed_tlb, access.is_locked)
    };
    assert_eq!(flags(westmere()), (true, true));
    assert_eq!(flags(nehalem()), (false, false));
    let newest = access_of(granite_rapids(), Event::raw(0x01CD), 3).unwrap();
    assert_eq!((newest.source, newest.latency), (Unknown, 210));
}

#[test]
fn slow_loads_that_are_not_the_event_give_no_sample_and_no_loss() {
    for (event, kept, discarded) in [
        (DcMisses, 3, 1),
        (CacheMisses, 0xA, 4),
        (DtlbMisses, 0x11, 0xA),
    ] {
        let is_kept = |source| access_of(westmere(), Event::portable(event), source).is_some();
        assert_eq!((is_kept(kept), is_kept(discarded)), (true, false));
    }
    let slow_hit = Op {
        latency: 30,
        ..Op::hit(CODE + 4, COLD)
    };
    let ops = [Op::miss(CODE, HOT), slow_hit, slow_hit, slow_hit];
    let probe = sample(DcMisses, 40).data();
    let capture = measure(&boot(nehalem(), 1), &[probe], &ops, 8000);
    assert!(
        found(&capture)
            .iter()
            .all(|it| it.data == Some(HOT as usize))
    );
    assert_near(capture.lossless(0) * 40, 8000, 1500);
    assert_near(capture.count(0, 0).unwrap().value, 8000, 1500);
}

#[test]
fn such_loads_stay_out_of_the_count_however_often_it_is_read() {
    let machine = boot(nehalem(), 1);
    let probe = sample(CacheMisses, 100).data();
    machine.profiler.start(&[probe]).unwrap();
    let from_l3 = Op {
        source: 4,
        ..Op::miss(CODE, COLD)
    };
    for (load, truth) in [(from_l3, 0), (Op::miss(CODE, HOT), 3000), (from_l3, 3000)] {
        for _ in 0..300 {
            (0..10).for_each(|_| retire(&machine, &load));
            machine.count(0, Scope::System);
        }
        assert_near(machine.count(0, Scope::System), truth, 300);
    }
}

#[test]
fn a_taken_branch_is_found_from_its_target() {
    let ops = [Op::at(CODE), Op::jump(CODE + 4, CODE, false)];
    let causes = |probe| {
        let found = found(&measure(&boot(nehalem(), 1), &[probe], &ops, 500));
        let mut causes: Vec<_> = found.iter().map(|it| it.cause.unwrap()).collect();
        causes.dedup();
        causes
    };
    let (probe, code) = (sample(Branches, 50), CODE as usize);
    assert_eq!(causes(probe.exact()), [(Cause::Start, code + 4)]);
    assert_eq!(causes(probe.precise()), [(Cause::Next, code)]);
}

#[test]
fn cycles_and_instructions_use_each_parts_precise_event() {
    for (part, cycles, instructions) in [
        (penryn(), (0, 0x1080_00C0), (0, 0xC0)),
        (nehalem(), (0, 0x1080_00C0), (0, 0xC0)),
        (haswell(), (0, 0x1080_01C2), (1, 0x1C0)),
        (skylake(), (0, 0x1080_00C0), (1, 0x1C0)),
        (ice_lake(), (0, 0x3C), (0, 0xC0)),
        (lunar_lake(), (0, 0x3C), (0, 0xC0)),
    ] {
        for (event, expected) in [(Cycles, cycles), (Instructions, instructions)] {
            let machine = boot(part.clone(), 1);
            machine
                .profiler
                .start(&[sample(event, 500).precise()])
                .unwrap();
            let (counter, select, _) = programmed(&machine);
            assert_eq!((counter, select & 0xFF94_FFFF), expected);
        }
    }
}

#[test]
fn records_that_name_two_counters_go_to_the_right_events() {
    let machine = boot(nehalem(), 1);
    let probes = [sample(DcMisses, 40).exact(), sample(Branches, 33).exact()];
    let capture = measure(&machine, &probes, &two_tables(), 2000);
    assert_near(capture.lossless(0), 8000 / 40, 1);
    assert_near(capture.lossless(1), 8000 / 33, 1);
    for found in found(&capture) {
        let causes = [
            (Cause::End, CODE as usize + 4),
            (Cause::Start, CODE as usize + 8),
        ];
        assert_eq!(found.cause, Some(causes[usize::from(found.event)]));
    }
}

#[test]
fn a_sample_has_the_ring_of_its_cause() {
    let user = |op| Op {
        is_user: true,
        ..op
    };
    // Each load is followed at once by a change of ring.
    let in_user = Registers {
        instruction_pointer: 0x40_1000,
        code_segment: 0x23,
        ..IN_KERNEL
    };
    let in_kernel = Registers {
        instruction_pointer: CODE as usize + 0x100,
        ..IN_KERNEL
    };
    let [leaving, entering] = [
        (Op::miss(CODE, HOT), in_user),
        (user(Op::miss(0x40_2000, COLD)), in_kernel),
    ]
    .map(|(op, at)| Op {
        nmi_at: Some(at),
        ..op
    });
    let machine = boot(skylake(), 1);
    machine.stacks.borrow_mut().user_registers = Some(in_user);
    let found = found(&measure(
        &machine,
        &[sample(DcMisses, 41).exact()],
        &[entering, leaving],
        1000,
    ));
    let of = |ring, cause: u64, interrupted: u64| {
        let expected = (
            ring,
            Some((Cause::Start, cause as usize)),
            interrupted as usize,
        );
        weight(&found, |it| (it.ring, it.cause, it.interrupted) == expected)
    };
    let (kernel, user) = (of(0, CODE, CODE), of(3, 0x40_2000, 0x40_1000));
    assert!(kernel > 10 && user > 10, "{found:?}");
    // Before its first NMI in ring 0, the driver knows no code in the upper half.
    assert_near(kernel + user, weight(&found, |_| true), 2);
}

#[test]
fn an_access_to_the_running_stack_is_marked() {
    // Two frames, and then other data within the bounds that the kernel gave.
    let mut memory = vec![0_usize; 64 << 10];
    let start = memory.as_ptr().expose_provenance();
    let word = |index: usize| start + 8 * index;
    memory[100..102].copy_from_slice(&[word(200), CODE as usize + 0x80]);
    memory[200..202].copy_from_slice(&[0, CODE as usize + 0x90]);
    for (index, is_on_stack) in [
        (10, false),
        (85, true),
        (150, true),
        (201, true),
        (202, false),
    ] {
        let setup = SETUP.stacks(start..word(memory.len())).detail();
        let machine = Machine::new([skylake()]).booted(setup, 0);
        machine.core().registers.stack_pointer = word(90);
        machine.core().registers.frame_pointer = word(100);
        let load = Op::miss(CODE, word(index) as u64);
        let found = found(&measure(
            &machine,
            &[sample(DcMisses, 50).data()],
            &[load],
            120,
        ));
        assert_eq!(
            (found[0].access.unwrap().is_on_stack, found[0].callers),
            (is_on_stack, 2)
        );
    }
}

#[test]
fn records_that_never_come_are_reported_lost() {
    let machine = boot(skylake(), 1);
    machine
        .profiler
        .start(&[sample(DcMisses, 1000).exact()])
        .unwrap();
    machine.core().part.write(0x3F1, 0);
    (0..10_000).for_each(|_| retire(&machine, &Op::miss(CODE, HOT)));
    let overflows = Host::new(&machine).finish().overflows(0);
    assert_near(overflows.weight, 10, 1);
    assert_eq!(overflows.lost_no_interrupt, overflows.weight);
}

#[test]
fn it_samples_only_the_selected_task_on_every_cpu_while_counters_take_turns() {
    let machine = boot(nehalem(), 2);
    let profiler = &machine.profiler;
    let [chosen, other] = [1, 2].map(|id| profiler.task_spawned(id, "task", Task::NONE));
    let mut probes = vec![sample(DcMisses, 50).data().per_task(), sample(Branches, 70)];
    // Of these, the first can use only the two counters that the sampled events would take.
    probes.extend([0x0151, 0x010B, 0x020B, 0x04C4].map(|it| Probe::count(Event::raw(it))));
    let measurement = Measurement::new(&probes).task_ids(&[1]);
    profiler.start_measurement(&measurement).unwrap();
    let mut host = Host::new(&machine);
    for _ in 0..40 {
        machine.on_each(|_| {
            for (task, table) in [(chosen, HOT), (other, COLD)] {
                profiler.task_switched(task);
                let ops = [Op::miss(CODE, table), Op::jump(CODE + 4, CODE, false)];
                ops.iter()
                    .cycle()
                    .take(250)
                    .for_each(|op| retire(&machine, op));
            }
        });
        machine.idle(50 * MILLISECOND);
        host.pump();
    }
    let capture = host.finish();
    let turns = capture.count(2, 1).unwrap();
    assert!(0 < turns.running && turns.running < turns.enabled);
    assert_near(capture.lossless(0), 2 * 40 * 125 / 50, 6);
    assert_near(capture.lossless(1), 2 * 40 * 250 / 70, 3);
    let expected = |it: &Found| (it.event == 0).then_some(HOT as usize);
    assert!(found(&capture).iter().all(|it| it.data == expected(it)));
    machine.on_each(|_| assert_eq!([0x3F1, 0x600, 0x1D9].map(|it| machine.msr(it)), [0; 3]));
    assert_eq!(machine.sum(|core| core.handed_back), 0);
}

#[test]
fn a_record_at_any_point_of_a_hook_is_one_sample_and_its_nmi_is_claimed() {
    for point in 0.. {
        let machine = boot(nehalem(), 1);
        let probe = sample(DcMisses, 100).data().per_task();
        machine.profiler.start(&[probe]).unwrap();
        let task = machine.profiler.task_spawned(1, "task", Task::NONE);
        machine.profiler.task_switched(task);
        // The record is written just before the hook, and its NMI comes within it.
        machine.core().holds_nmis = true;
        retire(&machine, &Op::jump(CODE + 8, CODE, false));
        while !machine.core().latched {
            retire(&machine, &Op::miss(CODE, HOT));
        }
        machine.schedule(point, Machine::release_nmis);
        machine.profiler.task_switched(task);
        if machine.cancel() {
            return assert!(point > 10);
        }
        (0..1000).for_each(|_| retire(&machine, &Op::miss(CODE, COLD)));
        let capture = Host::new(&machine).finish();
        let first = &found(&capture)[0];
        assert_eq!(
            (first.cause, first.data),
            (Some((Cause::End, CODE as usize + 4)), Some(HOT as usize))
        );
        assert_eq!(first.weight, 1);
        assert_near(capture.lossless(0), 11, 1);
        machine.idle(3000 * MILLISECOND);
        machine.nmi();
        assert_eq!(machine.core().handed_back, 1, "point {point}");
    }
}

#[test]
fn a_stop_puts_back_what_others_had_left() {
    // A debugger's branch stepping, an idle debug store, and old values in the other registers.
    let before = [
        (0x1D9, 2),
        (0x600, 0x7000),
        (0x3F6, 99),
        (0x3F2, 6),
        (0x1C8, 0x1F0),
        (0x3F1, 0),
    ];
    let machine = boot(
        before
            .iter()
            .fold(ice_lake(), |part, it| part.preset(it.0, it.1)),
        1,
    );
    let capture = measure(
        &machine,
        &[sample(DcMisses, 40).data().branches()],
        &two_tables(),
        100,
    );
    assert_near(capture.lossless(0), 10, 1);
    assert_eq!(before.map(|(msr, _)| (msr, machine.msr(msr))), before);
    assert_eq!((machine.msr(0x38E) >> 32, machine.detect().held), (0, 0));
}

#[test]
fn misses_have_a_shorter_default_period() {
    for (part, event, period) in [
        (nehalem(), DcMisses, 4096),
        (nehalem(), Instructions, 65_536),
        (zen4(), DcMisses, 65_536),
    ] {
        let probe = Probe::sample(Event::portable(event)).exact();
        let capture = measure(&boot(part, 1), &[probe], &[], 0);
        assert_eq!(
            pick!(capture, Record::Event { config, .. } => config.period)[0],
            period
        );
    }
}

/// KVM raises no interrupt for a record while the threshold's bit is still set.
#[test]
fn a_threshold_bit_with_no_record_is_cleared() {
    let machine = boot(ice_lake_guest().preset(0x38E, 1 << 62), 1);
    let probe = sample(DcMisses, 400).exact();
    machine.profiler.start(&[probe]).unwrap();
    assert_eq!(machine.msr(0x38E), 0);
    machine.core().part.write(0x38E, 1 << 62);
    machine.nmi();
    assert_eq!(machine.msr(0x38E), 0);
}
