//! Cache misses in a global, in a block of the heap and on the stack.

use core::arch::asm;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU32;

use spin::Once;

use super::rounds::in_exact_rounds;

const CACHE_LINE: usize = 64;
const QUEUES: usize = 1024;
const HEAP_LINES: usize = 768;
const STACK_LINES: usize = 256;

#[repr(C, align(64))]
struct RunQueue {
    length: AtomicU32,
    lock: AtomicU32,
}

#[unsafe(no_mangle)]
static run_queues: [RunQueue; QUEUES] = [const {
    RunQueue {
        length: AtomicU32::new(0),
        lock: AtomicU32::new(0),
    }
}; _];

/// Reads one byte of each of this many cache lines, and ignores it.
///
/// # Safety
/// They must all be mapped.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe fn read_lines(first: *const u8, lines: usize) {
    // SAFETY: the caller vouches for the addresses.
    unsafe {
        asm!(
            "2:",
            "movzx {byte:e}, byte ptr [{address}]",
            "add {address}, {CACHE_LINE}",
            "dec {lines}",
            "jnz 2b",
            address = inout(reg) first => _,
            lines = inout(reg) lines => _,
            byte = out(reg) _,
            CACHE_LINE = const CACHE_LINE,
            options(nostack, readonly),
        );
    }
}

#[inline(never)]
fn packet_buffers() -> usize {
    let block = crate::profiler::allocate_named("packet buffers", HEAP_LINES * CACHE_LINE);
    block.as_ptr().expose_provenance()
}

pub(super) fn places(rounds: usize) {
    static HEAP_BLOCK: Once<usize> = Once::new();
    let heap_block = *HEAP_BLOCK.call_once(packet_buffers);
    in_exact_rounds(rounds, |_| {
        let on_stack = MaybeUninit::<[u8; STACK_LINES * CACHE_LINE]>::uninit();
        for _ in 0..500 {
            // SAFETY: each of the three has that many lines.
            unsafe {
                read_lines(run_queues[0].lock.as_ptr().cast(), QUEUES);
                read_lines(heap_block as *const u8, HEAP_LINES);
                read_lines(on_stack.as_ptr().cast(), STACK_LINES);
            }
        }
    });
}
