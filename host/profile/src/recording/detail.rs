//! What the nodes below a stack's interrupted instruction say.

use barepmc_wire::{Access, Cause, NodeKind, Prediction};

use super::{StackId, Stacks};

/// The load or store of a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampledAccess {
    /// What is known of it.
    pub access: Access,
    /// The first byte that it touched, at run time.
    pub address: Option<u64>,
}

/// A branch that was taken, in run-time addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TakenBranch {
    /// Its instruction.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// Whether the processor foresaw it.
    pub prediction: Prediction,
}

impl Stacks {
    /// Splits a stack into the part that tells of code, which many samples share, and its access.
    pub fn split_off_access(&self, mut stack: StackId) -> (StackId, Option<SampledAccess>) {
        let mut found: Option<SampledAccess> = None;
        loop {
            let node = self.node(stack);
            match node.kind {
                NodeKind::DataAddress => found.get_or_insert_default().address = Some(node.address),
                NodeKind::Access => {
                    found.get_or_insert_default().access = Access::unpack(node.address as u32);
                }
                _ => return (stack, found),
            }
            match node.parent {
                Some(parent) => stack = parent,
                None => return (stack, found),
            }
        }
    }

    /// What locates the instruction that caused the event.
    pub fn cause(&self, stack: StackId) -> Option<(Cause, u64)> {
        let mut details = self.walk(stack).take_while(|it| is_detail(it.kind));
        details.find_map(|node| match node.kind {
            NodeKind::Cause(cause) => Some((cause, node.address)),
            _ => None,
        })
    }

    /// The last branches, from the newest.
    pub fn branches(&self, stack: StackId) -> Vec<TakenBranch> {
        let (mut branches, mut target) = (Vec::new(), None);
        for node in self.walk(stack).take_while(|it| is_detail(it.kind)) {
            if let (NodeKind::BranchFrom(prediction), Some(to)) = (node.kind, target) {
                branches.push(TakenBranch {
                    from: node.address,
                    to,
                    prediction,
                });
            }
            target = (node.kind == NodeKind::BranchTo).then_some(node.address);
        }
        branches.reverse();
        branches
    }
}

/// Whether a node of this kind is no part of a call chain.
pub fn is_detail(kind: NodeKind) -> bool {
    matches!(
        kind,
        NodeKind::Cause(_)
            | NodeKind::BranchFrom(_)
            | NodeKind::BranchTo
            | NodeKind::Access
            | NodeKind::DataAddress
    )
}

/// Whether a node of this kind holds packed facts where others hold an address.
pub(super) fn is_packed(kind: NodeKind) -> bool {
    kind == NodeKind::Access
}
