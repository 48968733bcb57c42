//! The record that defines one step of a stack.

use serde::{Deserialize, Serialize};

use crate::{Cause, Prediction};

/// One step of an interned stack.
///
/// From root to leaf a stack is: one [`NodeKind::Root`], return addresses from the outermost
/// inwards, any [`NodeKind::StackWord`]s, and the [`NodeKind::Interrupted`] instruction. Beneath a
/// kernel sample the user's frames come first, up to an `Interrupted` of their own, followed by a
/// second `Root` for the kernel's walk.
///
/// A sample [in detail](crate::Mode::SampleInDetail) goes on below its innermost `Interrupted`, with
/// those that it has of: a [`NodeKind::Cause`]; a [`NodeKind::BranchFrom`] and a
/// [`NodeKind::BranchTo`] for each branch, from the newest; [`NodeKind::BlockName`]s or a
/// [`NodeKind::BlockUnknown`]; an [`NodeKind::Access`]; a [`NodeKind::DataAddress`]; and a
/// [`NodeKind::BlockOffset`].
///
/// An id keeps its meaning for the whole stream, so a definition may arrive after its use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Packed", into = "Packed")]
pub struct StackNode {
    /// Never 0, and greater than `parent`.
    pub id: u32,
    /// The node one step towards the root, or 0 for none.
    pub parent: u32,
    /// A run-time address. 0 in a root.
    pub address: u64,
    /// A packed [`NodeKind`].
    pub kind: u8,
}

impl StackNode {
    /// The most bytes in its record, with the size and the tag.
    pub const MAX_RECORD_SIZE: usize = 23;

    /// The bytes of [`Record::StackNode`](crate::Record::StackNode), without the general encoder's
    /// cost.
    #[inline]
    pub fn to_record<'a>(&self, bytes: &'a mut [u8; Self::MAX_RECORD_SIZE]) -> &'a [u8] {
        const TAG: u8 = 1;
        let packed = Packed::from(*self);
        let zigzag = (packed.address << 1 ^ packed.address >> 63) as u64;
        let mut length = 1;
        let mut push = |byte| {
            if let Some(slot) = bytes.get_mut(length) {
                *slot = byte;
                length += 1;
            }
        };
        push(TAG);
        for mut value in [packed.id.into(), packed.above_parent.into(), zigzag] {
            while value >= 0x80 {
                push(value as u8 | 0x80);
                value >>= 7;
            }
            push(value as u8);
        }
        push(packed.kind);
        bytes[0] = length as u8 - 1;
        bytes.get(..length).unwrap_or_default()
    }
}

/// A node in about ten bytes. On a slow line, a real workload's definitions outweigh its samples.
#[derive(Serialize, Deserialize)]
struct Packed {
    id: u32,
    above_parent: u32,
    /// Signed, so that addresses near either end of the address space are short.
    address: i64,
    kind: u8,
}

impl From<StackNode> for Packed {
    #[inline]
    fn from(node: StackNode) -> Self {
        Self {
            id: node.id,
            above_parent: node.id.wrapping_sub(node.parent),
            address: node.address as i64,
            kind: node.kind,
        }
    }
}

impl From<Packed> for StackNode {
    #[inline]
    fn from(packed: Packed) -> Self {
        Self {
            id: packed.id,
            parent: packed.id.wrapping_sub(packed.above_parent),
            address: packed.address as u64,
            kind: packed.kind,
        }
    }
}

/// What a [`StackNode`]'s address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NodeKind {
    /// A return address found through the frame pointers.
    Return,
    /// The instruction that was about to run.
    Interrupted,
    /// A word that looked like a code address, this many words above the interrupted stack
    /// pointer. Where the unwind tables put the return address there, it is a caller that the frame
    /// pointers skip. Otherwise it means nothing.
    StackWord(u8),
    /// The outer end of a walk.
    Root(WalkEnd),
    /// Stands for code that has no file, or for none at all. The address is 0.
    Label(Label),
    /// In a copy: an address in the stack, from which the next node counts. The last is the stack
    /// pointer.
    StackAddress,
    /// In a copy: the word that lay this many words below the last one, or the last address.
    CopiedWord(u8),
    /// In a copy: the frame-pointer register.
    FramePointer,
    /// Locates the instruction that caused the event.
    Cause(Cause),
    /// A branch that was taken.
    BranchFrom(Prediction),
    /// That branch's target.
    BranchTo,
    /// Not an address, but a packed [`Access`](crate::Access).
    Access,
    /// The first byte that the load or store touched.
    DataAddress,
    /// Not an address, but the next bytes of the name of the heap block that was touched, from the low
    /// byte up and padded with zeros.
    BlockName,
    /// How far into that block the access was.
    BlockOffset,
    /// The access may have been to a block that the kernel's table had no room for. In place of an
    /// address: at least how many blocks have found the table full, or 0 if a freed one was forgotten.
    BlockUnknown,
}

