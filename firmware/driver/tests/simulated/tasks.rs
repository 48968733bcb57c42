//! Per-task counts and samples, the choice of tasks, and their logs.

use wire::Transition;

use crate::{pick, support::*};

fn spawn<const N: usize>(machine: &Machine, names: [&str; N]) -> [Task; N] {
    std::array::from_fn(|i| {
        machine
            .profiler
            .task_spawned(100 + i as u64, names[i], Task::NONE)
    })
}

fn turn(machine: &Machine, cpu: usize, task: Task, instructions: u64) {
    machine.on(cpu, || {
        machine.profiler.task_switched(task);
        machine.run(instructions);
        machine.profiler.task_switched(Task::NONE);
    });
}

/// The ids of the tasks that were selected.
fn selected(capture: &Capture) -> Vec<u64> {
    let mut ids = pick!(capture, Record::Task(task) if task.selected => task.id);
    ids.sort();
    ids.dedup();
    ids
}

#[test]
fn counts_and_periods_survive_preemption_and_migration() {
    for model in models() {
        let machine = Machine::boot(Part::emulated(model), 4);
        let [big, small] = spawn(&machine, ["big", "small"]);
        machine
            .profiler
            .start(&[
                Probe::count(Event::CYCLES).per_task(),
                every(10_000).per_task(),
            ])
            .unwrap();
        // No turn is as long as a period.
        for round in 0..50 {
            turn(&machine, round % 4, big, 3 * 1111);
            turn(&machine, round / 2 % 4, small, 1111);
            machine.run(7);
        }
        let capture = Host::new(&machine).finish();
        for (task, truth) in [(big, 150 * 1111), (small, 50 * 1111)] {
            assert_eq!(
                [0, 1].map(|event| machine.count(event, Scope::Task(task))),
                [truth; 2],
                "{model}"
            );
            assert_eq!(capture.task_count(0, task).unwrap().value, truth);
            assert_eq!(
                capture.weight(|sample| sample.task == task.to_raw()),
                truth / 10_000,
                "{model}"
            );
        }
        assert_eq!(machine.count(0, Scope::System), 200 * 1111 + 50 * 7);
        assert_eq!(capture.lossless(1), 16 + 5);
    }
}

#[test]
fn a_task_that_is_running_at_the_start_and_at_a_read_is_counted() {
    let machine = Machine::boot(Part::emulated("core2"), 2);
    let [task] = spawn(&machine, ["task"]);
    machine.on(1, || machine.profiler.task_switched(task));
    for _ in 0..2 {
        machine.on(1, || machine.run(5000));
        machine
            .profiler
            .start(&[COUNT_INSTRUCTIONS.per_task()])
            .unwrap();
        machine.on(1, || machine.run(42));
        assert_eq!(machine.count(0, Scope::Task(task)), 42);
        machine.profiler.stop().unwrap();
    }
}

#[test]
fn only_tasks_chosen_by_id_are_sampled() {
    let machine = Machine::boot(Part::emulated("p6"), 1);
    let [chosen, other] = spawn(&machine, ["same", "same"]);
    let probes = [
        every(1000).per_task(),
        Probe::sample(Event::CYCLES.period(1000)),
    ];
    machine
        .profiler
        .start_measurement(&Measurement::new(&probes).task_ids(&[100]))
        .unwrap();
    turn(&machine, 0, other, 7000);
    turn(&machine, 0, chosen, 3000);
    let capture = Host::new(&machine).finish();
    let weight = |event, task: Task| {
        capture.weight(|sample| (sample.event(), sample.task) == (event, task.to_raw()))
    };
    assert_eq!(
        [
            weight(0, chosen),
            weight(0, other),
            weight(1, chosen),
            weight(1, other)
        ],
        [3, 0, 3, 7]
    );
    assert_eq!(
        machine.profiler.read(0, Scope::Task(other)),
        Err(Error::TaskNotSelected)
    );
    assert_eq!(
        machine.profiler.read(2, Scope::System),
        Err(Error::NoSuchProbe)
    );
    let too_many = Measurement::new(&probes).task_ids(&[100; 17]);
    assert_eq!(
        machine.profiler.start_measurement(&too_many),
        Err(Error::TooManyTaskIds)
    );
}

