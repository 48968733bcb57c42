//! An instruction under translation, and the ways to add to it.

use super::callbacks::{count, note_branch, note_started};
use super::clock::{Clock, Word};
use super::probes::Probes;
use super::qemu::*;
use super::split::{self, StandIn};
use crate::machine::instruction::{Instruction, MAX_LENGTH, is_locked, loaded_register};

/// One instruction of a block.
pub struct Site<'a> {
    pub insn: &'a Insn,
    pub instruction: Instruction,
    pub address: u64,
    pub end: u64,
    pub probes: Probes,
    pub is_locked: bool,
    /// The register that it sets, if it is a MOV from memory.
    pub loaded_register: Option<u8>,
}

impl<'a> Site<'a> {
    /// Gives `None` for the jump that ends a block before an RDPMC, which is not the guest's.
    pub fn read(insn: &'a Insn, block_start: u64, probes: Probes) -> Option<Self> {
        let mut bytes = [0; MAX_LENGTH];
        // SAFETY: QEMU copies no more than the length given.
        let length = unsafe { qemu_plugin_insn_data(insn, bytes.as_mut_ptr(), bytes.len()) };
        let address = qemu_plugin_insn_vaddr(insn);
        let instruction = match split::stand_in(insn) {
            StandIn::None => Instruction::classify(&bytes[..length]),
            StandIn::Translated if address != block_start => return None,
            _ => Instruction::Rdpmc,
        };
        Some(Self {
            insn,
            instruction,
            address,
            end: address.wrapping_add(length as u64),
            probes,
            is_locked: is_locked(&bytes[..length]),
            loaded_register: loaded_register(&bytes[..length]),
        })
    }

    /// Whether its results are replaced after it has run.
    pub fn has_reply(&self) -> bool {
        matches!(self.instruction, Instruction::Cpuid | Instruction::Rdmsr)
    }

    pub fn call(&self, callback: CpuCallback, registers: Registers, data: u64) {
        qemu_plugin_register_vcpu_insn_exec_cb(self.insn, callback, registers, data as UserData);
    }

    /// Adds `operand` to the ticks, or stores it in another word.
    pub fn update(&self, word: Word, operand: u64) {
        let (operation, callback): (_, CpuCallback) = match word {
            Word::Ticks => (Operation::Add, count),
            Word::Branch => (Operation::Store, note_branch),
            Word::Started => (Operation::Store, note_started),
            Word::InCall => unreachable!("only callbacks write this"),
        };
        if self.probes.has(Probes::TURNS) {
            return self.call(callback, Registers::Ignore, operand);
        }
        self.inline(operation, Clock::entry(word), operand);
    }

    pub fn inline(&self, operation: Operation, entry: Entry, operand: u64) {
        qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(self.insn, operation, entry, operand);
    }

    /// Calls `callback`, which reads registers, if `word` is at least `least`. Where CPUs take turns
    /// it is always called.
    pub fn call_from(&self, word: Word, least: u64, callback: CpuCallback, data: u64) {
        if self.probes.has(Probes::TURNS) {
            return self.call(callback, Registers::Read, data);
        }
        qemu_plugin_register_vcpu_insn_exec_cond_cb(
            self.insn,
            callback,
            Registers::Read,
            Condition::AtLeast,
            Clock::entry(word),
            least,
            data as UserData,
        );
    }

    /// Whether the block may be left at this instruction.
    pub fn may_be_left(&self) -> bool {
        self.instruction != Instruction::Simple
    }
}
