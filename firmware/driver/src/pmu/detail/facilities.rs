//! Which of PEBS, IBS and the last branch records a CPU has, and how an event in detail uses them.

use barepmc_events::Vendor;
use barepmc_wire::{Code, Detail, Error, EventConfig, Mode, NoDetail, Scheme};
use x86::msr::{IA32_PERF_CAPABILITIES, MSR_PEBS_LD_LAT};

use super::{ibs::Ibs, lbr::Lbr, pebs::Pebs, pebs_events};
use crate::{
    hw::{Cpuid, Hardware, LocalApic},
    pmu::{
        encoding::{Encoding, MAX_PERIOD, MIN_BUSY_PERIOD},
        info::PmuInfo,
        kind::EventKind,
        registers::perfevtsel::INT,
    },
};

#[derive(Clone, Copy)]
enum Precise {
    Pebs(Pebs),
    Ibs(Ibs),
}

/// What one CPU has, or why it lacks it.
#[derive(Clone, Copy)]
pub(crate) struct Facilities {
    precise: Result<Precise, NoDetail>,
    lbr: Result<Lbr, NoDetail>,
}

impl Facilities {
    /// It only reads registers.
    ///
    /// # Safety
    ///
    /// The caller, and each user of the parts of the result, is in ring 0 on the CPU that the arguments
    /// describe.
    pub(crate) unsafe fn detect(
        hardware: &impl Hardware,
        cpuid: &dyn Cpuid,
        info: &PmuInfo,
        apic: Option<LocalApic>,
    ) -> Self {
        /// In ECX of CPUID leaf 1: IA32_PERF_CAPABILITIES exists.
        const PDCM: u32 = 1 << 15;
        let is_intel = matches!(info.scheme, Ok(Scheme::Intel(_)));
        // SAFETY: the caller's promise, and CPUID announces the register.
        unsafe {
            let capabilities = match is_intel && cpuid.ask(1, 0, 0)[2] & PDCM != 0 {
                true => hardware.read_msr(IA32_PERF_CAPABILITIES),
                false => 0,
            };
            Self {
                precise: match info.model.vendor {
                    Vendor::Amd => Ibs::detect(hardware, cpuid, info, apic).map(Precise::Ibs),
                    _ => Pebs::detect(hardware, cpuid, info, capabilities).map(Precise::Pebs),
                },
                lbr: Lbr::detect(cpuid, info, capabilities),
            }
        }
    }

    pub(crate) fn pebs(&self) -> Option<Pebs> {
        match self.precise {
            Ok(Precise::Pebs(pebs)) => Some(pebs),
            _ => None,
        }
    }

    pub(crate) fn ibs(&self) -> Option<Ibs> {
        match self.precise {
            Ok(Precise::Ibs(ibs)) => Some(ibs),
            _ => None,
        }
    }

    pub(crate) fn lbr(&self) -> Option<Lbr> {
        self.lbr.ok()
    }

    /// Whether this detail needs the newest branch, to step back from the instruction that PEBS names.
    pub(crate) fn steps_back(&self, detail: Detail) -> bool {
        detail.has(Detail::EXACT) && self.pebs().is_some_and(|pebs| !pebs.is_exact)
    }

    /// As [`Encoding::new`], for an event that may be in detail.
    pub(crate) fn encode(
        &self,
        cpuid: &dyn Cpuid,
        info: &PmuInfo,
        config: &EventConfig,
        event: u8,
    ) -> Result<Encoding, Error> {
        let detail = config.mode.detail();
        let refuse = |cause| Error::NoDetail { event, cause };
        let encode = |config: &EventConfig| Encoding::new(cpuid, info, config, event);
        info.scheme.map_err(Error::NoPmu)?;
        let is_precise = detail.has(Detail::PRECISE) || detail.has(Detail::DATA);
        let mut encoding = match is_precise.then_some(self.precise).transpose() {
            Err(cause) => return Err(refuse(cause)),
            Ok(None) => encode(config)?,
            Ok(Some(Precise::Pebs(pebs))) => {
                let choice = pebs_events::choose(&pebs, info, config).map_err(refuse)?;
                if self.steps_back(detail) && self.lbr.is_err() {
                    return Err(refuse(NoDetail::NOT_EXACT));
                } else if choice.threshold.is_some_and(|it| it > 0xFFFF) {
                    return Err(Error::BadEncoding { event });
                }
                let mut precise = config.clone();
                (precise.code, precise.select) = (Code::Raw, choice.select);
                precise.counters &= choice.counters;
                if choice.threshold.is_some() {
                    precise.extra_msr = 0;
                }
                if matches!(choice.kind, EventKind::Cycles | EventKind::Instructions) {
                    check_busy_period(config, event)?;
                }
                let mut encoding = encode(&precise)?;
                // With the interrupt bit, the overflow would raise an NMI before there is a record.
                encoding.select = encoding.select & !INT | pebs.select_bits();
                if let Some(threshold) = choice.threshold {
                    (encoding.extra_msr, encoding.extra_value) = (MSR_PEBS_LD_LAT, threshold);
                }
                encoding.kind = Some(choice.kind);
                encoding
            }
            Ok(Some(Precise::Ibs(ibs))) => {
                use EventKind::{BranchMisses, Branches, TakenBranches};
                let kind = ibs.kind_of(info, config).map_err(refuse)?;
                if detail.has(Detail::DATA)
                    && matches!(kind, Branches | TakenBranches | BranchMisses)
                {
                    return Err(refuse(NoDetail::NO_DATA_EVENT));
                } else if detail.has(Detail::BRANCHES) {
                    return Err(refuse(NoDetail::BRANCHES_WITH_IBS));
                }
                check_busy_period(config, event)?;
                // IBS counts no event, so a counter does that beside it.
                let mut counted = config.clone();
                counted.mode = Mode::Count;
                Encoding {
                    kind: Some(kind),
                    ..encode(&counted)?
                }
            }
        };
        if detail.has(Detail::BRANCHES) {
            self.lbr.map_err(refuse)?;
        }
        encoding.detail = detail;
        Ok(encoding)
    }
}

/// Checks a period that is counted in cycles, instructions or operations.
fn check_busy_period(config: &EventConfig, event: u8) -> Result<(), Error> {
    let (min, max) = (MIN_BUSY_PERIOD, MAX_PERIOD);
    match config.period {
        period if period < min => Err(Error::PeriodTooShort { event, min }),
        period if period > max => Err(Error::PeriodTooLong { event, max }),
        _ => Ok(()),
    }
}
