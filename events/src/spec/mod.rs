//! The event-spec parser, for the forms of pmcstat, libpfm, Intel's lists and perf.

mod draft;
mod error;
#[cfg(feature = "std")]
pub(crate) mod list;
pub(crate) mod name;
pub(crate) mod qualifier;
pub(crate) mod text;

use draft::Draft;
pub(crate) use draft::Precise;
pub(crate) use error::Fault;
pub use error::{ParseError, Problem};
use name::Subject;
use qualifier::{is_code, is_perf_letters, is_qualifier};

use crate::{CoreKind, Event, Pmu, Table};

/// Where names are looked up.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'t> {
    /// `None` if there is none, or it is not known yet.
    pub pmu: Option<Pmu>,
    pub core: CoreKind,
    /// The earlier table wins.
    pub tables: &'t [&'t Table],
}

impl Event {
    /// Reads one event spec, such as `cycles:k`, `r412e` or `k7-dc-misses,usr,period=1000`.
    ///
    /// Portable and numeric specs need no table, and tables of other PMUs are passed over. The
    /// event has no name: give it one with [`named`](Self::named).
    ///
    /// An event does not say how it is sampled, so perf's `:p` is refused: ask the driver for that.
    pub fn parse(spec: &str, pmu: Pmu, tables: &[&Table]) -> Result<Self, ParseError> {
        let scope = Scope {
            pmu: Some(pmu),
            core: CoreKind::Uniform,
            tables,
        };
        match parse(spec, "", scope) {
            Ok((event, _, precise)) => match precise.level {
                None => Ok(event),
                Some((_, word)) => Err(Fault(Problem::Precise, word).within(spec)),
            },
            Err(fault) => Err(fault.within(spec)),
        }
    }
}

/// Reads `spec` and then the qualifiers of the `{group}` that it is in. Returns the event, the
/// label that `name=` gave it, and how precise its samples must be.
pub(crate) fn parse<'a>(
    spec: &'a str,
    shared: &'a str,
    scope: Scope,
) -> Result<(Event, Option<&'a str>, Precise<'a>), Fault<'a>> {
    let (core, body) = without_perf_pmu(spec.trim())?;
    let scope = Scope {
        core: core.unwrap_or(scope.core),
        ..scope
    };
    let (subject, name_item, attached) = subject(body, scope)?;
    let name = name_item.strip_suffix(attached).unwrap_or(name_item);
    let mut draft = Draft::new(subject, name);
    draft.attached(attached)?;
    // Only perf writes modifiers after a slash, so there `e` and `I` are never libpfm's.
    let after_slash = body.rsplit_once('/').map(|(_, after)| after.trim());
    for item in items(body).filter(|&item| !core::ptr::eq(item, name_item)) {
        match after_slash.filter(|&after| core::ptr::eq(after, item) && is_perf_letters(item)) {
            Some(letters) => draft.perf_letters(letters)?,
            None => draft.item(item)?,
        }
    }
    for item in items(shared) {
        match item.strip_prefix(':') {
            Some(letters @ "I") => draft.perf_letters(letters)?,
            _ => draft.item(item)?,
        }
    }
    let event = draft.finish(scope.pmu)?;
    let event = core.map_or(event, |core| event.on_core(core));
    Ok((event, draft.label, draft.precise))
}

pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '/'])
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// The event that `body` is about, the item that names it, and what follows the name there.
/// Both are empty for an event given by `event=`.
pub(crate) fn subject<'a, 't>(
    body: &'a str,
    scope: Scope<'t>,
) -> Result<(Subject<'t>, &'a str, &'a str), Fault<'a>> {
    if items(body).any(is_code) {
        return Ok((Subject::Plain(Event::raw(0)), &body[..0], &body[..0]));
    }
    let item = items(body)
        .find(|item| !is_qualifier(item))
        .ok_or(Fault(Problem::NoEvent, body))?;
    let (subject, attached) = name::find(item, scope)?;
    Ok((subject, item, attached))
}

/// Drops perf's `cpu/`, and gives the kind of core that `cpu_core/` and `cpu_atom/` ask for.
pub(crate) fn without_perf_pmu(spec: &str) -> Result<(Option<CoreKind>, &str), Fault<'_>> {
    if let Some(last) = spec.rfind('/').filter(|_| spec.matches('/').count() != 2) {
        return Err(Fault(Problem::Unbalanced, &spec[last..=last]));
    }
    Ok(match spec.split_once('/') {
        Some((pmu, body)) if text::same(pmu, "cpu") => (None, body),
        Some((pmu, body)) if text::same(pmu, "cpu_core") => (Some(CoreKind::Big), body),
        Some((pmu, body)) if text::same(pmu, "cpu_atom") => (Some(CoreKind::Small), body),
        _ => (None, spec),
    })
}
