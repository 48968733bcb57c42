//! Announces the blocks of its heap, and so links their table.
#![no_std]
#![no_main]

#[unsafe(no_mangle)]
extern "C" fn _start() {
    barepmc_minimal::measure_with_heap(barepmc::PmuFamily::ALL);
}
