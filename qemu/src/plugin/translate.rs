//! Instruments each block as QEMU translates it.
//!
//! Without probes, a block costs one test of the alarm, and one addition for each instruction at
//! which it can be left. QEMU abandons a block without notice when it meets a device, so adding
//! the whole length at the start would count the rest of it twice.

use super::callbacks::*;
use super::clock::{ALARM, Clock, Word};
use super::guest::PAGE;
use super::outside::{self, Additions};
use super::probes::Probes;
use super::qemu::*;
use super::site::Site;
use super::tagged::Tagged;
use super::{options, split, svm};
use crate::machine::instruction::Instruction;

const RESET_VECTOR: u64 = 0xFFFF_FFF0;

pub extern "C" fn instrument(block: &Block, _: UserData) {
    let is_outside = options().is_outside();
    if is_outside {
        outside::plan();
    }
    let probes = Probes::installed();
    let start = qemu_plugin_tb_vaddr(block);
    let sites: Vec<_> = (0..qemu_plugin_tb_n_insns(block))
        .filter_map(|index| qemu_plugin_tb_get_insn(block, index))
        .filter_map(|insn| Site::read(insn, start, probes))
        .collect();
    split::restore();
    let Some(last) = sites.last() else {
        return;
    };

    let mut outside = is_outside.then(|| Additions::new(&sites));
    let needs_clock = outside.as_ref().is_none_or(Additions::needs_clock);
    let mut uncounted = 0;
    for (index, site) in sites.iter().enumerate() {
        if let Some(outside) = &outside {
            outside.before_count(index);
        } else if index > 0 && sites[index - 1].has_reply() {
            site.call(apply_reply, Registers::Write, 0);
        }
        let has_steps = probes.has(Probes::STEPS);
        if has_steps {
            let may_resume = index == 0 && site.instruction == Instruction::Repeated;
            let place = Tagged::new(site.address % PAGE, may_resume.into());
            site.call_from(Word::Ticks, ALARM, step, place.0);
        }
        let can_leave = site.may_be_left()
            || has_steps
            || index + 1 == sites.len()
            || outside
                .as_ref()
                .is_some_and(|it| it.may_start_function(index + 1));
        uncounted += 1;
        if site.instruction == Instruction::Repeated && index == 0 && needs_clock {
            uncounted = 0;
            site.call(repeat, Registers::Read, 0);
        } else if can_leave && needs_clock {
            site.update(Word::Ticks, std::mem::take(&mut uncounted));
        }
        if can_leave && probes.has(Probes::STARTS) {
            let started = Tagged::started(site.instruction, site.address);
            site.update(Word::Started, started.0);
        }
        site.follow();
        match &mut outside {
            Some(outside) => outside.after_count(index),
            None => site.serve_pmu(start),
        }
    }
    if last.has_reply() && !is_outside {
        last.call(reply_in_next_block, Registers::Ignore, 0);
    }
    if last.instruction == Instruction::Other && options().model.family.has_ibs() && !is_outside {
        let destination = last.loaded_register.map_or(UserData::MAX, UserData::from);
        last.watch_memory(load_from_device, store_to_device, destination);
    }
    instrument_start(block, start, last, outside);
}

/// Adds what runs before the first instruction of a block that ends with `last`.
fn instrument_start(block: &Block, start: u64, last: &Site, outside: Option<Additions>) {
    let probes = last.probes;
    let call = |callback: CpuCallback, registers, data: u64| {
        qemu_plugin_register_vcpu_tb_exec_cb(block, callback, registers, data as UserData);
    };
    if last.instruction == Instruction::Rdpmc && outside.is_none() {
        if let Some(site) = split::site(last.insn, last.address.wrapping_sub(start)) {
            call(split_block, Registers::WriteAndJump, site.0);
        }
        call(note_ip, Registers::Read, 0);
    }
    if probes.has(Probes::TURNS) {
        call(take_turn, Registers::WriteAndJump, 0);
    }
    if probes.has(Probes::STARTS) && svm::is_resume_address(start) {
        call(vmexit, Registers::Read, 0);
    }
    if start == RESET_VECTOR {
        call(machine_reset, Registers::Read, 0);
    }
    if probes.has_any(Probes::BRANCHES.with(Probes::FETCHES).with(Probes::TURNS)) {
        let extent = Tagged::new(start, last.end.wrapping_sub(start));
        call(enter_block, Registers::WriteAndJump, extent.0);
    } else if outside.is_none() {
        qemu_plugin_register_vcpu_tb_exec_cond_cb(
            block,
            attend,
            Registers::WriteAndJump,
            Condition::AtLeast,
            Clock::entry(Word::Ticks),
            ALARM,
            start as UserData,
        );
    }
    if let Some(outside) = outside {
        outside.start(block);
    }
}

impl Site<'_> {
    /// Adds what the guest's PMU needs of this kind of instruction.
    fn serve_pmu(&self, block_start: u64) {
        match self.instruction {
            Instruction::Cpuid => self.call(cpuid, Registers::Read, 0),
            Instruction::Rdmsr => self.call(rdmsr, Registers::Write, self.address),
            Instruction::Rdpmc => {
                let block_length = self.end.wrapping_sub(block_start);
                self.call(rdpmc, Registers::WriteAndJump, block_length);
            }
            Instruction::Branch(_) if self.probes.has(Probes::REWIND) => {
                self.call_from(Word::Ticks, ALARM, before_branch, self.address);
            }
            _ => {}
        }
        if self.may_be_left() && self.probes.has(Probes::DATA) {
            match self.probes.has(Probes::STEPS) {
                true => self.watch_memory(note_load, note_store, self.is_locked.into()),
                false => self.watch_memory(load, store, 0),
            }
        }
    }

    fn watch_memory(&self, load: MemoryCallback, store: MemoryCallback, data: UserData) {
        let insn = self.insn;
        qemu_plugin_register_vcpu_mem_cb(insn, load, Registers::Ignore, Direction::Load, data);
        qemu_plugin_register_vcpu_mem_cb(insn, store, Registers::Ignore, Direction::Store, data);
    }

    /// Adds what it takes to follow the CPU through this kind of instruction.
    fn follow(&self) {
        let has = |probes| self.probes.has(probes);
        if has(Probes::TRAIL)
            && matches!(
                self.instruction,
                Instruction::Iret | Instruction::FarTransfer
            )
        {
            self.call(leave_far, Registers::Ignore, self.address % PAGE);
        }
        match self.instruction {
            Instruction::Wrmsr => self.call(wrmsr, Registers::Write, self.address),
            Instruction::Vmrun => {
                svm::note_resume_address(self.end);
                self.call(vmrun, Registers::Read, self.address);
            }
            Instruction::Iret => self.call(iret, Registers::Ignore, 0),
            Instruction::FarTransfer => self.call(leave_context, Registers::Ignore, 0),
            Instruction::Cli if has(Probes::INTERRUPT_FLAG) => self.call(cli, Registers::Ignore, 0),
            Instruction::LoadsInterruptFlag if has(Probes::INTERRUPT_FLAG) => {
                self.call(leave_context, Registers::Ignore, 0);
            }
            Instruction::Pause | Instruction::Halt if has(Probes::TURNS) => {
                self.call(end_turn, Registers::Ignore, 0)
            }
            Instruction::In if has(Probes::TURNS) => self.call(restart_turns, Registers::Ignore, 0),
            Instruction::Branch(branch) if has(Probes::BRANCHES) => {
                self.update(
                    Word::Branch,
                    Tagged::branch(branch, self.address, self.end).0,
                );
            }
            _ => {}
        }
    }
}
