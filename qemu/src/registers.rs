//! The PMU's registers: which exist on each family, and the rules for writing them.

use crate::models::Family;
use crate::pmu::{COUNT_KERNEL, COUNT_USER, ENABLE, INTERRUPT};
use crate::{Access, Cause, Fault, Pmu};

const ANY_THREAD: u64 = 1 << 21;
const FULL_WIDTH_WRITES: u64 = 1 << 13;
const RDPMC_FIXED: u32 = 1 << 30;

/// A performance-monitoring MSR of any x86 processor.
#[derive(Clone, Copy, Debug)]
enum Register {
    IntelSelect(usize),
    IntelCounter(usize),
    FullWidthCounter(usize),
    FixedCounter(usize),
    FixedControl,
    Capabilities,
    IntelStatus,
    IntelControl,
    IntelStatusClear,
    OffcoreResponse,
    LoadLatency,
    AmdSelect(usize),
    AmdCounter(usize),
    ExtendedSelect(usize),
    ExtendedCounter(usize),
    AmdStatus,
    AmdControl,
    AmdStatusClear,
    AmdStatusSet,
    /// A register that only processors newer than any model here have.
    Newer(&'static str),
}
use Register::*;

fn decode(msr: u32) -> Option<Register> {
    let from = |first: u32| (msr - first) as usize;
    Some(match msr {
        0xC1..=0xC8 => IntelCounter(from(0xC1)),
        0x186..=0x18D => IntelSelect(from(0x186)),
        0x1A6 => OffcoreResponse,
        0x1A7 => Newer("MSR_OFFCORE_RSP_1"),
        0x309..=0x30F => FixedCounter(from(0x309)),
        0x345 => Capabilities,
        0x38D => FixedControl,
        0x38E => IntelStatus,
        0x38F => IntelControl,
        0x390 => IntelStatusClear,
        0x391 => Newer("IA32_PERF_GLOBAL_STATUS_SET"),
        0x392 => Newer("IA32_PERF_GLOBAL_INUSE"),
        0x3F6 => LoadLatency,
        0x3F7 => Newer("MSR_PEBS_FRONTEND"),
        0x4C1..=0x4C8 => FullWidthCounter(from(0x4C1)),
        0x1900..=0x19FF => Newer("a version 6 alias"),
        0xC000_0300 => AmdStatus,
        0xC000_0301 => AmdControl,
        0xC000_0302 => AmdStatusClear,
        0xC000_0303 => AmdStatusSet,
        0xC001_0000..=0xC001_0003 => AmdSelect(from(0xC001_0000)),
        0xC001_0004..=0xC001_0007 => AmdCounter(from(0xC001_0004)),
        0xC001_0200..=0xC001_021F if msr & 1 == 0 => ExtendedSelect(from(0xC001_0200) / 2),
        0xC001_0200..=0xC001_021F => ExtendedCounter(from(0xC001_0200) / 2),
        _ => return None,
    })
}

/// The manuals' name for `msr`, if it is a performance-monitoring register of any processor.
pub(crate) fn name(msr: u32) -> Option<String> {
    Some(match decode(msr)? {
        IntelSelect(i) => format!("IA32_PERFEVTSEL{i}"),
        IntelCounter(i) => format!("IA32_PMC{i}"),
        FullWidthCounter(i) => format!("IA32_A_PMC{i}"),
        FixedCounter(i) => format!("IA32_FIXED_CTR{i}"),
        FixedControl => "IA32_FIXED_CTR_CTRL".into(),
        Capabilities => "IA32_PERF_CAPABILITIES".into(),
        IntelStatus => "IA32_PERF_GLOBAL_STATUS".into(),
        IntelControl => "IA32_PERF_GLOBAL_CTRL".into(),
        IntelStatusClear => "IA32_PERF_GLOBAL_OVF_CTRL".into(),
        OffcoreResponse => "MSR_OFFCORE_RSP_0".into(),
        LoadLatency => "MSR_PEBS_LD_LAT".into(),
        AmdSelect(i) => format!("PerfEvtSel{i}"),
        AmdCounter(i) => format!("PerfCtr{i}"),
        ExtendedSelect(i) => format!("PERF_CTL{i}"),
        ExtendedCounter(i) => format!("PERF_CTR{i}"),
        AmdStatus => "PerfCntrGlobalStatus".into(),
        AmdControl => "PerfCntrGlobalCtl".into(),
        AmdStatusClear => "PerfCntrGlobalStatusClr".into(),
        AmdStatusSet => "PerfCntrGlobalStatusSet".into(),
        Newer(name) => name.into(),
    })
}

fn only_bits(value: u64, allowed: u64) -> Result<u64, Cause> {
    match value & !allowed {
        0 => Ok(value),
        reserved => Err(Cause::ReservedBits(reserved)),
    }
}

impl Pmu {
    /// Whether `msr` is a performance-monitoring register, of this processor or of another.
    pub fn claims(msr: u32) -> bool {
        decode(msr).is_some()
    }

