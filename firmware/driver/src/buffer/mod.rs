//! The queue in which one CPU's samples wait for the pump.

pub(crate) mod detail;
pub(crate) mod entry;
mod ring;

pub(crate) use entry::Ring;
