//! `barepmc man`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use crate::{Cli, term};

const EXAMPLES: &str = "\
Examples:
  barepmc man | man -l -
  barepmc man --output ~/.local/share/man/man1";

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Write barepmc.1 and a page for each command into this folder instead
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    if let Some(folder) = args.output {
        return std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| format!("cannot write to {}", folder.display()));
    }
    let mut out = term::stdout();
    clap_mangen::Man::new(command).render(&mut out)?;
    Ok(out.flush()?)
}
