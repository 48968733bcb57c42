//! `barepmc ports`.

use std::io::Write;

use rustix::fs::{Access, access};

use crate::{target, term};

const EXAMPLES: &str = "\
Examples:
  barepmc ports
  barepmc record --serial /dev/ttyUSB0 --elf kernel.elf";

/// List this machine's serial ports
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    let ports = target::ports();
    if ports.is_empty() {
        term::note("this machine has no serial port; is the adapter plugged in?");
    }
    let mut out = term::stdout();
    for port in ports {
        let mut line = port.device.display().to_string();
        if let Some(name) = port.stable_name {
            line += &format!("  {}", name.display());
        }
        if access(&port.device, Access::READ_OK | Access::WRITE_OK).is_err() {
            line += "  (no permission)";
        }
        writeln!(out, "{}", term::safe(&line))?;
    }
    Ok(out.flush()?)
}
