//! Counts: from `Counters`, from a profiler, in regions, and with too few counters.

use crate::{pick, support::*};

#[test]
fn start_stop_read_write_and_release() {
    for model in models() {
        let machine = Machine::new([Part::emulated(model)]);
        let mut counters = machine
            .open([Event::INSTRUCTIONS, Event::BRANCHES])
            .unwrap();
        machine.run(5);
        assert_eq!(counters.read(), [0, 0], "{model}");
        counters.start();
        machine.run(1000);
        machine.signal(&[Signal::Branches], 30);
        counters.stop();
        for _ in 0..2 {
            assert_eq!(counters.read(), [1000, 30], "{model}");
            machine.run(15_000_000);
        }
        counters.write([1 << 50, 7]);
        counters.start();
        machine.run(2);
        assert_eq!(counters.read(), [(1 << 50) + 2, 7], "{model}");
        assert_eq!(machine.detect().held, 3, "{model}");
        drop(counters);
        assert_eq!(machine.detect().held, 0, "{model}");
    }
}

#[test]
fn a_closure_is_counted_less_the_cost_of_measuring() {
    for model in models() {
        let machine = Machine::new([Part::emulated(model)]);
        machine.driver_cost.set(7);
        let mut counters = machine.open([Event::INSTRUCTIONS, Event::CYCLES]).unwrap();
        assert_ne!(counters.overhead(), [0, 0]);
        assert_eq!(
            counters.measure(|| machine.run(12_345)).1,
            [12_345; 2],
            "{model}"
        );
        counters.start();
        assert_eq!(counters.measure(|| ()).1, [0; 2], "{model}");
    }
}

#[test]
fn rings_are_counted_apart() {
    for model in models() {
        let machine = Machine::new([Part::emulated(model)]);
        let mut counters = machine
            .open([
                Event::INSTRUCTIONS.kernel_only(),
                Event::INSTRUCTIONS.user_only(),
            ])
            .unwrap();
        let work = || {
            machine.run(10);
            machine.core().registers.code_segment = 0x23;
            machine.run(300);
        };
        assert_eq!(counters.measure(work).1, [10, 300], "{model}");
    }
}

#[test]
fn totals_have_64_bits() {
    for model in models() {
        let machine = Machine::new([Part::emulated(model)]);
        let most_of_a_round = 7 << (machine.detect().width - 3);
        let mut counters = machine.open([Event::INSTRUCTIONS, Event::CYCLES]).unwrap();
        counters.start();
        for round in 1..=5 {
            machine.run(most_of_a_round);
            assert_eq!(counters.read(), [round * most_of_a_round; 2], "{model}");
        }
    }
}

#[test]
fn pumping_keeps_every_cpus_total_across_wraps() {
    let machine = Machine::boot(Part::emulated("core2"), 2);
    let mut host = Host::new(&machine);
    machine.profiler.start(&[COUNT_INSTRUCTIONS]).unwrap();
    for _ in 0..40 {
        machine.on(1, || machine.run(1 << 37));
        host.pump();
    }
    assert_eq!(host.finish().count(0, 1).unwrap().value, 5 << 40);
}

#[test]
fn a_read_after_stop_is_final() {
    for model in models() {
        let machine = Machine::boot(Part::emulated(model), 2);
        machine.profiler.start(&[COUNT_INSTRUCTIONS]).unwrap();
        machine.on_each(|_| machine.run(400));
        assert_eq!(machine.count(0, Scope::System), 800, "{model}");
        machine.on(1, || machine.run(11));
        machine.profiler.stop().unwrap();
        for _ in 0..2 {
            assert_eq!(
                (
                    machine.count(0, Scope::System),
                    machine.count(0, Scope::Cpu(1))
                ),
                (811, 411)
            );
            machine.on_each(|_| machine.run(15_000_000));
        }
        machine.profiler.start(&[COUNT_INSTRUCTIONS]).unwrap();
        assert_eq!(machine.count(0, Scope::System), 0, "{model}");
    }
}

#[test]
fn counters_and_a_profiler_share_a_cpu_in_either_order() {
    for model in models() {
        let machine = Machine::boot(Part::emulated(model), 1);
        let mut earlier = machine.open([Event::CYCLES]).unwrap();
        machine.profiler.start(&[every(1000)]).unwrap();
        assert_eq!(earlier.measure(|| machine.run(2500)).1, [2500], "{model}");
        drop(earlier);
        let mut later = machine.open([Event::CYCLES]).unwrap();
        later.start();
        machine.run(2500);
        assert_eq!(Host::new(&machine).finish().lossless(0), 5, "{model}");
        machine.run(1);
        assert_eq!(later.read(), [2501], "{model}");
    }
}

