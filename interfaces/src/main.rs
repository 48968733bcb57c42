//! The program behind `scripts/interfaces`: holds one interface to its listing.

mod c;
mod commands;
mod listing;
mod rust;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};

use listing::Listing;

const USAGE: &str = "usage: barepmc-interfaces check|update|rewrite LISTING \
                     (rust JSON [JSON-WITHOUT-THE-FEATURE] | c HEADER | commands PROGRAM)";

/// The exit status for JSON in an unknown format.
const UNREADABLE: u8 = 3;

/// Runs a command, and gives its standard output.
fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = (command.output()).with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(String::from_utf8(output.stdout)?)
}

/// An interface, and the part of it that another listing holds.
fn list(source: &[&str]) -> anyhow::Result<(Listing, Listing)> {
    let whole = match *source {
        ["rust", json] => rust::list(json.as_ref())?,
        ["rust", json, base] => {
            return Ok((rust::list(json.as_ref())?, rust::list(base.as_ref())?));
        }
        ["c", header] => c::list(header.as_ref())?,
        ["commands", program] => commands::list(program.as_ref())?,
        _ => bail!(USAGE),
    };
    Ok((whole, Listing::default()))
}

fn run(action: &str, path: &Path, source: &[&str]) -> anyhow::Result<()> {
    let (whole, listed_elsewhere) = list(source)?;
    let now = whole.without(&listed_elsewhere);
    let name = path.display();
    let promised = match (action, fs::read_to_string(path)) {
        ("rewrite", _) => Listing::default(),
        ("check" | "update", Ok(text)) => Listing::parse(&text),
        ("update", Err(error)) if error.kind() == io::ErrorKind::NotFound => Listing::default(),
        ("check" | "update", Err(error)) => {
            bail!("cannot read {name}: {error}; 'scripts/interfaces update' makes it")
        }
        _ => bail!(USAGE),
    };
    let (broken, added) = (promised.without(&whole), now.without(&promised));
    if !broken.is_empty() {
        eprint!("No longer true:\n{broken}");
        if !added.is_empty() {
            eprint!("New:\n{added}");
        }
        bail!("the interface in {name} is broken; docs/compatibility.md says how to extend it");
    }
    if action != "check" {
        fs::write(path, now.to_string()).with_context(|| format!("cannot write {name}"))?;
    } else if !added.is_empty() {
        eprint!("Not yet guarded; 'scripts/interfaces update' adds them to {name}:\n{added}");
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let result = match arguments.as_slice() {
        [action, path, source @ ..] => run(action, path.as_ref(), source),
        _ => Err(anyhow::anyhow!(USAGE)),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("interfaces: error: {error:#}");
    ExitCode::from(if error.is::<public_api::Error>() {
        UNREADABLE
    } else {
        1
    })
}
