//! CPUID, RDMSR, WRMSR and RDPMC.
//!
//! QEMU computes flags lazily, and skipping an instruction in mid-block loses them. So these
//! instructions run as they would without a PMU, and their results are replaced afterwards. Only
//! RDPMC, which QEMU refuses, is skipped, and [`split`] has it start a block.

use super::apic::Apic;
use super::clock::{Clock, Word};
use super::cpu::Cpu;
use super::data::CoherentCaches;
use super::guest::{INTERRUPT_FLAG, Register::*, VM86_FLAG};
use super::probes::Probes;
use super::split;
use super::svm::{EFER, Intercept};
use super::{options, say, warn_once};
use crate::events::CODE_AND_MASK;
use crate::models::Family;
use crate::pmu::INTERRUPT;
use crate::registers::MISC_ENABLE;
use crate::{Access, Cause, Event, FAULT_EXIT_STATUS, Fault, Ring};

/// An MSR that QEMU answers with #GP in every mode: the last of the x2APIC range.
const FAULTING_MSR: u64 = 0x8FF;

/// CR4.PCE, which allows RDPMC outside ring 0.
const USER_RDPMC: u64 = 1 << 8;

/// The registers that allow RDPMC.
#[derive(Clone, Copy)]
pub struct Privilege {
    cr4: u64,
    ss: u64,
}

/// What must be done to the registers once the current instruction has run.
#[derive(Clone, Copy)]
pub enum Reply {
    /// Put this in EDX:EAX.
    Value(u64),
    /// Amend the answer to CPUID with these EAX, ECX and EDX.
    Cpuid { question: [u32; 3], retired: u64 },
    /// Put back the RCX that was replaced to provoke a #GP.
    Restore(u64),
    /// Put back the RCX that was replaced to avoid a #GP, and put any value in EDX:EAX.
    Diverted { rcx: u64, value: Option<u32> },
    /// Set these bits in EDX:EAX.
    Bits(u64),
    /// Put `value` in the general register with this number.
    Loaded { number: u8, value: u32 },
}

impl Cpu {
    pub fn cpuid(&mut self) {
        if self.is_intercepted(Intercept::Cpuid) {
            return;
        }
        self.reply = Some(Reply::Cpuid {
            question: [Ax, Cx, Dx].map(|register| self.guest.get32(register)),
            retired: self.retired(),
        });
    }

    pub fn rdmsr(&mut self, address: u64) {
        let msr = self.guest.get32(Cx);
        if self.ring != Ring::Kernel || self.is_msr_intercepted(msr, false) {
            return;
        }
        if !self.pmu.serves(msr) {
            self.notice_reset();
            if let Some(register) = self.extended_register(msr) {
                return self.access_extended(register, None);
            }
            self.reply = match msr {
                MISC_ENABLE => self.pmu.rdmsr(msr).ok().map(Reply::Bits),
                _ => self.apic.read(msr).map(Reply::Value),
            };
            return;
        }
        self.begin_access();
        let read = self.pmu.rdmsr(msr);
        self.set_alarm();
        match read {
            Ok(value) => self.reply = Some(Reply::Value(value)),
            Err(fault) => self.raise(fault, address),
        }
    }

    pub fn wrmsr(&mut self, address: u64) {
        let msr = self.guest.get32(Cx);
        if self.ring != Ring::Kernel || self.is_msr_intercepted(msr, true) {
            return;
        }
        if msr == EFER && self.vmrun.is_none() {
            self.write_efer();
        } else if options().is_outside() {
            // The guest has no PMU.
        } else if Apic::follows(msr) {
            self.notice_reset();
            let value = self.guest.get_edx_eax();
            self.apic.observe_write(&mut self.guest, msr, value);
        } else if let Some(register) = self.extended_register(msr) {
            let value = self.guest.get_edx_eax();
            self.access_extended(register, Some(value));
        } else if self.pmu.serves(msr) {
            self.begin_access();
            match self.pmu.wrmsr(msr, self.guest.get_edx_eax()) {
                Ok(()) => self.serve_programmed_events(),
                Err(fault) => self.raise(fault, address),
            }
            self.set_alarm();
        }
    }

