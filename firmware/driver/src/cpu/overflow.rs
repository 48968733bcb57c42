//! Turns overflows into samples, and stretches periods that the line or the CPU cannot bear.
//!
//! A period only ever doubles or halves, and each sample carries its own stretch, so that weights
//! stay true whatever is lost.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_wire::Sample;

use super::{Cpu, Run, Track, entry, ring::Fill, walk};
use crate::{Hardware, Kernel, Overflow, Registers, Task, profiler::Env};

/// An overflow that is found this many events late, other than by its own NMI, says nothing about
/// where the CPU is now.
const MAX_SKID: u64 = 4096;
/// The NMIs between reviews of the periods.
const REVIEW_NMIS: u64 = 256;
/// The longest between two halvings of a period that the line can bear again.
const EASE_MS: u32 = 250;
/// An NMI rate that counts as a storm: [`REVIEW_NMIS`] in this long is 128,000 a second.
const STORM_MS: u32 = 2;
/// A period that the NMI's own entry and exit could use up.
const TINY_PERIOD: u32 = 4096;
/// The same under emulation, where only their few instructions count.
const TINY_EMULATED_PERIOD: u32 = 128;
/// The samples between two doublings for a ring that stays more than half full.
const PRESSURE_SAMPLES: u8 = 32;

/// How things stood at the last review.
pub(super) struct Storm {
    reviewed_at: u64,
    nmi_ticks: u64,
    nmis: u64,
    /// The interrupted instruction and stack pointers.
    place: (usize, usize),
    /// When to review at the latest.
    ease_at: u64,
    pressure: u8,
}

impl Storm {
    pub(super) const CALM: Self = Self {
        reviewed_at: 0,
        nmi_ticks: 0,
        nmis: 0,
        place: (0, 0),
        ease_at: u64::MAX,
        pressure: 0,
    };
}

/// Stands in the profile for overflows that fall within the driver's hooks.
#[inline(never)]
extern "C" fn overflow_within_hook() -> usize {
    // The body only keeps this function from being merged with another.
    (overflow_within_hook as *const ()).addr()
}

/// Overflows of one event at one stretch.
#[derive(Clone, Copy)]
pub(super) struct Overflows {
    /// From [`entry::details`].
    details: u32,
    weight: u64,
}

impl Overflows {
    pub(super) const fn new(event: u8, count: u16, stretch: u8) -> Self {
        Self {
            details: entry::details(event, stretch, count),
            weight: (count as u64).wrapping_shl(stretch as u32),
        }
    }
}

impl Track {
    /// Begins the next period, of which `skid` events, fewer than the shortest, have passed.
    #[inline(always)]
    fn next_period(&mut self, skid: u32) {
        self.stretch = self.next_stretch;
        self.left = self
            .period
            .wrapping_shl(self.stretch.into())
            .wrapping_sub(skid);
    }

    #[inline(always)]
    pub(super) fn queue_sample<K: Kernel, H: Hardware>(
        &self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        Overflows { details, weight }: Overflows,
        registers: Option<&Registers>,
        now: u64,
    ) -> Fill {
        self.results.weight.add(weight);
        let header = entry::Header {
            details,
            task: cpu.task.load(Relaxed),
            time: (now >> Sample::TIME_SHIFT) as u32,
            ring: registers.map_or(0, Registers::ring),
            flags: registers.map_or(0, |registers| registers.flags),
        };
        let fill = entry::push_sample(&cpu.ring, &header, |out| match registers {
            Some(registers) => walk::capture(env, registers, self.depth, out),
            None => walk::address_only(overflow_within_hook(), out),
        });
        if fill == Fill::Refused {
            self.results.lost_ring_full.add(weight);
        }
        fill
    }
}

