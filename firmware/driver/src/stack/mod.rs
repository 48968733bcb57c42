//! Finds the callers of the interrupted code, from within the NMI.
//!
//! The hardware saves only the interrupted instruction and stack pointers, so the callers must be
//! read from the stack. [`walk`] follows frame pointers. For code that has none, [`copy`] keeps a
//! piece of the stack for the host to unwind. Both read memory only through [`StackReader`].

mod copy;
mod extent;
mod reader;
mod walk;

use barepmc_wire::{EventConfig, MAX_DEPTH};

pub(crate) use self::{
    copy::StackCopy,
    extent::holds,
    reader::StackReader,
    walk::{MAX_WORDS, Walk, address_only},
};
use crate::{hw::Registers, kernel::Kernel, support::Word};

/// Writes the stack of the interrupted code and, during a system call, that of the user code which
/// made it. `depth` is as in [`EventConfig`]. Returns the number of words written.
#[inline(always)]
pub(crate) fn capture<K: Kernel>(
    reader: StackReader<'_, K>,
    registers: &Registers,
    depth: u8,
    out: &[Word; MAX_WORDS],
) -> usize {
    if usize::from(depth) > MAX_DEPTH {
        return copy::capture(reader, registers, EventConfig::bytes_to_copy(depth), out);
    }
    let (used, returns) = walk::walk(reader, registers, depth.into(), out).unwrap_or_default();
    let Some(user) = reader.user_registers(registers) else {
        return used;
    };
    used + walk_user(reader, user, usize::from(depth) - returns, out.get(used..)).unwrap_or(0)
}

#[cold]
fn walk_user<K: Kernel>(
    reader: StackReader<'_, K>,
    registers: Registers,
    depth: usize,
    out: Option<&[Word]>,
) -> Option<usize> {
    Some(walk::walk(reader, &registers, depth, out?)?.0)
}
