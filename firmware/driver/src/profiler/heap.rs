//! What the kernel's allocator reports, so that a profile of data can name the blocks of its heap.

use core::mem::MaybeUninit;

use super::detail::DetailParts;
use crate::{
    blocks::{Block, SharedTable, Ticks},
    hw::{Hardware, InterruptsOff, Native},
    setup::Setup,
    stream::DetailReader,
};

/// The blocks of the kernel's heap, by whose names `report --by data` sums the samples that touched
/// them. A kernel has one, in a `static`, and gives it to [`Setup::heap_blocks`].
///
/// Any CPU may report to it, with interrupts on or off and under any lock, but not in an NMI. It needs
/// no [`Profiler`](crate::Profiler), so it can serve from the first allocation on. Until
/// [`HeapBlocks::init`], the reports do nothing.
pub struct HeapBlocks<H = Native> {
    hardware: H,
    parts: DetailParts,
}

impl HeapBlocks {
    /// One that has no memory yet.
    pub const fn new() -> Self {
        Self::with_hardware(Native)
    }
}

impl Default for HeapBlocks {
    fn default() -> Self {
        Self::new()
    }
}

impl<H: Hardware + Sync> Ticks for HeapBlocks<H> {
    fn ticks(&self) -> u64 {
        self.hardware.ticks()
    }
}

impl<H: Hardware + Sync> HeapBlocks<H> {
    /// As [`HeapBlocks::new`], through other [`Hardware`].
    pub const fn with_hardware(hardware: H) -> Self {
        let parts = DetailParts::new(DetailReader::with_blocks());
        Self { hardware, parts }
    }

    /// Takes the memory for its table, for good: up to 116 bytes on x86_64, and 80 on i686, for each
    /// block that can be in use at once. It remembers as many that were freed, for the samples that wait
    /// for the pump. It returns false if it has memory already, or if this holds no block.
    ///
    /// # Safety
    ///
    /// It is used only in ring 0, and the memory is mapped wherever the kernel reports or pumps.
    pub unsafe fn init(&'static self, memory: &'static mut [MaybeUninit<u8>]) -> bool {
        SharedTable::lay_out(memory, self).is_some_and(|table| {
            core::ptr::eq(*self.parts.reader.blocks.call_once(|| table), table)
        })
    }

    /// Reports that the `size` bytes at `start` are now a block. A `name` of over 64 bytes has its middle
    /// replaced by a hash.
    ///
    /// It replaces any block with the same `start`, so a caller can rename what its allocator reported.
    /// Otherwise a block may lie within a larger one, and then names its own bytes.
    #[inline]
    pub fn allocated(&self, start: usize, size: usize, name: &'static (impl AsRef<[u8]> + ?Sized)) {
        let name = name.as_ref();
        self.with_table(|table| {
            table.change(|table, allocated| {
                table.allocate(Block {
                    start,
                    size,
                    name,
                    allocated,
                });
            });
        });
    }

    /// Reports the end of the block at `start`, before its memory can be handed out again. Any other
    /// address is ignored.
    #[inline]
    pub fn freed(&self, start: usize) {
        self.with_table(|table| table.change(|table, now| table.free(start, now)));
    }

    #[inline]
    fn with_table(&self, work: impl FnOnce(&SharedTable)) {
        if let Some(table) = self.parts.reader.blocks.get() {
            // SAFETY: there is a table, so the caller of `init` has vouched for the ring.
            let _off = unsafe { InterruptsOff::new(&self.hardware) };
            work(table);
        }
    }
}

impl Setup {
    /// As [`Setup::detail`], and a sample's data also gets the name of the block that held it.
    pub const fn heap_blocks<H>(mut self, blocks: &'static HeapBlocks<H>) -> Self {
        self.detail = Some(&blocks.parts);
        self
    }
}
