//! The end of one instruction, which is where PEBS, IBS and the last branch records look.

use crate::events::{PerEvent, note_sources};
use crate::lbr::{Entry, TakenBranch};
use crate::{BranchKind, Event, Fault, Level, Memory, Operation, Pmu, Ring};

impl Pmu {
    /// Retires `op`: counts it as an instruction and a cycle, counts the events of its accesses and
    /// its branch, records that branch, and takes a precise sample if one is due. `ring` is that of
    /// `op`, and of its branch's target. `memory` holds the debug store.
    ///
    /// A precise sample that falls due in [`Pmu::count`] describes the next instruction to retire.
    ///
    /// # Errors
    ///
    /// If a PEBS record is due, and the debug store is not mapped.
    pub fn retire(
        &mut self,
        op: &Operation,
        ring: Ring,
        memory: &mut dyn Memory,
    ) -> Result<(), Fault> {
        if let Some(outcome) = op.branch.filter(|branch| branch.is_taken) {
            self.record_branch(TakenBranch {
                source: op.address,
                target: op.next,
                outcome,
                ring,
            });
        }
        self.count_all(&events_of(op), ring);
        self.take_sample(op, memory)
    }

    /// Adds `branch` to the last branch records, if they are on. Returns the entry that it replaced.
    pub(crate) fn record_branch(&mut self, branch: TakenBranch) -> Option<Entry> {
        self.records_branches()
            .then(|| self.last_branches.push(branch))?
    }

    /// Takes the precise samples that are due, as caused by `op`.
    pub(crate) fn take_sample(
        &mut self,
        op: &Operation,
        memory: &mut dyn Memory,
    ) -> Result<(), Fault> {
        self.ibs.describe(op);
        self.write_records(op, memory)
    }
}

fn events_of(op: &Operation) -> PerEvent {
    use Event::*;
    let mut events = PerEvent::default();
    let mut note = |event, occurred| events[event] += u64::from(occurred);
    note(Instructions, true);
    note(Cycles, true);
    for (kind, access) in [(Loads, op.load), (Stores, op.store)] {
        let Some(served) = access.map(|access| access.served) else {
            continue;
        };
        note(kind, true);
        note(DataAccesses, true);
        note(DtlbMisses, served.missed_tlb);
        note(DataMisses, served.level > Level::L1);
        note(L2Accesses, served.level > Level::L1);
        note(L2Misses, served.level > Level::L2);
        note_sources(kind, served, |event| note(event, true));
    }
    if let Some(branch) = op.branch.filter(|branch| branch.kind != BranchKind::Far) {
        let is_call = matches!(branch.kind, BranchKind::Call | BranchKind::IndirectCall);
        note(Branches, true);
        note(TakenBranches, branch.is_taken);
        note(BranchMisses, branch.is_mispredicted);
        note(CallMisses, branch.is_mispredicted && is_call);
    }
    events
}
