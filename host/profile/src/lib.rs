//! Decodes barepmc recordings, resolves their symbols and writes profile formats.
//!
//! Bytes go through [`decode`] into the model in [`recording`]. A [`Symbolizer`] makes a
//! [`Profile`] of that, which feeds every [`analysis`] and [`format`](mod@format). Nothing here
//! writes to a terminal.

pub mod analysis;
pub mod decode;
mod elf;
pub mod format;
mod lookup;
mod profile;
pub mod recording;
#[doc(hidden)]
pub mod synthetic;
pub mod text;

pub use barepmc_wire as wire;
pub use elf::ElfError;
pub use lookup::Lookup;
pub use profile::{
    Diagnostics, EventProfile, Filter, Profile, SymbolError, SymbolOptions, Symbolizer, elf_notes,
};
