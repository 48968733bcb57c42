//! Checks what a measurement asks of the sources as a whole, and chooses the default periods.

use barepmc_wire::{Code, Detail, Error, EventConfig, NoDetail};

use crate::pmu::{Encoding, EventKind};

/// For misses. A profile of data has many more places than one of code, and so needs more samples.
const RARE_EVENT_PERIOD: u32 = 4096;
/// IBS interrupts for the operations that are then discarded too, so real hardware would take a shorter
/// period than the usual one for a storm. An emulated CPU is far slower.
const RARE_EMULATED_IBS_PERIOD: u32 = 4096;

const EVERYTHING: Detail = Detail::EXACT.with(Detail::DATA).with(Detail::BRANCHES);

/// Refuses detail that no CPU could give.
pub(super) fn check_mode(config: &EventConfig, event: u8) -> Result<(), Error> {
    let (detail, cause) = (config.mode.detail(), NoDetail::NOT_RANDOM);
    let is_time = config.code == Code::Time && detail != Detail::NONE;
    let is_half_exact =
        detail.with(Detail::PRECISE).has(Detail::EXACT) && !detail.has(Detail::EXACT);
    if is_time || detail.has(Detail::NOT_RANDOM) {
        return Err(Error::NoDetail { event, cause });
    } else if !EVERYTHING.has(detail) || is_half_exact {
        return Err(Error::BadRequest);
    }
    Ok(())
}

/// The period for an event that has none, or 0 if the usual one suits it.
pub(super) fn default_period(encoding: &Encoding, has_ibs: bool, is_emulated: bool) -> u32 {
    match (encoding.kind.is_some_and(EventKind::is_rare), has_ibs) {
        (true, false) => RARE_EVENT_PERIOD,
        (true, true) if is_emulated => RARE_EMULATED_IBS_PERIOD,
        _ => 0,
    }
}

/// What the events so far have taken of the things that one CPU has only one of.
#[derive(Default)]
pub(super) struct Demands {
    has_ibs: bool,
    threshold: Option<u64>,
}

impl Demands {
    pub(super) fn add(&mut self, encoding: &Encoding, cpu_has_ibs: bool) -> Result<(), NoDetail> {
        let needs_ibs = cpu_has_ibs && encoding.kind.is_some();
        let threshold = encoding.load_latency_threshold();
        let clashes = |it| *self.threshold.get_or_insert(it) != it;
        if needs_ibs && self.has_ibs || threshold.is_some_and(clashes) {
            return Err(NoDetail::ONE_AT_A_TIME);
        }
        self.has_ibs |= needs_ibs;
        Ok(())
    }
}
