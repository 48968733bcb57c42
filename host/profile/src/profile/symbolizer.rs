//! Gives a recording's stacks their callers and names, each distinct one once.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use barepmc_wire::{Hello, Image, NodeKind, Source, WalkEnd};
use foldhash::HashMap;

use super::{
    BinaryId, Branch, BranchesId, Flaws, Place, SiteKind, Stack, StackId, SymbolError,
    SymbolOptions,
    callers::{Space, Walk},
    cause::{self, Step},
    copied::Copied,
    evidence::{Extent, RunningImage, RunningKernel, load_offset},
    flow::Outlines,
    locate::{Found, Locator, Programs},
    notes::{Remembered, remembered},
    tables::Tables,
};
use crate::{
    recording::{self, Excerpt, Node, Recording, Sample, is_detail},
    unwind::Unwinder,
};

/// Makes [`Profile`](crate::profile::Profile)s of one recording, and remembers its lookups, so that asking
/// again as the recording grows is cheap. It follows a live capture from stream to stream; use
/// another for another file.
pub struct Symbolizer {
    pub(super) locator: Locator,
    pub(super) tables: Tables,
    /// What the tables were built from.
    basis: Option<Basis>,
    pub(super) kernel: Place,
    /// The place of each of the recording's images.
    pub(super) images: Vec<Place>,
    binaries: HashMap<(String, Vec<u8>), Namesakes>,
    /// When each image was loaded, sorted.
    load_times: Vec<u64>,
    known_tasks: usize,
    unwinder: Unwinder,
    outlines: Outlines,
    /// By stack, task, and the number of images loaded by then.
    resolved: HashMap<(recording::StackId, u32, usize), Resolved>,
}

/// A call chain, and any last branches.
type Resolved = (StackId, Option<BranchesId>);

#[derive(PartialEq)]
struct Basis {
    stream: u32,
    hello: Option<Hello>,
    is_outside: bool,
    is_precise: bool,
    kernel: Option<Image>,
    remembered: Vec<Remembered>,
    /// The logarithm of each image's number of excerpts. Files are judged afresh as those double.
    evidence: BTreeMap<Option<usize>, u32>,
}

/// The binaries of the images that have one name and build id. Nearly always there is only `rest`.
#[derive(Default)]
struct Namesakes {
    by_extent: HashMap<Extent, BinaryId>,
    rest: Option<BinaryId>,
}

/// The excerpts of each of a recording's images, and of the kernel under `None`.
type Excerpts = BTreeMap<Option<usize>, Vec<Excerpt>>;

impl Symbolizer {
    /// Opens the files that `options` names.
    ///
    /// # Errors
    /// If one is not a readable x86 ELF file, or a search root is not a folder.
    pub fn new(options: SymbolOptions) -> Result<Self, SymbolError> {
        Ok(Self {
            locator: Locator::new(options)?,
            tables: Tables::default(),
            basis: None,
            kernel: Place::NOWHERE,
            images: Vec::new(),
            binaries: HashMap::default(),
            load_times: Vec::new(),
            known_tasks: 0,
            unwinder: Unwinder::default(),
            outlines: Outlines::default(),
            resolved: HashMap::default(),
        })
    }

    /// The files that were found for the programs and modules of `recording`, but for any that are
    /// known not to be what ran.
    ///
    /// # Errors
    /// If one is not the one that ran, and that was not allowed.
    pub fn files_of_images(&mut self, recording: &Recording) -> Result<Vec<PathBuf>, SymbolError> {
        self.catch_up(recording)?;
        let binaries = self.tables.catalog.binaries.iter();
        let binaries = binaries.filter(|it| !it.is_kernel && !it.is_contradicted);
        Ok(binaries
            .filter_map(|it| Some(it.elf.as_ref()?.path().to_owned()))
            .collect())
    }

