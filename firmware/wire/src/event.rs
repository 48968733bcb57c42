//! One event of a measurement, as the host asks for it and as the kernel then describes it.

use serde::{Deserialize, Serialize};

use crate::{CoreKind, Detail, MAX_COPIED_BYTES, MAX_DEPTH, Name};

/// What to measure, where and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventConfig {
    /// The name for reports. When empty, the host makes one from `code` and `select`.
    pub name: Name,
    /// Which event.
    pub code: Code,
    /// The select register without its ring, interrupt and enable bits. For a portable event,
    /// only the modifier bits to add.
    pub select: u64,
    /// An auxiliary MSR's address, or 0 for none.
    pub extra_msr: u32,
    /// That MSR's value.
    pub extra_value: u64,
    /// The counters that may be used, numbered as in [`Cpu::counters`](crate::Cpu::counters).
    pub counters: u64,
    /// The kind of core that `select` is meant for. Other cores leave the event out.
    pub core: CoreKind,
    /// The CPUs to measure on.
    pub cpus: CpuSet,
    /// Whether ring 0 counts.
    pub kernel: bool,
    /// Whether rings 1 to 3 count.
    pub user: bool,
    /// Counting or sampling.
    pub mode: Mode,
    /// Events, or nanoseconds, between samples. In a request 0 picks the default.
    pub period: u32,
    /// Whether the kernel may stretch the period to what the line can carry.
    pub adaptive: bool,
    /// The most return addresses to keep with a sample. 0 keeps the interrupted address alone.
    /// One from [`EventConfig::depth_to_copy`] asks for a copy of the stack instead.
    pub depth: u8,
    /// Whether the event is also counted for each selected task, and sampled only in those.
    pub per_task: bool,
}

impl EventConfig {
    /// The unit in which a copy of the stack is asked for, in bytes.
    const COPY_UNIT: usize = 64;

    /// The `depth` that copies `bytes` of the stack, rounded up to a unit and kept within the limit.
    pub const fn depth_to_copy(bytes: usize) -> u8 {
        let bytes = if bytes > MAX_COPIED_BYTES {
            MAX_COPIED_BYTES
        } else {
            bytes
        };
        (MAX_DEPTH + 1 + bytes.saturating_sub(1) / Self::COPY_UNIT) as u8
    }

    /// The bytes of the stack that `depth` asks for, or 0 if it asks for a walk.
    #[inline]
    pub const fn bytes_to_copy(depth: u8) -> usize {
        (depth as usize).saturating_sub(MAX_DEPTH) * Self::COPY_UNIT
    }

    /// Counts `code` on every CPU, in all rings, on any counter.
    pub const fn new(code: Code) -> Self {
        Self {
            name: Name::new(),
            code,
            select: 0,
            extra_msr: 0,
            extra_value: 0,
            counters: u64::MAX,
            core: CoreKind::Uniform,
            cpus: CpuSet::ALL,
            kernel: true,
            user: true,
            mode: Mode::Count,
            period: 0,
            adaptive: false,
            depth: 0,
            per_task: false,
        }
    }
}

/// How an event is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Code {
    /// Elapsed time, sampled by a timer. It must be its measurement's only event.
    Time,
    /// The id of a portable event, which each CPU resolves for itself.
    Portable(u8),
    /// The value in [`EventConfig::select`].
    Raw,
}

/// What is done with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Mode {
    /// It is counted, sharing counters with other events if they are too few.
    Count,
    /// It is counted, and the last event of each period gives a sample.
    Sample,
    /// It is counted, and each period calls a function in the kernel.
    Call,
    /// It is counted, and one event of each period, drawn at random, gives a sample.
    SampleAtRandom,
    /// As [`Mode::SampleAtRandom`], with more in each sample.
    SampleInDetail(Detail),
}

impl Mode {
    /// Whether it gives samples.
    pub const fn is_sampled(self) -> bool {
        matches!(self, Self::Sample) || self.is_random()
    }

    /// Whether it gives samples at random points of their periods.
    pub const fn is_random(self) -> bool {
        matches!(self, Self::SampleAtRandom | Self::SampleInDetail(_))
    }

    /// What its samples hold beyond their call chains.
    pub const fn detail(self) -> Detail {
        match self {
            Self::SampleInDetail(detail) => detail,
            _ => Detail::NONE,
        }
    }
}

/// Every CPU, or a choice among the first [`CpuSet::LIMIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuSet(pub(crate) [u8; 32]);

impl CpuSet {
    /// Every CPU. Encoded as the empty choice.
    pub const ALL: Self = Self([0; 32]);
    /// The first CPU that cannot be chosen singly.
    pub const LIMIT: usize = 256;

    /// The chosen CPUs, or `None` if there are none or one is past [`CpuSet::LIMIT`].
    pub fn of(cpus: impl IntoIterator<Item = usize>) -> Option<Self> {
        let mut set = Self::ALL;
        for cpu in cpus {
            *set.0.get_mut(cpu / 8)? |= 1 << (cpu % 8);
        }
        (!set.is_all()).then_some(set)
    }

    /// Whether `cpu` was chosen singly.
    pub fn names(&self, cpu: usize) -> bool {
        self.0
            .get(cpu / 8)
            .is_some_and(|bits| bits >> (cpu % 8) & 1 != 0)
    }

    /// Whether `cpu` is in the set.
    pub fn contains(&self, cpu: usize) -> bool {
        self.names(cpu) || self.is_all()
    }

    // `==` would link `memcmp`, for which a kernel may have no other use.
    fn is_all(&self) -> bool {
        self.0.iter().all(|&bits| bits == 0)
    }
}
