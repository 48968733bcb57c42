//! AMD's instruction-based sampling (IBS) of operations. APM, "Instruction-Based Sampling".
//!
//! IBS is no counter. After a given number of operations, or of cycles, it tags the next operation. When
//! that one retires, IBS describes it in some registers, stops, and interrupts through an entry of its
//! own in the local APIC.
//!
//! It cannot be told which events or rings are wanted, so the driver discards the other operations. If
//! one operation in N is tagged, so is one in N of those that miss a cache. A sample that is kept thus
//! stands for N events, as a counter's would.

use barepmc_events::{Portable, internal::amd};
use barepmc_wire::{Code, EventConfig, NoDetail};

use super::{
    findings::Findings,
    ibs_op::{self, Dialect},
};
use crate::{
    hw::{Cpuid, ExtendedLvt, Hardware, LocalApic, leaf},
    pmu::{info::PmuInfo, kind::EventKind},
};

const IBS_OP_CTL: u32 = 0xC001_1033;
/// Says which of the APIC's extended entries is IBS's.
const IBS_CTL: u32 = 0xC001_103A;

/// In IbsOpCtl.
const ENABLE: u64 = 1 << 17;
const VALID: u64 = 1 << 18;
const COUNT_OPS: u64 = 1 << 19;

/// In EAX of CPUID Fn8000_001B.
const FLAGS_VALID: u32 = 1;
const OP_SAMPLING: u32 = 1 << 2;
const WRITABLE_COUNT: u32 = 1 << 3;
const OP_COUNTING: u32 = 1 << 4;
const WIDE_COUNT: u32 = 1 << 6;
const ZEN4_EXTENSIONS: u32 = 1 << 11;

/// The least maximum count that the manuals allow.
const LEAST_COUNT: u32 = 0x90;

/// One CPU's IBS. The methods are safe because [`Ibs::detect`] vouches for the registers.
#[derive(Clone, Copy)]
pub(crate) struct Ibs {
    features: u32,
    dialect: Dialect,
    entry: ExtendedLvt,
}

impl Ibs {
    /// # Safety
    ///
    /// The caller and each user of the result are in ring 0, on the AMD CPU that the arguments describe.
    pub(super) unsafe fn detect(
        hardware: &impl Hardware,
        cpuid: &dyn Cpuid,
        info: &PmuInfo,
        apic: Option<LocalApic>,
    ) -> Result<Self, NoDetail> {
        /// In ECX of CPUID Fn8000_0001.
        const IBS: u32 = 1 << 10;
        /// In IbsCtl, above the entry's number.
        const OFFSET_VALID: u64 = 1 << 8;
        let features = match leaf(cpuid, 0x8000_001B, 0)[0] {
            flags if flags & FLAGS_VALID != 0 => flags,
            _ => OP_SAMPLING,
        };
        let is_announced = leaf(cpuid, 0x8000_0001, 0)[2] & IBS != 0 && features & OP_SAMPLING != 0;
        // No hypervisor is known to pass IBS on, and one that leaves it in CPUID may fault on its registers.
        if !is_announced || info.is_virtual() {
            return Err(match (info.emulated, info.hypervisor) {
                (true, _) => NoDetail::NOT_PRECISE_EMULATED,
                (_, true) => NoDetail::IBS_HIDDEN,
                _ => NoDetail::NOT_PRECISE,
            });
        }
        // SAFETY: the caller's promise, and CPUID has announced IBS.
        let control = unsafe { hardware.read_msr(IBS_CTL) };
        let apic = apic.filter(|_| control & OFFSET_VALID != 0);
        // SAFETY: IbsCtl has named the entry.
        let entry = apic.and_then(|apic| unsafe { apic.extended_lvt(control as u8 & 0xF) });
        Ok(Self {
            features,
            dialect: Dialect {
                has_l2_miss: info.model.family >= 0x17,
                has_more_sources: features & ZEN4_EXTENSIONS != 0,
                misreports_prefetches: info.model.family == 0x19 && info.model.model <= 0xF,
            },
            entry: entry.ok_or(NoDetail::IBS_NOT_ROUTED)?,
        })
    }

