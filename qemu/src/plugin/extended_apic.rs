//! The registers of AMD's extended APIC space through which IBS interrupts. QEMU's APIC lacks them.
//!
//! In the APIC's page QEMU ignores stores to them and reads 0, so the plugin sees the value stored
//! and replaces the value read. That costs other code nothing, since QEMU reaches a device only
//! from the last instruction of a block. In x2APIC mode QEMU would raise #GP, and is given another
//! MSR instead.

use super::access::Reply;
use super::apic;
use super::cpu::Cpu;
use super::data::physical_address;
use super::guest::{PAGE, Register::Cx};
use super::qemu::{MemoryInfo, qemu_plugin_mem_get_value, qemu_plugin_mem_size_shift};
use super::warn_once;
use crate::pmu::EXTENDED_LVT_ENTRIES;

const FEATURES: u64 = 0x400;
const FIRST_LVT: u64 = 0x500;
const STRIDE: u64 = 0x10;
const FIRST_X2APIC_MSR: u32 = 0x800;
/// An MSR that QEMU reads as 0 and never writes: IBS_CTL.
const IGNORED_MSR: u64 = 0xC001_103A;

#[derive(Clone, Copy)]
pub enum Register {
    Features,
    Lvt(usize),
}

impl Register {
    fn at(offset: u64) -> Option<Self> {
        let index = (offset.wrapping_sub(FIRST_LVT) / STRIDE) as usize;
        match offset {
            FEATURES => Some(Self::Features),
            _ if offset.is_multiple_of(STRIDE) && index < EXTENDED_LVT_ENTRIES => {
                Some(Self::Lvt(index))
            }
            _ => None,
        }
    }

    /// The register that the access whose callback is running has reached.
    fn reached(info: MemoryInfo, address: u64) -> Option<Self> {
        let offset = address % PAGE;
        Self::at(offset).filter(|_| {
            qemu_plugin_mem_size_shift(info) == 2
                && physical_address(info, address) == Some(apic::PAGE + offset)
        })
    }
}

impl Cpu {
    fn read_extended(&mut self, register: Register) -> u32 {
        self.notice_reset();
        match register {
            Register::Features => (EXTENDED_LVT_ENTRIES as u32) << 16,
            Register::Lvt(index) => self.pmu.extended_lvt(index),
        }
    }

    fn write_extended(&mut self, register: Register, value: u32) {
        self.notice_reset();
        if let Register::Lvt(index) = register {
            self.pmu.set_extended_lvt(index, value);
        }
    }

    /// After a load that ends its block. `destination` is the number of its register, if it is a MOV.
    pub fn load_from_device(&mut self, info: MemoryInfo, address: u64, destination: Option<u8>) {
        let Some(register) = Register::reached(info, address) else {
            return;
        };
        let Some(number) = destination else {
            let offset = address % PAGE;
            return warn_once(format!(
                "APIC register {offset:#x} reads as 0 unless it is read with MOV"
            ));
        };
        let value = self.read_extended(register);
        self.reply = Some(Reply::Loaded { number, value });
        self.ring_alarm();
    }

    /// After a store that ends its block.
    pub fn store_to_device(&mut self, info: MemoryInfo, address: u64) {
        if let Some(register) = Register::reached(info, address) {
            let stored = qemu_plugin_mem_get_value(info);
            // SAFETY: the access had four bytes, which QEMU puts at the start of the union.
            let value = unsafe { stored.data.as_ptr().cast::<u32>().read() };
            self.write_extended(register, value);
        }
    }

    /// The register that `msr` is, in x2APIC mode.
    pub fn extended_register(&self, msr: u32) -> Option<Register> {
        let offset = u64::from(msr.checked_sub(FIRST_X2APIC_MSR)?) * STRIDE;
        Register::at(offset).filter(|_| self.pmu.model.family.has_ibs() && self.apic.is_x2apic())
    }

    /// Before a WRMSR of `written` to `register`, or else an RDMSR.
    pub fn access_extended(&mut self, register: Register, written: Option<u64>) {
        if let Some(value) = written {
            self.write_extended(register, value as u32);
        }
        self.reply = Some(Reply::Diverted {
            rcx: self.guest.get(Cx),
            value: written.is_none().then(|| self.read_extended(register)),
        });
        self.guest.set(Cx, IGNORED_MSR);
        self.ring_alarm();
    }
}
