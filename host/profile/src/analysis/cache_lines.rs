//! The cache lines that several CPUs touch, and whether they share data or only the line.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use barepmc_wire::DataSource;

use super::{Accesses, CACHE_LINE, Inlining, Label, Named, accesses::Sampled};
use crate::{
    profile::{Bucket, EventProfile, Holder, Profile},
    text::percent,
};

/// The percentage of a line's samples that must agree on how it is shared.
const CLEAR_MAJORITY: f64 = 90.0;
/// The most functions that are listed for a field.
const FUNCTIONS: usize = 10;

/// Why a line moves between CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// They use different fields, which padding would part.
    False,
    /// They use the same fields.
    True,
    /// Some of each.
    Mixed,
    /// Another core modifies it, but was not sampled doing so.
    Unknown,
    /// No sample shows that it is written, so each CPU may keep a copy.
    None,
}

impl Sharing {
    pub fn name(self) -> &'static str {
        match self {
            Self::False => "false",
            Self::True => "true",
            Self::Mixed => "mixed",
            Self::Unknown => "unknown",
            Self::None => "none",
        }
    }
}

/// One field of a line, and those who touched it.
pub(crate) struct Side {
    pub name: String,
    /// The first byte of the line that was touched in it.
    pub offset: u64,
    pub cpus: BTreeSet<u16>,
    pub accesses: Accesses,
    pub functions: Vec<Named>,
}

/// A line that several CPUs touched.
pub(crate) struct CacheLine {
    /// At run time.
    pub address: u64,
    /// Its name is that of the line, with those of the variables in it.
    pub label: Label,
    pub cpus: BTreeSet<u16>,
    pub accesses: Accesses,
    pub contended: u64,
    pub sharing: Sharing,
    /// In order of offset.
    pub sides: Vec<Side>,
}

/// The lines that several CPUs touched. A row is worked out only when it is asked for.
pub(crate) struct CacheLines<'a> {
    profile: &'a Profile,
    /// The most contended first.
    lines: Vec<Shared<'a>>,
}

struct Shared<'a> {
    /// In order of address.
    samples: Vec<Sampled<'a>>,
    weight: u64,
    contended: u64,
}

fn line_of(sampled: &Sampled) -> (u32, u64) {
    let address = sampled.touch.address;
    (sampled.touch.space(), address - address % CACHE_LINE)
}

fn cpus_of<'a>(samples: impl IntoIterator<Item = &'a Sampled<'a>>) -> BTreeSet<u16> {
    samples.into_iter().map(|it| it.bucket.cpu).collect()
}

impl<'a> Shared<'a> {
    /// `None` if nothing shows that a second CPU touched the line of `samples`.
    fn of(samples: &[Sampled<'a>]) -> Option<Self> {
        let accesses = Accesses::of(samples);
        let modified = accesses.served_by(DataSource::OtherCoreModified);
        let is_one_cpu = (samples.iter()).all(|it| it.bucket.cpu == samples[0].bucket.cpu);
        if is_one_cpu && modified == 0 {
            return None;
        }
        let mut by_cpu = BTreeMap::<u16, u64>::new();
        for Sampled { bucket, .. } in samples {
            *by_cpu.entry(bucket.cpu).or_default() += bucket.weight;
        }
        // However often one CPU writes, the line leaves it and returns only when another touches it.
        let visits = accesses.samples() - by_cpu.into_values().max().unwrap_or(0);
        Some(Self {
            samples: samples.to_vec(),
            weight: accesses.samples(),
            contended: modified.max(accesses.stores.min(visits.saturating_mul(2))),
        })
    }
}

impl Profile {
    /// The shared lines of some of `event`'s buckets. With a `name`, only those that hold data of
    /// that name, or that a function of that name touched, but each with all its sides.
    pub(crate) fn cache_lines<'a>(
        &'a self,
        event: &'a EventProfile,
        buckets: &[&'a Bucket],
        name: Option<&str>,
    ) -> CacheLines<'a> {
        let mut samples = self.sampled(event, buckets);
        samples.retain(|it| it.touch.holder != Holder::Unknown);
        samples.sort_unstable_by_key(|it| (it.touch.space(), it.touch.address, it.touch.holder));
        let lines = samples.chunk_by(|a, b| line_of(a) == line_of(b));
        let mut lines = Vec::from_iter(lines.filter_map(Shared::of));
        if let Some(name) = name {
            let mut concerns = self.concerns(name);
            lines.retain(|line| line.samples.iter().any(&mut concerns));
        }
        lines.sort_by_key(|line| Reverse((line.contended, line.weight)));
        CacheLines {
            profile: self,
            lines,
        }
    }
}

impl CacheLines<'_> {
    /// The samples of each line, in the order of the rows.
    pub fn samples(&self) -> impl Iterator<Item = u64> {
        self.lines.iter().map(|line| line.weight)
    }

    pub fn row(&self, row: usize, inlining: Inlining) -> CacheLine {
        let (profile, line) = (self.profile, &self.lines[row]);
        let (task, address) = line_of(&line.samples[0]);
        let mut fields = BTreeMap::<(u64, String), Vec<Sampled>>::new();
        let mut holders = Vec::new();
        let is_alike = |a: &Sampled, b: &Sampled| {
            (a.touch.address, a.touch.holder) == (b.touch.address, b.touch.holder)
        };
        for run in line.samples.chunk_by(is_alike) {
            let (spot, holder) = (profile.spot(run[0].touch), run[0].touch.holder);
            let field = fields.entry((spot.start, spot.name));
            field.or_default().extend(run);
            if !holders.contains(&holder) && !matches!(holder, Holder::Page { .. }) {
                holders.push(holder);
            }
        }
        let mut label = profile.line_label(task, address);
        let mut separator = " ";
        for holder in holders.into_iter().map(|it| profile.holder_label(it)) {
            label.name = format!("{}{separator}{}", label.name, holder.name);
            (label.image, separator) = (holder.image, ", ");
        }
        let (cpus, accesses) = (cpus_of(&line.samples), Accesses::of(&line.samples));
        let sharing = match (line.contended, cpus.len()) {
            (0, _) => Sharing::None,
            (_, 1) => Sharing::Unknown,
            _ => judge(fields.values(), &accesses),
        };
        let sides = fields.into_iter().map(|((_, name), samples)| Side {
            name,
            offset: samples[0].touch.address - address,
            cpus: cpus_of(&samples),
            accesses: Accesses::of(&samples),
            functions: profile.functions_of(&samples, inlining, FUNCTIONS),
        });
        CacheLine {
            address,
            label,
            cpus,
            accesses,
            contended: line.contended,
            sharing,
            sides: sides.collect(),
        }
    }
}

/// A field is truly shared if it is written, and several CPUs touch it. Where only loads were
/// sampled, any field may be the one that is written.
fn judge<'a>(fields: impl Iterator<Item = &'a Vec<Sampled<'a>>>, line: &Accesses) -> Sharing {
    let is_truly_shared = |field: &&Vec<Sampled>| {
        let is_written = line.stores == 0 || field.iter().any(|it| it.touch.access.is_store);
        is_written && cpus_of(field.iter()).len() > 1
    };
    let truly_shared = fields.filter(is_truly_shared).flatten();
    let share = percent(
        truly_shared.map(|it| it.bucket.weight).sum(),
        line.samples(),
    );
    if share >= CLEAR_MAJORITY {
        Sharing::True
    } else if share <= 100.0 - CLEAR_MAJORITY {
        Sharing::False
    } else {
        Sharing::Mixed
    }
}
