//! What CPUID says about the PMU.

use crate::models::Family;
use crate::{Pmu, ibs};

/// The leaf that identifies the emulated PMU.
const IDENTITY: u32 = 0x4000_0100;
/// The leaf that says whether the event in EDX:ECX is modelled.
const IS_MODELLED: u32 = 0x4000_0101;
/// The leaf that returns the instructions retired so far.
const RETIRED: u32 = 0x4000_0102;

const HAS_DEBUG_STORE: u32 = 1 << 21;
const HAS_64_BIT_DEBUG_STORE: u32 = 1 << 2;
const HAS_PERF_CAPABILITIES: u32 = 1 << 15;
const HAS_PERFCTR_EXT_CORE: u32 = 1 << 23;
const HAS_EXTENDED_APIC: u32 = 1 << 3;
const HAS_IBS: u32 = 1 << 10;

fn words(text: &[u8; 12]) -> [u32; 3] {
    std::array::from_fn(|i| u32::from_le_bytes(text.as_chunks().0[i]))
}

impl Pmu {
    /// Executes CPUID with `eax`, `ecx` and `edx` in those registers. Returns EAX, EBX, ECX, EDX.
    ///
    /// Beyond the PMU's own leaves, this gives the vendor, the family and the leaf limits.
    pub fn cpuid(&self, eax: u32, ecx: u32, edx: u32) -> [u32; 4] {
        const TSC_MSR_AND_APIC: u32 = 1 << 4 | 1 << 5 | 1 << 9;
        const HYPERVISOR: u32 = 1 << 31;
        let family = self.model.family;
        let (basic_limit, extended_limit) = match family {
            Family::P6 => (3, 0),
            Family::K7 => (2, 0x8000_0008),
            Family::Zen4 => (0xD, 0x8000_0022),
            _ => (0xA, 0x8000_0008),
        };
        let [b, d, c] = words(match family.is_amd() {
            true => b"AuthenticAMD",
            false => b"GenuineIntel",
        });
        let processor = match eax {
            0 => [basic_limit, b, c, d],
            1 => [self.model.signature, 0, HYPERVISOR, TSC_MSR_AND_APIC],
            0x8000_0000 => [extended_limit, 0, 0, 0],
            _ => [0; 4],
        };
        self.amend_cpuid([eax, ecx, edx], processor, self.retired)
    }

    /// Adds the PMU to `answer`, which a processor without one gave to `question`.
    pub(crate) fn amend_cpuid(
        &self,
        question: [u32; 3],
        answer: [u32; 4],
        retired: u64,
    ) -> [u32; 4] {
        let [leaf, low, high] = question;
        let [a, b, c, d] = answer;
        let model = self.model;
        let version = model.family.perfmon_version();
        let zen = model.family == Family::Zen4;
        let (general, fixed) = (model.general_counters as u32, model.fixed_counters as u32);
        match leaf {
            1 if model.family.has_pebs() => {
                let c = c | HAS_PERF_CAPABILITIES | HAS_64_BIT_DEBUG_STORE;
                [a, b, c, d | HAS_DEBUG_STORE]
            }
            1 if version > 0 => [a, b, c | HAS_PERF_CAPABILITIES, d],
            0xA if version > 0 => {
                // Nehalem disowns reference cycles and branch misses; Bonnell sets a stray bit.
                let (missing, stray) = match model.family {
                    Family::Nehalem => (0x44, 0),
                    Family::Bonnell => (0, 1 << 13),
                    _ => (0, 0),
                };
                let a = version | general << 8 | model.width << 16 | 7 << 24;
                [a, missing, 0, fixed | model.width << 5 | stray]
            }
            0x8000_0000 if zen => [a.max(0x8000_0022), b, c, d],
            0x8000_0001 if zen => [
                a,
                b,
                c | HAS_PERFCTR_EXT_CORE | HAS_EXTENDED_APIC | HAS_IBS,
                d,
            ],
            0x8000_001B if zen => [ibs::CAPABILITIES, 0, 0, 0],
            0x8000_0022 if zen => [1, general, 0, 0],
            IDENTITY => {
                let [b, c, d] = words(b"barepmc vPMU");
                [RETIRED, b, c, d]
            }
            IS_MODELLED => {
                let select = u64::from(high) << 32 | u64::from(low);
                [model.can_count(select).into(), 0, 0, 0]
            }
            RETIRED => [retired as u32, 0, 0, (retired >> 32) as u32],
            _ => answer,
        }
    }
}
