//! All that the driver keeps for one CPU. Any CPU may use these fields.

use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed,
};

use barepmc_wire::{CpuStatus, Error, MAX_EVENTS, NoDetail, Record};

use super::{
    identity::Identity,
    mailbox::Mailbox,
    state::CpuState,
    totals::{EventTotals, Statistics},
};
use crate::{
    buffer::{Ring, entry},
    hw::Hardware,
    support::Statistic,
};

/// Marks a refusal for want of PEBS, IBS or the last branch records, and not of a counter.
pub(super) const SOURCE_IN_USE: u8 = 1 << 7;

#[derive(Default)]
pub(crate) struct Cpu {
    pub(crate) index: u16,
    /// Set when the CPU is added.
    pub(crate) identity: spin::Once<Identity>,
    pub(crate) mailbox: Mailbox<CpuState>,
    /// Whoever has access to the state is its producer, and the controller is its consumer.
    pub(crate) ring: Ring,
    pub(crate) totals: [EventTotals; MAX_EVENTS],
    pub(super) statistics: Statistics,
    /// The serial of the task that is running.
    pub(crate) task: AtomicU32,
    /// Whether a task switch needs more than a store to `task`.
    pub(crate) counts_per_task: AtomicBool,
    /// Whether the NMI timer interrupts this CPU, and whether this CPU samples the timer's ticks.
    pub(crate) has_timer: AtomicBool,
    pub(crate) wants_ticks: AtomicBool,
    /// Whether the events' `region_costs` are known.
    pub(crate) regions_calibrated: AtomicBool,
    /// One more than the event that could not start, or 0. See [`SOURCE_IN_USE`].
    pub(super) refused: AtomicU8,
    /// The set of counters that raise NMIs.
    pub(super) armed: AtomicU64,
    /// Causes that have been handled, less the NMIs that have come for them, and when that last grew.
    pub(super) expected_nmis: AtomicI32,
    pub(super) expected_since: Statistic,
}

impl Cpu {
    /// Clears the last measurement's results, lets `fill` describe the next, and posts its start.
    ///
    /// # Safety
    ///
    /// The caller is the controller.
    pub(crate) unsafe fn prepare(
        &self,
        fill: impl FnOnce(&mut CpuState) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let fill = |state: &mut CpuState| {
            state.clear();
            self.refused.store(0, Relaxed);
            self.regions_calibrated.store(false, Relaxed);
            self.ring.clear();
            self.totals.iter().for_each(EventTotals::clear);
            self.statistics.clear();
            fill(state)
        };
        // SAFETY: there is one controller at a time.
        unsafe { self.mailbox.prepare(fill) }.unwrap_or(Err(Error::TimedOut))
    }

    /// Sends it an NMI from `sender`, the current CPU, whose interrupts are off.
    pub(crate) fn interrupt(&self, hardware: &impl Hardware, sender: &Cpu) {
        let apic = sender.identity.get().and_then(|sender| sender.apic);
        if let Some((apic, target)) = apic.zip(self.identity.get().filter(|it| it.apic.is_some())) {
            (self.mailbox).interrupt(|| apic.send_nmi(hardware, target.apic_id));
        }
    }

    /// Whether some counter is to raise NMIs.
    pub(crate) fn is_armed(&self) -> bool {
        self.armed.load(Relaxed) != 0
    }

    #[inline]
    pub(crate) fn sampling_nmis(&self) -> u64 {
        self.statistics.sampling_nmis.get()
    }

    /// A number that rises with each NMI that brings a sample.
    #[inline]
    pub(crate) fn fruitful_nmis(&self) -> u64 {
        (self.sampling_nmis()).wrapping_sub(self.statistics.discarding_nmis.get())
    }

    /// Counts an NMI that brought a sample, and returns its number.
    #[inline(always)]
    pub(super) fn count_nmi(&self) -> u64 {
        let count = self.sampling_nmis().wrapping_add(1);
        self.statistics.sampling_nmis.set(count);
        count
    }

    /// Counts the time from `since` as spent on a sample. 32 bits of it are enough, and quicker.
    #[inline(always)]
    pub(super) fn charge_time(&self, hardware: &impl Hardware, since: u64) {
        let ticks = hardware.ticks().wrapping_sub(since) as u32;
        self.statistics.nmi_ticks.add(ticks.into());
    }

    /// Why it could not start.
    pub(crate) fn refusal(&self) -> Option<Error> {
        let refused = self.refused.load(Relaxed).checked_sub(1)?;
        let (event, cause) = (refused & !SOURCE_IN_USE, NoDetail::IN_USE);
        Some(match refused & SOURCE_IN_USE {
            0 => Error::NoCounterFree { event },
            _ => Error::NoDetail { event, cause },
        })
    }

    /// Queues the record of a task's turn or of a region. The caller has access to the state.
    pub(crate) fn log(&self, record: &Record) {
        if !entry::push_record(&self.ring, record) {
            self.statistics.lost_logs.add(1);
        }
    }

    pub(crate) fn status(&self, failure: Option<Error>) -> CpuStatus {
        let statistics = &self.statistics;
        CpuStatus {
            cpu: self.index,
            sampling_nmis: statistics.sampling_nmis.get(),
            foreign_nmis: statistics.foreign_nmis.get(),
            late_nmis: statistics.late_nmis.get(),
            throttled: statistics.throttled.get(),
            nmi_ticks: statistics.nmi_ticks.get(),
            lost_logs: statistics.lost_logs.get(),
            failure,
        }
    }
}
