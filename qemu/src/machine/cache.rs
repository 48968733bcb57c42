//! Caches and TLBs: set-associative, least recently used, indexed by virtual address.

use super::coherence::Snoop;
use crate::{Event, Level, Served};

const LINE_BITS: u32 = 6;
const PAGE_BITS: u32 = 12;

/// Remembers the `WAYS` latest blocks of each of `SETS` sets, most recent first.
struct Cache<const SETS: usize, const WAYS: usize>(Box<[[u64; WAYS]; SETS]>);

impl<const SETS: usize, const WAYS: usize> Cache<SETS, WAYS> {
    fn new() -> Self {
        Self(Box::new([[u64::MAX; WAYS]; SETS]))
    }

    /// Uses `block`, and says whether it had to be brought in.
    #[inline]
    fn misses(&mut self, block: u64) -> bool {
        let mut displaced = block;
        for way in &mut self.0[block as usize % SETS] {
            displaced = std::mem::replace(way, displaced);
            if displaced == block {
                return false;
            }
        }
        true
    }

    fn evict(&mut self, block: u64) {
        let set = &mut self.0[block as usize % SETS];
        if let Some(way) = set.iter().position(|&held| held == block) {
            set[way] = u64::MAX;
            set[way..].rotate_left(1);
        }
    }

    fn holds(&self, block: u64) -> bool {
        self.0[block as usize % SETS].contains(&block)
    }
}

/// One CPU's memory hierarchy. It reports what happens to a `note` callback.
pub struct Hierarchy {
    /// 16 KiB.
    data: Cache<64, 4>,
    /// 16 KiB.
    code: Cache<64, 4>,
    /// 256 KiB, behind both.
    level2: Cache<512, 8>,
    /// 64 pages.
    data_tlb: Cache<16, 4>,
    /// 32 pages.
    code_tlb: Cache<8, 4>,
    prefetches: bool,
}

impl Hierarchy {
    pub fn new(prefetches: bool) -> Self {
        Self {
            prefetches,
            data: Cache::new(),
            code: Cache::new(),
            level2: Cache::new(),
            data_tlb: Cache::new(),
            code_tlb: Cache::new(),
        }
    }

    /// A load or a store. Only its first byte counts.
    #[inline(always)]
    pub fn access(&mut self, address: u64, snoop: Snoop, mut note: impl FnMut(Event)) -> Served {
        let line = address >> LINE_BITS;
        if snoop != Snoop::Unchanged {
            self.data.evict(line);
            self.level2.evict(line);
        }
        let missed_tlb = self.data_tlb.misses(address >> PAGE_BITS);
        if missed_tlb {
            note(Event::DtlbMisses);
        }
        let mut level = Level::L1;
        if self.data.misses(line) {
            note(Event::DataMisses);
            level = self.refill(line, &mut note);
            self.prefetch(line);
        }
        if snoop == Snoop::Modified {
            level = Level::OtherCore;
        }
        Served { level, missed_tlb }
    }

    /// Brings the next line into level 2 if `line` continues an ascending walk. As on the real
    /// parts, that stops at the end of the page.
    fn prefetch(&mut self, line: u64) {
        let ends_page = (line + 1).is_multiple_of(1 << (PAGE_BITS - LINE_BITS));
        if self.prefetches && !ends_page && line > 0 && self.data.holds(line - 1) {
            self.level2.misses(line + 1);
        }
    }

    /// The fetch of `length` bytes of code.
    #[inline]
    pub fn fetch(&mut self, address: u64, length: u64, mut note: impl FnMut(Event)) {
        for line in address >> LINE_BITS..(address + length).div_ceil(1 << LINE_BITS) {
            if self.code_tlb.misses(line >> (PAGE_BITS - LINE_BITS)) {
                note(Event::ItlbMisses);
            }
            if self.code.misses(line) {
                note(Event::InstructionMisses);
                self.refill(line, &mut note);
            }
        }
    }

    fn refill(&mut self, line: u64, note: &mut impl FnMut(Event)) -> Level {
        note(Event::L2Accesses);
        if !self.level2.misses(line) {
            return Level::L2;
        }
        note(Event::L2Misses);
        Level::Memory
    }
}
