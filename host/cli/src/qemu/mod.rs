//! QEMU: which program, accelerator, CPU and plugin give a guest the PMU that was asked for.

mod accelerator;
mod fetch;
mod kvm;
mod locate;
pub mod ovmf;
mod plugin;
mod probe;
mod process;
mod processor;
mod remedy;
mod schedule;

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Command;

use anyhow::anyhow;
use barepmc_vpmu::{MODELS, Model};
use clap::builder::{PossibleValue, PossibleValuesParser};

pub use accelerator::Accelerator;
use accelerator::Wishes;
pub use fetch::{fetch_part, set_up};
pub use process::Process;

use crate::{exit, term};

const QEMU_64: &str = "qemu-system-x86_64";
const QEMU_32: &str = "qemu-system-i386";

/// Of the five families it has the most counters, and runs kernels built for x86-64-v2.
const DEFAULT_MODEL: &str = "corei7";

const USING_HOST: &str = "using --cpu host: KVM with its virtual PMU";
const KVM_LACKS_DETAIL: &str = "KVM gives its guests no data addresses, and seldom PEBS or branch \
                                records; `--cpu host` tries it all the same";
const USING_NONE: &str = "using --cpu none, which only profiles by time";

fn cpu_names() -> PossibleValuesParser {
    let emulated = MODELS.iter().map(|model| PossibleValue::new(model.name()));
    PossibleValuesParser::new(emulated.chain(["host", "none"].map(PossibleValue::new)))
}

fn key_and_value(text: &str) -> Result<String, &'static str> {
    match text.split_once('=') {
        Some(("model", _)) => Err("--cpu chooses the model"),
        Some((key, _)) if !key.is_empty() => Ok(text.into()),
        _ => Err("write it as KEY=VALUE"),
    }
}

// The virtual machine that a user asks for. Not a doc comment, which clap would show.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct MachineOptions {
    /// The PMU: a family to emulate, `host` for KVM's, or `none` [default: the best that works]
    #[arg(long, value_parser = cpu_names(), ignore_case = true)]
    pub cpu: Option<String>,
    /// What runs the guest [default: what --cpu needs, and for `none` the faster]
    #[arg(long, value_enum, ignore_case = true)]
    pub accel: Option<Accelerator>,
    /// How many CPUs the guest has
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub smp: Option<u16>,
    /// Who decides when each emulated CPU runs [default: turns for `run`, or else host]
    #[arg(long, value_enum, ignore_case = true)]
    pub schedule: Option<schedule::Schedule>,
    /// Whether that default is turns.
    #[arg(skip)]
    pub prefers_turns: bool,
    /// Whether the measurement needs PEBS, IBS or branch records.
    #[arg(skip)]
    pub needs_detail: bool,
    /// The plugin's sockets to the tool, if it is to measure from outside.
    #[arg(skip)]
    pub link: Option<[RawFd; 2]>,
    /// Pass an argument to the emulated PMU, such as report=FILE
    #[arg(long = "pmu-option", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub pmu_options: Vec<String>,
}

/// A QEMU, with the arguments that give it its CPUs and their PMU.
pub struct Machine {
    program: PathBuf,
    accelerator: Accelerator,
    /// Whether the user's own arguments name the accelerator.
    leaves_accel_out: bool,
    cpu: &'static str,
    arguments: Vec<OsString>,
    /// The value of `-plugin` for the emulated PMU, without the user's options.
    plugin: Option<OsString>,
    takes_turns: bool,
    /// The model of the emulated PMU, if it has one.
    pub model: Option<&'static Model>,
    /// Whether the CPU runs 64-bit code.
    pub long_mode: bool,
    /// Whether the user's own `-cpu` shows the guest another processor than the PMU's.
    pub has_other_cpu: bool,
}

/// A QEMU of any version, which is enough for a machine without the emulated PMU.
fn any_qemu() -> anyhow::Result<PathBuf> {
    locate::any(QEMU_64).map_err(|missing| anyhow!("{missing}\n{}", remedy::for_any()))
}

/// A value for one of QEMU's comma-separated options.
pub fn option_value(value: impl AsRef<OsStr>) -> OsString {
    let bytes = value.as_ref().as_bytes();
    let pieces: Vec<_> = bytes.split(|&byte| byte == b',').collect();
    OsString::from_vec(pieces.join(&b",,"[..]))
}

