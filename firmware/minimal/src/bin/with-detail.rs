//! Asks for samples in detail, and so links their sources.
#![no_std]
#![no_main]

#[unsafe(no_mangle)]
extern "C" fn _start() {
    barepmc_minimal::measure_in_detail(barepmc::PmuFamily::ALL);
}
