//! `barepmc run`.

mod boot;
mod hang;
mod monitor;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};

use crate::budget::{self, Entry, Format, Limit, Measured, Outcome, Store, Verdict};
use crate::qemu::{Machine, MachineOptions};
use crate::session::{self, Checked, EventRequest, Output, Plan, Settings};
use crate::target::{Port, TargetOptions};
use crate::{exit, term};
use boot::{Boot, Ran, Signal};

const EXAMPLES: &str = "\
Examples:
  barepmc run kernel.elf -- -m 512
  barepmc run --baseline budgets.json --save --profile kernel.elf
  barepmc run --baseline budgets.json --limit 1% --limit dc-misses=200 kernel.elf

In .cargo/config.toml, after which `cargo test -- --save` writes the baseline:
  [target.'cfg(target_os = \"none\")']
  runner = \"barepmc run --baseline budgets.json\"

Exit status: 0 passed, 1 failed or not comparable, 2 usage, 3 over budget.";

/// Its counts repeat, which KVM's would not.
const USUAL_CPU: &str = "corei7";
/// A prime, so that no loop keeps step with it.
const USUAL_PERIOD: u32 = 10_007;

/// Boot a test kernel, and hold its regions to a budget
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Args {
    /// A Multiboot, PVH or Linux kernel, a disk image or an ISO. It need not have barepmc in it
    kernel: PathBuf,
    /// Words for the kernel's command line
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// More arguments for QEMU
    #[arg(last = true, value_name = "QEMU-ARGS")]
    qemu_arguments: Vec<OsString>,

    /// What the kernel writes to isa-debug-exit, at port 0xf4, when it passes; or `poweroff`
    #[arg(long, value_name = "VALUE", default_value = "0x10")]
    success: Signal,
    /// End the kernel after this long, and show where each CPU was; 0 is never
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = timeout)]
    timeout: Duration,
    /// Print JSON, on one line
    #[arg(long)]
    json: bool,
    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print no table unless something is wrong
    #[arg(short, long)]
    quiet: bool,
    // Cargo and editors pass these to every test.
    #[arg(long, hide = true, aliases = ["no-capture", "show-output", "bench", "exact"])]
    nocapture: bool,
    #[arg(long, hide = true)]
    test_threads: Option<String>,

    #[command(flatten)]
    budget: BudgetOptions,

    #[command(flatten, next_help_heading = "QEMU")]
    machine: MachineOptions,
    /// Arguments for QEMU, split at spaces, for where they must come before KERNEL
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    qemu_args: Vec<String>,
    /// The kernel's command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Option<String>,
    /// Boot the image with UEFI firmware
    #[arg(long)]
    uefi: bool,
    /// The guest's port that carries the stream [default: com1]
    #[arg(long, value_enum)]
    port: Option<Port>,
    /// The ELF file of the kernel inside an image, for symbols
    #[arg(long = "elf", value_name = "ELF")]
    elfs: Vec<PathBuf>,
}

// Not a doc comment, which clap would show.
#[derive(clap::Args)]
#[command(next_help_heading = "Budgets")]
struct BudgetOptions {
    /// What to count, in a kernel that waits for a host [default: as in the baseline, or instructions]
    #[arg(short, long = "event", value_name = "SPEC")]
    events: Vec<String>,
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
    name: Option<String>,
    /// Also sample, so that a regression names the functions that grew [default: as in the baseline]
    #[arg(long)]
    profile: bool,
    /// Events between samples [default: as in the baseline, or 10007]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(1..))]
    period: Option<u32>,
    /// Sample, and save the recording in this file, or as NAME.data in this folder
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    match text {
        "0" => Ok(Duration::ZERO),
        _ => session::parse_seconds(text),
    }
}

fn plan(specs: Vec<String>, settings: &Settings) -> anyhow::Result<Checked> {
    let request = |spec| EventRequest {
        spec: Some(spec),
        settings: settings.clone(),
    };
    let plan = Plan {
        events: specs.into_iter().map(request).collect(),
        ..Plan::default()
    };
    plan.check()
}

impl BudgetOptions {
    fn samples(&self, old: Option<&Entry>) -> bool {
        let asked = self.profile || self.period.is_some() || self.output.is_some();
        asked || old.is_some_and(|old| !old.profile.is_empty())
    }

