//! Reads barepmc recordings, gives their samples names, and writes profile formats.
//!
//! A [`Recording`] comes from a file, or through a [`Decoder`] from a live line. With the ELF files
//! that [`Symbols`] names it becomes a [`Profile`], which has an [`Event`] for each sampled event. A
//! [`Filter`] chooses its samples, and a [`Report`] says what its tables and trees show.
//!
//! ```
//! use barepmc_profile::{Recording, Symbols};
//!
//! # let path = "tests/fixtures/v1/split.pmc";
//! let recording = Recording::open(path)?;
//! let profile = recording.profile(&Symbols::new().search_root("."))?;
//! for warning in profile.warnings() {
//!     eprintln!("warning: {warning}");
//! }
//! for event in profile.events() {
//!     for function in event.functions().iter().take(10) {
//!         println!("{:8} of {} in {}", function.own(), event.weight(), function.name());
//!     }
//!     let masked = event.samples().filter(|sample| sample.interrupts_off());
//!     assert_eq!(masked.map(|sample| sample.weight()).sum::<u64>(), 0);
//!
//!     let mut svg = Vec::new();
//!     event.write_flamegraph(&mut svg)?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Nothing here writes to a terminal. Errors and warnings are for people: their words may change,
//! and their remedies name options of the `barepmc` tool. For events that were counted and not
//! sampled, read the output of `barepmc stat --json`.

mod analysis;
mod api;
mod decode;
mod elf;
mod file;
mod format;
#[doc(hidden)]
pub mod internal;
mod lookup;
mod outside;
mod profile;
mod recording;
mod text;
mod unwind;

pub use analysis::{Detail, Direction, Group};
pub use api::{
    Access, Branch, Decoder, Error, ErrorKind, Event, Frame, Function, Options, Profile, Recording,
    Sample, Symbols, Task,
};
pub use format::report::{Options as Report, ReportFormat};
pub use profile::{Filter, Inlining};