#[test]
fn a_name_chooses_present_later_and_renamed_tasks() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let profiler = &machine.profiler;
    let [_, _, _, shell] = spawn(&machine, ["cc", "c", "cc1", "sh"]);
    profiler
        .start_measurement(&Measurement::new(&[COUNT_INSTRUCTIONS.per_task()]).task_name("cc"))
        .unwrap();
    let later = profiler.task_spawned(7, "cc", Task::NONE);
    profiler.task_spawned(8, "child", later);
    profiler.task_switched(shell);
    machine.run(1000);
    profiler.task_renamed(shell, "cc");
    machine.run(20);
    assert_eq!(machine.count(0, Scope::Task(shell)), 20);
    assert_eq!(selected(&Host::new(&machine).finish()), [7, 100, 103]);
}

#[test]
fn descendants_are_followed() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let profiler = &machine.profiler;
    let [make, other] = spawn(&machine, ["make", "other"]);
    profiler
        .start_measurement(
            &Measurement::new(&[COUNT_INSTRUCTIONS.per_task()])
                .task_ids(&[100])
                .descendants(),
        )
        .unwrap();
    let child = profiler.task_spawned(1, "sh", make);
    profiler.task_spawned(2, "cc", child);
    profiler.task_spawned(3, "cc", other);
    assert_eq!(selected(&Host::new(&machine).finish()), [1, 2, 100]);
}

#[test]
fn a_host_chooses_by_pattern_and_by_id() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let mut host = Host::new(&machine);
    spawn(&machine, ["big", "small", "bigger", "abi"]);
    let edge = |from, byte, to| Transition {
        from,
        first: byte,
        last: byte,
        to,
    };
    let starts_with_bi = [edge(0, b'b', 1), edge(1, b'i', Transition::MATCH)];
    let selection = [
        Request::Pattern(starts_with_bi.into_iter().collect()),
        Request::TaskId(101),
    ];
    let event = [wire::EventConfig {
        per_task: true,
        ..sampled(0)
    }];
    host.start_with(&event, &selection).unwrap();
    assert_eq!(selected(&host.finish()), [100, 101, 102]);
    host.start(&event).unwrap();
    assert_eq!(selected(&host.finish()), [100, 101, 102, 103]);
}

#[test]
fn many_more_tasks_than_the_table_holds_each_log_their_exit() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let (profiler, mut host) = (&machine.profiler, Host::new(&machine));
    profiler.start(&[COUNT_INSTRUCTIONS.per_task()]).unwrap();
    let mut live_and_exit = |instructions| {
        host.pump();
        // The kernel reuses its id at once.
        let task = profiler.task_spawned(1, "brief", Task::NONE);
        profiler.task_switched(task);
        machine.run(instructions);
        profiler.task_exited(task);
        machine.run(1000);
        (task, instructions)
    };
    let lives: Vec<_> = (1..100).map(&mut live_and_exit).collect();
    let capture = host.finish();
    for (task, instructions) in lives {
        let count = capture.task_count(0, task).unwrap();
        assert_eq!((count.reading, count.value), (0, instructions));
    }
    assert_eq!(
        pick!(capture, Record::Status(status) => status.untracked_tasks).pop(),
        Some(0)
    );
}

#[test]
fn a_task_killed_from_another_cpu_keeps_its_last_turn() {
    let machine = Machine::boot(Part::emulated("core2"), 2);
    let (profiler, mut host) = (&machine.profiler, Host::new(&machine));
    let [task] = spawn(&machine, ["victim"]);
    profiler.start(&[COUNT_INSTRUCTIONS.per_task()]).unwrap();
    machine.on(1, || profiler.task_switched(task));
    host.drain();
    profiler.task_exited(task);
    host.drain();
    machine.on(1, || {
        machine.run(55);
        profiler.task_switched(Task::NONE);
    });
    let capture = host.finish();
    let finals = pick!(capture, Record::Count(count) if count.task != 0 => count.value);
    assert!(
        !finals.is_empty() && finals.iter().all(|&value| value == 55),
        "{finals:?}"
    );
}

#[test]
fn tasks_past_the_table_are_counted_and_measured_as_none() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let tasks = spawn(&machine, ["task"; 20]);
    let untracked = tasks.iter().filter(|&&task| task == Task::NONE).count();
    assert!((1..=12).contains(&untracked));
    machine
        .profiler
        .start(&[COUNT_INSTRUCTIONS.per_task()])
        .unwrap();
    turn(
        &machine,
        0,
        Task::from_raw(tasks[0].to_raw() + (1 << 20)),
        9,
    );
    let capture = Host::new(&machine).finish();
    assert_eq!(
        pick!(capture, Record::Status(status) => status.untracked_tasks as usize).pop(),
        Some(untracked)
    );
    assert_eq!(machine.count(0, Scope::Task(tasks[0])), 0);
}

