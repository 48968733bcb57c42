//! `barepmc report`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use barepmc_profile::internal::{self, EventProfile};
use barepmc_profile::{Detail, Direction, Group, Inlining, Profile, Report, ReportFormat};

use crate::reading::{self, By, GroupBy, Naming, Selection, Symbols};
use crate::{term, values};

const EXAMPLES: &str = "\
Examples:
  barepmc report barepmc.data
  barepmc report serial.log --elf kernel.elf --json
  barepmc report --callers --function memcpy --depth 4
  barepmc report --by task
  barepmc report --by data
  barepmc report --by cache-line
  barepmc report --branches --function parse
  barepmc report --callees --hide ^core:: --hide ^alloc::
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

    /// Show the hottest and the most mispredicted branches, of a recording made with --branches
    #[arg(long, conflicts_with_all = ["tree", "by", "sort"])]
    pub branches: bool,

    /// Show only this function or variable, or root the tree at it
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
    let mut profile = reading::profile(&args.file, &args.symbols, &args.selection, timeline)?;
    args.naming.apply(&mut profile)?;
    profile.warnings().iter().for_each(term::warn);
    let mut samples = profile.events().flat_map(|event| event.samples());
    if timeline && samples.all(|sample| sample.time().is_none()) {
        bail!(
            "--interval needs the rate of the kernel's clock, which the recording lacks\nhelp: leave it out"
        );
    }
    if args.naming.by == By::Line && !profile.has_lines() {
        term::warn(reading::NO_LINES);
    }
    let report = args.report();
    if args.branches {
        reading::require(
            &profile,
            EventProfile::has_branches,
            EventProfile::why_no_branches,
        )?;
    }
    if let Some(name) = &args.function {
        check_name(name, &args, &profile)?;
    }
    let inputs = profile.elf_paths().chain([&*args.file]).collect::<Vec<_>>();
    reading::write_to(args.output.as_deref(), &inputs, |out| {
        profile.write_report(&report, out)
    })
}

/// Says why nothing in the report is called `name`, if nothing is.
fn check_name(name: &str, args: &Args, profile: &Profile) -> anyhow::Result<()> {
    let mut report = args.report();
    report.threshold = 0.0;
    // Data that no two CPUs share is known all the same, and the table says so.
    if args.naming.by == By::CacheLine {
        report.detail = Detail::Data;
    }
    let is_in = |inlining| {
        let mut all = report.clone();
        all.inlining = inlining;
        profile.events().any(|event| !event.rows(&all).is_empty())
    };
    if args.branches {
        if !internal::has_branch_in(profile, name) {
            bail!(
                "no recorded branch leaves or reaches a function called `{name}`\n\
                 help: `barepmc report --branches --limit 0` lists them; the end of a path is enough"
            );
        }
        return Ok(());
    }
    if is_in(report.inlining) {
        return Ok(());
    }
    if args.naming.by.is_of_data() {
        bail!(
            "no sampled variable or function is called `{name}`\n\
             help: `barepmc report --by data --limit 0` lists them; the end of a path is enough"
        );
    }
    if args.naming.by == By::Task {
        bail!(
            "--by task lists tasks, and none is called `{name}`\n\
             help: --group task shows a function in each task"
        );
    }
    if is_in(Inlining::All) {
        bail!(
            "`{name}` is inlined, and its samples are charged to its callers\n\
             help: --all-inline shows it"
        );
    }
    if !args.naming.hidden.is_empty() {
        bail!("no sampled function is called `{name}`, or --hide leaves it out");
    }
    bail!(
        "no sampled function is called `{name}`\n\
         help: `barepmc report --limit 0` lists them; the end of a path is enough"
    )
}

impl Args {
    /// The report that these options describe.
    pub fn report(&self) -> Report {
        let mut report = Report::default();
        report.format = match (self.json, self.csv) {
            (true, _) => ReportFormat::Json,
            (_, true) => ReportFormat::Csv,
            _ => ReportFormat::Text,
        };
        report.tree = match (self.callers, self.callees) {
            (true, _) => Some(Direction::Callers),
            (_, true) => Some(Direction::Callees),
            _ => None,
        };
        let (view, is_text) = (self.naming.view(), report.format == ReportFormat::Text);
        (report.detail, report.inlining) = (view.detail, view.inlining);
        report.groups.extend(self.interval.map(Group::Time));
        report.groups.extend(self.group.iter().map(GroupBy::group));
        report.branches = self.branches;
        report.function = self.function.clone();
        report.depth = self.depth;
        let usual_threshold = (is_text && report.tree.is_some()).then_some(DEFAULT_TREE_THRESHOLD);
        report.threshold = self.threshold.or(usual_threshold).unwrap_or(0.0);
        let limit = self.limit.or(is_text.then_some(DEFAULT_LIMIT));
        report.limit = limit.filter(|&limit| limit != 0);
        report.by_total = self.sort == Sort::Total;
        report.diagnostics = self.verbose;
        report
    }
}
