//! Why a spec was refused.

use core::fmt;
use core::ops::Range;

/// What is wrong with part of a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// Nothing stands where an event should.
    NoEvent,
    /// A `/` or a brace has no partner.
    Unbalanced,
    /// No table has this name.
    UnknownEvent,
    /// This PMU has no such event, though others may.
    NotOnPmu,
    /// The event has no such unit mask.
    UnknownMask,
    /// The event means nothing without a unit mask.
    MaskNeeded,
    /// Neither a unit mask nor a qualifier.
    UnknownQualifier,
    /// A qualifier that means nothing for this event.
    Inapplicable,
    /// It contradicts an earlier part.
    Conflict,
    /// Not a number in this range.
    BadNumber {
        /// The least allowed.
        min: u64,
        /// The greatest allowed.
        max: u64,
    },
    /// Both rings are switched off.
    NoRing,
    /// perf's `p`, which an [`Event`](crate::Event) cannot hold.
    Precise,
    /// The select value has these bits, which the PMU reserves.
    ReservedBits(u64),
    /// The event cannot use the counter asked for. It can use this set.
    WrongCounter(u64),
    /// No counter can count the event as it is modified.
    NoCounter,
    /// One of perf's modifiers, which asks for something that barepmc does not do.
    PerfModifier(char),
    /// An event file has this name, in an entry that could not be used.
    UnusableEntry,
    /// More than three of perf's `p`.
    TooPrecise,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::NoEvent => "an event is missing",
            Self::Unbalanced => "unbalanced delimiter",
            Self::UnknownEvent => "unknown event",
            Self::NotOnPmu => "this PMU has no such event",
            Self::UnknownMask => "unknown unit mask",
            Self::MaskNeeded => "the event needs a unit mask",
            Self::UnknownQualifier => "unknown qualifier",
            Self::Inapplicable => "the qualifier does not apply to this event",
            Self::Conflict => "conflict with an earlier part of the event",
            Self::BadNumber { min, max } => {
                return write!(f, "expected a number from {min} to {max}");
            }
            Self::NoRing => "the event would count in no ring",
            Self::Precise => "an event cannot hold `p`; use Probe::precise or Probe::exact",
            Self::TooPrecise => "there is no such level of precision",
            Self::ReservedBits(bits) => {
                return write!(f, "this PMU reserves select bits {bits:#x}");
            }
            Self::WrongCounter(_) => "the event cannot use this counter",
            Self::NoCounter => "no counter can count this event",
            Self::PerfModifier(letter) => {
                return write!(f, "perf's modifier `{letter}` is not supported");
            }
            Self::UnusableEntry => "the event file's entry for this event cannot be used",
        })
    }
}

/// A spec that [`Event::parse`](crate::Event::parse) refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseError {
    /// What is wrong.
    pub problem: Problem,
    /// The bytes of the text that it is wrong with.
    pub span: Range<usize>,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, at byte {}", self.problem, self.span.start)
    }
}

impl core::error::Error for ParseError {}

/// A problem, and the slice of the text that has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault<'a>(pub Problem, pub &'a str);

impl Fault<'_> {
    /// `text` must be the string that the faulty part is a slice of.
    pub fn within(self, text: &str) -> ParseError {
        let start = self.1.as_ptr().addr().saturating_sub(text.as_ptr().addr());
        ParseError {
            problem: self.0,
            span: start..start + self.1.len(),
        }
    }
}
