//! Decides how many events lie between samples. Nothing else changes a period.
//!
//! 1. [`choose_period`] gives an event its period when the measurement starts.
//! 2. [`Period::overflowed`] gives the events until the next sample. An NMI arrives some events after
//!    the overflow, which is called *skid*. The skid is taken off the next period, so that the samples
//!    add up to the count.
//! 3. [`Governor`] doubles any period whose NMIs would starve the kernel. It also doubles an *adaptive*
//!    period, one that the user did not set, while the line cannot carry its samples, and halves it
//!    again afterwards. The stream measures the line, and says how many doublings it wants.
//!
//! Each sample carries its own number of doublings, so its weight is right whatever else is lost.

use core::mem::replace;

use barepmc_wire::{Code, DEFAULT_PERIOD, DEFAULT_TIME_PERIOD, Error, EventConfig, Mode, Sample};

use super::{
    spacing::Spacing,
    totals::{EventTotals, Statistics},
};
use crate::{
    buffer::{Ring, entry::Overflows},
    hw::{Clock, Registers},
    pmu::MAX_PERIOD,
    setup::Setup,
};

/// A timer's ticks cannot be drawn at random, so their rate keeps clear of those at which kernels
/// tick: 1,056 Hz is no multiple of 60, 100, 250 or 1,024.
const DEFAULT_NMI_TIMER_PERIOD: u32 = 947_000;

/// Gives a sampled event the default period if it has none. For time, it also rounds the period to
/// whole ticks of the timer and returns the nanoseconds in a tick. Otherwise it returns 0.
pub(crate) fn choose_period(config: &mut EventConfig, setup: &Setup) -> Result<u32, Error> {
    let (is_time, was_chosen) = (config.code == Code::Time, config.period != 0);
    if !was_chosen && config.mode != Mode::Count {
        config.period = match (is_time, setup.nmi_timer) {
            (true, Some(_)) => DEFAULT_NMI_TIMER_PERIOD,
            (true, None) => DEFAULT_TIME_PERIOD,
            // Sending a copy of the stack can take as long as the usual period lasts.
            _ if EventConfig::bytes_to_copy(config.depth) != 0 => 16 * DEFAULT_PERIOD,
            _ => DEFAULT_PERIOD,
        };
    }
    let tick = match (is_time, setup.nmi_timer, setup.tick_rate) {
        (false, ..) => return Ok(0),
        (true, Some(timer), _) => timer.nearest_period(config.period).max(1),
        (true, None, 0) => return Err(Error::NoTimer),
        (true, None, rate) => (1_000_000_000 / rate).max(1),
    };
    let (event, min, max) = (0, tick, MAX_PERIOD);
    if config.period > max {
        return Err(Error::PeriodTooLong { event, max });
    } else if was_chosen && config.period < min / 2 {
        return Err(Error::PeriodTooShort { event, min });
    }
    config.period = ((config.period + tick / 2) / tick).max(1) * tick;
    Ok(tick)
}

/// An overflow that is found this many events late, other than by its own NMI, says nothing about
/// where the CPU is now.
const MAX_SKID: u64 = 4096;

/// The period of one event on one CPU.
pub(crate) struct Period {
    /// The period before any doubling, in events or in ticks of the timer. 0 if the event only counts.
    pub(super) base: u32,
    /// The present period is `base << doublings`.
    pub(super) doublings: u8,
    pub(super) spacing: Spacing,
    /// The doublings of the next period, which lie between `least_doublings` and `most_doublings`.
    next_doublings: u8,
    least_doublings: u8,
    most_doublings: u8,
    is_adaptive: bool,
    /// An overflow with less skid than this is `single`, of this `weight`, and the period then stays as it is.
    steady_skid: u64,
    single: Overflows,
    weight: u64,
    pub(super) totals: &'static EventTotals,
}

impl Period {
    /// `cpu` and `event` are indices, which make each period draw its own random numbers.
    #[inline(never)] // Its caller would otherwise move each field by itself.
    pub(crate) fn new(
        (cpu, event): (u16, u8),
        config: &EventConfig,
        tick_nanoseconds: u32,
        totals: &'static EventTotals,
    ) -> Self {
        let base = match config.mode {
            Mode::Count => 0,
            _ => config.period / tick_nanoseconds.max(1),
        };
        let seed = u32::from(cpu) << 8 | u32::from(event);
        let spacing = Spacing::new(config.mode.is_random(), seed);
        let room = (base.leading_zeros()).saturating_sub(spacing.longest_window().leading_zeros());
        let mut period = Self {
            base,
            doublings: 0,
            spacing,
            next_doublings: 0,
            least_doublings: 0,
            most_doublings: (room as u8).min(Sample::MAX_DOUBLINGS),
            is_adaptive: config.adaptive,
            steady_skid: 0,
            single: Overflows::new(event, 0, 1),
            weight: 1,
            totals,
        };
        period.set_doublings(0);
        period
    }

