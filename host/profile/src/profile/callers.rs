//! Turns a walk of the frame pointers into the true chain of callers.
//!
//! The walk is right only where every function has set up its frame. The unwind tables say where
//! one has not, and which of the words on top of the stack is then its return address.

use super::{Catalog, Flaws, Place, SiteKind};
use crate::elf::{Elf, FrameState, LinkAddress};

/// One walk, in run-time addresses.
#[derive(Default)]
pub(super) struct Walk {
    pub interrupted: u64,
    /// Innermost first.
    pub returns: Vec<u64>,
    /// Each word's slot above the stack pointer, and its value.
    pub words: Vec<(u8, u64)>,
    /// Whether callers were asked for.
    pub walked: bool,
}

/// The address space in which a walk was made.
pub(super) struct Space<'a> {
    pub catalog: &'a Catalog,
    pub place: &'a dyn Fn(u64) -> Place,
}

impl Space<'_> {
    fn code(&self, address: u64) -> Option<(&Elf, LinkAddress)> {
        let place = (self.place)(address);
        Some((self.catalog.elf(place.binary)?, place.link_address(address)))
    }

    fn lacks_frame_pointers(&self, address: u64) -> bool {
        let binary = (self.place)(address).binary;
        binary.is_some_and(|binary| self.catalog[binary].lacks_frame_pointers)
    }

    /// Whether a call can have left `address` on the stack. Where the interrupted code lies in no
    /// known image, neither need its callers.
    fn is_return_address(&self, address: u64, walk: &Walk) -> bool {
        let call = address.wrapping_sub(1);
        match (self.place)(call).binary {
            Some(_) => self.code(call).is_none_or(|(elf, at)| elf.is_code(at)),
            None => (self.place)(walk.interrupted).binary.is_none(),
        }
    }

    /// Whether `word` follows a direct call to the interrupted function.
    fn returns_from(&self, word: u64, walk: &Walk) -> bool {
        let place = (self.place)(word);
        self.code(walk.interrupted).is_some_and(|(elf, callee)| {
            place == (self.place)(walk.interrupted) && elf.calls(place.link_address(word), callee)
        })
    }

    /// The frames of `walk`, innermost first.
    pub fn frames(&self, walk: &Walk, flaws: &mut Flaws) -> Vec<(SiteKind, u64)> {
        let mut frames = vec![(SiteKind::Interrupted, walk.interrupted)];
        if !walk.walked || self.lacks_frame_pointers(walk.interrupted) {
            return frames;
        }
        let (skipped, mut believed) = self.leaf(walk);
        let mut hidden = skipped == Skipped::Unknown;
        let skipped = match skipped {
            Skipped::Caller(address) => Some(address),
            _ => None,
        };
        let mut callers = skipped.iter().chain(&walk.returns).copied().enumerate();
        for (index, address) in callers.by_ref() {
            let from_stack = index == 0 && skipped.is_some();
            if !(believed || from_stack) || !self.is_return_address(address, walk) {
                flaws.dubious_frames += 1;
                break;
            }
            if hidden {
                flaws.missing_caller = true;
                frames.push((SiteKind::Missing, 0));
            }
            frames.push((SiteKind::Return, address));
            let call = address.wrapping_sub(1);
            let state = self
                .code(call)
                .and_then(|(elf, at)| elf.frame_state_in_call(at));
            hidden = matches!(state, Some(FrameState::Frameless { .. }));
            believed &= !matches!(state, Some(FrameState::Reused { .. }));
            believed &= !self.lacks_frame_pointers(call);
        }
        flaws.dubious_frames += callers.count() as u32;
        frames
    }

    /// What the frame pointers skipped of the interrupted function's callers, and whether they
    /// can be believed.
    fn leaf(&self, walk: &Walk) -> (Skipped, bool) {
        let Some((elf, address)) = self.code(walk.interrupted) else {
            return (Skipped::Nothing, true);
        };
        let word = |slot| {
            let word = walk.words.iter().find(|word| u64::from(word.0) == slot);
            let word = word.filter(|word| self.is_return_address(word.1, walk));
            word.map_or(Skipped::Unknown, |word| Skipped::Caller(word.1))
        };
        let first = walk.returns.first().copied();
        match elf.frame_state(address) {
            FrameState::Framed => (Skipped::Nothing, true),
            FrameState::Frameless { slot } => (word(slot), true),
            // Assembly code may set up a frame and not say so.
            FrameState::Reused { slot } if first.map(Skipped::Caller) == Some(word(slot)) => {
                (Skipped::Nothing, true)
            }
            FrameState::Reused { slot } => (word(slot), false),
            // Without tables, only a direct call to this function proves a return address.
            FrameState::Unknown { .. } if first.is_some_and(|it| self.returns_from(it, walk)) => {
                (Skipped::Nothing, true)
            }
            FrameState::Unknown { last_slot } => {
                let words = walk.words.iter().filter(|it| u64::from(it.0) <= last_slot);
                let call = words.filter(|it| self.returns_from(it.1, walk)).min();
                (
                    call.map_or(Skipped::Nothing, |it| Skipped::Caller(it.1)),
                    true,
                )
            }
        }
    }
}

/// What lies between the interrupted function and the first return address of the walk.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Skipped {
    Nothing,
    Caller(u64),
    /// A caller whose return address was not captured.
    Unknown,
}
