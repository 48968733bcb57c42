//! The blocks that are in use, found in constant time by their start or by their [cell](super::cells).

use super::{block::Block, cells};
use crate::support::{Arena, power_of_two_within};

/// A slot's place in the table. One beyond the table ends a chain.
type Index = u32;
const NONE: Index = Index::MAX;

/// The two hash tables, which share the slots.
#[derive(Clone, Copy)]
enum By {
    Start = 0,
    Cell = 1,
}

struct Slot {
    block: Block,
    /// The next slot in each of its buckets. A free slot uses the first for the next free one.
    next: [Index; 2],
}

pub(super) struct LiveBlocks {
    slots: &'static mut [Slot],
    buckets: &'static mut [[Index; 2]],
    free: Index,
}

impl LiveBlocks {
    pub(super) const fn bytes_for(blocks: usize) -> usize {
        Arena::bytes_for::<Slot>(blocks)
            + Arena::bytes_for::<[Index; 2]>(power_of_two_within(blocks))
    }

    pub(super) fn new(arena: &mut Arena, blocks: usize) -> Option<Self> {
        let slot = |index| Slot {
            block: Block::NONE,
            next: [index as Index + 1, NONE],
        };
        Some(Self {
            slots: arena.slice(blocks, slot)?,
            buckets: arena.slice(power_of_two_within(blocks), |_| [NONE; 2])?,
            free: 0,
        })
    }

    fn bucket(&self, key: usize) -> usize {
        cells::bucket(key, self.buckets.len())
    }

    fn bucket_of(&self, block: &Block, by: By) -> usize {
        self.bucket(match by {
            By::Start => block.start,
            By::Cell => cells::key_of(block),
        })
    }

    fn chain(&self, bucket: usize, by: By) -> impl Iterator<Item = (Index, &Slot)> {
        let slot = |index: Index| Some((index, self.slots.get(index as usize)?));
        let first = (self.buckets.get(bucket)).and_then(|heads| slot(heads[by as usize]));
        core::iter::successors(first, move |(_, it)| slot(it.next[by as usize]))
    }

    /// Returns `None` if the table is full.
    pub(super) fn insert(&mut self, block: Block) -> Option<()> {
        let buckets = [By::Start, By::Cell].map(|by| (self.bucket_of(&block, by), by as usize));
        let (index, slot) = (self.free, self.slots.get_mut(self.free as usize)?);
        (self.free, slot.block) = (slot.next[0], block);
        for (bucket, by) in buckets {
            let head = self.buckets.get_mut(bucket)?.get_mut(by)?;
            *slot.next.get_mut(by)? = core::mem::replace(head, index);
        }
        Some(())
    }

    /// Takes out the block that begins at `start`.
    pub(super) fn remove(&mut self, start: usize) -> Option<Block> {
        let is_it = |(_, slot): &(_, &Slot)| slot.block.start == start;
        let (index, slot) = self.chain(self.bucket(start), By::Start).find(is_it)?;
        let (block, next) = (slot.block, slot.next);
        for by in [By::Start, By::Cell] {
            let (bucket, side) = (self.bucket_of(&block, by), by as usize);
            let before = (self.chain(bucket, by)).find(|it| it.1.next[side] == index);
            let links = match before.map(|it| it.0) {
                Some(before) => &mut self.slots.get_mut(before as usize)?.next,
                None => self.buckets.get_mut(bucket)?,
            };
            links[side] = next[side];
        }
        self.slots.get_mut(index as usize)?.next[0] = core::mem::replace(&mut self.free, index);
        Some(block)
    }

    /// All the blocks that have this key, and some others.
    pub(super) fn with_key(&self, key: usize) -> impl Iterator<Item = &Block> {
        self.chain(self.bucket(key), By::Cell).map(|it| &it.1.block)
    }
}
