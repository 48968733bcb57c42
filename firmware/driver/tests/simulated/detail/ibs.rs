//! IBS, whose operations software must filter.

use events::Portable::{self, *};

use super::*;

const OP_CTL: u32 = 0xC001_1033;
const CODE: u64 = 0x10_0000;

fn with_ibs(ibs: [u64; 3]) -> Op {
    Op {
        ibs,
        ..Op::miss(CODE, 0x9000)
    }
}

/// The last sample of a run of just this operation.
fn sample_of(part: Part, event: Event, op: Op) -> Option<Found> {
    let probe = Probe::sample(event.period(500)).exact();
    let probe = if op.ibs[2] != 0 { probe.data() } else { probe };
    let capture = measure(&boot(part, 1), &[probe], &[op], 1100);
    capture.lossless(0);
    found(&capture).pop()
}

#[test]
fn a_kept_operation_stands_for_a_period_of_its_kind() {
    // A loop of 16 keeps step with the period, and with every count that IBS can be given.
    let mut ops: Vec<_> = (0..16).map(|it| Op::hit(CODE + 4 * it, 0x5000)).collect();
    for (place, table) in [(1, 0x7000), (2, 0x7000), (7, 0x7000), (12, 0x8000)] {
        ops[place] = Op::miss(ops[place].at, table);
    }
    let machine = boot(zen4(), 1);
    let capture = measure(&machine, &[sample(DcMisses, 512).data()], &ops, 25_600);
    assert_eq!(capture.count(0, 0).unwrap().value, 4 * 25_600);
    assert_near(capture.lossless(0), 200, 35);
    assert_near(capture.status(0).sampling_nmis, 800, 1);
    let found = found(&capture);
    for place in [1, 2, 7, 12] {
        let (cause, data) = (
            (Cause::Start, ops[place].at as usize),
            ops[place].data as usize,
        );
        assert_near(
            weight(&found, |it| {
                (it.cause, it.data) == (Some(cause), Some(data))
            }),
            50,
            20,
        );
    }
    assert_eq!(weight(&found, |it| it.data == Some(0x5000)), 0);
    assert_eq!((machine.msr(OP_CTL), machine.msr(0x851)), (0, 0x1_0000));
}

#[test]
fn each_event_keeps_its_own_operations() {
    let portable = |event: Portable| Event::portable(event);
    let (branch, taken, mispredicted) = (1 << 37, 1 << 35, 1 << 36);
    for (event, kept, discarded) in [
        (portable(Instructions), [0; 3], [1 << 38, 0, 0]),
        (portable(Branches), [branch, 0, 0], [0; 3]),
        (Event::raw(0xC4), [branch | taken, 0, 0], [branch, 0, 0]),
        (
            portable(BranchMisses),
            [branch | mispredicted, 0, 0],
            [branch | taken, 0, 0],
        ),
        (Event::raw(0x0129), [0, 0, 1], [0, 0, 2]),
        (Event::raw(0x0229), [0, 0, 2], [0, 0, 1]),
        (portable(DcMisses), [0, 0, 0x82], [0, 0, 2]),
        (portable(CacheMisses), [0, 0, 0x10_0081], [0, 0, 0x81]),
        (portable(DtlbMisses), [0, 0, 0xD], [0, 0, 5]),
    ] {
        let is_kept = |ibs| sample_of(zen4(), event, with_ibs(ibs)).is_some();
        assert_eq!(
            (is_kept(kept), is_kept(discarded)),
            (true, false),
            "{event:?}"
        );
    }
}

