//! Turns an event into register values for one CPU, refusing any that would fault or not count.

use barepmc_events::{ANY_GENERAL, Pmu, Portable};
use barepmc_wire::{Code, Error, EventConfig, Mode};

use super::{PmuInfo, emulator, registers};
use crate::Hardware;

/// Intel's general counters take a sign-extended 32-bit value.
pub(crate) const MAX_PERIOD: u32 = i32::MAX as u32;
/// Below this, an event that occurs on every cycle would leave little time outside the NMI.
const MIN_BUSY_PERIOD: u32 = 500;

/// An event, ready for any of the counters that can take it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Program {
    /// The select register, without its enable bit.
    pub(super) select: u64,
    pub(super) counters: u64,
    /// 0 for none.
    pub(super) extra_msr: u32,
    pub(super) extra_value: u64,
}

impl Program {
    /// `event` is the position that errors name.
    pub(crate) fn new(
        hardware: &impl Hardware,
        info: &PmuInfo,
        config: &EventConfig,
        event: u8,
    ) -> Result<Self, Error> {
        use registers::{
            SELECT_ENABLE, SELECT_INTERRUPT, SELECT_KERNEL, SELECT_RINGS, SELECT_USER,
        };
        info.scheme.map_err(Error::NoPmu)?;
        let (named, usable) = match config.code {
            Code::Raw => (0, u64::MAX),
            Code::Portable(id) => portable(info, id).ok_or(Error::NoSuchEvent { event })?,
            _ => return Err(Error::TimeNotAlone),
        };
        let select = (named | config.select) & !(SELECT_RINGS | SELECT_INTERRUPT | SELECT_ENABLE);
        let counters = info.pmu.counters_for(select) & info.counters & usable;
        if counters == 0 {
            return Err(Error::NoSuchEvent { event });
        }
        if info.emulated && (config.extra_msr != 0 || !emulator::models(hardware, select)) {
            return Err(Error::NotModelled { event });
        }
        if config.extra_msr == registers::LOAD_LATENCY
            || info.pmu.is_zen() && select & 0xF_0000_00FF == 3
        {
            return Err(Error::Unsupported { event });
        }
        if select & !info.select_bits != 0
            || !accepts_extra(info, config)
            || !(config.kernel || config.user)
        {
            return Err(Error::BadEncoding { event });
        }
        let interrupts = config.mode != Mode::Count;
        let min = min_period(info.pmu, select);
        if interrupts && config.period < min {
            return Err(Error::PeriodTooShort { event, min });
        }
        if interrupts && config.period > MAX_PERIOD {
            return Err(Error::PeriodTooLong {
                event,
                max: MAX_PERIOD,
            });
        }
        let flag = |wanted: bool, bit: u64| if wanted { bit } else { 0 };
        let any_thread = select & registers::SELECT_ANY_THREAD != 0;
        Ok(Self {
            select: select
                | flag(config.kernel, SELECT_KERNEL)
                | flag(config.user, SELECT_USER)
                | flag(interrupts, SELECT_INTERRUPT),
            counters: counters & config.counters & if any_thread { ANY_GENERAL } else { u64::MAX },
            extra_msr: config.extra_msr,
            extra_value: config.extra_value,
        })
    }
}

/// A portable event's select value, and the counters on which CPUID allows it.
fn portable(info: &PmuInfo, id: u8) -> Option<(u64, u64)> {
    /// Erratum AAJ80's substitute, which also counts branches that never retire.
    const NEHALEM_MISPREDICTS_EXECUTED: u64 = 0x7F89;
    let event = Portable::from_id(id)?;
    let select = info.pmu.portable(event)?;
    Some(match id < 8 && info.missing_events >> id & 1 != 0 {
        false => (select, u64::MAX),
        true if (info.pmu, event) == (Pmu::Nehalem, Portable::BranchMisses) => {
            (NEHALEM_MISPREDICTS_EXECUTED, u64::MAX)
        }
        // The denial concerns the general counters only.
        true => (select, !ANY_GENERAL),
    })
}

fn accepts_extra(info: &PmuInfo, config: &EventConfig) -> bool {
    let pmu = info.pmu;
    let has_offcore =
        !(pmu.is_p6() || pmu.is_amd() || matches!(pmu, Pmu::Yonah | Pmu::Core2 | Pmu::Atom));
    let narrow = matches!(pmu, Pmu::Nehalem | Pmu::Westmere);
    let fits = !narrow || config.extra_value <= 0xFFFF;
    match config.extra_msr {
        0 => true,
        // KVM faults on all of them.
        _ if info.hypervisor => false,
        registers::OFFCORE_0 => has_offcore && fits,
        registers::OFFCORE_1 => has_offcore && fits && pmu != Pmu::Nehalem,
        registers::FRONT_END => {
            matches!(pmu, Pmu::Skylake | Pmu::IceLake | Pmu::GoldenCove)
                && config.extra_value < 1 << 23
        }
        _ => false,
    }
}

fn min_period(pmu: Pmu, select: u64) -> u32 {
    const PRECISE_INSTRUCTIONS: u64 = 0x01C0;
    let busy = [
        Portable::Cycles,
        Portable::Instructions,
        Portable::RefCycles,
    ];
    if busy
        .into_iter()
        .any(|event| pmu.portable(event) == Some(select))
    {
        return MIN_BUSY_PERIOD;
    }
    // The rest are errata.
    match pmu {
        Pmu::Haswell | Pmu::Broadwell if select & 0xFFFF == PRECISE_INSTRUCTIONS => 128,
        Pmu::Nehalem | Pmu::Haswell => 32,
        _ => 2,
    }
}