    fn length(&self) -> u32 {
        self.base << (self.doublings & 15)
    }

    /// Changes the present period.
    pub(super) fn set_doublings(&mut self, doublings: u8) {
        self.doublings = doublings;
        self.spacing.set_window(self.length());
        self.single = Overflows::new(self.single.event(), doublings, 1);
        self.weight = self.single.weight();
        self.set_next_doublings(self.next_doublings);
    }

    fn set_next_doublings(&mut self, doublings: u8) {
        self.next_doublings = doublings;
        self.steady_skid = u64::from(self.base) * u64::from(doublings == self.doublings);
    }

    /// Accounts for an overflow that was found `skid` events late, in an NMI or in a hook. Returns what
    /// its sample stands for, unless it is too late to take one, and the events until the next.
    #[inline(always)]
    pub(super) fn overflowed(&mut self, skid: u64, in_nmi: bool) -> (Option<Overflows>, u32) {
        if skid >= self.steady_skid || !in_nmi && skid >= MAX_SKID {
            return self.catch_up(skid, in_nmi);
        }
        self.totals.weight.add(self.weight);
        (Some(self.single), self.spacing.next(skid as u32))
    }

    /// The same for a skid of whole periods, or for a period that is about to change.
    #[cold]
    fn catch_up(&mut self, skid: u64, in_nmi: bool) -> (Option<Overflows>, u32) {
        let (length, doublings) = (u64::from(self.length().max(1)), self.doublings);
        let count = skid / length + 1;
        let weight = count << (doublings & 15);
        self.totals.weight.add(weight);
        // A period is not halved while the skid could be longer than the result.
        self.set_doublings(match skid < self.base.into() {
            true => self.next_doublings,
            false => self.next_doublings.max(doublings),
        });
        let next_period = self.spacing.next((skid % length) as u32);
        let (is_first, is_near) = (count == 1, skid < MAX_SKID);
        if is_first && is_near || in_nmi && (is_first || is_near) {
            let overflows = Overflows::new(self.single.event(), doublings, count as u16);
            return (Some(overflows), next_period);
        }
        self.totals.lost_no_interrupt.add(weight);
        (None, next_period)
    }

    /// Passes over a sample that has proved not to be of the event, and returns the events until the next.
    pub(super) fn discard(&mut self, skid: u64) -> u32 {
        let skid = skid % u64::from(self.length().max(1));
        if self.doublings != self.next_doublings {
            self.set_doublings(self.next_doublings);
        }
        self.spacing
            .next((skid as u32).min(self.length().saturating_sub(1)))
    }

    /// The same for periods whose samples the hardware has failed to deliver.
    pub(super) fn lose(&mut self, skid: u64) -> u32 {
        let weight = (skid / u64::from(self.length().max(1)) + 1) << (self.doublings & 15);
        self.totals.weight.add(weight);
        self.totals.lost_no_interrupt.add(weight);
        self.discard(skid)
    }

    /// Doubles the period, unless a sample would then weigh more than one in `fraction` of
    /// those so far. A few heavy samples would otherwise decide a short profile.
    fn double_if_light(&mut self, fraction: u64) {
        let doubled = self.next_doublings + 1;
        let is_light = self.totals.weight.get() >= fraction << (doubled & 15);
        if doubled <= self.most_doublings && is_light {
            self.set_next_doublings(doubled);
        }
    }
}

/// The NMIs between reviews of the periods.
const REVIEW_NMIS: u64 = 256;
/// The longest time between reviews while a period is doubled for the line, and NMIs are thus rare.
const REVIEW_MS: u32 = 250;
/// [`REVIEW_NMIS`] in this long, which is 128,000 a second, are an interrupt storm.
const STORM_MS: u32 = 2;
/// A period that the NMI's own entry and exit could use up, on hardware and under emulation.
const TINY_PERIOD: u32 = 4096;
const TINY_EMULATED_PERIOD: u32 = 128;
/// While the line is behind, a sample weighs at most this fraction of those before it.
const SLOW_LINE_FRACTION: u64 = 256;
/// The same once the ring is half full, when a heavy sample is better than a lost one.
const FULL_RING_FRACTION: u64 = 32;
/// A ring that is half full doubles the periods after one sample for this many of its words, so
/// that about seven doublings fit in its other half.
const RING_WORDS_PER_SAMPLE: usize = 256;

