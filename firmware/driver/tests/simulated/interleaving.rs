//! Interrupts the driver before and after its Nth hardware access, for every N.
//!
//! Whatever the point, each overflow must be one sample, each count must be exact, and the kernel
//! must get back no NMI of the driver's.

use std::{cell::Cell, rc::Rc};

use crate::support::*;

const PERIOD: u64 = 1000;
/// One with a shared enable bit, one with separate ones, and one with global control.
const MODELS: [&str; 3] = ["p6", "k7", "core2"];

/// Runs `scenario` once for each point in the part of it that it passes to its second argument,
/// with `disturb` at that point.
fn at_every_point(
    model: &str,
    disturb: impl Fn(&Machine) + Clone + 'static,
    scenario: impl Fn(&Rc<Machine>, &dyn Fn(&mut dyn FnMut())),
) {
    let was_reached = Cell::new(true);
    let points = (0..).take_while(|_| was_reached.get()).map(|point| {
        println!("{model}, point {point}");
        let machine =
            Machine::new(vec![Part::emulated(model); 2]).booted(SETUP.tasks(2).images(1), 0);
        scenario(&machine, &|part| {
            machine.schedule(point, disturb.clone());
            part();
            was_reached.set(!machine.cancel());
        });
    });
    assert!(points.count() > 10);
}

/// Checks a measurement whose first event samples instructions.
fn assert_whole(machine: &Machine, capture: &Capture, foreign_nmis: std::ops::RangeInclusive<u64>) {
    let periods = [0, 1].map(|cpu| capture.count(0, cpu).unwrap().value / PERIOD);
    assert_eq!(capture.lossless(0), periods[0] + periods[1]);
    assert_eq!(capture.lossless(0), machine.overflows());
    assert!(foreign_nmis.contains(&machine.sum(|core| core.handed_back)));
    machine.on_each(|_| assert_eq!(machine.detect().held, 0));
}

/// Every hook and call, between a start and a stop.
fn busy_life(machine: &Rc<Machine>, disturbed: &dyn Fn(&mut dyn FnMut())) -> Capture {
    let (profiler, mut host) = (&machine.profiler, Host::new(machine));
    let cycles = Probe::count(Event::CYCLES).per_task();
    disturbed(&mut || {
        profiler
            .start_measurement(&Measurement::new(&[every(PERIOD), cycles]).log_switches())
            .unwrap();
        let task = profiler.task_spawned(1, "task", Task::NONE);
        profiler.task_switched(task);
        machine.on_each(|_| machine.run(1500));
        profiler.image_loaded(&Image::new("module", 0..1));
        profiler.read(1, Scope::System).unwrap();
        profiler.task_exited(task);
        host.pump();
        machine.on_each(|_| machine.run(1500));
        profiler.stop().unwrap();
    });
    host.finish()
}

#[test]
fn an_overflow_at_every_point() {
    for model in MODELS {
        at_every_point(model, Machine::overflow_now, |machine, disturbed| {
            assert_whole(machine, &busy_life(machine, disturbed), 0..=0);
        });
    }
}

#[test]
fn a_foreign_nmi_at_every_point() {
    for model in MODELS {
        at_every_point(model, Machine::nmi, |machine, disturbed| {
            let capture = busy_life(machine, disturbed);
            // It may merge with one of the driver's.
            assert_whole(machine, &capture, 0..=1);
            assert_eq!(
                (
                    machine.count(0, Scope::System),
                    machine.count(1, Scope::System)
                ),
                (6000, 6000)
            );
        });
    }
}

/// The IRET that ends a fault within an NMI lets the next NMI in.
#[test]
fn a_nested_nmi_at_every_point_of_an_nmi() {
    let nest = |machine: &Machine| {
        machine.release_nmis();
        machine.nmi();
        machine.core().holds_nmis = true;
    };
    for model in MODELS {
        at_every_point(model, nest, |machine, disturbed| {
            machine.profiler.start(&[every(PERIOD)]).unwrap();
            disturbed(&mut || machine.run(PERIOD));
            machine.run(2 * PERIOD);
            let capture = Host::new(machine).finish();
            assert_whole(machine, &capture, 0..=1);
            assert_eq!(capture.lossless(0), 3);
        });
    }
}

