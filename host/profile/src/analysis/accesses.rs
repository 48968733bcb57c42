//! Sums of sampled loads and stores.

use std::cmp::Reverse;

use barepmc_wire::DataSource;
use foldhash::HashMap;

use super::Inlining;
use crate::{
    profile::{Bucket, EventProfile, Holder, Profile, StackId, Touch, Weight},
    text::is_called,
};

/// A bucket and its load or store.
#[derive(Clone, Copy)]
pub(crate) struct Sampled<'a> {
    pub bucket: &'a Bucket,
    pub touch: &'a Touch,
}

/// Some samples, and what is known of their accesses.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Accesses {
    pub weight: Weight,
    /// An instruction that both reads and writes counts in each.
    pub loads: u64,
    pub stores: u64,
    /// The samples that have a latency, and the sum of those latencies.
    timed: u64,
    cycles: f64,
    /// By the number of each [`DataSource`].
    sources: [u64; DataSource::ALL.len()],
}

impl Accesses {
    pub fn of(samples: &[Sampled]) -> Self {
        let mut sum = Self::default();
        sum.add(samples);
        sum
    }

    pub fn add(&mut self, samples: &[Sampled]) {
        for Sampled { bucket, touch } in samples {
            let when = |condition| if condition { bucket.weight } else { 0 };
            let access = touch.access;
            self.weight += bucket.amount();
            self.loads += when(access.is_load);
            self.stores += when(access.is_store);
            self.timed += when(access.latency != 0);
            self.cycles += bucket.weight as f64 * f64::from(access.latency);
            self.sources[access.source as usize] += bucket.weight;
        }
    }

    pub fn samples(&self) -> u64 {
        self.weight.samples
    }

    /// The mean cycles of those whose latency is known.
    pub fn latency(&self) -> Option<f64> {
        (self.timed != 0).then(|| self.cycles / self.timed as f64)
    }

    pub fn served_by(&self, source: DataSource) -> u64 {
        self.sources[source as usize]
    }

    /// The sources that served any, the commonest first.
    pub fn sources(&self) -> Vec<(DataSource, u64)> {
        let all = DataSource::ALL.into_iter().zip(self.sources);
        let mut sources = Vec::from_iter(all.filter(|it| it.1 != 0));
        sources.sort_by_key(|it| Reverse(it.1));
        sources
    }
}

/// The accesses to one field or element, or those of one function.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub name: String,
    pub accesses: Accesses,
}

/// Puts the most samples first, and keeps at most `limit`.
pub(super) fn keep_hottest(all: &mut Vec<Named>, limit: usize) {
    all.sort_by(|a, b| (b.accesses.samples(), &a.name).cmp(&(a.accesses.samples(), &b.name)));
    all.truncate(limit);
}

/// The keyword for a source in JSON.
pub(crate) fn source_keyword(source: DataSource) -> &'static str {
    match source {
        DataSource::L1 => "l1",
        DataSource::FillBuffer => "pending_miss",
        DataSource::L2 => "l2",
        DataSource::L3 => "l3",
        DataSource::OtherCore => "other_core",
        DataSource::OtherCoreModified => "other_core_modified",
        DataSource::Dram => "memory",
        DataSource::RemoteDram => "remote_memory",
        DataSource::Uncached => "uncached",
        DataSource::BeyondL1 => "beyond_l1",
        _ => "unknown",
    }
}

impl Profile {
    /// `buckets` with their accesses.
    pub(crate) fn sampled<'a>(
        &self,
        event: &'a EventProfile,
        buckets: &[&'a Bucket],
    ) -> Vec<Sampled<'a>> {
        let sampled = buckets.iter().map(|&bucket| Sampled {
            bucket,
            touch: event.touch(bucket).unwrap_or(&Touch::UNKNOWN),
        });
        sampled.collect()
    }

    /// Tells whether a sample's data, its element or its field is called `name`, or a function in
    /// its chain is.
    pub(super) fn concerns<'a>(&'a self, name: &'a str) -> impl FnMut(&Sampled) -> bool + 'a {
        let catalog = &*self.catalog;
        let mut stacks = HashMap::<StackId, bool>::default();
        let mut holders = HashMap::<Holder, bool>::default();
        let calls_it = move |&stack: &StackId| {
            let frames = (catalog[stack].sites.iter()).flat_map(|&it| &catalog[it].frames);
            let functions = frames.map(|it| &catalog[it.function]);
            let mut names =
                functions.flat_map(|it| it.aliases.iter().map(|it| &**it).chain([&*it.name]));
            names.any(|full| is_called(full, name))
        };
        let is_it = move |&holder: &Holder| {
            let label = self.holder_label(holder).name;
            // `[stack of init (task 1)]` answers to `stack`, and a task's copy to its variable's name.
            let plain = label.trim_matches(['[', ']']);
            let without_task = plain.split(" of ").next().unwrap_or(plain);
            let mut names = [&*label, plain, without_task].into_iter();
            names.any(|full| is_called(full, name))
        };
        let may_be_part = name.contains(['[', '.', '+']);
        let is_its_part = move |touch: &Touch| {
            let spot = self.spot(touch);
            let mut names = spot.field.into_iter().chain([spot.name]);
            names.any(|full| is_called(&full, name))
        };
        move |sampled| {
            *(stacks.entry(sampled.bucket.stack)).or_insert_with_key(calls_it)
                || *(holders.entry(sampled.touch.holder)).or_insert_with_key(is_it)
                || may_be_part && is_its_part(sampled.touch)
        }
    }

    /// The functions that made `samples`, the hottest first.
    pub(super) fn functions_of(
        &self,
        samples: &[Sampled],
        inlining: Inlining,
        limit: usize,
    ) -> Vec<Named> {
        let mut functions = HashMap::<&str, Accesses>::default();
        for sampled in samples {
            let name = self.catalog.acting_function(sampled.bucket.stack, inlining);
            functions.entry(name).or_default().add(&[*sampled]);
        }
        let functions = functions.into_iter().map(|(name, accesses)| Named {
            name: name.to_owned(),
            accesses,
        });
        let mut functions = functions.collect();
        keep_hottest(&mut functions, limit);
        functions
    }
}
