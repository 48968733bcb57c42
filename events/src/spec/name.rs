//! Finding the event that a spec starts with.

use super::Scope;
use super::error::{Fault, Problem};
use super::text::{after, digits, is_one_of, skip_separator, strip_prefix, until_colon};
use crate::table::{Definition, Mask};
use crate::{Code, Event, Pmu, Portable, Table};

/// Events that need no table, under their own names and those of perf, pmcstat and libpfm.
pub(crate) const COMMON: &[(Code, &str)] = {
    use {Code::Portable as Is, Portable::*};
    &[
        (
            Is(Cycles),
            "cycles/cpu-cycles/unhalted-cycles/unhalted-core-cycles",
        ),
        (
            Is(Instructions),
            "instructions/instruction-retired/instructions-retired",
        ),
        (Is(RefCycles), "ref-cycles/unhalted-reference-cycles"),
        (Is(CacheReferences), "cache-references/cache-refs"),
        (Is(CacheMisses), "cache-misses"),
        (
            Is(Branches),
            "branches/branch-instructions/branch-instructions-retired/branch-instruction-retired",
        ),
        (
            Is(BranchMisses),
            "branch-misses/branch-mispredicts/mispredicted-branch-retired/branch-misses-retired",
        ),
        (
            Is(DcMisses),
            "dc-misses/L1-dcache-load-misses/L1-dcache-misses",
        ),
        (
            Is(IcMisses),
            "ic-misses/L1-icache-load-misses/L1-icache-misses",
        ),
        (Is(ItlbMisses), "itlb-misses/iTLB-load-misses"),
        (Is(DtlbMisses), "dtlb-misses/dTLB-load-misses"),
        (Is(Interrupts), "interrupts"),
        (Code::Time, "time/cpu-clock/timer"),
    ]
};

/// More of the same, which would be untrue on AMD, where these two events watch L2.
pub(crate) const INTEL: &[(Code, &str)] = &[
    (
        Code::Portable(Portable::CacheReferences),
        "llc-references/last-level-cache-references/llc-reference",
    ),
    (
        Code::Portable(Portable::CacheMisses),
        "llc-misses/last-level-cache-misses",
    ),
];

/// What the start of a spec stands for.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'t> {
    /// A portable event, the timer or a select value.
    Plain(Event),
    Listed(&'t Table, &'static Definition),
}

/// A reading of the start of a spec.
struct Reading<'a, 't> {
    subject: Subject<'t>,
    /// The text after the event's name.
    rest: &'a str,
    /// The text after that and its masks.
    unread: &'a str,
}

/// Finds the event that `text` starts with, and returns the text after its name.
pub(super) fn find<'a, 't>(
    text: &'a str,
    scope: Scope<'t>,
) -> Result<(Subject<'t>, &'a str), Fault<'a>> {
    let text = without_libpfm_pmu(text, scope.pmu)?;
    let (word, rest) = until_colon(text);
    if let Some(select) = raw(word) {
        return Ok((Subject::Plain(Event::raw(select)), rest));
    }
    let class = pmcstat_class(text);
    if let (Some((belongs, _)), Some(pmu)) = (class, scope.pmu)
        && !belongs(pmu)
    {
        return Err(Fault(Problem::NotOnPmu, word));
    }
    let name = class.map_or(text, |(_, name)| name);
    let listed = [text, name]
        .into_iter()
        .filter_map(|text| listed(text, scope));
    let listed = listed.min_by_key(|reading| reading.unread.len());
    // With no PMU to check it against, a class prefix must not turn into a portable event.
    let common = common(name, scope.pmu).filter(|_| class.is_none() || scope.pmu.is_some());
    let reading = match (listed, common) {
        (Some(listed), Some(common)) if !outranks(&listed, &common, name, class.is_some()) => {
            common
        }
        (listed, common) => listed
            .or(common)
            .ok_or(Fault(Problem::UnknownEvent, word))?,
    };
    // `L1D_REPX` is a slip in an event's name, not a wrong mask of `L1D`.
    if reading.unread.starts_with(['-', '_', ' ']) && !word.contains('.') {
        return Err(Fault(Problem::UnknownEvent, word));
    }
    Ok((reading.subject, reading.rest))
}

/// Some tables have a `DTLB_MISSES` that is not the portable `dtlb-misses`: spelling decides.
fn outranks(listed: &Reading, common: &Reading, text: &str, has_class: bool) -> bool {
    let spelling = text.strip_suffix(common.unread).unwrap_or(text);
    let complete = listed.unread.len() < listed.rest.len()
        || matches!(listed.subject, Subject::Listed(_, definition) if definition.bare.is_some());
    listed.unread.len() < common.unread.len()
        || listed.unread.len() == common.unread.len()
            && complete
            && (has_class || spelling.contains(['_', '.', ':']))
}

