//! Tells the ring of an instruction from its address.
//!
//! Neither PEBS nor IBS records the ring. It is nearly always that of the NMI, but the CPU may have
//! entered or left the kernel in between. The driver does not know the kernel's layout, so it takes the
//! ring of the nearest code whose ring it knows.

use crate::{
    hw::{Privilege, Registers},
    support::anchors,
};

/// The last instruction that one CPU's NMIs interrupted in ring 0, and in another ring.
#[derive(Default)]
pub(super) struct Landmarks {
    kernel: Option<usize>,
    user: Option<usize>,
}

impl Landmarks {
    pub(super) fn note(&mut self, registers: &Registers) {
        let address = Some(registers.instruction_pointer);
        match registers.privilege() {
            Privilege::Kernel => self.kernel = address,
            Privilege::User => self.user = address,
        }
    }

    pub(super) fn privilege_of(&self, address: usize) -> Privilege {
        let distance = |from: Option<usize>| from.map_or(usize::MAX, |it| it.abs_diff(address));
        let from_kernel = distance(self.kernel).min(distance(Some(anchors::code())));
        match distance(self.user) < from_kernel {
            true => Privilege::User,
            false => Privilege::Kernel,
        }
    }
}
