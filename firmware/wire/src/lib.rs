//! The stream between a kernel and the `barepmc` host tool, defined once for both ends.
//!
//! The items shown here are promised, and the driver re-exports those that a kernel meets. The
//! records, requests and frames are hidden: their bytes are promised, as the manual's page on the
//! stream gives them, but not their Rust types. To read a stream, use `barepmc-profile`.
#![no_std]
#![forbid(unsafe_code)]

// Postcard encodes variants and fields by position, so their order is part of the format.

#[doc(hidden)]
pub mod armor;
mod capabilities;
#[doc(hidden)]
pub mod check;
mod compact;
mod cpu;
mod detail;
mod error;
mod event;
mod excerpt;
#[doc(hidden)]
pub mod frame;
mod name;
mod no_detail;
mod parse;
mod record;
mod request;
mod sample;
mod stack;

#[doc(hidden)]
pub use self::{
    capabilities::Capabilities,
    cpu::{CoreKind, Cpu, Source, Vendor},
    detail::{Access, Cause, DataSource, Detail, Prediction},
    event::{Code, CpuSet, EventConfig, Mode},
    excerpt::Excerpt,
    name::{BuildId, Name, RegionName, TaskName, fitted, name_digest, truncated},
    record::{
        Count, CpuStatus, Hello, Image, Measurement, NoteKey, Overflows, Record, Region, RegionSum,
        Slice, Status, Task,
    },
    request::{Request, Start, Transition},
    sample::Sample,
    stack::{Label, NodeKind, StackNode, WalkEnd},
};
pub use self::{
    cpu::{NoPmu, Scheme},
    error::Error,
    no_detail::NoDetail,
};

/// The format version in which streams are written. It opens every frame.
pub const VERSION: u8 = 2;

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
/// The most branches in one sample.
#[doc(hidden)]
pub const MAX_BRANCHES: usize = 32;
/// The most bytes of a stack that one sample copies.
pub const MAX_COPIED_BYTES: usize = 4096;
/// The sampling period of a hardware event that names none.
pub const DEFAULT_PERIOD: u32 = 65_536;
/// The sampling period of time when none is named, in nanoseconds.
pub const DEFAULT_TIME_PERIOD: u32 = 1_000_000;
