//! Last branch records (LBRs): pairs of MSRs that hold the source and the target of the latest taken
//! branches. SDM, "Last Branch, Interrupt, and Exception Recording Overview" and "Last Branch Records";
//! APM, "Last Branch Record Stack".
//!
//! The NMI handler's own branches would soon replace them, so the CPU is told to *freeze* them when a
//! counter or PEBS raises its interrupt. The handler reads them, and then thaws them.

use barepmc_events::Pmu::*;
use barepmc_wire::{MAX_BRANCHES, NoDetail, Prediction, Scheme};
use x86::msr::{IA32_DEBUGCTL, MSR_LBR_SELECT};

use super::changes::{Changes, WHOLE};
use crate::{
    hw::{Cpuid, Hardware, leaf},
    pmu::{info::PmuInfo, registers::GlobalMsrs},
};

/// In IA32_DEBUGCTL, and in IA32_LBR_CTL: record branches.
const RECORD: u64 = 1;
/// In IA32_DEBUGCTL.
const FREEZE_ON_PMI: u64 = 1 << 11;
/// In the global status register, from Intel's version 4 on and on AMD.
const FROZEN: u64 = 1 << 58;
/// In whichever register holds a branch's flags.
const MISPREDICTED: u64 = 1 << 63;
/// The index of the newest record. The `x86` crate gives this name to the Pentium 4's register.
const MSR_LASTBRANCH_TOS: u32 = 0x1C9;
/// The flags of formats 5 and 7.
const MSR_LBR_INFO_0: u32 = 0xDC0;

/// The format that IA32_PERF_CAPABILITIES names where the records are architectural.
const ARCHITECTURAL: u8 = 0x3F;
const IA32_LBR_CTL: u32 = 0x14CE;
const IA32_LBR_DEPTH: u32 = 0x14CF;
const IA32_LBR_0_FROM_IP: u32 = 0x1500;
const IA32_LBR_0_TO_IP: u32 = 0x1600;
const IA32_LBR_0_INFO: u32 = 0x1200;

const AMD_LBR_SELECT: u32 = 0xC000_010E;
const AMD_DEBUG_EXTN_CFG: u32 = 0xC000_010F;
const AMD_LBR_V2_ENABLE: u64 = 1 << 6;
/// Sources and targets alternate from here.
const AMD_FIRST_FROM: u32 = 0xC001_0300;

/// A branch that was taken.
#[derive(Clone, Copy)]
pub(crate) struct Branch {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) prediction: Prediction,
}

#[derive(Clone, Copy)]
enum Design {
    /// A ring of registers that only the model implies, in the format that IA32_PERF_CAPABILITIES names.
    ModelSpecific {
        first_from: u32,
        first_to: u32,
        format: u8,
        has_select: bool,
    },
    /// CPUID leaf 0x1C describes them, and record 0 is the newest.
    Architectural { filters: u32, has_flags: bool },
    /// LbrExtV2, whose record 0 is the newest too.
    Amd,
}

/// One CPU's last branch records. The methods are safe because [`Lbr::detect`] vouches for the registers.
#[derive(Clone, Copy)]
pub(crate) struct Lbr {
    design: Design,
    pub(crate) depth: u8,
    /// Present if a status bit freezes them. Otherwise the interrupt clears [`RECORD`].
    status: Option<GlobalMsrs>,
}

impl Lbr {
    /// `capabilities` is IA32_PERF_CAPABILITIES, or 0 if there is none.
    ///
    /// # Safety
    ///
    /// The result is used only in ring 0, on the CPU that the arguments describe.
    pub(super) unsafe fn detect(
        cpuid: &dyn Cpuid,
        info: &PmuInfo,
        capabilities: u64,
    ) -> Result<Self, NoDetail> {
        let model = info.model;
        if (info.pmu, model.model) == (Atom, 0x1C) && model.stepping < 10 && !info.hypervisor {
            return Err(NoDetail::BRANCHES_ERRATUM);
        }
        let (found, status) = match info.scheme {
            Ok(Scheme::AmdV2) => (amd(cpuid), info.msrs.global),
            Ok(Scheme::Intel(version @ 2..)) => {
                let format = capabilities as u8 & 0x3F;
                let status = info.msrs.global.filter(|_| version >= 4);
                // A hypervisor may leave them in CPUID, and yet lack their registers or their freezing.
                let is_whole = status.is_some() && (format == ARCHITECTURAL || !info.hypervisor);
                let found = architectural(cpuid).filter(|_| is_whole);
                (found.or_else(|| model_specific(info, format)), status)
            }
            _ => (None, None),
        };
        match found {
            Some((design, depth @ 1..)) => Ok(Self {
                design,
                depth,
                status,
            }),
            _ if info.emulated => Err(NoDetail::NO_BRANCHES_EMULATED),
            _ if info.hypervisor => Err(NoDetail::BRANCHES_HIDDEN),
            _ => Err(NoDetail::NO_BRANCHES),
        }
    }

