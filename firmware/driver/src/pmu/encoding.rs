//! Turns an event into register values for one CPU.
//!
//! A reserved bit in an MSR raises #GP, and an event on the wrong counter silently counts nothing. Both
//! are refused here, before any register is written.

use barepmc_events::{
    ANY_GENERAL, CoreKind, Event, Pmu, Portable,
    internal::{self, Parts},
};
use barepmc_wire::{self as wire, Code, Detail, Error, EventConfig, Mode, NoPmu};

use super::{
    emulator,
    info::PmuInfo,
    kind::EventKind,
    registers::{
        MSR_PEBS_FRONTEND,
        perfevtsel::{ANY, EN, INT, OS, USR},
    },
};
use crate::hw::Cpuid;

/// Intel's general counters are loaded with a sign-extended 32-bit value.
pub(crate) const MAX_PERIOD: u32 = i32::MAX as u32;
/// Some parts mishandle a counter that is loaded with minus one.
const MIN_PERIOD: u8 = 2;
/// Below this, an event that occurs on every cycle would leave little time outside the NMI.
pub(super) const MIN_BUSY_PERIOD: u32 = 500;

/// An event, ready for any of the counters that can take it. The default fits no counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Encoding {
    /// The event-select register, without its EN bit.
    pub(super) select: u64,
    pub(super) counters: u64,
    /// The auxiliary MSR that the event reads, such as an offcore-response filter, or 0.
    pub(super) extra_msr: u32,
    /// The value for that MSR, or 0 if there is none.
    pub(super) extra_value: u64,
    /// The fewest events before its overflow with which a counter can be loaded.
    pub(super) floor: u8,
    /// The low bits that must be clear in that number.
    pub(super) clear_bits: u8,
    /// What each sample holds beyond its call chain.
    pub(crate) detail: Detail,
    /// Present if PEBS or IBS finds the samples. The counter then raises no interrupt.
    pub(crate) kind: Option<EventKind>,
}

impl Encoding {
    /// Checks `config` against the CPU that `info` describes. Errors name the position `event`.
    pub(crate) fn new(
        cpuid: &dyn Cpuid,
        info: &PmuInfo,
        config: &EventConfig,
        event: u8,
    ) -> Result<Self, Error> {
        let family = info.scheme.and(info.family.ok_or(NoPmu::NotAnnounced));
        let family = family.map_err(Error::NoPmu)?;
        let portable = |id| (family.portable)(info, Portable::from_id(id)?);
        let (named, allowed) = match config.code {
            Code::Raw => (0, u64::MAX),
            Code::Portable(id) => portable(id).ok_or(Error::NoSuchEvent { event })?,
            _ => return Err(Error::TimeNotAlone),
        };
        let select = (named | config.select) & !(USR | OS | INT | EN);
        let constraints = (family.constraints)(info, select, config.extra_msr);
        let counters = constraints.counters & info.counters & allowed;
        if counters == 0 {
            return Err(Error::NoSuchEvent { event });
        }
        if info.emulated && (config.extra_msr != 0 || !emulator::models(cpuid, select)) {
            return Err(Error::NotModelled { event });
        }
        if constraints.is_unsupported {
            return Err(Error::Unsupported { event });
        }
        let (has_extra, extra_bits) = (config.extra_msr != 0, constraints.extra_bits);
        let extra_fits = !has_extra || extra_bits != 0 && config.extra_value & !extra_bits == 0;
        if select & !info.select_bits != 0 || !extra_fits || !(config.kernel || config.user) {
            return Err(Error::BadEncoding { event });
        }

        let interrupts = config.mode != Mode::Count;
        let floor = constraints.floor.max(MIN_PERIOD);
        // Cycles, instructions and reference cycles have the first three ids.
        let is_busy = (0..3).filter_map(portable).any(|(busy, _)| busy == select);
        let busy_floor = if is_busy { MIN_BUSY_PERIOD } else { 0 };
        let (min, max) = (busy_floor.max(floor.into()), MAX_PERIOD);
        if interrupts && config.period < min {
            return Err(Error::PeriodTooShort { event, min });
        }
        if interrupts && config.period > max {
            return Err(Error::PeriodTooLong { event, max });
        }

        let flag = |wanted: bool, bit: u64| if wanted { bit } else { 0 };
        Ok(Self {
            select: select
                | flag(config.kernel, OS)
                | flag(config.user, USR)
                | flag(interrupts, INT),
            // The driver does not set a fixed counter's AnyThread bit.
            counters: counters & config.counters & !flag(select & ANY != 0, !ANY_GENERAL),
            extra_msr: config.extra_msr,
            extra_value: flag(has_extra, config.extra_value),
            floor,
            clear_bits: constraints.clear_bits,
            ..Self::default()
        })
    }

    /// Whether it counts in ring 0, and whether in the others.
    pub(crate) fn rings(&self) -> (bool, bool) {
        (self.select & OS != 0, self.select & USR != 0)
    }

    /// Whether an event with this code and unit mask reads the same auxiliary MSR as this one.
    pub(super) fn shares_extra_with(&self, select: u16) -> bool {
        // From Golden Cove on, two events besides those of code 0xC6 read the front-end register.
        let reads_front_end = select as u8 == 0xC6 || matches!(select, 0x40AD | 0x04C2);
        self.extra_msr != 0 && select != 0 && select == self.select as u16
            || self.extra_msr == MSR_PEBS_FRONTEND && reads_front_end
    }
}

/// A request to count `event`, in the form in which a host sends one. Errors name `position`.
pub(crate) fn event_config(
    event: &Event,
    info: &PmuInfo,
    position: u8,
) -> Result<EventConfig, Error> {
    if info.scheme.is_ok() && event.core() == CoreKind::Uniform && !event.fits(info.pmu) {
        return Err(Error::NoSuchEvent { event: position });
    }
    let mut config = EventConfig::new(match event.code() {
        internal::Code::Time => Code::Time,
        internal::Code::Portable(portable) => Code::Portable(portable.id()),
        _ => Code::Raw,
    });
    config.select = event.select();
    (config.extra_msr, config.extra_value) = event.extra_msr().unwrap_or_default();
    config.counters = event.counters();
    config.core = wire_core(event.core());
    (config.kernel, config.user) = (event.counts_kernel(), event.counts_user());
    Ok(config)
}

pub(crate) const fn wire_core(core: CoreKind) -> wire::CoreKind {
    match core {
        CoreKind::Big => wire::CoreKind::Big,
        CoreKind::Small => wire::CoreKind::Small,
        _ => wire::CoreKind::Uniform,
    }
}

/// Whether the event is meant for this kind of core.
pub(crate) fn suits_core(config: &EventConfig, info: &PmuInfo) -> bool {
    // A hybrid design that has only one kind of core does not announce which.
    let found = match (info.model.core, info.pmu) {
        (CoreKind::Uniform, Pmu::GoldenCove) => wire::CoreKind::Big,
        (CoreKind::Uniform, Pmu::Gracemont | Pmu::Crestmont) => wire::CoreKind::Small,
        (core, _) => wire_core(core),
    };
    let wanted = config.core;
    wanted == found || wanted == wire::CoreKind::Uniform || found == wire::CoreKind::Uniform
}
