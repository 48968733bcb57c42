//! The tests are one program, to link once.

mod errors;
mod files;
mod models;
mod precision;
mod properties;
mod sources;
mod specs;
mod tables;

use barepmc_events::{Catalog, Event, Pmu};

/// The one event that `spec` gives.
#[track_caller]
fn event(pmu: Pmu, spec: &str) -> Event {
    let events = Catalog::new()
        .resolve(spec, Some(pmu))
        .unwrap_or_else(|error| panic!("{pmu}: {error}"));
    assert_eq!(events.len(), 1, "{spec}");
    events[0].event
}

#[track_caller]
fn assert_selects(pmu: Pmu, cases: &[(&str, u64)]) {
    for &(spec, expected) in cases {
        let found = event(pmu, spec).select_on(pmu).unwrap();
        assert!(
            found == expected,
            "{spec} on {pmu} is {found:#x}, not {expected:#x}"
        );
    }
}
