//! What one CPU's PMU offers, and what the rest of the driver needs to know of its family.

use barepmc_events::{ANY_GENERAL, CpuModel, FIRST_FIXED, Pmu, Portable};
use barepmc_wire::{NoPmu, Scheme};
use x86::msr::IA32_FIXED_CTR_CTRL;

use super::registers::{Msrs, bits, fixed_ctr_ctrl, low_bits, perfevtsel::EN, set_of};
use crate::hw::{Cpuid, Hardware};

/// A family of PMUs that are detected and programmed alike.
///
/// By default the driver supports [all](PmuFamily::ALL). A kernel that names fewer, to
/// [`Setup::for_pmu_families`](crate::Setup::for_pmu_families) or
/// [`Counters::open_among`](crate::Counters::open_among), links no code or table of the others.
#[derive(Debug)]
pub struct PmuFamily {
    pub(super) name: &'static str,
    /// If the CPU is of this family, fills in its `PmuInfo` from CPUID and returns true.
    pub(super) describe: fn(&dyn Cpuid, &mut PmuInfo) -> bool,
    /// The select value of a portable event, and the counters on which this CPU allows it.
    pub(super) portable: fn(&PmuInfo, Portable) -> Option<(u64, u64)>,
    /// The constraints on an event with this select value and this auxiliary MSR, or 0 for none.
    pub(super) constraints: fn(&PmuInfo, u64, u32) -> Constraints,
}

impl PartialEq for PmuFamily {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for PmuFamily {}

/// What a CPU demands of one event. The default has no erratum and no auxiliary MSR.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Constraints {
    /// The counters that can count it, if the CPU has them.
    pub(super) counters: u64,
    /// Whether it needs a pair of counters, or counts only with PEBS.
    pub(super) is_unsupported: bool,
    /// The bits that its auxiliary MSR has, or 0 if this CPU is not known to have that MSR.
    pub(super) extra_bits: u64,
    /// The fewest events before its overflow with which an erratum lets a counter be loaded.
    pub(super) floor: u8,
    /// The low bits that an erratum forbids in that number of events.
    pub(super) clear_bits: u8,
}

/// What one CPU offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PmuInfo {
    /// Its vendor, family and model.
    pub model: CpuModel,
    /// The table that names its events. Meaningless when `scheme` is an error. It may be the
    /// vendor's most general one where a hypervisor has made the model up.
    pub pmu: Pmu,
    /// How its counters are programmed, or why it has none.
    pub scheme: Result<Scheme, NoPmu>,
    /// Bit i stands for general counter i, and bit 32 + j for fixed counter j.
    pub counters: u64,
    /// The counters that were in use at detection.
    pub held: u64,
    /// The width of the general counters, in bits.
    pub width: u8,
    /// The width of the fixed counters, in bits.
    pub fixed_width: u8,
    /// Whether CPUID announces a hypervisor.
    pub hypervisor: bool,
    /// Whether this is barepmc's emulated PMU.
    pub emulated: bool,
    /// The counters that are left out of `counters` because a hypervisor's host has too few.
    pub(crate) excess: u64,
    /// Whether unmasking LVTPC before the counters restart gives spurious NMIs.
    pub(crate) unmasks_late: bool,
    /// Present whenever `scheme` is no error.
    pub(super) family: Option<&'static PmuFamily>,
    pub(crate) msrs: Msrs,
    /// Older addresses of the first four counters, on which a hypervisor without a PMU never faults.
    pub(super) legacy_msrs: Option<&'static Msrs>,
    /// The events that CPUID denies, or that a hypervisor's host may lack, by portable id.
    pub(super) missing_events: u16,
    /// The bits that an event may set in an event-select register.
    pub(super) select_bits: u64,
    /// Whether general counter 1 counts only while counter 0's EN bit is set.
    pub(super) shares_enable: bool,
    /// The MSRs and values that an erratum demands be written before counters are programmed. They
    /// overwrite the first four general counters.
    pub(super) reset_writes: &'static [(u32, u32)],
}

impl PmuInfo {
    /// Says which general counters the CPU has, and where.
    #[inline(never)] // One copy serves every family.
    pub(super) fn set_general(&mut self, scheme: Scheme, msrs: Msrs, count: u8, width: u8) {
        (self.scheme, self.msrs) = (Ok(scheme), msrs);
        (self.counters, self.width) = (low_bits(count) & ANY_GENERAL, width);
    }

    /// Whether a hypervisor provides the counters, so that each access to them is an exit.
    pub(crate) fn is_virtual(&self) -> bool {
        self.hypervisor && !self.emulated
    }

    /// The bits that a counter's count has.
    pub(crate) fn mask(&self, counter: u8) -> u64 {
        match counter {
            ..FIRST_FIXED => low_bits(self.width),
            _ => low_bits(self.fixed_width),
        }
    }

    /// The counters that anyone is using now. The registers themselves are the only record of
    /// this, so it covers firmware, watchdogs and other users of this driver alike.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0, on a CPU that has the registers of `self.counters`.
    pub(super) unsafe fn in_use(&self, hardware: &impl Hardware) -> u64 {
        // SAFETY: the caller's promise. Only these counters' control registers are read.
        let is_used = |&counter: &u8| unsafe {
            if counter >= FIRST_FIXED {
                let controls = hardware.read_msr(IA32_FIXED_CTR_CTRL);
                return controls >> fixed_ctr_ctrl::shift(counter) & 0xF != 0;
            }
            let select = hardware.read_msr(self.msrs.select(counter));
            match self.shares_enable {
                // Counter 0 is idle if it has the EN bit only for counter 1's sake.
                true => {
                    select & !EN != 0 && (select | hardware.read_msr(self.msrs.select(0))) & EN != 0
                }
                false => select & EN != 0,
            }
        };
        set_of(bits(self.scheme.map_or(0, |_| self.counters)).filter(is_used))
    }
}
