//! Keeps the cost of measuring a piece of code out of its counts.

use core::hint::black_box;

use crate::rolled;

/// Runs `work` where it stands, though the compiler would be free to move a pure computation.
#[inline(always)]
pub(crate) fn pinned<R>(work: impl FnOnce() -> R) -> R {
    black_box(black_box(work)())
}

/// Finds each event's least count in a few tries, since the first finds the caches cold and any may
/// be interrupted. `count` need not write every count, and one that it never writes ends as 0.
#[inline(always)]
pub(crate) fn least_of<const N: usize>(
    tries: usize,
    least: &mut [u64; N],
    mut count: impl FnMut(&mut [u64; N]),
) {
    *least = [u64::MAX; N];
    for _ in rolled(0..tries) {
        let mut costs = [u64::MAX; N];
        count(&mut costs);
        for (least, cost) in rolled(least.iter_mut().zip(&costs)) {
            *least = *cost.min(least);
        }
    }
    for unknown in rolled(least).filter(|least| **least == u64::MAX) {
        *unknown = 0;
    }
}
