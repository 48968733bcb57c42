//! A kernel that the tool boots in QEMU.

use std::fmt;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::console::ConsolePort;
use super::ends::Ends;
use super::image::{self, Image};
use super::multiboot::Relabelled;
use super::plain_path::PlainPaths;
use super::{Port, TargetOptions, launcher};
use crate::qemu::{Machine, Process, option_value};
use crate::{demo, exit, term};

/// What Linux charges a socket's buffer for each of QEMU's one-byte writes, halved since it doubles
/// the size that is asked for.
const BUFFER_PER_BYTE: usize = 384;

/// Words in QEMU's messages, and what a user of this tool can do about them.
const REMEDIES: [(&str, &str); 3] = [
    (
        "cannot use stdio by multiple",
        "QEMU's stdio carries the stream; send other devices to file:/dev/stderr",
    ),
    (
        "requires x2APIC",
        "this CPU model allows at most --smp 255; --cpu corei7 and zen allow more",
    ),
    (
        "without PVH ELF Note",
        "this ELF file has neither a Multiboot header nor a PVH note; \
         boot its disk image or ISO instead, and name it with --elf",
    ),
];

/// After one of these messages QEMU holds its guest still for ever.
const KVM_FAILURES: [&str; 2] = ["KVM internal error", "KVM: entry failed"];

/// How QEMU ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestExit {
    /// The tool ended it.
    Stopped,
    /// The kernel reset the machine or turned it off.
    Reset,
    /// The kernel wrote this value, which is not 0, to `isa-debug-exit` at port 0xF4.
    Wrote(u8),
    /// The emulated PMU saw an access that faults on the real part.
    PmuFault,
    /// The same, in a guest to which the user's own `-cpu` showed another processor.
    OtherCpu,
    /// KVM could not go on running the kernel.
    KvmFailed,
    /// QEMU failed. Status 1 may also mean that the kernel wrote 0 to `isa-debug-exit`.
    Failed(ExitStatus),
}

impl GuestExit {
    /// Whether QEMU or the emulated PMU, rather than the kernel, ended the run.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::PmuFault | Self::OtherCpu | Self::KvmFailed | Self::Failed(_)
        )
    }

    fn of(status: ExitStatus) -> Self {
        match status.code() {
            Some(0) => Self::Reset,
            Some(barepmc_vpmu::FAULT_EXIT_STATUS) => Self::PmuFault,
            Some(code) if code > 1 && code & 1 == 1 => Self::Wrote((code >> 1) as u8),
            _ => Self::Failed(status),
        }
    }
}

impl fmt::Display for GuestExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("QEMU was stopped"),
            Self::Reset => f.write_str("the kernel powered off or reset (as a triple fault does)"),
            Self::Wrote(value) => write!(f, "the kernel exited with {value:#x}"),
            Self::PmuFault => {
                f.write_str("the kernel made a PMU access that faults on the real CPU")
            }
            Self::OtherCpu => {
                f.write_str("QEMU's -cpu led the kernel to registers that the emulated PMU lacks")
            }
            Self::KvmFailed => {
                f.write_str("KVM could not run the kernel (`--accel tcg` does without KVM)")
            }
            Self::Failed(status) => write!(f, "QEMU ended ({status})"),
        }
    }
}

/// A running QEMU.
pub struct Guest {
    process: Process,
    messages: JoinHandle<()>,
    kvm_failed: Arc<AtomicBool>,
    has_other_cpu: bool,
    _links: PlainPaths,
    _copy: Option<Relabelled>,
    pub console_port: Option<ConsolePort>,
    _launcher: Option<tempfile::TempPath>,
    /// The ELF files that were loaded, the kernel first.
    pub elfs: Vec<PathBuf>,
    pub has_loader: bool,
    pub is_under_kvm: bool,
}

impl Guest {
    pub fn boot(options: &TargetOptions) -> anyhow::Result<(Self, Ends)> {
        let (guest, ends, ()) =
            Self::boot_with(options, Some(options.port.unwrap_or_default()), |_, _| {
                Ok(())
            })?;
        Ok((guest, ends))
    }

