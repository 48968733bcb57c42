//! The pieces that the tables of a text report share.

use std::io::{self, Write};

use super::Options;
use crate::text::{grouped, plus_minus};

/// A percentage and its margin, as two columns.
pub(super) fn share(percentage: f64, margin: f64) -> String {
    format!("{percentage:>6.2}% {:<6}", plus_minus(margin))
}

pub(super) fn count_width(samples: u64) -> usize {
    grouped(samples).len().max("samples".len())
}

/// A mean latency in cycles.
pub(super) fn latency(cycles: Option<f64>) -> String {
    cycles.map_or("-".to_owned(), |it| grouped(it.round() as u64))
}

/// The end of the line that stands for the rows beyond the limit.
pub(super) fn more_rows(count: usize) -> String {
    format!("... {} more; --limit 0 shows all", grouped(count as u64))
}

/// What leads to a row's part.
pub(super) fn twig(is_last: bool) -> &'static str {
    if is_last { "└ " } else { "├ " }
}

pub(super) fn explain_emptiness(
    samples: u64,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let threshold = options.threshold;
    match &options.function {
        _ if samples == 0 => writeln!(out, "(no samples)"),
        Some(_) if threshold == 0.0 => writeln!(out, "(that function has no samples here)"),
        _ => writeln!(out, "(nothing reaches the threshold of {threshold}%)"),
    }
}

/// Says why an event has nothing for a view, and what to do about it.
pub(super) fn explain_lack([why, remedy]: [String; 2], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "({why}; {remedy})")
}
