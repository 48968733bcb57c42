//! Processors: the emulated PMU's models, and scripted ones for the parts that it lacks.

use std::{collections::BTreeMap, ops::RangeInclusive};

use barepmc_vpmu::{Defect, Model, Pmu};

const HYPERVISOR: u32 = 1 << 31;
const TSC_MSR_AND_APIC: u32 = 0x230;

/// One CPU's CPUID and performance-monitoring registers. Any access that would fault panics.
#[derive(Clone, Default)]
pub struct Part {
    /// Answers whatever the script does not.
    pub pmu: Option<Pmu>,
    leaves: BTreeMap<(u32, u32), [u32; 4]>,
    /// Each register's value, and the bits that it keeps.
    registers: BTreeMap<u32, (u64, u64)>,
    /// A register whose set bits, when written, clear those of a second one.
    clears: Option<(u32, u32)>,
}

impl Part {
    pub fn emulated(name: &str) -> Self {
        Self {
            pmu: Some(Pmu::new(Model::named(name).unwrap())),
            ..Self::default()
        }
    }

    /// The same PMU, with no sign of an emulator or a hypervisor.
    pub fn real(name: &str) -> Self {
        let part = Self::emulated(name).leaf(0x4000_0100, 0, [0; 4]);
        let [a, b, c, d] = part.cpuid(1, 0, 0);
        part.leaf(1, 0, [a, b, c & !HYPERVISOR, d])
    }

    /// A part with no performance-monitoring register.
    pub fn bare(vendor: &[u8; 12], signature: u32, last_leaf: u32) -> Self {
        let [b, d, c] = std::array::from_fn(|i| u32::from_le_bytes(vendor.as_chunks().0[i]));
        Self::default().leaf(0, 0, [last_leaf, b, c, d]).leaf(
            1,
            0,
            [signature, 0, 0, TSC_MSR_AND_APIC],
        )
    }

    /// An Intel part with this leaf 0xA, and the registers that the leaf announces.
    pub fn intel(signature: u32, leaf_a: [u32; 4]) -> Self {
        let [version, general, ..] = leaf_a[0].to_le_bytes();
        let part = Self::bare(b"GenuineIntel", signature, 0xA)
            .leaf(0xA, 0, leaf_a)
            .general_counters(general.into());
        match version {
            2.. => part.fixed_counters(leaf_a[3] & 0x1F),
            _ => part,
        }
    }

    /// An AMD part with the four legacy counters.
    pub fn amd(signature: u32) -> Self {
        Self::bare(b"AuthenticAMD", signature, 0xD)
            .leaf(0x8000_0000, 0, [0x8000_001F, 0, 0, 0])
            .registers(0xC001_0000..=0xC001_0007)
    }

    /// Announces PerfCtrExtCore, without providing its registers.
    pub fn claiming_six_counters(self) -> Self {
        self.leaf(0x8000_0001, 0, [0, 0, 1 << 23, 0])
    }

    pub fn general_counters(self, count: u32) -> Self {
        self.registers(0x186..=0x185 + count)
            .registers(0xC1..=0xC0 + count)
    }

    pub fn fixed_counters(self, count: u32) -> Self {
        self.registers(0x309..=0x308 + count)
            .registers(0x38D..=0x390)
    }

    pub fn leaf(mut self, leaf: u32, subleaf: u32, answer: [u32; 4]) -> Self {
        self.leaves.insert((leaf, subleaf), answer);
        self
    }

    pub fn last_leaf(self, leaf: u32) -> Self {
        let [_, b, c, d] = self.cpuid(0, 0, 0);
        self.leaf(0, 0, [leaf, b, c, d])
    }

    pub fn signature(self, signature: u32) -> Self {
        let [_, b, c, d] = self.cpuid(1, 0, 0);
        self.leaf(1, 0, [signature, b, c, d])
    }

    pub fn virtualised(self) -> Self {
        let [a, b, c, d] = self.cpuid(1, 0, 0);
        self.leaf(1, 0, [a, b, c | HYPERVISOR, d])
    }

    /// Adds registers that keep what is written.
    pub fn registers(mut self, msrs: RangeInclusive<u32>) -> Self {
        self.registers.extend(msrs.map(|msr| (msr, (0, u64::MAX))));
        self
    }

    /// Adds registers that read 0 and swallow writes.
    pub fn dead_registers(mut self, msrs: RangeInclusive<u32>) -> Self {
        self.registers.extend(msrs.map(|msr| (msr, (0, 0))));
        self
    }

    pub fn clearing(mut self, written: u32, cleared: u32) -> Self {
        self.clears = Some((written, cleared));
        self
    }

    /// Whether the script has this register.
    pub fn has(&self, msr: u32) -> bool {
        self.registers.contains_key(&msr)
    }

    pub fn defect(mut self, defect: Defect) -> Self {
        self.pmu = self.pmu.map(|pmu| pmu.with_defect(defect));
        self
    }

    /// As firmware left it.
    pub fn preset(mut self, msr: u32, value: u64) -> Self {
        self.write(msr, value);
        self
    }

    pub fn cpuid(&self, eax: u32, ecx: u32, edx: u32) -> [u32; 4] {
        let subleaf = if matches!(eax, 7 | 0x23) { ecx } else { 0 };
        match (self.leaves.get(&(eax, subleaf)), &self.pmu) {
            (Some(&answer), _) => answer,
            (None, Some(pmu)) => pmu.cpuid(eax, ecx, edx),
            // Past its limit a CPU gives unrelated data, which here would announce everything.
            (None, None) if eax & 0x7FFF_FFFF != 0 && eax > self.cpuid(eax & 1 << 31, 0, 0)[0] => {
                [u32::MAX; 4]
            }
            (None, None) => [0; 4],
        }
    }

    pub fn read(&self, msr: u32) -> u64 {
        match (self.registers.get(&msr), &self.pmu) {
            (Some(&(value, _)), _) => value,
            (None, Some(pmu)) => pmu
                .rdmsr(msr)
                .unwrap_or_else(|fault| panic!("#GP: {fault}")),
            (None, None) => panic!("#GP: RDMSR of {msr:#x}"),
        }
    }

    pub fn write(&mut self, msr: u32, value: u64) {
        if let Some((_, cleared)) = self.clears.filter(|it| it.0 == msr) {
            return self.write(cleared, self.read(cleared) & !value);
        }
        match (self.registers.get_mut(&msr), &mut self.pmu) {
            (Some((held, kept)), _) => *held = value & *kept,
            (None, Some(pmu)) => pmu
                .wrmsr(msr, value)
                .unwrap_or_else(|fault| panic!("#GP: {fault}")),
            (None, None) => panic!("#GP: WRMSR of {value:#x} to {msr:#x}"),
        }
    }
}
