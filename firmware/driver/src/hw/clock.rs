//! The driver's clock, which is the time-stamp counter. SDM, "Time-Stamp Counter".
//!
//! RDTSC gives ticks, and only newer Intel parts say how many make a second. On others that is
//! measured against the PIT, whose rate is the same on every PC.

use barepmc_wire::Error;

use super::{
    instructions::{Hardware, leaf},
    pit,
};

/// No time-stamp counter is slower, and no rate that is given in kHz is faster.
const MIN_HZ: u64 = 10_000_000;

/// Converts times to clock ticks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// 0 when unknown.
    pub(crate) ticks_per_second: u64,
    ticks_per_millisecond: u32,
}

impl Clock {
    pub(crate) fn new(ticks_per_second: u64) -> Self {
        let ticks_per_millisecond = match ticks_per_second {
            // Timeouts and intervals only need the order of magnitude.
            0 => 2_000_000,
            rate => (rate / 1000) as u32,
        };
        Self {
            ticks_per_second,
            ticks_per_millisecond,
        }
    }

    /// Takes the rate that the kernel has `given`, or else finds it. SDM, "Determining the Processor
    /// Base Frequency".
    ///
    /// # Safety
    ///
    /// The caller is in ring 0. Unless a rate is given, nothing else is using the PIT's speaker channel.
    #[inline(never)] // Inlined in `init`, it makes a small kernel larger.
    pub(crate) unsafe fn find(hardware: &impl Hardware, given: Option<u64>) -> Result<Self, Error> {
        /// The rate as a fraction of a crystal's, and the nominal rate in MHz.
        const CRYSTAL_LEAF: u32 = 0x15;
        const NOMINAL_LEAF: u32 = 0x16;
        let nominal = || u64::from(leaf(hardware, NOMINAL_LEAF, 0)[0] & 0xFFFF) * 1_000_000;
        let rate = match (given, leaf(hardware, CRYSTAL_LEAF, 0).map(u64::from)) {
            (Some(1..MIN_HZ), _) => return Err(Error::ClockTooSlow),
            (Some(rate), _) => rate,
            (None, [divisor @ (1..), factor @ (1..), crystal @ (1..), _]) => {
                crystal * factor / divisor
            }
            // SAFETY: the caller's promise. The measurement fails where firmware has switched the PIT off.
            _ => unsafe { pit::measure_clock(hardware) }.unwrap_or_else(nominal),
        };
        Ok(Self::new(rate))
    }

    pub(crate) fn milliseconds(self, milliseconds: u32) -> u64 {
        u64::from(self.ticks_per_millisecond) * u64::from(milliseconds)
    }

    /// Whether that long has passed. `now` may be a little earlier, if it is from another CPU's clock.
    pub(crate) fn has_passed(self, milliseconds: u32, since: u64, now: u64) -> bool {
        now.abs_diff(since) >= self.milliseconds(milliseconds)
    }
}
