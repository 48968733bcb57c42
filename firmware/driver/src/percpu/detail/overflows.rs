//! Step 3 of the NMI handler on a CPU that samples in detail: finds what each event's source has, takes
//! that sample, and arms the source for the next.
//!
//! IBS and load latency also report operations that are not the event. Such a *discarded* sample uses up
//! its period but adds no weight, so the weights still count the event's periods, and none is lost.

use barepmc_wire::{Cause, Detail};

use super::{
    landmarks::Landmarks,
    record::Recorder,
    sources::{RunningIbs, Sources},
};
use crate::{
    hw::Privilege,
    percpu::state::{CpuState, EventState},
    pmu::{
        Counter, EventKind,
        detail::{Branch, DebugStore, Findings, Outcome, Pebs},
    },
};

/// No straight run of code is taken to be longer than this. An unrolled hash has over 10 KiB.
const LONGEST_RUN: usize = 64 << 10;
/// About how many operations an optimised handler runs after it has armed IBS. IBS cannot be frozen, so
/// without an allowance for them each period would hold that much less of the interrupted code.
const WAY_OUT: u32 = 128;

/// What came of looking at one event's source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Nothing,
    Sample,
    Discarded,
}

/// Returns how many sources had something.
pub(super) fn take(
    recorder: &Recorder,
    sources: &mut Sources,
    store: &DebugStore,
    state: &mut CpuState,
) -> i32 {
    let machine = recorder.reader.kernel;
    let user = recorder
        .at
        .and_then(|at| recorder.reader.user_registers(at));
    for registers in user.iter().chain(recorder.at) {
        sources.landmarks.note(registers);
    }
    let (landmarks, is_selected) = (&sources.landmarks, state.task.is_some());
    let (mut causes, mut has_sample, mut recorded) = (0, false, 0);
    let sampled = state.events.iter_mut().zip(&mut state.group.counters);
    for ((event, counter), was_other) in sampled.zip(&mut sources.was_other).take(state.sampled) {
        let found = match (event.encoding.kind, &sources.pebs, &mut sources.ibs) {
            (Some(_), Some(pebs), _) => {
                let pebs = (pebs, store);
                let found = take_pebs(recorder, landmarks, pebs, event, counter, was_other);
                recorded |= counter.bit() * u64::from(found != Found::Nothing);
                found
            }
            (Some(kind), _, Some(ibs)) => {
                event.total = event.total.wrapping_add(counter.advance(machine));
                // IBS runs on through the other tasks, so that a switch need not touch it.
                let kind = (kind, is_selected || !event.per_task);
                take_ibs(recorder, landmarks, ibs, event, kind)
            }
            _ => take_counter(recorder, event, counter),
        };
        causes += i32::from(found != Found::Nothing);
        has_sample |= found == Found::Sample;
    }
    // The threshold's status can be set as late as its NMI, and under KVM it would hold back the next.
    let is_late = causes == 0 && recorder.at.is_some();
    let needs_clearing = |pebs: &Pebs| recorded != 0 || is_late || pebs.has_records(store);
    if let Some(pebs) = sources.pebs.filter(needs_clearing) {
        pebs.acknowledge(machine, store, recorded);
    }
    if causes != 0 && !has_sample && recorder.at.is_some() {
        recorder.cpu.statistics.discarding_nmis.add(1);
    }
    // This comes last, since the records then fill with the handler's own branches.
    if let Some(lbr) = recorder.frozen_lbr {
        lbr.thaw(machine);
    }
    causes
}

/// In a hook, the source's NMI may come at any moment. Once the source is armed again it would find no cause.
fn note_cause(recorder: &Recorder) {
    if recorder.at.is_none() {
        recorder.reader.kernel.0.expect_nmi();
    }
}

/// For an event whose counter interrupts by itself.
fn take_counter(recorder: &Recorder, event: &mut EventState, counter: &mut Counter) -> Found {
    let machine = recorder.reader.kernel;
    event.total = event.total.wrapping_add(counter.advance(machine));
    let Ok(skid) = counter.overflow() else {
        return Found::Nothing;
    };
    note_cause(recorder);
    let until_next = match event.encoding.detail.has(Detail::BRANCHES) && recorder.at.is_some() {
        true => take_sample(recorder, event, skid, None),
        false => machine.0.take_plain_sample(event, skid, recorder.at),
    };
    counter.arm(machine, until_next);
    Found::Sample
}

