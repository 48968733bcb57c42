//! Where a hypervisor's CPUID says more than is true of its PMU.

use super::info::PmuInfo;
use crate::hw::{Cpuid, has_signature, leaf};

/// Whether this is a Microsoft hypervisor that gives no counters. It may then fault on the registers
/// that only a model number implies.
pub(super) fn hyper_v_denies_counters(cpuid: &dyn Cpuid, info: &PmuInfo) -> bool {
    const FEATURES_LEAF: u32 = 0x4000_0003;
    const HAS_COUNTERS: u32 = 1 << 2;
    info.is_virtual()
        && has_signature(cpuid, 0x4000_0000, b"Microsoft Hv")
        && cpuid.ask(FEATURES_LEAF, 0, 0)[3] & HAS_COUNTERS == 0
}

/// Whether a virtual PMU comes with the brand string of one of QEMU's named CPUs. Their family and
/// model need not be the host's, while event codes reach the host's PMU unchanged.
pub(super) fn has_invented_brand(cpuid: &dyn Cpuid, info: &PmuInfo) -> bool {
    /// The vendors' own strings have "(R)", "(tm)" or a part number in these places.
    const BEGINNINGS: &[u8] =
        b"QEMU|Common|Intel |Westmere|AMD EPYC-|AMD EPYC P|AMD Opteron |AMD Phenom(tm) 9|Hygon Dhyana";
    let brand = leaf(cpuid, 0x8000_0002, 0).map(u32::to_le_bytes);
    let mut beginnings = BEGINNINGS.split(|&byte| byte == b'|');
    let begins = |beginning: &[u8]| {
        beginning
            .iter()
            .zip(brand.as_flattened())
            .all(|(a, b)| a == b)
    };
    info.is_virtual() && info.scheme.is_ok() && beginnings.any(begins)
}
