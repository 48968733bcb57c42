//! Decodes barepmc recordings, resolves their symbols and writes profile formats.

mod analysis;
mod decode;
mod elf;
mod format;
#[doc(hidden)]
pub mod internal;
mod lookup;
mod profile;
mod recording;
mod synthetic;
mod text;
