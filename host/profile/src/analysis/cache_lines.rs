//! The cache lines that several CPUs touch, and whether they share data or only the line.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use barepmc_wire::DataSource;

use super::{Accesses, CACHE_LINE, Inlining, Label, Named, accesses::Sampled};
use crate::{
    profile::{Bucket, EventProfile, Holder, Profile, Weight},
    text::percent,
};

/// The percentage of a line's samples that must agree on how it is shared.
const CLEAR_MAJORITY: f64 = 90.0;
/// With fewer samples than this, two CPUs that use the same fields may by chance be seen on different ones.
const FEWEST_FOR_FALSE: f64 = 10.0;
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
    /// It does move, but the samples do not show who writes what.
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
    /// Whether these samples are of code that writes it, though they may all be loads.
    pub is_written: bool,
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
    /// The samples of the other events, in order of line.
    others: Vec<Sampled<'a>>,
}

/// What the samples of all events show of one field.
#[derive(Default)]
struct Usage {
    cpus: BTreeSet<u16>,
    is_written: bool,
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
        let other_events = self.events.iter().filter(|it| !std::ptr::eq(*it, event));
        let mut others = Vec::from_iter(other_events.flat_map(|event| {
            let sampled = |bucket| (event.touch(bucket)).map(|touch| Sampled { bucket, touch });
            event.buckets.iter().filter_map(sampled)
        }));
        others.sort_unstable_by_key(line_of);
        CacheLines {
            profile: self,
            lines,
            others,
        }
    }

    fn is_write(&self, sampled: &Sampled) -> bool {
        let access = sampled.touch.access;
        access.is_store || access.is_locked || self.is_update(sampled.bucket)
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
        let usages = self.usages(line);
        let samples = fields.iter();
        let samples = samples.map(|((start, _), it)| (*start, Accesses::of(it).samples()));
        let sharing = match line.contended {
            0 => Sharing::None,
            _ => judge(samples, &usages, accesses.weight),
        };
        let sides = fields.into_iter().map(|((_, name), samples)| Side {
            name,
            offset: samples[0].touch.address - address,
            cpus: cpus_of(&samples),
            accesses: Accesses::of(&samples),
            is_written: samples.iter().any(|it| profile.is_write(it)),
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

    /// How each field of `line` is used, by its address. One event may see only the reads, and
    /// another only the writes.
    fn usages(&self, line: &Shared) -> BTreeMap<u64, Usage> {
        let key = line_of(&line.samples[0]);
        let others = &self.others[self.others.partition_point(|it| line_of(it) < key)..];
        let others = others.iter().take_while(|it| line_of(it) == key);
        let (mut usages, mut starts) = (BTreeMap::<u64, Usage>::new(), BTreeMap::new());
        for sampled in line.samples.iter().chain(others) {
            let start = starts.entry((sampled.touch.address, sampled.touch.holder));
            let start = start.or_insert_with(|| self.profile.spot(sampled.touch).start);
            let usage = usages.entry(*start).or_default();
            usage.cpus.insert(sampled.bucket.cpu);
            usage.is_written = usage.is_written || self.profile.is_write(sampled);
        }
        usages
    }
}

/// Judges a contended line with `all` samples, given the address and the samples of its `fields`. A
/// field is truly shared if it is written, and several CPUs touch it.
fn judge(
    fields: impl Iterator<Item = (u64, u64)>,
    usages: &BTreeMap<u64, Usage>,
    all: Weight,
) -> Sharing {
    let cpus = BTreeSet::from_iter(usages.values().flat_map(|it| &it.cpus));
    // A miss falls on the field that a CPU reads first, which need not be one that any CPU writes.
    if cpus.len() == 1 || !usages.values().any(|it| it.is_written) {
        return Sharing::Unknown;
    }
    let is_truly_shared = |usage: &Usage| usage.is_written && usage.cpus.len() > 1;
    let truly_shared = fields.filter(|(start, _)| is_truly_shared(&usages[start]));
    let share = percent(truly_shared.map(|it| it.1).sum(), all.samples);
    if share >= CLEAR_MAJORITY {
        Sharing::True
    } else if !all.is_exact() && all.effective_samples() < FEWEST_FOR_FALSE {
        Sharing::Unknown
    } else if share <= 100.0 - CLEAR_MAJORITY {
        Sharing::False
    } else {
        Sharing::Mixed
    }
}