    /// Measures as the baseline was measured, but for what the options change.
    fn plan(&self, old: Option<&Entry>) -> anyhow::Result<Checked> {
        let mut settings = Settings::counting();
        if self.samples(old) {
            let saved = old.and_then(|old| Some(old.profile.values().next()?.period));
            settings = Settings {
                period: self.period.or(saved).or(Some(USUAL_PERIOD)),
                ..Settings::sampling()
            };
        }
        if !self.events.is_empty() {
            return plan(self.events.clone(), &settings);
        }
        // A kernel that measures by itself may give its events names that are no specs.
        let mut saved = old.map(Entry::events).unwrap_or_default();
        saved.retain(|name| plan(vec![name.clone()], &settings).is_ok());
        if saved.is_empty() {
            saved.push("instructions".into());
        }
        plan(saved, &settings)
    }

    fn output(&self, name: &str) -> anyhow::Result<Option<Output>> {
        let Some(path) = &self.output else {
            return Ok(None);
        };
        if path == "-" {
            return Err(exit::usage(
                "standard output has the counts\nhelp: save the recording to a file",
            ));
        }
        if !budget::is_folder(path) {
            return Output::prepare(path).map(Some);
        }
        std::fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))?;
        Output::prepare(&budget::file_in(path, name, "data")).map(Some)
    }
}

impl Args {
    /// Prefers the emulated PMU and has it leave interrupts out, since then counts repeat.
    fn machine(&self) -> MachineOptions {
        let mut machine = self.machine.clone();
        if machine.cpu.is_none() {
            let usual = MachineOptions {
                cpu: Some(USUAL_CPU.into()),
                ..machine.clone()
            };
            if Machine::new(&usual).is_err() {
                return machine;
            }
            if !self.quiet {
                term::note(format!("using --cpu {USUAL_CPU}: the emulated PMU"));
            }
            machine = usual;
        }
        let cpu = machine.cpu.as_deref().unwrap_or_default().to_lowercase();
        let is_chosen = |option: &String| option.starts_with("interrupts=");
        if !["host", "none"].contains(&&*cpu) && !machine.pmu_options.iter().any(is_chosen) {
            machine.pmu_options.push("interrupts=exclude".into());
        }
        machine
    }

    fn target(&self) -> TargetOptions {
        let words: Vec<_> = self.append.iter().chain(&self.words).cloned().collect();
        let early = self.qemu_args.iter().flat_map(|it| it.split_whitespace());
        TargetOptions {
            qemu: Some(self.kernel.clone()),
            machine: self.machine(),
            append: (!words.is_empty()).then(|| words.join(" ")),
            uefi: self.uefi,
            port: self.port,
            elfs: self.elfs.clone(),
            qemu_arguments: (early.map(OsString::from))
                .chain(self.qemu_arguments.clone())
                .collect(),
            ..TargetOptions::default()
        }
    }

    fn print(&self, outcome: &Outcome) -> anyhow::Result<()> {
        let format = match (self.json, self.markdown) {
            (true, _) => Format::Json,
            (_, true) => Format::Markdown,
            _ if self.quiet && outcome.verdict().is_success() => return Ok(()),
            _ => Format::Table,
        };
        // Not `term::stdout`: a reader that goes away must not turn a failure into a success.
        match io::stdout().write_all(budget::render(outcome, format).as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(error).context("cannot write to standard output")
            }
            _ => Ok(()),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let options = &args.budget;
    let name = (options.name.clone()).unwrap_or_else(|| budget::name_of(&args.kernel));
    let mut outcome = Outcome::new(&name);
    if let Err(error) = test(&args, &mut outcome) {
        outcome.problems.push(format!("{error:#}"));
        args.print(&outcome)?;
        return Err(error);
    }
    args.print(&outcome)?;
    let reasons = [outcome.regressions(), outcome.problems.clone()].concat();
    match outcome.verdict() {
        Verdict::OverBudget => Err(exit::over_budget(format!(
            "{}\nhelp: if the growth is meant, accept it with --save",
            reasons.join("\n")
        ))),
        Verdict::Failed => bail!("{}", reasons.join("\n")),
        Verdict::Passed | Verdict::Saved => Ok(()),
    }
}

fn test(args: &Args, outcome: &mut Outcome) -> anyhow::Result<()> {
    let (options, name) = (&args.budget, outcome.kernel.clone());
    let store = (options.baseline.as_deref()).map(|path| Store::new(path, &name));
    let old = store.as_ref().map(Store::load).transpose()?.flatten();
    let plan = options.plan(old.as_ref())?;
    let output = options.output(&name)?;
    let needs_counts = store.is_some() || !options.events.is_empty();
    let by_time = (!needs_counts).then(|| self::plan(vec!["time".into()], &Settings::sampling()));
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
