//! A recording with names: the one model behind every report and export.

mod branches;
mod build;
mod callers;
mod catalog;
mod cause;
mod copied;
mod copies;
mod data;
mod detail;
mod evidence;
mod flow;
mod locate;
mod notes;
mod overhead;
mod search;
mod shelf;
mod symbolizer;
mod tables;
mod warnings;
mod weight;

use std::{collections::BTreeMap, path::Path, rc::Rc};

use barepmc_wire::{Code, Detail, EventConfig, Source, WalkEnd};

pub(crate) use branches::{Branch, BranchKind};
pub use catalog::Inlining;
pub(crate) use catalog::{
    Binary, BinaryId, BranchesId, Catalog, Flaws, Frame, Function, FunctionId, Owner, Place, Site,
    SiteId, SiteKind, Stack, StackId,
};
pub use copies::Copies;
pub(crate) use data::{Holder, SHARED, Touch};
pub use detail::Precision;
pub use notes::{NotedElf, elf_notes};
pub(crate) use shelf::distinct_programs;
pub use shelf::{SymbolError, SymbolOptions};
pub use symbolizer::Symbolizer;
pub use weight::{CONFIDENCE, Weight};

use self::detail::{DetailId, SampleDetail};
use crate::{recording::Loss, text::grouped};

/// Which samples to keep. An empty list keeps all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// The names of events.
    pub events: Vec<String>,
    /// CPUs.
    pub cpus: Vec<u16>,
    /// The [serials](crate::Task::serial) of tasks.
    pub tasks: Vec<u32>,
    /// The names of images, with or without their folders. `kernel` also names the kernel.
    pub images: Vec<String>,
    /// Privilege levels.
    pub rings: Vec<u8>,
    /// Whether interrupts must have been off, or on.
    pub interrupts_off: Option<bool>,
    /// Whether to leave out the profiler's own samples.
    pub without_profiler: bool,
}

/// The samples of a recording, with their callers and names. A snapshot: it does not change as the
/// recording grows. Its text is safe to print, but for `warnings`, which may hold local paths.
#[derive(Clone)]
#[non_exhaustive]
pub struct Profile {
    /// Where the numbers come from.
    pub source: Option<Source>,
    /// The CPUs, in words.
    pub processor: String,
    /// How long the measurement ran, if the kernel knows its clock's rate.
    pub seconds: Option<f64>,
    /// The samples of all events that were lost, whatever the filter.
    pub lost: u64,
    /// How many frames were damaged or went missing.
    pub damaged_frames: u64,
    /// The share of the CPUs' time that went to handling NMIs, or for which a debugger paused them,
    /// from 0 to 1. `None` on the emulated PMU, whose clock times the emulator.
    pub nmi_share: Option<f64>,
    /// The same for the drain.
    pub drain_share: Option<f64>,
    /// The sampled events.
    pub events: Vec<EventProfile>,
    /// How well the samples could be named.
    pub diagnostics: Diagnostics,
    /// What makes names, callers or shares doubtful. The recording has warnings of its own.
    pub warnings: Vec<String>,
    /// Each task's id and name, by serial.
    pub(crate) tasks: BTreeMap<u32, (u64, String)>,
    pub(crate) catalog: Rc<Catalog>,
}

/// The samples of one event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EventProfile {
    /// The event's name.
    pub name: String,
    /// How it was measured.
    pub config: EventConfig,
    /// Whether the misses of stores are left out, though the event of this name usually has them.
    pub omits_stores: bool,
    /// The samples that passed the filter. Each stands for one period.
    pub samples: u64,
    /// The overflows behind them: fewer, where the period was stretched.
    pub overflows: u64,
    /// The samples that the filter left out.
    pub filtered: u64,
    /// The samples that were lost, whatever the filter.
    pub loss: Loss,
    /// The period, scaled up to share out the lost samples.
    pub events_per_sample: f64,
    pub(crate) buckets: Vec<Bucket>,
    /// Every sample record in order of time, if the recording kept them.
    pub(crate) timeline: Vec<Bucket>,
    /// The data and branches of the buckets that have any.
    details: Vec<SampleDetail>,
    /// The parts of detail that any of them has.
    found: Detail,
}

/// Samples that agree in all but their time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    pub stack: StackId,
    detail: Option<DetailId>,
    pub task: u32,
    pub cpu: u16,
    pub ring: u8,
    pub interrupts_off: bool,
    pub weight: u64,
    /// As in [`Weight`].
    pub squares: u64,
    /// When the last was taken, from the start. Clock ticks if their rate is unknown.
    pub nanoseconds: u64,
}

impl Bucket {
    pub fn amount(&self) -> Weight {
        Weight {
            samples: self.weight,
            squares: self.squares,
        }
    }
}

