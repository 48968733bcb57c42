//! The layout of a sample's detail, which follows its stack in the same entry.
//!
//! The detail is the clock, and then the nodes that go below the interrupted instruction. They come in
//! groups: a word with a byte for each node's kind, and then the nodes' addresses.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_wire::NodeKind;

use super::{
    entry::{self, IN_DETAIL, MAX_WORDS, UNUSUAL},
    ring::Reservation,
};
use crate::{stack, support::Word};

const WORD: usize = size_of::<usize>();
/// The stream may make this many more nodes of an entry than it has words: for a copy of the stack, and
/// for the name of a heap block.
const ROOM_FOR_NODES: usize = 8 + 17;
/// A tag has the ring in its low bits, and above those the words of detail.
const RING_BITS: u32 = 2;

/// The words that are left for the stack of a sample with at most this many nodes.
pub(crate) const fn room_for_stack(nodes: usize) -> usize {
    (stack::MAX_WORDS - ROOM_FOR_NODES).saturating_sub(1 + nodes + nodes.div_ceil(WORD))
}

pub(crate) struct NodeWriter<'a> {
    words: &'a [Word],
    used: usize,
}

impl<'a> NodeWriter<'a> {
    pub(crate) fn after_stack(entry: &Reservation<'a, MAX_WORDS>, stack: usize, now: u64) -> Self {
        let words = entry::stack_words(entry).get(stack..).unwrap_or_default();
        if let Some(clock) = words.first() {
            clock.store(now as usize, Relaxed);
        }
        Self { words, used: 1 }
    }

    pub(crate) fn push(&mut self, kind: NodeKind, address: usize) {
        let in_group = (self.used - 1) % (WORD + 1);
        let (group, place) = (self.used - in_group, in_group.saturating_sub(1));
        if let Some((kinds, slot)) = (self.words.get(group)).zip(self.words.get(group + 1 + place))
        {
            let others = if place == 0 { 0 } else { kinds.load(Relaxed) };
            kinds.store(others | usize::from(kind.pack()) << (8 * place), Relaxed);
            slot.store(address, Relaxed);
            self.used = group + 2 + place;
        }
    }

    /// The bits for the entry's tag, and the words that were written.
    pub(crate) fn finish(self) -> (u16, usize) {
        let tag = UNUSUAL | IN_DETAIL | (self.used as u16) << RING_BITS;
        (tag, self.used)
    }
}

/// A sample's detail, read back from the ring.
pub(crate) struct Nodes<'a>(&'a [Word]);

impl<'a> Nodes<'a> {
    /// Splits an entry into the tag and the words that it would have had without its detail, and that.
    pub(crate) fn split(tag: u16, words: &'a [Word]) -> Option<(u16, &'a [Word], Self)> {
        let length = usize::from((tag & !(UNUSUAL | IN_DETAIL)) >> RING_BITS);
        let (plain, detail) = words.split_at_checked(words.len().checked_sub(length)?)?;
        Some((tag & ((1 << RING_BITS) - 1), plain, Self(detail)))
    }

    /// The low bits of the clock when the sample was taken.
    pub(crate) fn clock(&self) -> usize {
        self.0.first().map_or(0, |clock| clock.load(Relaxed))
    }

    /// Each node's packed kind and its address, from the outermost.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u8, usize)> + 'a {
        let groups = self.0.get(1..).unwrap_or_default().chunks(WORD + 1);
        groups
            .filter_map(<[Word]>::split_first)
            .flat_map(|(kinds, addresses)| {
                let addresses = addresses.iter().map(|it| it.load(Relaxed));
                kinds.load(Relaxed).to_le_bytes().into_iter().zip(addresses)
            })
    }
}
