//! Every name that a host knows.

use std::path::Path;
use std::prelude::rust_2024::*;
use std::sync::LazyLock;
use std::{format, vec};

use super::advice::SpecError;
use super::file::{self, FileError, Loaded};
use super::json::Unusable;
use super::mem_loads;
use crate::spec::name::{COMMON, INTEL};
use crate::spec::{self, Fault, Precise, Problem, Scope};
use crate::{Code, CoreKind, Event, Pmu, Portable, Table, select, tables};

/// The built-in tables, and the event files loaded over them.
///
/// ```
/// use barepmc_events::{Catalog, Pmu};
///
/// let events = Catalog::new().resolve("cycles:k,k7-dc-misses,usr,edge", Some(Pmu::K7))?;
/// assert_eq!(events[1].name, "k7-dc-misses,usr,edge");
/// assert_eq!(events[1].event.select_on(Pmu::K7), Some(0x4_0041));
/// # Ok::<(), barepmc_events::SpecError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Those from files come first.
    tables: Vec<&'static Table>,
    unusable: Vec<Unusable>,
    /// The names that the files mark as needing PEBS.
    needing_pebs: Vec<String>,
}

/// One event of a list of specs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resolved {
    /// What to ask of the driver.
    pub event: Event,
    /// The name for reports: the spec as typed, or what its `name=` says.
    pub name: String,
    /// Where the spec may not mean what it would to perf.
    pub caution: Option<&'static str>,
    /// How near its samples must lie to their cause. The event itself does not hold this.
    pub precision: Precision,
}

/// How near a sample must lie to the instruction that caused its event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Wherever the interrupt arrives.
    #[default]
    Any,
    /// As near as the CPU allows: perf's `:P`, or an event that a file marks as needing PEBS.
    Best,
    /// On that instruction, or on the one that ran next: perf's `:p`.
    Near,
    /// On that instruction: perf's `:pp` and `:ppp`.
    Exact,
}

impl Precision {
    fn of(asked: Precise, needs_pebs: bool) -> Self {
        match asked.level {
            Some((1, _)) => Self::Near,
            Some(_) => Self::Exact,
            None if asked.is_best || needs_pebs => Self::Best,
            None => Self::Any,
        }
    }
}

/// A name that is a complete spec.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The usual spelling.
    pub name: &'static str,
    /// Other names for it, differences of case and separators aside.
    pub aliases: &'static [&'static str],
    /// What it counts, in one line. An event file's may hold control characters.
    pub description: &'static str,
    /// Its encoding.
    pub event: Event,
}

impl Default for Catalog {
    fn default() -> Self {
        Self::new()
    }
}

impl Catalog {
    /// Whether any file has been loaded.
    pub(super) fn has_files(&self) -> bool {
        self.tables.len() > Self::new().tables.len()
    }

    /// The built-in tables.
    pub fn new() -> Self {
        Self {
            tables: (tables::ALL.iter().copied().chain(&*mem_loads::TABLES)).collect(),
            unusable: Vec::new(),
            needing_pebs: Vec::new(),
        }
    }

