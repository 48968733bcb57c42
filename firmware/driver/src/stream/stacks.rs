//! Gives each distinct call chain a number, and knows which numbers the host has been told.
//!
//! Chains are kept as a tree. A node is a parent and an address, so a chain is named by its innermost
//! node, and chains share the nodes of their common callers. A node's *definition* is the record that
//! tells the host its id, its parent and its address.

use core::{
    hint::select_unpredictable, mem::replace, num::NonZero, sync::atomic::Ordering::Relaxed,
};

use barepmc_wire::{MAX_DEPTH, NodeKind, StackNode, WalkEnd};

use crate::{
    buffer::entry::MAX_WORDS,
    stack::{StackCopy, Walk},
    support::{Arena, Word, anchors, power_of_two_within},
};

/// A node's place in the table. Node 0 is the parent of the roots, and stands for no node in a link.
type Index = u16;

const NODE_BYTES: usize = size_of::<Node>() + size_of::<Index>();
/// How far from any code seen so far a word can lie and still be taken for a return address.
const CODE_MARGIN: usize = 32 << 10;
/// The most such words to keep from the top of a stack.
const MAX_STACK_WORDS: usize = 4;
/// The first nodes to be made are the outermost callers, on which most chains depend.
const OUTERMOST_NODES: usize = 128;

/// The bits of [`Node::flags`] that count its definitions, up to three.
const TIMES_SENT: u8 = 3;
/// The node has a child, or more than one sample has ended in it.
const SHARED: u8 = 1 << 2;
/// The host is taken to have the definitions of the node and its ancestors.
const DEFINED: u8 = 1 << 3;

#[derive(Clone, Copy, Default)]
struct Node {
    address: usize,
    parent: Index,
    /// The next node in its hash bucket.
    next: Index,
    /// A packed [`NodeKind`].
    kind: u8,
    flags: u8,
}

pub(crate) struct Stacks {
    nodes: &'static mut [Node],
    buckets: &'static mut [Index],
    /// The index of the newest node.
    count: Index,
    /// A node's id is this plus its index. It grows when the table is emptied, so no id is reused.
    base: u32,
    /// The address and the node of each caller in the last walk, with the outermost at the end.
    /// Successive samples share most of their callers, and those need no search.
    last_callers: &'static mut [(usize, Index)],
    /// That walk's root, and how many callers it had.
    last_walk: (Index, usize),
    /// The lowest and highest code addresses seen, in the kernel and in user programs.
    code: [(usize, usize); 2],
}

impl Stacks {
    pub(super) const MIN_BYTES: usize =
        3 * MAX_WORDS * NODE_BYTES + Arena::bytes_for::<(usize, Index)>(MAX_DEPTH);

    /// Takes the rest of the arena, less room for padding.
    pub(super) fn new(arena: &mut Arena) -> Option<Self> {
        let last_callers = arena.slice(MAX_DEPTH, |_| (0, 0))?;
        let count = (arena.remaining().saturating_sub(16) / NODE_BYTES).min(Index::MAX.into());
        Some(Self {
            nodes: arena.slice(count, |_| Node::default())?,
            buckets: arena.slice(power_of_two_within(count), |_| 0)?,
            count: 0,
            base: 0,
            last_callers,
            last_walk: (0, 0),
            code: [(usize::MAX, 0); 2],
        })
    }

