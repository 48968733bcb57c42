//! perf's `mem-loads`, which samples loads by their latency, on the PMUs that have no built-in table.

use std::prelude::rust_2024::*;
use std::sync::LazyLock;

use super::Entry;
use crate::internal::LOAD_LATENCY;
use crate::table::{Bits, Definition};
use crate::{CoreKind, Pmu, Table};

const NAME: &str = "MEM_LOADS";
/// The least threshold that the hardware takes. Every load is slower.
const ANY_LATENCY: u64 = 3;

/// A table of that one name for each PMU that has the event.
pub(super) static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let tables = Pmu::ALL
        .iter()
        .filter_map(|&pmu| Some(table(pmu, select(pmu)?)));
    tables.collect()
});

fn select(pmu: Pmu) -> Option<u64> {
    use Pmu::*;
    match pmu {
        SandyBridge | IvyBridge | Haswell | Broadwell | Skylake | IceLake | GoldenCove => {
            Some(0x01CD)
        }
        Gracemont | Crestmont => Some(0x05D0),
        _ => None,
    }
}

fn table(pmu: Pmu, select: u64) -> Table {
    let bits = Bits {
        msr: LOAD_LATENCY,
        extra: ANY_LATENCY,
        ..Bits::of(select)
    };
    Table {
        pmu: Some(pmu),
        core: CoreKind::Uniform,
        definitions: Box::leak(Box::new([Definition {
            names: NAME,
            base: bits,
            bare: Some(bits),
            groups: &[],
        }])),
        entries: Box::leak(Box::new([Entry {
            name: NAME,
            aliases: &[],
            description: "Loads slower than ldlat cycles, 3 by default (needs PEBS)",
            event: bits.listed(NAME, pmu, 0),
        }])),
    }
}