/// Runs `action` as an interrupt, or a task that preempts, would: only if interrupts are on.
fn if_preemptible(action: fn(&Machine)) -> impl Fn(&Machine) + Clone {
    move |machine| {
        if machine.core().interrupts_on {
            machine.ticks_per_access.set(MILLISECOND);
            action(machine);
            machine.ticks_per_access.set(1);
        }
    }
}

#[test]
fn a_task_that_preempts_the_pump_can_stop_the_measurement() {
    let stop = if_preemptible(|machine| machine.profiler.stop().unwrap());
    let stopped = Cell::new(0);
    at_every_point("core2", stop, |machine, disturbed| {
        let mut host = Host::new(machine);
        machine.profiler.start(&[every(PERIOD)]).unwrap();
        machine.on_each(|_| machine.run(1500));
        disturbed(&mut || _ = host.pump());
        stopped.set(stopped.get() + u32::from(!machine.profiler.is_measuring()));
        assert_whole(machine, &host.finish(), 0..=0);
    });
    assert!(stopped.get() >= 2);
}

#[test]
fn a_pump_that_interrupts_finishing_takes_none_of_its_stream() {
    let pump = if_preemptible(|machine| {
        if !machine.profiler.is_measuring() {
            let mut other = Host::new(&machine.shared());
            other.pump();
            assert!(other.captures().is_empty());
        }
    });
    at_every_point("core2", pump, |machine, disturbed| {
        let (mut host, mut capture) = (Host::new(machine), None);
        machine.profiler.start(&[every(PERIOD)]).unwrap();
        machine.on_each(|_| machine.run(1500));
        disturbed(&mut || capture = Some(host.finish()));
        assert_whole(machine, &capture.unwrap(), 0..=0);
    });
}

#[test]
fn an_overflow_at_every_point_of_a_rotation_and_a_region() {
    for model in MODELS {
        at_every_point(model, Machine::overflow_now, |machine, disturbed| {
            let (mut probes, mut host) = ([Probe::count(Event::BRANCHES); 5], Host::new(machine));
            probes[0] = every(PERIOD).depth(0);
            machine.profiler.start(&probes).unwrap();
            machine
                .profiler
                .region("calibrates", || machine.on_each(|_| machine.run(1500)));
            machine.idle(3 * MILLISECOND);
            disturbed(&mut || machine.profiler.region("pump", || _ = host.pump()));
            machine.on_each(|_| machine.run(1500));
            assert_whole(machine, &host.finish(), 0..=0);
        });
    }
}

/// CPU 1 switches from one task to another while CPU 0 gives an order.
fn order_within_a_switch(starts_first: bool, order: fn(&Machine), expected: fn([u64; 2]) -> bool) {
    for model in MODELS {
        let was_given = Rc::new(Cell::new(false));
        let disturb = {
            let was_given = was_given.clone();
            move |machine: &Machine| {
                // CPU 1 stands still meanwhile, so CPU 0 must not wait for it.
                machine.on(0, || order(machine));
                was_given.set(true);
            }
        };
        at_every_point(model, disturb, |machine, disturbed| {
            let profiler = &machine.profiler;
            let tasks = [1, 2].map(|id| profiler.task_spawned(id, "task", Task::NONE));
            machine.on(1, || profiler.task_switched(tasks[0]));
            if starts_first {
                profiler.start(&[every(PERIOD).per_task()]).unwrap();
            }
            machine.on(1, || {
                machine.run(700);
                disturbed(&mut || {
                    // The first does nothing, but gives an idle driver points to be interrupted at.
                    (0..10).for_each(|_| profiler.poll());
                    profiler.task_switched(tasks[1]);
                });
            });
            if !was_given.take() {
                order(machine);
            }
            machine.on(1, || machine.run(2400));
            let capture = Host::new(machine).finish();
            let counts = tasks.map(|task| machine.count(0, Scope::Task(task)));
            assert!(expected(counts), "{counts:?}");
            assert_eq!(capture.lossless(0), counts[1] / PERIOD);
            assert_eq!(machine.sum(|core| core.handed_back), 0);
        });
    }
}

