//! Work whose cache misses fall on known data.

use core::arch::asm;
use core::sync::atomic::AtomicU32;

use super::rounds::in_exact_rounds;

const CACHE_LINE: usize = 64;
/// Twice what the emulated L2 holds, and twice what the emulated TLB maps.
const TABLE_SIZE: usize = 512 << 10;

#[repr(C, align(64))]
struct Entry {
    key: AtomicU32,
    value: AtomicU32,
}

type Table = [Entry; TABLE_SIZE / CACHE_LINE];

const fn empty_table() -> Table {
    [const {
        Entry {
            key: AtomicU32::new(0),
            value: AtomicU32::new(0),
        }
    }; _]
}

#[unsafe(no_mangle)]
static hot_table: Table = empty_table();
#[unsafe(no_mangle)]
static cold_table: Table = empty_table();

/// Reads the keys of this many entries with one load, which misses every time.
#[unsafe(no_mangle)]
#[inline(never)]
fn read_table(table: &Table, entries: usize) {
    // SAFETY: the mask keeps every load within the table.
    unsafe {
        asm!(
            "2:",
            "mov {key:e}, [{table} + {offset}]",
            "add {offset}, {STRIDE}",
            "and {offset}, {MASK}",
            "dec {entries}",
            "jnz 2b",
            table = in(reg) table,
            offset = inout(reg) 0_usize => _,
            entries = inout(reg) entries => _,
            key = out(reg) _,
            // A new page for each load defeats a prefetcher, and the extra line visits every entry.
            STRIDE = const 4096 + CACHE_LINE,
            MASK = const TABLE_SIZE - 1,
            options(nostack, readonly),
        );
    }
}

pub(super) fn data(rounds: usize) {
    const QUARTER: usize = 250_000;
    in_exact_rounds(rounds, |_| {
        read_table(&hot_table, 3 * QUARTER);
        read_table(&cold_table, QUARTER);
    });
}
