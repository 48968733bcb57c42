//! The layout of what a CPU puts in its ring.
//!
//! A sample is five words and then its stack, as [`stack::capture`] wrote it. The NMI stores what it has,
//! and leaves the packing to the stream. Any other entry is a record that is already encoded.

use core::{num::NonZeroU32, sync::atomic::Ordering::Relaxed};

use barepmc_wire::{Record, Sample, frame};

use super::ring::{self, Reservation};
use crate::{
    hw::{INTERRUPT_FLAG, Registers},
    stack,
    support::Word,
};

const WORD: usize = size_of::<usize>();
const SAMPLE_HEADER: usize = 5;
/// The most words in an entry: a sample with a kernel's walk and a user's.
pub(crate) const MAX_WORDS: usize = SAMPLE_HEADER + stack::MAX_WORDS;
/// Marks any entry but a plain sample. It is an encoded record, whose length in bytes is the tag's low
/// byte, unless it is also marked as a sample with detail.
pub(super) const UNUSUAL: u16 = 1 << 15;
pub(crate) const IN_DETAIL: u16 = 1 << 14;

pub(crate) type Ring = ring::Ring<MAX_WORDS>;

/// A record as the wire encodes it.
pub(crate) struct Encoded {
    bytes: [u8; frame::MAX_PAYLOAD.next_multiple_of(WORD)],
    length: u8,
}

impl Encoded {
    pub(crate) const EMPTY: Self = Self {
        bytes: [0; _],
        length: 0,
    };

    pub(crate) fn set(&mut self, record: &Record) {
        self.length = frame::encode(record, &mut self.bytes).unwrap_or(0) as u8;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length.into()).unwrap_or_default()
    }
}

/// What one sample stands for: some overflows of one event, at one length of its period.
/// From the low byte up it holds the event, the doublings of its period, and the number of overflows.
#[derive(Clone, Copy)]
pub(crate) struct Overflows(NonZeroU32);

impl Overflows {
    pub(crate) fn new(event: u8, doublings: u8, count: u16) -> Self {
        let packed = u32::from(count) << 16 | u32::from(doublings) << 8 | u32::from(event);
        Self(NonZeroU32::new(packed).unwrap_or(NonZeroU32::MIN))
    }

    pub(crate) fn event(self) -> u8 {
        self.0.get() as u8
    }

    /// The same in periods that are not doubled.
    pub(crate) fn weight(self) -> u64 {
        u64::from(self.0.get() >> 16) << (self.0.get() >> 8 & 15)
    }
}

/// Where a sample's stack goes.
#[inline(always)]
pub(crate) fn stack_words<'a>(entry: &Reservation<'a, MAX_WORDS>) -> &'a [Word; stack::MAX_WORDS] {
    let [_, _, _, _, _, stack @ ..] = entry.words;
    stack
}

/// Queues a sample whose stack and any detail have been written, in `words`. `tag` is 0 without detail.
#[inline(always)]
pub(crate) fn commit_sample(
    entry: Reservation<MAX_WORDS>,
    overflows: Overflows,
    task: u32,
    now: u64,
    registers: Option<&Registers>,
    (tag, words): (u16, usize),
) {
    let [_, packed, task_word, time, flags, ..] = entry.words;
    packed.store(overflows.0.get() as usize, Relaxed);
    task_word.store(task as usize, Relaxed);
    time.store((now >> Sample::TIME_SHIFT) as usize, Relaxed);
    flags.store(registers.map_or(0, |it| it.flags), Relaxed);
    let ring = registers.map_or(0, Registers::ring);
    entry.commit(tag | u16::from(ring), SAMPLE_HEADER + words);
}

/// Queues any other record. Returns false if the ring is full.
pub(crate) fn push_record(ring: &Ring, record: &Record) -> bool {
    let mut encoded = Encoded::EMPTY;
    encoded.set(record);
    push_encoded(ring, encoded.bytes())
}

/// Queues a record that is already encoded. Returns false if the ring is full.
pub(crate) fn push_encoded(ring: &Ring, bytes: &[u8]) -> bool {
    let Some(entry) = ring.reserve() else {
        return false;
    };
    for (word, bytes) in entry.words.iter().skip(1).zip(bytes.chunks(WORD)) {
        let value = (bytes.iter().rev()).fold(0, |value, &byte| value << 8 | usize::from(byte));
        word.store(value, Relaxed);
    }
    entry.commit(UNUSUAL | bytes.len() as u16, 1 + bytes.len().div_ceil(WORD));
    true
}

/// The sample in an entry, without its stack id, and its walks. Returns `None` for any other entry.
#[inline]
pub(crate) fn read_sample(cpu: u16, tag: u16, words: &[Word]) -> Option<(Sample, &[Word])> {
    let ([packed, task, time, flags], walks) =
        words.split_first_chunk().filter(|_| tag & UNUSUAL == 0)?;
    let packed = packed.load(Relaxed);
    let are_interrupts_off = flags.load(Relaxed) & INTERRUPT_FLAG == 0;
    let sample = Sample {
        stack: 0,
        task: task.load(Relaxed) as u32,
        time: time.load(Relaxed) as u32,
        overflows: (packed >> 16) as u16,
        cpu_and_doublings: Sample::pack_cpu(cpu, (packed >> 8) as u8),
        context: Sample::pack_context(packed as u8, tag as u8, are_interrupts_off),
    };
    Some((sample, walks))
}

/// Copies out an entry that is not a sample.
pub(crate) fn read_record(tag: u16, words: &[Word], into: &mut Encoded) {
    into.length = tag as u8;
    for (bytes, word) in into.bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.load(Relaxed).to_ne_bytes();
    }
}
