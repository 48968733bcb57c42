//! `barepmc diff`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::bail;
use barepmc_profile::ErrorKind;
use barepmc_profile::internal::analysis::{self, Change, Cost, Difference, Titles, View};
use barepmc_profile::internal::format::flamegraph;
use barepmc_profile::internal::text::{NAME_WIDTH, grouped};
use barepmc_profile::internal::{CONFIDENCE, EventProfile, Profile};
use serde_json::{Value, json};

use crate::reading::{self, Naming, Selection, Symbols};
use crate::{exit, term};

const EXAMPLES: &str = "\
Examples:
  barepmc diff before.data after.data
  barepmc diff before.data after.data --flamegraph diff.svg
  barepmc diff monday.data tuesday.data --normalize --json";

/// Compare two recordings, function by function
#[derive(clap::Args, Clone, Default)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The earlier recording
    pub old: PathBuf,

    /// The later recording
    pub new: PathBuf,

    /// Compare shares, not counts: scale OLD to NEW's total, for runs of different lengths
    #[arg(long)]
    pub normalize: bool,

    /// Compare each function with its callees
    #[arg(long)]
    pub total: bool,

    /// Show at most this many rows of text, or all for 0
    #[arg(long, value_name = "N", default_value = "40")]
    pub limit: usize,

    #[command(flatten)]
    pub naming: Naming,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,

    /// Also write a differential flame graph, as SVG
    #[arg(long, value_name = "PATH")]
    pub flamegraph: Option<PathBuf>,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub symbols: Symbols,

    /// An ELF file for OLD, which then ignores --elf; may be repeated
    #[arg(long = "old-elf", value_name = "ELF")]
    pub old_elfs: Vec<PathBuf>,
}

fn load(file: &Path, symbols: &Symbols, args: &Args) -> anyhow::Result<Profile> {
    let mut profile = reading::profile(file, symbols, &args.selection, false)?;
    args.naming.apply(&mut profile)?;
    let profile = barepmc_profile::internal::profile_model(profile);
    for warning in &profile.warnings {
        term::warn(format!("{}: {warning}", file.display()));
    }
    Ok(profile)
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // A table that nobody asked for makes way for a flame graph on standard output.
    let table_path = (args.output.as_deref()).or(args.json.then_some(Path::new("-")));
    if table_path.is_some() && table_path == args.flamegraph.as_deref() {
        return Err(exit::usage(
            "the flame graph and the table cannot go to the same place\n\
             help: give --flamegraph a path of its own",
        ));
    }
    let mut old_symbols = args.symbols.clone();
    if !args.old_elfs.is_empty() {
        old_symbols.elfs.clone_from(&args.old_elfs);
    }
    let mut old = load(&args.old, &old_symbols, &args).map_err(|error| {
        let why = error.downcast_ref::<barepmc_profile::Error>();
        if why.is_none_or(|why| why.kind() != ErrorKind::Mismatch) {
            return error;
        }
        anyhow::anyhow!(
            "{}: {}\nhelp: the cache has no copy of the file that ran; pass one with --old-elf",
            args.old.display(),
            error.to_string().lines().next().unwrap_or_default()
        )
    })?;
    let mut new = load(&args.new, &args.symbols, &args)?;
    old.name_like(&new);
    new.name_like(&old);
    let view = args.naming.view();
    let mut differences = analysis::diff(&old, &new, view, args.normalize);
    check_events([&old, &new], &differences)?;
    // The recordings' own warnings say why an event has no samples.
    differences.retain(|it| it.old + it.new != 0.0);
    if differences.is_empty() {
        bail!("no event that the recordings share has samples\nhelp: record both with the same -e");
    }
    if args.total {
        let size = |change: &Change| (change.new.total - change.old.total).abs();
        for difference in &mut differences {
            difference
                .changes
                .sort_by(|a, b| size(b).total_cmp(&size(a)));
        }
    }

    let elfs = old.elf_paths().chain(new.elf_paths());
    let inputs: Vec<_> = elfs.chain([&*args.old, &*args.new]).collect();
    if let Some(path) = &args.flamegraph {
        let drawn = &differences[0];
        if differences.len() > 1 {
            let name = &drawn.event;
            term::note(format!(
                "a flame graph holds one event: drawing {name}; -e picks another"
            ));
        }
        let draw = |out: &mut dyn Write| draw([&old, &new], drawn, view, &args, out);
        reading::write_to(Some(path), &inputs, draw)?;
        if path == "-" && args.output.is_none() {
            return Ok(());
        }
    }
    reading::write_to(args.output.as_deref(), &inputs, |out| {
        if args.json {
            let events: Value = differences.iter().map(to_json).collect();
            let (old, new) = (old.source_name(), new.source_name());
            let all = json!({"old_source": old, "new_source": new, "events": events});
            return writeln!(out, "{all:#}");
        }
        writeln!(out, "Old:     {}", old.description())?;
        writeln!(out, "New:     {}", new.description())?;
        differences.iter().try_for_each(|it| table(it, &args, out))
    })
}

