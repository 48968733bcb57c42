//! Finds out which counters a CPU has, and whether they work.
//!
//! CPUID names the model, and the family that owns the model reads the rest. A virtual machine can
//! claim counters that it does not provide, so each idle one is then tested.

use barepmc_events::{ANY_GENERAL, CoreKind, CpuModel, FIRST_FIXED, Pmu, Vendor};
use barepmc_wire::NoPmu;
use raw_cpuid::{CpuId, CpuIdResult};

use super::{
    counter::Counter,
    emulator,
    encoding::Encoding,
    info::{PmuFamily, PmuInfo},
    registers::{Msrs, bits, perfevtsel, set_of},
};
use crate::hw::{Cpuid, Hardware, leaf};

impl PmuInfo {
    /// Examines the current CPU. It changes no counter that is in use.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0, and stays on this CPU during the call. No measurement starts here
    /// meanwhile: the test writes to each idle counter.
    pub unsafe fn detect(hardware: &impl Hardware) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::detect_among(hardware, PmuFamily::ALL) }
    }

    /// What CPUID claims of the current CPU, which is enough to name its events. No register is
    /// touched, so the counters may prove dead or held.
    pub fn from_cpuid(hardware: &impl Hardware) -> Self {
        describe(hardware, PmuFamily::ALL)
    }

    /// # Safety
    ///
    /// As for [`PmuInfo::detect`].
    #[inline(never)] // Inlined in `add_cpu`, it makes a small kernel larger.
    pub(crate) unsafe fn detect_among(
        hardware: &impl Hardware,
        families: &'static [PmuFamily],
    ) -> Self {
        let mut info = describe(hardware, families);
        if let Ok(scheme) = info.scheme {
            // SAFETY: the caller's promise, and `info` is this CPU's.
            info.scheme = unsafe { test_counters(hardware, &mut info) }.and(Ok(scheme));
        }
        info
    }
}

#[inline(never)] // As for `detect_among`.
fn describe(cpuid: &dyn Cpuid, families: &'static [PmuFamily]) -> PmuInfo {
    let (model, hypervisor) = identify(cpuid);
    let mut info = PmuInfo {
        model,
        pmu: Pmu::of(model).unwrap_or(Pmu::Architectural),
        scheme: Err(NoPmu::NotAnnounced),
        counters: 0,
        held: 0,
        width: 0,
        fixed_width: 0,
        hypervisor,
        emulated: emulator::is_present(cpuid),
        excess: 0,
        unmasks_late: false,
        family: None,
        msrs: Msrs::default(),
        legacy_msrs: None,
        missing_events: 0,
        select_bits: perfevtsel::EVENT_FIELDS,
        shares_enable: false,
        reset_writes: &[],
    };
    match (model.vendor, model.family) {
        (Vendor::Intel, 5) => info.scheme = Err(NoPmu::Pentium),
        // QEMU's default CPU has this family too, whatever the host.
        (Vendor::Intel, 0xF) if !hypervisor => info.scheme = Err(NoPmu::Pentium4),
        (Vendor::Other, _) | (_, ..=5) => {}
        _ => {
            let claims = |family: &&PmuFamily| (family.describe)(cpuid, &mut info);
            let family = families.iter().find(claims);
            info.scheme = family.map_or(Err(NoPmu::OtherFamily), |_| info.scheme);
            info.family = family;
        }
    }
    info
}

/// The CPU's model, and whether CPUID announces a hypervisor.
fn identify(cpuid: &dyn Cpuid) -> (CpuModel, bool) {
    /// In EDX of leaf 7. The top byte of leaf 0x1A's EAX then gives the type of this core.
    const HYBRID: u32 = 1 << 15;
    let vendor = match &cpuid.ask(0, 0, 0)[1].to_le_bytes() {
        b"Genu" => Vendor::Intel,
        b"Auth" | b"Hygo" => Vendor::Amd,
        _ => Vendor::Other,
    };
    let is_hybrid = vendor == Vendor::Intel && leaf(cpuid, 7, 0)[3] & HYBRID != 0;
    let core = match (is_hybrid, leaf(cpuid, 0x1A, 0)[0] >> 24) {
        (true, 0x20) => CoreKind::Small,
        (true, 0x40) => CoreKind::Big,
        _ => CoreKind::Uniform,
    };
    let decoder = CpuId::with_cpuid_reader(|leaf, subleaf| {
        let [eax, ebx, ecx, edx] = cpuid.ask(leaf, subleaf, 0);
        CpuIdResult { eax, ebx, ecx, edx }
    });
    let Some(features) = decoder.get_feature_info() else {
        return (CpuModel::new(vendor, 0, 0, 0, core), false);
    };
    let (family, model) = (features.family_id().into(), features.model_id());
    let model = CpuModel::new(vendor, family, model, features.stepping_id(), core);
    (model, features.has_hypervisor())
}

