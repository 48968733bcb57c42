//! Each CPU's local APIC. SDM, "Advanced Programmable Interrupt Controller (APIC)".
//!
//! A counter's overflow reaches its CPU through one entry of the APIC's local vector table: the LVT
//! performance counter register, or LVTPC. The driver sets that entry to deliver an NMI, so that code
//! with interrupts off is sampled too. It reaches other CPUs through the interrupt command register.
//!
//! In xAPIC mode the registers are a page of memory. In x2APIC mode they are MSRs.

use core::ptr::{NonNull, null_mut, with_exposed_provenance_mut};

use x86::msr::{IA32_APIC_BASE, IA32_X2APIC_ICR};

use super::instructions::Hardware;

/// Offsets in the page, from the SDM's table "Local APIC Register Address Map".
#[derive(Clone, Copy)]
enum Register {
    Id = 0x20,
    Version = 0x30,
    SpuriousInterruptVector = 0xF0,
    /// The two halves of the ICR. Writing the low one sends an interrupt to the CPU that the high one
    /// names. SDM, "Interrupt Command Register (ICR)".
    IcrLow = 0x300,
    IcrHigh = 0x310,
    /// SDM, "Local Vector Table".
    Lvtpc = 0x340,
    /// AMD's four further entries. APM, "Extended Interrupts".
    Extended0 = 0x500,
    Extended1 = 0x510,
    Extended2 = 0x520,
    Extended3 = 0x530,
}

/// In x2APIC mode, a register's MSR is this plus a sixteenth of its offset.
const X2APIC_MSRS: u32 = 0x800;

/// In the ICR and in LVTPC: the delivery mode NMI, and the delivery status "send pending".
const DELIVER_NMI: u32 = 0b100 << 8;
const SEND_PENDING: u32 = 1 << 12;
/// In the ICR: the level "assert".
const ASSERT: u32 = 1 << 14;
/// In LVTPC.
const MASKED: u32 = 1 << 16;

/// The local APIC of whichever CPU uses it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalApic {
    /// `None` in x2APIC mode.
    page: Option<NonNull<u32>>,
}

// SAFETY: the page is mapped for every CPU, and each reaches its own registers through it.
unsafe impl Send for LocalApic {}
// SAFETY: as above.
unsafe impl Sync for LocalApic {}

impl LocalApic {
    /// This CPU's APIC, if it is enabled. SDM, "Enabling or Disabling the Local APIC".
    ///
    /// # Safety
    ///
    /// `page` is where an xAPIC's registers are mapped. The caller and every user of the result are in
    /// ring 0, on CPUs that handle NMIs and whose APICs are in this one's present mode.
    pub(crate) unsafe fn open(hardware: &impl Hardware, page: usize) -> Option<Self> {
        /// In EDX of CPUID leaf 1.
        const HAS_APIC: u32 = 1 << 9;
        /// In IA32_APIC_BASE: x2APIC mode, and the global enable.
        const EXTD: u64 = 1 << 10;
        const EN: u64 = 1 << 11;
        /// In the spurious-interrupt vector register. While it is clear, LVTPC stays masked.
        const SOFTWARE_ENABLE: u32 = 1 << 8;
        let [signature, _, _, features] = hardware.cpuid(1, 0, 0);
        let base = match signature >> 8 & 0xF {
            _ if features & HAS_APIC == 0 => 0,
            // A Pentium's APIC has no such MSR, and is always on.
            ..=5 => EN,
            // SAFETY: the MSR exists wherever CPUID announces an APIC from family 6 on.
            _ => unsafe { hardware.read_msr(IA32_APIC_BASE) },
        };
        let page = match base & (EN | EXTD) {
            0 | EXTD => return None,
            EN => Some(NonNull::new(with_exposed_provenance_mut(page))?),
            _ => None,
        };
        let (apic, register) = (Self { page }, Register::SpuriousInterruptVector);
        let spurious = apic.read(hardware, register);
        if spurious & SOFTWARE_ENABLE == 0 {
            // SAFETY: the other bits are as they were read.
            unsafe { apic.write(hardware, register, spurious | SOFTWARE_ENABLE) };
        }
        Some(apic)
    }

    /// The page, or null in x2APIC mode, for keeping in an atomic.
    pub(crate) fn into_raw(self) -> *mut u32 {
        self.page.map_or(null_mut(), NonNull::as_ptr)
    }

    /// # Safety
    ///
    /// `page` came from [`LocalApic::into_raw`], and the promises made to `open` still hold.
    pub(crate) unsafe fn from_raw(page: *mut u32) -> Self {
        let page = NonNull::new(page);
        Self { page }
    }

    pub(crate) fn id(self, hardware: &impl Hardware) -> u32 {
        self.read(hardware, Register::Id) >> if self.page.is_some() { 24 } else { 0 }
    }

    /// Whether the local vector table is long enough to have that entry. A Pentium's is not.
    pub(crate) fn has_lvtpc(self, hardware: &impl Hardware) -> bool {
        self.read(hardware, Register::Version) >> 16 & 0xFF >= 4
    }

