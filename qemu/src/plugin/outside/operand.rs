//! Whether an instruction writes back what it reads. Only its load misses, and a sample is sent
//! before the store follows.

/// What an instruction does with the memory that it loads from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Reads,
    Modifies,
    ModifiesAtomically,
}

impl Use {
    /// In the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Reads, Self::Modifies, Self::ModifiesAtomically];

    /// `bytes` must be an instruction that accesses memory, so that 0x40 to 0x4F can only be REX.
    pub fn of(bytes: &[u8]) -> Self {
        const LOCK: u8 = 0xF0;
        let is_prefix = |byte: &&u8| matches!(**byte, 0x26 | 0x2E | 0x36 | 0x3E | 0x40..=0x4F | 0x64..=0x67 | LOCK | 0xF2 | 0xF3);
        let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
        let extension = |modrm: u8| modrm >> 3 & 7;
        let modifies = match *rest {
            _ if prefixes.contains(&LOCK) => return Self::ModifiesAtomically,
            // XCHG needs no prefix.
            [0x86 | 0x87, ..] => return Self::ModifiesAtomically,
            // SHLD, SHRD, BTS, BTR, BTC, CMPXCHG and XADD.
            [
                0x0F,
                0xA4 | 0xA5 | 0xAB..=0xAD | 0xB0 | 0xB1 | 0xB3 | 0xBB | 0xC0 | 0xC1,
                ..,
            ] => true,
            [0x0F, 0xBA, modrm, ..] => extension(modrm) >= 5,
            [0x0F, 0xC7, modrm, ..] => extension(modrm) == 1,
            // ADD to XOR, with the memory as their destination. CMP comes after them.
            [opcode @ ..0x38, ..] => opcode & 7 < 2,
            [0x80..=0x83, modrm, ..] => extension(modrm) != 7,
            // Shifts and rotations.
            [0xC0 | 0xC1 | 0xD0..=0xD3, ..] => true,
            // NOT and NEG, and then INC and DEC.
            [0xF6 | 0xF7, modrm, ..] => matches!(extension(modrm), 2 | 3),
            [0xFE | 0xFF, modrm, ..] => extension(modrm) < 2,
            _ => false,
        };
        if modifies {
            Self::Modifies
        } else {
            Self::Reads
        }
    }
}
