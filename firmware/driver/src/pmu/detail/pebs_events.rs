//! The events that each Intel part can sample with PEBS, and on which counters.
//!
//! Only an event that happens as an instruction retires has an instruction to name. So a portable event
//! is replaced by its nearest such relative: the misses of loads that retire stand for all misses, for
//! example. Where the data is wanted, *load latency* stands for those in turn. It times some of the loads,
//! and counts the ones that are slower than a threshold.

use barepmc_events::{
    ANY_GENERAL,
    Pmu::{self, *},
    Portable,
};
use barepmc_wire::{Code, Detail, EventConfig, NoDetail};
use x86::msr::MSR_PEBS_LD_LAT;

use super::pebs::Pebs;
use crate::pmu::{info::PmuInfo, kind::EventKind};

/// With these bits, an event counts the cycles in which it happens fewer than 16 times: all of them.
const EVERY_CYCLE: u64 = 0x1080_0000;
/// The least threshold that MSR_PEBS_LD_LAT takes, and below the latency of any load.
const EVERY_LOAD: u64 = 3;

/// How one event is sampled.
pub(super) struct Choice {
    pub(super) kind: EventKind,
    pub(super) select: u64,
    pub(super) counters: u64,
    /// For load latency, the cycles that a load must exceed.
    pub(super) threshold: Option<u64>,
}

pub(super) fn choose(
    pebs: &Pebs,
    info: &PmuInfo,
    config: &EventConfig,
) -> Result<Choice, NoDetail> {
    use EventKind::*;
    let (pmu, wants_data) = (pebs.pmu, config.mode.detail().has(Detail::DATA));
    let has_data = pebs.format.has_data() && pmu != Silvermont;
    if wants_data && !has_data {
        return Err(NoDetail::NO_DATA);
    }
    let (kind, select) = match (config.code, config.select) {
        (Code::Portable(id), 0) => match (Portable::from_id(id), pmu) {
            (Some(Portable::ItlbMisses), Nehalem | Westmere) => Some((Other, Some(0x20C8))),
            (event, _) => (event.and_then(EventKind::of)).map(|it| (it, select_of(pmu, it))),
        },
        (Code::Raw, 0x3C) => Some((Cycles, select_of(pmu, Cycles))),
        (Code::Raw, 0xC0) => Some((Instructions, select_of(pmu, Instructions))),
        (Code::Raw, select) => kind_of(pmu, select).map(|kind| (kind, Some(select))),
        _ => None,
    }
    .ok_or(NoDetail::NO_PEBS_EVENT)?;

    // From Haswell and Goldmont on, the events for loads and stores all come with their addresses.
    let has_address = !matches!(pmu, Nehalem | Westmere | SandyBridge | IvyBridge)
        && select.is_some_and(|select| matches!(select as u8, 0xD0..=0xD4));
    // Golden Cove's load latency names no source by itself, so it could not tell a miss.
    let prefers_latency = match config.code {
        Code::Raw => wants_data && !has_address,
        _ => (wants_data || select.is_none()) && pmu != GoldenCove,
    };
    // KVM faults on the threshold's register.
    let latency_event = load_latency(pmu).filter(|_| has_data && !info.is_virtual());
    let is_named = select.is_some() && select == load_latency(pmu);
    // A hit in L1 takes 4 cycles or a few more, one in L2 at least 10, and memory over 100.
    let threshold = match kind {
        _ if is_named && config.extra_msr == MSR_PEBS_LD_LAT => Some(config.extra_value),
        _ if is_named => Some(EVERY_LOAD),
        _ if !prefers_latency => None,
        L1Misses => Some(8),
        CacheMisses => Some(64),
        TlbMisses if pmu != Nehalem => Some(EVERY_LOAD),
        Loads => Some(EVERY_LOAD),
        _ => None,
    };
    let (select, threshold) = match (latency_event, threshold) {
        (Some(event), Some(threshold)) => (event, Some(threshold.max(EVERY_LOAD))),
        _ if is_named => return Err(NoDetail::NO_DATA),
        _ if wants_data && !has_address => return Err(NoDetail::NO_DATA_EVENT),
        _ => (select.ok_or(NoDetail::NO_PEBS_EVENT)?, None),
    };
    Ok(Choice {
        kind,
        select,
        counters: counters_for(pmu, select),
        threshold,
    })
}

fn load_latency(pmu: Pmu) -> Option<u64> {
    match pmu {
        Nehalem | Westmere => Some(0x100B),
        SandyBridge | IvyBridge | Haswell | Broadwell | Skylake | IceLake | GoldenCove => {
            Some(0x01CD)
        }
        _ => None,
    }
}