    /// The operations that are this event.
    pub(super) fn kind_of(
        &self,
        info: &PmuInfo,
        config: &EventConfig,
    ) -> Result<EventKind, NoDetail> {
        let is_it = |&&event: &&Portable| amd::portable(info.pmu, event) == Some(config.select);
        let kind = match (config.code, config.select) {
            (Code::Portable(id), 0) => Portable::from_id(id).and_then(EventKind::of),
            (Code::Raw, 0xC1) => Some(EventKind::Instructions),
            (Code::Raw, 0xC4) => Some(EventKind::TakenBranches),
            (Code::Raw, 0x0129) => Some(EventKind::Loads),
            (Code::Raw, 0x0229) => Some(EventKind::Stores),
            (Code::Raw, 0x0329 | 0x0729 | 0x40) => Some(EventKind::LoadsAndStores),
            (Code::Raw, _) => (Portable::ALL.iter().find(is_it)).and_then(|&it| EventKind::of(it)),
            _ => None,
        };
        // Tagged by cycles, an operation that follows a stall would stand for more than its share.
        kind.filter(|&kind| kind == EventKind::Cycles || self.features & OP_COUNTING != 0)
            .ok_or(NoDetail::NO_IBS_EVENT)
    }

    /// Whether anyone is sampling operations, or takes the entry's interrupts at a vector.
    pub(crate) fn is_in_use(&self, hardware: &impl Hardware) -> bool {
        self.control(hardware) & ENABLE != 0 || self.entry.has_other_use(hardware)
    }

    /// Has its interrupts come as NMIs, and returns the entry's old value.
    pub(crate) fn route(&self, hardware: &impl Hardware) -> u32 {
        self.entry.deliver_nmis(hardware)
    }

    /// Has it tag the operation that is `distance` operations or cycles away. It may be unable to count so
    /// far, and returns the distance that will then be left.
    pub(crate) fn arm(&self, hardware: &impl Hardware, kind: EventKind, distance: u32) -> u32 {
        let has = |feature| self.features & feature != 0;
        let most = if has(WIDE_COUNT) {
            0x7FF_FFF0
        } else {
            0xF_FFF0
        };
        let step = if distance > most { most / 2 } else { distance };
        // The maximum is a multiple of 16, with which a loop could keep step. The count starts at the excess.
        let maximum = (step + 15).max(LEAST_COUNT) & !15;
        let count = if has(WRITABLE_COUNT) {
            maximum - step
        } else {
            0
        };
        let fields =
            u64::from(count) << 32 | u64::from(maximum & 0x7F0_0000 | maximum >> 4 & 0xFFFF);
        let unit = if kind == EventKind::Cycles {
            0
        } else {
            COUNT_OPS
        };
        // SAFETY: the caller of `detect` vouches for the register, and CPUID for each optional field.
        unsafe { hardware.write_msr(IBS_OP_CTL, fields | unit | ENABLE) };
        distance - step
    }

    /// Whether it has stopped at an operation.
    pub(crate) fn has_sample(&self, hardware: &impl Hardware) -> bool {
        self.control(hardware) & VALID != 0
    }

    /// That operation, if it is of this kind.
    pub(crate) fn sample(&self, hardware: &impl Hardware, kind: EventKind) -> Option<Findings> {
        // SAFETY: the promise made to `detect`.
        unsafe { ibs_op::read(hardware, self.dialect, kind) }
    }

    /// Stops it, and gives the entry the value that [`Ibs::route`] returned.
    pub(crate) fn stop(&self, hardware: &impl Hardware, old_entry: u32) {
        let control = self.control(hardware);
        // SAFETY: the caller of `detect` vouches for the register.
        unsafe {
            // Erratum 420 asks for two steps. The first would restart an IBS that is at an operation.
            if control & VALID == 0 {
                hardware.write_msr(IBS_OP_CTL, control & (ENABLE | COUNT_OPS));
            }
            hardware.write_msr(IBS_OP_CTL, 0);
        }
        self.entry.restore(hardware, old_entry);
    }

    fn control(&self, hardware: &impl Hardware) -> u64 {
        // SAFETY: the caller of `detect` vouches for the register.
        unsafe { hardware.read_msr(IBS_OP_CTL) }
    }
}
