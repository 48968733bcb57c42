//! Named regions: what the running measurement counts between two points.
//!
//! Each end of a region freezes the counters and reads them. The few instructions between the thaw and
//! the next freeze are the driver's but are counted, so their cost is measured once and taken off. The
//! functions at the two ends are never inlined, so that they cost the same in every region.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_wire::{self as wire, MAX_EVENTS, RegionName};

use super::handle::Profiler;
use crate::{
    hw::Hardware,
    kernel::Kernel,
    percpu::{Cpu, CpuState, System, ThisCpu},
    support::{least_counts, pinned},
};

/// The tries that find a cost. They are themselves counted in the CPU's totals, so they are few.
const TRIES: usize = 2;

/// Stands for an empty name that is to be logged.
const UNNAMED: &str = "(unnamed)";

/// Where a region began.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RegionStart {
    /// `None` with no measurement, which then costs one store.
    mark: Option<Mark>,
}

/// The counts at a region's start, and where they were read.
#[derive(Clone, Debug)]
struct Mark {
    totals: [u64; MAX_EVENTS],
    /// Bit i is set if event i has a total.
    known: u16,
    /// Bit i is set if that total is the task's own.
    of_task: u16,
    ticks: u64,
    /// The measurement's identity. A region that outlasts its measurement has no counts.
    measurement: u64,
    cpu: u16,
    task: u32,
    /// When the task's turn on the CPU began.
    turn: u64,
    /// The starts and ends of regions on the CPU so far, which tell how many are nested in this one.
    marks: u32,
}

/// What one pass through a region counted, less the cost of measuring.
#[derive(Clone, Debug, Default)]
pub struct RegionCounts {
    /// The counts, and which are known.
    found: Option<([u64; MAX_EVENTS], u16)>,
}

impl RegionCounts {
    /// The count of the probe at this position. `None` if nothing was being measured, if events were
    /// taking turns, if the probe samples per task, or if the region moved to another CPU and the probe
    /// is not per task.
    pub fn get(&self, event: usize) -> Option<u64> {
        let (counts, known) = self.found.as_ref()?;
        (counts.get(event).copied()).filter(|_| known >> event & 1 != 0)
    }
}

impl Mark {
    fn take(into: &mut Option<Self>, hardware: &impl Hardware, cpu: &Cpu, state: &mut CpuState) {
        state.settle(hardware);
        state.marks = state.marks.wrapping_add(1);
        let mark = into.insert(Self {
            totals: [0; _],
            known: 0,
            of_task: 0,
            ticks: hardware.ticks(),
            measurement: state.measurement,
            cpu: cpu.index,
            task: cpu.task.load(Relaxed),
            turn: state.turn_began,
            marks: state.marks,
        });
        for event in &state.events {
            let index = usize::from(event.index) % MAX_EVENTS;
            if let Some((total, of_task)) = state.exact_total(event) {
                mark.totals[index] = total;
                mark.known |= 1 << index;
                mark.of_task |= u16::from(of_task) << index;
            }
        }
    }

    /// The events since this mark, given the present total and whether that is the task's own.
    fn count_to(&self, cpu: &Cpu, event: usize, (total, of_task): (u64, bool)) -> Option<u64> {
        let same_owner = match of_task {
            true => self.task == cpu.task.load(Relaxed),
            false => self.cpu == cpu.index,
        };
        let is_alike = self.known >> event & 1 != 0 && (self.of_task >> event & 1 != 0) == of_task;
        (same_owner && is_alike).then(|| total.wrapping_sub(self.totals[event % MAX_EVENTS]))
    }

    /// Ends the region that began here.
    fn end<K: Kernel, H: Hardware>(
        &self,
        this: &ThisCpu<K, H>,
        state: &mut CpuState,
        name: &[u8],
        into: &mut RegionCounts,
    ) {
        let (hardware, cpu) = (this.hardware, this.cpu);
        state.settle(hardware);
        state.marks = state.marks.wrapping_add(1);
        let ended = hardware.ticks();
        let nested = match (self.cpu, self.turn) == (cpu.index, state.turn_began) {
            true => state.marks.wrapping_sub(self.marks) / 2,
            false => 0,
        };
        let name: RegionName = wire::fitted(name);
        let digest = wire::name_digest(name.as_bytes());
        let (counts, known) = into.found.insert(([0; _], 0));
        for event in &state.events {
            let index = usize::from(event.index) % MAX_EVENTS;
            let [own, each_nested] = event.region_costs.map(u64::from);
            let cost = own.saturating_add(each_nested.saturating_mul(nested.into()));
            let value = (state.exact_total(event))
                .and_then(|now| self.count_to(cpu, index, now))
                .map(|count| count.saturating_sub(cost));
            counts[index] = value.unwrap_or(0);
            *known |= u16::from(value.is_some()) << index;
            if !name.is_empty() && !this.registry.sum_pass(&**this, digest, event.index, value) {
                let pass = wire::Region {
                    name: name.clone(),
                    cpu: cpu.index,
                    event: event.index,
                    ended,
                    ticks: ended.saturating_sub(self.ticks),
                    value,
                };
                cpu.log(&wire::Record::Region(pass));
            }
        }
    }
}

