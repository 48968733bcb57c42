//! The subcommands. Each is a module with a clap `Args` struct, whose doc comment is its help,
//! and `pub fn run(args: Args) -> anyhow::Result<()>`.

mod annotate;
mod check;
mod completions;
mod diff;
mod dump;
mod export;
mod list;
mod man;
mod pmcstat;
mod ports;
mod qemu;
mod record;
mod report;
mod run;
mod setup;
mod stat;
mod top;

/// Listed in the order of `--help`.
#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "only one is ever made")]
pub enum Command {
    // Measuring.
    Stat(stat::Args),
    Record(record::Args),
    Top(top::Args),
    Pmcstat(pmcstat::Args),

    // Reading recordings.
    Report(report::Args),
    Annotate(annotate::Args),
    Export(export::Args),
    Dump(dump::Args),
    Diff(diff::Args),

    // Testing.
    Run(run::Args),
    Check(check::Args),
    Qemu(qemu::Args),
    Setup(setup::Args),

    // Reference.
    List(list::Args),
    Ports(ports::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Stat(args) => stat::run(args),
            Self::Record(args) => record::run(args),
            Self::Top(args) => top::run(args),
            Self::Pmcstat(args) => pmcstat::run(args),
            Self::Run(args) => run::run(args),
            Self::Check(args) => check::run(args),
            Self::Ports(args) => ports::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Dump(args) => dump::run(args),
            Self::List(args) => list::run(args),
            Self::Man(args) => man::run(args),
            Self::Setup(args) => setup::run(args),
            Self::Qemu(args) => qemu::run(args),
            Self::Report(args) => report::run(args),
            Self::Annotate(args) => annotate::run(args),
            Self::Export(args) => export::run(args),
            Self::Diff(args) => diff::run(args),
        }
    }
}
