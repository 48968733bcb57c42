//! Intel's last branch records: a ring of the branches that were taken last.

use crate::{BranchOutcome, Ring};

/// The bit of a source register that marks a misprediction, in format 3.
const MISPREDICTED: u64 = 1 << 63;

/// The two registers of one record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub source: u64,
    pub target: u64,
}

/// A branch that was taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TakenBranch {
    pub source: u64,
    pub target: u64,
    pub outcome: BranchOutcome,
    /// The ring at the target.
    pub ring: Ring,
}

#[derive(Clone, Debug)]
pub(crate) struct LastBranches {
    pub entries: Vec<Entry>,
    /// The index of the newest entry.
    pub top: usize,
    /// MSR_LBR_SELECT, in which a set bit suppresses.
    pub select: u64,
    marks_mispredictions: bool,
}

impl LastBranches {
    pub fn new(depth: usize, marks_mispredictions: bool) -> Self {
        Self {
            entries: vec![Entry::default(); depth],
            top: 0,
            select: 0,
            marks_mispredictions,
        }
    }

    /// Records `branch` unless the filter suppresses it. Returns the entry that it replaced.
    pub fn push(&mut self, branch: TakenBranch) -> Option<Entry> {
        let ring_bit = u32::from(branch.ring == Ring::User);
        if self.select & (1 << ring_bit | 1 << branch.outcome.kind as u32) != 0 {
            return None;
        }
        let source = match (self.marks_mispredictions, branch.outcome.is_mispredicted) {
            (false, _) => branch.source,
            (true, false) => branch.source & !MISPREDICTED,
            (true, true) => branch.source | MISPREDICTED,
        };
        self.top = (self.top + 1) % self.entries.len();
        let target = branch.target;
        let entry = Entry { source, target };
        Some(std::mem::replace(&mut self.entries[self.top], entry))
    }

    /// Undoes the last [`LastBranches::push`], which returned `replaced`.
    #[cfg(feature = "plugin")]
    pub fn pop(&mut self, replaced: Entry) {
        self.entries[self.top] = replaced;
        self.top = (self.top + self.entries.len() - 1) % self.entries.len();
    }
}
