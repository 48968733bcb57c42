//! What a driver can do beyond format version 1, so that a host asks only for that.

use serde::{Deserialize, Serialize};

/// A set of abilities. A reader ignores the bits that it does not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    /// One bit for each ability.
    pub bits: u32,
}

impl Capabilities {
    /// What a driver of format version 1 has.
    pub const NONE: Self = Self { bits: 0 };
    /// It takes [`Mode::SampleAtRandom`](crate::Mode::SampleAtRandom).
    pub const RANDOM_SAMPLING: Self = Self { bits: 1 };
    /// It takes a depth from [`EventConfig::depth_to_copy`](crate::EventConfig::depth_to_copy).
    pub const STACK_COPIES: Self = Self { bits: 1 << 1 };
    /// It takes [`Request::DefineStacks`](crate::Request::DefineStacks).
    pub const STACKS_ON_REQUEST: Self = Self { bits: 1 << 2 };
    /// It offers no counter that a hypervisor's host keeps for itself.
    pub const CHECKED_COUNTERS: Self = Self { bits: 1 << 3 };
    /// It takes [`Mode::SampleInDetail`](crate::Mode::SampleInDetail), where the processor allows.
    pub const DETAIL: Self = Self { bits: 1 << 4 };

    /// These abilities and the `other` ones.
    pub const fn with(self, other: Self) -> Self {
        Self {
            bits: self.bits | other.bits,
        }
    }

    /// Whether it has all the `wanted` abilities.
    pub const fn has(self, wanted: Self) -> bool {
        self.bits & wanted.bits == wanted.bits
    }
}
