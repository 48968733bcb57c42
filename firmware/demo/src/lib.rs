//! A small kernel for x86_64 and i686 with barepmc built in.
//!
//! It boots from Multiboot or Multiboot2, starts every CPU, and calls the function named in
//! [`entry!`] on CPU 0, with interrupts enabled and the profiler ready.

#![no_std]

pub mod apic;
mod arch;
mod boot;
pub mod check;
mod clock;
pub mod console;
mod cpus;
mod exit;
mod loader;
pub mod memory;
mod multiboot;
mod options;
pub mod profiler;
pub mod scheduler;
pub mod smp;
mod task;
mod topology;
mod trap;
pub mod workloads;

pub use arch::descriptors::current_cpu;
pub use arch::{disable_interrupts, enable_interrupts};
pub use exit::{Verdict, exit, report};
pub use options::{Options, options};

/// Names the kernel's main function, a `fn(&Options) -> Verdict`. A `fn(Setup) -> Setup` may follow,
/// which adds to the profiler's settings.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        $crate::entry!($main, ::core::convert::identity);
    };
    ($main:path, $setup:path) => {
        #[unsafe(no_mangle)]
        fn kernel_setup(setup: $crate::profiler::Setup) -> $crate::profiler::Setup {
            $setup(setup)
        }

        #[unsafe(no_mangle)]
        fn kernel_main(options: &$crate::Options) -> $crate::Verdict {
            $main(options)
        }
    };
}