    fn register(&self, msr: u32) -> Option<Register> {
        let family = self.model.family;
        let general = self.model.general_counters;
        decode(msr).filter(|register| match *register {
            IntelSelect(i) | IntelCounter(i) => !family.is_amd() && i < general,
            FullWidthCounter(i) => family == Family::KvmIntel && i < general,
            FixedCounter(j) => j < self.model.fixed_counters,
            FixedControl | Capabilities | IntelStatus | IntelControl | IntelStatusClear => {
                family.perfmon_version() >= 2
            }
            OffcoreResponse | LoadLatency => family == Family::Nehalem,
            AmdSelect(_) | AmdCounter(_) => family.is_amd(),
            ExtendedSelect(i) | ExtendedCounter(i) => family == Family::Zen4 && i < general,
            AmdStatus | AmdControl | AmdStatusClear | AmdStatusSet => family == Family::Zen4,
            Newer(_) => false,
        })
    }

    /// Executes RDMSR.
    ///
    /// # Errors
    ///
    /// If `msr` is not a register of this PMU.
    pub fn rdmsr(&self, msr: u32) -> Result<u64, Fault> {
        let register = self.register(msr).ok_or(Fault {
            access: Access::Rdmsr(msr),
            cause: Cause::Absent,
        })?;
        Ok(match register {
            IntelSelect(i) | AmdSelect(i) | ExtendedSelect(i) => self.counters[i].select,
            IntelCounter(i) | FullWidthCounter(i) | AmdCounter(i) | ExtendedCounter(i) => {
                self.counters[i].value
            }
            FixedCounter(j) => self.counters[self.model.general_counters + j].value,
            FixedControl => self.fixed_control,
            Capabilities if self.model.family == Family::KvmIntel => FULL_WIDTH_WRITES,
            IntelStatus | AmdStatus => self.global_status,
            IntelControl | AmdControl => self.global_control,
            OffcoreResponse => self.offcore_response,
            LoadLatency => self.load_latency,
            Capabilities | IntelStatusClear | AmdStatusClear | AmdStatusSet | Newer(_) => 0,
        })
    }

    /// Executes WRMSR.
    ///
    /// # Errors
    ///
    /// If the write would fault on the real part. It then has no effect.
    pub fn wrmsr(&mut self, msr: u32, value: u64) -> Result<(), Fault> {
        let register = self.register(msr).ok_or(Cause::Absent);
        let written = register.and_then(|register| self.write(register, value));
        written.map_err(|cause| Fault {
            access: Access::Wrmsr(msr, value),
            cause,
        })
    }

    /// Executes RDPMC with `index` in ECX.
    ///
    /// # Errors
    ///
    /// If there is no such counter.
    pub fn rdpmc(&self, index: u32) -> Result<u64, Fault> {
        let (general, fixed) = self.counters.split_at(self.model.general_counters);
        let bank = if index & RDPMC_FIXED == 0 {
            general
        } else {
            fixed
        };
        let counter = bank.get((index & !RDPMC_FIXED) as usize);
        let is_wrong = self.flaws.rdpmc_reads_zero;
        let value = counter.map(|counter| if is_wrong { 0 } else { counter.value });
        value.ok_or(Fault {
            access: Access::Rdpmc(index),
            cause: Cause::Absent,
        })
    }

