//! What one CPU measures: its events, their counters and their counts.
//!
//! The controller fills it in while the CPU is idle. From then on only that CPU uses it, and every
//! method but the NMI's expects the counters to be frozen and their overflows taken.

use core::mem::replace;

use barepmc_wire::{EventConfig, MAX_EVENTS};

use super::{
    excerpt::Excerpts,
    identity::Unmask,
    period::{Governor, Period},
};
use crate::{
    hw::{Hardware, Registers},
    pmu::{Counter, CounterGroup, Encoding, emulator},
    tasks::{Account, Task, TaskSlot},
};

/// An overflow, as a [`Probe::call`](crate::Probe::call) function sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Overflow {
    /// The probe's position in its measurement.
    pub event: usize,
    /// The CPU.
    pub cpu: usize,
    /// The task that was running.
    pub task: Task,
    /// How many periods have passed since the last call: 1, unless the NMI was late or throttled.
    pub periods: u64,
    /// The interrupted state, or `None` if the overflow fell within one of the driver's hooks.
    pub registers: Option<Registers>,
}

pub(crate) type Callback = fn(&Overflow);

/// One event on one CPU.
pub(crate) struct EventState {
    /// The event's position in the measurement.
    pub(crate) index: u8,
    /// Its count, as of the last read of its counter.
    pub(super) total: u64,
    /// What an empty region counts, and what one adds to a region around it.
    pub(crate) region_costs: [u32; 2],
    pub(super) encoding: Encoding,
    pub(super) callback: Option<Callback>,
    pub(super) per_task: bool,
    pub(super) depth: u8,
    pub(super) period: Period,
    /// The events until the next sample, while no counter holds them. For time, the ticks.
    pub(super) left: u32,
    pub(super) has_counter: bool,
    /// The time that it has spent without a counter.
    pub(super) waited: u64,
    /// The total when the running task was last credited, and when that task's turn began.
    credited: u64,
    pub(super) turn_began: u64,
}

impl EventState {
    /// The event at position `index` of a measurement, which has not begun.
    pub(crate) fn new(
        index: u8,
        config: &EventConfig,
        encoding: Encoding,
        mut period: Period,
        callback: Option<Callback>,
    ) -> Self {
        Self {
            index,
            total: 0,
            region_costs: [0; 2],
            encoding,
            callback,
            per_task: config.per_task,
            depth: config.depth,
            left: period.spacing.next(0),
            period,
            has_counter: false,
            waited: 0,
            credited: 0,
            turn_began: 0,
        }
    }

    pub(super) fn is_sampled(&self) -> bool {
        self.period.base != 0
    }

    /// The task's own count of this event, if the event is counted per task.
    pub(super) fn account<'a>(&self, task: Option<&'a TaskSlot>) -> Option<&'a Account> {
        let task = task.filter(|_| self.per_task)?;
        task.accounts.get(usize::from(self.index))
    }
}

impl AsMut<Period> for EventState {
    fn as_mut(&mut self) -> &mut Period {
        &mut self.period
    }
}

#[derive(Default)]
pub(crate) struct CpuState {
    /// The sampled events come first. They always have counters, at the same places in `group`.
    pub(crate) events: heapless::Vec<EventState, MAX_EVENTS>,
    pub(super) group: CounterGroup,
    /// How many events are sampled by a counter. The NMI relies on both lists being at least this long.
    pub(super) sampled: usize,
    /// How many of them the NMI looks at by itself: all, or none if it leaves them to the
    /// [`Extension`](super::Extension) because some event is sampled in detail.
    pub(super) plain: usize,
    pub(super) is_in_detail: bool,
    pub(super) unmask: Unmask,
    /// The number of the next NMI that must consult `governor` or `excerpts`.
    pub(super) next_upkeep: u64,
    /// The clock at the start of the latest NMI or tick, for that consultation.
    pub(super) nmi_began: u64,
    pub(super) governor: Governor,
    pub(super) excerpts: Excerpts,
    /// The nanoseconds in a tick if the only event is time, and otherwise 0.
    pub(crate) tick_nanoseconds: u32,
    /// Whether the NMI timer interrupts this CPU.
    pub(crate) has_timer: bool,
    /// The running task, if it is selected, and the clock when its turn began.
    pub(super) task: Option<&'static TaskSlot>,
    pub(crate) turn_began: u64,
    pub(crate) log_switches: bool,
    /// Tells this measurement from any other, and is never 0.
    pub(crate) measurement: u64,
    /// Counts the beginnings and ends of regions.
    pub(crate) marks: u32,
    /// Whether events take turns at the counters, and the one that comes first at the next turn.
    pub(super) multiplexed: bool,
    pub(super) next_turn: usize,
    /// Under a hypervisor, the event by which turns are timed, and its total.
    pub(super) cycles: Option<(Encoding, u64)>,
    pub(super) emulated: bool,
    /// By [`CpuState::turn_clock`]: the time so far, and the clock at the last settling.
    pub(super) enabled: u64,
    pub(super) settled_at: u64,
}

