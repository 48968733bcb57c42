//! What a frame's sequence number says: next, after a gap, seen before, or a new beginning.

use std::collections::VecDeque;

/// How many of a stream's latest frames are recognised if they come again.
const REMEMBERED: usize = 1 << 14;

/// What became of a stream's frames.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Frames {
    pub damaged: u64,
    pub repeated: u64,
    pub before_join: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// It follows the last one, with this many missing between them.
    After(u32),
    /// It has been dealt with, as received or as lost.
    Repeat,
    /// It belongs to another boot that picked the same stream number.
    Restart,
}

#[derive(Debug, Default)]
pub(super) struct Sequence {
    /// The numbers and checksums of the latest frames, in order.
    seen: VecDeque<(u32, u32)>,
}

impl Sequence {
    pub fn place(&self, number: u32, checksum: u32) -> Place {
        let Some(&(last, _)) = self.seen.back() else {
            return Place::After(number);
        };
        if number > last {
            return Place::After(number - last - 1);
        }
        match self.seen.binary_search_by_key(&number, |frame| frame.0) {
            _ if number == 0 && last != 0 => Place::Restart,
            Ok(at) if self.seen[at].1 == checksum => Place::Repeat,
            Ok(_) | Err(0) => Place::Restart,
            Err(_) => Place::Repeat,
        }
    }

    pub fn accept(&mut self, number: u32, checksum: u32) {
        if self.seen.len() == REMEMBERED {
            self.seen.pop_front();
        }
        self.seen.push_back((number, checksum));
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// Whether `longer` has the very frame with which `self` stops, and goes on from it.
    pub fn stops_within(&self, longer: &Self) -> bool {
        self.seen.back().is_some_and(|last| {
            longer.seen.back() != Some(last) && longer.seen.binary_search(last).is_ok()
        })
    }

    pub fn len(&self) -> usize {
        self.seen.len()
    }

    /// Whether all that `self` has is a copy of the frames with which `earlier` began.
    pub fn only_repeats(&self, earlier: &Self) -> bool {
        self.seen.len() < earlier.seen.len()
            && self.seen.iter().zip(&earlier.seen).all(|(a, b)| a == b)
    }
}
