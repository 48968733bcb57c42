//! What a user says about the target, on the command line of any command that has one.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::exit;
use crate::outside::OutsideOptions;
use crate::qemu::MachineOptions;

/// The port of a QEMU guest that carries the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Port {
    #[default]
    Com1,
    Com2,
    /// Port 0xE9, which only transmits
    Debugcon,
    /// A virtio console on PCI, which costs a hypervisor far fewer exits
    Virtio,
}

// Not a doc comment, which clap would show.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Target")]
#[command(group = clap::ArgGroup::new("target"))]
pub struct TargetOptions {
    /// Boot the demo kernel in QEMU and run a workload: mix, split, masked, deep, cache, data, sharing, tasks, serve
    #[arg(long, group = "target", value_name = "WORKLOAD")]
    #[arg(num_args = 0..=1, default_missing_value = "mix")]
    pub demo: Option<String>,
    /// Boot a kernel, a UEFI application, a disk image or an ISO in QEMU
    #[arg(long, group = "target", value_name = "KERNEL")]
    pub qemu: Option<PathBuf>,
    /// Attach to a kernel on a serial port; `barepmc ports` lists them
    #[arg(long, group = "target", value_name = "DEVICE")]
    pub serial: Option<PathBuf>,
    /// Attach to a kernel whose serial line is served over TCP
    #[arg(long, group = "target", value_name = "HOST:PORT")]
    pub tcp: Option<String>,
    /// Attach to a kernel whose serial line is served on a Unix socket
    #[arg(long, group = "target", value_name = "PATH")]
    pub unix: Option<PathBuf>,
    /// Run a shell command, such as a hypervisor, whose standard input and output are the serial line
    #[arg(long, group = "target", value_name = "COMMAND")]
    pub exec: Option<String>,
    /// The serial port's rate [default: 115200]. In QEMU, slow the line down to this rate
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(300..))]
    pub baud: Option<u32>,
    /// Send nothing, and take the measurement that the kernel sets up itself
    #[arg(long)]
    pub listen: bool,
    /// Use only printable ASCII, for a line that is not 8-bit clean
    #[arg(long, conflicts_with = "listen")]
    pub text_safe: bool,
    /// An ELF file that the target runs, for symbols: the kernel first, then modules and programs
    #[arg(long = "elf", value_name = "ELF")]
    pub elfs: Vec<PathBuf>,

    #[command(flatten, next_help_heading = "QEMU")]
    pub machine: MachineOptions,
    /// The kernel's command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub append: Option<String>,
    /// Run the 32-bit demo kernel, as p6 and k7 always do
    #[arg(long)]
    pub i686: bool,
    /// Boot with UEFI firmware, as a UEFI application always does
    #[arg(long)]
    pub uefi: bool,
    /// The guest's port that carries the stream [default: com1]
    #[arg(long, value_enum)]
    pub port: Option<Port>,
    /// More arguments for QEMU. Each command has its own way to take them.
    #[arg(skip)]
    pub qemu_arguments: Vec<OsString>,
    /// Whether the command reads a console that has a port of its own, and types on it.
    #[arg(skip)]
    pub attends_console: bool,
    /// Set by the commands that can measure a kernel with no driver.
    #[arg(skip)]
    pub outside: Option<OutsideOptions>,
}

impl TargetOptions {
    /// Whether the tool boots the target, rather than attaching to it.
    pub fn boots(&self) -> bool {
        self.demo.is_some() || self.qemu.is_some()
    }

    /// The demo's workload, if that is the target.
    pub fn workload(&self) -> Option<&str> {
        self.demo.as_deref()?.split(' ').next()
    }

    /// The machine to boot: the user's, with what the demo's workload needs where they have not chosen.
    pub fn machine_to_boot(&self) -> MachineOptions {
        let mut machine = self.machine.clone();
        if self.workload() == Some("sharing") {
            let has_smp = |word: &OsString| word == "-smp" || word == "--smp";
            if !self.qemu_arguments.iter().any(has_smp) {
                machine.smp.get_or_insert(2);
            }
            // The threads of a busy host seldom run at once, and would hardly ever contend.
            machine.prefers_turns = true;
        }
        machine
    }

    /// Whether any target is named.
    pub fn is_given(&self) -> bool {
        self.boots()
            || self.serial.is_some()
            || self.tcp.is_some()
            || self.unix.is_some()
            || self.exec.is_some()
            || self.gdb().is_some()
    }

