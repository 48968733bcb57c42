//! Intel's precise event-based sampling (PEBS). SDM, "Processor Event Based Sampling (PEBS)" and "Load
//! Latency Performance Monitoring Facility".
//!
//! A counter with PEBS does not interrupt when it overflows. The overflow only arms it. At its next event
//! the CPU writes a record to memory and gives the counter its *reset value*. The interrupt comes when
//! the records reach a threshold, which here is one record.
//!
//! The reset value is positive, so that each sample's NMI can choose the distance to the next, as it
//! does for any counter. It is also far from 0, so that a counter shows by itself whether it has written
//! a record or is only armed.

use barepmc_events::Pmu::{self, *};
use barepmc_wire::{Access, Cause, DataSource, NoDetail, Scheme};
use x86::msr::{
    IA32_BIOS_SIGN_ID, IA32_DEBUGCTL, IA32_DS_AREA, IA32_MISC_ENABLE, IA32_PEBS_ENABLE,
    MSR_PEBS_LD_LAT,
};

use super::{
    changes::{Changes, WHOLE},
    findings::Findings,
    pebs_record::{DebugStore, Format, Record},
};
use crate::{
    hw::{Cpuid, Hardware},
    pmu::{counter::Counter, encoding::Encoding, info::PmuInfo, kind::EventKind},
};

const RESET: u32 = 1 << 30;
/// A counter that is this many events past its overflow, with no record, will write none.
const OVERDUE: u64 = 4096;
/// Chooses the groups of an adaptive record. Bit 0 is the memory group.
const MSR_PEBS_DATA_CFG: u32 = 0x3F2;
/// In an event-select register: write those groups, and not only the basic one.
const ADAPTIVE_RECORD: u64 = 1 << 34;
/// In the global status register: the records have reached the threshold.
const BUFFER_OVERFLOW: u64 = 1 << 62;

impl Encoding {
    fn is_load_latency(&self) -> bool {
        self.extra_msr == MSR_PEBS_LD_LAT
    }

    pub(crate) fn load_latency_threshold(&self) -> Option<u64> {
        self.is_load_latency().then_some(self.extra_value)
    }
}

/// What a counter with PEBS has come to.
pub(crate) enum Outcome {
    /// It has yet to write its record.
    Waiting,
    /// It wrote one `skid` events ago, which `is_first` in the buffer.
    Sampled {
        skid: u64,
        findings: Findings,
        is_first: bool,
    },
    /// The same, but the record is of a load that is not the event.
    Other { skid: u64 },
    /// Its record is missing, and was due `skid` events ago.
    Lost { skid: u64 },
}

/// One CPU's PEBS. The methods are safe because [`Pebs::detect`] vouches for the registers.
#[derive(Clone, Copy)]
pub(crate) struct Pebs {
    pub(super) pmu: Pmu,
    pub(super) format: Format,
    /// Whether a record's address is that of the instruction which caused it, and not of the next.
    pub(crate) is_exact: bool,
    clear_status: u32,
}

impl Pebs {
    /// `capabilities` is IA32_PERF_CAPABILITIES, or 0 if there is none.
    ///
    /// # Safety
    ///
    /// The caller and each user of the result are in ring 0, on the CPU that the arguments describe.
    pub(super) unsafe fn detect(
        hardware: &impl Hardware,
        cpuid: &dyn Cpuid,
        info: &PmuInfo,
        capabilities: u64,
    ) -> Result<Self, NoDetail> {
        /// In ECX and in EDX of CPUID leaf 1.
        const DTES64: u32 = 1 << 2;
        const DS: u32 = 1 << 21;
        /// In IA32_MISC_ENABLE.
        const PEBS_UNAVAILABLE: u64 = 1 << 12;
        /// In IA32_PERF_CAPABILITIES.
        const TRAP: u64 = 1 << 6;
        const BASELINE: u64 = 1 << 14;
        let absent = match (info.emulated, info.hypervisor) {
            (true, _) => NoDetail::NOT_PRECISE_EMULATED,
            (_, true) => NoDetail::PEBS_HIDDEN,
            _ => NoDetail::NOT_PRECISE,
        };
        if (info.pmu, info.model.model) == (Core2, 0x0F) && !info.hypervisor {
            return Err(NoDetail::PEBS_ERRATA);
        }
        let [_, _, ecx, edx] = cpuid.ask(1, 0, 0);
        let global = info.msrs.global.ok_or(absent)?;
        // SAFETY: the caller's promise, and an Intel CPU with a debug store has this register.
        let is_unavailable = || unsafe { hardware.read_msr(IA32_MISC_ENABLE) } & PEBS_UNAVAILABLE;
        if !matches!(info.scheme, Ok(Scheme::Intel(_))) || edx & DS == 0 || is_unavailable() != 0 {
            return Err(absent);
        }
        let format = match capabilities >> 8 & 0xF {
            4..=6 if capabilities & BASELINE != 0 => Format::BasicAndMemory,
            4..=6 => Format::Basic,
            // No hypervisor is known to pass the older formats on, whatever CPUID says.
            _ if info.is_virtual() || info.pmu == Architectural => return Err(absent),
            0 if ecx & DTES64 == 0 && cfg!(target_arch = "x86") => Format::Narrow,
            0 => Format::Registers,
            1 => Format::WithData,
            2 => Format::WithCause,
            3 => Format::WithTime,
            _ => return Err(absent),
        };
        // SAFETY: the caller's promise. Sandy Bridge has the register, which CPUID has just filled in.
        let microcode = || unsafe { hardware.read_msr(IA32_BIOS_SIGN_ID) } >> 32;
        if info.pmu == SandyBridge && microcode() < least_sandy_bridge_microcode(info) {
            return Err(NoDetail::PEBS_MICROCODE);
        }
        Ok(Self {
            pmu: info.pmu,
            format,
            // Every part that gets this far traps, so one that does not say so has hidden the register.
            is_exact: format.has_cause() || capabilities != 0 && capabilities & TRAP == 0,
            clear_status: global.clear_status,
        })
    }

