//! Turns what the CPUs have put in their rings into bytes on the line.
//!
//! Nothing here runs in an NMI or waits for the line. A sample's whole way is in two files: [`drain`]
//! takes it from the ring and makes it a record, and [`outbox`] packs records into frames and feeds
//! them to the line. The other files serve the drain:
//!
//! - [`stacks`] gives each distinct call chain a number, so that a sample has a fixed size.
//! - [`detail`] goes on from a chain with a sample's cause, branches and data, and [`blocks`] names the
//!   heap block that held the data.
//! - [`backlog`] holds samples while the line is busy, and merges equal ones.
//! - [`pace`] finds how much longer periods must be for the line to keep up.
//! - [`describe`] makes the records that are not samples.
//!
//! The host tool knows the drain's own samples by this module's name, so a rename must be repeated there.

mod backlog;
mod blocks;
mod describe;
mod detail;
mod drain;
mod outbox;
mod pace;
mod stacks;

pub(crate) use detail::DetailReader;
pub(crate) use drain::{Drain, Progress};
