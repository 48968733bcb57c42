//! Optional instrumentation, added to translated code once some CPU programs an event that needs it.
//!
//! The probes of counters are never removed, so a run flushes its translations at most once for each.
//! Those of precise sampling are [leased](super::lease).

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use crate::Event;

/// A set of probes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Probes(u16);

static WANTED: AtomicU16 = AtomicU16::new(0);
static LEASED: AtomicU16 = AtomicU16::new(0);
static INSTALLED: AtomicU16 = AtomicU16::new(0);

impl Probes {
    pub const BRANCHES: Self = Self(1);
    pub const FETCHES: Self = Self(2);
    pub const DATA: Self = Self(4);
    pub const INTERRUPT_FLAG: Self = Self(8);
    /// Notes each instruction that may be cut short. An SVM guest's code cannot be read instead.
    pub const STARTS: Self = Self(16);
    /// Notes the state before a branch, so that an overflow can be charged to the block that it ends.
    pub const REWIND: Self = Self(32);
    /// Has CPUs that share a thread take turns.
    pub const TURNS: Self = Self(64);
    /// Tells loads and stores apart by how they were served.
    pub const SOURCES: Self = Self(128);
    /// Lets the alarm stop a CPU between any two instructions.
    pub const STEPS: Self = Self(256);
    /// Follows branches by their true addresses, and far transfers too.
    pub const TRAIL: Self = Self(512);

    pub fn needed_for(event: Event) -> Self {
        use Event::*;
        match event {
            Instructions | Cycles | Interrupts => Self::default(),
            Branches | TakenBranches | BranchMisses | CallMisses => Self::BRANCHES,
            Loads | Stores | DataAccesses | DataMisses | DtlbMisses => Self::DATA,
            InstructionMisses | ItlbMisses => Self::FETCHES,
            L2Accesses | L2Misses => Self::DATA.with(Self::FETCHES),
            LoadL1Hits | LoadL1Misses | LoadTlbMisses | StoreTlbMisses => {
                Self::DATA.with(Self::SOURCES)
            }
            LoadL2Hits | LoadL2Misses | LoadsFromOtherCore | LoadsFromMemory => {
                Self::DATA.with(Self::FETCHES).with(Self::SOURCES)
            }
            MaskedCycles | MaskedSections => Self::INTERRUPT_FLAG,
        }
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn has_any(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The probes in all translated code.
    pub fn installed() -> Self {
        Self(INSTALLED.load(SeqCst))
    }

    /// Asks for these probes. QEMU adds them once every CPU has paused.
    pub fn request(self) {
        WANTED.fetch_or(self.0, SeqCst);
        if !Self::installed().has(self) {
            super::retranslate();
        }
    }

    /// Asks for these probes until [`Probes::end_leases`].
    pub fn lease(self) {
        LEASED.fetch_or(self.0, SeqCst);
        if !Self::installed().has(self) {
            super::retranslate();
        }
    }

    pub fn leased() -> Self {
        Self(LEASED.load(SeqCst))
    }

    pub fn end_leases() {
        if LEASED.swap(0, SeqCst) & !WANTED.load(SeqCst) != 0 {
            super::retranslate();
        }
    }

    /// Adds these probes at once. Call before the first translation.
    pub fn install_first(self) {
        WANTED.fetch_or(self.0, SeqCst);
        INSTALLED.fetch_or(self.0, SeqCst);
    }

    /// Call when no CPU runs and no translation exists.
    pub fn install_requested() {
        INSTALLED.store(WANTED.load(SeqCst) | LEASED.load(SeqCst), SeqCst);
    }
}
