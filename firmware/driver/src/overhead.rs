//! Keeps the cost of measuring a piece of code out of its counts.

use core::hint::black_box;

use crate::rolled;

/// Runs `work` where it stands, though the compiler would be free to move a pure computation.
#[inline(always)]
pub(crate) fn pinned<R>(work: impl FnOnce() -> R) -> R {
    black_box(black_box(work)())
}

/// Each event's least count in a few tries, since the first finds the caches cold and any may be
/// interrupted.
pub(crate) struct Least<const N: usize>([u64; N]);

impl<const N: usize> Least<N> {
    /// Each call of `count` is a try, and gives the events that have a count, by position.
    #[inline(always)]
    pub(crate) fn of<I: Iterator<Item = (usize, u64)>>(
        tries: usize,
        mut count: impl FnMut() -> I,
    ) -> Self {
        let mut least = [u64::MAX; N];
        for _ in rolled(0..tries) {
            for (event, cost) in count() {
                if let Some(least) = least.get_mut(event) {
                    *least = cost.min(*least);
                }
            }
        }
        Self(least)
    }

    /// 0 for an event that never had a count.
    pub(crate) fn get(&self, event: usize) -> u64 {
        let least = self.0.get(event).copied();
        least.filter(|&least| least != u64::MAX).unwrap_or(0)
    }
}
