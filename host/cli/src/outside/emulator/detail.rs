//! The cause, the data and the branches of a sample: which events have them, and the plugin's account.

use barepmc_profile::internal::outside::RawDetail;
use barepmc_vpmu::{Event, Level, link};
use barepmc_wire::{Access, DataSource, Detail, Error, NoDetail, Prediction};

/// Refuses what the samples of `modelled`, at position `event`, cannot hold.
pub fn check(modelled: Event, asked: Detail, event: u8) -> Result<(), Error> {
    use Event::*;
    let (has_data, has_instruction) = match modelled {
        Loads | Stores | DataAccesses | DataMisses | DtlbMisses | L2Accesses | L2Misses => {
            (true, true)
        }
        Instructions | Cycles | MaskedCycles | Branches | TakenBranches | BranchMisses => {
            (false, true)
        }
        _ => (false, false),
    };
    let cause = match asked {
        _ if asked.has(Detail::DATA) && !has_data => NoDetail::NO_DATA_EVENT,
        _ if asked.has(Detail::PRECISE) && !has_instruction => NoDetail::NO_INSTRUCTION,
        _ => return Ok(()),
    };
    Err(Error::NoDetail { event, cause })
}

/// What the plugin `sent` for an event that has `asked` for this.
pub fn raw_detail(sent: link::Detail, asked: Detail) -> RawDetail {
    let branch = |it: link::TakenBranch| match it.is_mispredicted {
        true => (it.from, it.to, Prediction::Wrong),
        false => (it.from, it.to, Prediction::Right),
    };
    RawDetail {
        is_cause: sent.is_exact && asked.has(Detail::PRECISE),
        branches: sent.branches.into_iter().map(branch).collect(),
        access: sent.access.map(|it| (access(&it), it.address)),
    }
}

fn access(sent: &link::DataAccess) -> Access {
    let level = link::LEVELS.get(usize::from(sent.level));
    Access {
        source: match level {
            Some(Level::L1) => DataSource::L1,
            Some(Level::L2) => DataSource::L2,
            Some(Level::OtherCore) => DataSource::OtherCoreModified,
            Some(Level::Memory) => DataSource::Dram,
            _ => DataSource::Unknown,
        },
        is_load: sent.is_load,
        is_store: sent.is_store,
        is_locked: sent.is_locked,
        missed_tlb: sent.missed_tlb,
        is_on_stack: false,
        // Nothing waits for a store, and no processor times one.
        latency: level.filter(|_| sent.is_load).map_or(0, |it| it.latency()),
    }
}
