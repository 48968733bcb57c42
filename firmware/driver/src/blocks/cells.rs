//! Hash keys by which a block is found from any address in it.
//!
//! A block's *order* is the least n for which it has at most 2^n bytes. Memory is cut into *cells* of
//! 2^n bytes for each order, and a block is filed under the cell of its start. A block that holds an
//! address is then filed under that address's cell, or the one before it.

use super::block::Block;

/// The orders of all the blocks that there have been, with bit n for order n.
#[derive(Clone, Copy, Default)]
pub(super) struct Orders(usize);

fn order_of(block: &Block) -> u32 {
    (usize::BITS - block.size.saturating_sub(1).leading_zeros()).min(usize::BITS - 1)
}

/// Equal cells of two orders have different keys.
fn key(cell: usize, order: u32) -> usize {
    cell.wrapping_mul(usize::BITS as usize) | order as usize
}

pub(super) fn key_of(block: &Block) -> usize {
    key(block.start >> order_of(block), order_of(block))
}

/// The bucket of any key, among a power of two of them.
pub(super) fn bucket(key: usize, buckets: usize) -> usize {
    let hash = (key as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    hash as usize & buckets.wrapping_sub(1)
}

impl Orders {
    pub(super) fn add(&mut self, block: &Block) {
        self.0 |= 1 << order_of(block);
    }

    /// The keys of all the blocks that may hold `address`.
    pub(super) fn keys_near(self, address: usize) -> impl Iterator<Item = usize> {
        let orders = (0..usize::BITS).filter(move |order| self.0 >> order & 1 != 0);
        orders.flat_map(move |order| {
            [0, 1].map(|back| key((address >> order).wrapping_sub(back), order))
        })
    }
}
