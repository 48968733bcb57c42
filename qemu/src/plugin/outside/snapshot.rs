//! Copies a CPU's registers and memory for the tool.
//!
//! Only the tool knows what memory a call chain needs. So a CPU that is somewhere new waits, and
//! lets the tool read. If that says that the same memory will do again, the CPU just copies it the next time.

use std::collections::HashMap;

use super::super::cpu::Cpu;
use super::super::guest::{INTERRUPT_FLAG, PAGE, Register::*, VM86_FLAG};
use super::tool;
use crate::link::{Message, Needs, Piece, Snapshot};

/// The tool checks aligned pieces of code of this size.
const CODE: u64 = 64;
const MOST_PLACES: usize = 1 << 14;
/// The number of SP among the general registers.
const SP: usize = 4;

/// The places at which a CPU need not wait, each with what it must copy there.
pub type Familiar = HashMap<[u64; 3], Needs>;

/// The address space, the instruction and the stack pointer. With no stack, the page of code will do.
fn key(at: &Snapshot) -> [u64; 3] {
    match at.general.get(SP) {
        Some(&sp) => [at.cr3, at.ip, sp],
        None => [at.cr3, at.ip / PAGE, at.ring.into()],
    }
}

impl Cpu {
    /// The linear address of the instruction in the running block that is `offset` bytes into its
    /// page. Within a block the instruction pointer lags, and blocks are shared between mappings.
    pub(super) fn locate(&mut self, offset: u64) -> u64 {
        let lagging = self.linear_ip();
        lagging.wrapping_add(offset.wrapping_sub(lagging) % PAGE)
    }

    pub(super) fn linear_ip(&mut self) -> u64 {
        match self.is_real_or_vm86() {
            true => self.guest.get(Ip) + (self.guest.get(Cs) << 4),
            false => self.guest.get(Ip),
        }
    }

    fn is_real_or_vm86(&mut self) -> bool {
        const PROTECTED_MODE: u64 = 1;
        self.guest.get(Cr0) & PROTECTED_MODE == 0 || self.guest.get(Flags) & VM86_FLAG != 0
    }

    /// The registers before the instruction at `ip`. The general ones serve to find callers.
    pub(super) fn snapshot(&mut self, ip: u64, has_callers: bool) -> Snapshot {
        const PAGING: u64 = 1 << 31;
        const LONG_MODE_ACTIVE: u64 = 1 << 10;
        let [flags, cs, cr0, cr3, efer] = [Flags, Cs, Cr0, Cr3, Efer].map(|it| self.guest.get(it));
        let (bits, ring) = match self.is_real_or_vm86() {
            true => (16, if flags & VM86_FLAG == 0 { 0 } else { 3 }),
            false if efer & LONG_MODE_ACTIVE == 0 => (32, cs as u8 & 3),
            false => (64, cs as u8 & 3),
        };
        Snapshot {
            cpu: self.index as u16,
            nanoseconds: tool::nanoseconds(),
            retired: self.retired(),
            bits,
            ring,
            interrupts_off: flags & INTERRUPT_FLAG == 0,
            cr3: if cr0 & PAGING == 0 { 0 } else { cr3 },
            ip,
            general: match bits {
                32 if has_callers => self.guest.general(8),
                64 if has_callers => self.guest.general(16),
                _ => Vec::new(),
            },
            memory: Vec::new(),
            waits: false,
        }
    }

    /// Adds memory to `at`, with the code as far as `ahead` bytes on, and sends the message that it
    /// goes into.
    pub(super) fn tell(
        &mut self,
        mut at: Snapshot,
        ahead: u64,
        message: impl FnOnce(Snapshot) -> Message,
    ) {
        let key = key(&at);
        let known = self.watch().familiar.get(&key).cloned();
        let (waits, needs) = (known.is_none(), known.unwrap_or_default());
        at.waits = waits;
        let (code, length) = (at.ip / CODE * CODE, at.ip % CODE + ahead + 1);
        self.copy(&mut at, code, length.next_multiple_of(CODE));
        if let Some(&sp) = at.general.get(SP) {
            // Page by page, since one may be unmapped. The last serves other chains that lead here too.
            let mut copied = 0;
            while copied < u64::from(needs.stack).max(1) {
                let address = sp.wrapping_add(copied);
                let length = PAGE - address % PAGE;
                self.copy(&mut at, address, length);
                copied += length;
            }
        }
        for span in needs.others {
            self.copy(&mut at, span.address, span.length.into());
        }
        let mut tool = tool::lock();
        tool.send(&message(at));
        if waits && let Some(needs) = tool.wait(&mut self.guest).needs {
            let familiar = &mut self.watch().familiar;
            if familiar.len() == MOST_PLACES {
                familiar.clear();
            }
            familiar.insert(key, needs);
        }
    }

    fn copy(&mut self, at: &mut Snapshot, address: u64, length: u64) {
        let bytes = self.guest.read_linear(address, length as usize);
        at.memory.extend(bytes.map(|bytes| Piece {
            address,
            bytes: bytes.into(),
        }));
    }
}
