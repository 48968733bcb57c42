//! One event of a kernel's own measurement, and what to do with it.

use barepmc_events::Event;
use barepmc_wire::{self as wire, CpuSet, Detail, Error, EventConfig, MAX_DEPTH, Mode};

use crate::{
    percpu::{Callback, Overflow},
    pmu::{PmuInfo, event_config},
    setup::at_most,
};

/// The call-chain depth of a sampling probe that names none.
const DEFAULT_DEPTH: u8 = 64;

/// One event, and what to do with it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Probe<'a> {
    /// `None` is the best profile that the CPU can give.
    event: Option<Event>,
    mode: Mode,
    period: Option<u64>,
    depth: u8,
    cpus: &'a [usize],
    per_task: bool,
    pub(crate) callback: Option<Callback>,
}

impl<'a> Probe<'a> {
    /// Counts `event`. If counters are too few, counted events take turns and are estimated.
    pub const fn count(event: Event) -> Self {
        Self {
            event: Some(event),
            mode: Mode::Count,
            period: event.sample_period(),
            depth: 0,
            cpus: &[],
            per_task: false,
            callback: None,
        }
    }

    /// Samples `event`, with call chains, at one random point in each period. Unless the event has
    /// a period, that is 65,536 events, or more when the line cannot keep up.
    pub const fn sample(event: Event) -> Self {
        Self {
            mode: Mode::SampleAtRandom,
            depth: DEFAULT_DEPTH,
            ..Self::count(event)
        }
    }

    /// Samples cycles, or time where there is no PMU.
    pub const fn profile() -> Self {
        Self {
            event: None,
            ..Self::sample(Event::CYCLES)
        }
    }

    /// Calls `function` once in each period of `event`. It runs in the NMI with the counters
    /// paused.
    ///
    /// # Safety
    ///
    /// `function` may interrupt any instruction of the kernel, even within a critical section. It
    /// must not lock, fault, panic, touch FPU state or call the profiler, and may share data only
    /// through atomics.
    pub const unsafe fn call(event: Event, function: fn(&Overflow)) -> Self {
        Self {
            mode: Mode::Call,
            callback: Some(function),
            ..Self::count(event)
        }
    }

    /// Fixes the period, in events or, for time, in nanoseconds. It overrides the event's own.
    pub const fn period(mut self, period: u64) -> Self {
        self.period = Some(period);
        self
    }

    /// Samples the last event of each period, and not a random one. A loop that keeps step with
    /// the period then gives a wrong profile. Calls are always spaced so.
    pub const fn exact_period(mut self) -> Self {
        self.mode = match self.mode {
            Mode::SampleAtRandom => Mode::Sample,
            Mode::SampleInDetail(_) => Mode::SampleInDetail(Detail::NOT_RANDOM),
            mode => mode,
        };
        self
    }

    /// Keeps at most this many callers with each sample, up to 128. With 0 the profile is flat.
    pub const fn depth(self, depth: u8) -> Self {
        let depth = at_most(depth as usize, MAX_DEPTH) as u8;
        Self { depth, ..self }
    }

    /// For code without frame pointers: takes this many bytes from the top of the stack, up to 4,096,
    /// for the host to unwind. It replaces [`Probe::depth`], and costs more in the NMI and on the line.
    pub const fn copy_stack(self, bytes: usize) -> Self {
        let depth = EventConfig::depth_to_copy(bytes);
        Self { depth, ..self }
    }

    /// Has each sample name the instruction that caused its event, or the one that ran next, as perf's
    /// `:p` does. This and the next three methods need [`Setup::detail`](crate::Setup::detail), and a probe
    /// that samples at random. Where the CPU cannot give the detail, the start is refused with the reason.
    ///
    /// A portable event becomes its nearest relative that the CPU can sample so, and misses have a shorter
    /// default period.
    pub const fn precise(self) -> Self {
        self.with_detail(Detail::PRECISE)
    }

    /// Has each sample name the instruction that caused its event and no other, as perf's `:pp` does.
    pub const fn exact(self) -> Self {
        self.with_detail(Detail::EXACT)
    }

    /// As [`Probe::exact`], and with the address of the data, where it came from and how long that took.
    pub const fn data(self) -> Self {
        self.exact().with_detail(Detail::DATA)
    }

    /// Has each sample hold the last 4 to 32 branches that were taken.
    pub const fn branches(self) -> Self {
        self.with_detail(Detail::BRANCHES)
    }

    const fn with_detail(mut self, detail: Detail) -> Self {
        let so_far = match self.mode.is_random() {
            true => self.mode.detail(),
            false => Detail::NOT_RANDOM,
        };
        self.mode = Mode::SampleInDetail(so_far.with(detail));
        self
    }

    /// Measures on these CPUs only, which must be among the first 256. An empty list means all.
    pub const fn on_cpus(self, cpus: &'a [usize]) -> Self {
        Self { cpus, ..self }
    }

    /// Also counts for each selected task, and samples only in those.
    pub const fn per_task(mut self) -> Self {
        self.per_task = true;
        self
    }

    /// The probe as a host would ask for it.
    #[inline(never)] // Its caller would otherwise move each field by itself.
    pub(crate) fn config(&self, info: &PmuInfo, position: u8) -> Result<EventConfig, Error> {
        let best = info.scheme.map_or(Event::TIME, |_| Event::CYCLES);
        let event = self.event.unwrap_or(best);
        let mut config = event_config(&event, info, position)?;
        if !self.cpus.is_empty() {
            let cpu = CpuSet::LIMIT as u16;
            config.cpus = CpuSet::of(self.cpus.iter().copied()).ok_or(Error::NoSuchCpu { cpu })?;
        }
        config.name = wire::truncated(event.name());
        config.mode = self.mode;
        // A period of 0 or of over 32 bits stays out of range, so that the plan's check refuses it.
        let clamp = |period: u64| period.clamp(1, u32::MAX.into()) as u32;
        config.period = self.period.map_or(0, clamp);
        config.adaptive = self.period.is_none() && self.mode.is_sampled();
        config.depth = self.depth;
        config.per_task = self.per_task;
        Ok(config)
    }
}
