//! Writes a sample and its detail to the ring.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_wire::{Access, Detail, MAX_DEPTH, NodeKind};

use super::machine::AnyMachine;
use crate::{
    buffer::{
        detail::{self, NodeWriter},
        entry::{self, Overflows},
    },
    hw::{INTERRUPT_FLAG, Privilege, Registers},
    percpu::{cpu::Cpu, state::EventState},
    pmu::detail::{Findings, Lbr},
    stack::{self, StackReader},
    support::Word,
};

/// What the samples of one NMI, or of one hook, have in common.
pub(super) struct Recorder<'a> {
    pub(super) cpu: &'a Cpu,
    pub(super) reader: StackReader<'a, AnyMachine<'a>>,
    /// The interrupted code, in an NMI.
    pub(super) at: Option<&'a Registers>,
    /// The last branch records, if an interrupt has frozen them.
    pub(super) frozen_lbr: Option<Lbr>,
    pub(super) now: u64,
}

impl Recorder<'_> {
    /// `cause` is what PEBS or IBS found, and the ring of that instruction.
    pub(super) fn record(
        &self,
        event: &EventState,
        overflows: Overflows,
        cause: Option<(Findings, Privilege)>,
    ) {
        let Some((registers, depth)) = self.place(cause, event.depth) else {
            return event
                .period
                .totals
                .lost_no_interrupt
                .add(overflows.weight());
        };
        let Some(entry) = self.cpu.ring.reserve() else {
            return event.period.totals.lost_ring_full.add(overflows.weight());
        };
        let wanted = event.encoding.detail;
        let lbr = self.frozen_lbr.filter(|_| wanted.has(Detail::BRANCHES));
        let room = detail::room_for_stack(3 + 2 * lbr.map_or(0, |it| usize::from(it.depth)));
        let stack_words = self.capture(&registers, depth, entry::stack_words(&entry), room);

        let mut nodes = NodeWriter::after_stack(&entry, stack_words, self.now);
        if let Some((found, _)) = cause {
            nodes.push(NodeKind::Cause(found.cause), found.address);
        }
        for branch in lbr
            .into_iter()
            .flat_map(|it| it.branches(self.reader.kernel))
        {
            nodes.push(NodeKind::BranchFrom(branch.prediction), branch.from);
            nodes.push(NodeKind::BranchTo, branch.to);
        }
        if let Some((found, _)) = cause.filter(|_| wanted.has(Detail::DATA))
            && let Some(access) = found.access
        {
            let is_on_stack = |address| stack::holds(self.reader, &registers, address);
            let access = Access {
                is_on_stack: found.data_address.is_some_and(is_on_stack),
                ..access
            };
            nodes.push(NodeKind::Access, access.pack() as usize);
            if let Some(address) = found.data_address {
                nodes.push(NodeKind::DataAddress, address);
            }
        }
        let (tag, words) = nodes.finish();
        let (task, at) = (self.cpu.task.load(Relaxed), Some(&registers));
        entry::commit_sample(
            entry,
            overflows,
            task,
            self.now,
            at,
            (tag, stack_words + words),
        );
    }

    /// The registers from which the sample's chain is read, and its depth. They are of the cause's ring, so
    /// that the host looks every address up in the right code.
    fn place(&self, cause: Option<(Findings, Privilege)>, depth: u8) -> Option<(Registers, u8)> {
        let Some((found, privilege)) = cause else {
            return Some((*self.at?, depth));
        };
        let user = self.at.and_then(|at| self.reader.user_registers(at));
        let known = [self.at.copied(), user].into_iter().flatten();
        if let Some(registers) = { known }.find(|it| it.privilege() == privilege) {
            return Some((registers, depth));
        }
        // The stack has gone. Ring 0 has its interrupts off both in a hook and on its way out.
        let is_user = privilege == Privilege::User;
        let registers = Registers {
            frame_pointer: 0,
            instruction_pointer: found.address,
            code_segment: if is_user { 3 } else { 0 },
            flags: if is_user { INTERRUPT_FLAG } else { 0 },
            stack_pointer: 0,
        };
        Some((registers, 0))
    }

    /// Writes the stack in at most `room` words, cutting it short if need be, and returns how many.
    fn capture(
        &self,
        registers: &Registers,
        mut depth: u8,
        out: &[Word; stack::MAX_WORDS],
        room: usize,
    ) -> usize {
        const LEAST_COPY: u8 = MAX_DEPTH as u8 + 1;
        while depth != 0 {
            let words = stack::capture(self.reader, registers, depth, out);
            let excess = words.saturating_sub(room) as u8;
            depth = match depth {
                _ if excess == 0 => return words,
                ..LEAST_COPY => depth.min(words as u8).saturating_sub(excess),
                LEAST_COPY => 0,
                _ => LEAST_COPY + (depth - LEAST_COPY) / 2,
            };
        }
        stack::address_only(registers.instruction_pointer, out)
    }
}
