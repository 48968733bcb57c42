//! Events, by portable id or by spec.

use core::{
    ffi::{c_char, c_void},
    mem, ptr,
};

use barepmc::{
    Error, Event, Native, PmuInfo,
    events::{ParseError, Portable, tables},
};

use crate::{abi, error::Failure};

/// The most events in a measurement or a set of counters.
pub const BAREPMC_MAX_EVENTS: usize = 16;

/// The events that go by one name on every CPU that has them.
#[repr(C)]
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

type Parser = fn(&str) -> Result<Event, ParseError>;

/// What to count, from `barepmc_portable` or `barepmc_spec`. All zeros mean cycles, or in a
/// measurement on a CPU with no PMU, time.
#[repr(C)]
pub struct barepmc_event {
    /// Private.
    id: usize,
    /// Private.
    spec: *const c_char,
    /// Private.
    parser: *const c_void,
}

/// The event with this `barepmc_portable_id`.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_portable(id: u32) -> barepmc_event {
    barepmc_event {
        id: id as usize,
        spec: ptr::null(),
        parser: ptr::null(),
    }
}

/// The event that `barepmc -e SPEC` would name, such as "l2_rqsts.miss:k" or "r412e". The call that
/// takes the event reads the string, and reports any mistake. Only a kernel that uses this function
/// links the parser and the event tables.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_spec(spec: *const c_char) -> barepmc_event {
    // This goes into an archive member of its own, so it must not touch a mutable static.
    let parser: Parser = |spec| {
        // SAFETY: the header's contract, and the callers do not let the CPU change.
        let info = unsafe { PmuInfo::detect(&Native) };
        Event::parse(spec, info.pmu, tables::ALL)
    };
    barepmc_event {
        id: 0,
        spec,
        parser: parser as *const c_void,
    }
}

impl barepmc_event {
    /// # Safety
    ///
    /// `self` is zero or from one of the functions above, and the result does not outlive its spec.
    pub unsafe fn resolve(&self, position: usize, default: Event) -> Result<Event, Failure> {
        if !self.parser.is_null() {
            // SAFETY: `barepmc_spec` stored a `Parser`, and the caller vouches for the string.
            let (parse, spec) = unsafe {
                (
                    mem::transmute::<*const c_void, Parser>(self.parser),
                    abi::text(self.spec),
                )
            };
            return match parse(spec) {
                Ok(event) => Ok(event.named(spec)),
                Err(error) => Err(Failure::Spec {
                    event: position,
                    problem: error.problem,
                    byte: error.span.start,
                }),
            };
        }
        match self.id {
            0 => Ok(default),
            id if id == barepmc_portable_id::BAREPMC_TIME as usize => Ok(Event::TIME),
            id => Portable::ALL
                .get(id - 1)
                .map(|&event| Event::portable(event))
                .ok_or(Failure::Driver(Error::NoSuchEvent {
                    event: position as u8,
                })),
        }
    }
}
