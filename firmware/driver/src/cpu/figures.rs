//! The figures that a CPU publishes.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A figure with one writer at a time, which anyone may read.
#[derive(Default)]
pub(crate) struct Figure(AtomicU64);

impl Figure {
    fn clear<const N: usize>(figures: [&Self; N]) {
        figures.into_iter().for_each(|figure| figure.set(0));
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// What a CPU publishes about one event. See the wire's `Count` and `Tally`.
#[derive(Default)]
pub(crate) struct Results {
    pub(crate) value: Figure,
    pub(crate) enabled: Figure,
    /// The part of `enabled` that it spent without a counter.
    pub(crate) waited: Figure,
    pub(crate) weight: Figure,
    pub(crate) lost_ring_full: Figure,
    pub(crate) lost_no_interrupt: Figure,
}

impl Results {
    /// The value, enabled and waited, as a task's `Account` gives them.
    pub(crate) fn totals(&self) -> (u64, u64, u64) {
        (self.value.get(), self.enabled.get(), self.waited.get())
    }

    pub(super) fn clear(&self) {
        let Self {
            value,
            enabled,
            waited,
            weight,
            lost_ring_full,
            lost_no_interrupt,
        } = self;
        Figure::clear([
            value,
            enabled,
            waited,
            weight,
            lost_ring_full,
            lost_no_interrupt,
        ]);
    }
}

/// See the wire's `CpuStatus`.
#[derive(Default)]
pub(super) struct Statistics {
    pub(super) sampling_nmis: Figure,
    pub(super) foreign_nmis: Figure,
    pub(super) late_nmis: Figure,
    pub(super) throttled: Figure,
    pub(super) nmi_ticks: Figure,
    pub(super) lost_logs: Figure,
}

impl Statistics {
    pub(super) fn clear(&self) {
        let Self {
            sampling_nmis,
            foreign_nmis,
            late_nmis,
            throttled,
            nmi_ticks,
            lost_logs,
        } = self;
        Figure::clear([
            sampling_nmis,
            foreign_nmis,
            late_nmis,
            throttled,
            nmi_ticks,
            lost_logs,
        ]);
    }
}
