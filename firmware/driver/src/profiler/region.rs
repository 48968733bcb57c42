//! Named regions: what the running measurement counts between two points.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_wire::{self as wire, MAX_EVENTS, Record};

use super::Profiler;
use crate::{
    Hardware, Kernel,
    counters::pinned,
    cpu::{Cpu, Run},
};

/// A cost is the least of this many, since the first finds the caches cold. They are themselves
/// counted in the CPU's totals, so they are few.
const TRIES: usize = 2;

/// Where a region began.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RegionStart {
    totals: [u64; MAX_EVENTS],
    /// Bit i is set if event i has a total, and bit 16 + i if that is the task's own.
    known: u32,
    ticks: u64,
    measurement: u64,
    cpu: u16,
    task: u32,
    turn: u64,
    marks: u32,
}

/// What one pass through a region counted, less the cost of measuring.
#[derive(Clone, Debug, Default)]
pub struct RegionCounts {
    counts: [u64; MAX_EVENTS],
    known: u16,
}

impl RegionCounts {
    /// The count of the probe at this position. `None` if nothing was being measured, if events were
    /// taking turns, if the probe samples per task, or if the region moved to another CPU and the probe
    /// is not per task.
    pub fn get(&self, event: usize) -> Option<u64> {
        self.counts
            .get(event)
            .copied()
            .filter(|_| self.known >> event & 1 != 0)
    }
}

impl RegionStart {
    fn take(&mut self, hardware: &impl Hardware, cpu: &Cpu, run: &mut Run) {
        run.settle(hardware);
        run.marks = run.marks.wrapping_add(1);
        for track in &run.tracks {
            let event = usize::from(track.event) % MAX_EVENTS;
            if let Some((total, of_task)) = run.exact_total(track) {
                self.totals[event] = total;
                self.known |= (1 | u32::from(of_task) << 16) << event;
            }
        }
        (self.ticks, self.measurement, self.cpu) = (hardware.ticks(), run.measurement, cpu.index);
        (self.task, self.turn, self.marks) = (cpu.task.load(Relaxed), run.turn_began, run.marks);
    }

    /// The events from here to `end`.
    fn count_to(&self, end: &Self, event: usize) -> Option<u64> {
        let kind = |mark: &Self| mark.known >> event & 0x1_0001;
        let same_owner = match kind(self) {
            0 => false,
            1 => self.cpu == end.cpu,
            _ => self.task == end.task,
        };
        (same_owner && kind(self) == kind(end))
            .then(|| end.totals[event].wrapping_sub(self.totals[event]))
    }
}

impl<K: Kernel, H: Hardware> Profiler<K, H> {
    /// Runs `work`, and logs under `name` what the running measurement counted meanwhile, less the
    /// cost of measuring. Regions may nest. With no measurement it only runs `work`.
    #[inline(always)]
    pub fn region<R>(&self, name: &str, work: impl FnOnce() -> R) -> R {
        let mut start = RegionStart::default();
        self.begin_region(&mut start);
        let result = pinned(work);
        self.end_region(&start, name);
        result
    }

    /// Begins a region that is not a closure, or whose counts the kernel wants.
    /// It fills `start` in place, since a copy of it would fall within the region.
    #[inline(never)]
    pub fn begin_region(&self, start: &mut RegionStart) {
        (start.measurement, start.known) = (0, 0);
        if let Some(env) = self.env().filter(|_| self.is_measuring()) {
            self.calibrate_once();
            env.with_run(|cpu, run| {
                run.into_iter()
                    .for_each(|run| start.take(env.hardware, cpu, run))
            });
        }
    }

    /// Ends a region and logs it. Names are cut to 64 bytes, and an empty one is not logged.
    #[inline(never)]
    pub fn end_region(&self, start: &RegionStart, name: &str) -> RegionCounts {
        let mut counts = RegionCounts::default();
        let Some(env) = self.env().filter(|_| start.measurement != 0) else {
            return counts;
        };
        env.with_run(|cpu, run| {
            let Some(run) = run.filter(|run| run.measurement == start.measurement) else {
                return;
            };
            let mut end = RegionStart::default();
            end.take(env.hardware, cpu, run);
            let undisturbed = (start.cpu, start.turn) == (end.cpu, end.turn);
            let nested = if undisturbed {
                end.marks.wrapping_sub(start.marks) / 2
            } else {
                0
            };
            for track in &run.tracks {
                let event = usize::from(track.event) % MAX_EVENTS;
                let value = start.count_to(&end, event).map(|count| {
                    let [own, each_nested] = track.region_costs;
                    count
                        .saturating_sub(own)
                        .saturating_sub(each_nested.saturating_mul(nested.into()))
                });
                counts.counts[event] = value.unwrap_or(0);
                counts.known |= u16::from(value.is_some()) << event;
                if !name.is_empty() {
                    let (name, ticks) =
                        (wire::truncated(name), end.ticks.saturating_sub(start.ticks));
                    cpu.log(&Record::Region(wire::Region {
                        name,
                        cpu: cpu.index,
                        event: track.event,
                        ended: end.ticks,
                        ticks,
                        value,
                    }));
                }
            }
        });
        counts
    }

    /// Finds what measuring costs on this CPU: first an empty region, and then one within another.
    #[inline(never)]
    fn calibrate_once(&self) {
        let Some(env) = self.env() else { return };
        let Some(cpu) = env
            .this_cpu()
            .filter(|cpu| !cpu.regions_calibrated.load(Relaxed))
        else {
            return;
        };
        cpu.regions_calibrated.store(true, Relaxed);
        let costs = [
            Self::count_region::<false> as fn(&Self) -> RegionCounts,
            Self::count_region::<true>,
        ];
        for (kind, count) in costs.into_iter().enumerate() {
            let mut least = [u64::MAX; MAX_EVENTS];
            for _ in 0..TRIES {
                let cost = count(self);
                for (event, least) in least.iter_mut().enumerate() {
                    *least = cost.get(event).map_or(*least, |cost| cost.min(*least));
                }
            }
            env.with_run(
                |now_on, run| match run.filter(|_| now_on.index == cpu.index) {
                    Some(run) => {
                        for track in &mut run.tracks {
                            let cost = least[usize::from(track.event) % MAX_EVENTS];
                            // A second calibration measures what the first has left.
                            track.region_costs[kind % 2] += if cost == u64::MAX { 0 } else { cost };
                        }
                    }
                    None => cpu.regions_calibrated.store(false, Relaxed),
                },
            );
        }
    }

    #[inline(never)]
    fn count_region<const NESTED: bool>(&self) -> RegionCounts {
        let mut start = RegionStart::default();
        self.begin_region(&mut start);
        pinned(|| {
            if NESTED {
                self.region("", || ())
            }
        });
        self.end_region(&start, "")
    }
}
