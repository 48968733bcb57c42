//! The events that are modelled, and the select values that name them on each family.

use std::ops::{Index, IndexMut};

use crate::models::Family;
use crate::{Level, Model, Served};
use Event::*;

/// Something that a counter can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Retired instructions.
    Instructions,
    /// Core or reference cycles. Under QEMU every instruction takes one.
    Cycles,
    /// Jumps, calls and returns, taken or not.
    Branches,
    /// Branches that were taken.
    TakenBranches,
    /// Branches whose direction or target was mispredicted.
    BranchMisses,
    /// Reads of memory.
    Loads,
    /// Writes to memory.
    Stores,
    /// Loads and stores together.
    DataAccesses,
    /// Lines brought into the level 1 data cache.
    DataMisses,
    /// Lines brought into the level 1 instruction cache.
    InstructionMisses,
    /// Requests to the level 2 cache, which is the last level.
    L2Accesses,
    /// Lines brought into the level 2 cache.
    L2Misses,
    /// Misses of the data TLB.
    DtlbMisses,
    /// Misses of the instruction TLB.
    ItlbMisses,
    /// Hardware interrupts taken, NMIs included.
    Interrupts,
    /// Cycles with the interrupt flag clear.
    MaskedCycles,
    /// Times that the interrupt flag became clear: the edges of [`Event::MaskedCycles`].
    MaskedSections,
    /// Loads that hit level 1.
    LoadL1Hits,
    /// Loads that missed level 1.
    LoadL1Misses,
    /// Loads that missed level 1 and hit level 2.
    LoadL2Hits,
    /// Loads that missed both levels.
    LoadL2Misses,
    /// Loads of a line that another core had modified.
    LoadsFromOtherCore,
    /// Loads that memory served.
    LoadsFromMemory,
    /// Loads that missed the data TLB.
    LoadTlbMisses,
    /// Stores that missed the data TLB.
    StoreTlbMisses,
    /// Near calls whose target was mispredicted.
    CallMisses,
}

/// Gives `note` the events that tell how one of [`Loads`] or [`Stores`] was served.
pub(crate) fn note_sources(kind: Event, served: Served, mut note: impl FnMut(Event)) {
    let is_load = kind == Loads;
    if served.missed_tlb {
        note(if is_load {
            LoadTlbMisses
        } else {
            StoreTlbMisses
        });
    }
    let events: &[Event] = match served.level {
        _ if !is_load => &[],
        Level::L1 => &[LoadL1Hits],
        Level::L2 => &[LoadL1Misses, LoadL2Hits],
        Level::OtherCore => &[LoadL1Misses, LoadL2Misses, LoadsFromOtherCore],
        Level::Memory => &[LoadL1Misses, LoadL2Misses, LoadsFromMemory],
    };
    events.iter().copied().for_each(note);
}

/// The event of the loads that take more than `cycles`, if any do.
pub(crate) fn loads_slower_than(cycles: u64) -> Option<Event> {
    let fastest = [
        (Level::L1, Loads),
        (Level::L2, LoadL1Misses),
        (Level::OtherCore, LoadL2Misses),
        (Level::Memory, LoadsFromMemory),
    ];
    let mut fastest = fastest.into_iter();
    fastest.find_map(|(level, event)| (u64::from(level.latency()) > cycles).then_some(event))
}

/// A number for each event.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PerEvent([u64; CallMisses as usize + 1]);

impl PerEvent {
    pub(crate) const UNLIMITED: Self = Self([u64::MAX; _]);
}

