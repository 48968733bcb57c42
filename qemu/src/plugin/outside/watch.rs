//! Counts a CPU's events in place of its PMU, and takes its samples.
//!
//! A sample of instructions is taken ahead of time, at the start of the block that will reach it.
//! The registers are whole there, and the callers are those of any instruction in the block. Other
//! events are sampled as they occur.

use std::sync::Mutex;

use super::super::cpu::Cpu;
use super::super::data::CoherentCaches;
use super::super::guest::{RESUME_FLAG, Register::*};
use super::super::options;
use super::branches::LastBranches;
use super::calls::OpenCalls;
use super::snapshot::Familiar;
use super::tool::{self, TOTALS, plan};
use crate::events::PerEvent;
use crate::link::{Calls, DataAccess, Detail, Message, Snapshot, Totals};
use crate::machine::windows::Windows;
use crate::{Event, Ring};

/// The most instructions by which a reading lags behind a CPU that runs.
const LONGEST_LAG: u64 = 1 << 16;
/// The ports of the `isa-debug-exit` that the tool gives each guest.
const EXIT_PORTS: std::ops::Range<u64> = 0xF4..0xF8;

/// Where the instructions lie from some point of a block to its end.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    /// The first one's offset in its page.
    pub first: u64,
    /// Each one's offset from that.
    pub offsets: Vec<u16>,
    /// Whether the block starts with a REP instruction, which may be under way.
    pub may_resume: bool,
}

struct Counter {
    /// `None` if this CPU leaves it out.
    event: Option<Event>,
    kernel: bool,
    user: bool,
    total: u64,
    windows: Windows,
    /// If it counts only some loads: the latency that they exceed, and how many are not yet in `total`.
    slow_loads: Option<(u16, u64)>,
}

impl Counter {
    fn event_in(&self, ring: Ring) -> Option<Event> {
        self.event.filter(|_| match ring {
            Ring::Kernel => self.kernel,
            Ring::User => self.user,
        })
    }
}

pub struct Watch {
    counters: Vec<Counter>,
    pub(super) totals: &'static Mutex<Totals>,
    pub(super) familiar: Familiar,
    pub(super) calls: OpenCalls,
    pub last_branches: LastBranches,
    is_halted: bool,
    /// The CPU before its last branch, if that might be sampled.
    branch: Option<Snapshot>,
    /// Held while data is sampled.
    _coherence: Option<CoherentCaches>,
}

impl Watch {
    fn new(cpu: usize) -> Self {
        let counters = plan().counters.iter().zip(0..).map(|(counter, index)| {
            let seed = counter.is_random.then_some((cpu as u64) << 32 | index);
            Counter {
                event: (counter.event(options().model))
                    .filter(|_| counter.cpus.get(cpu) == Some(&true)),
                kernel: counter.kernel,
                user: counter.user,
                total: 0,
                windows: Windows::new(counter.period, seed),
                slow_loads: counter.slower_than.map(|latency| (latency, 0)),
            }
        });
        let counts = vec![0; plan().counters.len()];
        let calls = Calls {
            counts: counts.clone(),
            ..Calls::default()
        };
        let functions = vec![calls; plan().functions as usize];
        Self {
            counters: counters.collect(),
            totals: TOTALS[cpu].get_or_init(|| Mutex::new(Totals { counts, functions })),
            familiar: Familiar::new(),
            calls: OpenCalls::default(),
            is_halted: false,
            branch: None,
            last_branches: LastBranches::default(),
            _coherence: (plan().counters.iter().any(|it| it.has_data)).then(CoherentCaches::new),
        }
    }

    /// Takes note of a load's latency, and says whether that makes a sample due.
    #[inline]
    pub(super) fn count_slow_load(&mut self, latency: u16, ring: Ring) -> bool {
        let mut is_due = false;
        for counter in self.counters.iter_mut() {
            if counter.event_in(ring).is_some()
                && let Some((threshold, unsettled)) = &mut counter.slow_loads
                && latency > *threshold
            {
                *unsettled += 1;
                is_due |= counter.windows.due() <= counter.total + *unsettled;
            }
        }
        is_due
    }

    pub fn count(&mut self, counts: &PerEvent, ring: Ring) {
        let mut totals = self.totals.lock().unwrap();
        for (index, counter) in self.counters.iter_mut().enumerate() {
            let count = match &mut counter.slow_loads {
                Some((_, unsettled)) => std::mem::take(unsettled),
                None => counter.event_in(ring).map_or(0, |event| counts[event]),
            };
            counter.total += count;
            totals.counts[index] = counter.total;
            for function in totals.functions.iter_mut().filter(|it| it.open != 0) {
                function.counts[index] += count;
            }
        }
    }

    /// How many more of each event may occur before the plugin must look, and whether it must look
    /// at the next block in any case.
    pub fn headroom(&self, ring: Ring) -> (PerEvent, bool) {
        let mut headroom = PerEvent::UNLIMITED;
        let mut is_waiting = self.is_halted || self.calls.is_ending();
        headroom[Event::Instructions] = LONGEST_LAG;
        for counter in &self.counters {
            let Some(event) = counter
                .event_in(ring)
                .filter(|_| counter.slow_loads.is_none())
            else {
                continue;
            };
            let mut left = counter.windows.due().saturating_sub(counter.total);
            // A branch is counted after it has run, so the alarm must ring before it starts.
            if is_of_branch(event) && left > 1 {
                left -= 1;
            } else {
                is_waiting |= left == 0 || is_of_branch(event);
            }
            headroom[event] = headroom[event].min(left);
        }
        (headroom, is_waiting)
    }
}