/// Leaves out of `info` the idle counters that do not work, and notes those in use.
///
/// # Safety
///
/// As for [`PmuInfo::detect`], and `info` is what CPUID claims of this CPU.
unsafe fn test_counters(hardware: &impl Hardware, info: &mut PmuInfo) -> Result<(), NoPmu> {
    let mut tested = *info;
    tested.counters &= ANY_GENERAL;
    // KVM can announce AMD's newer registers and then fault on them.
    if let Some(&msrs) = info.legacy_msrs {
        (tested.msrs, tested.counters) = (msrs, info.counters & 0xF);
    }
    // SAFETY: the caller is in ring 0, and CPUID implies these registers. A counter is written only if
    // it is idle, within its width, and gets its value back.
    unsafe {
        let first = tested.msrs.select(0);
        hardware.probe_msr(first).ok_or(NoPmu::Dead)?;
        let idle = tested.counters & !tested.in_use(hardware);
        let loses_a_value = |&counter: &u8| {
            let msr = tested.msrs.counter(counter);
            let before = hardware.read_msr(msr) & tested.mask(counter);
            hardware.write_msr(msr, before ^ 0xFFFF);
            let is_lost = hardware.read_msr(msr) as u16 != !(before as u16);
            hardware.write_msr(msr, before);
            is_lost
        };
        let dead = set_of(bits(idle).filter(loses_a_value));
        if idle != 0 && dead == idle {
            return Err(NoPmu::Dead);
        }
        // A single dead counter is left out, so that it is never read as 0.
        info.counters &= !dead;
        info.held = info.in_use(hardware);
        if info.is_virtual() {
            info.excess = excess_counters(hardware, info);
            info.counters &= !info.excess;
        }
    }
    match info.counters & !info.held {
        0 => Err(NoPmu::AllHeld),
        _ => Ok(()),
    }
}

/// The general counters to do without, so that all the other idle ones can count at once.
///
/// KVM offers every counter of the host, though the host's NMI watchdog has one. Whichever counter
/// is started last then stands still, with no other sign.
///
/// # Safety
///
/// As for [`PmuInfo::detect`], and `info` says which counters this CPU has and which are in use.
unsafe fn excess_counters(hardware: &impl Hardware, info: &PmuInfo) -> u64 {
    const TURNS: u32 = 1000;
    /// KVM adds the few instructions that it emulates even to a counter that stands still.
    const STILL: u32 = TURNS / 10;
    // The other fixed counters have events that no general counter can stand in for.
    let tested = info.counters & !info.held & (ANY_GENERAL | 0b11 << FIRST_FIXED);
    let instructions = Encoding {
        select: 0xC0 | perfevtsel::OS,
        ..Encoding::default()
    };
    // SAFETY: the caller's promise. These counters are idle, and every family has this event.
    let counter = |number| unsafe { Counter::new(info, number, &instructions) };
    // SAFETY: the caller's promise. Only the bits of idle counters are set.
    let enabled = info.msrs.global.map(|global| unsafe {
        let enabled = hardware.read_msr(global.control);
        hardware.write_msr(global.control, enabled | tested);
        (global.control, enabled)
    });
    for mut counter in bits(tested).map(counter) {
        counter.load(hardware, 0);
        counter.set_counting(hardware, true);
    }
    (0..TURNS).for_each(|turn| _ = core::hint::black_box(turn));
    let (mut still, mut any_counts) = (0, false);
    for mut counter in bits(tested).map(counter) {
        let count = counter.advance(hardware) as u32;
        still += usize::from(count < STILL);
        any_counts |= count >= TURNS;
    }
    bits(tested).for_each(|number| counter(number).release(hardware, false));
    if let Some((msr, enabled)) = enabled {
        // SAFETY: this puts back what the register held.
        unsafe { hardware.write_msr(msr, enabled) };
    }
    // If none counts, the host is not merely short of counters.
    let general = tested & ANY_GENERAL;
    let kept = (general.count_ones() as usize).saturating_sub(if any_counts { still } else { 0 });
    set_of(bits(general).skip(kept))
}
