//! `barepmc completions`.

use std::io::Write;

use clap::CommandFactory;

use crate::{Cli, term};

const EXAMPLES: &str = "\
Examples:
  barepmc completions bash > ~/.local/share/bash-completion/completions/barepmc
  barepmc completions fish > ~/.config/fish/completions/barepmc.fish";

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // The generator panics on a failed write, so it gets memory to write to.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "barepmc", &mut script);
    let mut out = term::stdout();
    out.write_all(&script)?;
    Ok(out.flush()?)
}
