//! Call chains of named things, from which every table, tree and flame graph is made.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{ALL_HIDDEN, CACHE_LINE, Group, Slice};
use crate::profile::{
    BinaryId, Bucket, Catalog, EventProfile, Frame, Holder, Inlining, Profile, Site, SiteId,
    StackId, Weight,
};

/// What samples are charged to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Functions.
    #[default]
    Function,
    /// Source lines.
    Line,
    /// Link-time addresses, with no names.
    Address,
    /// A symbol and an offset into it.
    Offset,
    /// Whole images.
    Image,
    /// Tasks. Those of one name count as one.
    Task,
    /// The variables, stacks, heap blocks and pages that were touched. In a call chain, each comes
    /// after the function that touched it.
    Data,
    /// The cache lines that were touched. A table has only those that several CPUs touched.
    CacheLine,
}

impl Detail {
    /// Whether samples are charged to what they touched, and not to code.
    pub(crate) fn is_of_data(self) -> bool {
        matches!(self, Self::Data | Self::CacheLine)
    }
}

/// How addresses are named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// What samples are charged to.
    pub detail: Detail,
    /// Which inlined functions are frames of their own.
    pub inlining: Inlining,
}

/// A function, line, address or image.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// Its name, safe to print.
    pub name: String,
    /// The name of its image.
    pub image: String,
    /// The other names of its code: aliases, and functions that were folded into it.
    pub aliases: Vec<String>,
    /// Whether it is `[missing frame]` or `[truncated]`, or names a group.
    pub is_marker: bool,
    /// Whether it was only ever seen inlined.
    pub inlined: bool,
    /// Whether it lies in the kernel.
    pub in_kernel: bool,
}

impl Label {
    pub(crate) fn new(catalog: &Catalog, name: String, binary: Option<BinaryId>) -> Self {
        Self {
            name,
            image: catalog.binary_name(binary).to_owned(),
            aliases: Vec::new(),
            is_marker: false,
            inlined: false,
            in_kernel: binary.is_some_and(|it| catalog[it].is_kernel),
        }
    }

    /// A label for something that is not code.
    pub(super) fn marker(name: &str) -> Self {
        Self {
            name: name.into(),
            image: String::new(),
            aliases: Vec::new(),
            is_marker: true,
            inlined: false,
            in_kernel: false,
        }
    }
}

/// One line of a flat profile.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// What it is about.
    pub label: Label,
    /// The samples taken in it.
    pub own: u64,
    /// The samples taken in it or in what it called. Recursion counts once.
    pub total: u64,
    /// How far those two shares may be off.
    pub margins: Margins,
}

impl Row {
    /// The row of something that calls nothing, and has `weight` out of `all`.
    pub(crate) fn flat(label: Label, weight: Weight, all: Weight) -> Self {
        Self {
            label,
            own: weight.samples,
            total: weight.samples,
            margins: Margins::of(weight, weight, all),
        }
    }
}

/// Margins of error of shares, from 0 to 1, at [`CONFIDENCE`](crate::profile::CONFIDENCE).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Margins {
    /// That of the samples in a function itself.
    pub own: f64,
    /// That of the samples in it and in what it called.
    pub total: f64,
}

impl Margins {
    pub(super) fn of(own: Weight, total: Weight, all: Weight) -> Self {
        let [own, total] = [own, total].map(|part| all.margin_of(part));
        Self { own, total }
    }
}

/// Distinct call chains and their samples.
#[derive(Clone, Debug, Default)]
pub struct Chains {
    pub(crate) labels: Vec<Label>,
    /// Indices into `labels`, outermost first, and a weight. Sorted by name.
    pub(crate) chains: Vec<(Vec<u32>, Weight)>,
    /// Whether each ends with the data that was touched.
    ends_with_data: bool,
}

/// What a sample's chain is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Charged<'a> {
    Stack(StackId),
    Task(&'a str),
    Data(StackId, Holder),
    /// With the task whose address it is, and that address.
    CacheLine(StackId, u32, u64),
}

impl<'a> Charged<'a> {
    fn of(slice: &Slice<'a>, bucket: &Bucket, detail: Detail) -> Self {
        let touch = || (slice.event.touch(bucket)).filter(|it| it.holder != Holder::Unknown);
        match detail {
            Detail::Task => Self::Task(slice.profile.task_name(bucket.task)),
            Detail::Data | Detail::CacheLine => match touch() {
                Some(it) if detail == Detail::CacheLine => {
                    let start = it.address - it.address % CACHE_LINE;
                    Self::CacheLine(bucket.stack, it.space(), start)
                }
                touch => Self::Data(bucket.stack, touch.map_or(Holder::Unknown, |it| it.holder)),
            },
            _ => Self::Stack(bucket.stack),
        }
    }
}

