//! `barepmc list`: the events of a PMU, and what specs resolve to.

mod find;
mod row;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use barepmc_events::internal::{Code, Parts};
use barepmc_events::{Catalog, Pmu};

use crate::event_files::EventFiles;
use crate::{exit, term};
use find::{all_rows, resolved_rows, rows_with_word};
use row::write_table;

const EXAMPLES: &str = "\
Examples:
  barepmc list --pmu k7
  barepmc list --pmu corei7 tlb
  barepmc list --pmu core2 L2_LD:MESI cycles:k r412e
  barepmc list --pmu zen4 --event-file linux/tools/perf/pmu-events/arch/x86/amdzen4";

/// List events with their encodings, aliases and counters, or show what specs resolve to
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An event spec to resolve, or else a word to look for in names and descriptions
    #[arg(value_name = "SPEC")]
    specs: Vec<String>,

    /// p6, k7, core2, corei7, atom, or a finer name such as pentium-m, skylake or zen4 [default: corei7]
    #[arg(long, visible_alias = "cpu", value_parser = Family::named)]
    pmu: Option<Family>,

    /// Look for every SPEC as a word, even if it is the name of an event
    #[arg(long)]
    search: bool,

    /// Add the events of Intel's perfmon or Linux's pmu-events JSON: one CPU's file or folder, or the whole tree
    #[arg(long = "event-file", value_name = "PATH")]
    event_files: Vec<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The PMUs that one `--pmu` stands for, the usual one first.
#[derive(Clone)]
struct Family(Vec<Pmu>);

impl Family {
    fn named(name: &str) -> Result<Self, String> {
        Ok(Self(
            match name.to_lowercase().replace(['-', '_'], "").as_str() {
                "p6" => vec![Pmu::Pentium3, Pmu::Pentium2, Pmu::PentiumM, Pmu::Ppro],
                "corei7" => vec![Pmu::Nehalem, Pmu::Westmere],
                "penryn" => vec![Pmu::Core2],
                "pineview" => vec![Pmu::Atom],
                "kvmintel" => vec![Pmu::Skylake],
                _ => vec![Pmu::from_name(name).ok_or_else(|| {
                    let names: Vec<&str> = Pmu::ALL.iter().map(|pmu| pmu.name()).collect();
                    format!("the PMUs are p6, corei7, {}", names.join(", "))
                })?],
            },
        ))
    }
}

/// The built-in names, those of the files, and those that a tree of lists has for `--pmu`.
fn catalog(args: &Args) -> Result<Catalog> {
    let files = EventFiles::open(&args.event_files, |file, unusable| {
        if args.specs.is_empty() {
            let file = file.display();
            term::note(format!(
                "{unusable} events of {file} cannot be used, and are left out; naming one says why"
            ));
        }
    })?;
    let pmu = args.pmu.as_ref().map(|family| family.0[0]);
    match pmu.and_then(|pmu| files.example_of(pmu)) {
        Some(cpu) => files.with_lists_for(cpu, |catalog| has_table(catalog, pmu)),
        None if files.need_a_cpu() => Err(exit::usage(
            "--event-file names the lists of many CPUs\nhelp: add --pmu, or name one CPU's file or folder",
        )),
        None => Ok(files.catalog),
    }
}

/// Whether `pmu` has more than the portable events.
fn has_table(catalog: &Catalog, pmu: Option<Pmu>) -> bool {
    (catalog.entries(pmu).iter()).any(|entry| entry.event.code() == Code::Raw)
}

pub fn run(args: Args) -> Result<()> {
    let catalog = catalog(&args)?;
    let some = |pmus: &[Pmu]| pmus.iter().copied().map(Some).collect::<Vec<_>>();
    let family = match &args.pmu {
        Some(Family(pmus)) => some(pmus),
        // The PMU that is emulated by default, so that what is listed can be measured.
        None if args.event_files.is_empty() => some(&[Pmu::Nehalem]),
        None => vec![None],
    };
    // With no PMU named, a spec may be for any.
    let spec_pmus = match args.pmu {
        Some(_) => family.clone(),
        None => [
            family.clone(),
            some(&[Pmu::Core2, Pmu::Pentium3]),
            some(Pmu::ALL),
        ]
        .concat(),
    };

    let mut rows = if args.specs.is_empty() {
        all_rows(&catalog, &family)
    } else {
        Vec::new()
    };
    for spec in &args.specs {
        let resolved = if args.search {
            Ok(Vec::new())
        } else {
            resolved_rows(&catalog, &spec_pmus, spec)
        };
        match resolved {
            Ok(found) if !found.is_empty() => rows.extend(found),
            unresolved => {
                let found = rows_with_word(&catalog, &family, spec);
                if found.is_empty() {
                    unresolved.map_err(exit::usage)?;
                    anyhow::bail!(
                        "no event's name or description has `{spec}`\nhelp: try a shorter word, or another --pmu"
                    );
                }
                rows.extend(found);
            }
        }
    }

    let usual_pmu = family[0].map(Pmu::name);
    let mut out = term::stdout();
    if args.json {
        serde_json::to_writer_pretty(&mut out, &rows)?;
        writeln!(out)?;
    } else {
        write_table(&mut out, &rows, usual_pmu)?;
    }
    out.flush()?;
    match (&args.pmu, usual_pmu) {
        (None, Some(pmu)) if rows.iter().any(|row| row.pmu == usual_pmu) => {
            term::note(format!(
                "encodings are for {pmu}; choose another PMU with --pmu or --cpu"
            ));
        }
        (Some(_), Some(pmu)) if args.specs.is_empty() && !has_table(&catalog, family[0]) => {
            term::note(format!(
                "only portable events are built in for {pmu}; `barepmc setup events` or --event-file gives the rest"
            ));
        }
        _ => {}
    }
    Ok(())
}
