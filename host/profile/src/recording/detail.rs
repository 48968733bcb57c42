//! What the nodes below a stack's interrupted instruction say.

use barepmc_wire::{Access, Cause, NodeKind, Prediction};

use super::{Node, StackId, Stacks};

/// The load or store of a sample.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampledAccess {
    /// What is known of it.
    pub access: Access,
    /// The first byte that it touched, at run time.
    pub address: Option<u64>,
    /// What the kernel's table of heap blocks says of that address.
    pub block: Option<SampledBlock>,
}

/// The heap block that an access touched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SampledBlock {
    /// One that the kernel announced.
    Named {
        /// Its name, which others may share.
        name: String,
        /// How far into it the access was.
        offset: u64,
    },
    /// Perhaps one that the table had no room for.
    Unknown {
        /// At least this many blocks had found it full. With 0, it had only forgotten freed ones.
        left_out: u32,
    },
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
                NodeKind::BlockOffset => {
                    let (name, offset) = (self.block_name(stack), node.address);
                    found.get_or_insert_default().block =
                        Some(SampledBlock::Named { name, offset });
                }
                NodeKind::BlockUnknown => {
                    let left_out = node.address.try_into().unwrap_or(u32::MAX);
                    found.get_or_insert_default().block = Some(SampledBlock::Unknown { left_out });
                }
                NodeKind::BlockName => {}
                _ => return (stack, found),
            }
            match node.parent {
                Some(parent) => stack = parent,
                None => return (stack, found),
            }
        }
    }

    /// The nodes below the interrupted instruction, from the innermost.
    fn details(&self, stack: StackId) -> impl Iterator<Item = Node> {
        self.walk(stack).take_while(|it| is_detail(it.kind))
    }

    fn block_name(&self, stack: StackId) -> String {
        let words = self
            .details(stack)
            .filter(|it| it.kind == NodeKind::BlockName);
        let mut bytes = Vec::from_iter(words.flat_map(|it| it.address.to_be_bytes()));
        bytes.retain(|&it| it != 0);
        bytes.reverse();
        String::from_utf8_lossy(&bytes).into()
    }

    /// What locates the instruction that caused the event.
    pub fn cause(&self, stack: StackId) -> Option<(Cause, u64)> {
        self.details(stack).find_map(|node| match node.kind {
            NodeKind::Cause(cause) => Some((cause, node.address)),
            _ => None,
        })
    }

    /// The last branches, from the newest.
    pub fn branches(&self, stack: StackId) -> Vec<TakenBranch> {
        let (mut branches, mut target) = (Vec::new(), None);
        for node in self.details(stack) {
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
            | NodeKind::BlockName
            | NodeKind::BlockOffset
            | NodeKind::BlockUnknown
    )
}

/// Whether a node of this kind holds packed facts where others hold an address.
pub(super) fn is_packed(kind: NodeKind) -> bool {
    matches!(
        kind,
        NodeKind::Access | NodeKind::BlockName | NodeKind::BlockOffset | NodeKind::BlockUnknown
    )
}
