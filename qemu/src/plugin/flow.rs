//! Follows the guest's control flow: rings, interrupts, faults, branches and fetches.

use super::access::Reply;
use super::clock::{Clock, Word};
use super::cpu::{Cpu, NmiSpan};
use super::guest::{INTERRUPT_FLAG, PAGE, RESUME_FLAG, Register::*, TRAP_FLAG, VM86_FLAG};
use super::probes::Probes;
use super::split;
use super::svm::Intercept;
use super::tagged::{Started, Tagged};
use super::{options, outside};
use crate::machine::instruction::{Branch, Instruction, MAX_LENGTH};
use crate::{BranchOutcome, Event, Ring};

impl Cpu {
    /// Answers the alarm, at the start of the block at `address`. Returns where to go on if the
    /// block must not run yet: to take an interrupt at once, or to wait for new probes.
    pub fn attend(&mut self, address: u64) -> Option<u64> {
        self.apply_reply();
        self.settle();
        self.sample_last_block();
        if self.watch.is_some() {
            self.finish_return();
        }
        if self.returning {
            let destination = self.guest.get(Ip);
            self.finish_iret(destination);
        }
        if self.context_stale && self.read_context() {
            self.settle();
        }
        let restart = match self.send_interrupt() {
            true => Some(self.undo_branch(address)),
            false => (!Probes::installed().has(self.probes)).then(|| self.guest.get(Ip)),
        };
        self.rewind.forget_block();
        if restart.is_some() {
            self.set_alarm();
            // The interrupt may be held off, and an undone branch then runs again at once.
            self.ring_alarm();
        } else {
            self.notice_replay();
            self.set_alarm();
        }
        restart
    }

    /// Starts a block, tagged with its length, when branches or fetches are probed.
    /// Returns what [`Cpu::attend`] does.
    #[inline]
    pub fn enter_block(&mut self, block: Tagged) -> Option<u64> {
        let ringing = Clock::with(self.index, |clock| {
            self.resolve_branch(clock.take(Word::Branch), block);
            clock.is_ringing()
        });
        if self.probes.has(Probes::TRAIL) {
            self.trace_block();
        }
        if ringing && let Some(address) = self.attend(block.address()) {
            return Some(address);
        }
        if self.is_probing(Probes::FETCHES) {
            self.memory
                .fetch(block.address(), block.tag(), |event| self.tally.note(event));
            if self.tally.take_reached() && self.watch.is_some() {
                self.sample_instruction(block.address() % PAGE);
            }
        }
        None
    }

    pub fn is_probing(&self, probes: Probes) -> bool {
        self.probes.has(probes) && !self.exclusion.is_active() && !self.rewind.is_replaying
    }

    #[inline]
    pub fn resolve_branch(&mut self, branch: Tagged, destination: Tagged) {
        if branch.0 == 0 || !self.is_probing(Probes::BRANCHES) {
            return;
        }
        let (kind, offset) = branch.kind_and_offset();
        let outcome = self
            .predictor
            .resolve(kind, branch.address(), destination.address());
        self.tally.note(Event::Branches);
        if outcome.taken {
            self.tally.note(Event::TakenBranches);
            if (self.watch.as_ref()).is_some_and(|it| it.last_branches.is_waiting()) {
                self.keep_branch(destination.0, outcome.mispredicted);
            }
        }
        if outcome.mispredicted {
            self.tally.note(Event::BranchMisses);
            if matches!(kind, Branch::Call | Branch::IndirectCall) {
                self.tally.note(Event::CallMisses);
            }
        }
        if self.probes.has_any(Probes::STEPS.with(Probes::TRAIL)) {
            let outcome = BranchOutcome {
                kind: kind.into(),
                is_taken: outcome.taken,
                is_mispredicted: outcome.mispredicted,
            };
            self.running.branch = Some(outcome);
            if outcome.is_taken {
                self.trail.take(offset, outcome);
            }
        }
        if self.tally.take_reached() && self.watch.is_some() {
            self.sample_branch();
        }
    }

    /// Before an instruction that ends its block and may change the ring or the interrupt flag.
    pub fn leave_context(&mut self) {
        self.context_stale = true;
        self.ring_alarm();
    }

    pub fn iret(&mut self) {
        self.returning = true;
        self.leave_context();
        // A handler may fault and go on, as Linux's does at the end of a user's call chain.
        if let Some(nmi) = self.nmi.as_mut().filter(|nmi| nmi.nested > 0) {
            nmi.nested -= 1;
        } else if let Some(nmi) = self.nmi.take() {
            let instructions = self.retired() - nmi.retired_at_delivery;
            self.update_totals(|totals| {
                totals.nmi_instructions.add(instructions, 1);
                totals.nmi_accesses.add(nmi.accesses, 1);
            });
        }
    }

    pub fn finish_iret(&mut self, destination: u64) {
        if std::mem::take(&mut self.returning) {
            self.exclusion.leave(destination);
        }
    }

    pub fn cli(&mut self) {
        if !self.masked {
            self.settle();
            if self.set_masked(true) {
                self.settle();
            }
            self.set_alarm();
        }
    }

    /// Returns whether that added an event to the tally.
    fn set_masked(&mut self, masked: bool) -> bool {
        let edge = masked && !self.masked && self.is_probing(Probes::INTERRUPT_FLAG);
        self.masked = masked;
        if edge {
            self.tally.note(Event::MaskedSections);
        }
        edge
    }

