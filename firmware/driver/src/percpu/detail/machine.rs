//! Lets code that is generic over the hardware and the kernel run on a [`Machine`].

use core::{ops::Range, ptr::NonNull};

use crate::{
    hw::{Hardware, Privilege, Registers},
    kernel::Kernel,
    percpu::extension::Machine,
};

/// It passes on only what a [`Machine`] has, so CPUID and the ports must not be reached through it.
#[derive(Clone, Copy)]
pub(super) struct AnyMachine<'a>(pub(super) &'a dyn Machine);

// SAFETY: it lives within one NMI or hook, and never leaves that CPU.
unsafe impl Sync for AnyMachine<'_> {}

// SAFETY: a `Machine` passes each call on to the profiler's own hardware.
unsafe impl Hardware for AnyMachine<'_> {
    fn ticks(&self) -> u64 {
        self.0.ticks()
    }

    unsafe fn read_msr(&self, msr: u32) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.0.read_msr(msr) }
    }

    unsafe fn write_msr(&self, msr: u32, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write_msr(msr, value) }
    }

    unsafe fn read_mmio(&self, register: NonNull<u32>) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.0.read_mmio(register) }
    }

    unsafe fn write_mmio(&self, register: NonNull<u32>, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write_mmio(register, value) }
    }
}

// SAFETY: a `Machine` passes each call on to the profiler's own kernel. Nothing asks this one for its CPU.
unsafe impl Kernel for AnyMachine<'_> {
    fn stack(&self, address: usize, privilege: Privilege) -> Option<Range<usize>> {
        self.0.stack(address, privilege)
    }

    fn read_word(&self, address: usize, privilege: Privilege) -> Option<usize> {
        self.0.read_word(address, privilege)
    }

    fn user_registers(&self) -> Option<Registers> {
        self.0.user_registers()
    }
}
