//! The branches that samples' records hold, summed by source and target.

use std::cmp::Reverse;

use barepmc_wire::Prediction;
use foldhash::HashMap;

use super::{ALL_HIDDEN, Inlining, Label};
use crate::{
    profile::{BranchKind, Bucket, EventProfile, Profile, SiteId, Weight},
    text::is_called,
};

/// A branch's source or target.
#[derive(Clone, Debug)]
pub(crate) struct End {
    /// As the ELF file has it.
    pub address: u64,
    pub function: Label,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// How often a branch was in samples' records. A record counts as often as its sample weighs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outcomes {
    pub taken: u64,
    /// The times for which the processor said whether it had foreseen the branch.
    pub judged: u64,
    pub mispredicted: u64,
}

impl Outcomes {
    fn add(&mut self, prediction: Prediction, weight: u64) {
        let when = |condition| if condition { weight } else { 0 };
        self.taken += weight;
        self.judged += when(prediction != Prediction::Unknown);
        self.mispredicted += when(prediction == Prediction::Wrong);
    }
}

/// One source and target.
#[derive(Clone, Debug)]
pub(crate) struct Jump {
    pub from: End,
    pub to: End,
    pub kind: BranchKind,
    pub outcomes: Outcomes,
}

pub(crate) struct Jumps {
    /// The most taken first.
    pub rows: Vec<Jump>,
    /// Those of all branches, whatever the rows leave out.
    pub all: Outcomes,
    /// The samples that have branches.
    pub weight: Weight,
}

impl Jumps {
    /// The margin of a jump's share of all branches. The branches of one sample follow from each
    /// other, so together they count as one observation.
    pub fn margin_of(&self, jump: &Jump) -> f64 {
        let share = jump.outcomes.taken as f64 / self.all.taken.max(1) as f64;
        self.weight.margin_of_share(share)
    }
}

impl Profile {
    /// The branches of some of `event`'s buckets. With a `name`, only those that leave or reach a
    /// function that is called so.
    pub(crate) fn jumps(
        &self,
        event: &EventProfile,
        buckets: &[&Bucket],
        inlining: Inlining,
        name: Option<&str>,
    ) -> Jumps {
        let catalog = &*self.catalog;
        let (mut all, mut weight) = (Outcomes::default(), Weight::default());
        let mut sums = HashMap::<_, (_, Outcomes)>::default();
        for bucket in buckets {
            let branches = self.branches_of(event, bucket);
            if branches.len() != 0 {
                weight += bucket.amount();
            }
            for branch in branches {
                // A program's jump is one, wherever the program was loaded.
                let ends = [branch.from, branch.to];
                let key = ends.map(|it| (catalog[it].binary, catalog[it].address));
                let sum = sums.entry((key, branch.kind));
                let (_, outcomes) = sum.or_insert((ends, Outcomes::default()));
                outcomes.add(branch.prediction, bucket.weight);
                all.add(branch.prediction, bucket.weight);
            }
        }
        let is_wanted = |ends: &[SiteId; 2]| {
            let frames = ends.iter().flat_map(|&it| &catalog[it].frames);
            let functions = frames.map(|it| &catalog[it.function]);
            let mut names =
                functions.flat_map(|it| it.aliases.iter().map(|it| &**it).chain([&*it.name]));
            name.is_none_or(|name| names.any(|full| is_called(full, name)))
        };
        let mut sums = Vec::from_iter(sums.into_iter().filter(|(_, (ends, _))| is_wanted(ends)));
        sums.sort_unstable_by_key(|&(key, (_, outcomes))| (Reverse(outcomes.taken), key));
        let rows = sums.into_iter().map(|((_, kind), (ends, outcomes))| {
            let [from, to] = ends.map(|it| self.end(it, inlining));
            Jump {
                from,
                to,
                kind,
                outcomes,
            }
        });
        Jumps {
            rows: rows.collect(),
            all,
            weight,
        }
    }

    fn end(&self, site: SiteId, inlining: Inlining) -> End {
        let (catalog, site) = (&*self.catalog, &self.catalog[site]);
        let frame = catalog.acting_frame(site, inlining);
        let name = frame.map_or(ALL_HIDDEN, |it| &catalog[it.function].name);
        End {
            address: site.address.0,
            function: Label::new(catalog, name.to_owned(), site.binary),
            file: frame.and_then(|it| it.file.as_deref()).map(Into::into),
            line: frame.and_then(|it| it.line),
        }
    }
}
