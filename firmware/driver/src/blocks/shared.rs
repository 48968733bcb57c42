//! Shares the table of blocks between the allocators, on every CPU, and the pump.

use core::mem::MaybeUninit;

use barepmc_wire::Sample;

use super::table::{BlockTable, Holder};
use crate::support::{Arena, CurrentCpu, Lock};

/// How often the pump tries the lock. After a panic, its holder may never run again.
const PUMP_LOCK_TRIES: usize = 10_000;
/// Few enough that the table's size fits 32 bits.
const MOST_BLOCKS: usize = 1 << 24;

/// The clock by which blocks and samples are timed.
pub(crate) trait Ticks: Sync {
    fn ticks(&self) -> u64;
}

pub(crate) struct SharedTable {
    table: Lock<BlockTable>,
    clock: &'static dyn Ticks,
}

/// Any CPU that has turned interrupts off. This lock is never taken over, so it need not know its holder.
struct Uninterrupted;

impl CurrentCpu for Uninterrupted {
    fn without_interrupts<R>(&self, work: impl FnOnce(usize) -> R) -> R {
        work(0)
    }
}

impl SharedTable {
    /// A table for as many blocks as `memory` has room for. `None` if that is not even one.
    pub(crate) fn lay_out(
        memory: &'static mut [MaybeUninit<u8>],
        clock: &'static dyn Ticks,
    ) -> Option<&'static Self> {
        let room = memory.len().checked_sub(Arena::bytes_for::<Self>(1))?;
        // The size does not grow evenly, so the count is found bit by bit.
        let mut blocks = 0;
        for bit in (0..MOST_BLOCKS.ilog2()).rev() {
            if BlockTable::bytes_for(blocks | 1 << bit) <= room {
                blocks |= 1 << bit;
            }
        }
        let arena = &mut Arena(memory);
        let place = arena.place().filter(|_| blocks != 0)?;
        let table = Lock::new(BlockTable::new(arena, blocks)?);
        Some(place.write(Self { table, clock }))
    }

    /// Interrupts must be off. `change` gets the time, which is read under the lock so that the table's
    /// changes are in order.
    #[inline]
    pub(crate) fn change(&self, mut change: impl FnMut(&mut BlockTable, u64)) {
        let mut timed = |table: &mut _| change(table, self.clock.ticks());
        while self.table.try_with(&Uninterrupted, &mut timed).is_none() {
            core::hint::spin_loop();
        }
    }

    /// For the pump: what held `address` when `sample` was taken. `clock` has the bits of that time which
    /// the sample lacks.
    pub(crate) fn holder(&self, address: usize, sample: &Sample, clock: usize) -> Holder {
        let then =
            sample.ticks(self.clock.ticks()) | clock as u64 & ((1 << Sample::TIME_SHIFT) - 1);
        for _ in 0..PUMP_LOCK_TRIES {
            match (self.table).try_with(&Uninterrupted, |table| table.holder(address, then)) {
                Some(holder) => return holder,
                None => core::hint::spin_loop(),
            }
        }
        Holder::None
    }
}
