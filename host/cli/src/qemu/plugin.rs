//! The emulated PMU's plugin, which the tool carries and QEMU needs as a file.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;

use crate::folders;

static PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin"));

/// The value of QEMU's `-plugin` that loads the emulated PMU `model`.
pub fn option(model: &str) -> anyhow::Result<OsString> {
    let mut option = OsString::from("file=");
    option.push(super::option_value(install()?));
    option.push(format!(",model={model}"));
    Ok(option)
}

/// Gives the path of this build's plugin, writing it to the cache if it is not there.
fn install() -> anyhow::Result<PathBuf> {
    let folder = folders::cache()?.join("plugins");
    install_in(&folder).with_context(|| {
        format!(
            "cannot write the emulated PMU to {} (BAREPMC_CACHE chooses another folder)",
            folder.display()
        )
    })
}

/// Builds have names of their own, and a file appears whole, so parallel runs cannot collide.
fn install_in(folder: &Path) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    hasher.write(PLUGIN);
    let suffix = env::consts::DLL_SUFFIX;
    let path = folder.join(format!("vpmu-{:016x}{suffix}", hasher.finish()));
    if fs::read(&path).is_ok_and(|found| found == PLUGIN) {
        return Ok(path);
    }
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(PLUGIN)?;
    file.persist(&path)?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parallel_runs_repair_a_damaged_copy() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(install_in(folder.path()).unwrap(), "cut short").unwrap();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let path = install_in(folder.path()).unwrap();
                    assert!(fs::read(path).unwrap() == PLUGIN);
                });
            }
        });
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
