//! One CPU's PEBS, IBS and last branch records during a measurement: taking them, and giving them back.
//!
//! As with the counters, the registers are the only record of who holds them.

use barepmc_wire::{Detail, MAX_EVENTS};

use super::{landmarks::Landmarks, machine::AnyMachine};
use crate::{
    percpu::state::{CpuState, EventState},
    pmu::{
        Counter, Encoding, EventKind,
        detail::{Changes, DebugStore, Facilities, Ibs, Lbr, Pebs},
    },
};

/// IBS, while it samples an event.
pub(super) struct RunningIbs {
    pub(super) ibs: Ibs,
    /// The operations from the one that it will tag to the next sample, if that is too far for it.
    pub(super) beyond: u32,
    old_entry: u32,
}

/// What a CPU's measurement has taken. The default has nothing.
#[derive(Default)]
pub(super) struct Sources {
    pub(super) pebs: Option<Pebs>,
    pub(super) ibs: Option<RunningIbs>,
    pub(super) lbr: Option<Lbr>,
    pub(super) landmarks: Landmarks,
    /// For each sampled event, whether its last PEBS record was of a load that is not the event.
    pub(super) was_other: [bool; MAX_EVENTS],
    changes: Changes,
    has_started: bool,
}

/// The first event for which PEBS or IBS finds the samples.
fn first_precise(state: &CpuState) -> Option<(&EventState, EventKind)> {
    (state.events.iter()).find_map(|event| Some((event, event.encoding.kind?)))
}

/// The encodings and the counters of all such events.
fn precise_counters(state: &CpuState) -> impl Iterator<Item = (&Encoding, &Counter)> {
    let encodings = state.events.iter().map(|event| &event.encoding);
    (encodings.zip(&state.group.counters)).filter(|(it, _)| it.kind.is_some())
}

/// The events that need the last branch records.
fn needing_lbr<'a>(
    facilities: &'a Facilities,
    state: &'a CpuState,
) -> impl Iterator<Item = &'a EventState> {
    let needs = |detail: Detail| detail.has(Detail::BRANCHES) || facilities.steps_back(detail);
    (state.events.iter()).filter(move |event| needs(event.encoding.detail))
}

impl Sources {
    /// The index of an event that needs something which another user has.
    pub(super) fn find_clash(
        machine: &AnyMachine,
        facilities: &Facilities,
        state: &CpuState,
    ) -> Option<u8> {
        let precise = first_precise(state).filter(|_| {
            facilities.pebs().is_some_and(|it| it.is_in_use(machine))
                || facilities.ibs().is_some_and(|it| it.is_in_use(machine))
        });
        let with_lbr = (needing_lbr(facilities, state).next())
            .filter(|_| facilities.lbr().is_some_and(|it| it.is_in_use(machine)));
        Some(precise.map(|it| it.0).or(with_lbr)?.index)
    }

    /// Prepares for a measurement whose counters have yet to be taken. It writes no register, since that
    /// may still fail.
    pub(super) fn prepare(
        &mut self,
        machine: &AnyMachine,
        facilities: &Facilities,
        state: &CpuState,
    ) {
        *self = Self::default();
        self.pebs = facilities.pebs().filter(|_| first_precise(state).is_some());
        if let Some(pebs) = self.pebs {
            let encodings = state.events.iter().map(|event| &event.encoding);
            pebs.note_threshold(machine, &mut self.changes, encodings);
        }
    }

    /// The set of sampled counters that raise no interrupt of their own.
    pub(super) fn silent_counters(state: &CpuState) -> u64 {
        precise_counters(state).fold(0, |set, (_, counter)| set | counter.bit())
    }

    /// Joins the sources to the counters that have just been taken.
    pub(super) fn attach(
        &mut self,
        machine: &AnyMachine,
        facilities: &Facilities,
        store: &'static DebugStore,
        state: &CpuState,
    ) {
        if !core::mem::replace(&mut self.has_started, true) {
            self.start(machine, facilities, store, state);
        }
        if let Some(pebs) = self.pebs {
            pebs.enable(machine, precise_counters(state));
        }
    }

    fn start(
        &mut self,
        machine: &AnyMachine,
        facilities: &Facilities,
        store: &'static DebugStore,
        state: &CpuState,
    ) {
        if let Some(pebs) = self.pebs {
            pebs.start(machine, &mut self.changes, store);
        }
        let (mut kernel, mut user) = (false, false);
        for EventState { encoding, .. } in needing_lbr(facilities, state) {
            // To step back, a branch into the other ring must be seen too.
            let needs_all = facilities.steps_back(encoding.detail);
            let rings = encoding.rings();
            (kernel, user) = (kernel | rings.0 | needs_all, user | rings.1 | needs_all);
        }
        self.lbr = facilities.lbr().filter(|_| kernel || user);
        if let Some(lbr) = self.lbr {
            lbr.start(machine, &mut self.changes, (kernel, user));
        }
        if let Some((ibs, (event, kind))) = facilities.ibs().zip(first_precise(state)) {
            self.ibs = Some(RunningIbs {
                ibs,
                old_entry: ibs.route(machine),
                beyond: ibs.arm(machine, kind, event.left.max(1)),
            });
        }
    }

    /// Puts every register back as it was.
    pub(super) fn stop(&mut self, machine: &AnyMachine) {
        self.changes.undo(machine);
        (self.pebs, self.lbr) = (None, None);
        if let Some(running) = self.ibs.take() {
            // An operation that is tagged already may interrupt just after the stop.
            machine.0.expect_nmi();
            running.ibs.stop(machine, running.old_entry);
        }
    }
}