fn take_pebs(
    recorder: &Recorder,
    landmarks: &Landmarks,
    (pebs, store): (&Pebs, &DebugStore),
    event: &mut EventState,
    counter: &mut Counter,
    was_other: &mut bool,
) -> Found {
    let machine = recorder.reader.kernel;
    let (events, outcome) = pebs.examine(machine, store, &event.encoding, counter);
    // Load latency counts slow loads of every kind, so each record decides whether those up to the next
    // are the event. They cannot wait for their own record, since a hook may need the count before that.
    if !*was_other {
        event.total = event.total.wrapping_add(events);
    }
    if !matches!(outcome, Outcome::Waiting) {
        note_cause(recorder);
        *was_other = matches!(outcome, Outcome::Other { .. });
    }
    let (found, until_next) = match outcome {
        Outcome::Waiting => return Found::Nothing,
        Outcome::Lost { skid } => (Found::Discarded, event.period.lose(skid)),
        Outcome::Other { skid } => (Found::Discarded, event.period.discard(skid)),
        Outcome::Sampled {
            skid,
            mut findings,
            is_first,
        } => {
            // The branches froze at the first record.
            let lbr = (recorder.frozen_lbr).filter(|_| is_first && findings.cause == Cause::Next);
            if let Some(newest) = lbr.and_then(|lbr| lbr.branches(machine).next()) {
                step_back(&mut findings, newest);
            }
            let privilege = match (event.encoding.rings(), findings.cause) {
                // The next instruction may lie in a ring that does not count.
                ((true, true), _) | (_, Cause::Next) => landmarks.privilege_of(findings.address),
                ((true, false), _) => Privilege::Kernel,
                ((false, _), _) => Privilege::User,
            };
            let cause = Some((findings, privilege));
            (Found::Sample, take_sample(recorder, event, skid, cause))
        }
    };
    // The record comes one event after the overflow.
    counter.arm(machine, until_next.max(2) - 1);
    found
}

/// Finds the cause from the instruction that ran next. If the newest branch led there, it is the cause.
/// If that led to a little earlier, the code has run straight on, and the cause is the instruction before.
fn step_back(findings: &mut Findings, newest: Branch) {
    match findings.address.wrapping_sub(newest.to) {
        0 => (findings.cause, findings.address) = (Cause::Start, newest.from),
        1..=LONGEST_RUN => findings.cause = Cause::End,
        _ => {}
    }
}

fn take_ibs(
    recorder: &Recorder,
    landmarks: &Landmarks,
    RunningIbs { ibs, beyond, .. }: &mut RunningIbs,
    event: &mut EventState,
    (kind, is_wanted_task): (EventKind, bool),
) -> Found {
    let machine = recorder.reader.kernel;
    if !ibs.has_sample(machine) {
        return Found::Nothing;
    }
    note_cause(recorder);
    let (kernel, user) = event.encoding.rings();
    let findings = (*beyond == 0 && is_wanted_task).then(|| ibs.sample(machine, kind));
    let cause = (findings.flatten())
        .map(|it| (it, landmarks.privilege_of(it.address)))
        .filter(|&(_, it)| {
            if it == Privilege::Kernel {
                kernel
            } else {
                user
            }
        });
    let (found, distance) = match cause {
        Some(_) => (Found::Sample, take_sample(recorder, event, 0, cause)),
        None if *beyond != 0 => (Found::Discarded, *beyond),
        None => (Found::Discarded, event.period.discard(0)),
    };
    if cause.is_none() && recorder.at.is_some() {
        recorder.cpu.charge_time(machine, recorder.now);
    }
    *beyond = ibs.arm(machine, kind, distance.saturating_add(WAY_OUT));
    found
}

/// Returns the number of events until the next sample.
fn take_sample(
    recorder: &Recorder,
    event: &mut EventState,
    skid: u64,
    cause: Option<(Findings, Privilege)>,
) -> u32 {
    // Even in a hook, the sample says where its event was.
    let (overflows, until_next) = event.period.overflowed(skid, true);
    if let Some(overflows) = overflows {
        recorder.record(event, overflows, cause);
    }
    if recorder.at.is_some() {
        (recorder.cpu).charge_time(recorder.reader.kernel, recorder.now);
    }
    until_next
}
