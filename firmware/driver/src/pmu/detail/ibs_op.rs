//! Reads what IBS says of one operation. APM, "IBS Execution Sampling".

use barepmc_wire::{Access, Cause, DataSource};

use super::findings::Findings;
use crate::{hw::Hardware, pmu::kind::EventKind};

const IBS_OP_RIP: u32 = 0xC001_1034;
const IBS_OP_DATA: u32 = 0xC001_1035;
const IBS_OP_DATA2: u32 = 0xC001_1036;
const IBS_OP_DATA3: u32 = 0xC001_1037;
const IBS_DC_LINEAR_ADDRESS: u32 = 0xC001_1038;

/// In IbsOpData.
const TAKEN: u64 = 1 << 35;
const MISPREDICTED: u64 = 1 << 36;
const BRANCH: u64 = 1 << 37;
const RIP_INVALID: u64 = 1 << 38;

/// In IbsOpData3.
const LOAD: u64 = 1;
const STORE: u64 = 1 << 1;
const L2_TLB_MISS: u64 = 1 << 3;
const DC_MISS: u64 = 1 << 7;
const UNCACHED: u64 = 1 << 14;
const LOCKED: u64 = 1 << 15;
const MISS_WAS_PENDING: u64 = 1 << 16;
const LINEAR_ADDRESS_VALID: u64 = 1 << 17;
const L2_MISS: u64 = 1 << 20;
const PREFETCH: u64 = 1 << 21;

/// What differs between the parts that have IBS.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// Whether [`L2_MISS`] exists, as it does on Zen.
    pub(super) has_l2_miss: bool,
    /// Whether IbsOpData2 has Zen 4's sources.
    pub(super) has_more_sources: bool,
    /// Erratum 1293: that register and [`L2_MISS`] are wrong for a prefetch.
    pub(super) misreports_prefetches: bool,
}

/// The operation in the registers, if it is of this kind.
///
/// # Safety
///
/// The caller is in ring 0, on a CPU that has IBS for operations.
pub(super) unsafe fn read(
    hardware: &impl Hardware,
    dialect: Dialect,
    kind: EventKind,
) -> Option<Findings> {
    // SAFETY: the caller's promise.
    let read = |msr| unsafe { hardware.read_msr(msr) };
    let (data, data3) = (read(IBS_OP_DATA), read(IBS_OP_DATA3));
    let has = |bits| data3 & bits != 0;
    let access = has(LOAD | STORE).then(|| Access {
        source: source(dialect, data3, || read(IBS_OP_DATA2)),
        is_load: has(LOAD),
        is_store: has(STORE),
        is_locked: has(LOCKED),
        missed_tlb: has(L2_TLB_MISS),
        is_on_stack: false,
        // Only a load that misses is timed.
        latency: (data3 >> 32) as u16 * u16::from(has(LOAD) && has(DC_MISS)),
    });
    let missed_l2 = |access: Access| match dialect.has_l2_miss {
        true => {
            has(L2_MISS) && !(dialect.misreports_prefetches && has(PREFETCH | MISS_WAS_PENDING))
        }
        false => !matches!(access.source, DataSource::BeyondL1 | DataSource::FillBuffer),
    };
    let is_wanted = match kind {
        EventKind::Cycles | EventKind::Instructions => true,
        EventKind::Branches => data & BRANCH != 0,
        EventKind::TakenBranches => data & BRANCH != 0 && data & TAKEN != 0,
        EventKind::BranchMisses => data & BRANCH != 0 && data & MISPREDICTED != 0,
        EventKind::Loads => has(LOAD),
        EventKind::Stores => has(STORE),
        EventKind::LoadsAndStores => access.is_some(),
        EventKind::L1Misses => access.is_some() && has(DC_MISS),
        EventKind::CacheMisses => has(DC_MISS) && access.is_some_and(missed_l2),
        EventKind::TlbMisses => access.is_some() && has(L2_TLB_MISS),
        EventKind::SomeLoads | EventKind::Other => false,
    };
    (is_wanted && data & RIP_INVALID == 0).then(|| Findings {
        address: read(IBS_OP_RIP) as usize,
        cause: Cause::Start,
        access,
        data_address: (access.is_some() && has(LINEAR_ADDRESS_VALID))
            .then(|| read(IBS_DC_LINEAR_ADDRESS) as usize),
    })
}

fn source(dialect: Dialect, data3: u64, data2: impl FnOnce() -> u64) -> DataSource {
    /// In IbsOpData2: the data came from another node, and the line was not in the modified state.
    const REMOTE: u64 = 1 << 4;
    const NOT_MODIFIED: u64 = 1 << 5;
    let has = |bits| data3 & bits != 0;
    let data2 = match () {
        _ if has(UNCACHED) => return DataSource::Uncached,
        _ if !has(DC_MISS) => return DataSource::L1,
        _ if has(MISS_WAS_PENDING) => return DataSource::FillBuffer,
        _ if has(PREFETCH) && dialect.misreports_prefetches => return DataSource::BeyondL1,
        _ if !has(L2_MISS) && dialect.has_l2_miss => return DataSource::L2,
        // Only loads have a source.
        _ if !has(LOAD) => return DataSource::BeyondL1,
        _ => data2(),
    };
    let high = if dialect.has_more_sources {
        data2 >> 6 & 3
    } else {
        0
    };
    match (high << 3 | data2 & 7, dialect.has_more_sources) {
        (1 | 2 | 5, true) | (2, false) if data2 & NOT_MODIFIED == 0 => {
            DataSource::OtherCoreModified
        }
        (1, _) | (2, false) => DataSource::L3,
        (2 | 5, true) | (4, false) => DataSource::OtherCore,
        (3, _) if data2 & REMOTE != 0 => DataSource::RemoteDram,
        (3, _) => DataSource::Dram,
        (7, _) => DataSource::Uncached,
        _ => DataSource::BeyondL1,
    }
}
