//! Exceptions, interrupts and system calls. NMIs go straight to the profiler.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use barepmc_demo_user::{Call, SYSTEM_CALL_VECTOR, retire};

use crate::arch::{self, TrapFrame};
use crate::{apic, scheduler};

pub(crate) mod vector {
    pub const PAGE_FAULT: u8 = 14;
    pub const TICK: u8 = 32;
    pub const WAKE: u8 = 33;
    pub const COUNTED: u8 = 34;
    /// The P6 fixes its low four bits at 1.
    pub const SPURIOUS: u8 = 63;
}

/// How many interrupts have come on [`vector::COUNTED`].
pub(crate) static COUNTED: AtomicUsize = AtomicUsize::new(0);

pub(crate) extern "C" fn handle(frame: &TrapFrame) {
    if frame.is_from_ring_3() {
        scheduler::set_user_frame(Some(frame));
    }
    match frame.vector as u8 {
        vector::TICK => {
            apic::end_of_interrupt();
            scheduler::preempt();
        }
        vector::WAKE => apic::end_of_interrupt(),
        vector::COUNTED => {
            apic::end_of_interrupt();
            COUNTED.fetch_add(1, Relaxed);
        }
        vector::SPURIOUS => {}
        SYSTEM_CALL_VECTOR => system_call(frame.ax, frame.cx),
        vector::PAGE_FAULT => {
            // SAFETY: this runs in ring 0.
            let address = unsafe { x86::controlregs::cr2() };
            panic!(
                "page fault on {address:#x} at {:#x}, error {:#x}",
                frame.ip, frame.error
            );
        }
        vector => panic!(
            "exception {vector} at {:#x}, error {:#x}",
            frame.ip, frame.error
        ),
    }
    if frame.is_from_ring_3() {
        scheduler::set_user_frame(None);
    }
}

fn system_call(number: usize, argument: usize) {
    match Call::from_number(number).expect("no such system call") {
        Call::Exit => {
            assert!(argument == 0, "a task failed with status {argument}");
            scheduler::leave(scheduler::Reason::Exit);
        }
        Call::Work => {
            arch::enable_interrupts();
            kernel_work(argument.max(10));
            arch::disable_interrupts();
        }
        Call::Spawn => scheduler::leave(scheduler::Reason::Spawn),
        Call::Park => scheduler::leave(scheduler::Reason::Park),
        Call::Yield => scheduler::leave(scheduler::Reason::Yield),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
fn kernel_work(instructions: usize) {
    retire!(instructions);
}
