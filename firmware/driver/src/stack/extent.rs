//! Says whether an address lies in the stack on which some code is running.
//!
//! The bounds that a kernel gives say only what may be read, and may take in all of its data. So unless
//! they are as tight as one stack's, the stack is taken to reach as far as its frames do.

use barepmc_wire::MAX_DEPTH;

use super::reader::{StackReader, WORD};
use crate::{hw::Registers, kernel::Kernel, support::anchors};

/// The red zone, and the frames that may have been left between an event and its NMI.
const BELOW: usize = 256;
/// Wider bounds are those of more than a stack, and no frame is larger.
const LARGEST_STACK: usize = 128 << 10;

pub(crate) fn holds<K: Kernel>(
    reader: StackReader<'_, K>,
    registers: &Registers,
    address: usize,
) -> bool {
    let (top, privilege) = (registers.stack_pointer, registers.privilege());
    let is_one_stack = |bounds: &core::ops::Range<usize>| {
        bounds.len() <= LARGEST_STACK && !bounds.contains(&anchors::data())
    };
    if let Some(bounds) = reader.stack(top, privilege).filter(is_one_stack) {
        return bounds.contains(&address);
    } else if address <= top {
        return top - address <= BELOW && top != 0;
    }
    // In code without frame pointers the register may point at any data, which has no return address.
    let is_code = |word: usize| word.abs_diff(registers.instruction_pointer) >> 26 == 0;
    let (mut floor, mut frame) = (top, registers.frame_pointer);
    for _ in 0..MAX_DEPTH {
        let is_near = frame.wrapping_sub(floor) < LARGEST_STACK && frame.is_multiple_of(WORD);
        let word = |offset| reader.word(frame.checked_add(offset).filter(|_| is_near)?, privilege);
        let Some(caller) = word(0).filter(|_| word(WORD).is_some_and(|it| it != 0 && is_code(it)))
        else {
            return false;
        };
        (floor, frame) = (frame.saturating_add(2 * WORD), caller);
        if address < floor {
            return true;
        }
    }
    false
}
