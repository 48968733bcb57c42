//! The host command whose run bounds a measurement.

use std::ffi::OsString;
use std::process::{Child, Command};

use anyhow::anyhow;
use rustix::process::{Pid, Signal, kill_process};

use crate::term;

/// A running command. Dropping it asks it to end.
pub struct HostCommand {
    child: Child,
    name: String,
}

impl HostCommand {
    /// Its output goes to standard error, since standard output is for results.
    pub fn spawn(program: &OsString, arguments: &[OsString]) -> anyhow::Result<Self> {
        let name = program.display().to_string();
        let child = Command::new(program)
            .args(arguments)
            .stdout(std::io::stderr())
            .spawn();
        let child = child.map_err(|error| {
            anyhow!(
                "cannot run the host command `{name}`: {error}\n\
                 help: words after the options are a command for the host; -o names the recording"
            )
        })?;
        Ok(Self { child, name })
    }

    pub fn has_ended(&mut self) -> bool {
        match self.child.try_wait() {
            Ok(None) => return false,
            Ok(Some(status)) if !status.success() => {
                term::warn(format!("`{}` failed ({status})", self.name))
            }
            _ => {}
        }
        true
    }
}

impl Drop for HostCommand {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
    }
}
