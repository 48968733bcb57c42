//! Reads the memory that the kernel has declared readable, and no other.
//!
//! The NMI must not fault, and the stack and frame pointers that it finds may hold anything.

use core::{ops::Range, ptr, sync::atomic::Ordering::Relaxed};

use crate::{
    hw::{Privilege, Registers},
    kernel::Kernel,
    support::Word,
};

pub(super) const WORD: usize = size_of::<usize>();

/// The kernel's answers about which memory may be read.
pub(crate) struct StackReader<'a, K> {
    pub(crate) kernel: &'a K,
    /// The start and end of [`Setup::stacks`](crate::Setup::stacks).
    pub(crate) kernel_stacks: &'a (usize, usize),
}

impl<K> Copy for StackReader<'_, K> {}

impl<K> Clone for StackReader<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Kernel> StackReader<'_, K> {
    /// The bounds of the stack that holds `address`. All of it may be read with [`read`].
    #[inline(always)]
    pub(super) fn stack(self, address: usize, privilege: Privilege) -> Option<Range<usize>> {
        let &(start, end) = self.kernel_stacks;
        if address < end && address >= start && privilege == Privilege::Kernel {
            return Some(start..end);
        }
        let bounds = self.kernel.stack(address, privilege);
        bounds.filter(|bounds| bounds.contains(&address))
    }

    /// The word at an aligned address, if the kernel allows it to be read.
    pub(crate) fn word(self, address: usize, privilege: Privilege) -> Option<usize> {
        match self.stack(address, privilege) {
            // SAFETY: the word lies within the stack's bounds.
            Some(stack) if stack.end - address >= WORD => Some(unsafe { read(address) }),
            _ => self.kernel.read_word(address, privilege),
        }
    }

    /// Copies words from an aligned address upwards until one may not be read, and returns how many.
    #[cold]
    pub(super) fn copy_words(self, from: usize, privilege: Privilege, out: &[Word]) -> usize {
        for (index, slot) in out.iter().enumerate() {
            match self.word(from.wrapping_add(index * WORD), privilege) {
                Some(word) => slot.store(word, Relaxed),
                None => return index,
            }
        }
        out.len()
    }

    /// The registers of the user code on whose behalf the interrupted kernel code was running.
    #[inline(always)]
    pub(crate) fn user_registers(self, interrupted: &Registers) -> Option<Registers> {
        (interrupted.ring() == 0).then(|| self.kernel.user_registers())?
    }
}

/// # Safety
///
/// `address` is aligned, and the word lies within bounds that [`StackReader::stack`] gave.
#[inline(always)]
pub(super) unsafe fn read(address: usize) -> usize {
    // SAFETY: the kernel promised that such memory can be read. The read is volatile because the
    // stack belongs to the interrupted code.
    unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}
