//! Register addresses and layouts, from Intel's SDM volume 3B and AMD's APM volume 2.

use barepmc_events::FIRST_FIXED;
use barepmc_wire::Scheme;

pub(super) const SELECT_USER: u64 = 1 << 16;
pub(super) const SELECT_KERNEL: u64 = 1 << 17;
pub(super) const SELECT_RINGS: u64 = SELECT_USER | SELECT_KERNEL;
pub(super) const SELECT_INTERRUPT: u64 = 1 << 20;
pub(super) const SELECT_ANY_THREAD: u64 = 1 << 21;
pub(super) const SELECT_ENABLE: u64 = 1 << 22;
/// Event code, unit mask, edge, invert and threshold, which every scheme has.
pub(super) const SELECT_COMMON: u64 = 0xFF84_FFFF;
/// Bits 11:8 of the event code, from AMD family 10h.
pub(super) const SELECT_AMD_CODE: u64 = 0xF << 32;
pub(super) const SELECT_EQUAL: u64 = 1 << 36;
pub(super) const SELECT_SECOND_MASK: u64 = 0xFF << 40;

pub(super) const FIXED_CONTROL: u32 = 0x38D;
// The rings are in the opposite order to a select register's.
pub(super) const FIXED_KERNEL: u64 = 1;
pub(super) const FIXED_USER: u64 = 2;
pub(super) const FIXED_INTERRUPT: u64 = 8;

pub(super) const PEBS_ENABLE: u32 = 0x3F1;
pub(super) const OFFCORE_0: u32 = 0x1A6;
pub(super) const OFFCORE_1: u32 = 0x1A7;
pub(super) const LOAD_LATENCY: u32 = 0x3F6;
pub(super) const FRONT_END: u32 = 0x3F7;

/// The counters that have addresses below: eight general and four fixed.
pub(super) const ADDRESSABLE: u64 = 0xF_0000_00FF;

/// The registers that act on all counters at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Global {
    pub(crate) control: u32,
    pub(crate) clear_status: u32,
}

pub(crate) const fn global(scheme: Scheme) -> Option<Global> {
    match scheme {
        Scheme::Intel(2..) => Some(Global {
            control: 0x38F,
            clear_status: 0x390,
        }),
        Scheme::AmdV2 => Some(Global {
            control: 0xC000_0301,
            clear_status: 0xC000_0302,
        }),
        _ => None,
    }
}

/// The select register of a general counter.
pub(super) const fn select(scheme: Scheme, counter: u8) -> u32 {
    let index = counter as u32;
    match scheme {
        Scheme::AmdLegacy => 0xC001_0000 + index,
        Scheme::AmdExtended | Scheme::AmdV2 => 0xC001_0200 + 2 * index,
        _ => 0x186 + index,
    }
}

/// The register that holds a counter's value.
pub(crate) const fn value(scheme: Scheme, counter: u8) -> u32 {
    let index = counter as u32;
    match scheme {
        _ if counter >= FIRST_FIXED => 0x309 + index - FIRST_FIXED as u32,
        Scheme::AmdLegacy => 0xC001_0004 + index,
        Scheme::AmdExtended | Scheme::AmdV2 => 0xC001_0201 + 2 * index,
        _ => 0xC1 + index,
    }
}

/// Where a fixed counter's four bits lie in [`FIXED_CONTROL`].
pub(super) const fn fixed_shift(counter: u8) -> u32 {
    (counter as u32 & 0xF) * 4
}

/// The numbers of the bits that are set, from the lowest.
pub(crate) fn bits(mut set: u64) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as u8);
        set &= set.wrapping_sub(1);
        lowest
    })
}

/// A word with its low `count` bits set.
pub(crate) const fn low_bits(count: u8) -> u64 {
    if count >= 64 {
        u64::MAX
    } else {
        (1 << count) - 1
    }
}
