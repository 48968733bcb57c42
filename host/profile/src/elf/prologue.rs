//! What a function's machine code says of its frame, where the unwind tables are absent or wrong.

use super::{Elf, FrameState, LinkAddress, Symbol};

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
