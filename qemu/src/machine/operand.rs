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

#[cfg(test)]
mod tests {
    use super::Use;

    /// The bytes are those of GNU as.
    #[test]
    fn an_instruction_that_writes_back_is_told_from_one_that_reads() {
        #[rustfmt::skip]
        let cases: [&[(&str, &[u8])]; 3] = [
            &[
                ("mov eax, [rbx]", b"\x8B\x03"), ("add eax, [rbx]", b"\x03\x03"),
                ("cmp [rbx], eax", b"\x39\x03"), ("cmp dword [rbx], 1", b"\x83\x3B\x01"),
                ("test byte [rbx], 1", b"\xF6\x03\x01"), ("mul dword [rbx]", b"\xF7\x23"),
                ("push qword [rbx]", b"\xFF\x33"), ("bt dword [rbx], 3", b"\x0F\xBA\x23\x03"),
                ("movsb", b"\xA4"), ("imul eax, [rbx]", b"\x0F\xAF\x03"),
            ],
            &[
                ("add [rbx], eax", b"\x01\x03"), ("xor fs:[r8], al", b"\x64\x41\x30\x00"),
                ("sub word [rbx], 1", b"\x66\x83\x2B\x01"), ("inc qword [rbx]", b"\x48\xFF\x03"),
                ("neg dword [rbx]", b"\xF7\x1B"), ("shl dword [rbx], 1", b"\xD1\x23"),
                ("bts dword [rbx], 3", b"\x0F\xBA\x2B\x03"), ("xadd [rbx], eax", b"\x0F\xC1\x03"),
                ("cmpxchg8b [rbx]", b"\x0F\xC7\x0B"),
            ],
            &[("lock or [rbx], eax", b"\xF0\x09\x03"), ("xchg [rbx], rax", b"\x48\x87\x03")],
        ];
        for (expected, cases) in Use::ALL.into_iter().zip(cases) {
            for (text, bytes) in cases {
                assert_eq!(Use::of(bytes), expected, "{text}");
            }
        }
    }
}
