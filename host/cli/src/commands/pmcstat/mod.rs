//! `barepmc pmcstat`: FreeBSD's command line, over the code of the other commands.

mod convert;
mod counters;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use barepmc_events::Catalog;
use barepmc_profile::internal::SymbolOptions;
use barepmc_profile::internal::recording::{Cause, Recording};
use barepmc_wire::Mode;

use super::{dump, list, record};
use crate::counts::{ColumnStyle, Columns};
use crate::reading::Selection;
use crate::session::{self, Checked, EventRequest, Finished, Limits, Output, Plan, Session};
use crate::target::{Target, TargetOptions};
use crate::top::{self, TopOptions};
use crate::{exit, term};
use convert::Conversions;
use counters::Counters;

const EXAMPLES: &str = "\
Examples:
  barepmc pmcstat --demo mix -S instructions -O out
  barepmc pmcstat -R out -G -
  barepmc pmcstat --demo serve -w 1 -d -p instructions -t '^big$' sleep 5
  barepmc pmcstat --serial /dev/ttyUSB0 -c 0,2 -s dc-misses -C -s instructions

A process is one of the kernel's tasks. -R, -L and -u need no target.";

/// Measure with the options of FreeBSD's pmcstat(8)
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Args {
    /// Measure the task with this id, or those whose name matches this regular expression
    #[arg(short = 't', value_name = "TASK")]
    tasks: Vec<String>,
    /// Keep only the task with this id
    #[arg(short = 'i', value_name = "ID")]
    thread: Option<u64>,
    /// The time between rows of counts, or refreshes of -T
    #[arg(short = 'w', value_name = "SECONDS", default_value = "5", value_parser = session::parse_seconds)]
    interval: Duration,
    /// Stop after this long
    #[arg(short = 'l', value_name = "SECONDS", value_parser = session::parse_seconds)]
    duration: Option<Duration>,
    /// Show a live profile
    #[arg(short = 'T')]
    top: bool,
    /// Send the log to a file or HOST:PORT. Without this or a profile, it is printed as text
    #[arg(short = 'O', value_name = "LOG")]
    log: Option<PathBuf>,
    /// Read this log, in place of a target
    #[arg(short = 'R', value_name = "LOG", conflicts_with_all = ["target", "duration", "words"])]
    replay: Option<PathBuf>,
    /// Write to this file, in place of standard output
    #[arg(short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// List the events of --cpu
    #[arg(short = 'L', conflicts_with_all = ["replay", "described"])]
    list: bool,
    /// Describe an event
    #[arg(short = 'u', value_name = "EVENT", conflicts_with = "replay")]
    described: Vec<String>,
    /// Also count unclaimed samples, dubious frames and unreadable images
    #[arg(short = 'v', action = clap::ArgAction::Count)]
    louder: u8,
    /// Undo a -v, or else leave out the closing summary
    #[arg(short = 'q', action = clap::ArgAction::Count)]
    quieter: u8,
    /// Give up if the kernel has not answered after this long [default: 10 to 60, by target]
    #[arg(long, value_name = "SECONDS", value_parser = session::parse_seconds)]
    wait: Option<Duration>,
    /// A host command, for whose run the measurement lasts. After `--`, arguments for QEMU may come
    /// first, with a second `--` before the command
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    words: Vec<OsString>,
    #[command(flatten)]
    counters: Counters,
    #[command(flatten)]
    conversions: Conversions,
    #[command(flatten)]
    target: TargetOptions,
}

