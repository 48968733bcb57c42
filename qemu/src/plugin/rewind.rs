//! Has an overflow's interrupt arrive in the block that caused it.
//!
//! A CPU can be stopped safely only between blocks, where a branch may already have taken it to
//! another function. So the branch is undone, which changes no flags and no memory in use. It has
//! been counted, and is left out when it runs again after the handler.

use super::clock::Clock;
use super::cpu::Cpu;
use super::guest::{PAGE, Register::*};
use crate::lbr::TakenBranch;

/// Handlers that never return must not grow the list for ever.
const MAX_UNDONE: usize = 8;

/// The CPU just before a branch.
#[derive(Clone, Copy)]
struct BeforeBranch {
    /// The branch's linear address. Only its offset in the page is sure: QEMU shares translations
    /// between the mappings of a page.
    address: u64,
    /// An instruction pointer from within the branch's block.
    block_ip: u64,
    cs: u64,
    sp: u64,
    /// LOOP changes this.
    cx: u64,
}

#[derive(Default)]
pub struct Rewind {
    /// The branch that ended the last block, if the alarm was ringing by then.
    last: Option<BeforeBranch>,
    /// The instruction and stack pointers of the branches that have yet to run again, each with
    /// what the last branch records get then.
    undone: Vec<((u64, u64), Option<TakenBranch>)>,
    /// The running block is such a branch.
    pub is_replaying: bool,
}

impl Rewind {
    /// The CPU is leaving its block for something other than the next one.
    pub fn forget_block(&mut self) {
        (self.last, self.is_replaying) = (None, false);
    }
}

impl Cpu {
    /// Before the branch at `address`, while the alarm rings.
    pub fn before_branch(&mut self, address: u64) {
        let [block_ip, cs, sp, cx] = [Ip, Cs, Sp, Cx].map(|register| self.guest.get(register));
        self.rewind.last = Some(BeforeBranch {
            address,
            block_ip,
            cs,
            sp,
            cx,
        });
    }

    /// Undoes the branch, if any, that led to the block at `address`. Returns where to go on.
    pub fn undo_branch(&mut self, address: u64) -> u64 {
        let (ip, cs) = (self.guest.get(Ip), self.guest.get(Cs));
        // A system-management interrupt or an INIT comes between blocks unannounced.
        let Some(branch) = self.rewind.last.take().filter(|branch| branch.cs == cs) else {
            return ip;
        };
        let segment_base = address.wrapping_sub(ip);
        let block = branch.block_ip.wrapping_add(segment_base);
        let target = ip;
        let ip = branch.block_ip + branch.address.wrapping_sub(block) % PAGE;
        self.guest.set(Sp, branch.sp);
        self.guest.set(Cx, branch.cx);
        if self.rewind.undone.len() == MAX_UNDONE {
            self.rewind.undone.remove(0);
        }
        let record = self.untrace(ip, target);
        self.rewind.undone.push(((ip, branch.sp), record));
        ip
    }

    /// At a block that is about to run: leaves it out of the counts if it is an undone branch.
    pub fn notice_replay(&mut self) {
        if self.rewind.undone.is_empty() {
            return;
        }
        let here = (self.guest.get(Ip), self.guest.get(Sp));
        if let Some(index) = self.rewind.undone.iter().rposition(|&(at, _)| at == here) {
            if let (_, Some(record)) = self.rewind.undone.remove(index) {
                self.pmu.record_branch(record);
            }
            self.rewind.is_replaying = true;
            Clock::with(self.index, |clock| clock.adjust(-1));
        }
    }
}
