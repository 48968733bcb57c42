//! The options that every measuring command has.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use barepmc_wire::{Detail, EventConfig, MAX_COPIED_BYTES, MAX_DEPTH};

use super::detail::NOT_THROUGH_A_STUB;
use super::plan::DEFAULT_DEPTH;
use super::typing::Keys;
use super::{EventRequest, Limits, Output, Plan, Session, Settings};
use crate::exit;
use crate::outside::OutsideOptions;
use crate::target::{Target, TargetOptions};
use crate::values::{self, CpuList};

// Not a doc comment, which clap would show.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SampleOptions {
    /// Events, or nanoseconds of time, for each sample [default: from 65536 or about 1 ms, to fit the line]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(1..))]
    period: Option<u32>,
    /// Sample the last event of each period, and not a random one; a loop in step with it then misleads
    #[arg(long)]
    exact_period: bool,
    /// The most callers to keep with a sample; 0 keeps only the interrupted address
    #[arg(long, value_name = "N", default_value_t = DEFAULT_DEPTH)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=MAX_DEPTH as i64))]
    depth: u8,
    /// For code without frame pointers: have the driver copy the stack, and unwind it here [default: 1024]
    #[arg(long, value_name = "BYTES", conflicts_with = "depth")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1024")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_COPIED_BYTES as i64))]
    copy_stack: Option<u16>,
    /// Keep each sample's data address, latency and source; with no -e, sample L1 data misses
    #[arg(long, conflicts_with = "exact_period")]
    pub data: bool,
    /// Keep the last branches that were taken before each sample
    #[arg(short, long, conflicts_with = "exact_period")]
    branches: bool,
}

impl SampleOptions {
    pub fn settings(&self) -> Settings {
        let part = |is_asked, part| if is_asked { part } else { Detail::NONE };
        Settings {
            detail: part(self.data, Detail::DATA).with(part(self.branches, Detail::BRANCHES)),
            period: self.period,
            exact_period: self.exact_period,
            depth: (self.copy_stack)
                .map_or(self.depth, |bytes| EventConfig::depth_to_copy(bytes.into())),
            ..Settings::sampling()
        }
    }
}

// Not a doc comment, which clap would show.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Measurement")]
pub struct MeasureOptions {
    /// An event, or several with commas between; `barepmc list` shows them
    #[arg(short, long = "event", value_name = "SPEC")]
    pub events: Vec<String>,
    /// Add the events of Intel's perfmon or Linux's pmu-events JSON: one CPU's file or folder, or the whole tree
    #[arg(long = "event-file", value_name = "PATH")]
    event_files: Vec<PathBuf>,
    /// Measure only the task with this id, or those whose name matches this regular expression
    #[arg(short, long = "task", value_name = "TASK")]
    pub tasks: Vec<String>,
    /// Also measure the tasks that those spawn
    #[arg(short, long, requires = "tasks")]
    descendants: bool,
    /// Log a task's counts each time that it leaves a CPU
    #[arg(long)]
    pub switches: bool,
    /// Measure only on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "LIST")]
    pub cpus: Option<CpuList>,
    /// Stop after this long
    #[arg(short = 'l', long, value_name = "SECONDS", value_parser = values::seconds)]
    pub duration: Option<Duration>,
    /// Stop once the kernel has printed this text on its console
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        conflicts_with = "gdb"
    )]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    until: Option<String>,
    /// Type standard input on an attached kernel's console even if it is a pipe or a file
    #[arg(long, conflicts_with_all = ["listen", "gdb"])]
    stdin: bool,
    /// Give up if the kernel has not answered after this long [default: 10 to 60, by target]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    wait: Option<Duration>,
    /// A host command, for whose run the measurement lasts. After `--`, arguments for QEMU may come
    /// first, with a second `--` before the command
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub outside: OutsideOptions,
}

impl MeasureOptions {
    /// `settings` on the CPUs and tasks that were chosen.
    pub fn narrow(&self, settings: Settings) -> Settings {
        Settings {
            cpus: self.cpus.clone().unwrap_or_default().0,
            per_task: settings.per_task || self.switches || !self.tasks.is_empty(),
            ..settings
        }
    }

    /// The plan that measures each event with `settings`, or the usual events if none was named.
    pub fn plan(&self, settings: Settings) -> Plan {
        let settings = self.narrow(settings);
        let usual = self.events.is_empty().then_some(None);
        let specs = self.events.iter().cloned().map(Some).chain(usual);
        Plan {
            events: specs
                .map(|spec| EventRequest {
                    spec,
                    settings: settings.clone(),
                })
                .collect(),
            event_files: self.event_files.clone(),
            tasks: self.tasks.clone(),
            descendants: self.descendants,
            log_switches: self.switches,
            interval: None,
        }
    }

    /// Asks for every instruction to be counted by its address, and gives the plan for that.
    pub fn exact_plan(&mut self) -> anyhow::Result<Plan> {
        self.outside.exact = true;
        if self.events.is_empty() {
            self.events.push("instructions".into());
        }
        let is_instructions = |spec: &&String| {
            matches!(
                spec.as_str(),
                "instructions" | "instructions:k" | "instructions:u"
            )
        };
        if let Some(spec) = self.events.iter().find(|spec| !is_instructions(spec)) {
            return Err(exit::usage(format!(
                "--exact counts instructions, instructions:k or instructions:u, and not {spec}\n\
                 help: `--no-driver -n 1` samples every occurrence of any event"
            )));
        }
        Ok(self.plan(Settings {
            period: Some(1),
            exact_period: true,
            depth: 0,
            ..Settings::sampling()
        }))
    }

    /// Checks all that can be checked, and only then opens the target and starts `plan`.
    /// `output` is prepared last, since that may connect to a listener.
    pub fn start(
        mut self,
        plan: Plan,
        output: impl FnOnce() -> anyhow::Result<Option<Output>>,
    ) -> anyhow::Result<Session> {
        let command = self.target.take_trailing(self.words);
        // The demo has no use for keys, and they may be the shell's next command.
        let is_deaf = self.target.demo.is_some() && !self.stdin;
        self.outside.leaves_input_alone |= !command.is_empty() || is_deaf;
        let is_time = |spec: &str| {
            spec.split([':', '/', ','])
                .next()
                .is_some_and(|name| name.trim().eq_ignore_ascii_case("time"))
        };
        self.outside.samples_time =
            (plan.events.iter()).any(|it| it.spec.as_deref().is_some_and(is_time));
        let keys = match (self.outside.leaves_input_alone, self.stdin) {
            (true, true) => {
                return Err(exit::usage(
                    "--stdin needs standard input, which the host command or the display has\n\
                     help: leave it out",
                ));
            }
            (true, false) => Keys::None,
            (false, true) => Keys::All,
            (false, false) => Keys::Usual,
        };
        self.target.attends_console = true;
        self.target.outside = Some(self.outside);
        self.target.check()?;
        let plan = plan.check()?;
        if plan.needs_detail && self.target.gdb().is_some() {
            return Err(exit::usage(NOT_THROUGH_A_STUB));
        }
        self.target.machine.needs_detail = plan.needs_detail;
        let output = output()?;
        let limits = Limits {
            wait: self.wait,
            duration: self.duration,
            until: self.until,
            command,
            keys,
        };
        Session::start(Target::open(&self.target)?, plan, limits, output)
    }
}