impl<K: Kernel, H: Hardware> Profiler<K, H> {
    /// Runs `work`, and logs under `name` what the running measurement counted meanwhile, less the
    /// cost of measuring. Regions may nest. With no measurement it only runs `work`.
    ///
    /// Passes with one name are summed, so there may be any number of them. A name of over 128 bytes
    /// has its middle replaced by a hash, and an empty one is logged as `(unnamed)`.
    #[inline(always)]
    pub fn region<R>(&self, name: &str, work: impl FnOnce() -> R) -> R {
        self.around(if name.is_empty() { UNNAMED } else { name }, work)
    }

    #[inline(always)]
    fn around<R>(&self, name: &str, work: impl FnOnce() -> R) -> R {
        let mut start = RegionStart::default();
        self.begin_region(&mut start);
        let result = pinned(work);
        self.end_region(&start, name);
        result
    }

    /// Begins a region that is not a closure, or whose counts the kernel wants.
    /// It fills `start` in place, since a copy of it would fall within the region.
    #[inline(always)]
    pub fn begin_region(&self, start: &mut RegionStart) {
        start.mark = None;
        if self.on_cpu().is_some_and(|(_, cpu)| !cpu.mailbox.is_idle()) {
            self.begin_measured_region(start);
        }
    }

    /// Ends a region and logs it as [`Profiler::region`] does. With an empty name it only gives the
    /// counts, and logs nothing.
    #[inline(always)]
    pub fn end_region(&self, start: &RegionStart, name: &str) -> RegionCounts {
        self.end_region_for_c(start, name.as_bytes())
    }

    /// As [`Profiler::end_region`], with a name that need not be UTF-8.
    #[doc(hidden)]
    #[inline(always)]
    pub fn end_region_for_c(&self, start: &RegionStart, name: &[u8]) -> RegionCounts {
        let mut counts = RegionCounts::default();
        if let Some(mark) = &start.mark {
            self.end_measured_region(mark, name, &mut counts);
        }
        counts
    }

    #[inline(never)]
    fn begin_measured_region(&self, start: &mut RegionStart) {
        let Some(system) = self.system() else { return };
        if let Some(cpu) = (system.this_cpu()).filter(|cpu| !cpu.regions_calibrated.load(Relaxed)) {
            self.calibrate(&system, cpu);
        }
        system.with_state(|this, state| {
            if let Some(state) = state {
                Mark::take(&mut start.mark, this.hardware, this.cpu, state);
            }
        });
    }

    #[inline(never)]
    fn end_measured_region(&self, mark: &Mark, name: &[u8], counts: &mut RegionCounts) {
        let Some(system) = self.system() else { return };
        system.with_state(|this, state| {
            if let Some(state) = state.filter(|state| state.measurement == mark.measurement) {
                mark.end(this, state, name, counts);
            }
        });
    }

    /// Finds what measuring costs on this CPU: first an empty region, and then one within another.
    #[cold]
    fn calibrate(&self, system: &System<K, H>, cpu: &Cpu) {
        cpu.regions_calibrated.store(true, Relaxed);
        let kinds: [fn(&Self) -> RegionCounts; 2] =
            [Self::count_region::<false>, Self::count_region::<true>];
        for (kind, count) in kinds.into_iter().enumerate() {
            let least: [u64; MAX_EVENTS] = least_counts(TRIES, || {
                let counts = count(self);
                core::array::from_fn(|event| counts.get(event).unwrap_or(u64::MAX))
            });
            system.with_state(|now_on, state| {
                let Some(state) = state.filter(|_| now_on.cpu.index == cpu.index) else {
                    return cpu.regions_calibrated.store(false, Relaxed);
                };
                for event in &mut state.events {
                    // A second calibration measures what the first has left.
                    let more = least[usize::from(event.index) % MAX_EVENTS].try_into();
                    let cost = &mut event.region_costs[kind % 2];
                    *cost = cost.saturating_add(more.unwrap_or(u32::MAX));
                }
            });
        }
    }

    fn count_region<const NESTED: bool>(&self) -> RegionCounts {
        let mut start = RegionStart::default();
        self.begin_region(&mut start);
        pinned(|| {
            if NESTED {
                self.around("", || ())
            }
        });
        self.end_region(&start, "")
    }
}