fn is_of_branch(event: Event) -> bool {
    use Event::*;
    matches!(event, Branches | TakenBranches | BranchMisses)
}

impl Cpu {
    /// The state for measuring from outside. Call this only once the guest runs.
    pub fn watch(&mut self) -> &mut Watch {
        let index = self.index as usize;
        self.watch
            .get_or_insert_with(|| Box::new(Watch::new(index)))
    }

    /// Takes the samples that are overdue, and those that fall on the instructions of `shape`.
    pub(super) fn look_ahead(&mut self, shape: &Shape) {
        self.settle();
        if std::mem::take(&mut self.watch().is_halted) {
            let (cpu, nanoseconds) = (self.index as u16, tool::nanoseconds());
            tool::lock().send(&Message::Woke { cpu, nanoseconds });
        }
        let resumes = shape.may_resume && self.guest.get(Flags) & RESUME_FLAG != 0;
        let retiring = &shape.offsets[usize::from(resumes)..];
        let is_counting = !self.exclusion.is_active();
        let mut at = None;
        for index in 0..self.watch().counters.len() {
            let ring = self.ring;
            let coming = match self.watch().counters[index].event_in(ring) {
                Some(Event::Instructions | Event::Cycles) if is_counting => retiring,
                Some(Event::MaskedCycles) if is_counting && self.masked => retiring,
                Some(_) => &[],
                None => continue,
            };
            while let counter = &mut self.watch().counters[index]
                && counter.windows.due() <= counter.total + coming.len() as u64
            {
                let place = counter.windows.due().checked_sub(counter.total + 1);
                counter.windows.advance();
                let at = at.get_or_insert_with(|| self.snapshot_at(shape.first));
                let ahead = place.map_or(0, |place| coming[place as usize]);
                self.send_sample(at.clone(), index, ahead, place.is_some(), None);
            }
        }
        self.set_alarm();
    }

    fn snapshot_at(&mut self, offset: u64) -> Snapshot {
        let ip = self.locate(offset);
        self.snapshot(ip, plan().has_callers)
    }

    fn send_sample(
        &mut self,
        at: Snapshot,
        counter: usize,
        ahead: u16,
        is_exact: bool,
        access: Option<&DataAccess>,
    ) {
        let asked = &plan().counters[counter];
        let detail = Detail {
            is_exact,
            access: access.filter(|_| asked.has_data).cloned(),
            branches: match asked.has_branches {
                true => {
                    let cr3 = self.guest.get(Cr3);
                    self.watch().last_branches.seen_by(asked, cr3)
                }
                false => Vec::new(),
            },
        };
        self.tell(at, ahead.into(), |at| Message::Sample {
            at,
            counter: counter as u8,
            ahead,
            detail,
        });
    }

    /// Takes the samples of the events that fetching the block at `offset` in its page has just caused.
    #[cold]
    pub fn sample_instruction(&mut self, offset: u64) {
        self.sample_due(|cpu| Some(cpu.snapshot_at(offset)), false, None);
    }

    /// The same for an access of the instruction there, which changes no register before its
    /// accesses have succeeded.
    #[cold]
    pub(super) fn sample_access(&mut self, offset: u64, access: Option<DataAccess>) {
        self.sample_due(|cpu| Some(cpu.snapshot_at(offset)), true, access.as_ref());
    }

    /// Before a branch, while the alarm rings.
    pub(super) fn note_branch(&mut self, offset: u64) {
        self.watch().branch = Some(self.snapshot_at(offset));
    }

    /// The same as [`Cpu::sample_instruction`], for the branch that has just been resolved.
    #[cold]
    pub fn sample_branch(&mut self) {
        let mut branch = self.watch().branch.take();
        self.sample_due(|_| branch.take(), true, None);
    }

    fn sample_due(
        &mut self,
        mut snapshot: impl FnMut(&mut Self) -> Option<Snapshot>,
        is_exact: bool,
        access: Option<&DataAccess>,
    ) {
        self.settle();
        let mut at = None;
        for index in 0..self.watch().counters.len() {
            while let counter = &self.watch().counters[index]
                && counter.windows.due() <= counter.total
            {
                at = at.or_else(|| snapshot(self));
                let Some(at) = at.clone() else {
                    break;
                };
                self.watch().counters[index].windows.advance();
                self.send_sample(at, index, 0, is_exact, access);
            }
        }
        self.set_alarm();
    }

    /// Before the HLT or MWAIT at `offset` in its page.
    pub(super) fn halt(&mut self, offset: u64, length: u16) {
        self.settle();
        if plan().has_idle {
            let at = self.snapshot_at(offset);
            self.tell(at, length.into(), |at| Message::Halted { at, length });
            self.watch().is_halted = true;
        }
        self.set_alarm();
    }

    /// Before an OUT to `port`, or else to the port in DX. QEMU lets a guest run on for a moment
    /// after it has asked to exit, which is not to be counted.
    pub(super) fn write_port(&mut self, port: Option<u64>) {
        if EXIT_PORTS.contains(&port.unwrap_or_else(|| self.guest.get(Dx) & 0xFFFF)) {
            self.settle();
            tool::finish();
        }
    }
}
