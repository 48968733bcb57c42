//! The form in which the parser looks names up.

use crate::{CoreKind, Event, Pmu, select};

/// The most sets of masks that one event has.
pub(crate) const MAX_GROUPS: usize = 3;

/// The event names of one PMU. Each module of [`tables`](crate::tables) has one.
#[derive(Debug)]
pub struct Table {
    /// `None` for an event file, which does not say.
    pub(crate) pmu: Option<Pmu>,
    pub(crate) core: CoreKind,
    pub(crate) definitions: &'static [Definition],
    #[cfg(feature = "std")]
    pub(crate) entries: &'static [crate::Entry],
}

impl Table {
    pub(crate) fn serves(&self, pmu: Option<Pmu>, core: CoreKind) -> bool {
        let any_core = self.core == CoreKind::Uniform || core == CoreKind::Uniform;
        (self.pmu.is_none() || self.pmu == pmu) && (any_core || self.core == core)
    }
}

/// An event and its unit masks.
#[derive(Debug)]
pub(crate) struct Definition {
    /// Separated by `/`.
    pub names: &'static str,
    /// The encoding to which a numeric unit mask is added.
    pub base: Bits,
    /// The encoding when no mask is named, if the event means anything then.
    pub bare: Option<Bits>,
    pub groups: &'static [Group],
}

impl Definition {
    /// Each mask, with the index of its group.
    pub fn masks(&self) -> impl Iterator<Item = (usize, &'static Mask)> + use<> {
        let groups = self.groups.iter().enumerate();
        groups.flat_map(|(index, group)| group.masks.iter().map(move |mask| (index, mask)))
    }
}

/// Masks that answer one question, such as "which core?".
#[derive(Debug)]
pub(crate) struct Group {
    pub default: Option<Bits>,
    pub masks: &'static [Mask],
}

#[derive(Debug)]
pub(crate) struct Mask {
    /// Separated by `/`. One with `=` in it is valid only as a qualifier.
    pub names: &'static str,
    /// Those of the event included.
    pub bits: Bits,
    /// Whether it is a value rather than bits, and so cannot join another of its group.
    pub alone: bool,
}

/// All or part of an encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bits {
    pub select: u64,
    pub counters: u64,
    /// The auxiliary MSR, or 0.
    pub msr: u32,
    pub extra: u64,
}

impl Bits {
    pub const fn of(select: u64) -> Self {
        Self {
            select,
            counters: u64::MAX,
            msr: 0,
            extra: 0,
        }
    }

    pub const fn with(self, other: Self) -> Self {
        Self {
            select: self.select | other.select,
            counters: self.counters & other.counters,
            msr: self.msr | other.msr,
            extra: self.extra | other.extra,
        }
    }

    /// Whether the two have the same code, modifiers and auxiliary MSR.
    pub const fn is_like(self, other: Self) -> bool {
        (self.select ^ other.select) & !select::UMASK == 0 && self.msr == other.msr
    }

    pub const fn event(self) -> Event {
        let event = Event::raw(self.select).on_counters(self.counters);
        if self.msr == 0 {
            event
        } else {
            event.extra(self.msr, self.extra)
        }
    }

    pub const fn listed(self, name: &'static str, pmu: Pmu, relatives: u64) -> Event {
        Event {
            name,
            pmu: Some(pmu),
            relatives,
            ..self.event()
        }
    }
}
