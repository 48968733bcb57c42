//! The blocks that were freed last. A sample waits in its ring, and its block may be gone by the time
//! that the pump comes to it.
//!
//! They are hashed, since a search through all of them would empty the cache that is being measured.

use core::{iter, mem::replace};

use super::{block::Block, cells};
use crate::support::{Arena, power_of_two_within};

struct Entry {
    block: Block,
    /// The clock when it was freed.
    freed: u64,
    /// The place of the one before it in its bucket. A newer entry may have taken that place since.
    older: u32,
}

pub(super) struct FreedBlocks {
    /// A ring, in order of time from `oldest` on.
    ring: &'static mut [Entry],
    oldest: usize,
    /// The place of the newest entry in each.
    buckets: &'static mut [u32],
    /// When the newest of the blocks that have left the ring was freed.
    forgotten: u64,
}

impl FreedBlocks {
    pub(super) const fn bytes_for(blocks: usize) -> usize {
        Arena::bytes_for::<Entry>(blocks) + Arena::bytes_for::<u32>(power_of_two_within(blocks))
    }

    pub(super) fn new(arena: &mut Arena, blocks: usize) -> Option<Self> {
        let entry = |_| Entry {
            block: Block::NONE,
            freed: 0,
            older: u32::MAX,
        };
        Some(Self {
            ring: arena.slice(blocks, entry)?,
            oldest: 0,
            buckets: arena.slice(power_of_two_within(blocks), |_| u32::MAX)?,
            forgotten: 0,
        })
    }

    pub(super) fn push(&mut self, block: Block, freed: u64) {
        let bucket = cells::bucket(cells::key_of(&block), self.buckets.len());
        if let Some((entry, newest)) =
            (self.ring.get_mut(self.oldest)).zip(self.buckets.get_mut(bucket))
        {
            let older = replace(newest, self.oldest as u32);
            self.forgotten = replace(
                entry,
                Entry {
                    block,
                    freed,
                    older,
                },
            )
            .freed;
        }
        self.oldest = Some(self.oldest + 1)
            .filter(|&it| it < self.ring.len())
            .unwrap_or(0);
    }

    /// The blocks that were freed after the time `then`: all that have this key, and some others.
    pub(super) fn with_key(&self, key: usize, then: u64) -> impl Iterator<Item = &Block> {
        // This rises from the oldest entry to the newest.
        let rank = |place: u32| ((place as usize) < self.oldest, place);
        let entry = |place: u32| Some((place, self.ring.get(place as usize)?));
        let newest = self.buckets.get(cells::bucket(key, self.buckets.len()));
        let chain = iter::successors(newest.and_then(|&it| entry(it)), move |&(place, it)| {
            entry(it.older).filter(|_| rank(it.older) < rank(place))
        });
        chain
            .take_while(move |it| it.1.freed > then)
            .map(|it| &it.1.block)
    }

    /// Whether a block that was in use at the time `then` may have left the ring.
    pub(super) fn may_have_forgotten(&self, then: u64) -> bool {
        self.forgotten > then
    }
}
