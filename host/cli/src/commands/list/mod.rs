//! `barepmc list`: the events of a PMU, and what specs resolve to.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use barepmc_events::internal::{Code, CounterSet, Parts};
use barepmc_events::{Catalog, CoreKind, Entry, Event, Pmu, SpecError, select};
use serde::Serialize;

use crate::{exit, term};

const EXAMPLES: &str = "\
Examples:
  barepmc list --pmu k7
  barepmc list --pmu corei7 tlb
  barepmc list --pmu core2 L2_LD:MESI cycles:k r412e
  barepmc list --pmu zen4 --event-file linux/tools/perf/pmu-events/arch/x86/amdzen4";

/// A longer name pushes its own row to the right, instead of every row.
const MAX_NAME_WIDTH: usize = 48;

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
    #[arg(short, long)]
    search: bool,

    /// Add the events of Intel's perfmon or Linux's pmu-events JSON: a file or a folder
    #[arg(long = "event-file", value_name = "FILE")]
    event_files: Vec<PathBuf>,

    /// Write JSON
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
                "kvmintel" => vec![Pmu::Skylake],
                _ => vec![Pmu::from_name(name).ok_or_else(|| {
                    let names: Vec<&str> = Pmu::ALL.iter().map(|pmu| pmu.name()).collect();
                    format!("the PMUs are p6, corei7, {}", names.join(", "))
                })?],
            },
        ))
    }
}

#[derive(Serialize)]
struct Row {
    name: String,
    /// `None` for the timer, and for a portable event with no PMU to encode it for.
    select: Option<String>,
    description: String,
    aliases: Vec<&'static str>,
    pmu: Option<&'static str>,
    counters: Vec<String>,
    kernel: bool,
    user: bool,
    period: Option<u64>,
    extra_msr: Option<String>,
    extra: Option<String>,
    core: Option<&'static str>,
    #[serde(skip)]
    counter_set: CounterSet,
}

impl Row {
    fn new(name: &str, event: &Event, entry: Option<&Entry>, pmu: Option<Pmu>) -> Self {
        let usable = match pmu {
            Some(pmu) => event.counters_on(pmu),
            None if event.counters() == u64::MAX => 0,
            None => event.counters(),
        };
        let each_counter = (0..64).map(|bit| usable & 1 << bit).filter(|&set| set != 0);
        let names = entry
            .iter()
            .flat_map(|entry| [&entry.name].into_iter().chain(entry.aliases));
        let exact = entry.is_some_and(|entry| encoding(&entry.event, pmu) == encoding(event, pmu));
        Self {
            name: name.into(),
            select: encoding(event, pmu).0.map(hex),
            description: entry
                .map_or("An event that no table lists", |entry| entry.description)
                .into(),
            aliases: names
                .copied()
                .filter(|alias| exact && !alias.eq_ignore_ascii_case(name))
                .collect(),
            pmu: pmu.map(Pmu::name),
            counters: each_counter
                .map(|set| CounterSet(set).to_string())
                .collect(),
            kernel: event.counts_kernel(),
            user: event.counts_user(),
            period: event.sample_period(),
            extra_msr: event.extra_msr().map(|(msr, _)| hex(msr.into())),
            extra: event.extra_msr().map(|(_, value)| hex(value)),
            core: match event.core() {
                CoreKind::Big => Some("cpu_core"),
                CoreKind::Small => Some("cpu_atom"),
                _ => None,
            },
            counter_set: CounterSet(usable),
        }
    }

    /// The description, and whatever else the other columns leave out.
    fn remarks(&self, usual_pmu: Option<&str>) -> String {
        let notes = [
            self.pmu
                .filter(|_| self.pmu != usual_pmu)
                .map(|pmu| format!("on {pmu}")),
            self.core.map(|core| format!("on {core}")),
            (!self.user).then(|| "ring 0".into()),
            (!self.kernel).then(|| "rings 1-3".into()),
            self.period.map(|period| format!("period {period}")),
            self.extra_msr
                .as_ref()
                .zip(self.extra.as_ref())
                .map(|(msr, value)| format!("MSR {msr} = {value}")),
            (!self.aliases.is_empty()).then(|| format!("also {}", self.aliases.join(", "))),
        ];
        notes
            .into_iter()
            .flatten()
            .fold(self.description.clone(), |text, note| {
                format!("{text} [{note}]")
            })
    }
}

fn hex(value: u64) -> String {
    format!("{value:#x}")
}

fn encoding(event: &Event, pmu: Option<Pmu>) -> (Option<u64>, Option<(u32, u64)>) {
    let select = match pmu {
        Some(pmu) => event.select_on(pmu),
        None => (event.code() == Code::Raw).then_some(event.select()),
    };
    (select, event.extra_msr())
}