    /// The ring, as the registers give it.
    pub fn current_ring(&mut self) -> Ring {
        let flags = self.guest.get(Flags);
        self.ring_with(flags)
    }

    fn ring_with(&mut self, flags: u64) -> Ring {
        const PROTECTED_MODE: u64 = 1;
        let user = flags & VM86_FLAG != 0
            || (self.guest.get(Cs) & 3 != 0 && self.guest.get(Cr0) & PROTECTED_MODE != 0);
        if user { Ring::User } else { Ring::Kernel }
    }

    /// Reads the ring and the interrupt flag. Returns whether that added an event to the tally.
    fn read_context(&mut self) -> bool {
        self.context_stale = false;
        let flags = self.guest.get(Flags);
        self.ring = self.ring_with(flags);
        self.set_masked(flags & INTERRUPT_FLAG == 0)
    }

    /// Before a REP instruction that starts its block, where QEMU re-enters one that is under way.
    pub fn repeat(&mut self) {
        if self.guest.get(Flags) & RESUME_FLAG == 0 {
            Clock::with(self.index, |clock| clock.adjust(1));
        }
    }

    /// The CPU has entered the handler of an interrupt or exception that arrived at `address`.
    pub fn enter_handler(&mut self, address: u64) {
        split::restore();
        let exceptions = std::mem::take(&mut self.exceptions);
        let from_hardware = exceptions == 0;
        if !from_hardware {
            self.notice_failed_vmrun(address);
        }
        let branch = Clock::with(self.index, |clock| clock.take(Word::Branch));
        let is_between_instructions =
            from_hardware || !self.take_back_faulting_instruction(address, exceptions);
        if is_between_instructions {
            self.apply_reply();
            self.resolve_branch(branch, Tagged(address));
        } else {
            self.trail.cancel();
        }
        if self.probes.has(Probes::TRAIL) {
            self.trace_interrupted(address);
        }
        self.rewind.forget_block();
        let is_nmi = from_hardware
            && self.nmi.is_none()
            && !self.is_intercepted(Intercept::Nmi)
            && std::mem::take(&mut self.nmi_sent);
        self.settle();
        // After an instruction that faults or traps, the next to run is the handler's first.
        if is_between_instructions {
            self.sample_interrupted(address);
        }
        if self.watch.is_some() {
            self.finish_return();
        }
        if is_nmi {
            self.nmi = Some(NmiSpan {
                retired_at_delivery: self.retired(),
                accesses: 0,
                nested: 0,
            });
        } else if let Some(nmi) = &mut self.nmi {
            nmi.nested += 1;
        } else if from_hardware && self.context_stale {
            // The flag was set for just long enough to let this interrupt in.
            self.masked = false;
        }
        self.finish_iret(address);
        if options().exclude_interrupts {
            self.exclusion.enter(address, from_hardware);
        }
        self.read_context();
        if self.probes.has(Probes::TRAIL) {
            self.trace_interrupt(address);
        }
        if from_hardware {
            self.tally.note(Event::Interrupts);
        }
        self.settle();
        self.send_interrupt();
        self.set_alarm();
    }

    /// The CPU is about to deliver an exception or a software interrupt.
    pub fn raise_exception(&mut self) {
        self.restore_privilege();
        self.exceptions += 1;
        self.single_stepping = self.guest.get(Flags) & TRAP_FLAG != 0;
    }

    /// Instructions are counted as they start, so one that faults must be taken back. Returns
    /// whether the exception at `address` cut the last instruction short.
    fn take_back_faulting_instruction(&mut self, address: u64, exceptions: u32) -> bool {
        let started = match self.vmrun {
            _ if self.single_stepping => None,
            Some(_) => self.started_at(address),
            None => self.read_started(address),
        };
        match started {
            None => return false,
            // A second exception means that the software interrupt itself faulted.
            Some(Started::Trap) if exceptions == 1 => {}
            // It resumes with the resume flag set, and is not counted then.
            Some(Started::Repeated) => {}
            Some(_) => self.take_back(address),
        }
        self.returning = false;
        self.reply
            .take_if(|reply| !matches!(reply, Reply::Restore(_)));
        self.apply_reply();
        true
    }

    /// Takes the instruction at `address`, which has started, out of the counts.
    fn take_back(&mut self, address: u64) {
        match options().is_outside() && outside::plan().is_exact {
            true => self.take_back_exactly(address),
            false => Clock::with(self.index, |clock| clock.adjust(-1)),
        }
    }

    /// Reads the instruction at which an exception arrived, unless it never started.
    fn read_started(&mut self, address: u64) -> Option<Started> {
        if self.is_fetch_fault(address) {
            return None;
        }
        let in_page = (PAGE - address % PAGE) as usize;
        let instruction = [MAX_LENGTH, in_page.min(MAX_LENGTH)]
            .into_iter()
            .find_map(|length| {
                self.guest
                    .read_linear(address, length)
                    .map(Instruction::classify)
            });
        Some(instruction.map_or(Started::Other, Started::from))
    }

    /// Whether the exception is a page fault on the code at `address`, which thus never started.
    /// A plugin is not told the vector, so this goes by CR2.
    fn is_fetch_fault(&mut self, address: u64) -> bool {
        let cr2 = self.guest.get(Cr2);
        let changed = std::mem::replace(&mut self.last_cr2, cr2) != cr2;
        let spills = cr2.is_multiple_of(PAGE) && cr2.wrapping_sub(address) < MAX_LENGTH as u64;
        (cr2 == address || spills) && (changed || self.guest.read_linear(cr2, 1).is_none())
    }
}
