//! `barepmc export`.

use std::fs;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use barepmc_profile::internal::format::{
    addresses, callgrind, firefox, flamegraph, folded, gprof, perf, pprof,
};
use barepmc_profile::internal::{EventProfile, Profile, profile_model};

use crate::reading::{self, By, GroupBy, Naming, Selection, Symbols};
use crate::{exit, folders, term};

const EXAMPLES: &str = "\
Examples:
  barepmc export barepmc.data --format flamegraph -o flame.svg
  barepmc export --format folded --group task -o stacks.txt
  barepmc export --format callgrind -o callgrind.out && kcachegrind callgrind.out
  barepmc export --format pprof -o profile.pb.gz && pprof -top profile.pb.gz
  barepmc export --format perf -o perf.data && perf report";

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// Folded stacks, for FlameGraph, inferno and speedscope
    #[default]
    Folded,
    /// A flame graph in SVG, with zoom and search
    Flamegraph,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// A folder with a gmon.out file for each event and image
    Gprof,
    /// JSON for the Firefox Profiler, with a timeline for each CPU or task
    Firefox,
    /// A perf.data file, for Linux perf and Hotspot
    Perf,
    /// A compressed protocol buffer, for pprof and the services that take its files
    Pprof,
    /// Each sampled address, with the name and bounds of its function
    Addresses,
    /// Each call chain, with the address, function and source line of every frame
    Chains,
}

impl Format {
    fn name(&self) -> String {
        let value = clap::ValueEnum::to_possible_value(self);
        value.map(|it| it.get_name().into()).unwrap_or_default()
    }
}

/// Convert a recording for a viewer or another tool
#[derive(clap::Args, Clone, Default)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The recording, or - for standard input
    #[arg(default_value = reading::USUAL_FILE)]
    pub file: PathBuf,

    /// What to write
    #[arg(long, value_enum)]
    pub format: Format,

    /// Write to this file instead of standard output; for gprof, a folder
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,

    /// Set these apart: as outermost frames (folded, flamegraph) or as timelines (firefox)
    #[arg(long, value_enum, value_name = "KEY,...", value_delimiter = ',')]
    pub group: Vec<GroupBy>,

    #[command(flatten)]
    pub naming: Naming,

    /// The flame graph's title
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,

    /// Where to list gprof's files with their ELF files [default: map.txt in the folder]
    #[arg(long, value_name = "PATH")]
    pub map: Option<PathBuf>,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub symbols: Symbols,
}

