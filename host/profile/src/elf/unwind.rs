//! Whether the frame pointer can be believed at an address, and where the return address lies.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, FrameDescriptionEntry, Register,
    RegisterRule, UnwindContext, UnwindSection, X86, X86_64,
};
use object::{File, Object, ObjectSection};

use super::{Elf, LinkAddress, Reader, Symbol, layout::Layout};

/// The state of a function's frame at one instruction. A `slot` is where its return address lies,
/// in words above the stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameState {
    /// The frame pointer is this function's own.
    Framed,
    /// The frame pointer is still, or again, the caller's.
    Frameless { slot: u64 },
    /// The function saved the frame-pointer register to use it for something else.
    Reused { slot: u64 },
    /// No table covers the function. Its return address can lie no higher than `last_slot` unless
    /// the frame pointer is its own.
    Unknown { last_slot: u64 },
}

enum Table {
    Eh(EhFrame<Reader>),
    Debug(DebugFrame<Reader>),
}

pub(super) struct UnwindTables {
    tables: [Table; 2],
    bases: BaseAddresses,
    /// Each function's addresses, table and offset there, sorted by address.
    index: Vec<(Range<u64>, usize, usize)>,
    word: u8,
}

impl UnwindTables {
    pub fn new(file: &File, layout: &Layout, word: u8) -> Self {
        let address = |name| file.section_by_name(name).map_or(0, |it| it.address());
        let bases = BaseAddresses::default()
            .set_eh_frame(address(".eh_frame"))
            .set_text(address(".text"))
            .set_got(address(".got"));
        let mut eh = EhFrame::from(layout.section(file, ".eh_frame"));
        let mut debug = DebugFrame::from(layout.section(file, ".debug_frame"));
        eh.set_address_size(word);
        debug.set_address_size(word);

        let mut index = Vec::new();
        let mut add = |table, entry: FrameDescriptionEntry<Reader>| {
            // The linker leaves entries of discarded functions behind, at address 0.
            if layout.code_at(entry.initial_address()).is_some() {
                let addresses = entry.initial_address()..entry.end_address();
                index.push((addresses, table, entry.offset()));
            }
        };
        for_each_entry(&eh, &bases, |entry| add(0, entry));
        for_each_entry(&debug, &bases, |entry| add(1, entry));
        index.sort_by_key(|(addresses, ..)| (addresses.start, addresses.end));
        Self {
            tables: [Table::Eh(eh), Table::Debug(debug)],
            bases,
            index,
            word,
        }
    }

    fn state(&self, address: u64) -> Option<FrameState> {
        let after = self.index.partition_point(|it| it.0.start <= address);
        let (addresses, table, offset) = self.index[..after].last()?;
        addresses.contains(&address).then_some(())?;
        match &self.tables[*table] {
            Table::Eh(table) => self.state_in(table, *offset, address),
            Table::Debug(table) => self.state_in(table, *offset, address),
        }
    }

    fn state_in<S>(&self, table: &S, offset: usize, address: u64) -> Option<FrameState>
    where
        S: UnwindSection<Reader>,
    {
        let (stack_pointer, frame_pointer): (Register, Register) = match self.word {
            4 => (X86::ESP, X86::EBP),
            _ => (X86_64::RSP, X86_64::RBP),
        };
        let entry = table
            .fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let mut rows = entry.rows(table, &self.bases, &mut context).ok()?;
        let mut sets_up_a_frame = false;
        let mut here = None;
        while let Some(row) = rows.next_row().ok()? {
            let frame_size = match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } if register == stack_pointer => {
                    Some(offset)
                }
                _ => None,
            };
            sets_up_a_frame |= frame_size.is_none();
            if row.contains(address) {
                here = Some((frame_size, row.register(frame_pointer)));
            }
        }
        let (Some(frame_size), saved) = here? else {
            return Some(FrameState::Framed);
        };
        let slot = (u64::try_from(frame_size).ok()? / u64::from(self.word)).checked_sub(1)?;
        // Compilers leave the rule standing after the register is popped; its slot is then below
        // the stack pointer.
        let is_saved =
            matches!(saved, Some(RegisterRule::Offset(at)) if frame_size.saturating_add(at) >= 0);
        Some(if is_saved && !sets_up_a_frame {
            FrameState::Reused { slot }
        } else {
            FrameState::Frameless { slot }
        })
    }
}

fn for_each_entry<S: UnwindSection<Reader>>(
    table: &S,
    bases: &BaseAddresses,
    mut visit: impl FnMut(FrameDescriptionEntry<Reader>),
) {
    let mut entries = table.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            visit(entry);
        }
    }
}

const PUSH_FRAME_POINTER: u8 = 0x55;
const CALL: u8 = 0xE8;
const RETURNS: [u8; 2] = [0xC3, 0xC2];

