//! Code for the counters to count.

use core::{
    arch::asm,
    hint::black_box,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

/// More than a first-level cache or TLB covers. Atomics keep it out of the kernel's file.
static FAR: [AtomicU8; 320 << 10] = [const { AtomicU8::new(0) }; _];

/// Retires this many instructions, a positive multiple of ten, and a constant few more. Each waits
/// for the one before, so that a fast CPU does not run far past an overflow.
#[inline(never)]
pub(super) fn retire(instructions: usize) {
    // SAFETY: the loop changes only its own registers and the flags.
    unsafe {
        asm!(
            "2:",
            ".rept 8",
            "imul {product:e}, {product:e}",
            ".endr",
            "dec {turns}",
            "jnz 2b",
            turns = inout(reg) (instructions / 10).max(1) => _,
            product = inout(reg) 3_u32 => _,
            options(nomem, nostack),
        );
    }
}

/// Loads that miss, stores, calls, products, quotients, and branches that cannot be predicted.
#[inline(never)]
pub(super) fn varied() {
    for line in black_box(&FAR).iter().step_by(64) {
        black_box(line.load(Relaxed));
    }
    let mut table = [1_u32; 128];
    let mut random = black_box(1_u32);
    for _ in 0..2000 {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let cell = &mut black_box(&mut table)[(random >> 25) as usize];
        if random & 1 << 20 == 0 {
            *cell = random / (*cell | 1);
        } else {
            black_box(retire as fn(usize))(10);
        }
    }
}