#[test]
fn sources_are_read_as_each_generation_means_them() {
    use DataSource::*;
    let beyond_l2 = 0x12_0081;
    for (part, data2, data3, source) in [
        (zen4(), 0, 0x2_0001, L1),
        (zen4(), 0, 0x2_0081, L2),
        (zen4(), 0, 0x3_0081, FillBuffer),
        (zen4(), 0, 0x2_4001, Uncached),
        (zen4(), 0x21, beyond_l2, L3),
        (zen4(), 0x22, beyond_l2, OtherCore),
        (zen4(), 0x05, beyond_l2, OtherCoreModified),
        (zen4(), 0x03, beyond_l2, Dram),
        (zen4(), 0x13, beyond_l2, RemoteDram),
        // Extension memory, whose number has the upper bits.
        (zen4(), 0x40, beyond_l2, BeyondL1),
        (zen4(), 0x03, 0x12_0082, BeyondL1),
        (zen3(), 0x22, beyond_l2, L3),
        (zen3(), 0x02, beyond_l2, OtherCoreModified),
        (zen3(), 0x04, beyond_l2, OtherCore),
        // Erratum 1293.
        (zen3(), 0x03, 1 << 21 | beyond_l2, BeyondL1),
    ] {
        let found = sample_of(part, Event::CYCLES, with_ibs([0, data2, data3])).unwrap();
        assert_eq!(
            found.access.unwrap().source,
            source,
            "{data2:#x} {data3:#x}"
        );
    }
    let locked = sample_of(
        zen4(),
        Event::CYCLES,
        with_ibs([0, 3, 77 << 32 | 0x10_808F]),
    )
    .unwrap();
    let access = Access {
        source: Dram,
        is_load: true,
        is_store: true,
        is_locked: true,
        missed_tlb: true,
        is_on_stack: false,
        latency: 77,
    };
    assert_eq!((locked.access, locked.data), (Some(access), None));
}

#[test]
fn cycles_are_counted_as_cycles_and_all_else_as_operations() {
    for (event, unit) in [(Cycles, 0), (Instructions, 1), (DcMisses, 1)] {
        let machine = boot(zen4(), 1);
        machine
            .profiler
            .start(&[sample(event, 500).precise()])
            .unwrap();
        assert_eq!(machine.msr(OP_CTL) >> 16 & 0xF, unit << 3 | 2);
        assert_eq!(
            machine.msr(0xC001_0200) & 1 << 20,
            0,
            "the counter interrupts too"
        );
    }
}

#[test]
fn rings_and_tasks_are_filtered_in_software() {
    let user = Op {
        is_user: true,
        ..Op::at(0x7000_0000_0000)
    };
    let ops = [Op::at(CODE), user, user, user];
    let event = Event::INSTRUCTIONS.period(500);
    for (event, ring, truth) in [(event.kernel_only(), 0, 50), (event.user_only(), 3, 150)] {
        let capture = measure(
            &boot(zen4(), 1),
            &[Probe::sample(event).exact()],
            &ops,
            25_000,
        );
        assert_near(capture.lossless(0), truth, 20);
        assert!(found(&capture).iter().all(|it| it.ring == ring));
    }

    let machine = boot(zen4(), 1);
    let (profiler, probes) = (&machine.profiler, [Probe::sample(event).exact().per_task()]);
    let tasks = [1, 2].map(|id| profiler.task_spawned(id, "task", Task::NONE));
    profiler
        .start_measurement(&Measurement::new(&probes).task_ids(&[2]))
        .unwrap();
    for (task, at) in tasks.into_iter().zip([CODE, CODE + 4]) {
        profiler.task_switched(task);
        (0..10_000).for_each(|_| retire(&machine, &Op::at(at)));
    }
    let capture = Host::new(&machine).finish();
    assert_near(capture.lossless(0), 20, 1);
    assert!(
        found(&capture)
            .iter()
            .all(|it| it.cause == Some((Cause::Start, CODE as usize + 4)))
    );
}