impl CpuState {
    /// Inlined, the new value would be built in a frame that every pump has.
    #[inline(never)]
    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    /// Reads the counter at `position`, if it is a plain sampled one. If it has overflowed, this returns its
    /// event, the counter and the skid.
    #[inline(always)]
    pub(super) fn find_overflow(
        &mut self,
        hardware: &impl Hardware,
        position: usize,
    ) -> Option<(&mut EventState, &mut Counter, u64)> {
        let (event, counter) = self.among(self.plain, position)?;
        // With the read first, one instruction does the addition.
        let events = counter.advance(hardware);
        event.total = event.total.wrapping_add(events);
        counter.overflow().ok().map(|skid| (event, counter, skid))
    }

    /// The event at `position` and its counter, if they are among the first `sampled` or `plain` ones.
    #[inline(always)]
    fn among(&mut self, count: usize, position: usize) -> Option<(&mut EventState, &mut Counter)> {
        // SAFETY: `take_counters` and `release_counters` keep both numbers within both lists.
        (position < count).then(|| unsafe {
            let counter = self.group.counters.get_unchecked_mut(position);
            (self.events.get_unchecked_mut(position), counter)
        })
    }

    /// The clock by which the counts of events that take turns are scaled.
    pub(super) fn turn_clock(&self, hardware: &impl Hardware) -> u64 {
        match self.cycles {
            Some((_, cycles)) => cycles,
            None if self.emulated => emulator::instructions(hardware),
            None => hardware.ticks(),
        }
    }

    /// Reads the counters that only count, and brings the totals and the running task's up to date.
    pub(crate) fn settle(&mut self, hardware: &impl Hardware) {
        for counter in self.group.counters.iter_mut().skip(self.sampled) {
            let event = self.events.get_mut(usize::from(counter.owner));
            let total = match (event, &mut self.cycles) {
                (Some(EventState { total, .. }), _) | (None, Some((_, total))) => total,
                (None, None) => continue,
            };
            *total = total.wrapping_add(counter.advance(hardware));
        }
        let mut elapsed = 0;
        if self.multiplexed {
            let now = self.turn_clock(hardware);
            elapsed = now.wrapping_sub(replace(&mut self.settled_at, now));
            self.enabled = self.enabled.wrapping_add(elapsed);
        }
        for event in &mut self.events {
            let waited = if event.has_counter { 0 } else { elapsed };
            event.waited = event.waited.wrapping_add(waited);
            let credited = replace(&mut event.credited, event.total);
            if let Some(account) = event.account(self.task) {
                account.credit(event.total.wrapping_sub(credited), elapsed, waited);
            }
        }
    }

    /// Notes how much is left of each sampled event's period, before its counter is loaded anew.
    pub(super) fn suspend(&mut self) {
        let counters = self.group.counters.iter().take(self.sampled);
        for (event, counter) in self.events.iter_mut().zip(counters) {
            event.left = counter.overflow().err().unwrap_or(1);
        }
    }

    /// Loads a sampled counter with the rest of its period, and says whether a counter is to run.
    pub(super) fn resume(&mut self, hardware: &impl Hardware, position: usize) {
        let mut is_per_task = false;
        if let Some((event, counter)) = self.among(self.sampled, position) {
            counter.arm(hardware, event.left.max(1));
            is_per_task = event.per_task;
        }
        let is_paused = is_per_task && self.task.is_none();
        self.group.set_running(hardware, position, !is_paused);
    }

    /// After [`CpuState::settle`], the total that a region's count of this event is taken from, and
    /// whether it is the running task's. `None` if the event is not always counting.
    pub(crate) fn exact_total(&self, event: &EventState) -> Option<(u64, bool)> {
        match event.account(self.task) {
            _ if event.is_sampled() && event.per_task => None,
            _ if !event.is_sampled() && self.multiplexed => None,
            Some(account) => Some((account.totals().0, true)),
            None => Some((event.total, false)),
        }
    }
}