    /// Finds the files of whatever `recording` has described since the last call.
    pub(super) fn catch_up(&mut self, recording: &Recording) -> Result<(), SymbolError> {
        let mut excerpts = Excerpts::new();
        for (image, excerpt) in recording.excerpts() {
            excerpts.entry(image).or_default().push(excerpt);
        }
        let basis = Basis {
            evidence: excerpts
                .iter()
                .map(|(&image, all)| (image, all.len().ilog2()))
                .collect(),
            stream: recording.stream(),
            hello: recording.hello().copied(),
            is_outside: recording.source().is_some_and(Source::is_outside),
            is_precise: recording.source() == Some(Source::EmulatedOutside),
            kernel: recording.kernel_image().cloned(),
            remembered: remembered(recording.notes()),
        };
        if self.basis.as_ref() != Some(&basis) || recording.images().len() < self.images.len() {
            let of_kernel = excerpts.remove(&None).unwrap_or_default();
            self.start_over(&basis, of_kernel, recording.images().is_empty())?;
        }
        let new_images = &recording.images()[self.images.len()..];
        let tasks = recording.tasks().count();
        // A task's parent lends it images, so a new task can change a lookup too.
        if !new_images.is_empty() || (tasks != self.known_tasks && !self.images.is_empty()) {
            self.resolved.clear();
        }
        self.known_tasks = tasks;
        for image in new_images {
            let place = self.place_of(image, recording, &excerpts, &basis.remembered)?;
            self.images.push(place);
            let shift = barepmc_wire::Sample::TIME_SHIFT;
            self.load_times.push(image.loaded >> shift << shift);
        }
        self.load_times.sort_unstable();
        self.basis = Some(basis);
        Ok(())
    }

    fn start_over(
        &mut self,
        basis: &Basis,
        excerpts: Vec<Excerpt>,
        alone: bool,
    ) -> Result<(), SymbolError> {
        let image = basis.kernel.as_ref();
        let (found, load_offset) = match &basis.hello {
            Some(hello) => {
                let ran = RunningKernel {
                    hello,
                    is_outside: basis.is_outside,
                    image,
                    excerpts,
                };
                let found = self.locator.kernel(&ran, &basis.remembered, alone)?;
                let offset = found.elf.as_ref().map_or(0, |elf| ran.load_offset(elf));
                (found, offset)
            }
            None => {
                let why = "the kernel's description never arrived, so its load address is unknown";
                (Found::nothing(why.to_owned()), 0)
            }
        };
        let file = found.elf.as_ref().map(|elf| elf.path());
        let file = file
            .and_then(Path::file_name)
            .map(|it| it.to_string_lossy());
        let described = image.map(|it| it.name.as_str()).filter(|it| !it.is_empty());
        let name = file.as_deref().or(described).unwrap_or("kernel").to_owned();

        self.tables = Tables::default();
        self.tables.is_precise = basis.is_precise;
        self.outlines = Outlines::default();
        self.images.clear();
        self.binaries.clear();
        self.load_times.clear();
        self.resolved.clear();
        let binary = Some(self.tables.add_binary(&name, true, found));
        self.kernel = Place {
            binary,
            load_offset,
        };
        Ok(())
    }

    fn place_of(
        &mut self,
        image: &Image,
        recording: &Recording,
        excerpts: &Excerpts,
        remembered: &[Remembered],
    ) -> Result<Place, SymbolError> {
        let key = (image.name.to_string(), image.build_id.to_vec());
        if !self.binaries.contains_key(&key) {
            let namesakes = self.add_binaries(image, recording, excerpts, remembered)?;
            self.binaries.insert(key.clone(), namesakes);
        }
        let Namesakes { by_extent, rest } = self.binaries.entry(key).or_default();
        let unknown = || {
            let why = format!(
                "several programs ran as `{}`, and at times nothing shows which; have the kernel \
                 report their whole paths or their build ids",
                image.name
            );
            (self.tables).add_binary(&image.name, false, Found::nothing(why))
        };
        let binary = match by_extent.get(&(image.start, image.end)) {
            Some(&binary) => binary,
            None => *rest.get_or_insert_with(unknown),
        };
        let elf = self.tables.catalog.elf(Some(binary));
        Ok(Place {
            binary: Some(binary),
            load_offset: elf.map_or(0, |elf| load_offset(image.start, elf)),
        })
    }

