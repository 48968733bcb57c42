//! Finds out whether a guest's counters really advance, by running one.
//!
//! The guest takes the firmware's place, so it is done within a few thousand instructions.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};

use super::Machine;
use super::process::Process;

/// What the guest found. It writes the value to `isa-debug-exit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counters {
    Advance = 0x21,
    NotAnnounced = 0x22,
    StandStill = 0x23,
    Fault = 0x24,
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod guest {
    use super::Counters;

    const SIZE: usize = 512;
    std::arch::global_asm!(
        include_str!("probe.s"),
        size = const SIZE,
        advance = const Counters::Advance as u8,
        not_announced = const Counters::NotAnnounced as u8,
        stand_still = const Counters::StandStill as u8,
        fault = const Counters::Fault as u8,
    );
    // SAFETY: `probe.s` defines the symbol in read-only data, and pads it to SIZE bytes.
    unsafe extern "C" {
        safe static barepmc_probe_guest: [u8; SIZE];
    }

    pub static CODE: Option<&[u8]> = Some(&barepmc_probe_guest);
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
mod guest {
    pub static CODE: Option<&[u8]> = None;
}

/// A 64 KiB ROM that starts with `code`, and whose reset vector jumps there.
fn firmware(code: &[u8]) -> Vec<u8> {
    const JUMP_TO_F000_0000: [u8; 5] = [0xEA, 0x00, 0x00, 0x00, 0xF0];
    let mut rom = code.to_vec();
    rom.resize(0xFFF0, 0);
    rom.extend(JUMP_TO_F000_0000);
    rom.resize(0x1_0000, 0);
    rom
}

/// Counts the instructions of a loop on `machine`, giving up after `limit`.
pub fn run(machine: &Machine, limit: Duration) -> anyhow::Result<Counters> {
    let code = guest::CODE.context("KVM needs Linux on an x86-64 machine")?;
    let mut rom = tempfile::NamedTempFile::new()?;
    rom.write_all(&firmware(code))?;
    let log = tempfile::NamedTempFile::new()?;
    let mut command = machine.command();
    command
        .args(["-nodefaults", "-no-reboot", "-display", "none", "-m", "16"])
        .args(["-device", "isa-debug-exit,iobase=0xf4,iosize=4", "-bios"])
        .arg(rom.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log.reopen()?);
    let Some(status) = Process::spawn(command)?.wait(limit)? else {
        bail!("a test guest did not finish within {limit:?}");
    };
    use Counters::*;
    [Advance, NotAnnounced, StandStill, Fault]
        .into_iter()
        .find(|&verdict| status.code() == Some((verdict as i32) << 1 | 1))
        .with_context(|| {
            let log = fs::read_to_string(log.path()).unwrap_or_default();
            format!("QEMU could not run a test guest ({status}): {}", log.trim())
        })
}

#[cfg(all(test, target_arch = "x86_64", target_os = "linux"))]
mod tests {
    use super::*;

    fn probe(machine: anyhow::Result<Machine>) -> Counters {
        run(&machine.unwrap(), Duration::from_secs(120)).unwrap()
    }

    #[test]
    fn the_pmus_that_kvm_presents_pass() {
        for model in ["kvm-intel", "zen"] {
            let verdict = probe(Machine::emulated(model, &[]));
            assert_eq!(verdict, Counters::Advance, "{model}");
        }
    }

    #[test]
    fn a_guest_without_a_pmu_fails() {
        let plain = |cpu| {
            let program = super::super::locate::any(super::super::QEMU_64)?;
            Ok(Machine::with(program, "tcg", cpu))
        };
        assert_eq!(probe(plain("Nehalem")), Counters::NotAnnounced);
        assert_eq!(probe(plain("Opteron_G1")), Counters::StandStill);
    }
}
