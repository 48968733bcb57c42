//! What one instruction did, as far as precise sampling can tell.

/// Where a load or a store found its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// The level 1 data cache.
    L1,
    /// The level 2 cache, which is the last level.
    L2,
    /// The cache of another core, which had modified the line.
    OtherCore,
    /// Memory.
    Memory,
}

impl Level {
    /// The cycles that a load from this level is said to take.
    pub const fn latency(self) -> u16 {
        match self {
            Self::L1 => 4,
            Self::L2 => 12,
            Self::OtherCore => 70,
            Self::Memory => 200,
        }
    }
}

/// How the caches served a load or a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Where the line was.
    pub level: Level,
    /// Whether the data TLB lacked the page.
    pub missed_tlb: bool,
}
