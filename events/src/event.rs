//! An event as the driver takes it.

use crate::{CoreKind, Pmu, Portable, select};

/// What an [`Event`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// Ticks of a timer, which needs no PMU.
    Time,
    /// An event whose encoding is chosen on each CPU.
    Portable(Portable),
    /// Whatever the select value encodes.
    Raw,
}

/// What to count, in which rings, and how often to sample it.
///
/// ```
/// use barepmc_events::{Event, Pmu};
///
/// const MISSES: Event = Event::DC_MISSES.kernel_only().period(10_007);
/// assert_eq!(MISSES.select_on(Pmu::K7), Some(0x41));
/// assert_eq!(MISSES.select_on(Pmu::Nehalem), Some(0x151));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// What to count.
    pub(crate) code: Code,
    /// For [`Code::Raw`] the whole [select value](select), otherwise only modifiers to add to it.
    pub(crate) select: u64,
    /// Whether to count in ring 0.
    pub(crate) kernel: bool,
    /// Whether to count in rings 1 to 3.
    pub(crate) user: bool,
    /// Events between samples. `None` leaves it to the driver.
    pub(crate) period: Option<u64>,
    /// The counters it may use, further limited by [`Pmu::counters_for`]. All ones if free.
    pub(crate) counters: u64,
    /// An auxiliary MSR and the value that the event needs in it.
    pub(crate) extra: Option<(u32, u64)>,
    /// The kind of core to count on. [`CoreKind::Uniform`] means any.
    pub(crate) core: CoreKind,
    /// The name for reports. It may be empty.
    pub(crate) name: &'static str,
    /// The PMU whose table the event came from. See [`fits`](Self::fits).
    pub(crate) pmu: Option<Pmu>,
    /// The set of further PMUs on which the encoding means the same.
    pub(crate) relatives: u64,
}

impl Event {
    /// Timer ticks, for sampling without a PMU.
    pub const TIME: Self = Self::new(Code::Time).named("time");
    /// See [`Portable::Cycles`].
    pub const CYCLES: Self = Self::portable(Portable::Cycles);
    /// See [`Portable::Instructions`].
    pub const INSTRUCTIONS: Self = Self::portable(Portable::Instructions);
    /// See [`Portable::RefCycles`].
    pub const REF_CYCLES: Self = Self::portable(Portable::RefCycles);
    /// See [`Portable::CacheReferences`].
    pub const CACHE_REFERENCES: Self = Self::portable(Portable::CacheReferences);
    /// See [`Portable::CacheMisses`].
    pub const CACHE_MISSES: Self = Self::portable(Portable::CacheMisses);
    /// See [`Portable::Branches`].
    pub const BRANCHES: Self = Self::portable(Portable::Branches);
    /// See [`Portable::BranchMisses`].
    pub const BRANCH_MISSES: Self = Self::portable(Portable::BranchMisses);
    /// See [`Portable::DcMisses`].
    pub const DC_MISSES: Self = Self::portable(Portable::DcMisses);
    /// See [`Portable::IcMisses`].
    pub const IC_MISSES: Self = Self::portable(Portable::IcMisses);
    /// See [`Portable::ItlbMisses`].
    pub const ITLB_MISSES: Self = Self::portable(Portable::ItlbMisses);
    /// See [`Portable::DtlbMisses`].
    pub const DTLB_MISSES: Self = Self::portable(Portable::DtlbMisses);
    /// See [`Portable::Interrupts`].
    pub const INTERRUPTS: Self = Self::portable(Portable::Interrupts);

    /// An event without a name that counts in every ring, on any counter and any core.
    pub(crate) const fn new(code: Code) -> Self {
        Self {
            code,
            select: 0,
            kernel: true,
            user: true,
            period: None,
            counters: u64::MAX,
            extra: None,
            core: CoreKind::Uniform,
            name: "",
            pmu: None,
            relatives: 0,
        }
    }

    /// A portable event, under its own name.
    pub const fn portable(event: Portable) -> Self {
        Self::new(Code::Portable(event)).named(event.name())
    }

