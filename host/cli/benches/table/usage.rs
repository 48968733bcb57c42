//! The CPU time and peak memory of a command.
//!
//! A child inherits its parent's peak memory, so a fresh copy of this program starts the command.

use std::fs;
use std::process::{Command, ExitCode};

use crate::support::{Outcome, Sandbox};

/// Makes this program call [`run_and_record`].
pub const FLAG: &str = "--record-usage";
const FILE: &str = "usage.json";

/// What a command and its descendants took.
#[derive(Clone, Copy, serde::Deserialize, serde::Serialize)]
pub struct Usage {
    /// In user mode and in the kernel.
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
}

pub fn of(sandbox: &Sandbox, command: &Command) -> (Usage, Outcome) {
    let mut wrapper = sandbox.program(std::env::current_exe().unwrap());
    wrapper
        .arg(FLAG)
        .arg(command.get_program())
        .args(command.get_args());
    wrapper.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let outcome = sandbox.spawn(&mut wrapper).wait_without_limit();
    let usage = fs::read(sandbox.path(FILE)).unwrap_or_else(|_| panic!("{outcome}"));
    fs::remove_file(sandbox.path(FILE)).unwrap();
    (serde_json::from_slice(&usage).unwrap(), outcome)
}

pub fn run_and_record(words: &[String]) -> ExitCode {
    let status = Command::new(&words[0]).args(&words[1..]).status();
    let status = status.unwrap_or_else(|error| panic!("cannot run {}: {error}", words[0]));
    // SAFETY: the structure holds only integers, and the call writes nothing beyond it.
    let used = unsafe {
        let mut used = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_CHILDREN, &mut used), 0);
        used
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let usage = Usage {
        cpu_seconds: seconds(used.ru_utime) + seconds(used.ru_stime),
        peak_megabytes: used.ru_maxrss as f64 * 1024.0 / 1e6,
    };
    fs::write(FILE, serde_json::to_vec(&usage).unwrap()).unwrap();
    status
        .code()
        .map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}