    /// Whether the deepest chain would fit.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        usize::from(self.count) + MAX_WORDS < self.nodes.len()
    }

    /// Empties the table. Ids go on rising, unless a new stream begins.
    pub(super) fn clear(&mut self, is_new_stream: bool) {
        self.base = if is_new_stream {
            0
        } else {
            self.id(self.count)
        };
        (self.count, self.last_walk) = (0, (0, 0));
        self.buckets.fill(0);
    }

    fn id(&self, index: Index) -> u32 {
        self.base.wrapping_add(index.into())
    }

    /// The index of the node with this id, or 0 if it is not in the table.
    fn index(&self, id: u32) -> Index {
        let index = Index::try_from(id.wrapping_sub(self.base)).ok();
        index.filter(|&index| index <= self.count).unwrap_or(0)
    }

    #[inline]
    fn node(&self, index: Index) -> Option<&Node> {
        self.nodes.get(usize::from(index))
    }

    #[inline]
    fn node_mut(&mut self, index: Index) -> Option<&mut Node> {
        self.nodes.get_mut(usize::from(index))
    }

    /// The id of the chain that a sample's walks describe. There must be room.
    #[inline]
    pub(super) fn intern(&mut self, walks: &[Word], in_user: bool) -> u32 {
        let (mut leaf, known) = (0, self.count);
        if let Some((inner, rest)) = Walk::read(walks) {
            // A sample in a system call has a second walk, of the user code that made the call.
            if let Some((user, _)) = Walk::read(rest) {
                leaf = self.intern_walk(leaf, &user, true);
            }
            leaf = self.intern_walk(leaf, &inner, in_user);
        }
        if let Some(node) = self.node_mut(leaf).filter(|_| leaf <= known) {
            node.flags |= SHARED;
        }
        self.id(leaf)
    }

    /// The id of the chain that goes on from `id` through these packed kinds and addresses.
    pub(super) fn extend(&mut self, id: u32, nodes: impl Iterator<Item = (u8, usize)>) -> u32 {
        let (mut leaf, known) = (self.index(id), self.count);
        for (kind, address) in nodes {
            leaf = self.child(leaf, address, kind);
        }
        if let Some(node) = self.node_mut(leaf).filter(|_| leaf <= known) {
            node.flags |= SHARED;
        }
        self.id(leaf)
    }

    /// Goes down from `outer` through the walk's root, its callers and its interrupted instruction.
    fn intern_walk(&mut self, outer: Index, walk: &Walk<'_>, in_user: bool) -> Index {
        let root = self.child(outer, 0, walk.root);
        if walk.root == NodeKind::Root(WalkEnd::Copied).pack() {
            return self.intern_copy(root, walk);
        }
        let mut node = self
            .intern_callers(outer, root, walk.returns)
            .unwrap_or(root);
        let (lowest, highest) = &mut self.code[usize::from(in_user)];
        let caller = walk.returns.first().map(|address| address.load(Relaxed));
        let nearby = caller.filter(|caller| caller.abs_diff(walk.interrupted) >> 26 == 0);
        for address in [walk.interrupted, nearby.unwrap_or(walk.interrupted)] {
            (*lowest, *highest) = (address.min(*lowest), address.max(*highest));
        }
        if !walk.top_words.is_empty() {
            node = self.intern_top_words(node, walk.top_words, in_user);
        }
        self.child(node, walk.interrupted, NodeKind::Interrupted.pack())
    }

    /// Returns the node of the innermost of `returns`, or `root` if there are none.
    fn intern_callers(&mut self, outer: Index, root: Index, returns: &[Word]) -> Option<Index> {
        let (last_root, last_depth) = replace(&mut self.last_walk, (root, returns.len()));
        let first = MAX_DEPTH.checked_sub(returns.len())?;
        let pairs = returns.iter().zip(self.last_callers.get(first..)?);
        let mut changed = 0;
        for (at, (new, old)) in pairs.enumerate() {
            changed = select_unpredictable(new.load(Relaxed) == old.0, changed, at + 1);
        }
        // This many of the innermost callers must be searched for.
        let comparable = if root == last_root { last_depth } else { 0 };
        let unknown = changed.max(returns.len().saturating_sub(comparable));
        let mut node = (self.last_callers.get(first + unknown)).map_or(root, |caller| caller.1);
        for at in (0..unknown).rev() {
            let address = returns.get(at)?.load(Relaxed);
            node = match address {
                // A null return address ends a chain, but the walk does not stop to look for it.
                0 => self.child(outer, 0, NodeKind::Root(WalkEnd::Complete).pack()),
                _ => self.child(node, address, NodeKind::Return.pack()),
            };
            *self.last_callers.get_mut(first + at)? = (address, node);
        }
        Some(node)
    }

    /// Keeps the words at the top of the stack that may be return addresses. Keeping the data among
    /// them would make each sample's chain a new one.
    fn intern_top_words(&mut self, mut node: Index, words: &[Word], in_user: bool) -> Index {
        let ((lowest, highest), data) = (self.code[usize::from(in_user)], anchors::data());
        // What lies past the kernel's data is not the code that lies before it.
        let limit = if highest < data { data } else { usize::MAX };
        let code =
            lowest.saturating_sub(CODE_MARGIN)..highest.saturating_add(CODE_MARGIN).min(limit);
        let words = (0..).zip(words.iter().map(|word| word.load(Relaxed)));
        let addresses = words.filter(|(_, word)| code.contains(word));
        for (slot, address) in addresses.take(MAX_STACK_WORDS) {
            node = self.child(node, address, NodeKind::StackWord(slot).pack());
        }
        node
    }

    /// Places each copied word by the one outside it, so that copies share the nodes of their callers.
    #[cold]
    fn intern_copy(&mut self, mut node: Index, walk: &Walk<'_>) -> Index {
        let Some(copy) = StackCopy::of(walk) else {
            return node;
        };
        let mut add = |address, kind: NodeKind| node = self.child(node, address, kind.pack());
        let mut last = 0usize;
        for (address, word) in copy.words() {
            let mut below = last.wrapping_sub(address) / size_of::<usize>();
            if last < address || below > NodeKind::MAX_BELOW.into() {
                add(address, NodeKind::StackAddress);
                below = 0;
            }
            add(word, NodeKind::CopiedWord(below as u8));
            last = address;
        }
        if copy.frame_pointer != 0 {
            add(copy.frame_pointer, NodeKind::FramePointer);
        }
        add(copy.stack_pointer, NodeKind::StackAddress);
        add(walk.interrupted, NodeKind::Interrupted);
        node
    }

    /// The child of `parent` with this address and kind, which is made if need be.
    #[inline]
    fn child(&mut self, parent: Index, address: usize, kind: u8) -> Index {
        let hash = (address as u32 ^ u32::from(parent) << 16).wrapping_mul(0x9E37_79B9) >> 16;
        let bucket = (hash ^ u32::from(parent)) as usize & self.buckets.len().wrapping_sub(1);
        let first = self.buckets.get(bucket).copied().unwrap_or(0);
        let mut index = first;
        while let Some(node) = self.node(index).filter(|_| index != 0) {
            if node.address == address && node.parent == parent && node.kind == kind {
                return index;
            }
            index = node.next;
        }
        let node = Node {
            address,
            parent,
            next: first,
            kind,
            flags: 0,
        };
        self.add(node, bucket).unwrap_or(parent)
    }

    /// Puts a new node at the head of a bucket. It returns `None` only if the table is full.
    #[cold]
    fn add(&mut self, node: Node, bucket: usize) -> Option<Index> {
        let index = self.count.checked_add(1)?;
        *self.node_mut(index)? = node;
        self.node_mut(node.parent)?.flags |= SHARED;
        (*self.buckets.get_mut(bucket)?, self.count) = (index, index);
        Some(index)
    }

    /// Whether a sample of this chain, which is in the table, needs no definition before it.
    #[inline]
    pub(super) fn is_defined(&self, id: u32) -> bool {
        let node = self.nodes.get(id.wrapping_sub(self.base) as usize);
        node.is_some_and(|node| node.flags & DEFINED != 0)
    }

    /// The outermost definition that this chain still needs. The caller must send it.
    pub(super) fn next_definition(&mut self, id: u32) -> Option<StackNode> {
        let (mut index, mut outermost) = (self.index(id), None);
        while let Some(node) = self.node(index).filter(|it| it.flags & DEFINED == 0)
            && index != 0
        {
            (outermost, index) = (Some(index), node.parent);
        }
        self.node_mut(outermost?)?.flags |= DEFINED;
        self.definition(outermost?)
    }

    /// Has every chain defined again before its next use.
    pub(super) fn undefine_all(&mut self) {
        for node in self.nodes.iter_mut().take(usize::from(self.count) + 1) {
            node.flags &= !DEFINED;
        }
    }

    /// Has one chain defined again, from its root.
    pub(super) fn undefine(&mut self, id: u32) {
        let mut index = self.index(id);
        while let Some(node) = self.node_mut(index).filter(|_| index != 0) {
            node.flags &= !DEFINED;
            index = node.parent;
        }
    }

    /// The first spare definition from the node at `position` on, and the position after it. A node gets
    /// one if it has had few, and if losing those could lose more than one sample.
    pub(super) fn next_spare(&mut self, position: usize) -> Option<(StackNode, usize)> {
        let nodes = self.nodes.get(1..=self.count.into())?.iter().enumerate();
        let (position, _) = nodes.skip(position).find(|&(position, node)| {
            let times = node.flags & TIMES_SENT;
            node.flags & SHARED != 0 && (times == 1 || times > 1 && position < OUTERMOST_NODES)
        })?;
        Some((self.definition(position as Index + 1)?, position + 1))
    }

    /// A node's definition, which is counted as sent.
    fn definition(&mut self, index: Index) -> Option<StackNode> {
        let node = self.node_mut(index)?;
        node.flags += u8::from(node.flags & TIMES_SENT < TIMES_SENT);
        let node = *node;
        Some(StackNode {
            id: self.id(index),
            parent: NonZero::new(node.parent).map_or(0, |parent| self.id(parent.get())),
            address: node.address as u64,
            kind: node.kind,
        })
    }
}
