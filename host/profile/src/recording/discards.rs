//! Explains an event of which the driver kept no sample.
//!
//! Intel's load latency and AMD's IBS cannot be told which event is wanted. They pick any slow load, or
//! any operation, and the driver discards those that are not the event.

use barepmc_wire::{Code, Detail, Vendor};

use super::{Event, Recording};

/// The portable events of data misses, whose ids never change.
pub(crate) const CACHE_MISSES: Code = Code::Portable(4);
pub(crate) const DC_MISSES: Code = Code::Portable(7);
pub(crate) const DTLB_MISSES: Code = Code::Portable(10);

/// An event that IBS can see is almost sure to have a sample after this many periods.
const AMPLE_PERIODS: u64 = 8;
/// IBS picks operations no more often than about this, whatever is asked.
const SHORTEST_IBS_PERIOD: u64 = 256;

impl Recording {
    /// The reason and a remedy, if the hardware picked something for `event` and all was discarded.
    /// `count` is the event's total.
    pub(super) fn why_all_discarded(&self, event: &Event, count: Option<u64>) -> Option<String> {
        let (name, config) = (event.name.escape_debug(), &event.config);
        let has_no_task = config.per_task && self.tasks().all(|task| !task.selected);
        let is_precise = config.mode.detail().has(Detail::PRECISE);
        if !is_precise || has_no_task || count == Some(0) || !self.has_discards() {
            return None;
        }
        let is_alone = self.sampled_events().count() == 1;
        if self.cpus().any(|cpu| cpu.vendor != Vendor::Intel) {
            let period = u64::from(config.period);
            let remedy = match count {
                Some(count) if count >= AMPLE_PERIODS * period => format!(
                    "IBS does not see the {count} that were counted, so sample the event without `--data` or `:p`"
                ),
                Some(count) if count < AMPLE_PERIODS * SHORTEST_IBS_PERIOD => format!(
                    "the {count} that were counted are too few for IBS, so run for longer, or leave out `--data` and `:p` and set a period below that with `record -n`"
                ),
                Some(count) => format!(
                    "only {count} were counted, so run for longer, or set a shorter period with `record -n`"
                ),
                None => "run for longer, or set a shorter period with `record -n`".to_owned(),
            };
            return Some(format!(
                "IBS picks one operation in {period}, and the driver discarded each since it was not among the {name} asked for; {remedy}"
            ));
        }
        // A shorter period would pick more of the same loads.
        let (reason, wider) = match config.code {
            CACHE_MISSES => (
                "found its line in a cache, perhaps another core's, which is no last-level miss",
                "dc-misses",
            ),
            DC_MISSES => ("hit the first-level cache", "mem-loads"),
            DTLB_MISSES => ("hit the TLB", "mem-loads"),
            // The discards may be another event's.
            _ if !is_alone => return None,
            _ => ("was of another kind", "mem-loads"),
        };
        Some(format!(
            "the driver discarded every load that the CPU picked for {name}, since each {reason}; see those loads with `record --data -e {wider}`"
        ))
    }

    /// Whether more NMIs brought an overflow than all samples, even the lost ones, account for.
    fn has_discards(&self) -> bool {
        let nmis = self.cpu_status().map(|status| status.sampling_nmis);
        let kept = (self.sampled_events()).map(|event| self.account.reported(event.index));
        nmis.fold(0, u64::saturating_add) > kept.fold(0, u64::saturating_add)
    }
}
