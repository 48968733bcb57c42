//! Changes some bits of registers that others share, and later puts those bits back.

use crate::hw::Hardware;

/// All of a register.
pub(super) const WHOLE: u64 = u64::MAX;

/// Each register that a measurement has changed, with the bits that it took and their old values.
#[derive(Default)]
pub(crate) struct Changes(heapless::Vec<(u32, u64, u64), 8>);

impl Changes {
    /// Notes the present value of the bits `mask`, and returns the whole register.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0 on a CPU that has the register, as is whoever calls [`Changes::undo`].
    pub(super) unsafe fn note(&mut self, hardware: &impl Hardware, msr: u32, mask: u64) -> u64 {
        // SAFETY: the caller's promise.
        let old = unsafe { hardware.read_msr(msr) };
        // It cannot fail: PEBS changes four registers at most, and so do the last branch records.
        _ = self.0.push((msr, mask, old & mask));
        old
    }

    /// Gives the bits `mask` of a register this `value`.
    ///
    /// # Safety
    ///
    /// As for [`Changes::note`], and the register accepts the value.
    pub(super) unsafe fn set(&mut self, hardware: &impl Hardware, msr: u32, mask: u64, value: u64) {
        // SAFETY: the caller's promise. The other bits are as they were read.
        unsafe { hardware.write_msr(msr, self.note(hardware, msr, mask) & !mask | value) };
    }

    /// Puts everything back, the latest change first.
    pub(crate) fn undo(&mut self, hardware: &impl Hardware) {
        while let Some((msr, mask, old)) = self.0.pop() {
            // SAFETY: the promise made to `note`, and each bit is one that the register has held.
            unsafe { hardware.write_msr(msr, hardware.read_msr(msr) & !mask | old) };
        }
    }
}
