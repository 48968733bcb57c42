//! What PEBS or IBS reports of one event.

use barepmc_wire::{Access, Cause};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Findings {
    /// An address in the code, and how it stands to the instruction that caused the event.
    pub(crate) address: usize,
    pub(crate) cause: Cause,
    /// That instruction's load or store, if the hardware describes one.
    pub(crate) access: Option<Access>,
    pub(crate) data_address: Option<usize>,
}