/// The precise event that stands for a portable one.
fn select_of(pmu: Pmu, kind: EventKind) -> Option<u64> {
    const NONE: u16 = 0;
    #[rustfmt::skip]
    let [instructions, branches, branch_misses, l1, last_level, tlb] = match pmu {
        Core2 =>                   [0x00C0, NONE,   0x00C5, 0x01CB, 0x04CB, 0x10CB],
        Atom =>                    [0x00C0, NONE,   0x00C5, 0x03CB, 0x02CB, 0x04CB],
        // Of mispredicted branches, Nehalem samples only the calls.
        Nehalem =>                 [0x00C0, 0x04C4, NONE,   0x1ECB, 0x10CB, 0x80CB],
        Westmere =>                [0x00C0, 0x04C4, 0x04C5, 0x1ECB, 0x10CB, 0x80CB],
        SandyBridge =>             [0x01C0, 0x04C4, 0x04C5, NONE,   NONE,   0x11D0],
        IvyBridge | Haswell | Broadwell | Skylake =>
                                   [0x01C0, 0x04C4, 0x04C5, 0x08D1, 0x20D1, 0x11D0],
        IceLake | GoldenCove =>    [0x00C0, 0x00C4, 0x00C5, 0x08D1, 0x20D1, 0x11D0],
        Silvermont =>              [0x00C0, 0x00C4, 0x00C5, 0x0604, 0x0404, 0x0804],
        Goldmont =>                [0x00C0, 0x00C4, 0x00C5, 0x08D1, 0x10D1, 0x11D0],
        Tremont =>                 [0x00C0, 0x00C4, 0x00C5, 0x08D1, 0x80D1, 0x11D0],
        Gracemont =>               [0x00C0, 0x00C4, 0x00C5, 0x08D1, 0x80D1, 0x11D0],
        Crestmont =>               [0x00C0, 0x00C4, 0x00C5, 0x40D1, NONE,   0x11D0],
        _ =>                       [0x00C0, 0x00C4, 0x00C5, NONE,   NONE,   NONE],
    };
    let select = match (kind, pmu) {
        (EventKind::Cycles, Core2 | Atom | Nehalem | Westmere | Silvermont | Skylake) => {
            return Some(EVERY_CYCLE | 0x00C0);
        }
        (EventKind::Cycles, SandyBridge | IvyBridge | Haswell | Broadwell) => {
            return Some(EVERY_CYCLE | 0x01C2);
        }
        (EventKind::Cycles, _) => 0x003C,
        (EventKind::Instructions, _) => instructions,
        (EventKind::Branches, _) => branches,
        (EventKind::BranchMisses, _) => branch_misses,
        (EventKind::L1Misses, _) => l1,
        (EventKind::CacheMisses, _) => last_level,
        (EventKind::TlbMisses, _) => tlb,
        _ => NONE,
    };
    (select != NONE).then_some(select.into())
}

/// What a raw event consists of, if it is precise. One with a threshold, an edge or AnyThread never is.
fn kind_of(pmu: Pmu, select: u64) -> Option<EventKind> {
    use EventKind::*;
    if Some(select) == select_of(pmu, Cycles) {
        return Some(Cycles);
    } else if Some(select) == load_latency(pmu) {
        return Some(SomeLoads);
    }
    let [code, umask] = u16::try_from(select).ok()?.to_le_bytes();
    let is_first_big = matches!(pmu, SandyBridge | IvyBridge | Haswell | Broadwell | Skylake);
    Some(match (pmu, code, umask) {
        (Core2, 0xC1, 0xFE) | (Core2, 0xC7, 0x1F) => Other,
        (Core2 | Atom, 0xC5, 0) => BranchMisses,
        (Core2 | Atom | Nehalem | Westmere, 0xCB, _) => SomeLoads,
        (Core2 | Atom, ..) => return None,

        (Nehalem | Westmere, 0x0B, 1) => Loads,
        (Nehalem | Westmere, 0x0B, 2) => Stores,
        (Nehalem | Westmere, 0x0F, _) => SomeLoads,
        (Nehalem | Westmere, 0xC0 | 0xC2, _) => Instructions,
        (Nehalem | Westmere, 0xC4, _) => Branches,
        (Nehalem, 0xC5, 2) | (Westmere, 0xC5, _) => BranchMisses,
        (Nehalem | Westmere, 0x0C, 1) | (Nehalem | Westmere, 0xC8, 0x20) => Other,
        (Nehalem | Westmere, 0xC7 | 0xF7, _) => Other,
        (Nehalem | Westmere, ..) => return None,

        (_, 0xC0, 1) | (_, 0xC2, 1 | 2) if is_first_big => Instructions,
        (_, 0xC4 | 0xC5, 0) if is_first_big => return None,
        (_, 0xC4, _) => Branches,
        (_, 0xC5, _) => BranchMisses,
        (Silvermont, 0x04, _) if umask & !0x2E == 0 => SomeLoads,
        (Silvermont | Architectural, ..) => return None,
        // The front end's events, which MSR_PEBS_FRONTEND describes.
        (Skylake | IceLake | GoldenCove, 0xC6, _) => Other,
        // Small cores have load and store latency here, with sources that the driver cannot decode.
        (Gracemont | Crestmont, 0xD0, 5 | 6) => return None,
        (_, 0xD0, 0x81) => Loads,
        (_, 0xD0, _) if umask & 3 == 2 => Stores,
        (_, 0xD0, _) if umask & 3 == 3 => LoadsAndStores,
        (_, 0xD0..=0xD4, _) => SomeLoads,
        _ => return None,
    })
}

/// The counters that can write a record for this event. Fixed counters are left to other events.
fn counters_for(pmu: Pmu, select: u64) -> u64 {
    match (pmu, select) {
        (Core2 | Atom | Silvermont | Goldmont, _) => 0b1,
        (SandyBridge | IvyBridge | Haswell | Broadwell | Skylake, 0x01C0) => 0b10,
        (SandyBridge | IvyBridge | Haswell, 0x01CD) => 0b1000,
        (GoldenCove, 0x01CD) => 0xFE,
        // Counter 0 has no PEBS for instructions here.
        (GoldenCove, 0x00C0) => 0xFE,
        (IceLake | GoldenCove | Gracemont | Crestmont | Architectural, _) => ANY_GENERAL,
        _ => 0xF,
    }
}