/// Doubles and halves the periods of one CPU. The NMI consults it now and then.
#[derive(Default)]
pub(super) struct Governor {
    /// A period below this may leave the interrupted code no time to run.
    tiny_period: u32,
    /// Whether the clock can show a storm. Under emulation it measures the host.
    trusts_clock: bool,
    /// At the last review: the clock, the NMIs so far, and the time spent in them.
    reviewed_at: u64,
    nmis: u64,
    nmi_ticks: u64,
    /// The instruction and stack pointers that the last review interrupted.
    place: (usize, usize),
    /// The clock by which to review, however few NMIs have come.
    review_by: Option<u64>,
    /// The NMIs that have found the ring half full since it last caused a doubling.
    crowded_nmis: usize,
}

impl Governor {
    /// For periods of counters. The default suits a timer, whose rate was chosen knowingly.
    pub(super) fn watch_counters(&mut self, emulated: bool) {
        self.trusts_clock = !emulated;
        self.tiny_period = match emulated {
            true => TINY_EMULATED_PERIOD,
            false => TINY_PERIOD,
        };
    }

    /// The number of the next NMI in which to call [`Governor::relieve_ring`] and
    /// [`Governor::review`].
    pub(super) fn next_nmi(&self, nmis: u64, ring: &Ring) -> u64 {
        match self.review_by.is_some() || ring.used() > ring.capacity() / 4 {
            true => nmis + 1,
            false => (nmis | (REVIEW_NMIS - 1)) + 1,
        }
    }

    /// Doubles the adaptive periods as the second half of the ring fills.
    pub(super) fn relieve_ring(&mut self, periods: &mut [impl AsMut<Period>], ring: &Ring) {
        let limit = (ring.capacity() / RING_WORDS_PER_SAMPLE).max(FULL_RING_FRACTION as usize);
        self.crowded_nmis += usize::from(ring.used() > ring.capacity() / 2);
        if self.crowded_nmis >= limit {
            self.crowded_nmis = 0;
            let periods = periods.iter_mut().map(AsMut::as_mut);
            for period in periods.filter(|period| period.is_adaptive) {
                period.double_if_light(FULL_RING_FRACTION);
                self.review_by = Some(0);
            }
        }
    }

    /// If a review is due, looks for a storm since the last one. Returns the length below which a period
    /// must be doubled to end it, which is 0 if there is none.
    pub(super) fn review(
        &mut self,
        statistics: &Statistics,
        registers: &Registers,
        clock: Clock,
        now: u64,
    ) -> Option<u32> {
        let (nmis, nmi_ticks) = (statistics.sampling_nmis.get(), statistics.nmi_ticks.get());
        if !nmis.is_multiple_of(REVIEW_NMIS) && self.review_by.is_none_or(|by| now <= by) {
            return None;
        }
        self.review_by = Some(now.saturating_add(clock.milliseconds(REVIEW_MS)));
        let elapsed = now.wrapping_sub(replace(&mut self.reviewed_at, now));
        let in_nmis = nmi_ticks.wrapping_sub(replace(&mut self.nmi_ticks, nmi_ticks));
        let are_many = nmis.wrapping_sub(replace(&mut self.nmis, nmis)) >= REVIEW_NMIS;
        let are_too_fast = elapsed < clock.milliseconds(STORM_MS) || in_nmis > elapsed / 4;
        let place = (registers.instruction_pointer, registers.stack_pointer);
        Some(match replace(&mut self.place, place) == place {
            _ if are_many && are_too_fast && self.trusts_clock => u32::MAX,
            true if are_many => self.tiny_period,
            _ => 0,
        })
    }

    /// After a review, doubles for good each period below `storm_limit`, and moves each other adaptive
    /// one a step towards `line_doublings`. Returns how many it doubled for a storm.
    pub(super) fn adjust(
        &mut self,
        periods: &mut [impl AsMut<Period>],
        storm_limit: u32,
        line_doublings: u8,
        ring: &Ring,
    ) -> u64 {
        let ring_is_free = ring.used() < ring.capacity() / 8;
        let (mut throttled, mut may_halve) = (0, false);
        for period in periods.iter_mut().map(AsMut::as_mut) {
            let next = period.next_doublings;
            let wanted = line_doublings * u8::from(period.is_adaptive);
            if (1..storm_limit).contains(&period.length()) && next < period.most_doublings {
                period.set_next_doublings(next + 1);
                period.least_doublings = next + 1;
                throttled += 1;
            } else if next < wanted {
                period.double_if_light(SLOW_LINE_FRACTION);
            } else if ring_is_free && next > period.least_doublings.max(wanted) {
                period.set_next_doublings(next - 1);
            }
            may_halve |= period.next_doublings > period.least_doublings;
        }
        self.review_by = self.review_by.filter(|_| may_halve);
        throttled
    }
}