#[test]
fn a_period_beyond_the_registers_reach_is_counted_in_steps() {
    // The first parts with a count of operations have 20 bits for it.
    let machine = boot(amd(0x10_0F42, 0x1F), 1);
    machine
        .profiler
        .start(&[sample(Instructions, 5_000_000).exact()])
        .unwrap();
    let mut passed = 0;
    while passed < 100_000_000 {
        let control = machine.msr(OP_CTL);
        assert_eq!(control >> 20 & 0xFFF, 0);
        let last = ((control & 0xFFFF) << 4) - 1;
        passed += last + 1 - (control >> 32);
        machine
            .core()
            .part
            .write(OP_CTL, last << 32 | control & 0xFFFF_FFFF);
        retire(&machine, &Op::at(CODE));
    }
    assert_near(Host::new(&machine).finish().lossless(0), 20, 1);
}

#[test]
fn a_storm_of_discarded_operations_doubles_the_period() {
    let machine = boot(zen4(), 1);
    machine
        .profiler
        .start(&[sample(DcMisses, 500).exact()])
        .unwrap();
    let now = machine.clock.get();
    for _ in 0..400_000 {
        retire(&machine, &Op::at(CODE));
        machine.clock.set(now);
    }
    let status = Host::new(&machine).finish().status(0);
    assert!(
        status.throttled > 0 && status.sampling_nmis < 700,
        "{status:?}"
    );
}

#[test]
fn one_nmi_after_the_stop_is_claimed() {
    let machine = boot(zen4(), 2);
    machine
        .profiler
        .start(&[sample(Cycles, 500).exact()])
        .unwrap();
    machine.profiler.stop().unwrap();
    machine.on_each(|_| {
        assert_eq!(machine.msr(OP_CTL), 0);
        (0..2).for_each(|_| machine.nmi());
        assert_eq!(machine.core().handed_back, 1);
    });
}

/// Has a running IBS reach its operation at once, and raise its NMI.
fn tag_now(machine: &Machine) {
    let control = machine.msr(OP_CTL);
    machine
        .core()
        .part
        .write(OP_CTL, control | 0x7FF_FFFF << 32);
    retire(machine, &Op::at(CODE));
}

/// Whether IBS has stopped at an operation that nobody has read.
fn stands_still(machine: &Machine) -> bool {
    machine.msr(OP_CTL) & 1 << 18 != 0
}

/// Unlike a counter, IBS is not frozen while the driver works.
#[test]
fn an_operation_at_any_point_of_a_start_a_hook_or_a_stop_is_claimed_and_ibs_goes_on() {
    let start = |machine: &Machine| {
        let probe = sample(DcMisses, 500).exact().per_task();
        machine.profiler.start(&[probe]).unwrap();
    };
    let switch = |machine: &Machine| {
        let task = machine.profiler.task_spawned(1, "task", Task::NONE);
        machine.profiler.task_switched(task);
    };
    let read = |machine: &Machine| _ = machine.count(0, Scope::Cpu(0));
    let stop = |machine: &Machine| machine.profiler.stop().unwrap();
    let steps: [fn(&Machine); 4] = [start, switch, read, stop];
    for (position, step) in steps.iter().enumerate() {
        for point in 0.. {
            let machine = boot(zen4(), 1);
            steps[..position].iter().for_each(|step| step(&machine));
            machine.schedule(point, tag_now);
            step(&machine);
            if machine.cancel() {
                assert!(point > 10);
                break;
            }
            let found = (machine.sum(|it| it.handed_back), stands_still(&machine));
            assert_eq!(found, (0, false), "step {position}, point {point}");
        }
    }
}

#[test]
fn a_late_nmi_is_claimed_from_the_moment_that_ibs_stops() {
    for point in 0.. {
        let machine = boot(zen4(), 1);
        let probe = sample(DcMisses, 500).exact();
        machine.profiler.start(&[probe]).unwrap();
        machine.schedule(point, |machine| {
            if machine.msr(OP_CTL) == 0 {
                machine.nmi();
            }
        });
        machine.profiler.stop().unwrap();
        if machine.cancel() {
            return assert!(point > 10);
        }
        assert_eq!(machine.core().handed_back, 0, "point {point}");
    }
}