/// Has the kernel take requests in one pump, whose output is not wanted.
fn request(machine: &Machine, requests: &[Request]) {
    let mut host = Host::new(&machine.shared());
    host.bytes_per_second = Some(0);
    for request in requests {
        let frame = host.frame(request);
        host.to_kernel.extend(frame);
    }
    host.pump();
}

#[test]
fn a_start_at_every_point_of_another_cpus_switch() {
    let start = |machine: &Machine| {
        let event = wire::EventConfig {
            per_task: true,
            ..sampled(PERIOD as u32)
        };
        request(
            machine,
            &[
                Request::Event(event),
                Request::Start(wire::Start {
                    events: 1,
                    ..Default::default()
                }),
            ],
        );
    };
    order_within_a_switch(false, start, |counts| counts == [0, 2400]);
}

#[test]
fn a_reading_at_every_point_of_another_cpus_switch() {
    order_within_a_switch(
        true,
        |machine| request(machine, &[Request::Read]),
        |counts| counts == [700, 2400],
    );
}

#[test]
fn a_stop_at_every_point_of_another_cpus_switch() {
    order_within_a_switch(
        true,
        |machine| request(machine, &[Request::Stop]),
        |counts| counts == [700, 0],
    );
}

#[test]
fn a_start_at_every_point_of_opening_counters() {
    for model in MODELS {
        let start = |machine: &Machine| {
            let start = Request::Start(wire::Start {
                events: 1,
                ..Default::default()
            });
            machine.on(0, || {
                request(machine, &[Request::Event(sampled(PERIOD as u32)), start])
            });
        };
        at_every_point(model, start, |machine, disturbed| {
            let mut counters = None;
            machine.on(1, || {
                disturbed(&mut || counters = Some(machine.open([Event::CYCLES]).unwrap()))
            });
            let mut host = Host::new(machine);
            host.pump();
            let is_measuring = machine.profiler.is_measuring();
            machine.on(1, || {
                assert_eq!(
                    counters.take().unwrap().measure(|| machine.run(2500)).1,
                    [2500]
                )
            });
            if is_measuring {
                assert_eq!(host.finish().lossless(0), 2);
            }
        });
    }
}

#[test]
fn opening_counters_holds_back_no_other_cpu() {
    let read =
        |machine: &Machine| assert_eq!(machine.on(0, || machine.count(0, Scope::Cpu(0))), 700);
    at_every_point("core2", read, |machine, disturbed| {
        machine
            .profiler
            .start(&[COUNT_INSTRUCTIONS.on_cpus(&[0])])
            .unwrap();
        machine.run(700);
        machine.on(1, || {
            disturbed(&mut || drop(machine.open([Event::CYCLES]).unwrap()))
        });
    });
}

/// A foreign NMI that is taken for an overflow's must not leave the driver short of one for ever.
#[test]
fn a_late_nmi_is_still_absorbed_after_a_mistaken_one() {
    let both = |machine: &Machine| {
        machine.overflow_now();
        machine.nmi();
    };
    at_every_point("k7", both, |machine, disturbed| {
        let probes = [
            every(PERIOD),
            Probe::sample(Event::BRANCHES.period(10)).exact_period(),
            Probe::sample(Event::DC_MISSES.period(10))
                .exact_period()
                .per_task(),
        ];
        let task = machine.profiler.task_spawned(1, "task", Task::NONE);
        machine.profiler.start(&probes).unwrap();
        disturbed(&mut || machine.profiler.task_switched(task));
        let before = machine.core().handed_back;
        machine.signal(&[Signal::Branches, Signal::DataMisses], 10);
        machine.nmi();
        assert_eq!(machine.core().handed_back, before);
    });
}

#[test]
fn a_late_nmi_at_every_point_of_a_hook() {
    for model in MODELS {
        at_every_point(model, Machine::release_nmis, |machine, disturbed| {
            machine.profiler.start(&[every(PERIOD).per_task()]).unwrap();
            let task = machine.profiler.task_spawned(1, "task", Task::NONE);
            machine.profiler.task_switched(task);
            machine.core().holds_nmis = true;
            machine.run(PERIOD);
            disturbed(&mut || machine.profiler.task_switched(task));
            machine.release_nmis();
            assert_whole(machine, &Host::new(machine).finish(), 0..=0);
        });
    }
}
