//! What the driver and the `barepmc` tool need beyond the public interface.
//!
//! **Nothing here is promised.** It may change in any release, so whatever uses it depends on this
//! crate's exact version.

use core::fmt;

pub use crate::event::Code;
pub use crate::families::{amd, intel, p6};
use crate::{Event, FIRST_FIXED, Pmu};

/// The auxiliary MSR of the events that count loads which are slower than its value.
pub const LOAD_LATENCY: u32 = 0x3F6;

/// The parts of an [`Event`] that are sent to a CPU, which then encodes it for itself.
pub trait Parts {
    /// What to count.
    fn code(&self) -> Code;
    /// For [`Code::Raw`] the whole select value, otherwise only modifiers to add to it.
    fn select(&self) -> u64;
    /// The counters it may use, further limited by [`Pmu::counters_for`]. All ones if free.
    fn counters(&self) -> u64;
    /// The PMU whose table it came from.
    fn table_pmu(&self) -> Option<Pmu>;
}

impl Parts for Event {
    #[inline]
    fn code(&self) -> Code {
        self.code
    }

    #[inline]
    fn select(&self) -> u64 {
        self.select
    }

    #[inline]
    fn counters(&self) -> u64 {
        self.counters
    }

    #[inline]
    fn table_pmu(&self) -> Option<Pmu> {
        self.pmu
    }
}

/// Displays a set of counters as `counter=` names them: `0-3,fixed1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterSet(pub u64);

impl fmt::Display for CounterSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut rest, mut comma) = (self.0, "");
        while rest != 0 {
            let first = rest.trailing_zeros();
            // A run of general counters is shortened if it has three or more.
            let run = (rest as u32)
                .checked_shr(first)
                .map_or(1, u32::trailing_ones);
            let last = if run > 2 { first + run - 1 } else { first };
            match first.checked_sub(FIRST_FIXED.into()) {
                Some(fixed) => write!(f, "{comma}fixed{fixed}")?,
                None if last > first => write!(f, "{comma}{first}-{last}")?,
                None => write!(f, "{comma}{first}")?,
            }
            (rest, comma) = (rest & !1 << last, ",");
        }
        Ok(())
    }
}