    /// The event with this select value. Ring, interrupt and enable bits in it are ignored.
    pub const fn raw(select: u64) -> Self {
        Self {
            select: select & !select::CONTROL,
            ..Self::new(Code::Raw)
        }
    }

    /// Counts in ring 0 alone.
    #[must_use]
    pub const fn kernel_only(self) -> Self {
        Self {
            kernel: true,
            user: false,
            ..self
        }
    }

    /// Counts in rings 1 to 3 alone.
    #[must_use]
    pub const fn user_only(self) -> Self {
        Self {
            kernel: false,
            user: true,
            ..self
        }
    }

    /// Samples once in this many events.
    #[must_use]
    pub const fn period(self, events: u64) -> Self {
        Self {
            period: Some(events),
            ..self
        }
    }

    /// Insists on one counter: `i` for general counter `i`, `32 + j` for fixed counter `j`.
    #[must_use]
    pub const fn on_counter(self, bit: u8) -> Self {
        self.on_counters(if bit < 64 { 1 << bit } else { 0 })
    }

    /// Keeps to those of the event's counters that are in this set.
    #[must_use]
    pub const fn on_counters(self, counters: u64) -> Self {
        Self {
            counters: self.counters & counters,
            ..self
        }
    }

    /// Sets an auxiliary MSR, such as an offcore-response filter, while the event counts.
    #[must_use]
    pub const fn extra(self, msr: u32, value: u64) -> Self {
        Self {
            extra: Some((msr, value)),
            ..self
        }
    }

    /// Gives the event its name in reports.
    #[must_use]
    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Counts only on this kind of core of a hybrid CPU.
    #[must_use]
    pub const fn on_core(self, core: CoreKind) -> Self {
        Self { core, ..self }
    }

    /// Counts the times that the condition becomes true, instead of the cycles that it holds.
    #[must_use]
    pub const fn edge(self) -> Self {
        Self {
            select: self.select | select::EDGE,
            ..self
        }
    }

    /// Counts the cycles that stay below the [`threshold`](Self::threshold).
    #[must_use]
    pub const fn invert(self) -> Self {
        Self {
            select: self.select | select::INVERT,
            ..self
        }
    }

    /// Counts the cycles with at least this many events.
    #[must_use]
    pub const fn threshold(self, events: u8) -> Self {
        Self {
            select: self.select & !select::THRESHOLD | (events as u64) << 24,
            ..self
        }
    }

    /// The name for reports. It may be empty.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it counts in ring 0.
    pub const fn counts_kernel(&self) -> bool {
        self.kernel
    }

    /// Whether it counts in rings 1 to 3.
    pub const fn counts_user(&self) -> bool {
        self.user
    }

    /// The events between samples. `None` leaves it to the driver.
    pub const fn sample_period(&self) -> Option<u64> {
        self.period
    }

    /// An auxiliary MSR, and the value that the event needs in it.
    pub const fn extra_msr(&self) -> Option<(u32, u64)> {
        self.extra
    }

    /// The kind of core to count on. [`CoreKind::Uniform`] means any.
    pub const fn core(&self) -> CoreKind {
        self.core
    }

    /// Whether the encoding means on `pmu` what it meant in the table that it came from.
    pub const fn fits(&self, pmu: Pmu) -> bool {
        match self.pmu {
            Some(own) => own as u8 == pmu as u8 || self.relatives & pmu.bit() != 0,
            None => true,
        }
    }

    /// The [select value](select) on `pmu`, or `None` if no counter there can stand for this event.
    pub const fn select_on(&self, pmu: Pmu) -> Option<u64> {
        match self.code {
            Code::Raw if self.fits(pmu) => Some(self.select),
            Code::Portable(event) => match pmu.portable(event) {
                Some(select) => Some(select | self.select),
                None => None,
            },
            Code::Raw | Code::Time => None,
        }
    }

    /// The counters that can count this event on `pmu`, if the CPU has them: bit `i` for general
    /// counter `i`, and bit `32 + j` for fixed counter `j`.
    pub const fn counters_on(&self, pmu: Pmu) -> u64 {
        match self.select_on(pmu) {
            Some(select) => self.counters & pmu.counters_for(select) & pmu.counters(),
            None => 0,
        }
    }
}