    /// Whether anyone is recording branches.
    pub(crate) fn is_in_use(&self, hardware: &impl Hardware) -> bool {
        // Another user's interrupt may just have cleared `RECORD`.
        let (msr, enable) = match self.design {
            Design::ModelSpecific { .. } => (IA32_DEBUGCTL, RECORD | FREEZE_ON_PMI),
            Design::Architectural { .. } => (IA32_LBR_CTL, RECORD),
            Design::Amd => (AMD_DEBUG_EXTN_CFG, AMD_LBR_V2_ENABLE),
        };
        // SAFETY: the caller of `detect` vouches for the register.
        unsafe { hardware.read_msr(msr) & enable != 0 }
    }

    /// Empties the records, and begins to record branches of every type. Where the CPU can, it leaves
    /// out those that end in ring 0 unless `kernel`, and those that end in other rings unless `user`.
    pub(crate) fn start(
        &self,
        hardware: &impl Hardware,
        changes: &mut Changes,
        (kernel, user): (bool, bool),
    ) {
        let rings = u64::from(kernel) | u64::from(user) << 1;
        // In a select register, a set bit suppresses.
        let suppressed = rings ^ 0b11;
        let mut debug_control = FREEZE_ON_PMI;
        // SAFETY: the caller of `detect` vouches for the registers, and CPUID for each optional bit.
        unsafe {
            match self.design {
                Design::ModelSpecific {
                    first_from,
                    has_select,
                    ..
                } => {
                    (0..self.depth.into()).for_each(|it| hardware.write_msr(first_from + it, 0));
                    if has_select {
                        changes.set(hardware, MSR_LBR_SELECT, WHOLE, suppressed);
                    }
                    debug_control |= RECORD;
                }
                Design::Architectural { filters, .. } => {
                    // Here a set bit selects. A CPU that lacks a filter records everything.
                    let rings = if filters & 1 != 0 { rings << 1 } else { 0 };
                    let types = if filters & 2 != 0 { 0x7F << 16 } else { 0 };
                    // Writing the depth empties the records.
                    changes.set(hardware, IA32_LBR_DEPTH, WHOLE, self.depth.into());
                    changes.set(hardware, IA32_LBR_CTL, WHOLE, types | rings | RECORD);
                }
                Design::Amd => {
                    let registers = 0..2 * u32::from(self.depth);
                    registers.for_each(|it| hardware.write_msr(AMD_FIRST_FROM + it, 0));
                    changes.set(hardware, AMD_LBR_SELECT, WHOLE, suppressed);
                    let enable = AMD_LBR_V2_ENABLE;
                    changes.set(hardware, AMD_DEBUG_EXTN_CFG, enable, enable);
                }
            }
            changes.set(hardware, IA32_DEBUGCTL, debug_control, debug_control);
        }
        self.thaw(hardware);
    }

    /// Whether an interrupt has frozen them. If not, they hold only the handler's own branches.
    pub(crate) fn is_frozen(&self, hardware: &impl Hardware) -> bool {
        // SAFETY: the caller of `detect` vouches for the registers.
        unsafe {
            match self.status {
                Some(global) => hardware.read_msr(global.status) & FROZEN != 0,
                None => hardware.read_msr(IA32_DEBUGCTL) & RECORD == 0,
            }
        }
    }

    /// For frozen records: whether they had stopped before that, as a debug exception makes them, and so
    /// are stale. If so, this starts them again. Without a status bit, the two cannot be told apart.
    pub(crate) fn restart_if_stopped(&self, hardware: &impl Hardware) -> bool {
        let control = match (self.design, self.status) {
            (Design::ModelSpecific { .. }, Some(_)) => IA32_DEBUGCTL,
            (Design::Architectural { .. }, _) => IA32_LBR_CTL,
            _ => return false,
        };
        // SAFETY: the caller of `detect` vouches for the register, and `start` has set this bit of it.
        unsafe {
            let value = hardware.read_msr(control);
            if value & RECORD == 0 {
                hardware.write_msr(control, value | RECORD);
                self.thaw(hardware);
            }
            value & RECORD == 0
        }
    }

    pub(crate) fn thaw(&self, hardware: &impl Hardware) {
        // SAFETY: the caller of `detect` vouches for the registers and for these bits.
        unsafe {
            match self.status {
                Some(global) => hardware.write_msr(global.clear_status, FROZEN),
                None => {
                    hardware.write_msr(IA32_DEBUGCTL, hardware.read_msr(IA32_DEBUGCTL) | RECORD)
                }
            }
        }
    }

