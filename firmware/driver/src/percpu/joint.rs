//! The current CPU's side of the joint that `extension.rs` describes.

use core::{ops::Range, ptr::NonNull};

use super::{
    cpu::Cpu,
    extension::{Machine, Step},
    identity::Identity,
    state::{CpuState, EventState},
    system::{System, ThisCpu},
};
use crate::{
    hw::{Hardware, Privilege, Registers},
    kernel::Kernel,
};

impl<K: Kernel, H: Hardware> System<'_, K, H> {
    /// Has any further sources find out what `cpu` has. It is the current one, and interrupts are off.
    pub(crate) fn add_to_extension(&self, cpu: &Cpu, identity: &Identity) {
        if let Some(extension) = self.extension {
            let system = System { ..*self };
            extension.add_cpu(&ThisCpu { system, cpu }, self.hardware, cpu, identity);
        }
    }
}

impl<K: Kernel, H: Hardware> ThisCpu<'_, K, H> {
    /// Has any further sources do their part of a step. Without them, the answer is 0.
    #[cold]
    #[inline(never)]
    pub(super) fn extend(&self, state: &mut CpuState, step: Step) -> i32 {
        (self.extension).map_or(0, |it| it.step(self, self.cpu, state, step))
    }
}

impl<K: Kernel, H: Hardware> Machine for ThisCpu<'_, K, H> {
    fn ticks(&self) -> u64 {
        self.hardware.ticks()
    }

    unsafe fn read_msr(&self, msr: u32) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.hardware.read_msr(msr) }
    }

    unsafe fn write_msr(&self, msr: u32, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.hardware.write_msr(msr, value) }
    }

    unsafe fn read_mmio(&self, register: NonNull<u32>) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.hardware.read_mmio(register) }
    }

    unsafe fn write_mmio(&self, register: NonNull<u32>, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.hardware.write_mmio(register, value) }
    }

    fn stack(&self, address: usize, privilege: Privilege) -> Option<Range<usize>> {
        self.kernel.stack(address, privilege)
    }

    fn read_word(&self, address: usize, privilege: Privilege) -> Option<usize> {
        self.kernel.read_word(address, privilege)
    }

    fn user_registers(&self) -> Option<Registers> {
        self.kernel.user_registers()
    }

    fn expect_nmi(&self) {
        self.expect_nmis(1);
    }

    fn take_plain_sample(&self, event: &mut EventState, skid: u64, at: Option<&Registers>) -> u32 {
        self.take_sample_by_call(event, skid, at)
    }
}