    /// Returns whether the instruction is done, and must be skipped.
    pub fn rdpmc(&mut self, address: u64) -> bool {
        split::restore();
        let is_denied = self.ring != Ring::Kernel && self.guest.get(Cr4) & USER_RDPMC == 0;
        if is_denied || self.is_intercepted(Intercept::Rdpmc) {
            return false;
        }
        self.begin_access();
        self.set_alarm();
        let read = self.pmu.rdpmc(self.guest.get32(Cx));
        match read {
            Ok(value) => self.guest.set_edx_eax(value),
            Err(fault) => {
                self.report(fault, address);
                self.drop_privilege();
            }
        }
        read.is_ok()
    }

    /// Makes the RDPMC raise #GP, which QEMU does only outside ring 0 and without CR4.PCE.
    fn drop_privilege(&mut self) {
        // A hypervisor that intercepts the #GP would see the changed registers.
        if self.vmrun.is_some() {
            return;
        }
        let [cr4, ss, flags] = [Cr4, Ss, Flags].map(|register| self.guest.get(register));
        self.lost_privilege = Some(Privilege { cr4, ss });
        self.guest.set(Cr4, cr4 & !USER_RDPMC);
        if self.ring == Ring::Kernel {
            // The ring is that of SS, and any other selector is of ring 3 in virtual-8086 mode.
            self.guest.set(Flags, flags | VM86_FLAG);
            self.guest.set(Ss, ss ^ 1);
            self.guest.set(Flags, flags);
        }
    }

    /// Undoes that, once the exception is raised and before it is delivered.
    pub fn restore_privilege(&mut self) {
        if let Some(Privilege { cr4, ss }) = self.lost_privilege.take() {
            self.guest.set(Cr4, cr4);
            self.guest.set(Ss, ss);
        }
    }

    /// Finishes the last instruction, if it was one of these.
    pub fn apply_reply(&mut self) {
        match self.reply.take() {
            None => {}
            Some(Reply::Value(value)) => self.guest.set_edx_eax(value),
            Some(Reply::Restore(rcx)) => self.guest.set(Cx, rcx),
            Some(Reply::Diverted { rcx, value }) => {
                self.guest.set(Cx, rcx);
                if let Some(value) = value {
                    self.guest.set_edx_eax(value.into());
                }
            }
            Some(Reply::Bits(bits)) => {
                let value = self.guest.get_edx_eax();
                self.guest.set_edx_eax(value | bits);
            }
            Some(Reply::Loaded { number, value }) => self.guest.set_general(number, value.into()),
            Some(Reply::Cpuid { question, retired }) => {
                let registers = [Ax, Bx, Cx, Dx];
                let answer = registers.map(|register| self.guest.get32(register));
                let answer = self.pmu.amend_cpuid(question, answer, retired);
                for (register, value) in registers.into_iter().zip(answer) {
                    self.guest.set(register, value.into());
                }
            }
        }
    }

    fn begin_access(&mut self) {
        self.settle();
        if let Some(nmi) = &mut self.nmi {
            nmi.accesses += 1;
        }
    }

    /// Gets the probes that the counters' events need, and warns of events that stay at 0.
    fn serve_programmed_events(&mut self) {
        let leased = self.serve_precise_sampling();
        self.lease(leased);
        let mut probes = Probes::default();
        for (index, counter) in self.pmu.counters.iter().enumerate() {
            if self.pmu.model.is_load_latency(counter.select) {
                // Its probes are leased.
            } else if let Some(event) = counter.event {
                probes = probes.with(Probes::needed_for(event));
                if counter.select & INTERRUPT != 0 {
                    probes = probes.with(Probes::REWIND);
                }
            } else if [Ring::Kernel, Ring::User]
                .iter()
                .any(|&ring| self.pmu.is_running(index, ring))
                && !is_placeholder(self.pmu.model.family, counter.select)
            {
                warn_once(format!(
                    "event select {:#x} is not modelled on counter {index} of {}, which will not advance",
                    counter.select, self.pmu.model.name
                ));
            }
        }
        self.need_probes(probes);
    }

