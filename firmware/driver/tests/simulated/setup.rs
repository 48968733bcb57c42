//! Setting the profiler up: memory, CPUs and the clock.

use crate::{pick, support::*};

#[test]
fn every_size_of_memory_from_the_minimum_is_enough() {
    for setup in [SETUP, SETUP.cpus(3).tasks(5).images(0)] {
        let minimum = setup.minimum_bytes();
        let refusal = Machine::new([Part::emulated("p6")]).init(setup, 0, minimum - 1);
        assert_eq!(
            refusal,
            Err(Error::TooLittleMemory {
                needed: minimum as u32
            })
        );
        // Every size and alignment at first, and then steps that pass each doubling of the rings.
        for spare in (0..256).chain((256..128 << 10).step_by(251)) {
            let machine = Machine::new([Part::emulated("p6")]);
            machine
                .init(setup, spare % 16, minimum + spare)
                .unwrap_or_else(|error| panic!("{spare}: {error}"));
            machine.profiler.add_cpu().unwrap();
            machine.profiler.start(&[every(1000)]).unwrap();
            machine.run(3000);
            assert_eq!(
                Host::new(&machine).finish().lossless(0),
                3,
                "{spare} spare bytes"
            );
        }
    }
}

#[test]
fn calls_out_of_order_are_refused_or_do_nothing() {
    let machine = Machine::new(vec![Part::emulated("core2"); 2]);
    let profiler = &machine.profiler;
    assert_eq!(profiler.add_cpu(), Err(Error::NotInitialised));
    assert_eq!(
        profiler.start(&[COUNT_INSTRUCTIONS]),
        Err(Error::NotInitialised)
    );
    assert_eq!(profiler.task_spawned(1, "early", Task::NONE), Task::NONE);
    assert!(!Host::new(&machine).pump());
    for cpus in [0, 4097] {
        assert!(matches!(
            machine.init(SETUP.cpus(cpus), 0, 1 << 20),
            Err(Error::NoSuchCpu { .. })
        ));
    }

    machine.init(SETUP, 0, 1 << 20).unwrap();
    assert_eq!(
        machine.init(SETUP, 0, 1 << 20),
        Err(Error::AlreadyInitialised)
    );
    assert_eq!(
        profiler.start(&[COUNT_INSTRUCTIONS]),
        Err(Error::NoSuchCpu { cpu: 0 })
    );
    profiler.add_cpu().unwrap();
    assert_eq!(profiler.add_cpu(), Err(Error::AlreadyInitialised));
    machine.on(1, || {
        assert_eq!(profiler.add_cpu(), Err(Error::NoSuchCpu { cpu: 1 }));
        profiler.task_switched(Task::NONE);
        assert_eq!(profiler.handle_nmi(&IN_KERNEL), Nmi::NotMine);
    });
}

#[test]
fn static_memory_is_taken_once() {
    static MEMORY: Memory<64> = Memory::new();
    assert_eq!([MEMORY.take().len(), MEMORY.take().len()], [64, 0]);
}

#[test]
fn the_clocks_rate_comes_from_cpuid_or_is_unknown() {
    let crystal =
        Part::emulated("kvm-intel")
            .last_leaf(0x16)
            .leaf(0x15, 0, [2, 250, 24_000_000, 0]);
    for (part, rate) in [(crystal, 3_000_000_000), (Part::emulated("core2"), 0)] {
        let machine = Machine::new([part]).booted(Setup::new(), 0);
        machine.profiler.start(&[COUNT_INSTRUCTIONS]).unwrap();
        assert_eq!(
            pick!(Host::new(&machine).finish(), Record::Hello(hello) => hello.ticks_per_second)[0],
            rate
        );
    }
}
