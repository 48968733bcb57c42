//! Errors that point at part of a spec and say what to type instead.

use std::fmt;
use std::ops::Range;
use std::prelude::rust_2024::*;
use std::{format, vec};

use super::Catalog;
use crate::spec::name::Subject;
use crate::spec::{self, Fault, Problem, qualifier};
use crate::{Pmu, internal::CounterSet, select};

const MAX_SUGGESTIONS: usize = 3;
const MAX_MASKS_SHOWN: usize = 40;
/// The most characters of a list that are shown on each side of the fault, and of the fault.
const MAX_QUOTED: usize = 80;

/// A list of specs that [`Catalog`] refused.
///
/// It displays as a message, the list with the fault underlined, and lines of help.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpecError {
    /// What is wrong.
    pub problem: Problem,
    /// The bytes of the list that it is wrong with.
    pub span: Range<usize>,
    suggestions: Box<[String]>,
    valid_on: Box<[Pmu]>,
    list: Box<str>,
    pmu: Option<Pmu>,
    help: Box<str>,
}

impl SpecError {
    /// The nearest names, best first.
    pub fn suggestions(&self) -> &[String] {
        &self.suggestions
    }

    /// The PMUs on which the faulty spec is valid.
    pub fn valid_on(&self) -> &[Pmu] {
        &self.valid_on
    }

    pub(super) fn bare(list: &str, fault: Fault) -> Self {
        Self {
            problem: fault.0,
            span: fault.within(list).span,
            suggestions: Box::default(),
            valid_on: Box::default(),
            list: list.into(),
            pmu: None,
            help: remedy(fault.0).into(),
        }
    }

    pub(super) fn advised(
        catalog: &Catalog,
        list: &str,
        spec: &str,
        fault: Fault,
        pmu: Option<Pmu>,
    ) -> Self {
        use Problem::{MaskNeeded, NotOnPmu, UnknownEvent, UnknownMask, UnknownQualifier};
        let Fault(problem, part) = fault;
        let mut error = Self {
            pmu,
            ..Self::bare(list, fault)
        };
        if matches!(
            problem,
            UnknownEvent | NotOnPmu | UnknownMask | UnknownQualifier | MaskNeeded
        ) {
            let valid = |&other: &Pmu| {
                Some(other) != pmu && catalog.resolve_one(spec, "", Some(other)).is_ok()
            };
            error.valid_on = Pmu::ALL.iter().copied().filter(valid).collect();
        }
        let masks = masks_of(catalog, spec, pmu);
        let candidates = match problem {
            // A misspelt qualifier after a comma is taken for the next event.
            UnknownEvent if error.span.start > 0 => event_names(catalog, pmu)
                .into_iter()
                .chain(qualifier::spellings())
                .collect(),
            UnknownEvent | NotOnPmu => event_names(catalog, pmu),
            UnknownMask => masks.clone(),
            UnknownQualifier => masks
                .iter()
                .cloned()
                .chain(qualifier::spellings())
                .collect(),
            _ => Vec::new(),
        };
        error.suggestions = nearest(part, candidates).into();
        match problem {
            UnknownMask | MaskNeeded | UnknownQualifier if !masks.is_empty() => {
                error.help =
                    format!("its unit masks are {}", abridged(&masks, MAX_MASKS_SHOWN)).into();
            }
            UnknownEvent | NotOnPmu => error.help = where_to_look(catalog, pmu).into(),
            Problem::UnusableEntry => {
                let reason = catalog.unusable_entry(part, None).map(|it| &it.reason);
                let reason = quoted(reason.into_iter().flat_map(|it| it.chars()));
                error.help = format!("{reason}; the file's other events can be used").into();
            }
            _ => {}
        }
        error
    }

    /// The list before, in and after the fault. `span` is a public field, and may hold anything.
    fn parts(&self) -> [&str; 3] {
        let Range { start, end } = self.span;
        [0..start, start..end, end..self.list.len()].map(|it| self.list.get(it).unwrap_or(""))
    }

