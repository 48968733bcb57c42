//! What a run measures, and what becomes of its counts.

use std::path::PathBuf;

use anyhow::{Context, bail};

use super::boot::{Boot, Ran};
use super::{Args, USUAL_CPU};
use crate::budget::{self, Entry, Limit, Measured, Outcome, Store};
use crate::session::{Checked, EventRequest, Output, Plan, Settings};
use crate::term;

/// A prime, so that no loop keeps step with it.
const USUAL_PERIOD: u32 = 10_007;

// Not a doc comment, which clap would show.
#[derive(clap::Args)]
#[command(next_help_heading = "Budgets")]
pub struct BudgetOptions {
    /// What to count, in a kernel that waits for a host [default: as in the baseline, or instructions]
    #[arg(short, long = "event", value_name = "SPEC")]
    events: Vec<String>,
    /// Add the events of Intel's perfmon or Linux's pmu-events JSON: a file or a folder
    #[arg(long = "event-file", value_name = "PATH")]
    event_files: Vec<PathBuf>,
    /// Compare the regions with this file, or with a file in this folder/
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// Write this run's counts to the baseline, in place of comparing them
    #[arg(long, requires = "baseline")]
    save: bool,
    /// How much a count may grow: 2% or 500, for every event or for one; with both, the larger [default: 0.5%]
    #[arg(long = "limit", value_name = "[EVENT=]GROWTH", requires = "baseline")]
    limits: Vec<Limit>,
    /// The kernel's name in the baseline [default: from its path]
    #[arg(long)]
    pub name: Option<String>,
    /// Also sample, so that a regression names the functions that grew [default: as in the baseline]
    #[arg(long, requires = "baseline")]
    profile: bool,
    /// Events between samples [default: as in the baseline, or 10007]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(1..))]
    period: Option<u32>,
    /// Sample, and save the recording in this file, or as NAME.data in this folder
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

impl BudgetOptions {
    fn plan_of(&self, specs: Vec<String>, settings: &Settings) -> anyhow::Result<Checked> {
        let request = |spec| EventRequest {
            spec: Some(spec),
            settings: settings.clone(),
        };
        let plan = Plan {
            events: specs.into_iter().map(request).collect(),
            event_files: self.event_files.clone(),
            ..Plan::default()
        };
        plan.check()
    }

    fn samples(&self, old: Option<&Entry>) -> bool {
        let asked = self.profile || self.period.is_some() || self.output.is_some();
        asked || old.is_some_and(|old| !old.profile.is_empty())
    }

    /// Measures as the baseline was measured, but for what the options change.
    fn plan(&self, old: Option<&Entry>) -> anyhow::Result<Checked> {
        let mut settings = Settings::counting();
        if self.samples(old) {
            let saved = old.and_then(|old| Some(old.profile.values().next()?.period));
            let saved = saved.filter(|&period| period != 0);
            settings = Settings {
                period: self.period.or(saved).or(Some(USUAL_PERIOD)),
                ..Settings::sampling()
            };
        }
        if !self.events.is_empty() {
            return self.plan_of(self.events.clone(), &settings);
        }
        // A kernel that measures by itself may give its events names that are no specs.
        let mut saved = old.map(Entry::events).unwrap_or_default();
        saved.retain(|name| self.plan_of(vec![name.clone()], &settings).is_ok());
        if saved.is_empty() {
            saved.push("instructions".into());
        }
        self.plan_of(saved, &settings)
    }

    fn output(&self, name: &str) -> anyhow::Result<Option<Output>> {
        let Some(path) = &self.output else {
            return Ok(None);
        };
        if !budget::is_folder(path) {
            return Output::beside_results(path).map(Some);
        }
        std::fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))?;
        Output::prepare(&budget::file_in(path, name, "data")).map(Some)
    }
}

/// Runs the kernel, and holds it to its baseline or saves one.
pub fn test(args: &Args, outcome: &mut Outcome) -> anyhow::Result<()> {
    let (options, name) = (&args.budget, outcome.kernel.clone());
    let store = (options.baseline.as_deref()).map(|path| Store::new(path, &name));
    let old = store.as_ref().map(Store::load).transpose()?.flatten();
    let plan = options.plan(old.as_ref())?;
    let output = options.output(&name)?;
    let needs_counts = store.is_some() || !options.events.is_empty();
    let by_time =
        (!needs_counts).then(|| options.plan_of(vec!["time".into()], &Settings::sampling()));
    let target = args.target();
    let pmu_options = &target.machine.pmu_options;
    let excludes_interrupts = pmu_options.iter().any(|it| it == "interrupts=exclude");
    let cpu = target.machine.cpu.as_ref();
    let is_sure_of_pmu = cpu.is_some_and(|cpu| !cpu.eq_ignore_ascii_case("none"));
    let boot = Boot {
        target,
        plan,
        plan_without_pmu: by_time.transpose()?,
        success: args.success,
        timeout: Some(args.timeout).filter(|limit| !limit.is_zero()),
    };
    let Ran {
        capture,
        elfs,
        failure,
        served,
    } = boot.run(output)?;

    let mut measured = Measured::of(capture.recordings(), excludes_interrupts);
    outcome.show(&measured.entry);
    if let Some(why) = failure {
        outcome.problems.push(why);
        return Ok(());
    }
    if !served && (!options.events.is_empty() || options.samples(None)) {
        term::warn(
            "the kernel did not wait for a host, so -e and sampling were not the tool's to choose",
        );
    }
    if !needs_counts {
        measured.flaws.iter().for_each(term::warn);
        return Ok(());
    }
    outcome.problems.append(&mut measured.flaws);
    // A kernel that finds no PMU may well say nothing at all.
    if !is_sure_of_pmu && measured.entry.machine.is_none() {
        bail!(
            "nothing was counted, and there is no emulated PMU\nhelp: ask for it with --cpu {USUAL_CPU}"
        );
    }
    if store.is_none() && outcome.rows.is_empty() {
        term::warn(
            "the kernel reported no region, so there is nothing to show; mark some with Profiler::region",
        );
    }
    let Some(store) = store.filter(|_| outcome.problems.is_empty()) else {
        return Ok(());
    };
    if let Err(error) = measured.add_profile(capture.recordings(), elfs) {
        term::warn(format!("no functions can be named: {error:#}"));
    }
    match old {
        _ if options.save => save(&store, measured.entry, outcome),
        Some(old) => outcome.compare(&old, &measured.entry, &options.limits),
        None => bail!(
            "{} has no baseline for {name}\nhelp: make one with --save",
            store.path().display()
        ),
    }
}

fn save(store: &Store, entry: Entry, outcome: &mut Outcome) -> anyhow::Result<()> {
    let (path, name) = (store.path(), &outcome.kernel);
    let regions = entry.regions.len();
    store.save(entry)?;
    match regions {
        0 => term::warn(format!(
            "{name} reported no region, so its baseline in {} holds it to nothing",
            path.display()
        )),
        _ => term::note(format!("saved the regions of {name} in {}", path.display())),
    }
    outcome.saved = true;
    Ok(())
}
