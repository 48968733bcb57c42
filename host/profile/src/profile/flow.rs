//! What the machine code says of the instructions that a sample's detail names.

use std::rc::Rc;

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::{BinaryId, Place, callers::Space};
use crate::elf::{Elf, Symbol};

/// The most bytes in an x86 instruction.
const LONGEST_INSTRUCTION: u64 = 15;

/// Where the instructions and calls of one function lie, in link-time addresses.
#[derive(Default)]
pub(super) struct Outline {
    /// The start of each instruction and the end of the last, as far as they decode.
    boundaries: Vec<u64>,
    /// The return address and the target of each direct call.
    pub calls: Vec<(u64, u64)>,
}

/// The outlines of the functions that have been decoded.
#[derive(Default)]
pub(super) struct Outlines(HashMap<(Option<BinaryId>, u64), Rc<Outline>>);

/// A function where it ran.
#[derive(Clone, Copy)]
pub(super) struct Running<'a> {
    pub place: Place,
    pub elf: &'a Elf,
    pub symbol: &'a Symbol,
}

impl Running<'_> {
    /// Whether both run in one frame. A compiler moves the rare paths of `f` to `f.cold`.
    pub fn shares_frame_with(&self, other: &Running) -> bool {
        let is_part = |part: &Symbol, whole: &Symbol| {
            part.is_cold_part() && part.name.split(".cold").next() == Some(&whole.name)
        };
        self.place == other.place
            && (self.symbol.addresses == other.symbol.addresses
                || is_part(self.symbol, other.symbol)
                || is_part(other.symbol, self.symbol))
    }
}

fn decoder(elf: &Elf, start: u64, end: u64) -> Decoder<'_> {
    let bits = 8 * u32::from(elf.word);
    Decoder::with_ip(bits, elf.code(start..end), start, DecoderOptions::NONE)
}

impl Outlines {
    pub fn of(&mut self, function: &Running) -> Rc<Outline> {
        let range = &function.symbol.addresses;
        let decode = || {
            let mut outline = Outline::default();
            outline.boundaries.push(range.start);
            let instructions = decoder(function.elf, range.start, range.end).into_iter();
            // Beyond bytes that are no instruction, the decoder would be out of step.
            for instruction in instructions.take_while(|it| !it.is_invalid()) {
                outline.boundaries.push(instruction.next_ip());
                if instruction.is_call_near() {
                    let call = (instruction.next_ip(), instruction.near_branch_target());
                    outline.calls.push(call);
                }
            }
            Rc::new(outline)
        };
        let known = self.0.entry((function.place.binary, range.start));
        known.or_insert_with(decode).clone()
    }

    /// The run-time address of the instruction that ends just before `end`, if the code shows one.
    pub fn instruction_before(&mut self, space: &Space, end: u64) -> Option<u64> {
        let function = space.function_at(end.wrapping_sub(1))?;
        let boundaries = &self.of(&function).boundaries;
        let after = boundaries.binary_search(&function.place.link_address(end).0);
        let start = boundaries.get(after.ok()?.checked_sub(1)?)?;
        Some(start.wrapping_add(function.place.load_offset))
    }
}

impl<'a> Space<'a> {
    /// The function that holds a run-time address.
    pub fn function_at(&self, address: u64) -> Option<Running<'a>> {
        let place = (self.place)(address);
        let elf = self.catalog.elf(place.binary)?;
        let symbol = elf.symbols.at(place.link_address(address))?;
        Some(Running { place, elf, symbol })
    }

    /// The instruction at a run-time address, decoded at its link-time one.
    pub fn instruction_at(&self, address: u64) -> Option<Instruction> {
        let place = (self.place)(address);
        let (elf, start) = (self.catalog.elf(place.binary)?, place.link_address(address));
        let instruction =
            decoder(elf, start.0, start.0.saturating_add(LONGEST_INSTRUCTION)).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }
}
