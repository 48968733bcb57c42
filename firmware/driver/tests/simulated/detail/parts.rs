//! Real parts' CPUID values and IA32_PERF_CAPABILITIES, and the registers that those imply.

use crate::support::*;

/// An Intel part with a debug store, and the MSRs that PEBS and the last branch records share.
fn intel(signature: u32, leaf_a: [u32; 4], capabilities: u64) -> Part {
    const DTES64_AND_PDCM: u32 = 0x8004;
    const DS: u32 = 1 << 21;
    let part = Part::intel(signature, leaf_a);
    let [a, b, c, d] = part.cpuid(1, 0, 0);
    let part = part.leaf(1, 0, [a, b, c | DTES64_AND_PDCM, d | DS]);
    [0x1A0, 0x1D9, 0x345, 0x3F1, 0x600]
        .into_iter()
        .fold(part, |part, msr| part.registers(msr..=msr))
        .preset(0x345, capabilities)
        .clearing(0x390, 0x38E)
}

fn with_lbrs(part: Part, from: u32, to: u32, depth: u32) -> Part {
    part.registers(0x1C9..=0x1C9)
        .registers(from..=from + depth - 1)
        .registers(to..=to + depth - 1)
}

/// With a filter, and with load latency.
fn big(signature: u32, leaf_a: [u32; 4], capabilities: u64, depth: u32) -> Part {
    with_lbrs(intel(signature, leaf_a, capabilities), 0x680, 0x6C0, depth)
        .registers(0x1C8..=0x1C8)
        .registers(0x3F6..=0x3F6)
}

pub fn core2(signature: u32) -> Part {
    let part = intel(signature, [0x0728_0202, 0, 0, 0x503], 0xC2);
    with_lbrs(part, 0x40, 0x60, 4)
}

pub fn penryn() -> Part {
    core2(0x1_0676)
}

pub fn atom(stepping: u32) -> Part {
    let part = intel(0x1_06C0 | stepping, [0x0728_0203, 0, 0, 0x503], 0xC1);
    with_lbrs(part, 0x40, 0x60, 8)
}

const VERSION_3: [u32; 4] = [0x0730_0403, 0, 0, 0x603];
const VERSION_4: [u32; 4] = [0x0730_0404, 0, 0, 0x603];
const VERSION_5: [u32; 4] = [0x0830_0805, 0, 0xF, 0x8604];

pub fn nehalem() -> Part {
    big(0x1_06A5, [0x0730_0403, 0x44, 0, 0x603], 0x1C3, 16)
}

pub fn westmere() -> Part {
    big(0x2_06C2, VERSION_3, 0x1C3, 16)
}

pub fn sandy_bridge() -> Part {
    sandy_bridge_with(0x2_06A7, 0x28)
}

/// With this revision of its microcode.
pub fn sandy_bridge_with(signature: u32, revision: u64) -> Part {
    big(signature, VERSION_3, 0x1C3, 16)
        .registers(0x8B..=0x8B)
        .preset(0x8B, revision << 32)
}

pub fn haswell() -> Part {
    big(0x3_06C3, VERSION_3, 0x2C4, 16)
}

pub fn skylake() -> Part {
    big(0x5_06E3, VERSION_4, 0x3C5, 32).registers(0xDC0..=0xDDF)
}

pub fn ice_lake() -> Part {
    let part = big(0x6_06A6, VERSION_5, 0x44C5, 32);
    part.registers(0xDC0..=0xDDF).registers(0x3F2..=0x3F2)
}

/// As KVM shows it: format 4 with no adaptive records, and no last branch records.
pub fn ice_lake_guest() -> Part {
    intel(0x6_06A6, [0x0830_0802, 0, 0, 0x603], 0x4C0).virtualised()
}

/// With format 5, and architectural last branch records.
pub fn granite_rapids() -> Part {
    intel(0xA_06D1, VERSION_5, 0x45FF)
        .last_leaf(0x1C)
        .leaf(7, 0, [0, 0, 0, 1 << 19])
        .leaf(0x1C, 0, [0x4000_000B, 7, 7, 0])
        .registers(0x3F2..=0x3F2)
        .registers(0x3F6..=0x3F6)
        .registers(0x14CE..=0x14CF)
        .preset(0x14CF, 8)
        .registers(0x1200..=0x121F)
        .registers(0x1500..=0x151F)
        .registers(0x1600..=0x161F)
}

/// With format 6, and no table of events in the driver.
pub fn lunar_lake() -> Part {
    granite_rapids().signature(0xB_06D1).preset(0x345, 0x46FF)
}

pub fn goldmont() -> Part {
    with_lbrs(intel(0x5_06C9, VERSION_4, 0x3C6), 0x680, 0x6C0, 32).registers(0x1C8..=0x1C8)
}

/// An AMD part with IBS, whose entry is the APIC's second extended one. `flags` are Fn8000_001B's.
pub fn amd(signature: u32, flags: u32) -> Part {
    Part::amd(signature)
        .leaf(0x8000_0001, 0, [0, 0, 1 << 10, 0])
        .leaf(0x8000_001B, 0, [flags, 0, 0, 0])
        .registers(0xC001_1033..=0xC001_103A)
        .preset(0xC001_103A, 0x101)
        .registers(0x851..=0x851)
        .preset(0x851, 0x1_0000)
}

pub fn zen3() -> Part {
    amd(0xA0_0F11, 0x3FF)
}

/// With PerfMonV2, and 16 records of LbrExtV2.
pub fn zen4() -> Part {
    amd(0xA1_0F11, 0xBFF)
        .leaf(0x8000_0000, 0, [0x8000_0028, 0, 0, 0])
        .leaf(0x8000_0001, 0, [0, 0, 1 << 23 | 1 << 10, 0])
        .leaf(0x8000_0022, 0, [7, 0x106, 0, 0])
        .registers(0xC001_0200..=0xC001_020B)
        .registers(0xC000_0300..=0xC000_0302)
        .clearing(0xC000_0302, 0xC000_0300)
        .registers(0x1D9..=0x1D9)
        .registers(0xC000_010E..=0xC000_010F)
        .registers(0xC001_0300..=0xC001_031F)
}