    fn write(&mut self, register: Register, value: u64) -> Result<(), Cause> {
        let family = self.model.family;
        let claimed_width = (1 << self.model.width) - 1;
        let present = self.counters.iter().fold(0, |all, c| all | c.global_bit);
        match register {
            IntelSelect(i) | AmdSelect(i) | ExtendedSelect(i) => self.write_select(i, value)?,
            IntelCounter(i) => self.load(i, i64::from(value as i32) as u64),
            AmdCounter(i) | ExtendedCounter(i) => self.load(i, value),
            FullWidthCounter(i) => self.load(i, only_bits(value, claimed_width)?),
            FixedCounter(j) => {
                // KVM trims what hardware refuses.
                if family != Family::KvmIntel {
                    only_bits(value, claimed_width)?;
                }
                self.load(self.model.general_counters + j, value);
            }
            FixedControl => self.write_fixed_control(value)?,
            Capabilities | IntelStatus => return Err(Cause::ReadOnly),
            IntelControl => self.global_control = only_bits(value, present)?,
            IntelStatusClear => {
                // Condition changed and PEBS buffer full, and on Nehalem the uncore's overflow.
                let others = if family == Family::Nehalem {
                    7 << 61
                } else {
                    3 << 62
                };
                self.global_status &= !only_bits(value, present | others)?;
            }
            OffcoreResponse => self.offcore_response = only_bits(value, 0xFFFF)?,
            LoadLatency => self.load_latency = only_bits(value, 0xFFFF)?,
            AmdControl => self.global_control = value & present,
            AmdStatusClear => self.global_status &= !value,
            AmdStatusSet => self.global_status |= value & present,
            AmdStatus | Newer(_) => {}
        }
        Ok(())
    }

    fn load(&mut self, index: usize, value: u64) {
        self.counters[index].value = value & self.value_mask;
    }

    fn write_select(&mut self, index: usize, value: u64) -> Result<(), Cause> {
        const LOW_HALF: u64 = 0xFFFF_FFFF;
        const HIGH_CODE_GUEST_AND_HOST: u64 = 0x30F << 32;
        let family = self.model.family;
        let select = match family {
            Family::Zen4 => value & (LOW_HALF & !ANY_THREAD | HIGH_CODE_GUEST_AND_HOST),
            _ if family.perfmon_version() >= 3 => only_bits(value, LOW_HALF)?,
            _ => only_bits(value, LOW_HALF & !ANY_THREAD)?,
        };
        let counter = &mut self.counters[index];
        // Drivers toggle these bits on every sample; they do not change the event.
        if (select ^ counter.select) & !(COUNT_USER | COUNT_KERNEL | INTERRUPT | ENABLE) != 0 {
            // Nehalem wires its level 1 data events to the first two counters only.
            let unwired =
                family == Family::Nehalem && index >= 2 && matches!(select as u8, 0x43 | 0x51);
            counter.event = self.model.event(select).filter(|_| !unwired);
        }
        counter.select = select;
        Ok(())
    }

    fn write_fixed_control(&mut self, value: u64) -> Result<(), Cause> {
        let nibble = if self.model.family.perfmon_version() >= 3 {
            0xF
        } else {
            0xB
        };
        let allowed = (0..self.model.fixed_counters).fold(0, |all, j| all | nibble << (4 * j));
        self.fixed_control = only_bits(value, allowed)?;
        let fixed = &mut self.counters[self.model.general_counters..];
        for (j, counter) in fixed.iter_mut().enumerate() {
            let flag = |bit: usize, flag: u64| (value >> (4 * j + bit) & 1) * flag;
            counter.select =
                ENABLE | flag(0, COUNT_KERNEL) | flag(1, COUNT_USER) | flag(3, INTERRUPT);
        }
        Ok(())
    }
}
