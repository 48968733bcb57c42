//! Finds the store that goes with a sampled load.
//!
//! In `count += 1` it is the load that misses, and the store then finds the line. So the samples of a
//! miss event seldom show a write, and only the code says that there is one.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register,
    UsedMemory,
};

use crate::{
    elf::Elf,
    profile::{Bucket, Profile},
};

/// The most instructions that are searched, over all paths.
const REACH: usize = 32;
/// The most bytes in an x86 instruction.
const LONGEST_INSTRUCTION: u64 = 15;

impl Profile {
    /// Whether the load of `bucket`, or an instruction soon after it, can write to what it read.
    pub(super) fn is_update(&self, bucket: &Bucket) -> bool {
        let site = self.catalog.leaf(bucket.stack);
        let elf = (self.catalog.elf(site.binary)).filter(|_| self.is_exact(bucket));
        elf.is_some_and(|elf| writes_back(elf, site.address.0))
    }
}

fn decode(elf: &Elf, address: u64) -> Instruction {
    let code = elf.code(address..address.saturating_add(LONGEST_INSTRUCTION));
    Decoder::with_ip(8 * u32::from(elf.word), code, address, DecoderOptions::NONE).decode()
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// What makes up an operand's address. That of one relative to RIP is all in its displacement.
fn address_of(it: &UsedMemory) -> ([Register; 3], u32, u64) {
    let registers = [it.segment(), it.base(), it.index()];
    (registers, it.scale(), it.displacement())
}

fn writes_back(elf: &Elf, load: u64) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let mut operands = factory.info(&decode(elf, load)).used_memory().iter();
    let read = operands.find(|it| it.access() != OpAccess::Write);
    let Some(read) = read.map(address_of) else {
        return false;
    };
    let is_in_address = |it: Register| read.0.map(Register::full_register).contains(&it);
    let (mut reached, mut searched) = (vec![load], 0);
    while let Some(&address) = reached.get(searched).filter(|_| searched < REACH) {
        searched += 1;
        let instruction = decode(elf, address);
        let info = factory.info(&instruction);
        if (info.used_memory().iter()).any(|it| is_write(it.access()) && address_of(it) == read) {
            return true;
        }
        // From here on, the same operand would be other memory.
        let mut registers = info.used_registers().iter();
        if registers.any(|it| is_write(it.access()) && is_in_address(it.register().full_register()))
        {
            continue;
        }
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let successors = match instruction.flow_control() {
            FlowControl::Next => &[next][..],
            FlowControl::ConditionalBranch => &[next, target],
            FlowControl::UnconditionalBranch => &[target],
            _ => &[],
        };
        for successor in successors {
            if !reached.contains(successor) {
                reached.push(*successor);
            }
        }
    }
    false
}
