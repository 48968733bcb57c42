//! Decides who reads the device while the kernel waits for a host.
//!
//! The kernel may go on reading, in an interrupt or on another CPU. Two readers would put a request's
//! bytes in the wrong order, so the driver reads only once the kernel has left some input unread.

use crate::hw::Clock;

/// A kernel that reads the device comes to a waiting byte within this time.
const READER_PAUSE_MS: u32 = 50;
/// A kernel that has read during a wait is trusted for longer than a host takes to repeat a request.
const TRUST_MS: u32 = 20_000;

/// What is known of the device's reader. The times are the clock's.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    Unknown,
    /// The driver has taken one byte, and leaves those after it for the kernel to find.
    OnTrial(u64),
    /// The kernel has read during this wait.
    Kernel(u64),
    /// The kernel has left input unread, and has read none since.
    Driver,
}

impl Reader {
    /// Takes a byte through `receive`, unless that is for the kernel to do.
    pub(super) fn read(&mut self, now: u64, receive: impl FnOnce() -> Option<u8>) -> Option<u8> {
        let is_within = |limit, since| !Clock::new(0).has_passed(limit, since, now);
        let byte = match *self {
            Self::OnTrial(since) if is_within(READER_PAUSE_MS, since) => return None,
            Self::Kernel(since) if is_within(TRUST_MS, since) => return None,
            _ => receive(),
        };
        *self = match (*self, byte) {
            (Self::Driver, _) | (Self::OnTrial(_), Some(_)) => Self::Driver,
            (_, Some(_)) => Self::OnTrial(now),
            (_, None) => Self::Unknown,
        };
        byte
    }
}
