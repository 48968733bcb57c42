//! Turns overflows into samples, and stretches periods that the line or the CPU cannot bear.
//!
//! A period only ever doubles or halves, and each sample carries its own stretch, so that weights
//! stay true whatever is lost.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_wire::Sample;

use super::{Cpu, Run, Track, entry, walk};
use crate::{Hardware, Kernel, Overflow, Registers, Task, profiler::Env};

/// An overflow that is found this many events late, other than by its own NMI, says nothing about
/// where the CPU is now.
const MAX_SKID: u64 = 4096;
/// The NMIs between reviews of the periods.
const REVIEW_NMIS: u64 = 256;
/// An NMI rate that counts as a storm: [`REVIEW_NMIS`] in this long is 128,000 a second.
const STORM_MS: u32 = 2;
/// A period that the NMI's own entry and exit could use up.
const TINY_PERIOD: u32 = 4096;
/// The same under emulation, where only their few instructions count.
const TINY_EMULATED_PERIOD: u32 = 128;
/// The samples between two doublings for a ring that stays more than half full.
const PRESSURE_SAMPLES: u8 = 32;

/// What has happened since the last review.
pub(super) struct Storm {
    reviewed_at: u64,
    nmi_ticks: u64,
    last_address: usize,
    /// Not 0 if the interrupted address has changed.
    moved: usize,
    pressure: u8,
}

impl Storm {
    pub(super) const CALM: Self = Self {
        reviewed_at: 0,
        nmi_ticks: 0,
        last_address: 0,
        moved: 0,
        pressure: 0,
    };
}

/// Stands in the profile for overflows that fall within the driver's hooks.
#[inline(never)]
extern "C" fn overflow_within_hook() -> usize {
    // The body only keeps this function from being merged with another.
    (overflow_within_hook as *const ()).addr()
}

impl Run {
    /// Re-arms each counter that has overflowed and records its sample. Returns how many there were.
    /// `registers` is `None` outside an NMI.
    #[inline]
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
                    track.stretch = track.next_stretch;
                    track.left = (track.period << (track.stretch & 15)).wrapping_sub(skid as u32);
                    1
                } else {
                    catch_up(cpu, track, skid, registers.is_some())
                };
            counter.arm(env.hardware, track.left);
            let number = counter.number;
            self.bank.acknowledge(env.hardware, number);
            if overflows != 0 {
                self.deliver(env, cpu, position, overflows, stretch, registers);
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
            let stretch = core::mem::replace(&mut track.stretch, track.next_stretch);
            track.left = track.period << (track.stretch & 15);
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
        let Some(results) = cpu.results.get(usize::from(track.event)) else {
            return;
        };
        let weight = u64::from(overflows) << (stretch & 15);
        let task = cpu.task.load(Relaxed);
        if let Some(callback) = track.callback {
            let (event, cpu) = (track.event.into(), cpu.index.into());
            callback(&Overflow {
                event,
                cpu,
                task: Task::from_raw(task),
                periods: weight,
                registers: registers.copied(),
            });
        } else {
            let (ring, interrupts_off) = registers.map_or((0, true), |registers| {
                (registers.ring(), registers.interrupts_off())
            });
            let sample = Sample {
                stack: 0,
                task,
                time: (env.hardware.ticks() >> Sample::TIME_SHIFT) as u32,
                overflows,
                cpu_and_stretch: Sample::pack_cpu(0, stretch),
                context: Sample::pack_context(track.event, ring, interrupts_off),
            };
            results.weight.add(weight);
            let queued = entry::push_sample(&cpu.ring, &sample, |out| match registers {
                Some(registers) => walk::capture(env, registers, track.depth, out),
                None => walk::address_only(overflow_within_hook(), out),
            });
            if !queued {
                results.lost_ring_full.add(weight);
            }
            if track.adaptive && cpu.ring.used() > cpu.ring.capacity() / 2 {
                self.relieve_line(cpu);
            }
        }
    }

    /// Counts an interrupt that brought an overflow, from the clock's reading when it `began`.
    #[inline]
    pub(super) fn count_interrupt<K, H: Hardware>(
        &mut self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        registers: &Registers,
        began: u64,
    ) {
        let address = registers.instruction_pointer;
        self.storm.moved |= address ^ core::mem::replace(&mut self.storm.last_address, address);
        let statistics = &cpu.statistics;
        statistics.sampling_nmis.add(1);
        statistics
            .nmi_ticks
            .add(env.hardware.ticks().wrapping_sub(began));
        if statistics.sampling_nmis.get().is_multiple_of(REVIEW_NMIS) {
            self.review(env, cpu, began);
        }
    }

    /// Doubles the adaptive periods as the ring fills, the sooner the fuller it is.
    #[cold]
    fn relieve_line(&mut self, cpu: &Cpu) {
        let (used, capacity) = (cpu.ring.used(), cpu.ring.capacity());
        let step = if used > capacity / 4 * 3 { 4 } else { 1 };
        self.storm.pressure = self.storm.pressure.saturating_add(step);
        if self.storm.pressure >= PRESSURE_SAMPLES {
            self.storm.pressure = 0;
            for track in self.tracks.iter_mut().filter(|track| track.adaptive) {
                track.next_stretch = track.next_stretch.saturating_add(1).min(track.max_stretch);
            }
        }
    }

    /// Throttles a storm, or takes back a doubling that the line no longer needs.
    #[cold]
    fn review<K, H: Hardware>(&mut self, env: &Env<'_, K, H>, cpu: &Cpu, now: u64) {
        let storm = &mut self.storm;
        let elapsed = now.wrapping_sub(core::mem::replace(&mut storm.reviewed_at, now));
        let nmi_ticks = cpu.statistics.nmi_ticks.get();
        let handling = nmi_ticks.wrapping_sub(core::mem::replace(&mut storm.nmi_ticks, nmi_ticks));
        // Under emulation the clock measures the host, and a timer's rate was chosen knowingly.
        let is_timed = !self.emulated && self.tick_nanoseconds == 0;
        let too_fast = is_timed
            && (elapsed < env.shared.clock.milliseconds(STORM_MS) || handling > elapsed / 4);
        let stuck = core::mem::take(&mut storm.moved) == 0;
        let tiny = if self.emulated {
            TINY_EMULATED_PERIOD
        } else {
            TINY_PERIOD
        };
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
        }
    }
}

/// For a counter that ran well past its overflow: sets what is left of its period, and returns the
/// overflows to record, which is none if their NMI never came.
#[cold]
fn catch_up(cpu: &Cpu, track: &mut Track, skid: u64, in_nmi: bool) -> u16 {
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
    if let Some(results) = cpu.results.get(usize::from(track.event)) {
        let weight = overflows << (stretch & 15);
        results.weight.add(weight);
        results.lost_no_interrupt.add(weight);
    }
    0
}
