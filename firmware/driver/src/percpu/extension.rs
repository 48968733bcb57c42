//! The joint between the counters and the further sources of samples, which `detail/` provides.
//!
//! A kernel links those sources only by calling [`Setup::detail`](crate::Setup::detail), which cannot know
//! the kernel's types. So each side sees the other as a trait object. Every kernel pays for this file,
//! which is why it is small.

use core::{ops::Range, ptr::NonNull};

use barepmc_wire::{Error, EventConfig};

use super::{
    cpu::Cpu,
    identity::Identity,
    state::{CpuState, EventState},
};
use crate::{
    hw::{Cpuid, Privilege, Registers},
    pmu::Encoding,
};

/// A point in a CPU's measurement. At each, its counters are frozen or not yet taken.
pub(crate) enum Step<'a> {
    /// It is about to take its counters. The answer is 0, or one more than an event that cannot start.
    Starting,
    /// It has taken them, for the first time or for a new turn.
    Claimed,
    /// It looks for overflows, in an NMI that interrupted this code or else in a hook. The answer is how
    /// many there were.
    Overflows(Option<&'a Registers>),
    /// It is about to give its counters back for good.
    Stopping,
}

/// The further sources of samples, for all CPUs.
pub(crate) trait Extension: Sync {
    /// Finds out what the current CPU has. It is about to be added, with this identity.
    fn add_cpu(&self, this: &dyn Machine, cpuid: &dyn Cpuid, cpu: &Cpu, identity: &Identity);

    /// Checks the events that are in detail against each other, and gives them their default periods.
    fn check(
        &self,
        cpuid: &dyn Cpuid,
        cpus: &[Cpu],
        events: &mut [EventConfig],
    ) -> Result<(), Error>;

    /// Takes the place of [`Encoding::new`].
    fn encode(
        &self,
        cpuid: &dyn Cpuid,
        cpu: &Cpu,
        config: &EventConfig,
        event: u8,
    ) -> Result<Encoding, Error>;

    /// Does the sources' part of a step on the current CPU.
    fn step(&self, this: &dyn Machine, cpu: &Cpu, state: &mut CpuState, step: Step) -> i32;

    /// Whether a counter or another source has a sample waiting on the current CPU. It does not use the state.
    fn has_overflowed(&self, this: &dyn Machine, cpu: &Cpu) -> bool;
}

/// The current CPU, as an [`Extension`] sees it. All but the last two of these methods are those of
/// [`Hardware`](crate::Hardware) and [`Kernel`](crate::Kernel), with the same demands and promises.
pub(crate) trait Machine {
    fn ticks(&self) -> u64;
    unsafe fn read_msr(&self, msr: u32) -> u64;
    unsafe fn write_msr(&self, msr: u32, value: u64);
    unsafe fn read_mmio(&self, register: NonNull<u32>) -> u32;
    unsafe fn write_mmio(&self, register: NonNull<u32>, value: u32);
    fn stack(&self, address: usize, privilege: Privilege) -> Option<Range<usize>>;
    fn read_word(&self, address: usize, privilege: Privilege) -> Option<usize>;
    fn user_registers(&self) -> Option<Registers>;

    /// Notes that an NMI may yet come, and will then find no cause.
    fn expect_nmi(&self);
    /// Takes a sample with no detail, and returns the number of events until the next.
    fn take_plain_sample(&self, event: &mut EventState, skid: u64, at: Option<&Registers>) -> u32;
}
