//! What a sample can hold beyond its call chain: the instruction that caused it, the data that this
//! instruction touched, and the last branches.

use serde::{Deserialize, Serialize};

/// What each sample of an event must hold. A driver that cannot give all of it refuses the event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Detail {
    /// One bit for each part.
    pub bits: u8,
}

impl Detail {
    /// Nothing more than the call chain.
    pub const NONE: Self = Self { bits: 0 };
    /// The instruction that caused the event, or the one that ran next. This is perf's `:p`.
    pub const PRECISE: Self = Self { bits: 1 };
    /// The instruction that caused the event, and no other. This is perf's `:pp`.
    pub const EXACT: Self = Self { bits: 1 << 1 }.with(Self::PRECISE);
    /// The address of the data, and its [`Access`].
    pub const DATA: Self = Self { bits: 1 << 2 };
    /// The last branches that were taken.
    pub const BRANCHES: Self = Self { bits: 1 << 3 };
    /// No part, but the mark of a kernel's own probe that asks for some without sampling at random.
    pub const NOT_RANDOM: Self = Self { bits: 1 << 7 };

    /// These parts and the `other` ones.
    pub const fn with(self, other: Self) -> Self {
        Self {
            bits: self.bits | other.bits,
        }
    }

    /// Whether it has all the `wanted` parts.
    pub const fn has(self, wanted: Self) -> bool {
        self.bits & wanted.bits == wanted.bits
    }
}

/// How an address stands to the instruction that caused a sample's event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// It is that instruction's.
    Start = 0,
    /// That instruction ends just before it.
    End = 1,
    /// It is that of the instruction that ran next, which may have been a branch's target.
    Next = 2,
}

/// Whether the processor foresaw a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prediction {
    /// The processor does not say.
    Unknown = 0,
    /// It did.
    Right = 1,
    /// It did not.
    Wrong = 2,
}

/// Where a load or a store found its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DataSource {
    /// The processor does not say.
    #[default]
    Unknown = 0,
    /// The first-level cache.
    L1 = 1,
    /// A line that an earlier miss was already fetching.
    FillBuffer = 2,
    /// The second-level cache.
    L2 = 3,
    /// The third-level cache.
    L3 = 4,
    /// Another core's cache, which had not modified the line or does not say.
    OtherCore = 5,
    /// Another core's cache, which had modified the line. Intel calls this HITM.
    OtherCoreModified = 6,
    /// This node's memory.
    Dram = 7,
    /// Another node's memory.
    RemoteDram = 8,
    /// A device, or memory that is not cached.
    Uncached = 9,
    /// Anywhere but the first-level cache. The processor does not say more.
    BeyondL1 = 10,
}

impl DataSource {
    /// All of them, in the order of their numbers.
    pub const ALL: [Self; 11] = [
        Self::Unknown,
        Self::L1,
        Self::FillBuffer,
        Self::L2,
        Self::L3,
        Self::OtherCore,
        Self::OtherCoreModified,
        Self::Dram,
        Self::RemoteDram,
        Self::Uncached,
        Self::BeyondL1,
    ];
}

/// One sampled load or store. An instruction that does both may have both flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access {
    /// Where it found its data.
    pub source: DataSource,
    /// Whether it read.
    pub is_load: bool,
    /// Whether it wrote.
    pub is_store: bool,
    /// Whether it was locked.
    pub is_locked: bool,
    /// Whether it missed the TLB.
    pub missed_tlb: bool,
    /// Whether its address lay in the stack on which the CPU was running.
    pub is_on_stack: bool,
    /// How many cycles it took, or 0 if that is not known.
    pub latency: u16,
}

impl Access {
    /// The address of a node of kind [`NodeKind::Access`](crate::NodeKind::Access).
    pub const fn pack(self) -> u32 {
        self.source as u32
            | (self.is_load as u32) << 4
            | (self.is_store as u32) << 5
            | (self.is_locked as u32) << 6
            | (self.missed_tlb as u32) << 7
            | (self.is_on_stack as u32) << 8
            | (self.latency as u32) << 12
    }

    /// The reverse of [`Access::pack`]. A source from a later driver reads as unknown.
    pub fn unpack(packed: u32) -> Self {
        let bit = |position: u32| packed >> position & 1 != 0;
        let source = DataSource::ALL.get(packed as usize & 0xF);
        Self {
            source: source.copied().unwrap_or_default(),
            is_load: bit(4),
            is_store: bit(5),
            is_locked: bit(6),
            missed_tlb: bit(7),
            is_on_stack: bit(8),
            latency: (packed >> 12) as u16,
        }
    }
}