/// Spells a name or a word in the one way that is compared.
fn folded(text: &str) -> String {
    text.to_lowercase().replace(['-', '.', ':'], "_")
}

/// Every hardware event of the family. A name that several members have is the first one's.
fn all_rows(catalog: &Catalog, family: &[Option<Pmu>]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut seen = HashSet::new();
    for &pmu in family {
        for entry in &catalog.entries(pmu) {
            if encoding(&entry.event, pmu).0.is_some()
                && seen.insert((entry.name, entry.event.core()))
            {
                rows.push(Row::new(entry.name, &entry.event, Some(entry), pmu));
            }
        }
    }
    rows
}

fn rows_with_word(catalog: &Catalog, family: &[Option<Pmu>], word: &str) -> Vec<Row> {
    let word = folded(word.trim());
    let mut rows = all_rows(catalog, family);
    rows.retain(|row| {
        let texts = [row.name.as_str(), &row.description]
            .into_iter()
            .chain(row.aliases.iter().copied());
        texts.map(folded).any(|text| text.contains(&word))
    });
    rows
}

/// What a list of specs resolves to, on the first of the PMUs that takes it.
fn resolved_rows(
    catalog: &Catalog,
    pmus: &[Option<Pmu>],
    list: &str,
) -> Result<Vec<Row>, SpecError> {
    let mut attempts = pmus
        .iter()
        .map(|&pmu| Ok((pmu, catalog.resolve(list, pmu)?)));
    let Some(first) = attempts.next() else {
        return Ok(Vec::new());
    };
    let (pmu, events) =
        first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))?;
    let entries = catalog.entries(pmu);
    let rows = events.iter().map(|found| {
        Row::new(
            &found.name,
            &found.event,
            likeliest_entry(&entries, &found.name, &found.event, pmu),
            pmu,
        )
    });
    Ok(rows.collect())
}

/// The entry that best describes an event: one with its code and unit mask, and if possible its
/// modifiers and name.
fn likeliest_entry<'a>(
    entries: &'a [Entry],
    typed: &str,
    event: &Event,
    pmu: Option<Pmu>,
) -> Option<&'a Entry> {
    let identity = |event: &Event| {
        encoding(event, pmu)
            .0
            .map(|value| value & (select::CODE | select::UMASK | select::AMD_HIGH_CODE))
    };
    let alike = entries.iter().filter(|entry| match event.code() {
        Code::Raw => {
            identity(&entry.event) == identity(event)
                && entry.event.extra_msr() == event.extra_msr()
        }
        code => entry.event.code() == code,
    });
    let typed = folded(typed);
    alike.min_by_key(|entry| {
        let names = entry.aliases.iter().chain([&entry.name]);
        let named = names
            .filter(|name| typed.contains(&folded(name)))
            .map(|name| name.len())
            .max();
        (
            encoding(&entry.event, pmu) != encoding(event, pmu),
            std::cmp::Reverse(named),
            entry.event.code() != Code::Raw,
        )
    })
}

fn write_table(out: &mut impl Write, rows: &[Row], usual_pmu: Option<&str>) -> std::io::Result<()> {
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let cells = rows.iter().map(|row| {
        let select = or_dash(row.select.clone().unwrap_or_default());
        [
            row.name.clone(),
            select,
            or_dash(row.counter_set.to_string()),
            row.remarks(usual_pmu),
        ]
    });
    let header = ["NAME", "SELECT", "COUNTERS", "DESCRIPTION"].map(String::from);
    let lines: Vec<[String; 4]> = [header].into_iter().chain(cells).collect();
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].len())
            .max()
            .unwrap_or(0)
    };
    let (names, selects, counters) = (width(0).min(MAX_NAME_WIDTH), width(1), width(2));
    for [name, select, usable, remarks] in &lines {
        let line = format!("{name:names$}  {select:>selects$}  {usable:counters$}  {remarks}");
        writeln!(out, "{}", term::safe(line.trim_end()))?;
    }
    Ok(())
}

pub fn run(args: Args) -> Result<()> {
    let mut catalog = Catalog::new();
    for file in &args.event_files {
        catalog.load(file)?;
    }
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
                    anyhow::bail!("no event's name or description has `{spec}`");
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
                "encodings are for {pmu}; choose another PMU with --cpu"
            ));
        }
        (Some(_), Some(pmu))
            if args.specs.is_empty()
                && catalog
                    .entries(family[0])
                    .iter()
                    .all(|entry| entry.event.code() != Code::Raw) =>
        {
            term::note(format!(
                "only portable events are built in for {pmu}; --event-file loads the rest"
            ));
        }
        _ => {}
    }
    Ok(())
}