    /// Finds the files of all the images with the name and build id of `image`.
    fn add_binaries(
        &mut self,
        image: &Image,
        recording: &Recording,
        excerpts: &Excerpts,
        remembered: &[Remembered],
    ) -> Result<Namesakes, SymbolError> {
        let mut loads = BTreeMap::<Extent, Vec<Excerpt>>::new();
        for (load, excerpts) in excerpts {
            let load = load.and_then(|index| recording.images().get(index));
            let is_alike = |it: &&Image| it.name == image.name && it.build_id == image.build_id;
            if let Some(&Image { start, end, .. }) = load.filter(is_alike) {
                loads.entry((start, end)).or_default().extend(excerpts);
            }
        }
        let loads = loads.into_iter().collect();
        let (ran, mut namesakes) = (RunningImage { image, loads }, Namesakes::default());
        let mut add = |found| self.tables.add_binary(&image.name, false, found);
        match self.locator.programs(&ran, remembered)? {
            Programs::One(found) => namesakes.rest = Some(add(found)),
            Programs::Several(programs) => {
                for (found, extents) in programs {
                    let binary = add(found);
                    (namesakes.by_extent).extend(extents.into_iter().map(|it| (it, binary)));
                }
            }
        }
        Ok(namesakes)
    }

    /// The call chain and the last branches of `sample`, given the `code` part of its stack.
    pub(super) fn stack_of(
        &mut self,
        recording: &Recording,
        sample: &Sample,
        code: recording::StackId,
    ) -> Resolved {
        let loaded = self.load_times.partition_point(|&at| at <= sample.ticks);
        let key = (code, if loaded == 0 { 0 } else { sample.task }, loaded);
        if let Some(&resolved) = self.resolved.get(&key) {
            return resolved;
        }
        let mut unwinder = std::mem::take(&mut self.unwinder);
        let mut outlines = std::mem::take(&mut self.outlines);
        let place = |address| self.place(recording, sample, address);
        let space = Space {
            catalog: &self.tables.catalog,
            place: &place,
        };
        let mut flaws = Flaws::default();
        let mut frames = frames(recording, code, &space, &mut unwinder, &mut flaws);
        let branches = space.own_branches(frames[0].1, recording.stacks().branches(code));
        let cause = recording.stacks().cause(code);
        let cause = cause.map(|(how, address)| cause::locate(&space, &mut outlines, how, address));
        if !branches.is_empty() && !cause::has_callers(&frames) {
            let leaf = cause.unwrap_or(frames[0]);
            let mut chain = space.chain_of_branches(&branches);
            if cause::fit_by_code(&space, &mut outlines, leaf, &mut chain) && chain.len() > 1 {
                chain.push((SiteKind::Truncated, 0));
                (frames, flaws.truncated, flaws.from_branches) = (chain, true, true);
            }
        }
        if let Some(cause) = cause {
            cause::fit(&space, &mut outlines, cause, &mut frames, &mut flaws);
        }
        let placed = |(kind, address): Step| match kind.marker() {
            Some(_) => (kind, address, Place::NOWHERE),
            None if kind.is_return() => (kind, address, place(address.wrapping_sub(1))),
            None => (kind, address, place(address)),
        };
        let frames = Vec::from_iter(frames.into_iter().rev().map(placed));
        let branches = Vec::from_iter(branches.into_iter().map(|(taken, kind)| {
            let ends = [taken.from, taken.to].map(|it| placed((SiteKind::Cause, it)));
            (ends, kind, taken.prediction)
        }));
        (self.unwinder, self.outlines) = (unwinder, outlines);

        let sites = frames.into_iter().map(|it| self.tables.site(it)).collect();
        let end = recording.stacks().walk_end(code);
        let stack = self.tables.stack(Stack { sites, flaws, end });
        let branches = (!branches.is_empty()).then(|| {
            let named = branches.into_iter().map(|(ends, kind, prediction)| {
                let [from, to] = ends.map(|it| self.tables.site(it));
                Branch {
                    from,
                    to,
                    kind,
                    prediction,
                }
            });
            let named = named.collect();
            self.tables.branches(named)
        });
        *self.resolved.entry(key).or_insert((stack, branches))
    }

