//! What ring 3 and the demo kernel share: the system calls, and a loop of known length.

#![no_std]

use core::arch::asm;

/// The interrupt vector of system calls.
pub const SYSTEM_CALL_VECTOR: u8 = 48;

/// A system call's number. It goes in `ax`, and the argument in `cx`.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// Ends the task, with failure unless the argument is 0.
    Exit,
    /// Retires this many instructions in the kernel's `kernel_work`.
    Work,
    /// Starts the child that the task was given.
    Spawn,
    /// Sleeps until the kernel resumes the task.
    Park,
    /// Gives up the CPU.
    Yield,
}

impl Call {
    /// The call with this number.
    pub fn from_number(number: usize) -> Option<Self> {
        [Self::Exit, Self::Work, Self::Spawn, Self::Park, Self::Yield]
            .into_iter()
            .find(|&call| call as usize == number)
    }

    /// Makes the call, from either ring.
    #[inline(always)]
    pub fn make(self, argument: usize) {
        // SAFETY: the kernel preserves every register and touches none of the caller's memory.
        unsafe {
            asm!("int {}", const SYSTEM_CALL_VECTOR, in("eax") self as usize, in("ecx") argument);
        }
    }
}

/// Ends the task, with failure unless `status` is 0.
pub fn exit(status: usize) -> ! {
    loop {
        Call::Exit.make(status);
    }
}

/// Retires exactly this many instructions, a positive multiple of ten, of which a tenth are
/// branches.
///
/// It is a macro so that a profile charges them to the caller, not to an inlined function.
#[macro_export]
macro_rules! retire {
    ($instructions:expr) => {{
        let turns: usize = $instructions / 10;
        // SAFETY: the loop changes only its own register and the flags.
        unsafe {
            ::core::arch::asm!(
                // Without this, functions that do only this would be merged under one name.
                concat!("/* ", module_path!(), " ", line!(), " */"),
                "2:",
                ".rept 8",
                "nop",
                ".endr",
                "dec {0}",
                "jnz 2b",
                inout(reg) turns => _,
                options(nostack),
            );
        }
    }};
}

/// Keeps the call before it from becoming a jump, which would take the caller off the stack.
#[inline(always)]
pub fn keep_frame() {
    // SAFETY: there is no instruction.
    unsafe { asm!("", options(nostack, preserves_flags)) }
}