    fn headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = quoted(self.parts()[1].chars());
        let on = self.pmu.map_or(String::new(), |pmu| format!(" on {pmu}"));
        match self.problem {
            Problem::UnknownEvent | Problem::NotOnPmu if !self.valid_on.is_empty() => {
                match self.pmu {
                    Some(pmu) => write!(f, "{pmu} has no event `{part}`"),
                    None => write!(f, "`{part}` needs a PMU that has it"),
                }
            }
            Problem::UnknownEvent | Problem::NotOnPmu => write!(f, "unknown event `{part}`{on}"),
            Problem::UnknownMask => write!(f, "unknown unit mask `{part}`{on}"),
            Problem::UnknownQualifier => write!(f, "unknown qualifier or unit mask `{part}`"),
            Problem::MaskNeeded => write!(f, "`{part}` needs a unit mask"),
            Problem::Inapplicable => write!(f, "`{part}` does not apply to this event"),
            Problem::Conflict => {
                write!(f, "`{part}` cannot be combined with the rest of this event")
            }
            Problem::ReservedBits(select::ANY_THREAD) => write!(f, "AnyThread does not exist{on}"),
            Problem::ReservedBits(bits) => write!(f, "select bits {bits:#x} are reserved{on}"),
            Problem::WrongCounter(_) | Problem::NoCounter => write!(f, "{}{on}", self.problem),
            problem => write!(f, "{problem}"),
        }
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.headline(f)?;
        let [before, part, after] = self.parts();
        let before: String = quoted(before.chars().rev()).chars().rev().collect();
        let (part, after) = (quoted(part.chars()), quoted(after.chars()));
        let (indent, carets) = (
            " ".repeat(before.chars().count()),
            "^".repeat(part.chars().count().max(1)),
        );
        write!(f, "\n  {before}{part}{after}\n  {indent}{carets}")?;
        if !self.valid_on.is_empty() {
            let names: Vec<String> = self.valid_on.iter().map(Pmu::to_string).collect();
            write!(f, "\nhelp: it is an event of {}", abridged(&names, 10))?;
        }
        if !self.suggestions.is_empty() {
            write!(
                f,
                "\nhelp: did you mean `{}`?",
                self.suggestions.join("` or `")
            )?;
        }
        if !self.help.is_empty() {
            write!(f, "\nhelp: {}", self.help)?;
        }
        Ok(())
    }
}

impl std::error::Error for SpecError {}

/// The start of some text, with each character one column wide enough to point at.
fn quoted(chars: impl Iterator<Item = char>) -> String {
    let mut chars = chars.map(|c| if c.is_control() { '\u{FFFD}' } else { c });
    let start: String = chars.by_ref().take(MAX_QUOTED).collect();
    if chars.next().is_some() {
        start + "..."
    } else {
        start
    }
}

fn abridged(names: &[String], most: usize) -> String {
    match names.len().checked_sub(most) {
        Some(more @ 1..) => format!("{} and {more} more", names[..most].join(", ")),
        _ => names.join(", "),
    }
}

fn remedy(problem: Problem) -> String {
    String::from(match problem {
        Problem::NoEvent => {
            "give a name as in `cycles`, or a number as in `r412e` or `event=0x2e,umask=0x41`"
        }
        Problem::Unbalanced => {
            "the forms are `cpu/event=0x2e,umask=0x41/k` and `{cycles,instructions}:k`"
        }
        Problem::UnknownQualifier => {
            "the usual qualifiers are os, usr, edge, inv, cmask=N, umask=N, counter=N and period=N"
        }
        Problem::UnknownMask => "this event has no named unit masks",
        Problem::Inapplicable => {
            "`barepmc list` shows each event's encoding; any other can be given as `event=N,umask=N`"
        }
        Problem::Conflict => "keep one of the two, or count them as two events",
        Problem::BadNumber { .. } => "numbers are decimal, or hexadecimal after `0x`",
        Problem::NoRing => "use `:k` for ring 0, `:u` for rings 1 to 3, or neither for all",
        Problem::TooPrecise => "`:pp` asks for the very instruction that caused the event",
        Problem::PerfModifier('I') => {
            "it leaves out the idle task: select tasks with -t instead, or write `inv` to invert a cmask"
        }
        Problem::PerfModifier('G') => {
            "it counts only in the kernel's own guests, which the driver does not tell from their host"
        }
        Problem::PerfModifier('S') => {
            "it reads a group's counts in each sample: sample each event, or count them with `stat`"
        }
        Problem::PerfModifier('D') => {
            "it pins a counter: sampled events always keep theirs, and counted ones unless there are too many"
        }
        Problem::PerfModifier('e') => {
            "it keeps other users off the PMU, which the driver never does; write `edge` to count edges"
        }
        Problem::PerfModifier('R') => {
            "it reads retirement latencies, which the driver does not; `--data` gives those of loads"
        }
        Problem::NoCounter => {
            "fixed counters take no edge, inv, cmask or anythread, and uncore events are not supported"
        }
        Problem::WrongCounter(usable) => return format!("it can use {}", CounterSet(usable)),
        _ => "",
    })
}

