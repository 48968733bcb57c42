//! Finds where frames begin and end.

use barepmc_wire::{
    Record,
    armor::Armor,
    frame::{Invalid, Receiver},
};

use super::{Damage, Frame, Item};

/// A push decoder. However the input is split, the same frames and the same text come out.
#[derive(Debug, Default)]
pub struct Decoder {
    receiver: Receiver,
    inside: bool,
    records: Vec<Record>,
}

impl Decoder {
    /// A decoder that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next bytes, and gives `out` whatever they complete.
    pub fn push(&mut self, bytes: &[u8], mut out: impl FnMut(Item<'_>)) {
        for &byte in bytes {
            match byte {
                0x1E | 0x1F => self.inside = byte == 0x1E,
                0x80.. if self.inside => {}
                _ => out(Item::Text(&[byte])),
            }
            match self.receiver.push(byte) {
                Some((armor, Ok(mut frame))) => {
                    self.records.clear();
                    self.records
                        .extend(std::iter::from_fn(|| frame.read::<Record>()).flatten());
                    out(Item::Frame(Frame {
                        header: frame.header,
                        armor,
                        checksum: 0,
                        records: &self.records,
                    }));
                }
                Some((_, Err(Invalid::Version(version)))) => {
                    out(Item::Damage(Damage::Version(version)))
                }
                Some((Armor::Binary, Err(_))) => out(Item::Damage(Damage::Corrupt)),
                _ => {}
            }
        }
    }

    /// Releases console text that is held back behind an unfinished frame. Call it when a live
    /// line has been quiet for a moment. The frame can still be completed.
    pub fn idle(&mut self, _out: impl FnMut(Item<'_>)) {}

    /// Ends the input.
    pub fn finish(&mut self, mut out: impl FnMut(Item<'_>)) {
        if std::mem::take(&mut self.inside) {
            out(Item::Damage(Damage::Partial));
        }
    }

    /// Whether a frame of the host's own could be put here without cutting one of the kernel's.
    pub fn between_frames(&self) -> bool {
        !self.inside
    }
}