impl Chains {
    /// The samples in all chains.
    pub fn samples(&self) -> u64 {
        self.weight().samples
    }

    /// The same, with what margins of error need.
    pub fn weight(&self) -> Weight {
        self.chains.iter().map(|&(_, weight)| weight).sum()
    }

    /// Each chain, outermost caller first, with its samples.
    pub fn iter(&self) -> impl Iterator<Item = (impl Iterator<Item = &Label>, u64)> {
        self.weighed()
            .map(|(chain, weight)| (chain, weight.samples))
    }

    /// The same, with what margins of error need.
    pub fn weighed(&self) -> impl Iterator<Item = (impl Iterator<Item = &Label>, Weight)> {
        let label = |&index: &u32| &self.labels[index as usize];
        let chains = self.chains.iter();
        chains.map(move |(chain, weight)| (chain.iter().map(label), *weight))
    }

    /// All that the chains name.
    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// The flat profile, most samples first.
    pub fn rows(&self) -> Vec<Row> {
        let mut weights = vec![(Weight::default(), Weight::default()); self.labels.len()];
        let mut counted_in = vec![usize::MAX; weights.len()];
        for (number, &(ref chain, weight)) in self.chains.iter().enumerate() {
            for &label in chain {
                if std::mem::replace(&mut counted_in[label as usize], number) != number {
                    weights[label as usize].1 += weight;
                }
            }
            if let Some(&leaf) = chain.last() {
                weights[leaf as usize].0 += weight;
            }
        }
        let all = self.weight();
        let row = |(label, (own, total)): (&Label, (Weight, Weight))| Row {
            label: label.clone(),
            own: own.samples,
            total: total.samples,
            margins: Margins::of(own, total, all),
        };
        let mut rows: Vec<_> = self.labels.iter().zip(weights).map(row).collect();
        rows.retain(|row| !self.ends_with_data || row.own != 0);
        rows.sort_by_key(|row| Reverse((row.own, row.total)));
        rows
    }
}

impl Profile {
    /// The call chains of one of this profile's events.
    pub fn chains(&self, event: &EventProfile, view: View) -> Chains {
        self.chains_under(event, view, &[])
    }

    /// The same, with the names of each sample's groups as its outermost frames.
    pub fn chains_under(&self, event: &EventProfile, view: View, groups: &[Group]) -> Chains {
        let mut builder = Builder::new(self, view);
        for slice in self.slices(event, groups) {
            builder.add(&slice.names, &slice);
        }
        builder.finish()
    }
}

impl Slice<'_> {
    pub fn chains(&self, view: View) -> Chains {
        let mut builder = Builder::new(self.profile, view);
        builder.add(&[], self);
        builder.finish()
    }
}

struct Builder<'a> {
    profile: &'a Profile,
    view: View,
    labels: Vec<Label>,
    by_name: HashMap<(String, String), u32>,
    by_site: HashMap<SiteId, Vec<u32>>,
    chains: HashMap<Vec<u32>, Weight>,
}

impl<'a> Builder<'a> {
    fn new(profile: &'a Profile, view: View) -> Self {
        Self {
            profile,
            view,
            labels: Vec::new(),
            by_name: HashMap::default(),
            by_site: HashMap::default(),
            chains: HashMap::default(),
        }
    }

    fn add(&mut self, outer_names: &[String], slice: &Slice) {
        let mut stacks = HashMap::<Charged, Weight>::default();
        for bucket in &slice.buckets {
            let charged = Charged::of(slice, bucket, self.view.detail);
            *stacks.entry(charged).or_default() += bucket.amount();
        }
        let prefix = outer_names.iter().map(|it| self.intern(Label::marker(it)));
        let prefix: Vec<_> = prefix.collect();
        for (charged, weight) in stacks {
            let mut chain = prefix.clone();
            match charged {
                Charged::Stack(stack) => self.extend(&mut chain, stack),
                Charged::Task(name) => chain.push(self.intern(Label::marker(name))),
                Charged::Data(stack, holder) => {
                    self.extend(&mut chain, stack);
                    chain.push(self.intern(self.profile.holder_label(holder)));
                }
                Charged::CacheLine(stack, task, start) => {
                    self.extend(&mut chain, stack);
                    chain.push(self.intern(self.profile.line_label(task, start)));
                }
            }
            if chain.len() == prefix.len() {
                chain.push(self.intern(Label::marker(ALL_HIDDEN)));
            }
            if self.view.detail == Detail::Image {
                chain.dedup();
            }
            *self.chains.entry(chain).or_default() += weight;
        }
    }