    fn place(&self, recording: &Recording, sample: &Sample, address: u64) -> Place {
        if let Some(image) = recording.image_at(sample, address) {
            return self.images[image];
        }
        let extent = recording.kernel_image().filter(|image| image.end != 0);
        let is_kernel = match self.tables.catalog.elf(self.kernel.binary) {
            Some(elf) => elf.may_run(self.kernel.link_address(address)),
            None => extent.is_none_or(|image| (image.start..image.end).contains(&address)),
        };
        if is_kernel {
            self.kernel
        } else {
            Place::NOWHERE
        }
    }
}

/// The frames of a stack from the interrupted instruction outwards. Never empty.
fn frames(
    recording: &Recording,
    stack: recording::StackId,
    space: &Space,
    unwinder: &mut Unwinder,
    flaws: &mut Flaws,
) -> Vec<Step> {
    let mut frames = Vec::new();
    if recording.source().is_some_and(Source::is_outside) {
        frames = unwound(recording, stack, flaws);
    } else {
        let walks = walks(recording, stack);
        let word = recording.hello().map_or(8, |it| it.pointer_bytes);
        for ((walk, copy), number) in walks.iter().zip(1..) {
            let is_last = number == walks.len();
            frames.extend(if walk.end == WalkEnd::Copied {
                let mut copy = Copied::new(walk.interrupted, copy, word);
                copy.frames(space, unwinder, is_last, flaws)
            } else {
                space.frames(walk, is_last, flaws)
            });
        }
    }
    if frames.is_empty() {
        frames.push((SiteKind::Missing, 0));
    }
    frames
}

/// The frames of a stack that was unwound when it was recorded, innermost first.
fn unwound(
    recording: &Recording,
    stack: recording::StackId,
    flaws: &mut Flaws,
) -> Vec<(SiteKind, u64)> {
    let frames = recording.stacks().walk(stack).filter_map(|node| {
        let kind = match node.kind {
            NodeKind::Interrupted => SiteKind::Interrupted,
            NodeKind::Return => SiteKind::Return,
            NodeKind::Label(label) => SiteKind::Label(label),
            NodeKind::Root(WalkEnd::Complete | WalkEnd::NotWalked) => return None,
            kind if is_detail(kind) => return None,
            _ => SiteKind::Truncated,
        };
        flaws.truncated |= kind == SiteKind::Truncated;
        Some((kind, node.address))
    });
    frames.collect()
}

/// The walks that make up a stack: the interrupted one, then any of the user's beneath it. Each
/// comes with the nodes of its copy of the stack, if it is one.
fn walks(recording: &Recording, stack: recording::StackId) -> Vec<(Walk, Vec<Node>)> {
    let mut walks: Vec<(Walk, Vec<Node>)> = Vec::new();
    for node in recording.stacks().walk(stack) {
        match (node.kind, walks.last_mut()) {
            (NodeKind::Interrupted, _) => {
                let walk = Walk {
                    interrupted: node.address,
                    returns: Vec::new(),
                    words: Vec::new(),
                    end: WalkEnd::Complete,
                };
                walks.push((walk, Vec::new()));
            }
            (NodeKind::Return, Some((walk, _))) => walk.returns.push(node.address),
            (NodeKind::StackWord(slot), Some((walk, _))) => walk.words.push((slot, node.address)),
            (NodeKind::Root(end), Some((walk, _))) => walk.end = end,
            (_, Some((_, copy))) => copy.push(node),
            _ => {}
        }
    }
    walks
}
