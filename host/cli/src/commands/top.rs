//! `barepmc top`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use barepmc_profile::internal::analysis::Detail;

use crate::reading::Symbols;
use crate::session::{MeasureOptions, Output, SampleOptions};
use crate::top::{self, TopOptions};
use crate::values;

const EXAMPLES: &str = "\
Examples:
  barepmc top --demo serve
  barepmc top -e cycles,dc-misses --serial /dev/ttyUSB0 --elf kernel.elf

Keys:
  q            quit, and print the whole profile
  space        pause the display; sampling goes on
  e            show the next event
  a            show all samples, or only those of the last interval
  up, down     choose a function
  enter, left  open its callers, and go back
  o, s         show offsets into functions, or addresses instead of symbols
  d            with --data, switch between data and functions

When the output is not a terminal, a table is printed after each interval.";

/// Watch a live profile
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(override_usage = "barepmc top [OPTIONS] TARGET [COMMAND]...")]
pub struct Args {
    /// The time between refreshes
    #[arg(short = 'I', long, value_name = "SECONDS", default_value = "1", value_parser = values::seconds)]
    interval: Duration,
    /// Start out showing all samples, rather than those of the last interval
    #[arg(long)]
    cumulative: bool,
    /// Hide what has a smaller share of the samples
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = values::percentage)]
    threshold: f64,
    /// Also save the recording, to a file or HOST:PORT
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Look for ELF files in this folder and beneath it; may be repeated
    #[arg(long = "search-root", value_name = "FOLDER")]
    search_roots: Vec<PathBuf>,
    /// Use an ELF file even if it is not the one that is running
    #[arg(long)]
    allow_mismatch: bool,
    #[command(flatten)]
    sampling: SampleOptions,
    #[command(flatten)]
    measure: MeasureOptions,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    // The keys are those of the display.
    args.measure.outside.leaves_input_alone = io::stdout().is_terminal();
    let symbols = Symbols {
        elfs: args.measure.target.elfs.clone(),
        search_roots: args.search_roots,
        allow_mismatch: args.allow_mismatch,
    };
    // A path that is wrong is best found before measuring.
    symbols.symbolizer()?;
    let options = TopOptions {
        interval: args.interval,
        accumulate: args.cumulative,
        detail: match args.sampling.data {
            true => Detail::Data,
            false => Detail::Function,
        },
        threshold: args.threshold,
    };
    let plan = args.measure.plan(args.sampling.settings());
    let output = || {
        args.output
            .as_deref()
            .map(Output::beside_results)
            .transpose()
    };
    top::run(args.measure.start(plan, output)?, symbols, &options)
}
