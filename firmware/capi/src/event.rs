//! Events, by portable id, by select value or by spec.

use core::{
    ffi::{c_char, c_void},
    mem, ptr,
};

use barepmc::{
    Error, Event, Native, PmuInfo,
    events::{Portable, tables},
};

use crate::{abi, error::Failure};

/// The most events in a measurement or a set of counters.
pub const BAREPMC_MAX_EVENTS: usize = 16;

/// The events that go by one name on every CPU that has them.
#[repr(u32)]
#[allow(dead_code, reason = "C passes them as numbers")]
pub enum barepmc_portable_id {
    /// Core cycles while not halted.
    BAREPMC_CYCLES = 1,
    /// Retired instructions.
    BAREPMC_INSTRUCTIONS = 2,
    /// Cycles of a constant clock while not halted.
    BAREPMC_REF_CYCLES = 3,
    /// Requests to the last-level cache.
    BAREPMC_CACHE_REFERENCES = 4,
    /// Misses in the last-level cache.
    BAREPMC_CACHE_MISSES = 5,
    /// Retired branches.
    BAREPMC_BRANCHES = 6,
    /// Retired branches that were mispredicted.
    BAREPMC_BRANCH_MISSES = 7,
    /// Misses in the L1 data cache.
    BAREPMC_DC_MISSES = 8,
    /// Misses in the L1 instruction cache.
    BAREPMC_IC_MISSES = 9,
    /// Misses in the instruction TLB.
    BAREPMC_ITLB_MISSES = 10,
    /// Misses in the data TLB.
    BAREPMC_DTLB_MISSES = 11,
    /// Hardware interrupts taken.
    BAREPMC_INTERRUPTS = 12,
    /// Nanoseconds, which can be sampled without a PMU.
    BAREPMC_TIME = 256,
}

/// cbindgen:ignore
mod kind {
    pub const DEFAULT: usize = 0;
    pub const PORTABLE: usize = 1;
    pub const RAW: usize = 2;
    pub const SPEC: usize = 3;
}

/// Takes a spec and its position. Only a kernel that has one links the parser, or its messages.
type Parser = unsafe fn(*const c_char, usize) -> Result<Event, Failure>;

/// What to count, from `barepmc_portable`, `barepmc_raw` or `barepmc_spec`. All zeros mean cycles, or
/// in a measurement on a CPU with no PMU, time.
#[repr(C)]
pub struct barepmc_event {
    /// Private.
    value: u64,
    /// Private.
    kind: usize,
    /// Private.
    spec: *const c_char,
    /// Private.
    parser: *const c_void,
}

impl barepmc_event {
    const fn new(kind: usize, value: u64) -> Self {
        Self {
            value,
            kind,
            spec: ptr::null(),
            parser: ptr::null(),
        }
    }
}

/// The event with this `barepmc_portable_id`.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_portable(id: u32) -> barepmc_event {
    barepmc_event::new(kind::PORTABLE, id.into())
}

/// The event with this value of the select register, such as 0x412E. Its ring, interrupt and enable
/// bits are ignored.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_raw(select: u64) -> barepmc_event {
    barepmc_event::new(kind::RAW, select)
}

/// The event that `barepmc -e SPEC` would name, such as "l2_rqsts.miss:k" or "r412e". The call that
/// takes the event reads the string, and reports any mistake. Only a kernel that uses this function
/// links the parser and the event tables.
#[cfg(feature = "optional-members")]
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_spec(spec: *const c_char) -> barepmc_event {
    // This goes into an archive member of its own, so it must not touch a mutable static.
    let parser: Parser = parse;
    barepmc_event {
        spec,
        parser: parser as *const c_void,
        ..barepmc_event::new(kind::SPEC, 0)
    }
}

impl barepmc_event {
    /// # Safety
    ///
    /// `self` is zero or from one of the functions above, and the result does not outlive its spec.
    pub unsafe fn resolve(&self, position: usize, default: Event) -> Result<Event, Failure> {
        const TIME: u64 = barepmc_portable_id::BAREPMC_TIME as u64;
        let event = match (self.kind, self.value) {
            (kind::DEFAULT, 0) => Some(default),
            (kind::PORTABLE, TIME) => Some(Event::TIME),
            // C's ids count from 1, so that 0 can mean the default.
            (kind::PORTABLE, id @ 1..TIME) => Portable::from_id(id as u8 - 1).map(Event::portable),
            (kind::RAW, select) => Some(Event::raw(select)),
            // SAFETY: `barepmc_spec` stored a `Parser`, and the caller vouches for the string.
            (kind::SPEC, _) => unsafe {
                let parse = mem::transmute::<*const c_void, Parser>(self.parser);
                Some(parse(self.spec, position)?)
            },
            _ => None,
        };
        event.ok_or(Failure::Driver(Error::NoSuchEvent {
            event: position as u8,
        }))
    }
}

/// # Safety
///
/// `spec` is null or terminated, and outlives the result.
unsafe fn parse(spec: *const c_char, position: usize) -> Result<Event, Failure> {
    // SAFETY: the caller's promise.
    let spec = unsafe { abi::text(spec) };
    match Event::parse(spec, PmuInfo::from_cpuid(&Native).pmu, tables::ALL) {
        Ok(event) => Ok(event.named(spec)),
        Err(error) => Err(Failure::Spec {
            event: position,
            problem: error.problem,
            byte: error.span.start,
            explain: |problem, byte, f| {
                write!(
                    f,
                    "{problem}, at byte {byte} of the spec; `barepmc list SPEC` says more"
                )
            },
        }),
    }
}
