//! What a sample holds beyond its stack: the data that it touched, and its last branches.

use std::fmt;

use barepmc_wire::Prediction;

use super::Frame;
use crate::{
    analysis::source_keyword,
    profile::{self as model, Catalog, Profile, Touch},
};

/// The load or store of a [`Sample`](super::Sample). Its text is safe to print.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub(super) profile: &'a Profile,
    pub(super) touch: &'a Touch,
}

impl Access<'_> {
    /// The first byte that it touched, at run time.
    pub fn address(&self) -> u64 {
        self.touch.address
    }

    /// The variable, stack, heap block or page, as a table [by data](crate::Detail::Data) names it.
    pub fn name(&self) -> String {
        self.profile.holder_label(self.touch.holder).name
    }

    /// The same as closely as is known, as in `run_queue[3].lock`.
    pub fn element(&self) -> String {
        self.profile.spot(self.touch).name
    }

    /// Whether it read.
    pub fn is_load(&self) -> bool {
        self.touch.access.is_load
    }

    /// Whether it wrote.
    pub fn is_store(&self) -> bool {
        self.touch.access.is_store
    }

    /// How many cycles it took, if the processor said.
    pub fn latency(&self) -> Option<u32> {
        Some(self.touch.access.latency.into()).filter(|&it| it != 0)
    }

    /// Where it found the data, as the tool's JSON says it: `l1`, `memory`, `unknown` and so on.
    pub fn source(&self) -> &str {
        source_keyword(self.touch.access.source)
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access")
            .field("address", &self.address())
            .field("element", &self.element())
            .finish_non_exhaustive()
    }
}

/// A branch that was taken shortly before a [`Sample`](super::Sample).
#[derive(Clone, Copy)]
pub struct Branch<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) branch: &'a model::Branch,
}

impl<'a> Branch<'a> {
    /// Its instruction, in the innermost function there.
    pub fn from(&self) -> Frame<'a> {
        Frame::innermost(self.catalog, &self.catalog[self.branch.from])
    }

    /// Its target, likewise.
    pub fn to(&self) -> Frame<'a> {
        Frame::innermost(self.catalog, &self.catalog[self.branch.to])
    }

    /// Whether the processor failed to foresee it, if the processor says.
    pub fn is_mispredicted(&self) -> Option<bool> {
        let prediction = self.branch.prediction;
        (prediction != Prediction::Unknown).then_some(prediction == Prediction::Wrong)
    }
}

impl fmt::Debug for Branch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Branch")
            .field("from", &self.from())
            .field("to", &self.to())
            .finish_non_exhaustive()
    }
}