    /// The same, with a last word on QEMU's command line for `prepare`. `stream` is the port on
    /// which a driver is spoken to, if one is.
    pub fn boot_with<T>(
        options: &TargetOptions,
        stream: Option<Port>,
        prepare: impl FnOnce(&Machine, &mut Command) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Self, Ends, T)> {
        // A mistyped path is reported before anything is said about the CPU.
        let own = match &options.qemu {
            Some(path) => Some((path.clone(), Image::identify(path)?)),
            None => None,
        };
        let machine = Machine::beside(&options.machine_to_boot(), &options.qemu_arguments)?;
        let (path, image) = match own {
            Some(own) => own,
            None => demo_kernel(machine.long_mode && !options.i686)?,
        };
        let mut links = PlainPaths::default();
        let copy = Relabelled::of(&path)?;
        let launcher = (image == Image::Efi).then(|| launcher::write(&path, stream));
        let launcher = launcher.transpose()?;
        let booted = copy.as_ref().map_or(&path, |copy| &copy.path);
        let booted = launcher.as_deref().unwrap_or(booted);
        let is_apart = options.attends_console && options.port.unwrap_or_default() != Port::Com1;
        let console_port = is_apart.then(ConsolePort::new).transpose()?;
        let paths = [&*path, booted];
        let mut command = command(options, &machine, paths, image, &console_port, &mut links)?;
        let mut elfs =
            Vec::from_iter(matches!(image, Image::Elf { .. } | Image::Efi).then(|| path.clone()));
        if options.workload() == Some("user") {
            let long_mode = image
                == Image::Elf {
                    needs_long_mode: true,
                };
            let program = path.with_file_name(if long_mode {
                "demo-user-x86_64"
            } else {
                "demo-user-i686"
            });
            command
                .arg("-initrd")
                .arg(option_value(links.of(&program)?));
            elfs.push(program);
        }

        let prepared = prepare(&machine, &mut command)?;
        let (requests, to_guest) = io::pipe()?;
        let (from_guest, stream) = stream_ends(options.baud)?;
        // QEMU drops what a virtio console's pipe has no room for. If Linux refuses, the usual size stays.
        #[cfg(target_os = "linux")]
        if options.port == Some(Port::Virtio) {
            let _ = rustix::pipe::fcntl_setpipe_size(&stream, 1 << 20);
        }
        let (messages, stderr) = io::pipe()?;
        command.stdin(requests).stdout(stream).stderr(stderr);
        let kvm_failed = Arc::new(AtomicBool::new(false));
        let guest = Self {
            process: Process::spawn(command)?,
            kvm_failed: kvm_failed.clone(),
            messages: thread::spawn(move || pass_on(messages, |text| watch(text, &kvm_failed))),
            has_other_cpu: machine.has_other_cpu,
            _links: links,
            _copy: copy,
            console_port,
            _launcher: launcher,
            elfs,
            has_loader: image.has_loader() || image == Image::Efi || options.uefi,
            is_under_kvm: machine.uses_kvm(),
        };
        Ok((guest, Ends::new(from_guest, to_guest.into())?, prepared))
    }

    /// Has QEMU look at its input again. It stops looking when its UART is full, and does not notice
    /// when the kernel empties that by setting it up. Under KVM, nothing else need ever wake it.
    pub fn wake(&self) {
        self.process.wake();
    }

    /// Ends a QEMU that has given up on its guest, which closes the line.
    pub fn end_if_stuck(&self) {
        if self.kvm_failed.load(Relaxed) {
            self.process.ask_to_end();
        }
    }

    /// Gives QEMU `patience` to end by itself, and then ends it.
    pub fn finish(mut self, patience: Duration) -> GuestExit {
        let exit = match self.process.wait(patience) {
            Ok(Some(status)) => GuestExit::of(status),
            _ => match self.process.terminate().map(GuestExit::of) {
                Some(exit @ (GuestExit::Wrote(_) | GuestExit::PmuFault)) => exit,
                _ => GuestExit::Stopped,
            },
        };
        drop(self.process);
        let _ = self.messages.join();
        match self.kvm_failed.load(Relaxed) {
            true => GuestExit::KvmFailed,
            false if exit == GuestExit::PmuFault && self.has_other_cpu => GuestExit::OtherCpu,
            false => exit,
        }
    }
}

fn demo_kernel(long_mode: bool) -> anyhow::Result<(PathBuf, Image)> {
    let path = demo::kernel(if long_mode { "x86_64" } else { "i686" })?;
    Ok((
        path,
        Image::Elf {
            needs_long_mode: long_mode,
        },
    ))
}

