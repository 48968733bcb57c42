//! The PMU's registers: which exist on each family, and the rules for writing them.

use crate::events::loads_slower_than;
use crate::ibs::{self, Data};
use crate::models::Family;
use crate::pmu::{Assist, COUNT_KERNEL, COUNT_USER, ENABLE, INTERRUPT};
use crate::{Access, Cause, Fault, Pmu};

const ANY_THREAD: u64 = 1 << 21;
const FULL_WIDTH_WRITES: u64 = 1 << 13;
/// The bits of IA32_PERF_CAPABILITIES for PEBS records that have the registers, as they are after
/// their instruction.
const PEBS_TRAP_AND_REGISTERS: u64 = 3 << 6;
const PEBS_FORMAT_1: u64 = 1 << 8;
/// IA32_MISC_ENABLE, of which only three read-only bits concern the PMU.
pub(crate) const MISC_ENABLE: u32 = 0x1A0;
const PERFMON_AVAILABLE: u64 = 1 << 7;
const BTS_UNAVAILABLE: u64 = 1 << 11;
const PEBS_UNAVAILABLE: u64 = 1 << 12;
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
    PebsEnable,
    DebugStore,
    DebugControl,
    MiscEnable,
    BranchSelect,
    BranchTop,
    /// Nehalem moved these, which the flag tells.
    BranchSource(usize, bool),
    BranchTarget(usize, bool),
    AmdSelect(usize),
    AmdCounter(usize),
    ExtendedSelect(usize),
    ExtendedCounter(usize),
    AmdStatus,
    AmdControl,
    AmdStatusClear,
    AmdStatusSet,
    IbsFetch(usize),
    IbsOpControl,
    IbsData(Data),
    IbsControl,
    /// A register that only processors newer than any model here have.
    Newer(&'static str),
}
use Register::*;

