//! The program of the `user` workload: a position-independent ELF file of its own.
//!
//! `program_compute` retires three instructions for each that the kernel retires on behalf of
//! `program_request`.

#![no_std]
#![no_main]

use barepmc_demo_user::{Call, exit, keep_frame, retire};

const QUARTER: usize = 500_000;

/// Called through a table, so that the program runs only if the loader has relocated it.
static STEPS: [fn(); 2] = [program_compute, program_request];

#[unsafe(no_mangle)]
extern "C" fn _start(rounds: usize) -> ! {
    program_main(rounds);
    exit(0)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn program_main(rounds: usize) {
    for _ in 0..rounds {
        for step in core::hint::black_box(&STEPS) {
            step();
        }
    }
    keep_frame();
}

#[unsafe(no_mangle)]
#[inline(never)]
fn program_compute() {
    retire!(3 * QUARTER);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn program_request() {
    Call::Work.make(QUARTER);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(1)
}
