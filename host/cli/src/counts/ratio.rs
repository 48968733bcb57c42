//! Ratios between events that were counted together.

use std::collections::BTreeMap;
use std::fmt;

use barepmc_events::Portable::{self, *};
use barepmc_profile::internal::recording::Recording;
use barepmc_wire::{Code, EventConfig};

use super::Row;
use crate::session::pmu_of;

/// An event, the event that it is divided by, a factor, and the unit. The first that applies wins.
const RULES: [(Portable, Portable, f64, &str); 11] = [
    (Instructions, Cycles, 1.0, "per cycle"),
    (Branches, Instructions, 100.0, "% of instructions"),
    (BranchMisses, Branches, 100.0, "% of branches"),
    (CacheMisses, CacheReferences, 100.0, "% of cache references"),
    (BranchMisses, Instructions, 1000.0, PER_THOUSAND),
    (CacheReferences, Instructions, 1000.0, PER_THOUSAND),
    (CacheMisses, Instructions, 1000.0, PER_THOUSAND),
    (DcMisses, Instructions, 1000.0, PER_THOUSAND),
    (IcMisses, Instructions, 1000.0, PER_THOUSAND),
    (ItlbMisses, Instructions, 1000.0, PER_THOUSAND),
    (DtlbMisses, Instructions, 1000.0, PER_THOUSAND),
];
const PER_THOUSAND: &str = "per 1,000 instructions";

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Ratio {
    pub value: f64,
    pub unit: &'static str,
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.unit.starts_with('%') { "" } else { " " };
        write!(f, "{:.2}{gap}{}", self.value, self.unit)
    }
}

/// Whether `config` counts just `portable`, under whatever name.
fn counts(config: &EventConfig, portable: Portable, recording: &Recording) -> bool {
    match config.code {
        Code::Portable(id) => id == portable.id() && config.select == 0,
        Code::Raw => (recording.cpus())
            .all(|cpu| pmu_of(cpu).and_then(|pmu| pmu.portable(portable)) == Some(config.select)),
        _ => false,
    }
}

/// A ratio between different rings, CPUs or tasks would mislead.
fn comparable(a: &EventConfig, b: &EventConfig) -> bool {
    let scope = |it: &EventConfig| (it.kernel, it.user, it.cpus, it.core, it.per_task);
    scope(a) == scope(b)
}

/// Gives each row its ratio, if it has one.
pub(super) fn fill(rows: &mut [Row], recording: &Recording) {
    let known: BTreeMap<_, _> = rows
        .iter()
        .filter_map(|row| Some(((row.event, row.scope), row.amount.count?)))
        .collect();
    for event in recording.events() {
        let rule = RULES.iter().find_map(|&(above, below, factor, unit)| {
            let divisor = (recording.events().iter()).find(|other| {
                counts(&other.config, below, recording) && comparable(&event.config, &other.config)
            })?;
            counts(&event.config, above, recording).then_some((divisor.index, factor, unit))
        });
        let Some((divisor, factor, unit)) = rule else {
            continue;
        };
        for row in rows.iter_mut().filter(|row| row.event == event.index) {
            let below = known
                .get(&(divisor, row.scope))
                .filter(|&&count| count != 0);
            row.ratio = (row.amount.count.zip(below)).map(|(above, &below)| Ratio {
                value: factor * above as f64 / below as f64,
                unit,
            });
        }
    }
}