fn decode(msr: u32) -> Option<Register> {
    let from = |first: u32| (msr - first) as usize;
    Some(match msr {
        0x40..=0x47 => BranchSource(from(0x40), false),
        0x60..=0x67 => BranchTarget(from(0x60), false),
        0xC1..=0xC8 => IntelCounter(from(0xC1)),
        0x186..=0x18D => IntelSelect(from(0x186)),
        MISC_ENABLE => MiscEnable,
        0x1A6 => OffcoreResponse,
        0x1A7 => Newer("MSR_OFFCORE_RSP_1"),
        0x1C8 => BranchSelect,
        0x1C9 => BranchTop,
        0x1D9 => DebugControl,
        0x309..=0x30F => FixedCounter(from(0x309)),
        0x345 => Capabilities,
        0x38D => FixedControl,
        0x38E => IntelStatus,
        0x38F => IntelControl,
        0x390 => IntelStatusClear,
        0x391 => Newer("IA32_PERF_GLOBAL_STATUS_SET"),
        0x392 => Newer("IA32_PERF_GLOBAL_INUSE"),
        0x3F1 => PebsEnable,
        0x3F2 => Newer("MSR_PEBS_DATA_CFG"),
        0x3F6 => LoadLatency,
        0x3F7 => Newer("MSR_PEBS_FRONTEND"),
        0x4C1..=0x4C8 => FullWidthCounter(from(0x4C1)),
        0x600 => DebugStore,
        0x680..=0x69F => BranchSource(from(0x680), true),
        0x6C0..=0x6DF => BranchTarget(from(0x6C0), true),
        0x1900..=0x19FF => Newer("a version 6 alias"),
        0xC000_0300 => AmdStatus,
        0xC000_0301 => AmdControl,
        0xC000_0302 => AmdStatusClear,
        0xC000_0303 => AmdStatusSet,
        0xC001_0000..=0xC001_0003 => AmdSelect(from(0xC001_0000)),
        0xC001_0004..=0xC001_0007 => AmdCounter(from(0xC001_0004)),
        0xC001_0200..=0xC001_021F if msr & 1 == 0 => ExtendedSelect(from(0xC001_0200) / 2),
        0xC001_0200..=0xC001_021F => ExtendedCounter(from(0xC001_0200) / 2),
        0xC001_1030..=0xC001_1032 => IbsFetch(from(0xC001_1030)),
        0xC001_1033 => IbsOpControl,
        0xC001_1034 => IbsData(Data::Rip),
        0xC001_1035 => IbsData(Data::Op),
        0xC001_1036 => IbsData(Data::Source),
        0xC001_1037 => IbsData(Data::Cache),
        0xC001_1038 => IbsData(Data::LinearAddress),
        0xC001_1039 => IbsData(Data::PhysicalAddress),
        0xC001_103A => IbsControl,
        0xC001_103B => IbsData(Data::BranchTarget),
        0xC001_103D => Newer("IBS_OP_DATA4"),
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
        PebsEnable => "IA32_PEBS_ENABLE".into(),
        DebugStore => "IA32_DS_AREA".into(),
        DebugControl => "IA32_DEBUGCTL".into(),
        MiscEnable => "IA32_MISC_ENABLE".into(),
        BranchSelect => "MSR_LBR_SELECT".into(),
        BranchTop => "MSR_LASTBRANCH_TOS".into(),
        BranchSource(i, _) => format!("MSR_LASTBRANCH_{i}_FROM_IP"),
        BranchTarget(i, _) => format!("MSR_LASTBRANCH_{i}_TO_IP"),
        AmdSelect(i) => format!("PerfEvtSel{i}"),
        AmdCounter(i) => format!("PerfCtr{i}"),
        ExtendedSelect(i) => format!("PERF_CTL{i}"),
        ExtendedCounter(i) => format!("PERF_CTR{i}"),
        AmdStatus => "PerfCntrGlobalStatus".into(),
        AmdControl => "PerfCntrGlobalCtl".into(),
        AmdStatusClear => "PerfCntrGlobalStatusClr".into(),
        AmdStatusSet => "PerfCntrGlobalStatusSet".into(),
        IbsFetch(i) => ["IBS_FETCH_CTL", "IBS_FETCH_LINADDR", "IBS_FETCH_PHYSADDR"][i].into(),
        IbsOpControl => "IBS_OP_CTL".into(),
        IbsData(Data::Rip) => "IBS_OP_RIP".into(),
        IbsData(Data::Op) => "IBS_OP_DATA".into(),
        IbsData(Data::Source) => "IBS_OP_DATA2".into(),
        IbsData(Data::Cache) => "IBS_OP_DATA3".into(),
        IbsData(Data::LinearAddress) => "IBS_DC_LINADDR".into(),
        IbsData(Data::PhysicalAddress) => "IBS_DC_PHYSADDR".into(),
        IbsData(Data::BranchTarget) => "BP_IBSTGT_RIP".into(),
        IbsControl => "IBS_CTL".into(),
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
        !matches!(decode(msr), None | Some(MiscEnable | DebugControl))
    }

    /// Whether this PMU answers for `msr`, if only with a fault.
    #[cfg(feature = "plugin")]
    pub(crate) fn serves(&self, msr: u32) -> bool {
        Self::claims(msr) || matches!(self.register(msr), Some(DebugControl))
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
            MiscEnable => family.perfmon_version() >= 2,
            OffcoreResponse | LoadLatency | BranchSelect => family == Family::Nehalem,
            PebsEnable | DebugStore | DebugControl | BranchTop => family.has_pebs(),
            BranchSource(i, is_moved) | BranchTarget(i, is_moved) => {
                i < family.branch_depth() && is_moved == (family == Family::Nehalem)
            }
            IbsFetch(_) | IbsOpControl | IbsData(_) | IbsControl => family.has_ibs(),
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
            // The low bits are the format of the last branch records.
            Capabilities => match self.model.family {
                Family::Bonnell => 1 | PEBS_TRAP_AND_REGISTERS,
                Family::Core2 => 2 | PEBS_TRAP_AND_REGISTERS,
                Family::Nehalem => 3 | PEBS_TRAP_AND_REGISTERS | PEBS_FORMAT_1,
                _ => FULL_WIDTH_WRITES,
            },
            IntelStatus | AmdStatus => self.global_status,
            IntelControl | AmdControl => self.global_control,
            OffcoreResponse => self.offcore_response,
            LoadLatency => self.load_latency,
            PebsEnable => self.pebs_enable,
            DebugStore => self.debug_store,
            DebugControl => self.debug_control,
            MiscEnable if self.model.family.has_pebs() => PERFMON_AVAILABLE | BTS_UNAVAILABLE,
            MiscEnable => PERFMON_AVAILABLE | BTS_UNAVAILABLE | PEBS_UNAVAILABLE,
            BranchSelect => self.last_branches.select,
            BranchTop => self.last_branches.top as u64,
            BranchSource(i, _) => self.last_branches.entries[i].source,
            BranchTarget(i, _) => self.last_branches.entries[i].target,
            IbsFetch(i) => self.ibs.fetch[i],
            IbsOpControl => self.ibs.control(),
            IbsData(data) => self.ibs.data[data as usize],
            IbsControl => ibs::LVT_OFFSET_0,
            IntelStatusClear | AmdStatusClear | AmdStatusSet | Newer(_) => 0,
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
            Capabilities | IntelStatus | IbsControl => return Err(Cause::ReadOnly),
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
            LoadLatency => {
                self.load_latency = only_bits(value, 0xFFFF)?;
                self.choose_slow_loads();
            }
            PebsEnable => {
                let allowed = if family == Family::Nehalem {
                    0xF_0000_000F
                } else {
                    1
                };
                self.pebs_enable = only_bits(value, allowed)?;
                self.cancel_records(!value);
                self.choose_slow_loads();
            }
            DebugStore if (value << 16) as i64 >> 16 != value as i64 => {
                return Err(Cause::NotCanonical);
            }
            DebugStore => self.debug_store = value,
            DebugControl => {
                // Nehalem adds a bit for the uncore's interrupt.
                let allowed = 0x5FC3 | u64::from(family == Family::Nehalem) << 13;
                self.debug_control = only_bits(value, allowed)?;
            }
            BranchSelect => self.last_branches.select = only_bits(value, 0x1FF)?,
            BranchTop => {
                self.last_branches.top =
                    only_bits(value, family.branch_depth() as u64 - 1)? as usize;
            }
            BranchSource(i, _) => self.last_branches.entries[i].source = value,
            BranchTarget(i, _) => self.last_branches.entries[i].target = value,
            IbsFetch(i) => self.ibs.fetch[i] = value,
            IbsOpControl => self.ibs.set_control(value),
            IbsData(data) => self.ibs.data[data as usize] = value,
            AmdControl => self.global_control = value & present,
            AmdStatusClear => self.global_status &= !value,
            AmdStatusSet => self.global_status |= value & present,
            AmdStatus | MiscEnable | Newer(_) => {}
        }
        Ok(())
    }

    pub(crate) fn load(&mut self, index: usize, value: u64) {
        self.counters[index].value = value & self.value_mask;
        self.counters[index].assist = Assist::Idle;
    }

    /// Gives each counter of load latency the event that its threshold and enable bits make it.
    fn choose_slow_loads(&mut self) {
        let enabled = self.latency_counters();
        for counter in &mut self.counters {
            if self.model.is_load_latency(counter.select) {
                counter.event = loads_slower_than(self.load_latency)
                    .filter(|_| enabled & counter.global_bit != 0);
            }
        }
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
        self.choose_slow_loads();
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
