//! Decodes barepmc recordings, resolves their symbols and writes profile formats.
//!
//! Bytes go through [`decode`] into the model in [`recording`]. Nothing here writes to a terminal.

pub mod decode;
pub mod recording;
#[doc(hidden)]
pub mod synthetic;

pub use barepmc_wire as wire;
