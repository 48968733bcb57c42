//! The variables, stacks and pages that samples touched.

use std::{cmp::Reverse, ops::Range};

use foldhash::HashMap;

use super::{
    Accesses, Inlining, Label, Named,
    accesses::{Sampled, keep_hottest},
};
use crate::profile::{Bucket, EventProfile, Holder, Profile, Weight};

/// Samples by what held their data. There may be a row for each of a million pages, so a row is
/// worked out only when it is asked for.
pub(crate) struct DataTable<'a> {
    profile: &'a Profile,
    /// In order of holder and offset.
    samples: Vec<Sampled<'a>>,
    /// Each holder's samples and their weight, the heaviest first.
    rows: Vec<(Range<usize>, Weight)>,
}

/// One variable, stack or page.
pub(crate) struct DataRow {
    pub holder: Holder,
    pub label: Label,
    pub accesses: Accesses,
}

/// The hottest parts of a [`DataRow`].
pub(crate) struct Parts {
    /// Each summed over the elements of any arrays.
    pub fields: Vec<Named>,
    pub elements: Vec<Named>,
    pub functions: Vec<Named>,
}

impl Profile {
    /// The data of some of `event`'s buckets. With a `name`, only data that is called so, or that a
    /// function of that name or its callees touched.
    pub(crate) fn data_table<'a>(
        &'a self,
        event: &'a EventProfile,
        buckets: &[&'a Bucket],
        name: Option<&str>,
    ) -> DataTable<'a> {
        let mut samples = self.sampled(event, buckets);
        if let Some(name) = name {
            samples.retain(self.concerns(name));
        }
        samples.sort_unstable_by_key(|it| (it.touch.holder, it.touch.offset));
        let (mut rows, mut start) = (Vec::new(), 0);
        for run in samples.chunk_by(|a, b| a.touch.holder == b.touch.holder) {
            let weight: Weight = run.iter().map(|it| it.bucket.amount()).sum();
            rows.push((start..start + run.len(), weight));
            start += run.len();
        }
        rows.sort_by_key(|(_, weight)| Reverse(weight.samples));
        DataTable {
            profile: self,
            samples,
            rows,
        }
    }
}

impl DataTable<'_> {
    /// The samples of each row, the most first.
    pub fn samples(&self) -> impl Iterator<Item = u64> {
        self.rows.iter().map(|(_, weight)| weight.samples)
    }

    fn samples_of(&self, row: usize) -> &[Sampled<'_>] {
        &self.samples[self.rows[row].0.clone()]
    }

    pub fn row(&self, row: usize) -> DataRow {
        let samples = self.samples_of(row);
        let holder = samples[0].touch.holder;
        DataRow {
            holder,
            label: self.profile.holder_label(holder),
            accesses: Accesses::of(samples),
        }
    }

    /// The names and samples of at most `limit` rows that have an address. A row whose samples all
    /// lie in one element or field is named after that.
    pub fn hottest(&self, limit: usize) -> Vec<(String, u64)> {
        let rows = (0..self.rows.len()).map(|number| (number, self.row(number)));
        let rows = rows.filter(|(_, row)| row.holder != Holder::Unknown);
        let named = rows.take(limit).map(|(number, row)| {
            let (samples, parts) = (
                row.accesses.samples(),
                self.parts(number, Inlining::None, 1),
            );
            let mut parts = parts.elements.into_iter().chain(parts.fields);
            let whole = parts.find(|it| it.accesses.samples() == samples);
            (whole.map_or(row.label.name, |it| it.name), samples)
        });
        named.collect()
    }

    /// At most `limit` parts of each kind.
    pub fn parts(&self, row: usize, inlining: Inlining, limit: usize) -> Parts {
        let samples = self.samples_of(row);
        let mut fields = HashMap::<String, Accesses>::default();
        let mut elements = Vec::<Named>::new();
        for run in samples.chunk_by(|a, b| a.touch.offset == b.touch.offset) {
            let spot = self.profile.spot(run[0].touch);
            if let Some(field) = spot.field {
                fields.entry(field).or_default().add(run);
            }
            match elements.last_mut() {
                _ if !spot.is_element => {}
                Some(last) if last.name == spot.name => last.accesses.add(run),
                _ => {
                    // An element's samples lie together, so those before this one are complete.
                    if elements.len() > 8 * limit {
                        keep_hottest(&mut elements, limit);
                    }
                    elements.push(Named {
                        name: spot.name,
                        accesses: Accesses::of(run),
                    });
                }
            }
        }
        let fields = fields.into_iter();
        let mut fields = Vec::from_iter(fields.map(|(name, accesses)| Named { name, accesses }));
        keep_hottest(&mut fields, limit);
        keep_hottest(&mut elements, limit);
        Parts {
            fields,
            elements,
            functions: self.profile.functions_of(samples, inlining, limit),
        }
    }
}
