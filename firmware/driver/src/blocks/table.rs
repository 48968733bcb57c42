//! Which block held an address at a given time.

use core::ops::Range;

use super::{block::Block, cells::Orders, freed::FreedBlocks, live::LiveBlocks};
use crate::support::Arena;

/// The answer of [`BlockTable::holder`].
pub(crate) enum Holder {
    None,
    Block(Block),
    /// There may have been a block that the table had no room for. This many have found it full.
    Unknown {
        left_out: usize,
    },
}

pub(crate) struct BlockTable {
    live: LiveBlocks,
    freed: FreedBlocks,
    orders: Orders,
    /// From the lowest to the highest address of all blocks. Most other addresses need no search.
    span: Range<usize>,
    /// How many blocks have found the table full, and when the first did.
    left_out: usize,
    first_left_out: u64,
}

// The figures that the documentation gives.
const _: () =
    assert!(BlockTable::bytes_for(1024) / 1024 <= if usize::BITS == 64 { 116 } else { 80 });

impl BlockTable {
    pub(crate) const fn bytes_for(blocks: usize) -> usize {
        LiveBlocks::bytes_for(blocks) + FreedBlocks::bytes_for(blocks)
    }

    pub(crate) fn new(arena: &mut Arena, blocks: usize) -> Option<Self> {
        Some(Self {
            live: LiveBlocks::new(arena, blocks)?,
            freed: FreedBlocks::new(arena, blocks)?,
            orders: Orders::default(),
            span: Range {
                start: usize::MAX,
                end: 0,
            },
            left_out: 0,
            first_left_out: u64::MAX,
        })
    }

    /// Adds a block, in place of any that has its start.
    pub(crate) fn allocate(&mut self, block: Block) {
        self.free(block.start, block.allocated);
        self.orders.add(&block);
        let end = block.start.saturating_add(block.size);
        self.span = self.span.start.min(block.start)..self.span.end.max(end);
        if self.live.insert(block).is_none() {
            self.left_out = self.left_out.saturating_add(1);
            self.first_left_out = self.first_left_out.min(block.allocated);
        }
    }

    pub(crate) fn free(&mut self, start: usize, now: u64) {
        if let Some(block) = self.live.remove(start) {
            self.freed.push(block, now);
        }
    }

    /// The smallest block that held `address` at the time `then`.
    pub(crate) fn holder(&self, address: usize, then: u64) -> Holder {
        if !self.span.contains(&address) {
            return Holder::None;
        }
        let with_key = |key| {
            self.live
                .with_key(key)
                .chain(self.freed.with_key(key, then))
        };
        let near = self.orders.keys_near(address).flat_map(with_key);
        match near
            .filter(|it| it.held(address, then))
            .min_by_key(|it| it.size)
        {
            Some(block) => Holder::Block(*block),
            None if self.first_left_out <= then => Holder::Unknown {
                left_out: self.left_out,
            },
            None if self.freed.may_have_forgotten(then) => Holder::Unknown { left_out: 0 },
            None => Holder::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{boxed::Box, vec::Vec};

    use proptest::prelude::*;

    use super::*;

    /// An allocation of that many bytes, or with none a release.
    fn changes() -> impl Strategy<Value = Vec<(usize, Option<usize>)>> {
        let size = (0..12u32, 0..3usize).prop_map(|(order, off)| (1 << order) + off - 1);
        let start = (0..24usize).prop_map(|it| 0x1000 + it * 88);
        prop::collection::vec((start, prop::option::weighted(0.6, size)), 1..80)
    }

    proptest! {
        /// The truth is a list of every block that there has ever been, with the time of its end.
        #[test]
        fn an_address_has_the_block_that_it_had_then_or_is_marked_unknown(
            changes in changes(),
            room in prop_oneof![1..12usize, Just(80)],
            queries in prop::collection::vec((0xFF0..0x2100usize, 0..90u64), 100),
        ) {
            let arena = &mut Arena(Box::leak(Box::new_uninit_slice(BlockTable::bytes_for(room))));
            let (mut table, mut history) = (BlockTable::new(arena, room).unwrap(), Vec::new());
            for (now, &(start, size)) in (1..).zip(&changes) {
                for (_, end) in history.iter_mut().filter(|it: &&mut (Block, u64)| it.0.start == start) {
                    *end = now.min(*end);
                }
                let block = size.map(|size| Block { start, size, name: &[], allocated: now });
                history.extend(block.map(|it| (it, u64::MAX)));
                match block {
                    Some(block) => table.allocate(block),
                    None => table.free(start, now),
                }
            }
            for (address, then) in queries {
                let holders = history.iter().filter(|(it, end)| {
                    (it.start..it.start + it.size).contains(&address) && (it.allocated..*end).contains(&then)
                });
                let smallest = holders.clone().map(|it| it.0.size).min();
                match table.holder(address, then) {
                    Holder::None => prop_assert_eq!(smallest, None),
                    Holder::Unknown { .. } => prop_assert!(room < changes.len()),
                    Holder::Block(block) => {
                        prop_assert!(holders.clone().any(|it| it.0.allocated == block.allocated));
                        prop_assert!(room < changes.len() || Some(block.size) == smallest);
                    }
                }
            }
        }
    }
}