    /// The branches, from the newest. Each is read only when the iterator reaches it.
    pub(crate) fn branches(self, hardware: &impl Hardware) -> impl Iterator<Item = Branch> {
        // SAFETY: the caller of `detect` vouches for the registers of `depth` records.
        let read = |msr| unsafe { hardware.read_msr(msr) };
        let depth = u32::from(self.depth);
        let newest = match self.design {
            Design::ModelSpecific { .. } => read(MSR_LASTBRANCH_TOS) as u32,
            _ => 0,
        };
        (0..depth).filter_map(move |age| {
            let (from, to, flags) = match self.design {
                Design::ModelSpecific {
                    first_from,
                    first_to,
                    format,
                    ..
                } => {
                    // Each of these depths is a power of two.
                    let index = newest.wrapping_sub(age) & (depth - 1);
                    let (from, to) = (read(first_from + index), || read(first_to + index));
                    match format {
                        0 => (from & 0xFFFF_FFFF, from >> 32, None),
                        1 | 2 => (from, to(), None),
                        3 | 4 => (low_address(from, 61), to(), Some(from)),
                        6 => (low_address(from, 61), low_address(to(), 48), Some(from)),
                        _ => (from, to(), Some(read(MSR_LBR_INFO_0 + index))),
                    }
                }
                Design::Architectural { has_flags, .. } => (
                    read(IA32_LBR_0_FROM_IP + age),
                    read(IA32_LBR_0_TO_IP + age),
                    has_flags.then(|| read(IA32_LBR_0_INFO + age)),
                ),
                Design::Amd => {
                    let first = AMD_FIRST_FROM + 2 * age;
                    let (from, to) = (read(first), read(first + 1));
                    // Bit 63 marks a branch that retired, and bit 61 one that erratum 1452 spoilt.
                    (to >> 61 & 0b101 == 0b100).then_some(())?;
                    (low_address(from, 58), low_address(to, 58), Some(from))
                }
            };
            (from != 0).then_some(Branch {
                from: from as usize,
                to: to as usize,
                prediction: match flags.map(|flags| flags & MISPREDICTED) {
                    None => Prediction::Unknown,
                    Some(0) => Prediction::Right,
                    Some(_) => Prediction::Wrong,
                },
            })
        })
    }
}

/// The canonical address in the low `bits` of a register.
fn low_address(register: u64, bits: u32) -> u64 {
    ((register << (64 - bits)) as i64 >> (64 - bits)) as u64
}

fn model_specific(info: &PmuInfo, format: u8) -> Option<(Design, u8)> {
    let (first_from, first_to, depth) = match (info.pmu, info.model.model) {
        // A hypervisor that passes them on names their format, and otherwise faults on them.
        _ if format > 7 || format == 0 && info.hypervisor => return None,
        (Core2, _) => (0x40, 0x60, 4),
        // Xeon Phi.
        (Silvermont, 0x57 | 0x85) => (0x680, 0x6C0, 8),
        (Atom | Silvermont, _) => (0x40, 0x60, 8),
        (Nehalem | Westmere | SandyBridge | IvyBridge | Haswell | Broadwell, _) => {
            (0x680, 0x6C0, 16)
        }
        (Skylake | IceLake | Goldmont | Tremont, _) => (0x680, 0x6C0, 32),
        _ => return None,
    };
    let design = Design::ModelSpecific {
        first_from,
        first_to,
        format,
        has_select: !matches!(info.pmu, Core2 | Atom),
    };
    Some((design, depth))
}

fn architectural(cpuid: &dyn Cpuid) -> Option<(Design, u8)> {
    /// In EDX of leaf 7.
    const ARCH_LBR: u32 = 1 << 19;
    if leaf(cpuid, 7, 0)[3] & ARCH_LBR == 0 {
        return None;
    }
    let [depths, filters, features, _] = leaf(cpuid, 0x1C, 0);
    // Bit n offers a depth of 8(n + 1).
    let deepest = (depths & ((1 << (MAX_BRANCHES / 8)) - 1)).checked_ilog2()?;
    let design = Design::Architectural {
        filters,
        has_flags: features & 1 != 0,
    };
    Some((design, 8 * (deepest as u8 + 1)))
}

fn amd(cpuid: &dyn Cpuid) -> Option<(Design, u8)> {
    /// LbrStack and LbrAndPmcFreeze. Zen 4 has the second only with newer microcode.
    const NEEDED: u32 = 0b110;
    let [features, counts, ..] = leaf(cpuid, 0x8000_0022, 0);
    let depth = (counts >> 4 & 0x3F).min(MAX_BRANCHES as u32);
    (features & NEEDED == NEEDED).then_some((Design::Amd, depth as u8))
}
