//! The last branch records of each design, beside an ordinary counter.

use events::Portable::Instructions;

use super::*;

const CODE: u64 = 0xFFFF_FFFF_8010_0000;

/// A round of 37 jumps, each to the next, of which every third is mispredicted.
fn round() -> Vec<Op> {
    let place = |index: u64| CODE + index % 37 * 0x40;
    (0..37)
        .map(|it| Op::jump(place(it), place(it + 1), it % 3 == 0))
        .collect()
}

#[test]
fn each_design_gives_the_latest_branches_from_the_newest() {
    for (part, depth, has_flags) in [
        (penryn(), 4, false),
        (atom(10), 8, false),
        (nehalem(), 16, true),
        (haswell(), 16, true),
        (skylake(), 32, true),
        (goldmont(), 32, true),
        (granite_rapids(), 32, true),
        (zen4(), 16, true),
    ] {
        let probe = Probe::sample(Event::BRANCHES.on_counter(0).period(500)).branches();
        let (machine, round) = (boot(part, 1), round());
        let capture = measure(&machine, &[probe], &round, 140);
        assert_near(capture.lossless(0), 10, 1);
        for found in found(&capture) {
            let is_last = |op: &Op| op.jump.unwrap().0 as usize + SKID == found.interrupted;
            let last = round.iter().position(is_last).unwrap();
            let earlier = round.iter().rev().cycle().skip(36 - last).take(depth);
            let expected = earlier.map(|op| {
                let (to, was_wrong) = op.jump.unwrap();
                let prediction = match (has_flags, was_wrong) {
                    (false, _) => Prediction::Unknown,
                    (true, false) => Prediction::Right,
                    (true, true) => Prediction::Wrong,
                };
                (op.at as usize, to as usize, prediction)
            });
            assert_eq!((found.branches, found.cause), (expected.collect(), None));
        }
        assert_eq!(machine.msr(0x1D9), 0);
    }
}

#[test]
fn old_branches_and_those_of_another_ring_are_left_out() {
    let jump = Op::jump(0x40_1000, 0x40_1000, false);
    let user = |op| Op {
        is_user: true,
        ..op
    };
    let mut ops = vec![user(jump), Op::jump(CODE, CODE, false)];
    ops.extend([user(Op::at(0x40_1000)); 1000]);
    for part in [nehalem().preset(0x685, 0x1234), granite_rapids()] {
        let event = Event::INSTRUCTIONS.user_only().on_counter(0).period(500);
        let found = found(&measure(
            &boot(part, 1),
            &[Probe::sample(event).branches()],
            &ops,
            1,
        ));
        assert_eq!(
            found[0].branches,
            [(0x40_1000, 0x40_1000, Prediction::Right)]
        );
    }
}

#[test]
fn records_that_did_not_freeze_are_not_sent() {
    let machine = boot(nehalem(), 1);
    let event = Event::BRANCHES.period(500);
    machine
        .profiler
        .start(&[Probe::sample(event).branches()])
        .unwrap();
    machine.core().part.write(0x1D9, 1);
    round()
        .iter()
        .cycle()
        .take(2000)
        .for_each(|op| retire(&machine, op));
    let found = found(&Host::new(&machine).finish());
    assert!(found.len() >= 3 && found.iter().all(|it| it.branches.is_empty()));
}

#[test]
fn a_deep_chain_or_a_copy_is_cut_to_make_room() {
    let mut stack = vec![0_usize; 512];
    let start = stack.as_ptr().expose_provenance();
    for (index, frame) in stack.chunks_mut(2).enumerate() {
        frame.copy_from_slice(&[start + 16 * (index + 1), CODE as usize + index]);
    }
    let probe = sample(Instructions, 500).exact().branches();
    for (probe, least_callers) in [(probe.depth(128), 64), (probe.copy_stack(4096), 0)] {
        let setup = SETUP.stacks(start..start + 4096).detail();
        let machine = Machine::new([skylake()]).booted(setup, 0);
        machine.core().registers.stack_pointer = start;
        machine.core().registers.frame_pointer = start;
        let capture = measure(&machine, &[probe], &round(), 70);
        assert_near(capture.lossless(0), 5, 1);
        for (found, sample) in found(&capture).iter().zip(&capture.samples) {
            assert!(found.callers >= least_callers && capture.stack(sample).len() > 64 + 32);
            assert_eq!(found.branches.len(), 32);
        }
    }
}

#[test]
fn records_that_a_debug_exception_stopped_are_not_sent_and_start_again() {
    for (part, control) in [(skylake(), 0x1D9), (granite_rapids(), 0x14CE)] {
        let machine = boot(part, 1);
        let probe = Probe::sample(Event::BRANCHES.on_counter(0).period(500)).branches();
        machine.profiler.start(&[probe]).unwrap();
        let (before, after) = (CODE, CODE + 0x1000);
        let spin = |at| (0..5000).for_each(|_| retire(&machine, &Op::jump(at, at, false)));
        spin(before);
        let stopped = machine.msr(control) & !1;
        machine.core().part.write(control, stopped);
        spin(after);
        let mut found = found(&Host::new(&machine).finish());
        found.retain(|it| it.interrupted == after as usize + SKID);
        let own = (after as usize, after as usize, Prediction::Right);
        assert_eq!(weight(&found, |it| it.branches.is_empty()), 1);
        assert_near(weight(&found, |it| it.branches == [own; 32]), 9, 1);
    }
}