#[test]
fn eight_events_take_turns_on_two_counters() {
    let mix = [
        (Event::INSTRUCTIONS, Signal::Instructions, 500_000),
        (Event::CYCLES, Signal::Cycles, 400_000),
        (Event::BRANCHES, Signal::Branches, 90_000),
        (Event::BRANCH_MISSES, Signal::BranchMisses, 5000),
        (Event::DC_MISSES, Signal::DataMisses, 3000),
        (Event::IC_MISSES, Signal::InstructionMisses, 700),
        (Event::ITLB_MISSES, Signal::ItlbMisses, 30),
        (Event::CACHE_MISSES, Signal::L2Misses, 200),
    ];
    for part in [Part::emulated("p6"), Part::real("p6")] {
        let machine = Machine::boot(part, 2);
        let mut host = Host::new(&machine);
        let task = machine.profiler.task_spawned(1, "task", Task::NONE);
        machine.on(1, || machine.profiler.task_switched(task));
        machine
            .profiler
            .start(&mix.map(|(event, ..)| Probe::count(event).per_task()))
            .unwrap();
        for _ in 0..101 {
            machine.on_each(|_| {
                mix.iter()
                    .for_each(|&(_, signal, times)| machine.signal(&[signal], times))
            });
            host.pump();
        }
        let capture = host.finish();
        for (position, (.., times)) in mix.into_iter().enumerate() {
            for (scope, truth) in [
                (Scope::System, 202 * times),
                (Scope::Task(task), 101 * times),
            ] {
                let total = machine.profiler.read(position, scope).unwrap();
                assert!(
                    total.estimated && total.count.abs_diff(truth) <= truth / 100,
                    "{total:?} for {truth}"
                );
            }
            let sent = capture.count(position as u8, 1).unwrap();
            assert!(
                (23..=27).contains(&(100 * sent.running / sent.enabled)),
                "{sent:?}"
            );
        }
    }
}

#[test]
fn an_event_that_never_had_a_counter_is_not_zero() {
    let machine = Machine::boot(Part::emulated("p6"), 1);
    machine.profiler.start(&[COUNT_INSTRUCTIONS; 3]).unwrap();
    machine.run(1000);
    assert_eq!(
        machine.profiler.read(2, Scope::System),
        Err(Error::NoCounterFree { event: 2 })
    );
    assert_eq!(Host::new(&machine).finish().count(2, 0).unwrap().running, 0);
}

#[test]
fn sampling_is_exact_while_counted_events_take_turns() {
    for model in models() {
        let machine = Machine::boot(Part::emulated(model), 1);
        let mut host = Host::new(&machine);
        let mut probes = [Probe::count(Event::CYCLES); 9];
        probes[4] = every(700_001);
        machine.profiler.start(&probes).unwrap();
        for _ in 0..50 {
            machine.run(2 * MILLISECOND);
            host.pump();
        }
        assert_eq!(host.finish().lossless(4), 100_000_000 / 700_001, "{model}");
        assert_eq!(machine.count(4, Scope::System), 100_000_000, "{model}");
        assert_eq!(
            machine.profiler.read(8, Scope::System).unwrap().count,
            100_000_000,
            "{model}"
        );
    }
}

#[test]
fn regions_nest_and_are_logged() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let profiler = &machine.profiler;
    assert_eq!(profiler.region("unmeasured", || 7), 7);
    profiler.start(&[COUNT_INSTRUCTIONS]).unwrap();
    profiler.region("outer", || {
        machine.run(100);
        profiler.region("inner", || machine.run(20));
    });
    let capture = Host::new(&machine).finish();
    let regions = pick!(capture, Record::Region(region) => (region.name.as_str(), region.value));
    assert_eq!(regions, [("inner", Some(20)), ("outer", Some(120))]);
}

#[test]
fn a_region_that_changes_cpu_is_known_only_per_task() {
    let machine = Machine::boot(Part::emulated("k7"), 2);
    let profiler = &machine.profiler;
    let task = profiler.task_spawned(1, "task", Task::NONE);
    profiler
        .start(&[COUNT_INSTRUCTIONS, COUNT_INSTRUCTIONS.per_task()])
        .unwrap();
    profiler.task_switched(task);
    let mut start = barepmc::RegionStart::default();
    profiler.begin_region(&mut start);
    machine.run(30);
    profiler.task_switched(Task::NONE);
    machine.run(1000);
    let counts = machine.on(1, || {
        profiler.task_switched(task);
        machine.run(4);
        profiler.end_region(&start, "")
    });
    assert_eq!(
        [0, 1, 2, 99].map(|event| counts.get(event)),
        [None, Some(34), None, None]
    );
}

#[test]
fn a_region_leaves_out_the_cost_of_measuring() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    machine.driver_cost.set(7);
    machine.profiler.start(&[COUNT_INSTRUCTIONS]).unwrap();
    let mut start = barepmc::RegionStart::default();
    machine.profiler.begin_region(&mut start);
    machine.run(1000);
    assert_eq!(machine.profiler.end_region(&start, "").get(0), Some(1000));
}

#[test]
fn a_region_does_not_read_a_stopped_counter_as_zero() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    machine.profiler.start(&[every(10_000).per_task()]).unwrap();
    let mut start = barepmc::RegionStart::default();
    machine.profiler.begin_region(&mut start);
    machine.run(1000);
    assert_eq!(machine.profiler.end_region(&start, "").get(0), None);
}
