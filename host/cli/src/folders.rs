//! Where the tool keeps and finds its files.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

/// The path in an environment variable, unless it is unset or empty.
pub fn from_env(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// The cache folder, which may not exist yet.
pub fn cache() -> anyhow::Result<PathBuf> {
    let folder = from_env("BAREPMC_CACHE")
        .or_else(|| Some(from_env("XDG_CACHE_HOME")?.join("barepmc")))
        .or_else(|| Some(from_env("HOME")?.join(".cache/barepmc")))
        .context(
            "there is no cache folder, since HOME is not set\nhelp: set BAREPMC_CACHE to one",
        )?;
    Ok(std::path::absolute(folder)?)
}

/// The demo kernel for `x86_64` or `i686`.
pub fn demo_kernel(arch: &str) -> anyhow::Result<PathBuf> {
    let (folder, remedy) = if let Some(folder) = from_env("BAREPMC_LIB") {
        let remedy = "unset BAREPMC_LIB, or set it to the folder lib/barepmc of the tarball or of \
                      target/dist";
        (folder, remedy.into())
    } else {
        let tool = std::env::current_exe().and_then(|path| path.canonicalize());
        let tool = tool.context("cannot find the tool's own folder")?;
        let prefix = tool.ancestors().nth(2).unwrap_or(Path::new("/"));
        let remedy = format!(
            "Cargo builds only the tool, which is enough for your own kernels. For the demo, set \
             BAREPMC_LIB to the tarball's lib/barepmc, or run this in a clone of barepmc:\n    \
             scripts/build firmware && cp -R target/dist/lib {}",
            for_shell(prefix)
        );
        (prefix.join("lib/barepmc"), remedy)
    };
    let path = folder.join(format!("demo-{arch}"));
    if !path.is_file() {
        bail!(
            "there is no demo kernel at {}\nhelp: {remedy}",
            path.display()
        );
    }
    Ok(path)
}

/// A path as one word of a command that a user may paste.
pub fn for_shell(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
