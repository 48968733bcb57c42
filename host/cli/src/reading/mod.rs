//! What the commands that read a recording share: its ELF files, the choice of samples, and names.

pub mod copies;
mod output;
mod selection;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use barepmc_profile::internal::{self, EventProfile, Symbolizer, analysis::View};
use barepmc_profile::{Detail, ErrorKind, Group, Inlining, Options, Profile, Recording};

pub use output::{create, is_descriptor, write_to};
pub use selection::{Selection, no_such_task};

use crate::pattern::name_matcher;
use crate::{exit, term};

/// The recording that is written or read when none is named.
pub const USUAL_FILE: &str = "barepmc.data";

pub const NO_LINES: &str =
    "no source lines are known; build with debug information (-g, or debug = true)";

/// Where the ELF files are.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Symbols", about = None)]
pub struct Symbols {
    /// The ELF file of the kernel, a module or a program; may be repeated
    #[arg(long = "elf", value_name = "ELF")]
    pub elfs: Vec<PathBuf>,

    /// Look for ELF files in this folder and beneath it; may be repeated
    #[arg(long = "search-root", value_name = "FOLDER")]
    pub search_roots: Vec<PathBuf>,

    /// Use an ELF file even if it is not the one that ran
    #[arg(long)]
    pub allow_mismatch: bool,
}

impl Symbols {
    fn places(&self) -> barepmc_profile::Symbols {
        use barepmc_profile::Symbols;
        let symbols = Symbols::new().allow_mismatch(self.allow_mismatch);
        let symbols = self.elfs.iter().fold(symbols, Symbols::elf);
        let symbols = self.search_roots.iter().fold(symbols, Symbols::search_root);
        copies::folder().into_iter().fold(symbols, Symbols::copies)
    }

    pub fn symbolizer(&self) -> anyhow::Result<Symbolizer> {
        Ok(internal::symbolizer(self.places())?)
    }
}

/// What samples are charged to.
#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum By {
    #[default]
    Function,
    Line,
    Address,
    Offset,
    Image,
    Task,
    Data,
    CacheLine,
}

impl By {
    /// Whether samples are charged to what they touched, and not to code.
    pub fn is_of_data(self) -> bool {
        matches!(self, Self::Data | Self::CacheLine)
    }
}

/// Fails unless some event `has` the facts for a view, and then says why and how to record them.
pub fn require(
    profile: &Profile,
    has: fn(&EventProfile) -> bool,
    why_not: fn(&EventProfile) -> [String; 2],
) -> anyhow::Result<()> {
    let events = internal::events_of(profile);
    match events.iter().find(|it| it.samples != 0).map(why_not) {
        Some([why, remedy]) if !events.iter().any(has) => Err(anyhow!("{why}\nhelp: {remedy}")),
        _ => Ok(()),
    }
}

/// How addresses are named.
#[derive(clap::Args, Clone, Default)]
#[command(about = None)]
pub struct Naming {
    /// Charge samples to functions, source lines, addresses, symbol+offset, images, tasks' names, or the data or cache lines that they touched
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    pub by: By,

    /// Charge inlined code to the function that holds it
    #[arg(long)]
    pub no_inline: bool,

    /// Also show short and branchless inlined functions, whose shares are mostly skid
    #[arg(long, conflicts_with = "no_inline")]
    pub all_inline: bool,

    /// Hide the functions whose path matches, such as ^core::, and charge their callers; may be repeated
    #[arg(long = "hide", value_name = "REGEX")]
    pub hidden: Vec<String>,
}

impl Naming {
    /// Hides frames in `profile`, and warns of each choice that has no effect on it.
    pub fn apply(&self, profile: &mut Profile) -> anyhow::Result<()> {
        for pattern in &self.hidden {
            if !profile.hide(name_matcher(pattern).map_err(exit::usage)?) {
                term::warn(format!("--hide `{pattern}` matches no sampled function"));
            }
        }
        if self.by.is_of_data() {
            require(profile, EventProfile::has_data, EventProfile::why_no_data)?;
        }
        if self.by == By::Task && !profile.has_tasks() {
            term::warn(
                "the kernel reported no tasks\n\
                           help: it must tell the driver when it spawns and switches them",
            );
        }
        Ok(())
    }

    pub fn view(&self) -> View {
        let detail = match self.by {
            By::Function => Detail::Function,
            By::Line => Detail::Line,
            By::Address => Detail::Address,
            By::Offset => Detail::Offset,
            By::Image => Detail::Image,
            By::Task => Detail::Task,
            By::Data => Detail::Data,
            By::CacheLine => Detail::CacheLine,
        };
        let inlining = match (self.no_inline, self.all_inline) {
            (true, _) => Inlining::None,
            (_, true) => Inlining::All,
            _ => Inlining::Substantial,
        };
        View { detail, inlining }
    }
}

/// A property that sets samples apart.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum GroupBy {
    Cpu,
    Task,
    Image,
    Ring,
    Interrupts,
}

impl GroupBy {
    pub fn group(&self) -> Group {
        match self {
            Self::Cpu => Group::Cpu,
            Self::Task => Group::Task,
            Self::Image => Group::Image,
            Self::Ring => Group::Ring,
            Self::Interrupts => Group::Interrupts,
        }
    }
}

/// Why `file` gave no recording.
pub fn unreadable(file: &Path, error: impl Display) -> anyhow::Error {
    anyhow!("cannot read {}: {error}", file.display())
}

/// The bytes of `file`, or of standard input for `-`.
pub fn input(file: &Path) -> anyhow::Result<Box<dyn Read>> {
    if file == "-" {
        return Ok(Box::new(io::stdin()));
    }
    match File::open(file) {
        Ok(opened) => Ok(Box::new(opened)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let help = "help: name a recording, or make one with `barepmc record`";
            Err(unreadable(file, format!("{error}\n{help}")))
        }
        Err(error) => Err(unreadable(file, error)),
    }
}

/// The recording in `file`.
pub fn recording(file: &Path, options: &Options) -> anyhow::Result<Recording> {
    (options.read(input(file)?)).map_err(|error| unreadable(file, error))
}

/// The profile of the chosen samples in `file`, never an empty one. Show its warnings, which include
/// the recording's. `timeline` keeps each sample's time, at a cost in memory.
pub fn profile(
    file: &Path,
    symbols: &Symbols,
    selection: &Selection,
    timeline: bool,
) -> anyhow::Result<Profile> {
    let recording = recording(file, &selection.loading()?.timeline(timeline))?;
    // A warning may be what explains an empty profile.
    let empty = |error| {
        recording.warnings().iter().for_each(term::warn);
        error
    };
    let profile = recording.filtered_profile(&symbols.places(), &selection.filter(&recording)?);
    let profile = profile.map_err(|why| match why.kind() {
        ErrorKind::NoSamples => empty(anyhow!("{} has no samples: {why}", file.display())),
        _ => why.into(),
    })?;
    selection.check(&profile).map_err(empty)?;
    Ok(profile)
}

/// The model behind a [`profile`], for what the library's public interface does not offer. Pass it
/// to [`warn`].
pub fn load(
    file: &Path,
    symbols: &Symbols,
    selection: &Selection,
    timeline: bool,
) -> anyhow::Result<internal::Profile> {
    profile(file, symbols, selection, timeline).map(internal::profile_model)
}

/// Shows a profile's warnings.
pub fn warn(profile: &internal::Profile) {
    profile.warnings.iter().for_each(term::warn);
}
