//! Tells from an instruction's bytes how it matters to the PMU.

use crate::BranchKind;

/// The longest x86 instruction, in bytes.
pub const MAX_LENGTH: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// Works on registers alone, so it always runs to its end.
    Simple,
    /// May touch memory or raise an exception.
    Other,
    Branch(Branch),
    /// A far jump, call or return, or a fast system call or return: may change the ring.
    FarTransfer,
    Iret,
    /// A software interrupt, which retires although it raises an exception.
    Trap,
    /// A string instruction with a REP prefix.
    Repeated,
    Cli,
    /// STI or POPF.
    LoadsInterruptFlag,
    Cpuid,
    Rdmsr,
    Wrmsr,
    Rdpmc,
    Vmrun,
    Pause,
    /// HLT or MWAIT.
    Halt,
    /// A write to this port, or to that in DX.
    Out(Option<u8>),
    /// A read of a port.
    In,
}

/// A near branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Conditional,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
}

impl Branch {
    /// In the order of their discriminants.
    pub const ALL: [Self; 6] = [
        Self::Conditional,
        Self::Jump,
        Self::Call,
        Self::IndirectJump,
        Self::IndirectCall,
        Self::Return,
    ];
}

impl From<Branch> for BranchKind {
    fn from(branch: Branch) -> Self {
        match branch {
            Branch::Conditional => Self::Conditional,
            Branch::Jump => Self::Jump,
            Branch::Call => Self::Call,
            Branch::IndirectJump => Self::IndirectJump,
            Branch::IndirectCall => Self::IndirectCall,
            Branch::Return => Self::Return,
        }
    }
}

/// Splits exactly one instruction into its prefixes and the rest.
fn split_prefixes(bytes: &[u8]) -> (&[u8], &[u8]) {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2E | 0x36 | 0x3E | 0x40..=0x4F | 0x64..=0x67 | 0xF0 | 0xF2 | 0xF3);
    let before_last = &bytes[..bytes.len().saturating_sub(1)];
    bytes.split_at(before_last.iter().take_while(is_prefix).count())
}

/// Whether an instruction's accesses to memory are locked, by its prefix or as those of XCHG.
pub fn is_locked(bytes: &[u8]) -> bool {
    let (prefixes, body) = split_prefixes(bytes);
    prefixes.contains(&0xF0) || matches!(body, [0x86 | 0x87, ..])
}

/// The number of the general register that an instruction sets, if it is a MOV from memory.
pub fn loaded_register(bytes: &[u8]) -> Option<u8> {
    match split_prefixes(bytes) {
        (_, [0xA1, ..]) => Some(0),
        ([.., rex @ 0x40..=0x4F], [0x8B, modrm, ..]) => Some((rex & 4) << 1 | modrm >> 3 & 7),
        (_, [0x8B, modrm, ..]) => Some(modrm >> 3 & 7),
        _ => None,
    }
}

impl Instruction {
    /// Classifies exactly one instruction. Its length tells a REX prefix from INC and DEC, so the
    /// processor's mode need not be known.
    pub fn classify(bytes: &[u8]) -> Self {
        use Instruction::{Other, Simple};
        let (prefixes, body) = split_prefixes(bytes);
        let repeated = prefixes.iter().any(|byte| matches!(byte, 0xF2 | 0xF3));
        let on_registers = |modrm: u8| if modrm >= 0xC0 { Simple } else { Other };
        match *body {
            [0x0F, opcode, ref rest @ ..] => match (opcode, rest) {
                (0x05 | 0x07 | 0x34 | 0x35 | 0xAA, _) => Self::FarTransfer,
                (0x01, [0xD8]) => Self::Vmrun,
                (0x01, [0xC9]) => Self::Halt,
                (0x30, _) => Self::Wrmsr,
                (0x32, _) => Self::Rdmsr,
                (0x33, _) => Self::Rdpmc,
                (0xA2, _) => Self::Cpuid,
                (0x80..=0x8F, _) => Self::Branch(Branch::Conditional),
                (0x1F | 0xC8..=0xCF, _) => Simple,
                (
                    0x40..=0x4F
                    | 0x90..=0x9F
                    | 0xA3..=0xA5
                    | 0xAB..=0xAD
                    | 0xAF
                    | 0xB6..=0xB8
                    | 0xBA..=0xBF,
                    &[modrm, ..],
                ) => on_registers(modrm),
                _ => Other,
            },
            [0x6C..=0x6F | 0xA4..=0xA7 | 0xAA..=0xAF, ..] if repeated => Self::Repeated,
            [0x70..=0x7F | 0xE0..=0xE3, ..] => Self::Branch(Branch::Conditional),
            [0xE9 | 0xEB, ..] => Self::Branch(Branch::Jump),
            [0xE8, ..] => Self::Branch(Branch::Call),
            [0xC2 | 0xC3, ..] => Self::Branch(Branch::Return),
            [0x9A | 0xCA | 0xCB | 0xEA, ..] => Self::FarTransfer,
            [0xCF, ..] => Self::Iret,
            [0xCC..=0xCE | 0xF1, ..] => Self::Trap,
            [0x90] if prefixes.contains(&0xF3) => Self::Pause,
            [0xF4] => Self::Halt,
            [0xE6 | 0xE7, port] => Self::Out(Some(port)),
            [0xEE | 0xEF] => Self::Out(None),
            [0xE4 | 0xE5 | 0xEC | 0xED, ..] => Self::In,
            [0xFA, ..] => Self::Cli,
            [0x9D | 0xFB, ..] => Self::LoadsInterruptFlag,
            [0xFF, modrm, ..] => match modrm >> 3 & 7 {
                0 | 1 => on_registers(modrm),
                2 => Self::Branch(Branch::IndirectCall),
                4 => Self::Branch(Branch::IndirectJump),
                3 | 5 => Self::FarTransfer,
                _ => Other,
            },
            // DIV and IDIV can fault on registers.
            [0xF6 | 0xF7, modrm, ..] if modrm >> 3 & 7 < 6 => on_registers(modrm),
            [opcode @ 0x00..=0x3F, modrm, ..] if opcode & 7 < 4 => on_registers(modrm),
            [opcode @ 0x00..=0x3F, ..] if opcode & 7 < 6 => Simple,
            [
                0x40..=0x4F | 0x8D | 0x90..=0x99 | 0xA8 | 0xA9 | 0xB0..=0xBF,
                ..,
            ] => Simple,
            [
                0x63 | 0x69 | 0x6B | 0x80..=0x8B | 0xC0 | 0xC1 | 0xD0..=0xD3 | 0xFE,
                modrm,
                ..,
            ] => on_registers(modrm),
            [0xC6 | 0xC7, 0xC0..=0xC7, ..] => Simple,
            _ => Other,
        }
    }
}
