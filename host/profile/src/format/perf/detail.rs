//! A sample's access and branches, in the words that `perf_event.h` defines.

use barepmc_wire::{Access, DataSource, Prediction};

/// `union perf_mem_data_src`: where each field starts, and its values. In each but the last, 1 means
/// that it is not known.
mod field {
    pub const OPERATION: u32 = 0;
    pub const LEVEL: u32 = 5;
    pub const SNOOP: u32 = 19;
    pub const LOCK: u32 = 24;
    pub const TLB: u32 = 26;
    pub const LEVEL_NUMBER: u32 = 33;
    pub const REMOTE: u32 = 37;
}
const NOT_KNOWN: u64 = 1;
const LOAD: u64 = 2;
const STORE: u64 = 4;
const LOCKED: u64 = 2;
const TLB_MISS: u64 = 4;
const SNOOP_NONE: u64 = 2;
const SNOOP_HIT: u64 = 4;
const SNOOP_HIT_MODIFIED: u64 = 0x10;
const HIT: u64 = 2;
const MISS: u64 = 4;

/// Each level's bit in the field `LEVEL`, and its value in `LEVEL_NUMBER`. perf reads both.
const L1: (u64, u64) = (0x8, 1);
const FILL_BUFFER: (u64, u64) = (0x10, 0xC);
const L2: (u64, u64) = (0x20, 2);
const L3: (u64, u64) = (0x40, 3);
const LOCAL_RAM: (u64, u64) = (0x80, 0xD);
const REMOTE_RAM: (u64, u64) = (0x100, 0xD);
const UNCACHED: (u64, u64) = (0x2000, 0xF);
const NO_LEVEL: (u64, u64) = (NOT_KNOWN, 0xF);

/// The `data_src` of a sample. Like Linux, it takes another core's line for a hit in the shared cache.
pub(super) fn data_source(access: Access) -> u64 {
    let ((level, number), outcome, snoop) = match access.source {
        DataSource::L1 => (L1, HIT, SNOOP_NONE),
        DataSource::FillBuffer => (FILL_BUFFER, HIT, SNOOP_NONE),
        DataSource::L2 => (L2, HIT, SNOOP_NONE),
        DataSource::L3 => (L3, HIT, SNOOP_NONE),
        DataSource::OtherCore => (L3, HIT, SNOOP_HIT),
        DataSource::OtherCoreModified => (L3, HIT, SNOOP_HIT_MODIFIED),
        DataSource::Dram => (LOCAL_RAM, HIT, NOT_KNOWN),
        DataSource::RemoteDram => (REMOTE_RAM, HIT, NOT_KNOWN),
        DataSource::Uncached => (UNCACHED, HIT, SNOOP_NONE),
        DataSource::BeyondL1 => (L1, MISS, NOT_KNOWN),
        _ => (NO_LEVEL, 0, NOT_KNOWN),
    };
    let either = |condition, value| if condition { value } else { NOT_KNOWN };
    let operation = (u64::from(access.is_load) * LOAD) | (u64::from(access.is_store) * STORE);
    either(operation != 0, operation) << field::OPERATION
        | (level | outcome) << field::LEVEL
        | snoop << field::SNOOP
        | either(access.is_locked, LOCKED) << field::LOCK
        | either(access.missed_tlb, TLB_MISS) << field::TLB
        | number << field::LEVEL_NUMBER
        | u64::from(access.source == DataSource::RemoteDram) << field::REMOTE
}

/// The last word of a `perf_branch_entry`.
pub(super) fn branch_flags(prediction: Prediction) -> u64 {
    match prediction {
        Prediction::Unknown => 0,
        Prediction::Wrong => 1,
        Prediction::Right => 2,
    }
}
