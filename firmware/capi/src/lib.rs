//! The driver's C interface. `include/barepmc.h` is generated from the items and comments here, and
//! `cbindgen.toml` holds its opening: the contract that every `unsafe` block below relies on.
#![no_std]
#![allow(non_camel_case_types, reason = "the names are C's")]
#![cfg_attr(not(feature = "optional-members"), allow(unused))]

mod abi;
mod console;
mod counters;
mod cpu_numbers;
mod error;
mod event;
mod hooks;
mod kernel;
mod line;
mod measurement;
mod nmi;
mod own_stacks;
mod pump;
mod region;
mod registers;
#[cfg(feature = "optional-members")]
mod self_test;
mod setup;
mod setup_lines;
mod start_up;
mod totals;
#[cfg(feature = "optional-members")]
mod tracked_blocks;

/// The driver does not panic. If it did, the kernel's handler for invalid opcodes would say where.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: it only raises an exception.
    unsafe { core::arch::asm!("ud2", options(noreturn, nomem, nostack)) }
}
