//! Keeps the CPUs' caches coherent, so that lines which they share cause misses.
//!
//! The caches go by virtual address, which says nothing about sharing. So each CPU also has a table
//! of the physical lines that it used last, as large as its level 2 cache, which the others snoop.
//! Two threads that race for a line can at worst give one access the wrong source.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const LINES: usize = 4096;
const LINE_BYTES: u64 = 64;

// An entry is the line's address, with its state in the low bits. An unused one is 0.
const SHARED: u64 = 1;
const MODIFIED: u64 = 2;
/// Another CPU has written to the line.
const INVALID: u64 = 3;

/// What the other CPUs have done to a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snoop {
    /// Nothing: a copy in this CPU's caches is good.
    Unchanged,
    /// One has written to it, and memory has the new contents.
    WrittenBack,
    /// One holds it modified.
    Modified,
}

pub struct Coherence<const CPUS: usize> {
    tables: [OnceLock<Box<[AtomicU64; LINES]>>; CPUS],
    /// No CPU from this one on has a table.
    end: AtomicUsize,
}

impl<const CPUS: usize> Coherence<CPUS> {
    pub const fn new() -> Self {
        Self {
            tables: [const { OnceLock::new() }; CPUS],
            end: AtomicUsize::new(0),
        }
    }

    /// Gives `cpu` the line at a physical `address`, and takes it from the others for a store.
    #[inline]
    pub fn claim(&self, cpu: usize, address: u64, is_store: bool) -> Snoop {
        let line = address & !(LINE_BYTES - 1);
        let slot = (line / LINE_BYTES) as usize % LINES;
        let own = &self.tables[cpu].get_or_init(|| {
            self.end.fetch_max(cpu + 1, Relaxed);
            Box::new([const { AtomicU64::new(0) }; LINES])
        })[slot];
        let mut snoop = match own.load(Relaxed) ^ line {
            MODIFIED => return Snoop::Unchanged,
            SHARED if !is_store => return Snoop::Unchanged,
            INVALID => Snoop::WrittenBack,
            _ => Snoop::Unchanged,
        };
        let (mine, theirs) = match is_store {
            true => (MODIFIED, INVALID),
            false => (SHARED, SHARED),
        };
        for other in (0..self.end.load(Relaxed)).filter(|&other| other != cpu) {
            let Some(table) = self.tables[other].get() else {
                continue;
            };
            let demote = |entry| matches!(entry ^ line, SHARED | MODIFIED).then_some(line | theirs);
            if table[slot].fetch_update(Relaxed, Relaxed, demote) == Ok(line | MODIFIED) {
                snoop = Snoop::Modified;
            }
        }
        own.store(line | mine, Relaxed);
        snoop
    }
}

#[cfg(test)]
mod tests {
    use super::Snoop::*;
    use super::*;

    #[test]
    fn a_line_is_modified_in_one_cache_until_another_cpu_uses_it() {
        let coherence = Coherence::<3>::new();
        let (load, store) = (false, true);
        for (step, (cpu, address, is_store, expected)) in [
            (0, 0x1000, load, Unchanged),
            (1, 0x1008, load, Unchanged),
            (2, 0x1010, load, Unchanged),
            (0, 0x1000, store, Unchanged),
            (1, 0x1040, store, Unchanged),
            (1, 0x1008, load, Modified),
            (1, 0x1008, load, Unchanged),
            (2, 0x1010, load, WrittenBack),
            (1, 0x1008, store, Unchanged),
            (0, 0x1000, store, Modified),
            // The line leaves the writer's cache for one that takes its place.
            (0, 0x1000 + 256 * 1024, load, Unchanged),
            (1, 0x1008, load, WrittenBack),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(coherence.claim(cpu, address, is_store), expected, "{step}");
        }
    }
}
