//! The blocks of the kernel's heap.
//!
//! These go into the archive member of `barepmc_use_detail`, so they must touch no other mutable static.

use core::{
    ffi::{c_char, c_void},
    slice,
};

use barepmc::HeapBlocks;

use crate::{
    abi,
    setup::{Amend, barepmc_setup},
};

static BLOCKS: HeapBlocks = HeapBlocks::new();

/// As `barepmc_use_detail`, and a sample's data also gets the name of the heap block that held it. Only a
/// kernel that calls this links the code.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_use_heap_blocks(setup: &mut barepmc_setup) {
    let amend: Amend = |setup| *setup = setup.heap_blocks(&BLOCKS);
    setup.detail = amend as *const c_void;
}

/// Lends the memory for the table of heap blocks, for good: up to 116 bytes on x86_64, and 80 on i686,
/// for each block that can be in use at once. It may come before `barepmc_init`. Until this call, reports
/// of blocks do nothing. It returns false if there is a table already, or if the memory holds no block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_blocks_init(memory: *mut c_void, size: usize) -> bool {
    // SAFETY: the header's contract, and the kernel has given this memory up.
    !memory.is_null() && unsafe { BLOCKS.init(slice::from_raw_parts_mut(memory.cast(), size)) }
}

/// Reports that the `size` bytes at `start` are now a block. `name` is not copied, and must stay in place
/// even after the block is freed. It replaces any block with the same `start`. Any CPU may call this,
/// under any lock, but not in an NMI.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_block_allocated(
    start: *mut c_void,
    size: usize,
    name: *const c_char,
) {
    // SAFETY: the kernel keeps the name in place.
    BLOCKS.allocated(start.addr(), size, unsafe { abi::bytes(name) });
}

/// Reports the end of the block at `start`, before its memory can be handed out again. Any other address
/// is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_block_freed(start: *mut c_void) {
    BLOCKS.freed(start.addr());
}