/// What a CPU was doing, in a sample that was taken from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Label {
    /// It was halted.
    Idle,
    /// It ran code in ROM.
    Firmware,
    /// It ran unknown code in real mode, or before the kernel.
    Loader,
    /// It ran unknown code in ring 0.
    UnknownCode,
    /// It ran unknown code in another ring.
    UnknownProgram,
}

impl Label {
    /// All of them, in the order of their numbers.
    pub const ALL: [Self; 5] = [
        Self::Idle,
        Self::Firmware,
        Self::Loader,
        Self::UnknownCode,
        Self::UnknownProgram,
    ];

    /// The name that reports use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Idle => "[idle]",
            Self::Firmware => "[firmware]",
            Self::Loader => "[firmware or loader]",
            Self::UnknownCode => "[unknown code]",
            Self::UnknownProgram => "[unknown program]",
        }
    }
}

impl NodeKind {
    /// The greatest distance in a [`NodeKind::CopiedWord`].
    pub const MAX_BELOW: u8 = 0x3F;

    /// The value of [`StackNode::kind`].
    pub const fn pack(self) -> u8 {
        match self {
            Self::Return => 0,
            Self::Interrupted => 1,
            Self::StackWord(slot) => 0x40 | slot & 0x3F,
            Self::Root(end) => 0x80 | end as u8,
            Self::StackAddress => 2,
            Self::FramePointer => 3,
            Self::CopiedWord(below) => 0xC0 | below,
            Self::Label(label) => 0x10 | label as u8,
            Self::Cause(cause) => 0x20 | cause as u8,
            Self::BranchFrom(prediction) => 0x24 | prediction as u8,
            Self::BranchTo => 0x28,
            Self::Access => 0x29,
            Self::DataAddress => 0x2A,
            Self::BlockName => 0x2B,
            Self::BlockOffset => 0x2C,
            Self::BlockUnknown => 0x2D,
        }
    }

    /// The reverse of [`NodeKind::pack`].
    pub const fn unpack(kind: u8) -> Option<Self> {
        Some(match kind {
            0 => Self::Return,
            1 => Self::Interrupted,
            2 => Self::StackAddress,
            3 => Self::FramePointer,
            0x10..=0x14 => Self::Label(Label::ALL[kind as usize - 0x10]),
            0x20 => Self::Cause(Cause::Start),
            0x21 => Self::Cause(Cause::End),
            0x22 => Self::Cause(Cause::Next),
            0x24 => Self::BranchFrom(Prediction::Unknown),
            0x25 => Self::BranchFrom(Prediction::Right),
            0x26 => Self::BranchFrom(Prediction::Wrong),
            0x28 => Self::BranchTo,
            0x29 => Self::Access,
            0x2A => Self::DataAddress,
            0x2B => Self::BlockName,
            0x2C => Self::BlockOffset,
            0x2D => Self::BlockUnknown,
            0x40..=0x7F => Self::StackWord(kind & 0x3F),
            0x80 => Self::Root(WalkEnd::NotWalked),
            0x81 => Self::Root(WalkEnd::Complete),
            0x82 => Self::Root(WalkEnd::TooDeep),
            0x83 => Self::Root(WalkEnd::LeftStack),
            0x84 => Self::Root(WalkEnd::BadFrame),
            0x85 => Self::Root(WalkEnd::UnknownStack),
            0x86 => Self::Root(WalkEnd::Copied),
            0xC0.. => Self::CopiedWord(kind & 0x3F),
            _ => return None,
        })
    }
}

/// Why a walk of the frame pointers ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum WalkEnd {
    /// No call chain was asked for, or the overflow was found outside an NMI.
    NotWalked = 0,
    /// A null frame pointer or return address marked the outermost frame.
    Complete = 1,
    /// The depth limit was reached.
    TooDeep = 2,
    /// A frame pointer led outside the memory that the kernel vouched for.
    LeftStack = 3,
    /// A frame pointer was misaligned, or did not lead up the stack.
    BadFrame = 4,
    /// The kernel vouched for no memory at the interrupted stack pointer.
    UnknownStack = 5,
    /// The stack was copied, for the host to unwind.
    Copied = 6,
}
