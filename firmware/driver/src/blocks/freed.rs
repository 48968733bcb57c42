//! The blocks that were freed last. A sample waits in its ring, and its block may be gone by the time
//! that the pump comes to it.

use super::block::Block;
use crate::support::Arena;

/// A block, and the clock when it was freed.
type Freed = (Block, u64);

pub(super) struct FreedBlocks {
    /// A ring, in order of time from `oldest` on.
    ring: &'static mut [Freed],
    oldest: usize,
    /// When the newest of the blocks that have left the ring was freed.
    forgotten: u64,
}

impl FreedBlocks {
    pub(super) const fn bytes_for(blocks: usize) -> usize {
        Arena::bytes_for::<Freed>(blocks)
    }

    pub(super) fn new(arena: &mut Arena, blocks: usize) -> Option<Self> {
        Some(Self {
            ring: arena.slice(blocks, |_| (Block::NONE, 0))?,
            oldest: 0,
            forgotten: 0,
        })
    }

    pub(super) fn push(&mut self, block: Block, now: u64) {
        if let Some(entry) = self.ring.get_mut(self.oldest) {
            self.forgotten = core::mem::replace(entry, (block, now)).1;
        }
        self.oldest = Some(self.oldest + 1)
            .filter(|&it| it < self.ring.len())
            .unwrap_or(0);
    }

    /// The smallest of those that held `address` at the time `then`.
    pub(super) fn holder(&self, address: usize, then: u64) -> Option<&Block> {
        let (newer, older) = self.ring.split_at_checked(self.oldest)?;
        let newest_first = newer.iter().rev().chain(older.iter().rev());
        let since = newest_first.take_while(|it| it.1 > then).map(|it| &it.0);
        (since.filter(|it| it.held(address, then))).min_by_key(|it| it.size)
    }

    /// Whether a block that was in use at the time `then` may have left the ring.
    pub(super) fn may_have_forgotten(&self, then: u64) -> bool {
        self.forgotten > then
    }
}
