//! Decides whether an NMI is the driver's.
//!
//! No register gives an NMI's cause. While a CPU handles one NMI it holds at most one more pending, so
//! several causes can merge into a single NMI (SDM, "Handling Multiple NMIs"). Each NMI therefore
//! handles every cause that it finds. The NMIs of all but one may still arrive, and will then find no
//! cause. The driver claims that many of those, for a limited time, and hands any other back.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::{cpu::Cpu, mailbox::command, system::ThisCpu};
use crate::{
    hw::{Hardware, Nmi, Registers},
    kernel::Kernel,
    pmu,
};

/// One NMI can be pending while another is on its way.
const MAX_EXPECTED: i32 = 2;
/// How long an AMD part may take to deliver an NMI.
const LATE_NMI_MS: u32 = 100;
/// A virtual CPU can be paused between announcing an NMI and sending it.
const LATE_VIRTUAL_NMI_MS: u32 = 2000;

impl<K: Kernel, H: Hardware> ThisCpu<'_, K, H> {
    /// Counts this NMI's causes besides overflows: another CPU, and the NMI timer. The timer interrupts
    /// only one CPU, which passes each tick on to the others here.
    pub(super) fn take_other_causes(&self, registers: &Registers) -> i32 {
        let was_sent = self.cpu.mailbox.take_sent_nmi();
        let timer = (self.setup.nmi_timer).filter(|_| self.cpu.has_timer.load(Acquire));
        let has_ticked = timer.is_some_and(|timer| timer.acknowledge_at(registers));
        let wants_tick = |cpu: &&Cpu| has_ticked && cpu.wants_ticks.load(Relaxed);
        for cpu in self.cpus.iter().filter(wants_tick) {
            cpu.mailbox.post(command::TICK);
            if cpu.index != self.cpu.index {
                cpu.interrupt(self.hardware, self.cpu);
            }
        }
        i32::from(was_sent) + i32::from(has_ticked)
    }

    /// Gives the answer for an NMI that has handled this many causes.
    pub(super) fn claim_nmi(&self, causes: i32) -> Nmi {
        self.expect_nmis(causes - 1);
        if causes == 0 {
            self.forget_overdue_nmis();
            if !self.cpu.expects_nmi() {
                self.cpu.statistics.foreign_nmis.add(1);
                return Nmi::NotMine;
            }
            self.cpu.expected_nmis.fetch_sub(1, AcqRel);
            self.cpu.statistics.late_nmis.add(1);
        }
        Nmi::Mine
    }

    /// The same for an NMI that found the state in use. It may read the counters, but must leave their
    /// overflows to the code that it interrupted.
    #[cold]
    pub(super) fn claim_deferred_nmi(&self, registers: &Registers) -> Nmi {
        if let Some(identity) = self.cpu.identity.get() {
            identity.unmask_lvtpc(self.hardware);
        }
        let causes = self.take_other_causes(registers);
        if causes == 0 && self.has_overflowed() {
            // Whoever takes the overflow will expect an NMI for it, and this was that NMI.
            self.cpu.expected_nmis.fetch_sub(1, AcqRel);
            return Nmi::Mine;
        }
        self.claim_nmi(causes)
    }

    /// Whether any source has a sample waiting. It does not use the state.
    pub(super) fn has_overflowed(&self) -> bool {
        if let Some(extension) = self.extension {
            return extension.has_overflowed(self, self.cpu);
        }
        let (identity, armed) = (self.cpu.identity.get(), self.cpu.armed.load(Relaxed));
        // SAFETY: this is the current CPU, in ring 0, and it has the counters that it armed.
        identity.is_some_and(|it| unsafe { pmu::any_overflowed(self.hardware, &it.info, armed) })
    }

    /// Notes causes that were handled before their NMIs came.
    pub(super) fn expect_nmis(&self, count: i32) {
        if count > 0 {
            self.forget_overdue_nmis();
            self.cpu.expected_since.set(self.hardware.ticks());
            self.cpu.expected_nmis.fetch_add(count, AcqRel);
            self.cpu.expected_nmis.fetch_min(MAX_EXPECTED, AcqRel);
        }
    }

    pub(super) fn forget_overdue_nmis(&self) {
        let (since, now) = (self.cpu.expected_since.get(), self.hardware.ticks());
        if self.clock.has_passed(self.cpu.late_nmi_ms(), since, now) {
            self.cpu.expected_nmis.fetch_min(0, AcqRel);
        }
    }
}

impl Cpu {
    /// Whether an NMI has yet to come for a cause that has been handled. It may never come.
    pub(crate) fn expects_nmi(&self) -> bool {
        self.expected_nmis.load(Acquire) > 0
    }

    /// How long an expected NMI may take to come.
    pub(crate) fn late_nmi_ms(&self) -> u32 {
        match self.identity.get() {
            Some(identity) if identity.info.hypervisor => LATE_VIRTUAL_NMI_MS,
            _ => LATE_NMI_MS,
        }
    }
}