fn raw(word: &str) -> Option<u64> {
    let after_r = strip_prefix(word, "r");
    let hex = strip_prefix(after_r.unwrap_or(word), "0x").or(after_r)?;
    // These happen to be an `r` and hexadecimal digits.
    let is_word = is_one_of(word, "read/ref") || hex.contains('_');
    digits(hex, 16).filter(|_| !is_word)
}

type Class = fn(Pmu) -> bool;

fn pmcstat_class(text: &str) -> Option<(Class, &str)> {
    const CLASSES: [(&str, Class); 4] = [
        ("p6", Pmu::is_p6),
        ("k7", |pmu| pmu == Pmu::K7),
        ("k8", |pmu| pmu == Pmu::K8),
        ("iap/iaf", |pmu| !pmu.is_p6() && !pmu.is_amd()),
    ];
    CLASSES
        .into_iter()
        .find_map(|(names, class)| Some((class, skip_separator(after(text, names)?))))
}

/// Drops libpfm's `nhm::`, if that is the PMU at hand.
fn without_libpfm_pmu(text: &str, pmu: Option<Pmu>) -> Result<&str, Fault<'_>> {
    const NAMES: [(&str, Pmu); 8] = [
        ("pii", Pmu::Pentium2),
        ("pm", Pmu::PentiumM),
        ("coreduo", Pmu::Yonah),
        ("core", Pmu::Core2),
        ("nhm/nhm_ex", Pmu::Nehalem),
        ("wsm/wsm_dp", Pmu::Westmere),
        ("amd64_k7", Pmu::K7),
        (
            "amd64_k8/amd64_k8_revb/amd64_k8_revc/amd64_k8_revd/amd64_k8_reve/amd64_k8_revf/amd64_k8_revg",
            Pmu::K8,
        ),
    ];
    let (word, rest) = until_colon(text);
    let alias = NAMES
        .iter()
        .find(|(names, _)| is_one_of(word, names))
        .map(|&(_, pmu)| pmu);
    match (
        rest.strip_prefix("::"),
        alias.or_else(|| Pmu::from_name(word)),
    ) {
        (Some(name), Some(named)) if pmu == Some(named) => Ok(name),
        (Some(_), Some(_)) => Err(Fault(Problem::NotOnPmu, text)),
        _ => Ok(text),
    }
}

fn common<'a, 't>(text: &'a str, pmu: Option<Pmu>) -> Option<Reading<'a, 't>> {
    let intel = if pmu.is_some_and(Pmu::is_amd) {
        &[]
    } else {
        INTEL
    };
    let found = COMMON
        .iter()
        .chain(intel)
        .filter_map(|&(code, names)| Some((code, after(text, names)?)));
    let (code, rest) = found.min_by_key(|(_, rest)| rest.len())?;
    Some(Reading {
        subject: Subject::Plain(Event::new(code)),
        rest,
        unread: rest,
    })
}

/// The reading that explains most of `text`. Masks count, or `BR_INST_RETIRED.MISPRED_TAKEN`
/// would be taken for `BR_INST_RETIRED.MISPRED`.
fn listed<'a, 't>(text: &'a str, scope: Scope<'t>) -> Option<Reading<'a, 't>> {
    let tables = scope
        .tables
        .iter()
        .filter(|table| table.serves(scope.pmu, scope.core));
    let definitions = tables.enumerate().flat_map(|(rank, &table)| {
        table
            .definitions
            .iter()
            .map(move |definition| (rank, table, definition))
    });
    let readings = definitions.filter_map(|(rank, table, definition)| {
        let rest = after(text, definition.names)?;
        let mut unread = rest;
        while let Some((_, _, after_mask)) = next_mask(unread, definition) {
            unread = after_mask;
        }
        let incomplete = unread.len() == rest.len() && definition.bare.is_none();
        let reading = Reading {
            subject: Subject::Listed(table, definition),
            rest,
            unread,
        };
        Some(((unread.len(), incomplete, rank, rest.len()), reading))
    });
    readings
        .min_by_key(|(order, _)| *order)
        .map(|(_, reading)| reading)
}

/// The longest mask that follows the separator at the start of `rest`, with the index of its
/// group and the text after it.
pub(super) fn next_mask<'a>(
    rest: &'a str,
    definition: &Definition,
) -> Option<(usize, &'static Mask, &'a str)> {
    let text = rest.get(1..)?;
    let found = definition
        .masks()
        .filter_map(|(group, mask)| Some((group, mask, after(text, mask.names)?)));
    found.min_by_key(|(_, _, rest)| rest.len())
}