impl Machine {
    /// Finds what `options` need. With no CPU named it takes the best that works, and says which.
    pub fn new(options: &MachineOptions) -> anyhow::Result<Self> {
        Self::beside(options, &[])
    }

    /// The same, for a command line that will also have the user's own `arguments`.
    pub fn beside(options: &MachineOptions, arguments: &[OsString]) -> anyhow::Result<Self> {
        use Accelerator::{Kvm, Tcg};
        let (pmu_options, wishes) = (&options.pmu_options, &Wishes::of(arguments));
        let cpu = options.cpu.as_deref().map(str::to_lowercase);
        let mut machine = match (cpu.as_deref(), options.accel) {
            (Some(cpu @ ("host" | "none")), _) if !pmu_options.is_empty() => {
                return Err(exit::usage(format!(
                    "--pmu-option is for the emulated PMU, which --cpu {cpu} does not use"
                )));
            }
            (Some("host"), Some(Tcg)) => {
                return Err(exit::usage(
                    "--cpu host is KVM's PMU, and --accel tcg turns KVM off\nhelp: leave one out",
                ));
            }
            (Some("host"), _) => Self::with_kvms_pmu()?,
            (Some("none"), Some(accelerator)) => Self::without_pmu(accelerator)?,
            (Some("none"), None) => Self::fastest(options, wishes)?,
            (_, Some(Kvm)) if cpu.is_some() || !pmu_options.is_empty() => {
                return Err(exit::usage(
                    "the emulated PMU does not run under --accel kvm\n\
                     help: leave that out, or use --cpu host or --cpu none",
                ));
            }
            (Some(model), _) => {
                Self::emulated(model, options).map_err(|error| match any_qemu() {
                    Ok(_) => anyhow!("{error:#}\nhelp: `--cpu none` profiles by time on any QEMU"),
                    Err(_) => error,
                })?
            }
            (None, Some(Kvm)) => Self::best_under_kvm()?,
            (None, _) => Self::best(options, wishes)?,
        };
        // QEMU takes the first accelerator that works, so the user's settings would go unused.
        machine.leaves_accel_out = wishes.named == Some(machine.accelerator);
        if wishes.excludes_accel_option && !machine.leaves_accel_out {
            return Err(exit::usage(
                "the arguments for QEMU name an accelerator that does not suit --cpu or --accel\n\
                 help: leave it out; KVM goes with --cpu host or --cpu none",
            ));
        }
        let is_from_outside = options.link.is_some() && machine.model.is_some();
        if let Some(model) = wishes.cpu_model.as_ref().filter(|_| !is_from_outside) {
            machine.take_other_cpu(model);
        }
        machine.schedule(options, wishes)?;
        if let Some(count) = options.smp {
            machine.add_cpus(count, wishes);
        }
        Ok(machine)
    }

    fn best(options: &MachineOptions, wishes: &Wishes) -> anyhow::Result<Self> {
        let pmu_options = &options.pmu_options;
        let needs_emulation = !pmu_options.is_empty()
            || options.link.is_some()
            || wishes.count_instructions
            || options.accel.or(wishes.named) == Some(Accelerator::Tcg);
        let has_host =
            !needs_emulation && kvm::may_have_pmu() && kvm::check_device("--cpu host").is_ok();
        if has_host && options.needs_detail {
            term::note(KVM_LACKS_DETAIL);
        } else if has_host {
            match Self::with_kvms_pmu() {
                Ok(machine) => {
                    term::note(USING_HOST);
                    return Ok(machine);
                }
                // Such a host should have one, so the change from the usual needs its reason.
                Err(error) => term::note(format!("{error:#}").lines().next().unwrap_or_default()),
            }
        }
        if wishes.excludes_accel_option && wishes.named == Some(Accelerator::Kvm) {
            return Self::best_under_kvm();
        }
        match Self::emulated(DEFAULT_MODEL, options) {
            Ok(machine) => {
                term::note(format!("using --cpu {DEFAULT_MODEL}: the emulated PMU"));
                Ok(machine)
            }
            Err(error) if !pmu_options.is_empty() || options.needs_detail => Err(error),
            Err(error) => {
                let machine = match options.accel {
                    Some(accelerator) => Self::without_pmu(accelerator),
                    None => Self::fastest(options, wishes),
                };
                let Ok(machine) = machine else {
                    return Err(error);
                };
                term::warn(format!("{USING_NONE}: {error:#}"));
                Ok(machine)
            }
        }
    }