impl Args {
    /// Refuses options that the format would ignore.
    fn check(&self) -> anyhow::Result<()> {
        use Format::{Callgrind, Firefox, Flamegraph, Folded, Gprof, Perf, Pprof};
        let named = &[Folded, Flamegraph, Firefox][..];
        let framed = &[Folded, Flamegraph, Firefox, Callgrind, Pprof][..];
        if self.naming.by.is_of_data() && !matches!(self.format, Folded | Flamegraph) {
            return Err(exit::usage(
                "this format cannot be split by data\n\
                 help: folded and flamegraph can, and perf holds every address without --by",
            ));
        }
        for (given, option, formats) in [
            (!self.group.is_empty(), "--group", named),
            (self.naming.by != By::Function, "--by", named),
            (self.naming.no_inline, "--no-inline", framed),
            (self.naming.all_inline, "--all-inline", framed),
            (!self.naming.hidden.is_empty(), "--hide", framed),
            (self.title.is_some(), "--title", &[Flamegraph]),
            (self.map.is_some(), "--map", &[Gprof]),
        ] {
            if given && !formats.contains(&self.format) {
                return Err(exit::usage(format!(
                    "{option} does not apply to this format\nhelp: it is for {}",
                    term::some_of(formats.iter().map(Format::name))
                )));
            }
        }
        let to_stdout = self.output.as_ref().is_none_or(|path| path == "-");
        match self.format {
            Gprof if to_stdout => Err(exit::usage(
                "gprof's files need a folder\nhelp: add -o FOLDER",
            )),
            Perf | Pprof if to_stdout && std::io::stdout().is_terminal() => {
                Err(exit::usage("this format is binary\nhelp: add -o PATH"))
            }
            Firefox if self.naming.by == By::Task => Err(exit::usage(
                "--by task does not apply to this format\nhelp: --group task gives each a timeline",
            )),
            _ => Ok(()),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.check()?;
    let timeline = matches!(args.format, Format::Firefox | Format::Perf);
    let mut profile = reading::profile(&args.file, &args.symbols, &args.selection, timeline)?;
    args.naming.apply(&mut profile)?;
    let profile = profile_model(profile);
    reading::warn(&profile);
    if timeline && profile.seconds.is_none() {
        term::warn("the rate of the kernel's clock is unknown, so times assume 1 GHz");
    }
    write(&profile, &args)
}

/// Writes what `args` describes, of a profile that is already loaded. Firefox and perf need it
/// loaded with its timeline.
pub fn write(profile: &Profile, args: &Args) -> anyhow::Result<()> {
    let inputs: Vec<_> = profile.elf_paths().chain([&*args.file]).collect();
    if args.format == Format::Gprof {
        return write_gprof(profile, args, &inputs);
    }
    let view = args.naming.view();
    let groups: Vec<_> = args.group.iter().map(GroupBy::group).collect();
    reading::write_to(args.output.as_deref(), &inputs, |out| match args.format {
        Format::Folded => folded::write(
            &profile.chains_under(one_event(profile), view, &groups),
            out,
        ),
        Format::Flamegraph => {
            let event = one_event(profile);
            let mut heading = flamegraph::Heading::of(profile, event);
            heading.title = args.title.clone().unwrap_or(heading.title);
            flamegraph::write(&profile.chains_under(event, view, &groups), &heading, out)
        }
        Format::Callgrind => callgrind::write(profile, view.inlining, out),
        Format::Firefox => firefox::write(profile, view, &groups, out),
        Format::Perf => perf::write(profile, out),
        Format::Pprof => pprof::write(profile, view.inlining, out),
        Format::Addresses => addresses::write(profile, one_event(profile), out),
        Format::Chains => addresses::write_chains(profile, one_event(profile), out),
        Format::Gprof => unreachable!("it has several files"),
    })
}

/// The first event with samples, for a format that holds only one.
fn one_event(profile: &Profile) -> &EventProfile {
    let sampled = profile.events.iter().find(|event| event.samples != 0);
    let event = sampled.expect("a loaded profile has samples");
    if profile.events.len() > 1 {
        let name = &event.name;
        term::note(format!(
            "this format holds one event: writing {name}; -e picks another"
        ));
    }
    event
}

fn write_gprof(profile: &Profile, args: &Args, inputs: &[&Path]) -> anyhow::Result<()> {
    let folder = args.output.as_deref().unwrap_or(Path::new("."));
    let files = gprof::files(profile);
    if files.is_empty() {
        bail!("gprof needs an ELF file, and no sampled image has one\nhelp: pass it with --elf");
    }
    let mut map = Vec::new();
    for file in files {
        let path = folder.join(&file.path);
        let (parent, symbols) = (path.parent().unwrap_or(folder), path.with_extension("sym"));
        fs::create_dir_all(parent)
            .with_context(|| format!("cannot create {}", parent.display()))?;
        for (path, bytes) in [(&path, &*file.bytes), (&symbols, file.symbols.as_bytes())] {
            reading::write_to(Some(path), inputs, |out| out.write_all(bytes))?;
        }
        let words = [&symbols, &file.elf, &path].map(|path| folders::for_shell(path));
        term::note(format!(
            "read it with: gprof -S {}",
            term::safe(&words.join(" "))
        ));
        let [path, elf] =
            [&path, &file.elf].map(|path| term::safe(&path.to_string_lossy()).into_owned());
        writeln!(map, "{path}\t{elf}")?;
    }
    let path = args.map.clone().unwrap_or_else(|| folder.join("map.txt"));
    reading::write_to(Some(&path), inputs, |out| out.write_all(&map))
}
