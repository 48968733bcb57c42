//! Memory that is handed out once and never freed: buffers from the bottom of the largest free
//! range, and stacks from its top.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spin::mutex::SpinMutex;

use crate::multiboot::BootInfo;

/// The size of every stack, and its alignment.
pub const STACK_SIZE: usize = 32 << 10;
pub(crate) const PAGE_SIZE: usize = 4096;

static FREE: SpinMutex<Range<usize>> = SpinMutex::new(0..0);
// The range that the stacks fill, readable from an NMI.
static STACKS_START: AtomicUsize = AtomicUsize::new(0);
static STACKS_END: AtomicUsize = AtomicUsize::new(0);

/// The addresses of the kernel's code and data.
pub(crate) fn image() -> Range<usize> {
    unsafe extern "C" {
        static image_start: u8;
        static image_end: u8;
    }
    (&raw const image_start).addr()..(&raw const image_end).addr()
}

pub(crate) fn init(boot: &BootInfo) {
    let module = boot.module.clone().unwrap_or_default();
    let largest = (boot.memory.iter())
        .map(|range| range.start.max(image().end)..range.end)
        .flat_map(|range| {
            [
                range.start..range.end.min(module.start),
                range.start.max(module.end)..range.end,
            ]
        })
        .max_by_key(Range::len)
        .expect("the boot loader gave no memory map");
    let end = largest.end - largest.end % STACK_SIZE;
    *FREE.lock() = largest.start.next_multiple_of(PAGE_SIZE)..end;
    STACKS_START.store(end, Relaxed);
    STACKS_END.store(end, Relaxed);
}

/// How many bytes are left.
pub fn available() -> usize {
    FREE.lock().len()
}

fn check_room(free: &Range<usize>, size: usize) {
    assert!(
        size <= free.len(),
        "out of memory: give the machine 64 MiB, and 1 MiB for each CPU"
    );
}

/// Page-aligned memory. Panics when there is too little.
pub fn allocate(size: usize) -> &'static mut [MaybeUninit<u8>] {
    let mut free = FREE.lock();
    let (start, whole_pages) = (free.start, size.next_multiple_of(PAGE_SIZE));
    check_room(&free, whole_pages);
    free.start += whole_pages;
    // SAFETY: the range is mapped RAM, and has just left the free range for good.
    unsafe { core::slice::from_raw_parts_mut(start as *mut _, size) }
}

/// The same, filled with zeros.
pub fn allocate_zeroed(size: usize) -> &'static mut [u8] {
    let memory = allocate(size);
    memory.fill(MaybeUninit::new(0));
    // SAFETY: every byte has just been written.
    unsafe { memory.assume_init_mut() }
}

/// Takes adjacent stacks, and returns the top of the highest.
pub(crate) fn allocate_stacks(count: usize) -> usize {
    let mut free = FREE.lock();
    let top = free.end;
    check_room(&free, count * STACK_SIZE);
    free.end -= count * STACK_SIZE;
    STACKS_START.store(free.end, Relaxed);
    top
}

/// The stack that holds an address.
#[inline]
pub(crate) fn stack_holding(address: usize) -> Option<Range<usize>> {
    let start = address - address % STACK_SIZE;
    (STACKS_START.load(Relaxed)..STACKS_END.load(Relaxed))
        .contains(&address)
        .then(|| start..start + STACK_SIZE)
}