#[test]
fn each_turn_is_logged_or_counted_as_lost() {
    let machine = Machine::new(vec![Part::emulated("k7"); 2]).booted(SETUP.tasks(2), 0);
    let [task, other] = spawn(&machine, ["task", "other"]);
    machine
        .profiler
        .start_measurement(
            &Measurement::new(&[COUNT_INSTRUCTIONS.per_task()])
                .task_name("task")
                .log_switches(),
        )
        .unwrap();
    turn(&machine, 0, task, 10);
    turn(&machine, 0, other, 20);
    turn(&machine, 0, task, 30);
    (0..500).for_each(|_| turn(&machine, 1, task, 1));
    let capture = Host::new(&machine).finish();
    let slices =
        |cpu| pick!(capture, Record::Slice(slice) if slice.cpu == cpu => (slice.task, slice.value));
    assert_eq!(slices(0), [(task.to_raw(), 10), (task.to_raw(), 30)]);
    let lost = capture.status(1).lost_logs;
    assert!(lost > 0);
    assert_eq!(slices(1).len() as u64 + lost, 500);
}

#[test]
fn samples_do_not_merge_across_the_loading_of_an_image() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let mut host = Host::new(&machine);
    host.bytes_per_second = Some(0);
    machine.profiler.start(&[every(100_000)]).unwrap();
    for (name, periods) in [("old", 3), ("new", 5)] {
        machine
            .profiler
            .image_loaded(&Image::new(name, 0x1000..0x2000));
        machine.run_at(0x1800, periods * 100_000 + 5000);
        // The drain gets to the samples only after the next image has been loaded.
    }
    host.pump();
    let capture = host.finish();
    let loaded = pick!(capture, Record::Image(image) if image.name == "new" => image.loaded)[0];
    assert_eq!(capture.weight(|sample| sample.ticks(loaded) > loaded), 5);
    assert_eq!(capture.lossless(0), 8);
}

#[test]
fn a_measurement_says_whether_it_chose_its_tasks() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    spawn(&machine, ["only"]);
    let probes = [Probe::count(Event::CYCLES).per_task()];
    for chooses in [true, false, true] {
        let all = Measurement::new(&probes);
        let measurement = if chooses { all.task_name("only") } else { all };
        machine.profiler.start_measurement(&measurement).unwrap();
        let capture = Host::new(&machine).finish();
        let said = pick!(capture, Record::Measurement(it) => it.selects_tasks);
        assert_eq!(said.last(), Some(&chooses));
    }
}

#[test]
fn an_id_chooses_a_later_task_until_the_kernel_is_at_work() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let (profiler, mut host) = (&machine.profiler, Host::new(&machine));
    let count_later = |id| {
        let task = profiler.task_spawned(id, "later", Task::NONE);
        turn(&machine, 0, task, 300);
        assert_eq!(machine.count(0, Scope::Task(task)), 300);
    };
    let probes = [COUNT_INSTRUCTIONS.per_task()];
    let start = |id| profiler.start_measurement(&Measurement::new(&probes).task_ids(&[id]));
    start(7).unwrap();
    count_later(7);
    host.finish();
    assert_eq!(start(8), Err(Error::NoSuchTask { id: 8 }));

    let event = wire::EventConfig {
        per_task: true,
        ..counted(events::Portable::Instructions)
    };
    let settings = wire::Start {
        events: 1,
        ..Default::default()
    };
    for request in [
        Request::Event(event),
        Request::TaskId(8),
        Request::Start(settings),
    ] {
        let frame = host.frame(&request);
        host.to_kernel.extend(frame);
    }
    profiler.wait_for_host(&mut host, 1).unwrap();
    count_later(8);
}

/// Otherwise every task's events would pass for those of the chosen ones.
#[test]
fn tasks_cannot_be_chosen_for_probes_that_are_not_per_task() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    spawn(&machine, ["only"]);
    let all = Measurement::new(&[COUNT_INSTRUCTIONS]);
    for chosen in [
        all.task_name("only"),
        all.task_ids(&[100]),
        all.log_switches(),
    ] {
        assert_eq!(
            machine.profiler.start_measurement(&chosen),
            Err(Error::TaskNotSelected)
        );
    }
}
