//! The numbers that a CPU publishes. Only that CPU writes them while it measures.

use crate::support::Statistic;

/// What a CPU publishes about one event.
#[derive(Default)]
pub(crate) struct EventTotals {
    /// The count, as of the last reading.
    pub(super) value: Statistic,
    /// For events that take turns: the time that has passed, and the part of it without a counter.
    pub(super) enabled: Statistic,
    pub(super) waited: Statistic,
    /// The periods that have passed, and those of them that gave no sample, for either reason.
    pub(crate) weight: Statistic,
    pub(crate) lost_ring_full: Statistic,
    pub(crate) lost_no_interrupt: Statistic,
}

impl EventTotals {
    /// The value, enabled and waited, as a task's `Account` gives them.
    pub(crate) fn totals(&self) -> (u64, u64, u64) {
        (self.value.get(), self.enabled.get(), self.waited.get())
    }

    pub(super) fn clear(&self) {
        Statistic::clear([&self.value, &self.enabled, &self.waited]);
        Statistic::clear([&self.weight, &self.lost_ring_full, &self.lost_no_interrupt]);
    }
}

/// What a CPU publishes about itself. [`CpuStatus`](barepmc_wire::CpuStatus) describes each number.
#[derive(Default)]
pub(super) struct Statistics {
    pub(super) sampling_nmis: Statistic,
    pub(super) foreign_nmis: Statistic,
    pub(super) late_nmis: Statistic,
    pub(super) throttled: Statistic,
    pub(super) nmi_ticks: Statistic,
    pub(super) lost_logs: Statistic,
    /// The sampling NMIs so far that have proved to bring no sample. It is not sent, or cleared.
    pub(super) discarding_nmis: Statistic,
}

impl Statistics {
    pub(super) fn clear(&self) {
        Statistic::clear([&self.sampling_nmis, &self.foreign_nmis, &self.late_nmis]);
        Statistic::clear([&self.throttled, &self.nmi_ticks, &self.lost_logs]);
    }
}
