//! The subcommands. Each is a module with a clap `Args` struct, whose doc comment is its help,
//! and `pub fn run(args: Args) -> anyhow::Result<()>`.

mod completions;
mod dump;
mod export;
mod man;
mod qemu;
mod report;

/// Listed in the order of `--help`.
#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "only one is ever made")]
pub enum Command {
    // Measuring.

    // Reading recordings.
    Report(report::Args),
    Export(export::Args),
    Dump(dump::Args),

    // Testing.
    Qemu(qemu::Args),

    // Reference.
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Completions(args) => completions::run(args),
            Self::Dump(args) => dump::run(args),
            Self::Man(args) => man::run(args),
            Self::Qemu(args) => qemu::run(args),
            Self::Report(args) => report::run(args),
            Self::Export(args) => export::run(args),
        }
    }
}