    /// Adds the core events of one of Intel's perfmon files, one of Linux's pmu-events files, or
    /// a folder of either. They take precedence over built-in events of the same name. An entry that
    /// cannot be used is left out, and a spec that names it is refused with the reason.
    ///
    /// Like the built-in tables, they stay in memory until the process ends.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Loaded, FileError> {
        let from_files = self.tables.len() - Self::new().tables.len();
        let (added, loaded) = file::load(path.as_ref(), &self.tables[..from_files])?;
        self.tables.splice(from_files..from_files, added.tables);
        self.unusable.extend(added.unusable);
        self.needing_pebs.extend(added.needing_pebs);
        Ok(loaded)
    }

    /// Reads the text of one `-e` argument: specs separated by commas.
    ///
    /// Without a `pmu`, the names of built-in tables are errors, and nothing is checked against
    /// counters. A name that event files give for both kinds of core becomes two events.
    pub fn resolve(&self, list: &str, pmu: Option<Pmu>) -> Result<Vec<Resolved>, SpecError> {
        let mut events = Vec::new();
        for (spec, shared) in specs(list).map_err(|fault| SpecError::bare(list, fault))? {
            let found = self.resolve_one(spec, shared, pmu);
            events.extend(found.map_err(|fault| SpecError::advised(self, list, spec, fault, pmu))?);
        }
        Ok(events)
    }

    /// Finds the mistakes in a list that no choice of PMU would mend.
    pub fn check(&self, list: &str) -> Result<(), SpecError> {
        for (spec, shared) in specs(list).map_err(|fault| SpecError::bare(list, fault))? {
            let pmus = [None].into_iter().chain(Pmu::ALL.iter().copied().map(Some));
            let faults: Option<Vec<_>> = pmus
                .map(|pmu| Some((self.resolve_one(spec, shared, pmu).err()?, pmu)))
                .collect();
            // The PMU that understood most of the spec is the likeliest to be meant.
            let nearest = faults.into_iter().flatten().min_by_key(|(fault, _)| {
                let unknown = matches!(fault.0, Problem::UnknownEvent | Problem::NotOnPmu);
                (unknown, core::cmp::Reverse(fault.within(list).span.start))
            });
            if let Some((fault, pmu)) = nearest {
                return Err(SpecError::advised(self, list, spec, fault, pmu));
            }
        }
        Ok(())
    }

    /// The portable events that `pmu` has, the timer, the events from files, and its own.
    pub fn entries(&self, pmu: Option<Pmu>) -> Vec<Entry> {
        let counts = |entry: &&Entry| {
            entry.event.code == Code::Time
                || pmu.is_none_or(|pmu| entry.event.select_on(pmu).is_some())
        };
        let common = &COMMON_ENTRIES[usize::from(pmu.is_some_and(Pmu::is_amd))];
        let tables = self
            .tables
            .iter()
            .filter(|table| table.serves(pmu, CoreKind::Uniform));
        let mut seen = std::collections::HashSet::new();
        let listed = tables.flat_map(|table| table.entries);
        let listed =
            listed.filter(|entry| seen.insert((entry.name.to_uppercase(), entry.event.core)));
        common
            .iter()
            .filter(counts)
            .chain(listed)
            .copied()
            .collect()
    }

    /// The unusable entry that an item of a spec names, on this kind of core or on any.
    pub(super) fn unusable_entry(&self, item: &str, core: Option<CoreKind>) -> Option<&Unusable> {
        self.unusable.iter().find(|entry| {
            names(item, &entry.name)
                && core.is_none_or(|core| [core, CoreKind::Uniform].contains(&entry.core))
        })
    }

    pub(super) fn scope(&self, pmu: Option<Pmu>) -> Scope<'_> {
        Scope {
            pmu,
            core: CoreKind::Uniform,
            tables: &self.tables,
        }
    }

    pub(super) fn resolve_one<'a>(
        &self,
        spec: &'a str,
        shared: &'a str,
        pmu: Option<Pmu>,
    ) -> Result<Vec<Resolved>, Fault<'a>> {
        let typed = [spec, shared].concat();
        let (asked, body) = spec::without_perf_pmu(spec)?;
        let needs_pebs =
            spec::items(body).any(|item| self.needing_pebs.iter().any(|name| names(item, name)));
        let named = |(event, label, precise): (Event, Option<&str>, Precise)| Resolved {
            event,
            name: label.unwrap_or(&typed).into(),
            caution: caution(&typed, &event),
            precision: Precision::of(precise, needs_pebs),
        };
        // It must not pass for a built-in event of that name, or be counted on one kind of core only.
        if let Some(item) = spec::items(body).find(|it| self.unusable_entry(it, asked).is_some()) {
            return Err(Fault(Problem::UnusableEntry, item));
        }
        if asked.is_some()
            || self
                .tables
                .iter()
                .all(|table| table.core == CoreKind::Uniform)
        {
            return Ok(vec![named(spec::parse(
                spec,
                shared,
                self.scope(pmu_of(asked, pmu)),
            )?)]);
        }
        let on = |core| {
            spec::parse(
                spec,
                shared,
                Scope {
                    core,
                    ..self.scope(pmu_of(Some(core), pmu))
                },
            )
            .map(named)
        };
        match [on(CoreKind::Big), on(CoreKind::Small)] {
            [Ok(big), Ok(small)] if big.event != small.event => Ok(vec![
                Resolved {
                    name: format!("cpu_core/{}/", big.name),
                    ..big
                },
                Resolved {
                    name: format!("cpu_atom/{}/", small.name),
                    ..small
                },
            ]),
            [Ok(only), _] | [_, Ok(only)] => Ok(vec![only]),
            [Err(Fault(Problem::UnknownEvent, _)), Err(fault)] | [Err(fault), _] => Err(fault),
        }
    }
}

