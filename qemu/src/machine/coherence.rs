//! Keeps the CPUs' caches coherent, so that lines which they share cause misses.
//!
//! The caches go by virtual address, which says nothing about sharing. So each CPU also has a table
//! of the physical lines that it fetched last, as large as its level 2 cache, which the others snoop.
//! Two threads that race for a line can at worst give one access the wrong source.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const SETS: usize = 1024;
const WAYS: usize = 4;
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

#[derive(Default)]
struct Set {
    entries: [AtomicU64; WAYS],
    /// How many lines it has been given. Each replaces the oldest.
    fills: AtomicUsize,
}

impl Set {
    /// The entry of `line`, with its state.
    fn find(&self, line: u64) -> Option<(&AtomicU64, u64)> {
        let mut states = self.entries.iter().map(|it| (it, it.load(Relaxed) ^ line));
        states.find(|(_, state)| matches!(*state, SHARED | MODIFIED | INVALID))
    }

    fn oldest(&self) -> &AtomicU64 {
        &self.entries[self.fills.fetch_add(1, Relaxed) % WAYS]
    }
}

pub struct Coherence<const CPUS: usize> {
    tables: [OnceLock<Box<[Set]>>; CPUS],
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
        let set = (line / LINE_BYTES) as usize % SETS;
        let own = &self.tables[cpu].get_or_init(|| {
            self.end.fetch_max(cpu + 1, Relaxed);
            (0..SETS).map(|_| Set::default()).collect()
        })[set];
        let (own, mut snoop) = match own.find(line) {
            Some((_, MODIFIED)) => return Snoop::Unchanged,
            Some((_, SHARED)) if !is_store => return Snoop::Unchanged,
            Some((entry, SHARED)) => (entry, Snoop::Unchanged),
            Some((entry, _)) => (entry, Snoop::WrittenBack),
            None => (own.oldest(), Snoop::Unchanged),
        };
        let (mine, theirs) = match is_store {
            true => (MODIFIED, INVALID),
            false => (SHARED, SHARED),
        };
        for other in (0..self.end.load(Relaxed)).filter(|&other| other != cpu) {
            let Some((entry, _)) = self.tables[other].get().and_then(|it| it[set].find(line))
            else {
                continue;
            };
            let demote = |entry| matches!(entry ^ line, SHARED | MODIFIED).then_some(line | theirs);
            if entry.fetch_update(Relaxed, Relaxed, demote) == Ok(line | MODIFIED) {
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
            // The line leaves the writer's cache for the fourth that shares its set.
            (0, 0x1_1000, load, Unchanged),
            (0, 0x2_1000, load, Unchanged),
            (0, 0x3_1000, load, Unchanged),
            (2, 0x1010, load, Modified),
            (0, 0x1000, store, Unchanged),
            (0, 0x4_1000, load, Unchanged),
            (1, 0x1008, load, WrittenBack),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(coherence.claim(cpu, address, is_store), expected, "{step}");
        }
    }
}