/// QEMU's command line for the file at `named`, which is booted from `path`.
fn command(
    options: &TargetOptions,
    machine: &Machine,
    [named, path]: [&Path; 2],
    image: Image,
    console_port: &Option<ConsolePort>,
    links: &mut PlainPaths,
) -> anyhow::Result<Command> {
    let name = named.display();
    if !machine.long_mode
        && image
            == (Image::Elf {
                needs_long_mode: true,
            })
    {
        return Err(exit::usage(format!(
            "{name} is a 64-bit kernel, and this CPU has no long mode\nhelp: use --cpu core2"
        )));
    }
    if image.has_loader() && options.append.is_some() {
        return Err(exit::usage(format!(
            "--append cannot reach the kernel inside {name}\n\
             help: put the command line in its boot loader's configuration"
        )));
    }
    if options.uefi && matches!(image, Image::Elf { .. } | Image::Kernel) {
        return Err(exit::usage(format!(
            "UEFI starts only PE images, and {name} is a Multiboot or PVH kernel\n\
             help: leave out --uefi, or boot a disk image or an ISO with a loader such as GRUB"
        )));
    }
    let is_uefi = options.uefi || image == Image::Efi;
    if is_uefi && !machine.long_mode {
        return Err(exit::usage(
            "OVMF is 64-bit firmware, and this CPU has no long mode\nhelp: use --cpu core2",
        ));
    }

    let booted = match image.has_loader() {
        true => path.into(),
        false => links.of(path)?,
    };
    let mut command = machine.command();
    command
        .args([
            "-display",
            "none",
            "-monitor",
            "none",
            "-nic",
            "none",
            "-no-reboot",
        ])
        .args(["-device", "isa-debug-exit,iobase=0xf4,iosize=4"])
        .args(["-chardev", "stdio,id=barepmc,signal=off"])
        .args(image.arguments(&booted));
    // When COM1 does not carry the stream it is likely the console, which QEMU's messages can take along.
    let console = match console_port {
        Some(port) => port.arguments().to_vec(),
        None => vec!["-serial".into(), "file:/dev/stderr".into()],
    };
    match options.port.unwrap_or_default() {
        Port::Com1 => command.args(["-serial", "chardev:barepmc"]),
        Port::Com2 => command.args(console).args(["-serial", "chardev:barepmc"]),
        Port::Debugcon => command
            .args(console)
            .args(["-device", "isa-debugcon,chardev=barepmc"]),
        Port::Virtio if options.baud.is_some() => {
            return Err(exit::usage(
                "--baud cannot slow a virtio console down\nhelp: leave it out, or use --port com1",
            ));
        }
        Port::Virtio => command
            .args(console)
            .args(["-device", "virtio-serial-pci,id=barepmc-serial"])
            .args([
                "-device",
                "virtconsole,bus=barepmc-serial.0,chardev=barepmc",
            ]),
    };
    // QEMU's default machine has 8-bit APIC ids. A later -M of the user's wins.
    if options.machine.smp.is_some_and(|cpus| cpus > 255) {
        command.args(["-M", "q35"]);
    }
    if options.demo.is_some() {
        let megabytes = 128 + u32::from(options.machine.smp.unwrap_or(1));
        command.args(["-m", &megabytes.to_string()]);
    }
    if is_uefi {
        command.args(image::uefi_arguments()?);
        // QEMU's default leaves a kernel too little beside OVMF. A later -m of the user's wins.
        command.args(["-m", "512"]);
    }
    let mut words = Vec::from_iter(options.demo.as_deref());
    match options.port.filter(|_| options.demo.is_some()) {
        Some(Port::Com2) => words.push("port=0x2f8"),
        Some(Port::Virtio) => words.push("port=virtio"),
        Some(Port::Debugcon) => {
            return Err(exit::usage(
                "the demo kernel writes only to a UART or a virtio console\nhelp: use --port com1, com2 or virtio",
            ));
        }
        _ => {}
    }
    words.extend(options.append.as_deref());
    if !words.is_empty() {
        command.arg("-append").arg(words.join(" "));
    }
    command.args(&options.qemu_arguments);
    Ok(command)
}

/// The tool's end of the stream, and QEMU's.
///
/// A pipe holds many of QEMU's one-byte writes, so a busy host does not hold up the guest. A paced
/// line must do just that, and gets a socket that holds 5 ms of bytes.
fn stream_ends(baud: Option<u32>) -> io::Result<(OwnedFd, OwnedFd)> {
    let Some(baud) = baud else {
        return io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()));
    };
    let (ours, theirs) = UnixStream::pair()?;
    let bytes = (baud as usize / 2000).max(16);
    rustix::net::sockopt::set_socket_send_buffer_size(&theirs, bytes * BUFFER_PER_BYTE)?;
    Ok((ours.into(), theirs.into()))
}

/// Shows what a hypervisor has to say, and then gives each line to `watch`.
pub fn pass_on(messages: PipeReader, watch: impl Fn(&str)) {
    const LONGEST_LINE: u64 = 4096;
    let mut messages = BufReader::new(messages);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut messages)
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)
    {
        let text = String::from_utf8_lossy(&line);
        if !text.contains("terminating on signal 15") {
            term::console_line(text.trim_end());
        }
        watch(&text);
        line.clear();
    }
}

/// Acts on a message of QEMU's or the plugin's.
fn watch(text: &str, kvm_failed: &AtomicBool) {
    for (_, remedy) in REMEDIES.iter().filter(|(words, _)| text.contains(words)) {
        term::note(remedy);
    }
    // The kernel's console may have left a line unfinished.
    if KVM_FAILURES.iter().any(|words| text.contains(words)) {
        kvm_failed.store(true, Relaxed);
    }
}
