//! One event of a profile, and the formats that hold only one.

use std::{
    fmt,
    io::{self, BufWriter, Write},
};

use super::Sample;
use crate::{
    analysis::{Chains, Row, View},
    format::{flamegraph, folded, report::Options as Report},
    profile::{EventProfile, Profile},
};

/// The samples of one event. All weights are in periods of it.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(super) profile: &'a Profile,
    pub(super) model: &'a EventProfile,
    pub(super) has_timeline: bool,
}

pub(super) fn buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    write(&mut out)?;
    out.flush()
}

impl<'a> Event<'a> {
    /// Its name.
    pub fn name(&self) -> &'a str {
        &self.model.name
    }

    /// How many events a weight of 1 stands for, or how many nanoseconds if time was sampled.
    pub fn period(&self) -> u64 {
        self.model.config.period.into()
    }

    /// The weight of all its [`samples`](Self::samples).
    pub fn weight(&self) -> u64 {
        self.model.samples
    }

    /// The weight that was lost over the whole measurement, in the kernel or on the line.
    pub fn lost(&self) -> u64 {
        self.model.loss.total()
    }

    /// Whether any of its samples has the address of its [data](Sample::data).
    pub fn has_data(&self) -> bool {
        self.model.has_data()
    }

    /// Whether any of its samples has [branches](Sample::branches).
    pub fn has_branches(&self) -> bool {
        self.model.has_branches()
    }

    /// Its samples: in order of time with a [`timeline`](super::Options::timeline), and otherwise in
    /// no order and with equal ones summed.
    pub fn samples(&self) -> impl Iterator<Item = Sample<'a>> + use<'a> {
        let (profile, event, has_timeline) = (self.profile, self.model, self.has_timeline);
        let buckets = match has_timeline {
            true => &self.model.timeline,
            false => &self.model.buckets,
        };
        buckets.iter().map(move |bucket| Sample {
            profile,
            event,
            bucket,
            has_timeline,
        })
    }

    /// The flat profile, with the most [`own`](Function::own) weight first.
    pub fn functions(&self) -> Vec<Function> {
        self.chains().rows().into_iter().map(Function).collect()
    }

    /// The rows of its table in `report`, over all groups: functions, lines, data and so on.
    pub fn rows(&self, report: &Report) -> Vec<Function> {
        let rows = report.rows_of(&self.profile.whole(self.model));
        rows.into_iter().map(Function).collect()
    }

    /// Writes folded stacks, for FlameGraph, inferno and speedscope.
    ///
    /// # Errors
    /// If writing fails.
    pub fn write_folded(&self, out: impl Write) -> io::Result<()> {
        buffered(out, |out| folded::write(&self.chains(), out))
    }

    /// Writes a flame graph as SVG.
    ///
    /// # Errors
    /// If writing fails.
    pub fn write_flamegraph(&self, out: impl Write) -> io::Result<()> {
        let heading = flamegraph::Heading::of(self.profile, self.model);
        buffered(out, |out| flamegraph::write(&self.chains(), &heading, out))
    }

    fn chains(&self) -> Chains {
        self.profile.chains(self.model, View::default())
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("name", &self.name())
            .field("weight", &self.weight())
            .finish_non_exhaustive()
    }
}

/// One function's part in an [`Event`], with all its inlined copies.
#[derive(Clone, Debug)]
pub struct Function(Row);

impl Function {
    /// As for [`Frame::function`](super::Frame::function).
    pub fn name(&self) -> &str {
        &self.0.label.name
    }

    /// As for [`Frame::image`](super::Frame::image).
    pub fn image(&self) -> &str {
        &self.0.label.image
    }

    /// The weight taken in it.
    pub fn own(&self) -> u64 {
        self.0.own
    }

    /// The weight taken in it or in what it called. Recursion counts once.
    pub fn total(&self) -> u64 {
        self.0.total
    }
}
