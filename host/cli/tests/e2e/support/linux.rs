//! Boots Debian's Linux on the emulated PMU.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use barepmc_vpmu::Model;

use super::guest::build_guest;
use super::{Outcome, Sandbox, cache};

/// Keeps the boot short, leaves every counter free, and stops Linux from throttling samples when
/// the host is slow.
const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests \
    no_timer_check nowatchdog sysctl.kernel.perf_cpu_time_max_percent=0";

/// The lines that a script needs before it runs perf.
pub const PREPARE_FOR_PERF: &str = "export PATH=/usr/bin
    busybox mkdir /proc /sys /tmp
    busybox mount -t proc proc /proc
    busybox mount -t sysfs sysfs /sys
    busybox mount -t devtmpfs devtmpfs /dev";

/// Runs `script` as Linux's first process, on the model `cpu`. `options` are for `barepmc qemu`.
pub fn run(sandbox: &Sandbox, cpu: &str, options: &str, script: &str) -> Outcome {
    let linux = match Model::named(cpu).unwrap().has_long_mode() {
        true => &AMD64,
        false => &I386,
    };
    linux.write_initramfs(sandbox, script);
    let mut command = sandbox.barepmc(&format!(
        "qemu --cpu {cpu} {options} -- -nodefaults -display none -serial stdio -no-reboot \
         -m 256 -initrd initramfs -kernel"
    ));
    command.arg(&linux.kernel).args(["-append", COMMAND_LINE]);
    sandbox.spawn(&mut command).wait().succeeds()
}

struct Linux {
    /// Debian's root folder, with busybox and perf.
    root: PathBuf,
    kernel: PathBuf,
    workload: PathBuf,
}

static AMD64: LazyLock<Linux> = LazyLock::new(|| Linux::new("amd64", "x86_64-unknown-none"));
static I386: LazyLock<Linux> = LazyLock::new(|| Linux::new("i386", "i686-none"));

fn word(bytes: &[u8], offset: usize) -> usize {
    u32::from_le_bytes(*bytes[offset..].first_chunk().unwrap()) as usize
}

/// Decompresses a bzImage, which would take the guest five times as long as the rest of its boot.
fn unpack(image: &[u8]) -> Vec<u8> {
    const SETUP_SECTORS: usize = 0x1F1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const ELFCLASS64: u8 = 2;
    let (setup, body) = image.split_at((usize::from(image[SETUP_SECTORS]) + 1) * 512);
    let sandbox = Sandbox::new();
    fs::write(
        sandbox.path("payload.xz"),
        &body[word(setup, PAYLOAD_OFFSET)..],
    )
    .unwrap();
    let xz = sandbox
        .program("xz")
        .args(["-dc", "--single-stream", "payload.xz"])
        .output();
    let xz = xz.expect("these tests need xz");
    assert!(
        xz.status.success(),
        "{}",
        String::from_utf8_lossy(&xz.stderr)
    );
    match xz.stdout[4] {
        // QEMU boots this through its PVH entry point.
        ELFCLASS64 => xz.stdout,
        _ => [setup, &flatten(&xz.stdout)].concat(),
    }
}

/// Lays out a 32-bit kernel as the body of a bzImage: a jump, then each segment in its place.
fn flatten(elf: &[u8]) -> Vec<u8> {
    const LOAD_ADDRESS: usize = 1 << 20;
    const PT_LOAD: usize = 1;
    const JMP: u8 = 0xE9;
    let (entry, headers, count) = (word(elf, 24), word(elf, 28), usize::from(elf[44]));
    let mut body = vec![JMP];
    body.extend(((entry - LOAD_ADDRESS - 5) as u32).to_le_bytes());
    for header in elf[headers..].chunks(32).take(count) {
        let [kind, offset, _, address, size] = [0, 4, 8, 12, 16].map(|field| word(header, field));
        if kind == PT_LOAD {
            body.resize(address - LOAD_ADDRESS, 0);
            body.extend(&elf[offset..offset + size]);
        }
    }
    body
}

impl Linux {
    fn new(arch: &str, target: &str) -> Self {
        let folder = cache().join("linux").join(arch);
        let image = fs::read(folder.join("vmlinuz")).expect("`scripts/setup` fetches Linux");
        let kernel = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("linux-{arch}"));
        fs::write(&kernel, unpack(&image)).unwrap();
        Self {
            root: folder.join("root"),
            kernel,
            workload: build_guest("linux", target),
        }
    }

    /// Writes `initramfs` in `sandbox`. It holds busybox, `/workload`, perf if `script` uses it,
    /// and an `/init` that runs `script`.
    fn write_initramfs(&self, sandbox: &Sandbox, script: &str) {
        let init = format!("#!/usr/bin/busybox sh\n{script}\nbusybox reboot -f\n");
        fs::write(sandbox.path("init"), init).unwrap();
        fs::set_permissions(sandbox.path("init"), fs::Permissions::from_mode(0o755)).unwrap();
        fs::copy(&self.workload, sandbox.path("workload")).unwrap();
        let debian = match script.contains("perf ") {
            true => "find .",
            false => "ls -d usr usr/bin usr/bin/busybox",
        };
        // The kernel unpacks one archive after another.
        let pack = format!(
            r#"(cd "$1" && {debian} | "$2" -o -H newc) >initramfs &&
            ls init workload | "$2" -o -H newc >>initramfs"#
        );
        let mut shell = sandbox.program("sh");
        shell
            .args(["-c", &pack, "sh"])
            .arg(&self.root)
            .arg(sandbox.program("cpio").get_program());
        sandbox.spawn(&mut shell).wait().succeeds();
    }
}
