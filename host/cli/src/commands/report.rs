//! `barepmc report`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use barepmc_profile::internal::Profile;
use barepmc_profile::internal::analysis::{Direction, Group, Inlining, View};
use barepmc_profile::internal::format::report;

use crate::reading::{self, By, GroupBy, Naming, Selection, Symbols};
use crate::{term, values};

const EXAMPLES: &str = "\
Examples:
  barepmc report barepmc.data
  barepmc report serial.log --elf kernel.elf --json
  barepmc report --callers --function memcpy --depth 4
  barepmc report --by line --group cpu --interrupts off";

/// The rows of a table in text, and the least percentage for a branch of a tree, unless told.
const DEFAULT_LIMIT: usize = 20;
const DEFAULT_TREE_THRESHOLD: f64 = 0.5;

/// The order of a table.
#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sort {
    #[default]
    #[value(name = "self")]
    Own,
    Total,
}

/// Show where a recording's samples fell, as a table or a call tree
#[derive(clap::Args, Clone, Default)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The recording, or - for standard input
    #[arg(default_value = reading::USUAL_FILE)]
    pub file: PathBuf,

    /// Show a tree of each function's callers
    #[arg(long, conflicts_with_all = ["callees", "csv"], group = "tree")]
    pub callers: bool,

    /// Show a tree from the outermost callers inwards
    #[arg(long, conflicts_with = "csv", group = "tree")]
    pub callees: bool,

    /// Show only this function, or root the tree at it
    #[arg(short, long, value_name = "NAME")]
    pub function: Option<String>,

    /// Show at most this many levels beneath a root of the tree
    #[arg(long, value_name = "N", requires = "tree")]
    pub depth: Option<usize>,

    /// Leave out what has a smaller share of the samples [default: 0.5 in a tree, else 0]
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    pub threshold: Option<f64>,

    /// Show at most this many rows of a table, or all for 0 [default: 20 in text, else 0]
    #[arg(long, value_name = "N", conflicts_with = "tree")]
    pub limit: Option<usize>,

    /// Order a table by each function's own samples, or with its callees' too
    #[arg(
        long,
        value_enum,
        default_value_t,
        value_name = "KEY",
        conflicts_with = "tree"
    )]
    pub sort: Sort,

    #[command(flatten)]
    pub naming: Naming,

    /// Report on each of these apart
    #[arg(long, value_enum, value_name = "KEY,...", value_delimiter = ',')]
    pub group: Vec<GroupBy>,

    /// Report on each span of this many seconds apart
    #[arg(short = 'I', long, value_name = "SECONDS", value_parser = span)]
    pub interval: Option<Duration>,

    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,

    /// Print CSV
    #[arg(long)]
    pub csv: bool,

    /// Add counts of unclaimed samples, dubious frames and unreadable images
    #[arg(short, long, conflicts_with = "csv")]
    pub verbose: bool,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub symbols: Symbols,
}

/// Samples carry their own times, so a span may be shorter than the host could wait for.
fn span(text: &str) -> Result<Duration, &'static str> {
    Some(values::seconds_or_zero(text)?)
        .filter(|span| !span.is_zero())
        .ok_or("write a time above 0, such as 0.5 or 250ms")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let timeline = args.interval.is_some();
    let profile = reading::load(&args.file, &args.symbols, &args.selection, timeline)?;
    reading::warn(&profile);
    if timeline && profile.seconds.is_none() {
        bail!(
            "--interval needs the rate of the kernel's clock, which the recording lacks\nhelp: leave it out"
        );
    }
    if args.naming.by == By::Line && !profile.has_lines() {
        term::warn(reading::NO_LINES);
    }
    if let Some(name) = &args.function {
        let is_in = |view| {
            let mut chains = profile.events.iter().map(|it| profile.chains(it, view));
            chains.any(|chains| chains.rows().iter().any(|row| row.label.is_called(name)))
        };
        let view = args.naming.view();
        if !is_in(view) {
            let inlining = Inlining::All;
            if is_in(View { inlining, ..view }) {
                bail!(
                    "`{name}` is inlined, and its samples are charged to its callers\n\
                     help: --all-inline shows it"
                );
            }
            bail!(
                "no sampled function is called `{name}`\n\
                 help: `barepmc report --limit 0` lists them; the end of a path is enough"
            );
        }
    }
    let inputs = profile.elf_paths().chain([&*args.file]).collect::<Vec<_>>();
    reading::write_to(args.output.as_deref(), &inputs, |out| {
        write(&profile, &args, out)
    })
}

/// Writes the report that `args` describes, of a profile that is already loaded.
pub fn write(profile: &Profile, args: &Args, out: &mut dyn Write) -> io::Result<()> {
    let tree = match (args.callers, args.callees) {
        (true, _) => Some(Direction::Callers),
        (_, true) => Some(Direction::Callees),
        _ => None,
    };
    let is_text = !(args.json || args.csv);
    let usual_threshold = tree.filter(|_| is_text).map(|_| DEFAULT_TREE_THRESHOLD);
    let groups = args.group.iter().map(GroupBy::group);
    let options = report::Options {
        view: args.naming.view(),
        groups: args
            .interval
            .map(Group::Time)
            .into_iter()
            .chain(groups)
            .collect(),
        tree,
        function: args.function.clone(),
        depth: args.depth,
        threshold: args.threshold.or(usual_threshold).unwrap_or(0.0),
        limit: args
            .limit
            .or(is_text.then_some(DEFAULT_LIMIT))
            .filter(|&it| it != 0),
        by_total: args.sort == Sort::Total,
        diagnostics: args.verbose,
    };
    match (args.json, args.csv) {
        (true, _) => report::write_json(profile, &options, out),
        (_, true) => report::write_csv(profile, &options, out),
        _ => report::write_text(profile, &options, out),
    }
}