/// Whether an item of a spec is this whole name, with any qualifiers.
fn names(item: &str, name: &str) -> bool {
    item.split_at_checked(name.len())
        .is_some_and(|(start, rest)| {
            spec::text::same(start, name) && (rest.is_empty() || rest.starts_with(':'))
        })
}

fn caution(spec: &str, event: &Event) -> Option<&'static str> {
    let mut modifiers = spec.split([':', '/']).skip(1).map(str::trim);
    let is_bare_edge = event.select & (select::EDGE | select::THRESHOLD) == select::EDGE;
    modifiers.find_map(|word| match word {
        "e" if is_bare_edge => {
            Some("`e` counts edges here, as in libpfm, and is not perf's exclusive use of the PMU; `edge` says so plainly")
        }
        _ if word.contains('H') && word.bytes().all(|byte| b"ukhpHPWXb".contains(&byte)) => {
            Some("`H` changes nothing here: if the kernel runs guests, their events are counted too")
        }
        _ => None,
    })
}

/// The PMU to check an event of this kind of core against. `pmu` is that of one core of a hybrid
/// CPU, whose other kind may have more counters.
fn pmu_of(core: Option<CoreKind>, pmu: Option<Pmu>) -> Option<Pmu> {
    match (core, pmu) {
        (Some(CoreKind::Big), Some(Pmu::Gracemont | Pmu::Crestmont)) => Some(Pmu::GoldenCove),
        (Some(CoreKind::Small), Some(Pmu::GoldenCove)) => Some(Pmu::Crestmont),
        _ => pmu,
    }
}

/// Each spec of a list, with the qualifiers that follow its `{group}`.
fn specs(list: &str) -> Result<Vec<(&str, &str)>, Fault<'_>> {
    let mut specs = Vec::new();
    for item in spec::list::split(list).map(str::trim) {
        let group = item
            .strip_prefix('{')
            .and_then(|group| group.split_once('}'));
        let (members, shared) = group.unwrap_or((item, &item[item.len()..]));
        if let Some(brace) = [members, shared]
            .iter()
            .find_map(|text| text.matches(['{', '}']).next())
        {
            return Err(Fault(Problem::Unbalanced, brace));
        }
        specs.extend(spec::list::split(members).map(|spec| (spec.trim(), shared)));
    }
    Ok(specs)
}

/// The events that need no table: on Intel, and on AMD.
static COMMON_ENTRIES: LazyLock<[Vec<Entry>; 2]> =
    LazyLock::new(|| [INTEL, &[]].map(common_entries));

fn common_entries(more: &[(Code, &'static str)]) -> Vec<Entry> {
    let entry = |&(code, _): &(Code, &str)| {
        let lists = COMMON
            .iter()
            .chain(more)
            .filter(|(other, _)| *other == code);
        let names: &[&str] = lists
            .flat_map(|(_, names)| names.split('/'))
            .collect::<Vec<_>>()
            .leak();
        Entry {
            name: names[0],
            aliases: &names[1..],
            description: describe(code),
            event: Event::new(code).named(names[0]),
        }
    };
    COMMON.iter().map(entry).collect()
}

fn describe(code: Code) -> &'static str {
    let Code::Portable(event) = code else {
        return "Ticks of a timer, for sampling without a PMU";
    };
    match event {
        Portable::Cycles => "Core cycles outside halt",
        Portable::Instructions => "Instructions that retired",
        Portable::RefCycles => "Cycles outside halt, of a clock that keeps its rate",
        Portable::CacheReferences => "Requests to the last-level cache (on AMD, to L2)",
        Portable::CacheMisses => "Misses in the last-level cache (on AMD, in L2)",
        Portable::Branches => "Branches that retired",
        Portable::BranchMisses => "Mispredicted branches that retired",
        Portable::DcMisses => "Misses in the L1 data cache",
        Portable::IcMisses => "Misses in the L1 instruction cache",
        Portable::ItlbMisses => "Misses in the instruction TLB",
        Portable::DtlbMisses => "Misses in the data TLB",
        Portable::Interrupts => "Hardware interrupts",
    }
}