impl Run {
    /// Re-arms each counter that has overflowed and records its sample. Returns how many there were.
    /// `registers` is `None` outside an NMI.
    #[inline(never)]
    pub(super) fn take_overflows<K: Kernel, H: Hardware>(
        &mut self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        registers: Option<&Registers>,
    ) -> i32 {
        let mut taken = 0;
        for position in 0..self.sampled {
            let (Some(track), Some(counter)) = (
                self.tracks.get_mut(position),
                self.bank.counters.get_mut(position),
            ) else {
                break;
            };
            track.total = track.total.wrapping_add(counter.advance(env.hardware));
            let Ok(skid) = counter.overflow() else {
                continue;
            };
            taken += 1;
            if registers.is_none() {
                cpu.expect_nmis(env, 1);
            }
            let stretch = track.stretch;
            let overflows =
                if skid < track.period.into() && (registers.is_some() || skid < MAX_SKID) {
                    track.next_period(skid as u32);
                    1
                } else {
                    catch_up(track, skid, registers.is_some())
                };
            counter.arm(env.hardware, track.left);
            let (number, is_restretched) = (counter.number, track.stretch != stretch);
            self.bank.acknowledge(env.hardware, number);
            if overflows != 0 {
                self.deliver(env, cpu, position, overflows, stretch, registers);
            }
            if is_restretched {
                self.choose_nmi_path(cpu);
            }
        }
        taken
    }

    /// One tick of the timer, which stands in for a counter.
    pub(crate) fn tick<K: Kernel, H: Hardware>(
        &mut self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        registers: Option<&Registers>,
    ) {
        let Some(track) = self
            .tracks
            .first_mut()
            .filter(|_| self.tick_nanoseconds != 0)
        else {
            return;
        };
        if track.per_task && self.task.is_none() {
            return;
        }
        track.total = track.total.wrapping_add(self.tick_nanoseconds.into());
        track.left = track.left.saturating_sub(1);
        if track.left == 0 {
            let stretch = track.stretch;
            track.next_period(0);
            let began = env.hardware.ticks();
            self.deliver(env, cpu, 0, 1, stretch, registers);
            if let Some(registers) = registers {
                self.count_interrupt(env, cpu, registers, began);
            }
        }
    }

    /// Queues a sample, or calls the track's function.
    #[inline(never)]
    fn deliver<K: Kernel, H: Hardware>(
        &mut self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        position: usize,
        overflows: u16,
        stretch: u8,
        registers: Option<&Registers>,
    ) {
        let Some(track) = self.tracks.get(position) else {
            return;
        };
        let overflows = Overflows::new(track.event, overflows, stretch);
        let Some(callback) = track.callback else {
            if track.queue_sample(env, cpu, overflows, registers, env.hardware.ticks()) != Fill::Low
            {
                self.relieve_line(cpu, position);
            }
            return;
        };
        callback(&Overflow {
            event: track.event.into(),
            cpu: cpu.index.into(),
            task: Task::from_raw(cpu.task.load(Relaxed)),
            periods: overflows.weight,
            registers: registers.copied(),
        });
    }

    /// Counts an interrupt that brought an overflow, from the clock's reading when it `began`.
    #[inline(always)]
    pub(super) fn count_interrupt<K, H: Hardware>(
        &mut self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        registers: &Registers,
        began: u64,
    ) {
        let statistics = &cpu.statistics;
        let count = statistics.sampling_nmis.get().wrapping_add(1);
        statistics.sampling_nmis.set(count);
        statistics
            .nmi_ticks
            .add(env.hardware.ticks().wrapping_sub(began));
        // Stretched periods make NMIs rare, so that counting them alone would take minutes.
        if count.is_multiple_of(REVIEW_NMIS) || began > self.storm.ease_at {
            self.review(env, cpu, registers, began);
        }
    }

