//! Live control: attaching, replacing and detaching, and requests that are bad, lost or repeated.

use events::Portable;
use wire::{Code, CpuSet, EventConfig, Mode, Start, armor::Armor};

use crate::{pick, support::*};

fn start_one() -> Request {
    Request::Start(Start {
        events: 1,
        ..Start::default()
    })
}

#[test]
fn attach_replace_detach_and_attach_again() {
    for armor in [Armor::Binary, Armor::Text] {
        let machine = Machine::boot(Part::emulated("corei7"), 2);
        let mut host = Host::new(&machine);
        host.drain();
        (host.armor, host.received) = (armor, Vec::new());
        let work = || machine.on_each(|_| machine.run(60_000));
        host.start(&[sampled(1000)]).unwrap();
        work();
        host.start(&[sampled(2000)]).unwrap();
        work();
        host.ask(Request::Stop).unwrap();
        work();
        machine.on_each(|_| assert_eq!(machine.detect().held, 0));
        assert_eq!(host.ask(Request::Stop), Err(Error::NotRunning));
        (host.id, host.sequence) = (77, 0);
        host.start(&[sampled(3000)]).unwrap();
        work();
        host.ask(Request::Stop).unwrap();
        let results: Vec<_> = host
            .captures()
            .iter()
            .map(|capture| (capture.lossless(0), capture.has_ended()))
            .collect();
        assert_eq!(results, [(120, true), (60, true), (40, true)]);
        assert_eq!(host.received.is_ascii(), armor == Armor::Text);
    }
}

#[test]
fn readings_come_on_request_and_by_the_clock() {
    let machine = Machine::boot(Part::emulated("atom"), 2);
    let mut host = Host::new(&machine);
    assert_eq!(host.ask(Request::Read), Err(Error::NotRunning));
    machine
        .profiler
        .start_measurement(&Measurement::new(&[COUNT_INSTRUCTIONS]).read_every_ms(1000))
        .unwrap();
    machine.on(1, || machine.run(5));
    host.ask(Request::Read).unwrap();
    machine.on(1, || machine.run(1000 * MILLISECOND));
    host.drain();
    machine.on(1, || machine.run(1));
    let capture = host.finish();
    let counts = pick!(capture, Record::Count(count) if count.cpu == Some(1) => (count.reading, count.value));
    assert_eq!(
        counts,
        [
            (1, 5),
            (2, 1_000_000_005),
            (3, 1_000_000_006),
            (3, 1_000_000_006)
        ]
    );
    let readings = pick!(capture, Record::Reading { counts, last, .. } => (*counts, *last));
    assert_eq!(readings, [(2, false), (2, false), (2, true), (2, true)]);
}

#[test]
fn bad_requests_name_their_fault_and_leave_the_measurement_alone() {
    let machine = Machine::boot(Part::emulated("p6"), 2);
    let mut host = Host::new(&machine);
    host.start(&[sampled(1000)]).unwrap();
    let good = || sampled(0);
    let raw = |select| EventConfig {
        select,
        ..EventConfig::new(Code::Raw)
    };
    let time = EventConfig {
        code: Code::Time,
        ..good()
    };
    let on_cpu_2 = CpuSet::of([2]).unwrap();
    let cases = [
        (vec![], Error::EventCount),
        (vec![good(); 17], Error::EventCount),
        (vec![good(); 3], Error::NoCounterFree { event: 2 }),
        (
            vec![counted(Portable::Cycles), good(), good()],
            Error::NoCounterFree { event: 0 },
        ),
        (
            vec![EventConfig {
                counters: 4,
                ..good()
            }],
            Error::NoCounterFree { event: 0 },
        ),
        (
            vec![good(), counted(Portable::DtlbMisses)],
            Error::NoSuchEvent { event: 1 },
        ),
        (
            vec![EventConfig::new(Code::Portable(200))],
            Error::NoSuchEvent { event: 0 },
        ),
        (vec![raw(0x12)], Error::NotModelled { event: 0 }),
        (vec![raw(0xC0 | 1 << 21)], Error::BadEncoding { event: 0 }),
        (
            vec![EventConfig {
                kernel: false,
                user: false,
                ..good()
            }],
            Error::BadEncoding { event: 0 },
        ),
        (
            vec![sampled(499)],
            Error::PeriodTooShort { event: 0, min: 500 },
        ),
        (
            vec![sampled(1 << 31)],
            Error::PeriodTooLong {
                event: 0,
                max: i32::MAX as u32,
            },
        ),
        (
            vec![EventConfig {
                cpus: on_cpu_2,
                ..good()
            }],
            Error::NoSuchCpu { cpu: 2 },
        ),
        (
            vec![EventConfig {
                mode: Mode::Call,
                ..good()
            }],
            Error::BadRequest,
        ),
        (vec![time.clone()], Error::NoTimer),
        (vec![time, good()], Error::TimeNotAlone),
    ];
    for (events, error) in &cases {
        assert_eq!(host.start(events), Err(*error));
        machine.on_each(|_| machine.run(500));
    }
    let per_task = [EventConfig {
        per_task: true,
        ..good()
    }];
    machine.profiler.task_spawned(1, "first", Task::NONE);
    assert_eq!(
        host.start_with(&per_task, &[Request::TaskId(9)]),
        Err(Error::NoSuchTask { id: 9 })
    );
    // The kernel lacks the event that this counts on, as it would after a reset.
    assert_eq!(host.ask(start_one()), Err(Error::EventCount));
    let unknown = host.frame(&99_u8);
    assert_eq!(host.deliver(&unknown), Some(Err(Error::BadRequest)));
    assert_eq!(
        machine.profiler.start(&[COUNT_INSTRUCTIONS]),
        Err(Error::Busy)
    );

    assert!(!host.captures()[0].has_ended());
    assert_eq!(host.finish().lossless(0), cases.len() as u64);
    assert_eq!(host.captures().len(), 1);
}

