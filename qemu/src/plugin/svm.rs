//! AMD's Secure Virtual Machine: follows a CPU into a hypervisor's guest, and out again.
//!
//! QEMU tells a plugin of neither. VMRUN enters the guest, and the host always goes on at the
//! instruction after it.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::clock::{Clock, Word};
use super::cpu::Cpu;
use super::guest::{Guest, RESUME_FLAG, Register::*};
use super::probes::Probes;
use super::tagged::{Started, Tagged};
use crate::{Ring, SvmMode};

pub const EFER: u32 = 0xC000_0080;
pub const SVM_ENABLE: u64 = 1 << 12;

/// The addresses that follow a VMRUN.
static RESUME_ADDRESSES: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

pub fn note_resume_address(address: u64) {
    RESUME_ADDRESSES.lock().unwrap().insert(address);
}

pub fn is_resume_address(address: u64) -> bool {
    RESUME_ADDRESSES.lock().unwrap().contains(&address)
}

/// What a hypervisor can intercept, as its bit in the VMCB.
#[derive(Clone, Copy)]
pub enum Intercept {
    Nmi = 1,
    Rdpmc = 15,
    Cpuid = 18,
    Msr = 28,
}

/// The physical address of a virtual machine control block.
#[derive(Clone, Copy)]
struct Vmcb(u64);

impl Vmcb {
    const INTERCEPTS: u64 = 0x00C;
    const MSR_PERMISSIONS: u64 = 0x048;
    const EXIT_CODE: u64 = 0x070;
    const CS_BASE: u64 = 0x418;
    const RFLAGS: u64 = 0x570;
    const RIP: u64 = 0x578;

    fn read(self, machine: &mut Guest, field: u64) -> u64 {
        let mut half = |offset| u64::from(machine.read_physical(self.0 + offset).unwrap_or(0));
        half(field) | half(field + 4) << 32
    }
}

/// A VMRUN whose guest is running.
#[derive(Clone, Copy)]
pub struct Vmrun {
    address: u64,
    vmcb: Vmcb,
    host_cr3: u64,
}

impl Cpu {
    /// Sees the host's WRMSR of EFER.
    pub fn write_efer(&mut self) {
        self.settle();
        self.pmu
            .set_svm_mode(match self.guest.get(Ax) & SVM_ENABLE {
                0 => SvmMode::Disabled,
                _ => SvmMode::Host,
            });
        self.set_alarm();
    }

    /// Before the VMRUN at `address`, which counts as the host's. A guest's own is intercepted.
    pub fn vmrun(&mut self, address: u64) {
        self.settle();
        if self.pmu.svm_mode == SvmMode::Host && self.ring == Ring::Kernel {
            self.vmrun = Some(Vmrun {
                address,
                vmcb: Vmcb(self.guest.get(Ax)),
                host_cr3: self.guest.get(Cr3),
            });
            self.pmu.set_svm_mode(SvmMode::Guest);
            self.need_probes(Probes::STARTS);
        }
        self.leave_context();
    }

    /// Whether the CPU is at its last VMRUN's host again. A guest may use the same addresses.
    fn is_at_host(&mut self, vmrun: Vmrun) -> bool {
        self.guest.get(Ax) == vmrun.vmcb.0 && self.guest.get(Cr3) == vmrun.host_cr3
    }

    /// Undoes [`Cpu::vmrun`] if the exception at `address` is that instruction's own.
    pub fn notice_failed_vmrun(&mut self, address: u64) {
        if let Some(vmrun) = self.vmrun
            && vmrun.address == address
            && self.is_at_host(vmrun)
        {
            self.leave_guest();
        }
    }

    /// At the start of a block that follows a VMRUN.
    pub fn vmexit(&mut self) {
        /// The exit codes of INTR, NMI, SMI, INIT and VINTR, which come between instructions.
        const INTERRUPTS: std::ops::RangeInclusive<u64> = 0x60..=0x64;
        let Some(vmrun) = self.vmrun.filter(|&vmrun| self.is_at_host(vmrun)) else {
            return;
        };
        let [code, base, rip, flags] = [Vmcb::EXIT_CODE, Vmcb::CS_BASE, Vmcb::RIP, Vmcb::RFLAGS]
            .map(|field| vmrun.vmcb.read(&mut self.guest, field));
        let address = base.wrapping_add(rip);
        let branch = Clock::with(self.index, |clock| clock.take(Word::Branch));
        match self.started_at(address) {
            // It was under way already, so it is counted neither now nor when it resumes.
            Some(Started::Repeated) if flags & RESUME_FLAG != 0 => {}
            Some(_) if !INTERRUPTS.contains(&code) => {
                Clock::with(self.index, |clock| clock.adjust(-1));
                self.returning = false;
            }
            _ => self.resolve_branch(branch, Tagged(address)),
        }
        self.rewind.forget_block();
        (self.exceptions, self.reply) = (0, None);
        self.settle();
        self.finish_iret(address);
        self.leave_guest();
    }

    fn leave_guest(&mut self) {
        self.vmrun = None;
        self.pmu.set_svm_mode(SvmMode::Host);
        self.leave_context();
    }

    /// The instruction that started last, if it is at `address`. Needs [`Probes::STARTS`].
    pub fn started_at(&self, address: u64) -> Option<Started> {
        Clock::with(self.index, |clock| clock.take(Word::Started)).started_at(address)
    }

    /// Whether the CPU is in a guest whose hypervisor takes this over.
    pub fn is_intercepted(&mut self, intercept: Intercept) -> bool {
        self.vmrun.is_some_and(|vmrun| {
            vmrun.vmcb.read(&mut self.guest, Vmcb::INTERCEPTS) >> intercept as u32 & 1 != 0
        })
    }

    /// The same for an access to `msr`, which has a bit for reads and one for writes in a map.
    pub fn is_msr_intercepted(&mut self, msr: u32, is_write: bool) -> bool {
        const MSRS_IN_RANGE: u32 = 0x2000;
        const RANGES: [u32; 3] = [0, 0xC000_0000, 0xC001_0000];
        let Some(vmrun) = self.vmrun.filter(|_| self.is_intercepted(Intercept::Msr)) else {
            return false;
        };
        let offset = msr % MSRS_IN_RANGE;
        let Some(range) = RANGES.iter().position(|&first| first == msr - offset) else {
            return true;
        };
        let bit = u64::from(2 * (range as u32 * MSRS_IN_RANGE + offset) + u32::from(is_write));
        let map = vmrun.vmcb.read(&mut self.guest, Vmcb::MSR_PERMISSIONS);
        let word = self.guest.read_physical(map + bit / 32 * 4);
        word.is_none_or(|word| word >> (bit % 32) & 1 != 0)
    }
}
