//! One block of the kernel's heap.

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) start: usize,
    pub(crate) size: usize,
    pub(crate) name: &'static [u8],
    /// The clock when the kernel announced it.
    pub(crate) allocated: u64,
}

impl Block {
    /// It holds no address.
    pub(super) const NONE: Self = Self {
        start: 0,
        size: 0,
        name: &[],
        allocated: 0,
    };

    /// Whether it held `address` at the time `then`, unless it had been freed.
    pub(super) fn held(&self, address: usize, then: u64) -> bool {
        address.wrapping_sub(self.start) < self.size && self.allocated <= then
    }
}
