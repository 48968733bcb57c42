//! Work with known loads, stores and cache misses.

use core::arch::asm;

use spin::Once;

use super::rounds::in_rounds;

/// Larger than any first-level cache.
const BUFFER_SIZE: usize = 1 << 20;
const CACHE_LINE: usize = 64;

/// Only assembly touches the buffer, and ignores what it reads.
fn buffer() -> usize {
    static BUFFER: Once<usize> = Once::new();
    *BUFFER.call_once(|| {
        crate::profiler::allocate_named("buffer", BUFFER_SIZE)
            .as_mut_ptr()
            .expose_provenance()
    })
}

/// Defines a function that makes `loads` loads, this far apart, in five instructions each.
macro_rules! reader {
    ($name:ident, $stride:expr) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        fn $name(buffer: usize, loads: usize) {
            // SAFETY: the mask keeps every load within the buffer.
            unsafe {
                asm!(
                    "2:",
                    "movzx {byte:e}, byte ptr [{buffer} + {offset}]",
                    "add {offset}, {STRIDE}",
                    "and {offset}, {MASK}",
                    "dec {loads}",
                    "jnz 2b",
                    buffer = in(reg) buffer,
                    offset = inout(reg) 0_usize => _,
                    loads = inout(reg) loads => _,
                    byte = out(reg) _,
                    STRIDE = const $stride,
                    MASK = const BUFFER_SIZE - 1,
                    options(nostack, readonly),
                );
            }
        }
    };
}

// A new page for each load defeats a prefetcher, and the extra line visits every set.
reader!(strided, 4096 + CACHE_LINE);
reader!(sequential, 1);

pub(super) fn cache(rounds: usize) {
    let buffer = buffer();
    in_rounds(rounds, |_| {
        let loads = super::rounds::MILLION / 2;
        strided(buffer, loads);
        sequential(buffer, loads);
    });
}

/// Each turn has ten instructions: two loads, of which one misses the cache, a store, and three
/// branches, of which two are taken.
#[unsafe(no_mangle)]
#[inline(never)]
fn steady_work(buffer: usize, turns: usize) {
    // SAFETY: the mask keeps every access within the buffer, whose contents mean nothing.
    unsafe {
        asm!(
            "2:",
            "mov {word:e}, [{buffer} + {offset}]",
            "mov {word:e}, [{buffer} + {offset} + 4]",
            "mov [{buffer} + {offset} + 8], {word:e}",
            "add {offset}, {STRIDE}",
            "and {offset}, {MASK}",
            "js 3f",
            "jns 3f",
            "ud2",
            "3:",
            "nop",
            "dec {turns}",
            "jnz 2b",
            buffer = in(reg) buffer,
            offset = inout(reg) 0_usize => _,
            turns = inout(reg) turns => _,
            word = out(reg) _,
            STRIDE = const CACHE_LINE,
            MASK = const BUFFER_SIZE - 1,
            options(nostack),
        );
    }
}

pub(super) fn steady(rounds: usize) {
    let buffer = buffer();
    in_rounds(rounds, |_| steady_work(buffer, 10_000));
}
