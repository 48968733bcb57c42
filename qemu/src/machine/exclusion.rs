//! Follows interrupt handlers from delivery to return, for `interrupts=exclude`.

use super::instruction::MAX_LENGTH;

/// Handlers that never return must not grow the list for ever.
const MAX_NESTING: usize = 64;

#[derive(Default)]
pub struct Exclusion {
    active: bool,
    /// Where the handler was itself interrupted, innermost last.
    nested: Vec<u64>,
}

impl Exclusion {
    /// Whether a hardware interrupt is being handled.
    pub fn is_active(&self) -> bool {
        self.active
    }

    /// An interrupt or an exception arrived at `address`.
    pub fn enter(&mut self, address: u64, from_hardware: bool) {
        if self.active && self.nested.len() < MAX_NESTING {
            self.nested.push(address);
        }
        self.active |= from_hardware;
    }

    /// An IRET led to `address`. Unless that is back into a handler, the exclusion is over, even
    /// if a scheduler has resumed another task than the one interrupted.
    pub fn leave(&mut self, address: u64) {
        // A software interrupt returns to the instruction after its own.
        let nested = self.nested.pop();
        if nested.is_none_or(|left| address.wrapping_sub(left) > MAX_LENGTH as u64) {
            self.active = false;
            self.nested.clear();
        }
    }
}
