//! The queue from one CPU to the drain: one producer, one consumer, no lock.
//!
//! An entry is a run of words whose first holds its length. It is never split: one that starts near
//! the end runs on into spare words past it, so that the NMI can fill it in place.

#[cfg(not(loom))]
use core::sync::atomic::{AtomicUsize, Ordering};

#[cfg(loom)]
use loom::sync::atomic::{AtomicUsize, Ordering};

/// The bits of an entry's first word that hold its length.
const LENGTH: usize = 0xFFFF;

pub(crate) type Word = AtomicUsize;

/// A queue of entries of at most `MAX` words.
pub(crate) struct Ring<const MAX: usize> {
    /// A power of two, and `MAX` spare.
    words: &'static [Word],
    capacity: usize,
    /// Words ever written. Only the producer stores it.
    head: AtomicUsize,
    /// Words ever consumed. Only the consumer stores it.
    tail: AtomicUsize,
}

impl<const MAX: usize> Ring<MAX> {
    /// `words` must number a power of two that is at least `MAX`, plus `MAX`.
    pub(crate) fn new(words: &'static [Word]) -> Self {
        Self {
            words,
            capacity: words.len().saturating_sub(MAX),
            head: AtomicUsize::new(0),
            tail: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.head
            .load(Ordering::Relaxed)
            .wrapping_sub(self.tail.load(Ordering::Acquire))
    }

    #[inline]
    fn at(&self, position: usize) -> Option<&[Word; MAX]> {
        self.words
            .get(position & self.capacity.wrapping_sub(1)..)?
            .first_chunk()
    }

    /// For the producer: lets `fill` write an entry from its second word on, and return the entry's
    /// length together with any tag in the upper 16 bits. False if the ring is full.
    #[inline(always)]
    pub(crate) fn push(&self, fill: impl FnOnce(&[Word; MAX]) -> usize) -> bool {
        let head = self.head.load(Ordering::Relaxed);
        let Some(entry) = self
            .at(head)
            .filter(|_| self.used().wrapping_add(MAX) <= self.capacity)
        else {
            return false;
        };
        let first = fill(entry);
        entry[0].store(first, Ordering::Relaxed);
        self.head
            .store(head.wrapping_add(first & LENGTH), Ordering::Release);
        true
    }

    /// For the consumer: shows `take` the oldest entry's tag and its other words, and removes the
    /// entry if that returns true. Says whether one was removed.
    #[inline]
    pub(crate) fn pop(&self, take: impl FnOnce(u16, &[Word]) -> bool) -> bool {
        let tail = self.tail.load(Ordering::Relaxed);
        let Some(entry) = self
            .at(tail)
            .filter(|_| self.head.load(Ordering::Acquire) != tail)
        else {
            return false;
        };
        let first = entry[0].load(Ordering::Relaxed);
        let taken = take(
            (first >> 16) as u16,
            entry.get(1..first & LENGTH).unwrap_or_default(),
        );
        if taken {
            self.tail
                .store(tail.wrapping_add(first & LENGTH), Ordering::Release);
        }
        taken
    }

    /// For the consumer: drops every entry.
    pub(crate) fn clear(&self) {
        self.tail
            .store(self.head.load(Ordering::Acquire), Ordering::Release);
    }
}