fn where_to_look(catalog: &Catalog, pmu: Option<Pmu>) -> String {
    let Some(pmu) = pmu else {
        return "`barepmc list --pmu PMU` shows a PMU's events".into();
    };
    let has_table = crate::tables::ALL
        .iter()
        .any(|table| table.pmu == Some(pmu));
    let more = if has_table || catalog.has_files() {
        ""
    } else {
        "; `barepmc setup events` fetches the rest"
    };
    format!("`barepmc list --pmu {pmu}` shows its events{more}")
}

/// The mask names of the event that `spec` is about.
fn masks_of(catalog: &Catalog, spec: &str, pmu: Option<Pmu>) -> Vec<String> {
    let found =
        spec::without_perf_pmu(spec).and_then(|(_, body)| spec::subject(body, catalog.scope(pmu)));
    let Ok((Subject::Listed(_, definition), ..)) = found else {
        return Vec::new();
    };
    definition
        .masks()
        .filter_map(|(_, mask)| mask.names.split('/').next())
        .map(String::from)
        .collect()
}

/// Every name on `pmu`, or with none on any PMU, and the part of each before its masks.
fn event_names(catalog: &Catalog, pmu: Option<Pmu>) -> Vec<String> {
    let mut entries = catalog.entries(pmu);
    if pmu.is_none() {
        entries.extend(crate::tables::ALL.iter().flat_map(|table| table.entries));
    }
    let names = entries
        .iter()
        .flat_map(|entry| entry.aliases.iter().copied().chain([entry.name]));
    let names = names.flat_map(|name| [name, name.split('.').next().unwrap_or(name)]);
    let mut seen = std::collections::HashSet::new();
    names
        .filter(|name| seen.insert(*name))
        .map(String::from)
        .collect()
}

/// The candidates that are a few slips away from `typed`, or failing that contain it.
fn nearest(typed: &str, candidates: Vec<String>) -> Vec<String> {
    let plain = |name: &str| {
        name.to_uppercase()
            .replace(['-', '.', ':', ' '], "_")
            .replace('=', "")
    };
    let typed = plain(typed);
    let tolerance = (typed.len() / 3).clamp(1, 4);
    let mut ranked = vec![];
    for candidate in candidates {
        let name = plain(&candidate);
        let gap = name.len().abs_diff(typed.len());
        let slips = (gap <= tolerance).then(|| strsim::osa_distance(&typed, &name));
        match slips.filter(|&slips| slips <= tolerance && slips < name.len()) {
            Some(slips) => ranked.push((slips, name, candidate)),
            None if typed.len() > 2 && name.contains(&typed) => {
                ranked.push((tolerance + gap, name, candidate))
            }
            None => {}
        }
    }
    ranked.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    ranked.dedup_by(|a, b| a.1 == b.1);
    let good_enough = ranked.first().map_or(0, |best| best.0 + best.0 / 2);
    let near = ranked
        .into_iter()
        .take_while(|(rank, ..)| *rank <= good_enough);
    near.take(MAX_SUGGESTIONS)
        .map(|(.., candidate)| candidate)
        .collect()
}