    pub(crate) fn lvtpc_is_masked(self, hardware: &impl Hardware) -> bool {
        self.read(hardware, Register::Lvtpc) & MASKED != 0
    }

    /// Makes the next overflow an NMI. Intel's parts mask the entry again with each delivery.
    #[inline]
    pub(crate) fn unmask_lvtpc(self, hardware: &impl Hardware) {
        // SAFETY: the value has no reserved bit, and the caller of `open` handles the NMI.
        unsafe { self.write(hardware, Register::Lvtpc, DELIVER_NMI) };
    }

    /// Runs `work`, and then puts LVTPC back as it was.
    pub(crate) fn preserving_lvtpc(self, hardware: &impl Hardware, work: impl FnOnce()) {
        let entry = self.read(hardware, Register::Lvtpc);
        work();
        // SAFETY: this is what the register held, without its read-only bit.
        unsafe { self.write(hardware, Register::Lvtpc, entry & !SEND_PENDING) };
    }

    /// One of AMD's extended entries, or `None` if `offset` is past the last.
    ///
    /// # Safety
    ///
    /// The CPU has said that it has an entry at this offset.
    pub(crate) unsafe fn extended_lvt(self, offset: u8) -> Option<ExtendedLvt> {
        use Register::*;
        let register = *[Extended0, Extended1, Extended2, Extended3].get(usize::from(offset))?;
        Some(ExtendedLvt {
            apic: self,
            register,
        })
    }

    /// Sends an NMI to another CPU. If an earlier interrupt has yet to leave this APIC, it does not wait
    /// for that, but sends nothing and returns false. Maskable interrupts must be off.
    #[must_use]
    pub(crate) fn send_nmi(self, hardware: &impl Hardware, apic_id: u32) -> bool {
        /// The three-wire APIC bus of a P6 takes a microsecond or two to carry a message.
        const MOST_READS: u32 = 64;
        let command = DELIVER_NMI | ASSERT;
        if self.page.is_none() {
            // SDM, "MSR Access in x2APIC Mode": this WRMSR does not wait for earlier stores. CPUID does.
            hardware.cpuid(0, 0, 0);
            let command = u64::from(apic_id) << 32 | u64::from(command);
            // SAFETY: the APIC is in x2APIC mode, and the command has no reserved bit.
            unsafe { hardware.write_msr(IA32_X2APIC_ICR, command) };
            return true;
        }
        let is_idle = || self.read(hardware, Register::IcrLow) & SEND_PENDING == 0;
        if !is_idle() {
            return false;
        }
        // This may have interrupted the kernel between its own two writes, so the destination is put
        // back. That must not overtake the message, which on most CPUs has left by the first read.
        let destination = self.read(hardware, Register::IcrHigh);
        // SAFETY: neither half gets a reserved bit.
        unsafe {
            self.write(hardware, Register::IcrHigh, apic_id << 24);
            self.write(hardware, Register::IcrLow, command);
            (0..MOST_READS).any(|_| is_idle());
            self.write(hardware, Register::IcrHigh, destination);
        }
        true
    }

    fn read(self, hardware: &impl Hardware, register: Register) -> u32 {
        // SAFETY: the caller of `open` vouches for the ring, the page and the mode. Only `IcrHigh` is
        // absent in x2APIC mode, and `send_nmi` does not read it there.
        unsafe {
            match self.page {
                Some(page) => hardware.read_mmio(page.byte_add(register as usize)),
                None => hardware.read_msr(X2APIC_MSRS + register as u32 / 16) as u32,
            }
        }
    }

    /// # Safety
    ///
    /// The register exists in this mode and accepts the value.
    #[inline]
    unsafe fn write(self, hardware: &impl Hardware, register: Register, value: u32) {
        // SAFETY: the promises made to `open` and to this function.
        unsafe {
            match self.page {
                Some(page) => hardware.write_mmio(page.byte_add(register as usize), value),
                None => hardware.write_msr(X2APIC_MSRS + register as u32 / 16, value.into()),
            }
        }
    }
}

/// An entry in the extended local vector table of AMD's APIC. A delivery does not mask it.
#[derive(Clone, Copy)]
pub(crate) struct ExtendedLvt {
    apic: LocalApic,
    register: Register,
}

impl ExtendedLvt {
    /// Whether it delivers something other than NMIs.
    pub(crate) fn has_other_use(self, hardware: &impl Hardware) -> bool {
        let entry = self.apic.read(hardware, self.register) & !SEND_PENDING;
        entry & MASKED == 0 && entry != 0 && entry != DELIVER_NMI
    }

    /// Makes it deliver NMIs, and returns what it held.
    pub(crate) fn deliver_nmis(self, hardware: &impl Hardware) -> u32 {
        let entry = self.apic.read(hardware, self.register);
        self.restore(hardware, DELIVER_NMI);
        entry
    }

    pub(crate) fn restore(self, hardware: &impl Hardware, entry: u32) {
        const WRITABLE: u32 = MASKED | 0x7FF;
        // SAFETY: the caller of `extended_lvt` vouches for the register, and no reserved bit is set.
        unsafe { self.apic.write(hardware, self.register, entry & WRITABLE) };
    }
}