    /// The bits that an event-select register needs beyond the event's own.
    pub(super) fn select_bits(&self) -> u64 {
        match self.format {
            Format::BasicAndMemory => ADAPTIVE_RECORD,
            _ => 0,
        }
    }

    /// Whether anyone is using the debug store: for PEBS, or as a branch trace store.
    pub(crate) fn is_in_use(&self, hardware: &impl Hardware) -> bool {
        const BTS: u64 = 1 << 7;
        // SAFETY: the caller of `detect` vouches for the registers.
        unsafe {
            hardware.read_msr(IA32_PEBS_ENABLE) != 0 || hardware.read_msr(IA32_DEBUGCTL) & BTS != 0
        }
    }

    /// Notes the load-latency threshold, if one of these events will replace it when it takes its counter.
    pub(crate) fn note_threshold<'a>(
        &self,
        hardware: &impl Hardware,
        changes: &mut Changes,
        mut encodings: impl Iterator<Item = &'a Encoding>,
    ) {
        if encodings.any(Encoding::is_load_latency) {
            // SAFETY: an encoding vouches for the register that it names.
            unsafe { changes.note(hardware, MSR_PEBS_LD_LAT, WHOLE) };
        }
    }

    /// Takes the debug store.
    pub(crate) fn start(
        &self,
        hardware: &impl Hardware,
        changes: &mut Changes,
        store: &'static DebugStore,
    ) {
        store.prepare(self.format, RESET);
        // SAFETY: the caller of `detect` vouches for the registers. The store is mapped in every address
        // space, as all lent memory is.
        unsafe {
            if self.format == Format::BasicAndMemory {
                changes.set(hardware, MSR_PEBS_DATA_CFG, WHOLE, 1);
            }
            changes.set(hardware, IA32_DS_AREA, WHOLE, store.address());
            changes.note(hardware, IA32_PEBS_ENABLE, WHOLE);
        }
        self.acknowledge(hardware, store, 0);
    }

    /// Has just these frozen counters write records.
    pub(crate) fn enable<'a>(
        &self,
        hardware: &impl Hardware,
        counters: impl Iterator<Item = (&'a Encoding, &'a Counter)>,
    ) {
        // From Ice Lake on, the upper half is for the fixed counters, and load latency needs no bit.
        let has_latency_bits = !matches!(self.format, Format::Basic | Format::BasicAndMemory);
        let enabled = counters.fold(0, |enabled, (encoding, counter)| {
            let needs_both = has_latency_bits && encoding.is_load_latency();
            enabled | counter.bit() | if needs_both { counter.bit() << 32 } else { 0 }
        });
        // SAFETY: the caller of `detect` vouches for the register, and each encoding for its counter.
        unsafe { hardware.write_msr(IA32_PEBS_ENABLE, enabled) };
    }

    pub(crate) fn has_records(&self, store: &DebugStore) -> bool {
        store.count(self.format) != 0
    }

    /// Reads a frozen counter. Returns the events since it was last read, and what it has come to.
    pub(crate) fn examine(
        &self,
        hardware: &impl Hardware,
        store: &DebugStore,
        encoding: &Encoding,
        counter: &mut Counter,
    ) -> (u64, Outcome) {
        let events = counter.advance(hardware);
        let skid = match counter.overflow() {
            Err(_) | Ok(..OVERDUE) => return (events, Outcome::Waiting),
            Ok(past) => match past.checked_sub(RESET.into()) {
                None => return (events, Outcome::Lost { skid: past }),
                Some(skid) => skid,
            },
        };
        // The reset value took the place of the event that wrote the record.
        let events = (events + 1).saturating_sub(RESET.into());
        // Before format 3 a record names each counter that is armed, so a counter's own is the last that
        // names it. A lone record may name none.
        let count = store.count(self.format);
        let records = (0..count).map(|number| (number, store.record(self.format, number)));
        let is_own = |(_, record): &(usize, Record)| {
            record.counters & counter.bit() != 0 || record.counters == 0 && count == 1
        };
        let outcome = match records.rev().find(is_own) {
            None => Outcome::Lost { skid },
            Some((number, record)) => match self.decode(&record, encoding) {
                None => Outcome::Other { skid },
                Some(findings) => Outcome::Sampled {
                    skid,
                    findings,
                    is_first: number == 0,
                },
            },
        };
        (events, outcome)
    }

    /// Empties the buffer, and clears the status of the threshold and of this set of counters.
    pub(crate) fn acknowledge(&self, hardware: &impl Hardware, store: &DebugStore, counters: u64) {
        store.rewind(self.format);
        // SAFETY: the caller of `detect` vouches for the register, and a CPU with PEBS has this bit.
        unsafe { hardware.write_msr(self.clear_status, BUFFER_OVERFLOW | counters) };
    }

    fn decode(&self, record: &Record, encoding: &Encoding) -> Option<Findings> {
        let kind = encoding.kind?;
        let access = match encoding.is_load_latency() {
            true => Some(self.timed_load(record, kind)?),
            false => implied_access(kind),
        };
        Some(Findings {
            address: record.instruction as usize,
            cause: if self.is_exact {
                Cause::Start
            } else {
                Cause::Next
            },
            access,
            data_address: Some(record.data_address as usize).filter(|&it| it != 0),
        })
    }

    /// The load that a record of load latency describes, if it is of this kind. SDM, "Data Source Encoding
    /// for Load Latency Record".
    fn timed_load(&self, record: &Record, kind: EventKind) -> Option<Access> {
        use DataSource::*;
        let code = record.data_source & 0xF;
        let source = match (code, self.pmu) {
            // It is right only while a second counter counts an auxiliary event.
            (_, GoldenCove) => Unknown,
            (0, _) => BeyondL1,
            (1, _) => L1,
            (2, _) => FillBuffer,
            (3, _) => L2,
            (5, Nehalem | Westmere) => OtherCore,
            (6, Nehalem | Westmere) | (7, _) => OtherCoreModified,
            (4 | 5, _) => L3,
            // Skylake gave four codes new meanings. Its 8 and 9 are a fourth cache, or persistent memory.
            (8 | 9, Skylake | IceLake) => BeyondL1,
            (6 | 8, _) | (0xC, Skylake | IceLake) => OtherCore,
            (9, _) | (0xD, Skylake | IceLake) => OtherCoreModified,
            (0xA | 0xC, _) => Dram,
            (0xB | 0xD, _) => RemoteDram,
            _ => Uncached,
        };
        // Nehalem's two flags are not to be relied on.
        let flag = |bit: u32| self.pmu != Nehalem && record.data_source >> bit & 1 != 0;
        let latency = match self.pmu {
            GoldenCove => record.latency >> 32 & 0xFFFF,
            _ => record.latency,
        };
        let is_wanted = match kind {
            EventKind::L1Misses => source != L1,
            EventKind::CacheMisses => !(1..=7).contains(&code),
            EventKind::TlbMisses => flag(4),
            _ => true,
        };
        is_wanted.then_some(Access {
            source,
            is_load: true,
            missed_tlb: flag(4),
            is_locked: flag(5),
            latency: latency.min(u16::MAX.into()) as u16,
            ..Access::default()
        })
    }
}

/// The first revision of the microcode with which PEBS works, as Linux lists them.
fn least_sandy_bridge_microcode(info: &PmuInfo) -> u64 {
    match (info.model.model, info.model.stepping) {
        (0x2A, 7) => 0x28,
        (0x2D, 6) => 0x618,
        (0x2D, 7) => 0x70C,
        _ => u64::MAX,
    }
}

/// What the event itself says of its access, where a record has only the address.
fn implied_access(kind: EventKind) -> Option<Access> {
    use EventKind::*;
    let is_load = matches!(kind, Loads | SomeLoads | L1Misses | CacheMisses | TlbMisses);
    (is_load || matches!(kind, Stores | LoadsAndStores)).then_some(Access {
        source: match kind {
            L1Misses | CacheMisses => DataSource::BeyondL1,
            _ => DataSource::Unknown,
        },
        is_load,
        is_store: kind == Stores,
        missed_tlb: kind == TlbMisses,
        ..Access::default()
    })
}