impl Elf {
    /// The state of the frame just before the instruction at `address` runs.
    pub fn frame_state(&self, address: LinkAddress) -> FrameState {
        let in_prologue = FrameState::Frameless { slot: 1 };
        match (
            self.unwind.state(address.0),
            self.frame_state_from_code(address),
        ) {
            // Assembly code may describe its `push`, and not the `mov` that follows.
            (Some(FrameState::Reused { slot: 1 }), code) if code == in_prologue => code,
            (tables, code) => tables.unwrap_or(code),
        }
    }

    /// The state of the frame during the call that holds `address`, which need not be the start of
    /// an instruction.
    pub fn frame_state_in_call(&self, address: LinkAddress) -> Option<FrameState> {
        self.unwind.state(address.0)
    }

    /// Many kernels discard their unwind tables. The usual prologue and `ret` need none.
    fn frame_state_from_code(&self, address: LinkAddress) -> FrameState {
        let next = self.code(address.0..address.0.saturating_add(1));
        if next.first().is_some_and(|byte| RETURNS.contains(byte)) {
            return FrameState::Frameless { slot: 0 };
        }
        let Some(symbol) = self.symbols.at(address) else {
            return FrameState::Unknown { last_slot: 0 };
        };
        let offset = address.0 - symbol.addresses.start;
        match self.prologue(symbol) {
            _ if offset == 0 && symbol.is_function && !symbol.name.contains(".cold") => {
                FrameState::Frameless { slot: 0 }
            }
            // Only `endbr` comes before a `push` this early.
            Some((push, _)) if push <= 4 && offset <= push => FrameState::Frameless { slot: 0 },
            Some((push, set)) if push < offset && offset <= set => {
                FrameState::Frameless { slot: 1 }
            }
            Some(_) => FrameState::Unknown { last_slot: 0 },
            None => FrameState::Unknown {
                last_slot: u64::MAX,
            },
        }
    }

    /// The offsets of `push rbp` and `mov rbp, rsp` near the start of a function.
    fn prologue(&self, symbol: &Symbol) -> Option<(u64, u64)> {
        let code = self.code(symbol.addresses.clone());
        let moves: [&[u8]; 2] = match self.word {
            4 => [&[0x89, 0xE5], &[0x8B, 0xEC]],
            _ => [&[0x48, 0x89, 0xE5], &[0x48, 0x8B, 0xEC]],
        };
        let is_move = |&at: &usize| moves.iter().any(|it| code[at..].starts_with(it));
        // An early return may come before the pair, and other work between the two.
        let set = (0..code.len().min(256)).find(is_move)?;
        let push = (set.saturating_sub(24)..set).rfind(|&at| code[at] == PUSH_FRAME_POINTER)?;
        Some((push as u64, set as u64))
    }

    /// Whether the instruction before `return_address` is a direct call to the function that
    /// holds `callee`.
    pub fn calls(&self, return_address: LinkAddress, callee: LinkAddress) -> bool {
        let call = self.code(return_address.0.saturating_sub(5)..return_address.0);
        let (&[CALL, a, b, c, d], Some(symbol)) = (call, self.symbols.at(callee)) else {
            return false;
        };
        let distance = i32::from_le_bytes([a, b, c, d]);
        return_address.0.wrapping_add_signed(distance.into()) == symbol.addresses.start
    }

    /// Whether the compiler was told to leave frame pointers out. Even then a few functions have
    /// them, and even with them leaves may not, so this asks the functions that make calls. It
    /// weighs them by size, lest a table of interrupt stubs decide.
    pub fn lacks_frame_pointers(&self) -> bool {
        let (mut callers, mut framed) = (0, 0);
        // The C library always has them, and can outweigh the kernel that it is linked into.
        let is_in_c = self.symbols.iter().any(|it| it.name == C_LIBRARY_SYMBOL);
        let has_a_say = |it: &&Symbol| it.is_function && !(is_in_c && is_of_c_library(&it.name));
        for symbol in self.symbols.iter().filter(has_a_say) {
            let start = symbol.addresses.start;
            let code = self.code(symbol.addresses.clone());
            let calls_a_function = code.windows(5).zip(5..).any(|(bytes, end)| {
                let &[CALL, a, b, c, d] = bytes else {
                    return false;
                };
                let distance = i64::from(i32::from_le_bytes([a, b, c, d])) + end;
                let target = LinkAddress(start.wrapping_add_signed(distance));
                let callee = self.symbols.at(target);
                callee.is_some_and(|callee| callee.addresses.start == target.0)
            });
            if calls_a_function {
                callers += code.len();
                framed += self.prologue(symbol).map_or(0, |_| code.len());
            }
        }
        framed * 4 < callers
    }
}

const C_LIBRARY_SYMBOL: &str = "barepmc_init_sized";

/// Whether a symbol of a kernel in C or C++ is the driver's: an exported name, or one of Rust's.
fn is_of_c_library(name: &str) -> bool {
    name.starts_with("barepmc_") || rustc_demangle::try_demangle(name).is_ok()
}