impl Index<Event> for PerEvent {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for PerEvent {
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}

/// An event, and the values of code and unit mask that select it.
pub(crate) type Encoding = (Event, &'static [u64]);

pub(crate) const P6: &[Encoding] = &[
    (Instructions, &[0xC0]),
    (Cycles, &[0x79]),
    (Branches, &[0xC4]),
    (TakenBranches, &[0xC9]),
    (BranchMisses, &[0xC5]),
    (DataAccesses, &[0x43]),
    (DataMisses, &[0x45]),
    (InstructionMisses, &[0x81, 0x0F28]),
    (L2Accesses, &[0x0F2E]),
    (L2Misses, &[0x012E, 0x24]),
    (ItlbMisses, &[0x85]),
    (Interrupts, &[0xC8]),
    (MaskedCycles, &[0xC6]),
];

pub(crate) const ARCHITECTURAL: &[Encoding] = &[
    (Instructions, &[0xC0]),
    (Cycles, &[0x3C, 0x013C]),
    (Branches, &[0xC4]),
    (BranchMisses, &[0xC5]),
    (L2Accesses, &[0x4F2E]),
    (L2Misses, &[0x412E]),
];

pub(crate) const CORE2: &[Encoding] = &[
    (Branches, &[0x0FC4]),
    (TakenBranches, &[0x0CC4]),
    (Loads, &[0x01C0, 0x0F40]),
    (Stores, &[0x02C0, 0x0F41]),
    (DataAccesses, &[0x0143, 0x0243]),
    (DataMisses, &[0x0F45, 0x0140]),
    (InstructionMisses, &[0x81]),
    (DtlbMisses, &[0x0108, 0x0208]),
    (ItlbMisses, &[0x1282]),
    (Interrupts, &[0xC8]),
    (MaskedCycles, &[0xC6, 0x01C6]),
    // Each miss fetches a line of its own, so to count loads or lines is the same.
    (LoadL1Misses, &[0x01CB, 0x02CB]),
    (LoadL2Misses, &[0x04CB, 0x08CB]),
    (LoadTlbMisses, &[0x10CB]),
];

pub(crate) const BONNELL: &[Encoding] = &[
    (Branches, &[0x0FC4]),
    (TakenBranches, &[0x0CC4]),
    (Loads, &[0xA140, 0x2140]),
    (Stores, &[0xA240, 0x2240]),
    (DataAccesses, &[0x8340, 0xA340]),
    (DataMisses, &[0x0840]),
    (InstructionMisses, &[0x0280]),
    (DtlbMisses, &[0x0508, 0x0708]),
    (ItlbMisses, &[0x0282]),
    (Interrupts, &[0xC8]),
    (MaskedCycles, &[0x01C6]),
    (LoadL2Hits, &[0x01CB]),
    (LoadL2Misses, &[0x02CB]),
    (LoadL1Misses, &[0x03CB]),
    (LoadTlbMisses, &[0x04CB]),
];

pub(crate) const NEHALEM: &[Encoding] = &[
    (Instructions, &[0x01C0]),
    (Branches, &[0x04C4, 0x7F88]),
    (TakenBranches, &[0x4088]),
    (BranchMisses, &[0x7F89]),
    (Loads, &[0x010B]),
    (Stores, &[0x020B]),
    (DataAccesses, &[0x0143, 0x0243]),
    (DataMisses, &[0x0151]),
    (InstructionMisses, &[0x0280]),
    (L2Accesses, &[0xFF24]),
    (L2Misses, &[0xAA24]),
    (DtlbMisses, &[0x0108, 0x0149]),
    (ItlbMisses, &[0x20C8, 0x0185]),
    (Interrupts, &[0x011D]),
    (MaskedCycles, &[0x021D]),
    // The masks 04 and 40, for level 3 and for lines on their way, add nothing here.
    (LoadL1Hits, &[0x01CB]),
    (LoadL2Hits, &[0x02CB]),
    (LoadsFromOtherCore, &[0x08CB, 0x020F]),
    (LoadsFromMemory, &[0x10CB, 0x200F]),
    (LoadL2Misses, &[0x18CB, 0x1CCB]),
    (LoadL1Misses, &[0x1ACB, 0x1ECB, 0x5ECB]),
    (LoadTlbMisses, &[0x80CB]),
    (StoreTlbMisses, &[0x010C]),
    (CallMisses, &[0x02C5]),
];

pub(crate) const SKYLAKE: &[Encoding] = &[
    (Instructions, &[0x01C0]),
    (Branches, &[0x04C4]),
    (TakenBranches, &[0x20C4]),
    (BranchMisses, &[0x04C5]),
    (Loads, &[0x81D0]),
    (Stores, &[0x82D0]),
    (DataAccesses, &[0x83D0]),
    (DataMisses, &[0x0151]),
    (InstructionMisses, &[0x0283]),
    (L2Accesses, &[0xFF24]),
    (L2Misses, &[0x3F24]),
    (DtlbMisses, &[0x0E08]),
    (ItlbMisses, &[0x0E85]),
    (Interrupts, &[0x01CB]),
];

pub(crate) const AMD: &[Encoding] = &[
    (Instructions, &[0xC0]),
    (Cycles, &[0x76]),
    (Branches, &[0xC2]),
    (BranchMisses, &[0xC3]),
    (TakenBranches, &[0xC4]),
    (DataAccesses, &[0x40]),
];

pub(crate) const K7: &[Encoding] = &[
    (DataMisses, &[0x41]),
    (InstructionMisses, &[0x81]),
    (DtlbMisses, &[0x46]),
    (ItlbMisses, &[0x85]),
    (Interrupts, &[0xCF]),
    (MaskedCycles, &[0xCD]),
];

pub(crate) const ZEN4: &[Encoding] = &[
    (Cycles, &[0x1_0000_0120]),
    (Loads, &[0x0129]),
    (Stores, &[0x0229]),
    (DataAccesses, &[0x0729]),
    (DataMisses, &[0xE860, 0xC860]),
    (InstructionMisses, &[0x1_0000_188E, 0x1060]),
    (L2Accesses, &[0xFF60]),
    (L2Misses, &[0x0964]),
    (DtlbMisses, &[0xF045, 0xFF45]),
    (ItlbMisses, &[0x0F85]),
    (Interrupts, &[0x2C, 0x012C]),
];

/// The bits of a select register that hold the code and the unit mask.
pub(crate) const CODE_AND_MASK: u64 = 0xF_0000_FFFF;
/// Nehalem's event for loads that are slower than the threshold in MSR_PEBS_LD_LAT.
const LOAD_LATENCY: u64 = 0x100B;
const EDGE: u64 = 1 << 18;
const INVERT: u64 = 1 << 23;
/// How software names Intel's fixed counter 2, which has no code of its own.
const FIXED_REFERENCE_CYCLES: u64 = 0x0300;

impl Model {
    /// What an event-select value counts, or `None` if that is not modelled.
    pub fn event(&self, select: u64) -> Option<Event> {
        let code = select & CODE_AND_MASK;
        let mut encodings = self.events.iter().copied().flatten();
        let &(event, _) = encodings.find(|(_, codes)| codes.contains(&code))?;
        let (edge, threshold) = (select & EDGE != 0, select >> 24 & 0xFF);
        // Invert acts on the comparison with the threshold, so it needs one.
        let invert = select & INVERT != 0 && threshold != 0;
        match (event, edge, invert, threshold) {
            (_, false, _, 0) => Some(event),
            // These occur at most once a cycle, so "one or more" changes nothing...
            (Instructions | Cycles | MaskedCycles, false, false, 1) => Some(event),
            // ...and "fewer than two" always holds.
            (Instructions | Cycles, false, true, 2..) => Some(Cycles),
            (MaskedCycles, true, false, 0 | 1) => Some(MaskedSections),
            (Interrupts, _, false, 0 | 1) => Some(Interrupts),
            _ => None,
        }
    }

    /// Whether some counter of this model can count `select`.
    pub(crate) fn can_count(&self, select: u64) -> bool {
        self.event(select).is_some()
            || (select == FIXED_REFERENCE_CYCLES && self.fixed_counters > 2)
            || self.is_load_latency(select)
    }

    /// Whether `select` is the load-latency event, which allows no modifier.
    pub(crate) fn is_load_latency(&self, select: u64) -> bool {
        const THRESHOLD: u64 = 0xFF << 24;
        self.family == Family::Nehalem
            && select & (CODE_AND_MASK | EDGE | INVERT | THRESHOLD) == LOAD_LATENCY
    }

    /// Whether a counter of `select` can write PEBS records.
    pub(crate) fn is_precise(&self, select: u64) -> bool {
        let [code, mask, ..] = select.to_le_bytes();
        match self.family {
            Family::Core2 => matches!((code, mask), (0xC0 | 0xC5, 0) | (0xCB, _)),
            Family::Nehalem => matches!(
                (code, mask),
                (0x0B | 0x0C | 0x0F | 0xC0 | 0xC4 | 0xCB, _) | (0xC5, 0x02) | (0xC8, 0x20)
            ),
            family => family == Family::Bonnell,
        }
    }
}
