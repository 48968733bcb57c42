//! The stream between a kernel and the `barepmc` host tool, defined once for both ends.
//!
//! The kernel sends [`Record`]s and the host sends [`Request`]s. Both travel in [`frame`]s,
//! encoded with postcard. Enum variants and fields are encoded by position, so their order is
//! part of the format that [`VERSION`] names. The structs mirror that format, and so never gain a
//! field. A later version adds types and variants beside them.
#![no_std]
#![forbid(unsafe_code)]

pub mod armor;
#[doc(hidden)]
pub mod check;
mod compact;
mod cpu;
mod error;
mod event;
pub mod frame;
mod record;
mod request;
mod sample;
mod stack;

pub use cpu::{CoreKind, Cpu, NoPmu, Scheme, Source, Vendor};
pub use error::Error;
pub use event::{Code, CpuSet, EventConfig, Mode};
pub use record::{
    Count, CpuStatus, Hello, Image, Measurement, NoteKey, Record, Region, Slice, Status, Tally,
    Task,
};
pub use request::{Request, Start, Transition};
pub use sample::Sample;
pub use stack::{NodeKind, StackNode, WalkEnd};

/// The format version, which opens every frame.
pub const VERSION: u8 = 1;

/// The most events in one measurement.
pub const MAX_EVENTS: usize = 16;
/// The most CPUs that a stream can name.
pub const MAX_CPUS: usize = 4096;
/// The most task ids that one measurement can select.
pub const MAX_TASK_IDS: usize = 16;
/// The most transitions in the automaton that selects tasks by name.
pub const MAX_TRANSITIONS: usize = 256;
/// The most return addresses in one call chain.
pub const MAX_DEPTH: usize = 128;
/// The sampling period of a hardware event that names none.
pub const DEFAULT_PERIOD: u32 = 65_536;
/// The sampling period of [`Code::Time`] when none is named, in nanoseconds.
pub const DEFAULT_TIME_PERIOD: u32 = 1_000_000;

/// The name of an event, an image or a region.
pub type Name = heapless::String<64, u8>;
/// The name of a task.
pub type TaskName = heapless::String<32, u8>;
/// The contents of an ELF's GNU build-id note. Empty when unknown.
pub type BuildId = heapless::Vec<u8, 32, u8>;

/// As many whole characters of `text` as fit.
pub fn truncated<const N: usize>(text: &str) -> heapless::String<N, u8> {
    let mut name = heapless::String::new();
    if let Some(start) = text.get(..text.floor_char_boundary(N)) {
        // Cannot fail: `start` is at most N bytes long.
        let _ = name.push_str(start);
    }
    name
}