    fn best_under_kvm() -> anyhow::Result<Self> {
        let without_pmu = Self::without_pmu(Accelerator::Kvm)?;
        match Self::with_kvms_pmu() {
            Ok(machine) => {
                term::note(USING_HOST);
                Ok(machine)
            }
            Err(error) => {
                term::warn(format!("{USING_NONE}: {error:#}"));
                Ok(without_pmu)
            }
        }
    }

    /// A machine with no PMU, under KVM if that suits the user's arguments and is the faster.
    fn fastest(options: &MachineOptions, wishes: &Wishes) -> anyhow::Result<Self> {
        let emulated = Self::without_pmu(Accelerator::Tcg)?;
        let kvm = Self::without_pmu(Accelerator::Kvm);
        let is_huge = options.smp.is_some_and(|cpus| cpus > 255);
        match (wishes.named, kvm) {
            (Some(Accelerator::Kvm), kvm) if wishes.excludes_accel_option => kvm,
            (Some(Accelerator::Kvm), Ok(kvm)) if !wishes.count_instructions => Ok(kvm),
            (None, Ok(kvm))
                if !wishes.suit_emulation && !is_huge && kvm::is_faster(&kvm, &emulated) =>
            {
                term::note("using --accel kvm, which is faster here than software emulation");
                Ok(kvm)
            }
            _ => Ok(emulated),
        }
    }

    fn with(program: PathBuf, accelerator: Accelerator, cpu: &'static str) -> Self {
        Self {
            program,
            accelerator,
            leaves_accel_out: false,
            cpu,
            arguments: Vec::new(),
            plugin: None,
            takes_turns: false,
            model: None,
            long_mode: true,
            has_other_cpu: false,
        }
    }

    fn without_pmu(accelerator: Accelerator) -> anyhow::Result<Self> {
        let cpu = match accelerator {
            Accelerator::Kvm => kvm::check_device("--accel kvm").map(|()| "max,pmu=off")?,
            Accelerator::Tcg => "max",
        };
        Ok(Self::with(any_qemu()?, accelerator, cpu))
    }

    fn with_kvms_pmu() -> anyhow::Result<Self> {
        kvm::check_device("--cpu host")?;
        let machine = Self::with(any_qemu()?, Accelerator::Kvm, "host,pmu=on");
        kvm::check_counters(&machine)?;
        Ok(machine)
    }

    fn emulated(name: &str, options: &MachineOptions) -> anyhow::Result<Self> {
        let Some(model) = Model::named(name) else {
            return Err(exit::usage(format!("there is no emulated PMU `{name}`")));
        };
        let mut plugin = plugin::option(name)?;
        let program = if model.has_long_mode() {
            QEMU_64
        } else {
            QEMU_32
        };
        let program = locate::for_emulated_pmu(program, &plugin)
            .map_err(|unsuitable| anyhow!("{unsuitable}\n{}", remedy::for_emulated_pmu()))?;
        let mut machine = Self::with(program, Accelerator::Tcg, model.qemu_cpu());
        machine.plugin = Some(plugin.clone());
        machine.model = Some(model);
        if let Some([commands, messages]) = options.link {
            plugin.push(format!(",tool={commands}:{messages}"));
        }
        for option in &options.pmu_options {
            plugin.push(",");
            plugin.push(option_value(option));
        }
        machine.arguments.extend(["-plugin".into(), plugin]);
        machine.long_mode = model.has_long_mode();
        Ok(machine)
    }

    /// The command so far. It has no devices and nothing to boot.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        let is_kvm = self.accelerator == Accelerator::Kvm;
        if self.takes_turns {
            command.args(["-accel", "tcg,thread=single"]);
        } else if !self.leaves_accel_out {
            command.args(["-accel", if is_kvm { "kvm" } else { "tcg" }]);
        }
        // This takes QEMU's PIT and I/O APIC. KVM's own wait for an end-of-interrupt after each tick,
        // which an NMI never gets. A later -machine of the user's wins.
        if is_kvm {
            command.args(["-machine", "kernel-irqchip=split"]);
        }
        command.args(["-cpu", self.cpu]).args(&self.arguments);
        command
    }
}
