//! A clock's rate, measured against the PIT's channel 2. Channel 0 is left to the profiler.

use x86::io::{inb, outb};

const PIT_TICKS_PER_MILLISECOND: u16 = 1193;
const CHANNEL_2: u16 = 0x42;
const MODE: u16 = 0x43;
const CONTROL: u16 = 0x61;
const ONE_SHOT_ON_CHANNEL_2: u8 = 0xB0;
const GATE: u8 = 1 << 0;
const NMI_MASKS: u8 = 3 << 2;
const OUTPUT: u8 = 1 << 5;

fn wait_a_millisecond() {
    let [low, high] = PIT_TICKS_PER_MILLISECOND.to_le_bytes();
    // SAFETY: channel 2 drives only the speaker, which is switched off here.
    unsafe {
        outb(CONTROL, inb(CONTROL) & NMI_MASKS | GATE);
        outb(MODE, ONE_SHOT_ON_CHANNEL_2);
        outb(CHANNEL_2, low);
        outb(CHANNEL_2, high);
        // Some boards switch the PIT off. No port is read in under 10 ns, so this is long enough.
        (0..100_000).any(|_| inb(CONTROL) & OUTPUT != 0);
    }
}

/// The least of a few trials, since an emulated CPU may be held up in any one.
pub(crate) fn ticks_per_millisecond(clock: impl Fn() -> u64) -> u64 {
    let trial = |_| {
        let start = clock();
        wait_a_millisecond();
        clock() - start
    };
    (0..4).map(trial).fold(u64::MAX, u64::min)
}
