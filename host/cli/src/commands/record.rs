//! `barepmc record`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use barepmc_profile::internal::recording::{Cause, Recording};
use barepmc_wire::{Detail, Source};

use crate::session::{EventRequest, Finished, MeasureOptions, Output, SampleOptions, Settings};
use crate::{reading, term, values};

const EXAMPLES: &str = "\
Examples:
  barepmc record --demo mix
  barepmc record -e dc-misses -n 10007 --cpu core2 --qemu kernel.elf -- -m 512
  barepmc record --data --demo sharing
  barepmc record -e instructions:pp --branches --demo mix
  barepmc record --qemu boot.iso --elf kernel.elf --duration 10
  barepmc record -t '^net' --serial /dev/ttyUSB0 --elf kernel.elf -- ./load-test.sh

With no -e it samples cycles, or time where there is no PMU. If the kernel is already
measuring, that measurement is recorded instead.";

/// Sample a kernel, and save the profile
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(override_usage = "barepmc record [OPTIONS] TARGET [COMMAND]...")]
pub struct Args {
    /// The file to write, `-` for standard output, or HOST:PORT. An earlier file becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = reading::USUAL_FILE)]
    output: PathBuf,
    /// Also count this event, without sampling it; `barepmc stat FILE` shows the counts
    #[arg(long = "count", value_name = "SPEC")]
    counted: Vec<String>,
    /// Also save all counts this often
    #[arg(short = 'I', long, value_name = "SECONDS", value_parser = values::seconds)]
    interval: Option<Duration>,
    /// Under the emulator, count every instruction by its address in place of sampling; no callers
    #[arg(long, conflicts_with_all = ["counted", "interval", "period", "exact_period", "depth", "copy_stack", "data", "branches"])]
    exact: bool,
    #[command(flatten)]
    sampling: SampleOptions,
    #[command(flatten)]
    measure: MeasureOptions,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    let mut plan = match args.exact {
        true => args.measure.exact_plan()?,
        false => args.measure.plan(args.sampling.settings()),
    };
    let settings = args.measure.narrow(Settings::counting());
    let counted = args.counted.into_iter();
    plan.events.extend(counted.map(|spec| EventRequest {
        spec: Some(spec),
        settings: settings.clone(),
    }));
    plan.interval = args.interval;

    let session = args
        .measure
        .start(plan, || Output::prepare(&args.output).map(Some))?;
    term::note(format!("recording {}", session.target().name));
    let finished = session.run()?;
    conclude(&finished, &args.output.display().to_string())?;
    suggest_reports(&finished.recording, &args.output);
    Ok(())
}

/// Names the reports that show what a plain one leaves out.
fn suggest_reports(recording: &Recording, output: &Path) {
    let has = |part| (recording.events().iter()).any(|it| it.config.mode.detail().has(part));
    let report = match output.is_file() && output != Path::new(reading::USUAL_FILE) {
        true => format!("barepmc report {}", output.display()),
        false => "barepmc report".into(),
    };
    if has(Detail::DATA) {
        term::note(format!(
            "`{report} --by data` names the variables, and `--by cache-line` the lines that CPUs share"
        ));
    }
    if has(Detail::BRANCHES) {
        term::note(format!(
            "`{report} --branches` shows the hottest and the most mispredicted jumps"
        ));
    }
}

/// Says what was written to `destination`, and fails if that holds no result.
pub fn conclude(finished: &Finished, destination: &str) -> anyhow::Result<()> {
    let recording = &finished.recording;
    finished.warn();
    finished.verdict()?;
    let has_counts = recording.last_reading().is_some() || !recording.regions().is_empty();
    let is_exact = recording.source() == Some(Source::EmulatedOutside)
        && recording.events().iter().all(|it| it.config.period == 1);
    let content = match recording.diagnosis() {
        None if is_exact => format!("{} counted", term::grouped(recording.weight())),
        None => format!(
            "{} samples, {} lost",
            term::grouped(recording.weight()),
            term::grouped(recording.lost())
        ),
        Some(why) if why.cause == Cause::NotSampled && has_counts => "counts, no samples".into(),
        Some(why) => bail!("there are no samples: {why}"),
    };
    term::note(format!(
        "wrote {} bytes to {destination}: {} ({}), {content}",
        term::grouped(finished.written),
        term::some_of(recording.events().iter().map(|event| &event.name)),
        recording
            .source()
            .map_or("unknown source", |source| source.name()),
    ));
    Ok(())
}
