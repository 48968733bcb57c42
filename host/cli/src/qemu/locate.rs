//! Finds a QEMU that is new enough.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::bail;

use crate::folders;

/// The first QEMU whose plugin interface can carry the emulated PMU.
pub const EMULATED_PMU: Version = Version(11, 1);

const HOW_TO_GET_ANY: &str = "\
help: install QEMU (`apt install qemu-system-x86`, `dnf install qemu-system-x86`, `brew install \
qemu`), or set BAREPMC_QEMU to the folder that holds it";

const HOW_TO_GET_NEW: &str = "\
help: on Debian or Ubuntu, `scripts/setup` in barepmc's sources unpacks one into the cache \
folder and changes no system package
help: elsewhere, install it from https://www.qemu.org/download/ (if you build it, with \
`--enable-plugins`) and put its folder on PATH or in BAREPMC_QEMU
help: `--cpu none` profiles by time on any QEMU";

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Version {
    fn parse(banner: &str) -> Option<Self> {
        let (_, rest) = banner.split_once("version ")?;
        let mut numbers = rest.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self(next()?, next()?))
    }

    fn of(program: &Path) -> Option<Self> {
        let mut command = Command::new(program);
        let output = command.arg("--version").stdin(Stdio::null()).output();
        Self::parse(&String::from_utf8_lossy(&output.ok()?.stdout))
    }
}

/// Every copy of `name`, in order of preference, and where they were looked for.
fn candidates(name: &str) -> (Vec<PathBuf>, String) {
    let (folders, place) = if let Some(folder) = folders::from_env("BAREPMC_QEMU") {
        let place = format!("in {}, which BAREPMC_QEMU names", folder.display());
        (vec![folder], place)
    } else {
        let cached = folders::cache().map(|cache| cache.join("qemu/bin"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = cached.into_iter().chain(std::env::split_paths(&path));
        (folders.collect(), "in the cache folder or on PATH".into())
    };
    let programs = folders.iter().map(|folder| folder.join(name));
    (programs.filter(|path| path.is_file()).collect(), place)
}

/// Finds the program `name`, of any version.
pub fn any(name: &str) -> anyhow::Result<PathBuf> {
    let (programs, place) = candidates(name);
    match programs.into_iter().next() {
        Some(program) => Ok(program),
        None => bail!("there is no {name} {place}\n{HOW_TO_GET_ANY}"),
    }
}

/// Finds the program `name`, of a version that can load the emulated PMU.
pub fn for_emulated_pmu(name: &str) -> anyhow::Result<PathBuf> {
    let (programs, place) = candidates(name);
    let mut problem = None;
    for program in programs {
        let shown = program.display();
        match Version::of(&program) {
            Some(version) if version >= EMULATED_PMU => return Ok(program),
            Some(version) => problem.get_or_insert(format!("{shown} is version {version}")),
            None => problem.get_or_insert(format!("`{shown} --version` gives no version")),
        };
    }
    let problem = problem.unwrap_or_else(|| format!("there is no {name} {place}"));
    bail!("the emulated PMU needs QEMU {EMULATED_PMU} or later, but {problem}\n{HOW_TO_GET_NEW}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let parse = |banner| Version::parse(banner).unwrap();
        assert!(parse("QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7)") < EMULATED_PMU);
        assert!(parse("QEMU emulator version 11.0.92") < EMULATED_PMU);
        assert!(parse("QEMU emulator version 11.10.0\nCopyright") > EMULATED_PMU);
        assert_eq!(Version::parse("command not found"), None);
    }
}