#[test]
fn the_kernels_own_bad_requests_write_no_register() {
    let machine = Machine::new([Part::real("zen")]).booted(SETUP, 0);
    let cases: [(&[Probe], _); 9] = [
        (&[], Error::EventCount),
        (&[COUNT_INSTRUCTIONS; 257], Error::EventCount),
        (&[COUNT_INSTRUCTIONS.per_task()], Error::NoTaskHooks),
        (
            &[COUNT_INSTRUCTIONS.on_cpus(&[1])],
            Error::NoSuchCpu { cpu: 1 },
        ),
        (
            &[COUNT_INSTRUCTIONS.on_cpus(&[256])],
            Error::NoSuchCpu { cpu: 256 },
        ),
        (&[every(0)], Error::PeriodTooShort { event: 0, min: 500 }),
        (
            &[every(1 << 32 | 1000)],
            Error::PeriodTooLong {
                event: 0,
                max: i32::MAX as u32,
            },
        ),
        (
            &[Probe::count(Event::raw(0xFF03))],
            Error::Unsupported { event: 0 },
        ),
        (
            &[Probe::count(events::tables::nehalem::L2_RQSTS_MISS)],
            Error::NoSuchEvent { event: 0 },
        ),
    ];
    for (probes, error) in cases {
        assert_eq!(
            machine.writes_of(|| assert_eq!(machine.profiler.start(probes), Err(error))),
            []
        );
    }
    assert_eq!(machine.profiler.stop(), Err(Error::NotRunning));
    assert_eq!(
        machine.profiler.read(0, Scope::System),
        Err(Error::NotRunning)
    );
}

#[test]
fn a_repeated_request_is_answered_again_and_acted_on_once() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let mut host = Host::new(&machine);
    let mut frames = Vec::new();
    for request in [
        Request::Describe,
        Request::Event(sampled(1000)),
        start_one(),
    ] {
        let frame = host.frame(&request);
        assert_eq!(host.deliver(&frame), Some(Ok(())));
        machine.run(1500);
        assert_eq!(host.deliver(&frame), Some(Ok(())));
        frames.extend(frame);
    }
    // Old copies that were held up on the way change nothing either.
    host.deliver(&frames);
    machine.run(1500);
    assert_eq!(host.finish().lossless(0), 3);
    assert_eq!(host.captures().len(), 1);
}

#[test]
fn a_damaged_request_is_ignored_and_a_lost_one_noticed() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let mut host = Host::new(&machine);
    let frame = host.frame(&Request::Event(sampled(1000)));
    for position in 0..frame.len() {
        let (mut flipped, mut cut) = (frame.clone(), frame.clone());
        flipped[position] ^= 0x40;
        cut.remove(position);
        // Only the frame's contents are checked, so one that lacks its opening is still whole.
        if position > 0 && position + 1 < frame.len() {
            assert_eq!(
                (host.deliver(&flipped), host.deliver(&cut)),
                (None, None),
                "byte {position}"
            );
        }
    }
    assert_eq!(host.deliver(&frame), Some(Ok(())));
    let two = Request::Start(Start {
        events: 2,
        ..Start::default()
    });
    assert_eq!(host.ask(two), Err(Error::BadRequest));
    assert!(!machine.profiler.is_measuring());
}

#[test]
fn a_line_that_echoes_does_not_talk_to_itself() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let mut host = Host::new(&machine);
    machine.profiler.start(&[every(1000)]).unwrap();
    let mut echoed = 0;
    for _ in 0..10 {
        machine.run(5000);
        host.drain();
        host.to_kernel
            .extend(&host.received[std::mem::replace(&mut echoed, host.received.len())..]);
    }
    let capture = host.finish();
    assert_eq!(
        (
            capture.lossless(0),
            pick!(capture, Record::Reply { .. } => ()).len()
        ),
        (50, 0)
    );
}

#[test]
fn a_kernel_that_waits_for_a_host_is_measured_from_its_return() {
    let machine = Machine::boot(Part::emulated("core2"), 2);
    let mut host = Host::new(&machine);
    machine.ticks_per_access.set(MILLISECOND);
    assert_eq!(
        machine.profiler.wait_for_host(&mut host, 100),
        Err(Error::NoHost)
    );
    assert!(matches!(records(&host.received)[0].1, Record::Hello(_)));
    for request in [Request::Event(counted(Portable::Instructions)), start_one()] {
        let frame = host.frame(&request);
        host.to_kernel.extend(frame);
    }
    machine.profiler.wait_for_host(&mut host, u32::MAX).unwrap();
    machine.on_each(|_| machine.run(8));
    assert_eq!(machine.count(0, Scope::System), 16);
}
