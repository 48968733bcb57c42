//! What an event that is sampled precisely consists of.

use barepmc_events::Portable;

/// The operations that are an event. IBS and load latency report others too, which software discards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventKind {
    Cycles,
    Instructions,
    Branches,
    TakenBranches,
    BranchMisses,
    Loads,
    Stores,
    LoadsAndStores,
    L1Misses,
    /// Misses in the cache that [`Portable::CacheMisses`] means: Intel's last, and AMD's second.
    CacheMisses,
    TlbMisses,
    /// Some loads, or some other instructions, which only the event's code describes.
    SomeLoads,
    Other,
}

impl EventKind {
    pub(super) fn of(event: Portable) -> Option<Self> {
        Some(match event {
            Portable::Cycles => Self::Cycles,
            Portable::Instructions => Self::Instructions,
            Portable::Branches => Self::Branches,
            Portable::BranchMisses => Self::BranchMisses,
            Portable::DcMisses => Self::L1Misses,
            Portable::CacheMisses => Self::CacheMisses,
            Portable::DtlbMisses => Self::TlbMisses,
            _ => return None,
        })
    }

    /// Whether it may be hundreds of times rarer than instructions.
    pub(crate) fn is_rare(self) -> bool {
        use EventKind::*;
        matches!(
            self,
            BranchMisses | L1Misses | CacheMisses | TlbMisses | SomeLoads | Other
        )
    }
}
