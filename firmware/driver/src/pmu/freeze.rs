//! Pausing a group's counters around the driver's own work, so that they do not count it.
//!
//! With a global control register (IA32_PERF_GLOBAL_CTRL, or AMD's PerfCntGlobalCtl) that takes one
//! write. Without one, each running counter's event-select register is rewritten.

use super::group::{CounterGroup, NmiPlan};
use crate::hw::Hardware;

impl CounterGroup {
    /// Says, while frozen, whether a counter is to run after the thaw.
    pub(crate) fn set_running(&mut self, hardware: &impl Hardware, position: usize, running: bool) {
        let Some(counter) = self.counters.get_mut(position) else {
            return;
        };
        if core::mem::replace(&mut counter.running, running) == running {
            return;
        }
        self.thawed ^= counter.bit();
        if self.global.is_none() && !running {
            counter.set_counting(hardware, false);
        }
    }

    pub(crate) fn set_frozen(&self, hardware: &impl Hardware, frozen: bool) {
        // SAFETY: the caller of `claim` vouches for the registers and for the counters' encodings. The
        // frozen values only lack some of the bits.
        unsafe {
            if let Some(global) = self.global {
                let enabled = if frozen { self.others } else { self.thawed };
                return hardware.write_msr(global.control, enabled);
            }
            for counter in self.counters.iter().filter(|counter| counter.running) {
                let select = if frozen {
                    counter.frozen
                } else {
                    counter.control
                };
                hardware.write_msr(counter.control_msr, select);
            }
        }
    }

    /// Works out which registers an NMI must write, given that the first `sampled` counters interrupt.
    /// Returns the set of those counters.
    pub(crate) fn plan_nmi(&mut self, sampled: usize) -> u64 {
        let armed = (self.counters.iter().take(sampled)).fold(0, |set, it| set | it.bit());
        // Under a hypervisor a freeze costs two exits, and a lone counter is loaded anew in any case.
        let freezes = sampled != 0 && !(self.is_virtual && self.counters.len() == 1);
        let (control, status) = (self.global.filter(|_| freezes), self.global);
        let status = status.filter(|_| sampled != 0 && self.needs_status_cleared);
        self.nmi = NmiPlan {
            freezes,
            global_control: control.map_or(0, |global| global.control),
            clear_status: status.map_or(0, |global| global.clear_status),
            armed,
        };
        armed
    }

    /// Has the NMI leave the status bits of this set of counters alone. With PEBS, such a bit arms a record.
    pub(crate) fn leave_status_of(&mut self, counters: u64) {
        self.nmi.armed &= !counters;
    }

    /// As [`CounterGroup::set_frozen`], where the NMI needs it.
    #[inline(always)]
    pub(crate) fn set_frozen_in_nmi(&self, hardware: &impl Hardware, frozen: bool) {
        if self.nmi.global_control != 0 {
            let enabled = if frozen { self.others } else { self.thawed };
            // SAFETY: `set_frozen` would make the same write.
            unsafe { hardware.write_msr(self.nmi.global_control, enabled) };
        } else if self.nmi.freezes {
            self.set_frozen(hardware, frozen);
        }
    }

    /// Clears the sampled counters' bits in the overflow status register, where a bit that stays set
    /// could hold back the next interrupt. Intel's register for this is IA32_PERF_GLOBAL_OVF_CTRL.
    #[inline(always)]
    pub(crate) fn clear_overflows(&self, hardware: &impl Hardware) {
        if self.nmi.clear_status != 0 {
            // SAFETY: the caller of `claim` vouches for the register, and the group holds these counters.
            unsafe { hardware.write_msr(self.nmi.clear_status, self.nmi.armed) };
        }
    }
}
