//! The last branches that a CPU took.

use std::collections::VecDeque;

use super::super::cpu::Cpu;
use super::super::guest::{PAGE, Register::Cr3};
use crate::Ring;
use crate::link::{Counter, TakenBranch};

/// As many as Nehalem keeps.
const DEPTH: usize = 16;

struct Entry {
    branch: TakenBranch,
    /// For a branch outside ring 0, the page tables that give its addresses their meaning.
    user_cr3: Option<u64>,
}

#[derive(Default)]
pub struct LastBranches {
    /// The newest first.
    entries: VecDeque<Entry>,
    /// The address of the branch that is running. Never set unless a counter wants branches.
    running: Option<u64>,
}

impl LastBranches {
    /// Those in the rings of `counter`, back to the last that another address space took.
    pub fn seen_by(&self, counter: &Counter, cr3: u64) -> Vec<TakenBranch> {
        let in_rings = |entry: &&Entry| match entry.user_cr3 {
            Some(_) => counter.user,
            None => counter.kernel,
        };
        (self.entries.iter().filter(in_rings))
            .take_while(|entry| entry.user_cr3.is_none_or(|own| own == cr3))
            .map(|entry| entry.branch.clone())
            .collect()
    }

    /// Whether the branch that has just run is to be kept if it was taken.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.running.is_some()
    }
}

impl Cpu {
    /// Before the branch at `offset` in its page.
    pub(super) fn start_branch(&mut self, offset: u64) {
        self.watch().last_branches.running = Some(self.locate(offset));
    }

    /// That branch was taken, to what QEMU reports as `destination`.
    #[cold]
    pub fn keep_branch(&mut self, destination: u64, is_mispredicted: bool) {
        // QEMU's address for a block may be that of another mapping of its page. That for an
        // interrupt is right, and the CPU is then already in the handler.
        let ip = self.linear_ip();
        let to = if (ip ^ destination).is_multiple_of(PAGE) {
            ip
        } else {
            destination
        };
        let user_cr3 = (self.ring == Ring::User).then(|| self.guest.get(Cr3));
        let last = &mut self.watch().last_branches;
        let Some(from) = last.running.take() else {
            return;
        };
        let branch = TakenBranch {
            from,
            to,
            is_mispredicted,
        };
        last.entries.truncate(DEPTH - 1);
        last.entries.push_front(Entry { branch, user_cr3 });
    }
}
