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

/// A load or a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataAccess {
    /// The linear address.
    pub address: u64,
    /// The physical address, if it is known.
    pub physical: Option<u64>,
    /// The size in bytes, a power of two.
    pub size: u8,
    /// Whether the instruction was locked.
    pub is_locked: bool,
    /// How the caches served it.
    pub served: Served,
}

impl DataAccess {
    /// An access to four bytes that hits the TLB and finds its line in `level`.
    pub fn new(address: u64, level: Level) -> Self {
        let missed_tlb = false;
        Self {
            address,
            physical: None,
            size: 4,
            is_locked: false,
            served: Served { level, missed_tlb },
        }
    }
}

/// The kinds of branch that MSR_LBR_SELECT tells apart, each with the number of its bit there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BranchKind {
    /// A conditional jump.
    Conditional = 2,
    /// A near call to a fixed address.
    Call = 3,
    /// A near call through a register or memory.
    IndirectCall = 4,
    /// A near return.
    Return = 5,
    /// A near jump through a register or memory.
    IndirectJump = 6,
    /// A near jump to a fixed address.
    Jump = 7,
    /// A far transfer, a system call, an interrupt, an exception, or the return from one. No
    /// counter counts it as a branch.
    Far = 8,
}

/// What became of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BranchOutcome {
    /// Its kind.
    pub kind: BranchKind,
    /// Whether it was taken.
    pub is_taken: bool,
    /// Whether its direction or target was mispredicted.
    pub is_mispredicted: bool,
}

impl BranchOutcome {
    /// A branch that was taken, as predicted.
    pub fn taken(kind: BranchKind) -> Self {
        Self {
            kind,
            is_taken: true,
            is_mispredicted: false,
        }
    }
}

/// An instruction that has run to its end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operation {
    /// Its address.
    pub address: u64,
    /// The address of the instruction that runs next.
    pub next: u64,
    /// RFLAGS afterwards.
    pub flags: u64,
    /// The general registers afterwards, in the order of their numbers: RAX, RCX, RDX, RBX, RSP...
    pub registers: [u64; 16],
    /// What it read.
    pub load: Option<DataAccess>,
    /// What it wrote.
    pub store: Option<DataAccess>,
    /// What became of it, if it is a branch.
    pub branch: Option<BranchOutcome>,
}

impl Operation {
    /// An instruction that touches no memory and is no branch.
    pub fn new(address: u64, next: u64) -> Self {
        Self {
            address,
            next,
            ..Self::default()
        }
    }
}

/// The memory in which the debug store lies, by linear address.
pub trait Memory {
    /// Reads eight bytes, if they are mapped.
    fn read(&mut self, address: u64) -> Option<u64>;

    /// Writes `bytes`, if they are mapped.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()>;
}
