//! Samples in detail, on registers that behave as the manuals say. Nothing here uses the emulated PMU.

mod blocks;
mod branches;
mod hardware;
mod ibs;
mod parts;
mod pebs;
mod refusals;

use std::rc::Rc;

use wire::{Access, Cause, DataSource, NodeKind, Prediction, Sample};

pub use self::{hardware::*, parts::*};
use crate::{pick, support::*};

/// A machine whose kernel has asked for detail.
pub fn boot(part: Part, cpus: usize) -> Rc<Machine> {
    Machine::new(vec![part; cpus]).booted(SETUP.tasks(4).detail(), 4 << 20)
}

pub fn sample(event: events::Portable, period: u64) -> Probe<'static> {
    Probe::sample(Event::portable(event).period(period))
}

/// What a sample holds below its interrupted instruction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    pub weight: u64,
    pub event: u8,
    pub ring: u8,
    pub interrupted: usize,
    pub callers: usize,
    pub cause: Option<(Cause, usize)>,
    pub branches: Vec<(usize, usize, Prediction)>,
    pub access: Option<Access>,
    pub data: Option<usize>,
}

pub fn found(capture: &Capture) -> Vec<Found> {
    let read = |sample: &Sample| {
        let mut found = Found {
            weight: sample.weight(),
            event: sample.event(),
            ring: sample.ring(),
            ..Found::default()
        };
        for (kind, address) in capture.stack(sample).into_iter().rev() {
            match kind {
                NodeKind::Return => found.callers += 1,
                NodeKind::Interrupted => found.interrupted = address,
                NodeKind::Cause(cause) => found.cause = Some((cause, address)),
                NodeKind::BranchFrom(prediction) => found.branches.push((address, 0, prediction)),
                NodeKind::BranchTo => found.branches.last_mut().unwrap().1 = address,
                NodeKind::Access => found.access = Some(Access::unpack(address as u32)),
                NodeKind::DataAddress => found.data = Some(address),
                _ => {}
            }
        }
        found
    };
    capture.samples.iter().map(read).collect()
}

pub fn weight(found: &[Found], wanted: impl Fn(&Found) -> bool) -> u64 {
    found
        .iter()
        .filter(|it| wanted(it))
        .map(|it| it.weight)
        .sum()
}

/// Runs `ops` this many times under `probes`, and reads the stream.
pub fn measure(machine: &Rc<Machine>, probes: &[Probe], ops: &[Op], times: usize) -> Capture {
    machine.profiler.start(probes).unwrap();
    (0..times).for_each(|_| ops.iter().for_each(|op| retire(machine, op)));
    let capture = Host::new(machine).finish();
    assert_eq!(machine.sum(|core| core.handed_back), 0);
    capture
}

#[track_caller]
pub fn assert_near(value: u64, truth: u64, slack: u64) {
    assert!(
        value.abs_diff(truth) <= slack,
        "{value} is not {truth} ± {slack}"
    );
}