    /// Returns the probes that PEBS, IBS and the last branch records need, and warns of what they
    /// will never sample.
    fn serve_precise_sampling(&mut self) -> Probes {
        const FETCH_ENABLE: u64 = 1 << 48;
        let (pmu, mut probes) = (&self.pmu, Probes::default());
        if pmu.pebs_enable != 0 || pmu.ibs.is_enabled() {
            probes = Probes::STEPS.with(Probes::REWIND);
        }
        if pmu.records_branches() {
            probes = probes.with(Probes::BRANCHES).with(Probes::TRAIL);
        }
        if pmu.ibs.is_enabled() {
            probes = probes.with(Probes::BRANCHES);
        }
        if pmu.ibs.is_enabled() || pmu.latency_counters() != 0 {
            probes = probes.with(Probes::needed_for(Event::LoadL2Misses));
            self.coherent_caches.get_or_insert_with(CoherentCaches::new);
        } else {
            self.coherent_caches = None;
        }
        for (index, counter) in pmu.counters.iter().enumerate() {
            if pmu.pebs_enable >> index & 1 != 0
                && !pmu.writes_records(index)
                && counter.event.is_some()
                && (pmu.is_running(index, Ring::Kernel) || pmu.is_running(index, Ring::User))
            {
                warn_once(format!(
                    "event select {:#x} is not a precise event of {}, and writes no PEBS records",
                    counter.select, pmu.model.name
                ));
            }
        }
        if pmu.ibs.fetch[0] & FETCH_ENABLE != 0 {
            warn_once("IBS fetch sampling is not modelled, and takes no samples".into());
        }
        probes
    }

    /// Adds probes for good, and starts to use those and any that it has just leased.
    pub fn need_probes(&mut self, probes: Probes) {
        if !self.kept_probes.has(probes) {
            self.kept_probes = self.kept_probes.with(probes);
            probes.request();
        }
        let all = self.probes.with(probes).with(self.lease.probes);
        if all != self.probes {
            self.probes = all;
            self.masked = self.guest.get(Flags) & INTERRUPT_FLAG == 0;
            // No branch is under way, but probes that have since been removed may have left one.
            self.trail.cancel();
            Clock::with(self.index, |clock| clock.take(Word::Branch));
        }
    }

    /// Reports `fault`, and if the run goes on, makes the RDMSR or WRMSR raise #GP.
    fn raise(&mut self, fault: Fault, address: u64) {
        if !is_probe(self.pmu.model.family, fault) {
            self.report(fault, address);
        }
        self.reply = Some(Reply::Restore(self.guest.get(Cx)));
        self.guest.set(Cx, FAULTING_MSR);
    }

    pub fn report(&self, fault: Fault, address: u64) {
        let model = self.pmu.model.name;
        let (exception, lenience) = match fault.cause() {
            Cause::Unmapped => ("#PF", "drop the record"),
            _ => ("#GP", "let the guest handle that"),
        };
        if options().strict {
            say(format_args!(
                "{exception} on {model}, CPU {} at {address:#x}: {fault}",
                self.index
            ));
            say(format_args!(
                "the real part would fault here; to {lenience}, pass strict=off"
            ));
            std::process::exit(FAULT_EXIT_STATUS);
        }
        warn_once(format!("{exception} on {model} at {address:#x}: {fault}"));
    }
}

/// Whether drivers program `select` without wanting its count: to park a counter, or for the
/// sequence that Nehalem's errata prescribe.
fn is_placeholder(family: Family, select: u64) -> bool {
    matches!(
        (family, select & CODE_AND_MASK),
        (_, 0) | (Family::P6, 0x2E) | (Family::Nehalem, 0xB1 | 0xB5 | 0xD2)
    )
}

/// KVM hides auxiliary registers that the processor's model number promises. Reading them under
/// fault recovery is the only way for a guest to find out, so that is no error.
fn is_probe(family: Family, fault: Fault) -> bool {
    family == Family::KvmIntel
        && matches!(
            fault.access,
            Access::Rdmsr(0x1A6 | 0x1A7 | 0x1C9 | 0x3F6 | 0x3F7)
        )
}
