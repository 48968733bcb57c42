//! Tells the host's requests from the keys that a user types on the same line.
//!
//! The host never types within a request, so a byte that cannot be part of one ends it.

use barepmc_wire::{armor::Armor, frame::MAX_ARMORED};

use super::reader::Reader;

const TEXT_OPENING: &[u8] = Armor::Text.opening();

/// The bytes that turn out to be keys: the start of what looked like an opening, and one more.
pub(super) type Keys = core::iter::Chain<core::iter::Copied<Begun>, core::option::IntoIter<u8>>;
type Begun = core::slice::Iter<'static, u8>;

#[derive(Clone, Copy)]
enum Place {
    /// Among keys, of which this many are held back since the text form's opening starts with them.
    Keys(usize),
    Request(Armor),
    /// After a request in the text form, whose line ending is no key.
    LineEnd,
}

pub(super) struct Input {
    place: Place,
    /// What the pump has yet to read. The host repeats a request that does not fit.
    pub(super) requests: heapless::Deque<u8, MAX_ARMORED>,
    pub(super) reader: Reader,
}

impl Input {
    pub(super) const fn new() -> Self {
        Self {
            // Setting the UART up often loses the opening of a request that came during the boot.
            place: Place::Request(Armor::Binary),
            requests: heapless::Deque::new(),
            reader: Reader::Unknown,
        }
    }

    /// Keeps `byte` if it is part of a request, and gives the keys that are now known to be such.
    pub(super) fn sort(&mut self, byte: u8) -> Keys {
        let (held, key) = match self.place {
            Place::Request(armor) if armor.value(byte).is_some() => self.keep(byte, self.place),
            Place::Request(armor) if armor.closing().first() == Some(&byte) => match armor {
                Armor::Binary => self.keep(byte, Place::Keys(0)),
                Armor::Text => self.keep(byte, Place::LineEnd),
            },
            // A terminal server may have changed the line ending.
            Place::LineEnd if byte == b'\r' => (0, None),
            Place::LineEnd if byte == b'\n' => self.keep(byte, Place::Keys(0)),
            Place::Keys(held) => self.among_keys(held, byte),
            _ => self.among_keys(0, byte),
        };
        let held = TEXT_OPENING.get(..held).unwrap_or_default();
        held.iter().copied().chain(key)
    }

    /// Gives how many of the `held` bytes are keys, and `byte` if it is one.
    fn among_keys(&mut self, held: usize, byte: u8) -> (usize, Option<u8>) {
        let (place, keys) = match TEXT_OPENING.get(held..) {
            Some(&[last]) if last == byte => (Place::Request(Armor::Text), (0, None)),
            Some(&[next, ..]) if next == byte => (Place::Keys(held + 1), (0, None)),
            _ if TEXT_OPENING.first() == Some(&byte) => (Place::Keys(1), (held, None)),
            _ if Armor::Binary.opening() == [byte] => (Place::Request(Armor::Binary), (held, None)),
            _ => (Place::Keys(0), (held, Some(byte))),
        };
        self.place = place;
        if let Place::Request(armor) = place {
            for &byte in armor.opening() {
                self.keep(byte, place);
            }
        }
        keys
    }

    fn keep(&mut self, byte: u8, next: Place) -> (usize, Option<u8>) {
        let _ = self.requests.push_back(byte);
        self.place = next;
        (0, None)
    }
}