/// How well the samples that passed the filter could be named.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostics {
    /// All samples.
    pub samples: u64,
    /// Those in no known image.
    pub unclaimed: u64,
    /// Those in an image whose ELF file is missing or unreadable.
    pub unknown_object: u64,
    /// Return addresses that could not be believed and were dropped, once for each sample.
    pub dubious_frames: u64,
    /// Samples whose chain lost frames in that way.
    pub cut_chains: u64,
    /// Samples whose chain has a `[missing frame]`.
    pub missing_callers: u64,
    /// Samples whose chain starts with `[truncated]`.
    pub truncated: u64,
    /// Samples by the reason why their walk ended.
    pub walk_ends: BTreeMap<WalkEnd, u64>,
    /// The distinct images, the kernel included.
    pub images: usize,
    /// The names of those without a usable ELF file.
    pub unreadable_images: Vec<String>,
    /// The names of those whose file could not be shown to be the one that ran.
    pub unverified_images: Vec<String>,
}

impl Profile {
    /// The name of the kernel's image.
    pub fn kernel_name(&self) -> &str {
        let kernel = self.catalog.binaries.iter().find(|it| it.is_kernel);
        kernel.map_or("kernel", |kernel| &kernel.name)
    }

    /// Whether the samples were taken from outside the guest, with no driver.
    pub fn is_outside(&self) -> bool {
        self.source.is_some_and(Source::is_outside)
    }

    /// The name of the source: `hardware`, `emulated`, `timer`, `debugger` or `unknown`.
    pub fn source_name(&self) -> &'static str {
        self.source.map_or("unknown", Source::name)
    }

    /// The source, CPUs and duration, on one line.
    pub fn description(&self) -> String {
        let duration = self.seconds.map(|seconds| format!(", {seconds:.3} s"));
        let (source, duration) = (self.source_name(), duration.unwrap_or_default());
        format!("{source}, {}{duration}", self.processor)
    }

    /// The names of all images, the kernel's first.
    pub fn image_names(&self) -> impl Iterator<Item = &str> {
        self.catalog.binaries.iter().map(|it| it.name.as_str())
    }

    /// The ELF files in use.
    pub fn elf_paths(&self) -> impl Iterator<Item = &Path> {
        let binaries = self.catalog.binaries.iter();
        let elfs = binaries.filter_map(|binary| binary.elf.as_ref());
        elfs.flat_map(|elf| elf.files())
            .map(|file| file.path.as_path())
    }

    /// Whether any address has a source line.
    pub fn has_lines(&self) -> bool {
        let mut sites = self.catalog.sites.iter();
        sites.any(|site| site.innermost().line.is_some())
    }

    /// Names each function as `other` does, where only `other` has met a namesake of it.
    pub fn name_like(&mut self, other: &Self) {
        let image = |catalog: &Catalog, function: &Function| {
            let binary = function.binary.map(|it| &catalog[it]);
            binary.filter(|it| !it.is_kernel).map(|it| it.name.clone())
        };
        let qualified = other.catalog.functions.iter();
        let qualified: Vec<_> = qualified.filter(|it| it.name != it.plain_name).collect();
        let catalog = Rc::make_mut(&mut self.catalog);
        for index in 0..catalog.functions.len() {
            let own = &catalog.functions[index];
            let is_it = |it: &&&Function| {
                it.plain_name == own.name
                    && it.origin.is_like(&own.origin)
                    && image(&other.catalog, it) == image(catalog, own)
            };
            if let Some(same) = qualified.iter().find(is_it) {
                catalog.functions[index].name = same.name.clone();
            }
        }
    }

    pub(crate) fn task_name(&self, serial: u32) -> &str {
        match self.tasks.get(&serial) {
            Some((_, name)) if name.is_empty() => "[unnamed]",
            Some((_, name)) => name,
            None if serial == 0 => "[no task]",
            None => "[unknown task]",
        }
    }

    pub(crate) fn task_title(&self, serial: u32) -> String {
        match self.tasks.get(&serial) {
            Some((id, name)) => format!("{name} (task {id})"),
            None if serial == 0 => "no task".to_owned(),
            None => format!("unknown task #{serial}"),
        }
    }
}

impl EventProfile {
    /// The event, its samples, its period and its losses, on one line.
    pub fn description(&self) -> String {
        let unit = if self.config.code == Code::Time {
            " ns"
        } else {
            ""
        };
        let (samples, period) = (grouped(self.samples), grouped(self.config.period.into()));
        let (name, part) = (
            &self.name,
            if self.omits_stores {
                " of loads only"
            } else {
                ""
            },
        );
        let mut text = format!("{name}{part}, {samples} samples, period {period}{unit}");
        if self.weight().is_exact() {
            text = format!("{}, {samples} counted exactly", self.name);
        }
        if self.overflows != self.samples {
            text += &format!(" (stretched: {} taken)", grouped(self.overflows));
        }
        if self.filtered != 0 {
            text += &format!(", {} filtered out", grouped(self.filtered));
        }
        text + &format!(", {} lost", grouped(self.loss.total()))
    }

    /// The samples that passed the filter, from which margins of error follow.
    pub fn weight(&self) -> Weight {
        self.buckets.iter().map(Bucket::amount).sum()
    }

    /// Each distinct stack with its samples, in a repeatable order.
    pub(crate) fn stacks(&self) -> BTreeMap<StackId, u64> {
        let mut stacks = BTreeMap::new();
        for bucket in &self.buckets {
            *stacks.entry(bucket.stack).or_default() += bucket.weight;
        }
        stacks
    }
}
