//! `barepmc pmcstat`: FreeBSD's command line, over the code of the other commands.

mod convert;
mod counters;
mod measure;
mod replay;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use super::list;
use crate::reading::{self, Selection};
use crate::target::TargetOptions;
use crate::{exit, term, values};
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
    #[arg(short = 'i', value_name = "ID", value_parser = task_id)]
    thread: Option<u64>,
    /// The time between rows of counts, or refreshes of -T
    #[arg(short = 'w', value_name = "SECONDS", default_value = "5", value_parser = values::seconds)]
    interval: Duration,
    /// Stop after this long
    #[arg(short = 'l', value_name = "SECONDS", value_parser = values::seconds)]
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
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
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

fn task_id(text: &str) -> Result<u64, &'static str> {
    values::task_id(text).ok_or("write a task's id, as in 31 or 0x1f; -t takes names")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let lists = args.list || !args.described.is_empty();
    if (lists || args.replay.is_some()) && !args.counters.list.is_empty() {
        return Err(exit::usage(
            "-R, -L and -u measure nothing\nhelp: leave out -s, -S, -p and -P",
        ));
    }
    args.explain_idle_options();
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
        let file = reading::create(path).with_context(|| format!("cannot write {name}"))?;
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

    fn task_specs(&self) -> Vec<String> {
        let thread = self.thread.map(|id| id.to_string());
        self.tasks.iter().cloned().chain(thread).collect()
    }

    /// Says why each option that FreeBSD needs, and that was given, is not needed here.
    fn explain_idle_options(&self) {
        let user_chains = self.counters.has_user_chains.then_some(
            "-U has no effect: a chain goes on into ring 3 whenever the kernel gives the user's registers",
        );
        let idle = user_chains
            .into_iter()
            .chain(self.conversions.idle_options());
        idle.for_each(term::warn);
    }
}
