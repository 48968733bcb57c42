//! The two fixed-size records: a sample, and one step of the stack that it names.

use serde::{Deserialize, Serialize};

/// One or more equal overflows. Always [`Sample::RECORD_SIZE`] bytes, whatever the stack's depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// The [`StackNode`] of the interrupted instruction.
    #[serde(with = "postcard::fixint::le")]
    pub stack: u32,
    /// The [`Task::serial`](crate::Task::serial) of the running task, or 0 for none.
    #[serde(with = "postcard::fixint::le")]
    pub task: u32,
    /// Bits 41:10 of the clock at the first overflow. See [`Sample::ticks`].
    #[serde(with = "postcard::fixint::le")]
    pub time: u32,
    /// How many overflows were merged into this record.
    #[serde(with = "postcard::fixint::le")]
    pub overflows: u16,
    /// Bits 11:0 are the CPU, and bits 15:12 the stretch.
    #[serde(with = "postcard::fixint::le")]
    pub cpu_and_stretch: u16,
    /// Bits 4:0 are the event, bits 6:5 the ring, and bit 7 is set when interrupts were off.
    pub context: u8,
}

impl Sample {
    /// The encoded size, with the record's tag.
    pub const RECORD_SIZE: usize = 18;
    /// How many low bits of the clock [`Sample::time`] leaves out.
    pub const TIME_SHIFT: u32 = 10;
    /// The largest [`Sample::stretch`].
    pub const MAX_STRETCH: u8 = 15;

    /// The value of [`Sample::cpu_and_stretch`].
    pub const fn pack_cpu(cpu: u16, stretch: u8) -> u16 {
        cpu & 0xFFF | (stretch as u16) << 12
    }

    /// The value of [`Sample::context`].
    pub const fn pack_context(event: u8, ring: u8, interrupts_off: bool) -> u8 {
        event & 0x1F | (ring & 3) << 5 | (interrupts_off as u8) << 7
    }

    /// The bytes of [`Record::Sample`](crate::Record::Sample), without the general encoder's cost.
    #[inline]
    pub fn to_record(&self) -> [u8; Self::RECORD_SIZE] {
        const TAG: u8 = 0;
        let mut bytes = [0; Self::RECORD_SIZE];
        // Cannot fail: the size is fixed.
        let _ = postcard::to_slice(&(TAG, self), &mut bytes);
        bytes
    }

    /// The kernel's index of the CPU.
    pub const fn cpu(&self) -> u16 {
        self.cpu_and_stretch & 0xFFF
    }

    /// The counter ran for the event's period shifted left by this much.
    pub const fn stretch(&self) -> u8 {
        (self.cpu_and_stretch >> 12) as u8
    }

    /// How many of the event's periods this record stands for.
    pub const fn weight(&self) -> u64 {
        (self.overflows as u64) << self.stretch()
    }

    /// The event's index in the measurement.
    pub const fn event(&self) -> u8 {
        self.context & 0x1F
    }

    /// The privilege level of the interrupted code.
    pub const fn ring(&self) -> u8 {
        self.context >> 5 & 3
    }

    /// Whether the interrupted code had interrupts disabled.
    pub const fn interrupts_off(&self) -> bool {
        self.context >> 7 != 0
    }

    /// The clock at the overflow: the value nearest to `near`, which is its frame's
    /// [`Header::ticks`](crate::frame::Header::ticks), that agrees with [`Sample::time`].
    pub const fn ticks(&self, near: u64) -> u64 {
        let near = near >> Self::TIME_SHIFT;
        let ahead = self.time.wrapping_sub(near as u32) as i32;
        near.saturating_add_signed(ahead as i64) << Self::TIME_SHIFT
    }
}

/// One step of an interned stack. The same size as a [`Sample`].
///
/// From root to leaf a stack is: one [`NodeKind::Root`], return addresses from the outermost
/// inwards, any [`NodeKind::StackWord`]s, and the [`NodeKind::Interrupted`] instruction. Beneath a
/// kernel sample the user's frames come first, up to an `Interrupted` of their own, followed by a
/// second `Root` for the kernel's walk.
///
/// An id keeps its meaning for the whole stream, so a definition may arrive after its use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackNode {
    /// Never 0, and greater than `parent`.
    #[serde(with = "postcard::fixint::le")]
    pub id: u32,
    /// The node one step towards the root, or 0 for none.
    #[serde(with = "postcard::fixint::le")]
    pub parent: u32,
    /// A run-time address. 0 in a root.
    #[serde(with = "postcard::fixint::le")]
    pub address: u64,
    /// A packed [`NodeKind`].
    pub kind: u8,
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
}

impl NodeKind {
    /// The value of [`StackNode::kind`].
    pub const fn pack(self) -> u8 {
        match self {
            Self::Return => 0,
            Self::Interrupted => 1,
            Self::StackWord(slot) => 0x40 | slot & 0x3F,
            Self::Root(end) => 0x80 | end as u8,
        }
    }

    /// The reverse of [`NodeKind::pack`].
    pub const fn unpack(kind: u8) -> Option<Self> {
        Some(match kind {
            0 => Self::Return,
            1 => Self::Interrupted,
            0x40..=0x7F => Self::StackWord(kind & 0x3F),
            0x80 => Self::Root(WalkEnd::NotWalked),
            0x81 => Self::Root(WalkEnd::Complete),
            0x82 => Self::Root(WalkEnd::TooDeep),
            0x83 => Self::Root(WalkEnd::LeftStack),
            0x84 => Self::Root(WalkEnd::BadFrame),
            0x85 => Self::Root(WalkEnd::UnknownStack),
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
}