fn check_events([old, new]: [&Profile; 2], differences: &[Difference]) -> anyhow::Result<()> {
    let names = |profile: &Profile| Vec::from_iter(profile.events.iter().map(|it| it.name.clone()));
    if differences.is_empty() {
        let (old, new) = (names(old).join(", "), names(new).join(", "));
        bail!(
            "the recordings share no event: one sampled {old}, and the other {new}\n\
             help: record both with the same -e"
        );
    }
    for name in names(old).into_iter().chain(names(new)) {
        if differences
            .iter()
            .all(|difference| difference.event != name)
        {
            term::warn(format!("only one of the recordings sampled {name}"));
        }
    }
    for event in &old.events {
        let namesake = new.events.iter().find(|it| it.name == event.name);
        if namesake.is_some_and(|it| it.omits_stores != event.omits_stores) {
            term::warn(format!(
                "one recording has the {} of loads only, since PEBS leaves out those of stores\n\
                 help: record both with the same options",
                event.name
            ));
        }
    }
    if old.source != new.source {
        let (old, new) = (old.source_name(), new.source_name());
        term::warn(format!(
            "the sources differ ({old} and {new}), so their counts may too"
        ));
    } else if old.processor != new.processor {
        let (old, new) = (&old.processor, &new.processor);
        term::warn(format!(
            "the CPUs differ ({old} and {new}), so their counts may too"
        ));
    }
    Ok(())
}

fn relative(old: f64, new: f64) -> String {
    match (old == 0.0, new == 0.0) {
        (true, true) => String::new(),
        (true, false) => "new".to_owned(),
        (false, true) => "gone".to_owned(),
        (false, false) => format!("{:+.1}%", 100.0 * (new - old) / old),
    }
}

fn count(events: f64) -> String {
    grouped(events.abs().round() as u64)
}

fn summary(difference: &Difference, normalized: bool) -> String {
    let Difference { old, new, .. } = *difference;
    match normalized {
        true => format!("{}, both scaled to {}", difference.event, count(new)),
        false => {
            let (event, change) = (&difference.event, relative(old, new));
            format!("{event}, {} → {} ({change})", count(old), count(new))
        }
    }
}

fn table(difference: &Difference, args: &Args, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\nEvent:   {}\n", summary(difference, args.normalize))?;
    let pick = |cost: Cost| if args.total { cost.total } else { cost.own };
    let width = count(difference.old.max(difference.new)).len().max(9) + 1;
    let heads = ["old", "new", "difference"].map(|it| format!("{it:>width$}"));
    writeln!(out, "{}     change    name", heads.join("  "))?;
    let changes = difference.changes.iter();
    let changes: Vec<_> = changes
        .filter(|it| pick(it.old) + pick(it.new) != 0.0)
        .collect();
    let limit = if args.limit == 0 {
        usize::MAX
    } else {
        args.limit
    };
    let titles = Titles::new(changes.iter().map(|it| &it.label), NAME_WIDTH);
    for change in changes.iter().take(limit) {
        let (old, new) = (pick(change.old), pick(change.new));
        let sign = match (new - old).round() {
            0.0 => "",
            rise if rise > 0.0 => "+",
            _ => "-",
        };
        let cells = [
            count(old),
            count(new),
            format!("{sign}{}", count(new - old)),
        ];
        let cells = cells.map(|cell| format!("{cell:>width$}")).join("  ");
        let mark = if (new - old).abs() > pick(change.noise) {
            '*'
        } else {
            ' '
        };
        let (relative, name) = (relative(old, new), titles.row(&change.label));
        writeln!(out, "{cells}  {relative:>9} {mark}  {name}")?;
    }
    if changes.len() > limit {
        writeln!(
            out,
            "... {} more; --limit 0 shows all",
            changes.len() - limit
        )?;
    }
    writeln!(
        out,
        "\nCounts are samples times the period. * marks more than the margins explain, at {:.0}% confidence.",
        100.0 * CONFIDENCE
    )
}

fn to_json(difference: &Difference) -> Value {
    let whole = |events: f64| events.round() as u64;
    let cost = |cost: Cost| json!({"self": whole(cost.own), "total": whole(cost.total)});
    let functions = difference.changes.iter().map(|change| {
        json!({
            "name": change.label.name,
            "image": change.label.image,
            "old": cost(change.old),
            "new": cost(change.new),
            "noise": cost(change.noise),
        })
    });
    json!({
        "name": difference.event,
        "old": whole(difference.old),
        "new": whole(difference.new),
        "functions": functions.collect::<Value>(),
    })
}

fn draw(
    profiles: [&Profile; 2],
    difference: &Difference,
    view: View,
    args: &Args,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [old, new] = profiles.map(|profile| {
        let is_it = |event: &&EventProfile| event.name == difference.event;
        let event = profile.events.iter().find(is_it);
        event.map(|it| profile.chains(it, view)).unwrap_or_default()
    });
    let heading = flamegraph::Heading {
        title: format!("{} → {}", args.old.display(), args.new.display()),
        subtitle: format!(
            "{} · {}",
            profiles[1].source_name(),
            summary(difference, args.normalize)
        ),
    };
    let [old_scale, new_scale] = difference.scales;
    flamegraph::write_difference([(&old, old_scale), (&new, new_scale)], &heading, out)
}
