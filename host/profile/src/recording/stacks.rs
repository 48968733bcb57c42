//! Interned stacks, and the translation from a stream's ids to them.

use std::collections::BTreeMap;

use barepmc_wire::{NodeKind, StackNode, WalkEnd};
use foldhash::HashMap;

use super::budget::Budget;

/// The most nodes in a stack. A kernel's deepest has under 400.
const MAX_NODES: u16 = 1024;
/// How many of a stream's ids are remembered before older ones may be forgotten.
const REMEMBERED_IDS: usize = 1 << 16;

/// A stack, named by its innermost node. Equal stacks have equal ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

impl StackId {
    /// A dense index, below [`Stacks::len`] and above that of the node's parent.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One step of a stack. [`StackNode`] gives the order of the kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Node {
    /// The next node outwards.
    pub parent: Option<StackId>,
    /// A run-time address. 0 in a root.
    pub address: u64,
    /// What the address is.
    pub kind: NodeKind,
}

/// A tree of stacks that share their outer parts. It only grows.
#[derive(Clone, Debug, Default)]
pub struct Stacks {
    nodes: Vec<Node>,
    depths: Vec<u16>,
    ids: HashMap<Node, StackId>,
}

impl Stacks {
    /// How many nodes there are.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The innermost node of a stack.
    ///
    /// # Panics
    /// May panic if `stack` is another recording's.
    pub fn node(&self, stack: StackId) -> Node {
        self.nodes[stack.index()]
    }

    /// A stack's nodes from the innermost outwards, detail and roots included.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = Node> + Clone {
        std::iter::successors(Some(self.node(stack)), |node| {
            node.parent.map(|id| self.node(id))
        })
    }

    /// Why the walk from the interrupted instruction ended.
    pub fn walk_end(&self, stack: StackId) -> WalkEnd {
        let end = self.walk(stack).find_map(|node| match node.kind {
            NodeKind::Root(end) => Some(end),
            _ => None,
        });
        end.unwrap_or(WalkEnd::NotWalked)
    }

    fn intern(&mut self, node: Node) -> StackId {
        *self.ids.entry(node).or_insert_with(|| {
            self.depths.push(
                node.parent
                    .map_or(1, |parent| self.depths[parent.index()] + 1),
            );
            self.nodes.push(node);
            StackId(self.nodes.len() as u32 - 1)
        })
    }

    fn intern_within_limits(&mut self, node: Node, budget: &mut Budget) -> Option<StackId> {
        if let Some(&id) = self.ids.get(&node) {
            return Some(id);
        }
        let fits = node
            .parent
            .is_none_or(|parent| self.depths[parent.index()] < MAX_NODES);
        (fits && budget.take::<(Node, Node, StackId)>()).then(|| self.intern(node))
    }

    /// Adds `other`'s stacks, and returns their ids here by their index there.
    pub(super) fn absorb(&mut self, other: &Self) -> Vec<StackId> {
        let mut ids: Vec<StackId> = Vec::with_capacity(other.len());
        for node in &other.nodes {
            let parent = node.parent.map(|parent| ids[parent.index()]);
            ids.push(self.intern(Node { parent, ..*node }));
        }
        ids
    }
}

/// What a stream's ids mean.
#[derive(Debug, Default)]
pub(super) struct Definitions {
    recent: HashMap<u32, StackId>,
    older: HashMap<u32, StackId>,
    /// Nodes whose parent is not yet defined, by parent and id.
    orphans: BTreeMap<(u32, u32), StackNode>,
}

impl Definitions {
    #[inline]
    pub fn get(&self, id: u32) -> Option<StackId> {
        self.recent
            .get(&id)
            .or_else(|| self.older.get(&id))
            .copied()
    }

    /// Takes a definition, and adds to `defined` each id that it completes. Returns whether all
    /// of them were well formed and within the limits.
    pub fn define(
        &mut self,
        node: StackNode,
        stacks: &mut Stacks,
        budget: &mut Budget,
        defined: &mut Vec<(u32, StackId)>,
    ) -> bool {
        // Ids fall towards the root, which rules out cycles.
        if node.id <= node.parent {
            return false;
        }
        if self.recent.contains_key(&node.id) {
            return true;
        }
        if node.parent != 0 && self.get(node.parent).is_none() {
            let key = (node.parent, node.id);
            let fits = self.orphans.contains_key(&key) || budget.take::<(u64, StackNode)>();
            if fits {
                self.orphans.insert(key, node);
            }
            return fits;
        }
        let (mut next, mut ready, mut all_taken) = (Some(node), Vec::new(), true);
        while let Some(node) = next.take().or_else(|| ready.pop()) {
            let stack = NodeKind::unpack(node.kind).and_then(|kind| {
                let parent = self.get(node.parent);
                stacks.intern_within_limits(
                    Node {
                        parent,
                        address: node.address,
                        kind,
                    },
                    budget,
                )
            });
            let Some(stack) = stack.filter(|_| budget.take::<(u32, StackId)>()) else {
                all_taken = false;
                continue;
            };
            self.recent.insert(node.id, stack);
            defined.push((node.id, stack));
            let children = self
                .orphans
                .extract_if((node.id, 0)..=(node.id, u32::MAX), |_, _| true);
            let before = ready.len();
            ready.extend(children.map(|(_, child)| child));
            budget.give_back::<(u64, StackNode)>(ready.len() - before);
        }
        all_taken
    }

    /// A kernel whose stack table keeps filling up makes new ids without end. The table holds fewer
    /// than [`REMEMBERED_IDS`], so after that many more, the older ones are no longer in use.
    pub fn description_began(&mut self, budget: &mut Budget) {
        if self.recent.len() >= REMEMBERED_IDS {
            budget.give_back::<(u32, StackId)>(self.older.len());
            std::mem::swap(&mut self.older, &mut self.recent);
            self.recent.clear();
        }
    }
}
