//! An address and a small number in one word, which is all that translated code can pass on.

use super::guest::PAGE;
use crate::machine::instruction::{Branch, Instruction};

#[derive(Clone, Copy)]
pub struct Tagged(pub u64);

/// What matters about an instruction that started and did not end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Started {
    Trap = 1,
    Repeated = 2,
    Other = 3,
}

impl From<Instruction> for Started {
    fn from(instruction: Instruction) -> Self {
        match instruction {
            Instruction::Trap => Self::Trap,
            Instruction::Repeated => Self::Repeated,
            _ => Self::Other,
        }
    }
}

impl Tagged {
    const ADDRESS_BITS: u32 = 48;

    pub fn new(address: u64, tag: u64) -> Self {
        Self(Self(address).address() | tag << Self::ADDRESS_BITS)
    }

    /// A branch from `start` up to `end`. Never 0.
    pub fn branch(branch: Branch, start: u64, end: u64) -> Self {
        Self::new(end, end.wrapping_sub(start) << 8 | branch as u64)
    }

    /// Reads the kind and the offset in its page of what [`Tagged::branch`] made.
    pub fn kind_and_offset(self) -> (Branch, u64) {
        let start = self.address().wrapping_sub(self.tag() >> 8);
        (Branch::ALL[usize::from(self.tag() as u8)], start % PAGE)
    }

    /// An instruction that starts at `address`. Never 0. Only its offset in the page is kept, since
    /// QEMU shares translations between the mappings of a page.
    pub fn started(instruction: Instruction, address: u64) -> Self {
        Self::new(address % PAGE, Started::from(instruction) as u64)
    }

    /// Reads what [`Tagged::started`] made, if that was for `address`.
    pub fn started_at(self, address: u64) -> Option<Started> {
        [Started::Trap, Started::Repeated, Started::Other]
            .into_iter()
            .find(|&kind| Self::new(address % PAGE, kind as u64).0 == self.0)
    }

    pub fn address(self) -> u64 {
        self.0 & ((1 << Self::ADDRESS_BITS) - 1)
    }

    pub fn tag(self) -> u64 {
        self.0 >> Self::ADDRESS_BITS
    }
}
