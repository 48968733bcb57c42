//! x86 performance counters for kernels that have no `perf`.
//!
//! **Counting** needs no interrupt, memory or serial line: see [`Counters`].
//!
//! **Sampling**, per-task counts and control from the `barepmc` host tool go through a
//! [`Profiler`]. The kernel lends it [`Memory`], implements [`Kernel`], and makes three calls:
//! [`Profiler::add_cpu`] on each CPU, [`Profiler::handle_nmi`] in its NMI handler, and
//! [`Profiler::pump`] often enough to keep the [`Line`] busy.
//!
//! **On a new board**, [`SelfTest`] checks each counter and the line.
//!
//! The driver owns no IDT, console, allocator, linker script or GS base.
#![no_std]

#[cfg(test)]
extern crate std;

mod blocks;
mod buffer;
mod check;
mod console;
mod counters;
mod hw;
mod kernel;
mod percpu;
mod pmu;
mod profiler;
mod remote;
mod session;
mod setup;
mod stack;
mod stream;
mod support;
mod tasks;

pub use barepmc_events::{self as events, Event};
pub use barepmc_wire::{Error, NoDetail, NoPmu, Scheme};
pub use check::SelfTest;
pub use console::SharedConsole;
pub use counters::{Counters, overhead_of};
pub use hw::{CpuNumbers, DirectMap, SpareStack};
pub use hw::{
    Debugcon, Hardware, IoApicTimer, Line, Native, Nmi, NmiTimer, Privilege, Registers, Uart16550,
    VirtioConsole, VirtioPage,
};
pub use kernel::Kernel;
pub use percpu::Overflow;
pub use pmu::{PmuFamily, PmuInfo};
pub use profiler::{HeapBlocks, Profiler, RegionCounts, RegionStart, Scope, Total};
pub use remote::TransmitOnly;
pub use session::{Measurement, Probe};
pub use setup::Setup;
pub use support::Memory;
pub use tasks::{Image, Task};
