//! Feeds the last branch records with the branches, far transfers and interrupts that a CPU takes.

use super::cpu::Cpu;
use super::guest::{Register::Ip, locate};
use super::probes::Probes;
use crate::lbr::{Entry, TakenBranch};
use crate::{BranchKind, BranchOutcome, Ring};

#[derive(Default)]
pub struct Trail {
    /// Where the running block starts. It is right only while branches are recorded.
    block: u64,
    /// The branch that has just been taken, with its offset in its page.
    taken: Option<(u64, BranchOutcome)>,
    /// The branch that led to this block, and the entry that its record replaced.
    last: Option<(BranchOutcome, Option<Entry>)>,
}

impl Trail {
    /// The instruction at `offset` in its page ends the running block, and goes elsewhere.
    pub fn take(&mut self, offset: u64, outcome: BranchOutcome) {
        self.taken = Some((offset, outcome));
    }

    /// Forgets that instruction, which has faulted or is long past.
    pub fn cancel(&mut self) {
        self.taken = None;
    }

    /// A PEBS record refers to the last branch, so its entry must stay even if it is undone.
    pub fn keep_last_branch(&mut self) {
        if let Some((_, replaced)) = &mut self.last {
            *replaced = None;
        }
    }
}

impl Cpu {
    /// At the start of a block: records the branch, if any, that led here.
    pub fn trace_block(&mut self) {
        if !self.pmu.records_branches() {
            self.trail.last = self.trail.taken.take().map(|(_, outcome)| (outcome, None));
            return;
        }
        let target = self.guest.get(Ip);
        let ring = match self.context_stale {
            true => self.current_ring(),
            false => self.ring,
        };
        self.trace_arrival(target, ring);
    }

    /// At the start of a handler: records the branch, if any, that led to the interrupted `address`.
    pub fn trace_interrupted(&mut self, address: u64) {
        let frame = self.context_stale.then(|| self.frame(address)).flatten();
        let ring = frame.map_or(self.ring, |frame| match frame.cs & 3 {
            0 => Ring::Kernel,
            _ => Ring::User,
        });
        self.trace_arrival(address, ring);
    }

    /// Then records the interrupt itself, once the handler's ring is known.
    pub fn trace_interrupt(&mut self, address: u64) {
        let (target, outcome) = (self.guest.get(Ip), BranchOutcome::taken(BranchKind::Far));
        self.record(address, target, outcome, self.ring);
    }

    fn trace_arrival(&mut self, target: u64, ring: Ring) {
        let block = std::mem::replace(&mut self.trail.block, target);
        self.trail.last = self.trail.taken.take().map(|(offset, outcome)| {
            let source = locate(block, offset);
            (outcome, self.record(source, target, outcome, ring))
        });
    }

    fn record(
        &mut self,
        source: u64,
        target: u64,
        outcome: BranchOutcome,
        ring: Ring,
    ) -> Option<Entry> {
        let branch = TakenBranch {
            source,
            target,
            outcome,
            ring,
        };
        self.is_probing(Probes::TRAIL)
            .then(|| self.pmu.record_branch(branch))?
    }

    /// The branch from `source` to this block at `target` is being undone. Takes its record back,
    /// and returns what to record when it runs again.
    pub fn untrace(&mut self, source: u64, target: u64) -> Option<TakenBranch> {
        let (outcome, replaced) = self.trail.last.take()?;
        if let Some(replaced) = replaced {
            self.pmu.last_branches.pop(replaced);
        }
        Some(TakenBranch {
            source,
            target,
            outcome,
            ring: self.ring,
        })
    }
}
