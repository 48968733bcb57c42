//! QEMU: which program, accelerator, CPU and plugin give a guest the PMU that was asked for.

mod fetch;
mod kvm;
mod locate;
mod plugin;
mod probe;
mod process;
mod remedy;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Command;

use anyhow::anyhow;
use barepmc_vpmu::{MODELS, Model};
use clap::builder::{PossibleValue, PossibleValuesParser};

pub use fetch::set_up;
pub use process::Process;

use crate::{exit, term};

const QEMU_64: &str = "qemu-system-x86_64";
const QEMU_32: &str = "qemu-system-i386";

/// Of the five families it has the most counters, and runs kernels built for x86-64-v2.
const DEFAULT_MODEL: &str = "corei7";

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
    /// How many CPUs the guest has
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub smp: Option<u16>,
    /// Pass an argument to the emulated PMU, such as report=FILE
    #[arg(long = "pmu-option", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub pmu_options: Vec<String>,
}

/// A QEMU, with the arguments that give it its CPUs and their PMU.
pub struct Machine {
    program: PathBuf,
    arguments: Vec<OsString>,
    /// Whether the CPU runs 64-bit code.
    pub long_mode: bool,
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
        let pmu_options = &options.pmu_options;
        let mut machine = match options.cpu.as_deref().map(str::to_lowercase).as_deref() {
            Some(cpu @ ("host" | "none")) if !pmu_options.is_empty() => {
                return Err(exit::usage(format!(
                    "--pmu-option is for the emulated PMU, which --cpu {cpu} does not use"
                )));
            }
            Some("host") => Self::kvm()?,
            Some("none") => Self::without_pmu()?,
            Some(model) => {
                Self::emulated(model, pmu_options).map_err(|error| match Self::without_pmu() {
                    Ok(_) => anyhow!("{error:#}\nhelp: `--cpu none` profiles by time on any QEMU"),
                    Err(_) => error,
                })?
            }
            None => Self::best(pmu_options)?,
        };
        if let Some(count) = options.smp {
            let smp = ["-smp".into(), count.to_string().into()];
            machine.arguments.extend(smp);
        }
        Ok(machine)
    }

    fn best(pmu_options: &[String]) -> anyhow::Result<Self> {
        if pmu_options.is_empty()
            && kvm::may_have_pmu()
            && let Ok(machine) = Self::kvm()
        {
            term::note("using --cpu host: KVM with its virtual PMU");
            return Ok(machine);
        }
        match Self::emulated(DEFAULT_MODEL, pmu_options) {
            Ok(machine) => {
                term::note(format!("using --cpu {DEFAULT_MODEL}: the emulated PMU"));
                Ok(machine)
            }
            Err(error) if !pmu_options.is_empty() => Err(error),
            Err(error) => {
                let Ok(machine) = Self::without_pmu() else {
                    return Err(error);
                };
                term::warn(format!(
                    "using --cpu none, which only profiles by time: {error:#}"
                ));
                Ok(machine)
            }
        }
    }

    fn with(program: PathBuf, accelerator: &str, cpu: &str) -> Self {
        Self {
            program,
            arguments: ["-accel", accelerator, "-cpu", cpu].map(Into::into).into(),
            long_mode: true,
        }
    }

    fn without_pmu() -> anyhow::Result<Self> {
        Ok(Self::with(locate::any(QEMU_64)?, "tcg", "max"))
    }

    fn kvm() -> anyhow::Result<Self> {
        kvm::check_device()?;
        let machine = Self::with(locate::any(QEMU_64)?, "kvm", "host,pmu=on");
        kvm::check_counters(&machine)?;
        Ok(machine)
    }

    fn emulated(name: &str, pmu_options: &[String]) -> anyhow::Result<Self> {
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
        for option in pmu_options {
            plugin.push(",");
            plugin.push(option_value(option));
        }
        let mut machine = Self::with(program, "tcg", model.qemu_cpu());
        machine.arguments.extend(["-plugin".into(), plugin]);
        machine.long_mode = model.has_long_mode();
        Ok(machine)
    }

    /// The command so far. It has no devices and nothing to boot.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command
    }
}
