//! `barepmc stat`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use barepmc_profile::internal::recording::{self, Options};
use clap::FromArgMatches;

use crate::counts::{Format, View, ViewOptions};
use crate::session::{self, MeasureOptions, Session, Settings};
use crate::{exit, term};

const EXAMPLES: &str = "\
Examples:
  barepmc stat --demo mix
  barepmc stat -e instructions,dc-misses --per-cpu --smp 4 --qemu kernel.elf
  barepmc stat -e instructions -t '^big$' -I 0.5 --serial /dev/ttyUSB0
  barepmc stat --json barepmc.data

With no -e it counts cycles, instructions, branches and cache misses, as far as the CPU has counters.
More events than counters take turns, and their counts are estimates, marked with ~.";

/// Count events, on a target or in a recording
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(
    override_usage = "barepmc stat [OPTIONS] TARGET [COMMAND]...\n       barepmc stat [OPTIONS] FILE"
)]
pub struct Args {
    /// Print counts this often. A recording has them as often as they were saved
    #[arg(short = 'I', long, value_name = "SECONDS", value_parser = session::parse_seconds)]
    interval: Option<Duration>,
    /// Print totals since the start, rather than each interval's own counts
    #[arg(long, requires = "interval")]
    cumulative: bool,
    /// Give each CPU a row
    #[arg(long, conflicts_with_all = ["per_task", "tasks", "switches"])]
    per_cpu: bool,
    /// Give each task a row
    #[arg(long)]
    per_task: bool,
    /// Print JSON: one document, or with -I one on each line
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Also save the recording, to a file or HOST:PORT
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which of a file's measurements to read, counted from 1
    #[arg(long, value_name = "N", conflicts_with = "target")]
    measurement: Option<usize>,
    #[command(flatten)]
    measure: MeasureOptions,
}

impl Args {
    fn view(&self) -> ViewOptions {
        ViewOptions {
            format: match (self.json, self.csv) {
                (true, _) => Format::Json,
                (_, true) => Format::Csv,
                _ => Format::Text,
            },
            intervals: self.interval.is_some(),
            cumulative: self.cumulative,
            per_cpu: self.per_cpu,
            selected_tasks: !self.measure.tasks.is_empty(),
        }
    }

    /// The command line again, with options allowed after the file, as they are not after a command.
    fn for_file() -> anyhow::Result<Self> {
        let command = <Self as clap::Args>::augment_args(clap::Command::new("stat"));
        let command = command.mut_arg("words", |words| words.trailing_var_arg(false));
        Ok(Self::from_arg_matches(
            &command.get_matches_from(std::env::args_os().skip(1)),
        )?)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if !args.measure.target.is_given() && !args.measure.words.is_empty() {
        return read_file(Args::for_file()?);
    }
    if args.output.as_deref() == Some(Path::new("-")) {
        return Err(exit::usage(
            "standard output has the counts\nhelp: save the recording to a file",
        ));
    }
    let view = View::new(term::stdout(), args.view());
    let mut plan = args.measure.plan(Settings {
        per_task: args.per_task,
        ..Settings::counting()
    });
    plan.interval = args.interval;
    watch(args.measure.start(plan, args.output.as_deref())?, view)
}

/// Runs a session to its end, and prints its counts.
pub fn watch(mut session: Session, mut view: View<impl std::io::Write>) -> anyhow::Result<()> {
    let mut more = true;
    while more {
        more = session.step()?;
        if let Some(recording) = session.recording() {
            view.update(recording)?;
        }
        session.show_progress();
    }
    let finished = session.finish()?;
    finished.warn();
    view.finish(&finished.recording)?;
    finished.verdict()
}

fn read_file(args: Args) -> anyhow::Result<()> {
    let measure = &args.measure;
    let ([file], false) = (measure.words.as_slice(), measure.target.is_given()) else {
        return Err(exit::usage(
            "give one recording, or a target and then a command",
        ));
    };
    if !measure.plan(Settings::counting()).is_open()
        || measure.duration.is_some()
        || args.output.is_some()
    {
        return Err(exit::usage(
            "a recording's events, tasks, CPUs and length were chosen when it was made\nhelp: leave those options out, or give a target",
        ));
    }
    let mut options = Options::default();
    options.measurement = args.measurement;
    let recording = recording::open(file, &options).with_context(|| file.display().to_string())?;
    recording.warnings().into_iter().for_each(term::warn);
    if args.per_task && !recording.events().iter().any(|event| event.config.per_task) {
        term::warn("nothing was counted by task; measure with --per-task or -t");
    }
    let all_selected = recording.tasks().all(|task| task.selected);
    let view = ViewOptions {
        selected_tasks: !all_selected,
        ..args.view()
    };
    View::new(term::stdout(), view).finish(&recording)
}
