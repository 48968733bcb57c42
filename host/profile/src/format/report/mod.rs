//! The report, as text for people and as JSON or CSV for programs.

mod branches;
mod by_cache_line;
mod by_data;
mod columns;
mod csv;
mod json;
mod json_tree;
mod text;

use std::cmp::Reverse;

use barepmc_wire::WalkEnd;
pub use csv::write_csv;
pub use json::write_json;
pub use text::write_text;

use crate::{
    analysis::{Chains, Detail, Direction, Group, Inlining, Node, Row, Slice, TreeOptions, View},
    text::percent,
};

/// The form in which a report is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReportFormat {
    /// Tables and trees for people. Their layout may change.
    #[default]
    Text,
    /// One JSON object.
    Json,
    /// All the tables as one, under a line of column names. It has no trees.
    Csv,
}

/// What a report shows. The default is a table of all functions, as text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The form in which it is written.
    pub format: ReportFormat,
    /// What samples are charged to.
    pub detail: Detail,
    /// Which inlined functions are frames of their own.
    pub inlining: Inlining,
    /// Gives each combination of these a table of its own.
    pub groups: Vec<Group>,
    /// Shows a tree, not a table.
    pub tree: Option<Direction>,
    /// Shows the hottest and the most mispredicted branches, in place of a table or a tree.
    pub branches: bool,
    /// Shows only this function, or roots the tree at it. A table of data then has only what this
    /// function touched, or the data of this name, and one of branches only those from or to it.
    pub function: Option<String>,
    /// The most levels beneath a root of the tree.
    pub depth: Option<usize>,
    /// Leaves out rows and branches with a smaller percentage of the samples.
    pub threshold: f64,
    /// The most rows in a table.
    pub limit: Option<usize>,
    /// Orders and thresholds a table by total samples, not by own ones.
    pub by_total: bool,
    /// Adds the diagnostics to the text. JSON always has them.
    pub diagnostics: bool,
}

impl Options {
    pub(crate) fn view(&self) -> View {
        let (detail, inlining) = (self.detail, self.inlining);
        View { detail, inlining }
    }

    /// The function or data to which tables of data and branches are confined.
    fn subject(&self) -> Option<&str> {
        let names_functions = self.detail == Detail::Function || self.detail.is_of_data();
        self.function.as_deref().filter(|_| names_functions)
    }

    /// Of rows with these `counts` out of `all`, the numbers of those to show, and the counts of
    /// those that only the limit keeps out.
    fn choose(&self, counts: impl Iterator<Item = u64>, all: u64) -> (Vec<usize>, Vec<u64>) {
        let mut rows = (counts.enumerate()).filter(|it| percent(it.1, all) >= self.threshold);
        let shown = rows.by_ref().take(self.limit.unwrap_or(usize::MAX));
        let shown = shown.map(|it| it.0).collect();
        (shown, rows.map(|it| it.1).collect())
    }

    /// The rows to show of a table of any kind.
    pub(crate) fn rows_of(&self, slice: &Slice) -> Vec<Row> {
        match self.detail {
            Detail::Data => by_data::rows(slice, self),
            Detail::CacheLine => by_cache_line::rows(slice, self),
            _ => self.rows(&slice.chains(self.view())).0,
        }
    }

    /// The rows to show of a table of code, and those that only the limit keeps out.
    fn rows(&self, chains: &Chains) -> (Vec<Row>, Vec<Row>) {
        let (mut rows, samples) = (chains.rows(), chains.samples());
        let key = |row: &Row| if self.by_total { row.total } else { row.own };
        rows.sort_by_key(|row| Reverse(key(row)));
        rows.retain(|row| percent(key(row), samples) >= self.threshold);
        rows.retain(|row| {
            self.function
                .as_ref()
                .is_none_or(|it| row.label.is_called(it))
        });
        let more = rows.split_off(rows.len().min(self.limit.unwrap_or(usize::MAX)));
        (rows, more)
    }

    fn nodes<'a>(&self, chains: &'a Chains) -> Option<Vec<Node<'a>>> {
        Some(chains.tree(&TreeOptions {
            direction: self.tree?,
            depth: self.depth,
            threshold: self.threshold,
            root: self.function.clone(),
        }))
    }
}

fn walk_end_name(end: WalkEnd) -> &'static str {
    match end {
        WalkEnd::NotWalked => "not_walked",
        WalkEnd::Complete => "complete",
        WalkEnd::TooDeep => "too_deep",
        WalkEnd::LeftStack => "left_stack",
        WalkEnd::BadFrame => "bad_frame",
        WalkEnd::UnknownStack => "unknown_stack",
        WalkEnd::Copied => "copied",
        _ => "other",
    }
}