    /// The address of a debugger's stub, if that is the target.
    pub fn gdb(&self) -> Option<&str> {
        self.outside.as_ref()?.gdb.as_deref()
    }

    /// An option that was given, and speaks of the line to a driver.
    pub fn option_of_line(&self) -> Option<&'static str> {
        let options = [
            ("--listen", self.listen),
            ("--text-safe", self.text_safe),
            ("--baud", self.baud.is_some()),
            ("--port", self.port.is_some()),
        ];
        options.iter().find(|it| it.1).map(|it| it.0)
    }

    /// Splits the words after the options, `[QEMU-ARGS --] [COMMAND]`. Keeps QEMU's, which start
    /// with a hyphen, and returns the command.
    pub fn take_trailing(&mut self, mut words: Vec<OsString>) -> Vec<OsString> {
        let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
        if !words.first().is_some_and(is_option) {
            return words;
        }
        let end = words.iter().position(|word| word == "--");
        let command = words.split_off(end.unwrap_or(words.len()));
        self.qemu_arguments = words;
        command.into_iter().skip(1).collect()
    }

    /// Refuses an option that this kind of target would ignore.
    pub fn check(&self) -> anyhow::Result<()> {
        if !self.is_given() {
            return Err(exit::usage(
                "no target was given\nhelp: name one with --demo WORKLOAD, --qemu KERNEL, \
                 --serial DEVICE, --tcp HOST:PORT, --unix PATH or --exec COMMAND",
            ));
        }
        if self.workload() == Some("sharing") && self.machine.smp == Some(1) {
            return Err(exit::usage(
                "the workload `sharing` needs two CPUs\nhelp: leave out --smp, or use --smp 2",
            ));
        }
        let booted = (self.boots(), "--demo or --qemu");
        let demo = (self.demo.is_some(), "--demo");
        let qemu = (self.qemu.is_some(), "--qemu");
        let paced = (
            self.boots() || self.serial.is_some(),
            "--serial, --demo or --qemu",
        );
        let no_driver = self.outside.as_ref().is_some_and(|it| it.no_driver);
        if let Some(option) = self
            .outside
            .as_ref()
            .and_then(OutsideOptions::option_of_emulator)
        {
            if !self.boots() {
                return Err(exit::usage(format!(
                    "{option} needs a guest that the tool boots\nhelp: use --qemu KERNEL"
                )));
            }
            if let Some(other) = self.option_of_line() {
                return Err(exit::usage(format!(
                    "{other} is for the line to a driver, which {option} does without\nhelp: leave it out"
                )));
            }
        }
        let from_outside = (
            self.boots() || self.gdb().is_some(),
            "--demo, --qemu or --gdb",
        );
        if let Some(option) = self
            .option_of_line()
            .filter(|_| no_driver || self.gdb().is_some())
        {
            return Err(exit::usage(format!(
                "{option} is for the line to a driver, which --gdb and --no-driver do without\nhelp: leave it out"
            )));
        }
        let options = [
            ("--no-driver", no_driver, from_outside),
            ("--cpu", self.machine.cpu.is_some(), booted),
            ("--accel", self.machine.accel.is_some(), booted),
            ("--smp", self.machine.smp.is_some(), booted),
            ("--schedule", self.machine.schedule.is_some(), booted),
            ("--pmu-option", !self.machine.pmu_options.is_empty(), booted),
            ("--append", self.append.is_some(), booted),
            ("--port", self.port.is_some(), booted),
            (
                "an argument for QEMU",
                !self.qemu_arguments.is_empty(),
                booted,
            ),
            ("--i686", self.i686, demo),
            ("--uefi", self.uefi, qemu),
            ("--baud", self.baud.is_some(), paced),
        ];
        for (option, given, (applies, targets)) in options {
            if given && !applies {
                return Err(exit::usage(format!(
                    "{option} needs {targets}\nhelp: leave it out"
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> [String; 2] {
        let mut options = TargetOptions::default();
        let command = options.take_trailing(line.split(' ').map(Into::into).collect());
        [options.qemu_arguments, command]
            .map(|words| words.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn trailing_words_go_to_qemu_or_the_host() {
        assert_eq!(split("-m 512"), ["-m 512", ""]);
        assert_eq!(split("wrk -t2 -- x"), ["", "wrk -t2 -- x"]);
        assert_eq!(split("-m 512 -- sleep 2"), ["-m 512", "sleep 2"]);
    }
}