/// `words` as the arguments of another command.
fn parse_as<T: clap::Args>(
    words: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> anyhow::Result<T> {
    let command = T::augment_args(clap::Command::new("barepmc").no_binary_name(true));
    let parsed = (command.try_get_matches_from(words)).and_then(|it| T::from_arg_matches(&it));
    parsed.map_err(|error| exit::usage(error.to_string().trim_start_matches("error: ").trim_end()))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let lists = args.list || !args.described.is_empty();
    if (lists || args.replay.is_some()) && !args.counters.list.is_empty() {
        return Err(exit::usage(
            "-R, -L and -u measure nothing\nhelp: leave out -s, -S, -p and -P",
        ));
    }
    if lists {
        args.redirect_output()?;
        let pmu = args.target.machine.cpu.iter();
        if pmu
            .clone()
            .any(|cpu| ["host", "none"].contains(&&*cpu.to_lowercase()))
        {
            return Err(exit::usage(
                "-L and -u need a family for --cpu\nhelp: `barepmc list --pmu NAME` knows more of them",
            ));
        }
        let words = pmu.map(|cpu| format!("--pmu={cpu}")).chain(["--".into()]);
        return list::run(parse_as(words.chain(args.described))?);
    }
    match args.replay.clone() {
        Some(log) => args.replay(&log),
        None => args.measure(),
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || (a.canonicalize().ok()).is_some_and(|a| Some(a) == b.canonicalize().ok())
}

impl Args {
    /// Makes the file of `-o` standard output, where the other commands write their results.
    fn redirect_output(&self) -> anyhow::Result<()> {
        let Some(path) = self.output.as_ref().filter(|path| *path != "-") else {
            return Ok(());
        };
        let name = path.display();
        let named = [&self.log, &self.replay, &self.target.qemu];
        let mut in_use = named.into_iter().flatten().chain(&self.target.elfs);
        if in_use.any(|other| is_same_file(path, other)) {
            return Err(exit::usage(format!(
                "{name} is in use, so it cannot be the output\nhelp: give -o another path"
            )));
        }
        let file = File::create(path).with_context(|| format!("cannot write {name}"))?;
        // SAFETY: both descriptors are open, and stay so.
        if unsafe { libc::dup2(file.as_raw_fd(), libc::STDOUT_FILENO) } < 0 {
            return Err(io::Error::last_os_error()).context(format!("cannot write {name}"));
        }
        Ok(())
    }

    fn convert(&self, log: &Path, selection: &Selection, flat: bool) -> anyhow::Result<()> {
        let profile = (self.conversions).write(log, &self.target.elfs, selection, flat)?;
        if self.louder > self.quieter {
            convert::show_diagnostics(&profile);
        }
        Ok(())
    }

    fn replay(&self, log: &Path) -> anyhow::Result<()> {
        let selection = Selection {
            cpus: self.counters.cpus.iter().map(|&cpu| cpu as u16).collect(),
            tasks: self.task_specs(),
            ..Selection::default()
        };
        let converts = self.conversions.any() || self.top;
        if !(converts || selection.cpus.is_empty() && selection.tasks.is_empty()) {
            return Err(exit::usage(
                "with -R, the options -c, -i and -t filter a profile\nhelp: add -G, -F, -T, -a, -g or -m",
            ));
        }
        self.redirect_output()?;
        if let Some(destination) = &self.log {
            copy_log(log, destination)?;
        }
        match (converts, &self.log) {
            (true, _) => self.convert(log, &selection, self.top),
            (false, None) => print_log(log),
            (false, Some(_)) => Ok(()),
        }
    }

    fn task_specs(&self) -> Vec<String> {
        let thread = self.thread.map(|id| id.to_string());
        self.tasks.iter().cloned().chain(thread).collect()
    }

    fn has(&self, mode: Mode) -> bool {
        self.counters.list.iter().any(|it| it.settings.mode == mode)
    }

    fn plan(&self) -> anyhow::Result<Checked> {
        let counters = &self.counters.list;
        let of_tasks = || counters.iter().filter(|it| it.settings.per_task);
        let has_per_task = of_tasks().next().is_some();
        let descendants = of_tasks().any(|it| it.descendants);
        let converts = self.conversions.any();
        let mistakes = [
            (
                counters.is_empty(),
                "there is nothing to measure\nhelp: name an event with -s, -S, -p or -P, or a log with -R",
            ),
            (
                !has_per_task && (!self.tasks.is_empty() || self.thread.is_some() && !converts),
                "-t and -i choose the tasks of -p and -P\nhelp: use one of those in place of -s or -S",
            ),
            (
                of_tasks().any(|it| it.descendants != descendants),
                "-d must be the same for each -p and -P, since they share one set of tasks\nhelp: put it before the first",
            ),
            (
                (converts || self.top) && !self.has(Mode::Sample),
                "a profile needs samples\nhelp: name an event with -S or -P, or a log with -R",
            ),
            (
                self.top && self.has(Mode::Count),
                "-T shows only samples\nhelp: leave out -s and -p",
            ),
            (
                self.log.as_ref().is_some_and(|log| log == "-")
                    && (self.top || converts || self.has(Mode::Count) || self.output.is_some()),
                "standard output cannot take both the log and results\nhelp: give -O a file",
            ),
        ];
        if let Some((_, message)) = mistakes.iter().find(|(made, _)| *made) {
            return Err(exit::usage(message));
        }
        for letter in &self.counters.idle {
            term::warn(format!(
                "-{letter} has no effect: it must come before a counter that it applies to"
            ));
        }
        let tasks = Some(self.task_specs()).filter(|_| has_per_task);
        if tasks.as_ref().is_some_and(Vec::is_empty) {
            term::note("with no -t, -p and -P measure every task");
        }
        let request = |counter: &counters::Counter| EventRequest {
            spec: Some(counter.spec.clone()),
            settings: counter.settings.clone(),
        };
        let plan = Plan {
            events: counters.iter().map(request).collect(),
            tasks: tasks.unwrap_or_default(),
            descendants,
            log_switches: counters.iter().any(|it| it.style.switches),
            interval: self.has(Mode::Count).then_some(self.interval),
            ..Plan::default()
        };
        plan.check()
    }

    /// The style of each of the kernel's events. One option may name several.
    fn styles(&self, kernel: &Recording) -> Vec<ColumnStyle> {
        let (catalog, pmu) = (Catalog::new(), kernel.cpus().find_map(session::pmu_of));
        let styles = self.counters.list.iter().flat_map(|counter| {
            let events = catalog.resolve(&counter.spec, pmu);
            std::iter::repeat_n(counter.style, events.map_or(1, |events| events.len()))
        });
        styles.collect()
    }

    fn measure(mut self) -> anyhow::Result<()> {
        let command = self.target.take_trailing(std::mem::take(&mut self.words));
        let plan = self.plan()?;
        self.target.check()?;
        let symbols = self.conversions.symbols(&self.target.elfs);
        // A path that is wrong is best found before measuring.
        symbols.symbolizer()?;
        let scratch = tempfile::tempdir()?;
        let log = (self.log.clone()).unwrap_or_else(|| scratch.path().join("log"));
        let output = Output::prepare(&log)?;
        self.redirect_output()?;

        let ends_with_tasks = command.is_empty() && !plan.plan.tasks.is_empty();
        let limits = Limits {
            wait: self.wait,
            duration: self.duration,
            command,
        };
        let session = Session::start(Target::open(&self.target)?, plan, limits, Some(output))?;
        if self.top {
            let options = TopOptions {
                interval: self.interval,
                accumulate: false,
                detail: self.conversions.detail(),
                threshold: self.conversions.threshold().unwrap_or(0.0),
            };
            let symbols = SymbolOptions {
                elfs: symbols.elfs,
                search_roots: symbols.search_roots,
                allow_mismatch: symbols.allow_mismatch,
            };
            top::run(session, symbols, &options)?;
        } else {
            self.watch(session, ends_with_tasks)?;
        }

        if self.conversions.any() {
            if !log.is_file() {
                bail!(
                    "the log went to {}, so it cannot be read here\nhelp: use -R where it was collected",
                    log.display()
                );
            }
            let selection = Selection {
                tasks: self.thread.iter().map(u64::to_string).collect(),
                ..Selection::default()
            };
            self.convert(&log, &selection, false)
        } else if self.log.is_none() && self.has(Mode::Sample) && !self.top {
            print_log(&log)
        } else {
            Ok(())
        }
    }

    fn conclude(&self, finished: &Finished) -> anyhow::Result<()> {
        let diagnosis = finished.recording.diagnosis();
        let no_samples = diagnosis.filter(|_| self.has(Mode::Sample));
        if let (Some(log), None, false) = (&self.log, &no_samples, self.quieter > self.louder) {
            return record::conclude(finished, &log.display().to_string());
        }
        finished.warn();
        finished.verdict()?;
        match no_samples {
            // The log is right about an event that is rare, and has its count.
            Some(why) if matches!(why.cause, Cause::TooShort | Cause::CountedNothing) => {
                term::warn(format!("there are no samples: {why}"));
            }
            Some(why) => bail!("there are no samples: {why}"),
            None => {}
        }
        Ok(())
    }

    /// Runs the session to its end, and prints counts as they come.
    fn watch(&self, mut session: Session, ends_with_tasks: bool) -> anyhow::Result<()> {
        let styles = session.recording().map(|kernel| self.styles(kernel));
        let mut columns = Columns::new(term::stdout(), styles.unwrap_or_default());
        let mut more = true;
        while more {
            more = session.step()?;
            if let Some(recording) = session.recording() {
                columns.update(recording)?;
                if ends_with_tasks && have_all_exited(recording) {
                    session.stop();
                }
            }
            session.show_progress();
        }
        let finished = session.finish()?;
        let tasks = finished.recording.tasks();
        if !self.tasks.is_empty() && tasks.clone().all(|task| !task.selected) {
            let names: Vec<_> = tasks.take(10).map(|task| term::safe(&task.name)).collect();
            bail!(
                "no task matched -t; the kernel's tasks include: {}",
                names.join(", ")
            );
        }
        self.conclude(&finished)?;
        if self.has(Mode::Count) && columns.is_empty() {
            bail!("no counts arrived\nhelp: the kernel must keep calling the pump");
        }
        Ok(())
    }
}

fn have_all_exited(recording: &Recording) -> bool {
    let mut selected = recording.tasks().filter(|task| task.selected).peekable();
    selected.peek().is_some() && selected.all(|task| task.exited)
}

fn print_log(log: &Path) -> anyhow::Result<()> {
    dump::run(parse_as([Path::new("--"), log])?)
}

fn copy_log(log: &Path, destination: &Path) -> anyhow::Result<()> {
    if is_same_file(log, destination) {
        return Err(exit::usage("-O and -R name the same file"));
    }
    let cannot_read = || format!("cannot read {}", log.display());
    let mut input = File::open(log).with_context(cannot_read)?;
    let mut output = Output::prepare(destination)?;
    let mut bytes = vec![0; 1 << 16];
    loop {
        match input.read(&mut bytes).with_context(cannot_read)? {
            0 => return Ok(()),
            length => output.write(&bytes[..length])?,
        }
    }
}
