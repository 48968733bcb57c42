//! Memory that the kernel lends, and how the driver cuts it up.

use core::{
    cell::UnsafeCell,
    mem::{self, MaybeUninit},
    ptr::NonNull,
    sync::atomic::{AtomicBool, Ordering},
};

/// `BYTES` of static memory to lend to [`Profiler::init`](crate::Profiler::init). It takes no room
/// in the kernel's file. 256 KiB suits one CPU; add 128 KiB for each further one.
#[derive(Debug)]
pub struct Memory<const BYTES: usize> {
    bytes: UnsafeCell<[MaybeUninit<u8>; BYTES]>,
    taken: AtomicBool,
}

// SAFETY: the bytes are reached only through `take`, which hands them out once.
unsafe impl<const BYTES: usize> Sync for Memory<BYTES> {}

impl<const BYTES: usize> Memory<BYTES> {
    /// Memory that nobody has taken.
    pub const fn new() -> Self {
        Self {
            bytes: UnsafeCell::new([MaybeUninit::uninit(); BYTES]),
            taken: AtomicBool::new(false),
        }
    }

    /// All the bytes the first time, and none after that.
    #[allow(clippy::mut_from_ref, reason = "the flag makes the borrow unique")]
    pub fn take(&'static self) -> &'static mut [MaybeUninit<u8>] {
        if self.taken.swap(true, Ordering::AcqRel) {
            return &mut [];
        }
        // SAFETY: this is the only reference that is ever made.
        unsafe { &mut *self.bytes.get() }
    }
}

impl<const BYTES: usize> Default for Memory<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

/// Hands out typed slices from the front of lent memory.
pub(crate) struct Arena(pub(crate) &'static mut [MaybeUninit<u8>]);

impl Arena {
    /// The most that [`Arena::slice`] takes for `count` values, padding included.
    pub(crate) const fn bytes_for<T>(count: usize) -> usize {
        count * size_of::<T>() + align_of::<T>()
    }

    pub(crate) const fn remaining(&self) -> usize {
        self.0.len()
    }

    /// `count` values that `make` gives for each index, or `None` if the memory runs out.
    pub(crate) fn slice<T>(
        &mut self,
        count: usize,
        mut make: impl FnMut(usize) -> T,
    ) -> Option<&'static mut [T]> {
        let first = self.reserve(count, size_of::<T>(), align_of::<T>())?;
        // SAFETY: `reserve` gave room for `count` aligned values, which nothing else uses. Each is written
        // before the slice is made.
        unsafe {
            (0..count).for_each(|index| first.cast::<T>().add(index).write(make(index)));
            Some(core::slice::from_raw_parts_mut(
                first.cast().as_ptr(),
                count,
            ))
        }
    }

    /// Room for one value that is written later.
    pub(crate) fn place<T>(&mut self) -> Option<&'static mut MaybeUninit<T>> {
        self.slice(1, |_| MaybeUninit::uninit())?.first_mut()
    }

    #[inline(never)] // One copy serves every type.
    fn reserve(&mut self, count: usize, size: usize, align: usize) -> Option<NonNull<u8>> {
        let bytes = count.checked_mul(size)?;
        let memory = mem::take(&mut self.0);
        let padding = memory.as_ptr().addr().wrapping_neg() & (align - 1);
        let (reserved, rest) = memory.get_mut(padding..)?.split_at_mut_checked(bytes)?;
        self.0 = rest;
        Some(NonNull::from(reserved).cast())
    }
}

/// The largest power of two that is at most `limit`, or 1.
pub(crate) const fn power_of_two_within(limit: usize) -> usize {
    1 << (limit | 1).ilog2()
}
