//! One run of a test kernel, from power-on to its verdict.

use std::cell::Cell;
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::bail;
use barepmc_profile::internal::Lookup;
use barepmc_profile::internal::recording::{Capture, Recording};

use super::hang::{self, Whereabouts};
use super::monitor::{Invitation, Monitor};
use crate::session::{Attendance, Checked, Output};
use crate::target::{GuestExit, Target, TargetOptions};
use crate::{interrupt, term};

/// How long QEMU may take to build its machine.
const QEMU_START: Duration = Duration::from_secs(60);

/// How a kernel says that it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A write of this value to `isa-debug-exit`.
    Exit(u8),
    PowerOff,
}

impl std::str::FromStr for Signal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = match text.to_lowercase().strip_prefix("0x") {
            _ if text == "poweroff" => return Ok(Self::PowerOff),
            Some(digits) => u8::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let value = value.ok().filter(|&value| value < 0x80);
        value
            .map(Self::Exit)
            .ok_or("write a value from 0 to 0x7f, or `poweroff`")
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(value) => write!(f, "{value:#x}"),
            Self::PowerOff => f.write_str("poweroff"),
        }
    }
}

/// How to run a kernel.
pub struct Boot {
    pub target: TargetOptions,
    pub plan: Checked,
    /// What to measure instead in a kernel that reports its tasks.
    pub plan_with_tasks: Option<Checked>,
    /// What lets a waiting kernel go on, if it has no PMU and nobody needs one.
    pub plan_without_pmu: Option<Checked>,
    pub success: Signal,
    pub timeout: Option<Duration>,
}

/// What a run gave.
pub struct Ran {
    pub capture: Capture,
    pub elfs: Vec<PathBuf>,
    /// Why the kernel did not pass.
    pub failure: Option<String>,
    /// Whether the tool started a measurement.
    pub served: bool,
    /// Whether the kernel waited for one, and then never took the request.
    pub unserved: bool,
}

impl Boot {
    pub fn run(mut self, output: Option<Output>) -> anyhow::Result<Ran> {
        interrupt::catch();
        let invitation = Invitation::new()?;
        let arguments = &mut self.target.qemu_arguments;
        let waits_for_debugger = arguments.iter().any(|word| word == "-S");
        arguments.extend(invitation.arguments.clone());
        self.target.machine.needs_detail = self.plan.needs_detail;
        let target = Target::open(&self.target)?;
        let elfs = target.elfs.clone();
        let mut kernel = Attendance::new(target, output)?;

        let limit = self.timeout.filter(|_| !waits_for_debugger);
        let after = |time: Duration| Instant::now().checked_add(time);
        // The kernel's time begins once QEMU is ready, which on a busy machine takes a while.
        let deadline = Cell::new(limit.and_then(|limit| after(limit.max(QEMU_START))));
        let until = |end: Instant| end.saturating_duration_since(Instant::now());
        let left = || deadline.get().map_or(Duration::MAX, until);
        let (mut monitor, mut served, mut cut_short) = (None, false, None);
        let mut unserved = false;
        while !kernel.is_over() && cut_short.is_none() {
            // If QEMU gives up on its arguments, it says why itself.
            if let Some(mut connected) = invitation.accept()?
                && connected.greet().is_ok()
            {
                if !waits_for_debugger {
                    // A short kernel may end QEMU before it has answered.
                    let _ = connected.resume();
                }
                deadline.set(limit.and_then(after));
                monitor = Some(connected);
            }
            if let Some(plan) = kernel.waiting().map(|it| self.plan_for(it)) {
                match kernel.start(plan, left()) {
                    Ok(()) => served = true,
                    // A guest runs on for a moment after it asks QEMU to exit, and may wait again.
                    Err(_) if served && kernel.is_over() => {}
                    Err(error) if kernel.is_over() || left().is_zero() => {
                        term::warn(format!("{error:#}"));
                        unserved = true;
                    }
                    Err(error) => return Err(error),
                }
            }
            kernel.poll()?;
            if interrupt::take() {
                cut_short = Some("interrupted".to_owned());
            } else if let Some(limit) = limit.filter(|_| left().is_zero() && !kernel.is_over()) {
                cut_short = Some(format!(
                    "the kernel did not exit within {limit:?} (--timeout changes that)"
                ));
            }
        }

        let cpus = monitor.as_mut().filter(|_| cut_short.is_some());
        let cpus = cpus.map(hang::inspect);
        let (capture, exit) = kernel.finish()?;
        let failure = match (cut_short, cpus) {
            (Some(why), Some(Ok(cpus))) => Some(format!("{why}\n{}", name(&cpus, &elfs, &capture))),
            (Some(why), Some(Err(error))) => {
                Some(format!("{why}, and its CPUs cannot be read: {error:#}"))
            }
            (Some(why), None) => Some(why),
            (None, _) => self.judge(exit, monitor).err().map(|why| why.to_string()),
        };
        Ok(Ran {
            capture,
            elfs,
            failure,
            served,
            unserved,
        })
    }

    fn plan_for(&self, kernel: &Recording) -> &Checked {
        let has_pmu = kernel.cpus().any(|cpu| cpu.scheme.is_ok());
        let has_tasks = kernel.hello().is_some_and(|hello| hello.has_tasks);
        match (&self.plan_without_pmu, &self.plan_with_tasks) {
            (Some(plan), _) if !has_pmu => plan,
            (_, Some(plan)) if has_tasks => plan,
            _ => &self.plan,
        }
    }

    /// `monitor` is there if QEMU got as far as running the kernel.
    fn judge(&self, exit: Option<GuestExit>, monitor: Option<Monitor>) -> anyhow::Result<()> {
        let signal = match (exit.unwrap_or(GuestExit::Stopped), monitor) {
            (GuestExit::Wrote(value), _) => Signal::Exit(value),
            (GuestExit::Failed(status), Some(_)) if status.code() == Some(1) => Signal::Exit(0),
            (GuestExit::Reset, Some(monitor)) => match monitor.saw_power_off() {
                true => Signal::PowerOff,
                false => bail!(
                    "the kernel reset the machine, as a triple fault does\n\
                     help: `-- -d int` makes QEMU log each exception"
                ),
            },
            (exit, _) => bail!("{exit}"),
        };
        let success = self.success;
        let remedy = format!("help: if that means success, pass --success {signal}");
        match signal {
            _ if signal == success => Ok(()),
            Signal::Exit(value) => bail!(
                "the kernel failed: it wrote {signal} to isa-debug-exit (QEMU's status {}), and success is {success}\n{remedy}",
                value << 1 | 1
            ),
            Signal::PowerOff => bail!(
                "the kernel powered off without writing {success} to isa-debug-exit\n{remedy}"
            ),
        }
    }
}

fn name(cpus: &[Whereabouts], elfs: &[PathBuf], capture: &Capture) -> String {
    // A stand-in for the driver has no anchor in the kernel's code.
    let is_outside = (capture.recordings().filter_map(Recording::source)).any(|it| it.is_outside());
    let hello = capture.recordings().rev().find_map(Recording::hello);
    let hello = hello.filter(|_| !is_outside);
    let kernel = elfs.first().and_then(|elf| Lookup::open(elf, hello).ok());
    let mut lines: Vec<_> = cpus.iter().map(|it| it.describe(kernel.as_ref())).collect();
    if kernel.is_none() {
        lines.push("help: pass the kernel's ELF file with --elf, for names".into());
    }
    lines.join("\n")
}