    fn extend(&mut self, chain: &mut Vec<u32>, stack: StackId) {
        let catalog = &*self.profile.catalog;
        for &site in &catalog[stack].sites {
            if !self.by_site.contains_key(&site) {
                let labels = labels_of(catalog, &catalog[site], self.view);
                let labels = labels.into_iter().map(|it| self.intern(it)).collect();
                self.by_site.insert(site, labels);
            }
            chain.extend(&self.by_site[&site]);
        }
    }

    fn intern(&mut self, label: Label) -> u32 {
        let key = (label.name.clone(), label.image.clone());
        let inlined = label.inlined;
        let index = *self.by_name.entry(key).or_insert_with(|| {
            self.labels.push(label);
            self.labels.len() as u32 - 1
        });
        self.labels[index as usize].inlined &= inlined;
        index
    }

    /// Numbers the labels in order of name, so that no output depends on the order of arrival.
    fn finish(self) -> Chains {
        let mut sorted: Vec<_> = self.labels.into_iter().zip(0..).collect();
        sorted.sort_by(|(a, _), (b, _)| (&a.name, &a.image).cmp(&(&b.name, &b.image)));
        let mut renumbered = vec![0; sorted.len()];
        for (&(_, old), new) in sorted.iter().zip(0..) {
            renumbered[old] = new;
        }
        let mut chains: Vec<_> = self.chains.into_iter().collect();
        for label in chains.iter_mut().flat_map(|(chain, _)| chain) {
            *label = renumbered[*label as usize];
        }
        chains.sort_unstable();
        let labels = sorted.into_iter().map(|(label, _)| label).collect();
        Chains {
            labels,
            chains,
            ends_with_data: self.view.detail.is_of_data(),
        }
    }
}

pub(crate) fn labels_of(catalog: &Catalog, site: &Site, view: View) -> Vec<Label> {
    let label = |name: String, inlined| Label {
        is_marker: site.kind.marker().is_some(),
        inlined,
        ..Label::new(catalog, name, site.binary)
    };
    let function = |frame: &Frame| catalog[frame.function].name.to_string();
    let each_frame = |name: &dyn Fn(&Frame) -> String| {
        let inlining = match (view.detail, view.inlining) {
            (Detail::Line, Inlining::Substantial) => Inlining::All,
            (_, inlining) => inlining,
        };
        let frames = site.shown_frames(inlining).iter().enumerate();
        frames
            .filter(|(_, it)| !catalog[it.function].is_hidden)
            .map(|(depth, it)| Label {
                aliases: catalog[it.function].aliases.clone(),
                ..label(name(it), depth > 0)
            })
            .collect()
    };
    let whole = match view.detail {
        Detail::Function | Detail::Task | Detail::Data | Detail::CacheLine => {
            return each_frame(&function);
        }
        Detail::Line => {
            return each_frame(&|frame| match (&frame.file, frame.line) {
                (Some(file), Some(line)) => {
                    format!("{}:{line} {}", short_path(file), function(frame))
                }
                _ => function(frame),
            });
        }
        _ if catalog.visible_frames(site, view.inlining).next().is_none() => return Vec::new(),
        _ if site.kind.marker().is_some() => function(&site.frames[0]),
        Detail::Image => catalog.binary_name(site.binary).to_owned(),
        Detail::Address => format!("{:#x}", site.address.0),
        Detail::Offset => match catalog.symbol(site) {
            Some(symbol) => {
                let offset = site.address.0.wrapping_sub(symbol.addresses.start);
                format!("{}+{offset:#x}", function(&site.frames[0]))
            }
            None => format!("{:#x}", site.address.0),
        },
    };
    vec![label(whole, false)]
}

/// A file with its folder, since half of all Rust files are called `mod.rs` or `lib.rs`.
pub(crate) fn short_path(path: &str) -> &str {
    let cut = path.rmatch_indices('/').nth(1);
    cut.map_or(path, |(at, _)| &path[at + 1..])
}