    /// Doubles the adaptive periods as the ring fills, the sooner the fuller it is.
    #[cold]
    #[inline(never)]
    pub(super) fn relieve_line(&mut self, cpu: &Cpu, position: usize) {
        if !self
            .tracks
            .get(position)
            .is_some_and(|track| track.adaptive)
        {
            return;
        }
        let (used, capacity) = (cpu.ring.used(), cpu.ring.capacity());
        let step = if used > capacity / 4 * 3 { 4 } else { 1 };
        self.storm.pressure = self.storm.pressure.saturating_add(step);
        if self.storm.pressure >= PRESSURE_SAMPLES {
            (self.storm.pressure, self.storm.ease_at) = (0, 0);
            for track in self.tracks.iter_mut().filter(|track| track.adaptive) {
                track.next_stretch = track.next_stretch.saturating_add(1).min(track.max_stretch);
            }
            self.choose_nmi_path(cpu);
        }
    }

    /// Throttles a storm, and fits adaptive periods to the line.
    #[cold]
    #[inline(never)]
    fn review<K, H: Hardware>(
        &mut self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        registers: &Registers,
        now: u64,
    ) {
        let storm = &mut self.storm;
        let elapsed = now.wrapping_sub(core::mem::replace(&mut storm.reviewed_at, now));
        let nmi_ticks = cpu.statistics.nmi_ticks.get();
        let handling = nmi_ticks.wrapping_sub(core::mem::replace(&mut storm.nmi_ticks, nmi_ticks));
        let nmis = cpu.statistics.sampling_nmis.get();
        let is_full = nmis.wrapping_sub(core::mem::replace(&mut storm.nmis, nmis)) >= REVIEW_NMIS;
        // Under emulation the clock measures the host, and a timer's rate was chosen knowingly.
        let is_timed = !self.emulated && self.tick_nanoseconds == 0 && is_full;
        let too_fast = is_timed
            && (elapsed < env.shared.clock.milliseconds(STORM_MS) || handling > elapsed / 4);
        let place = (registers.instruction_pointer, registers.stack_pointer);
        let stuck = core::mem::replace(&mut storm.place, place) == place && is_full;
        let tiny = if self.emulated {
            TINY_EMULATED_PERIOD
        } else {
            TINY_PERIOD
        };
        let line_stretch = env.shared.line_stretch.load(Relaxed);
        let line_is_free = cpu.ring.used() < cpu.ring.capacity() / 8;
        for (position, track) in self
            .tracks
            .iter_mut()
            .enumerate()
            .filter(|(_, track)| track.period != 0)
        {
            let starves =
                stuck && position < self.sampled && track.period << (track.stretch & 15) < tiny;
            if (too_fast || starves) && track.next_stretch < track.max_stretch {
                track.next_stretch += 1;
                track.throttle = track.next_stretch;
                cpu.statistics.throttled.add(1);
            } else if line_is_free && track.next_stretch > track.throttle {
                track.next_stretch -= 1;
            }
            if track.adaptive {
                track.next_stretch = track.next_stretch.max(line_stretch.min(track.max_stretch));
            }
        }
        let is_stretched = self
            .tracks
            .iter()
            .any(|track| track.next_stretch > track.throttle);
        self.storm.ease_at = if is_stretched {
            now.saturating_add(env.shared.clock.milliseconds(EASE_MS))
        } else {
            u64::MAX
        };
        self.choose_nmi_path(cpu);
    }
}

/// For a counter that ran well past its overflow: sets what is left of its period, and returns the
/// overflows to record, which is none if their NMI never came.
#[cold]
fn catch_up(track: &mut Track, skid: u64, in_nmi: bool) -> u16 {
    let period = (track.period << (track.stretch & 15)).max(1);
    let (whole, part) = (skid / u64::from(period), (skid % u64::from(period)) as u32);
    let stretch = track.stretch;
    // A throttle must take hold here, since a storm's every overflow may come this way.
    track.stretch = track.next_stretch.max(stretch);
    track.left = (track.period << (track.stretch & 15)).wrapping_sub(part);
    let overflows = whole.wrapping_add(1);
    let (is_first, is_near) = (whole == 0, skid < MAX_SKID);
    if is_first && is_near || in_nmi && (is_first || is_near) {
        return overflows as u16;
    }
    let weight = overflows << (stretch & 15);
    track.results.weight.add(weight);
    track.results.lost_no_interrupt.add(weight);
    0
}
