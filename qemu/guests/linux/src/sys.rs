//! The few Linux system calls that the program needs, at both widths.

use core::arch::{asm, global_asm};
use core::fmt;

/// A system call's number on x86_64 and on i386.
const fn number(x86_64: usize, i386: usize) -> usize {
    if cfg!(target_arch = "x86_64") {
        x86_64
    } else {
        i386
    }
}

pub const READ: usize = number(0, 3);
const WRITE: usize = number(1, 4);
pub const CLOSE: usize = number(3, 6);
const MMAP: usize = number(9, 90);
pub const IOCTL: usize = number(16, 54);
pub const GETPID: usize = number(39, 20);
pub const FORK: usize = number(57, 2);
const EXIT: usize = number(60, 1);
pub const SET_AFFINITY: usize = number(203, 241);
pub const PERF_EVENT_OPEN: usize = number(298, 336);

// Flags of `mmap`.
const SHARED: usize = 1;
const PRIVATE: usize = 2;
const ANONYMOUS: usize = 0x20;

// Passes `argc` and `argv[1]` to `main`.
#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start: mov rdi, [rsp]", "mov rsi, [rsp + 16]", "call {}", sym crate::main);
#[cfg(target_arch = "x86")]
global_asm!(".globl _start", "_start: push [esp + 8]", "push [esp + 4]", "call {}", sym crate::main);

/// Makes a system call, and panics if it fails.
///
/// # Safety
///
/// Any pointer among the arguments must suit the call.
#[track_caller]
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> usize {
    let at = |index| arguments.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: this is the kernel's calling convention; the caller vouches for the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall", inlateout("rax") number => result, in("rdi") at(0), in("rsi") at(1),
            in("rdx") at(2), in("r10") at(3), in("r8") at(4), in("r9") at(5),
            lateout("rcx") _, lateout("r11") _,
        );
        // The compiler reserves ESI, which takes the fourth argument. No call here has a fifth.
        #[cfg(target_arch = "x86")]
        asm!(
            "push esi", "mov esi, edi", "xor edi, edi", "int 0x80", "pop esi",
            inlateout("eax") number => result, in("ebx") at(0), in("ecx") at(1), in("edx") at(2),
            inout("edi") at(3) => _,
        );
    }
    let error = result.wrapping_neg();
    assert!(!(1..4096).contains(&error), "call {number}: errno {error}");
    result
}

/// Maps `length` writable bytes of `file`, or of fresh memory.
pub fn map(length: usize, file: Option<usize>) -> *mut u8 {
    map_with(length, file.map_or(PRIVATE | ANONYMOUS, |_| SHARED), file)
}

/// Maps `length` bytes of fresh memory, which a child will share.
pub fn map_shared(length: usize) -> *mut u8 {
    map_with(length, SHARED | ANONYMOUS, None)
}

fn map_with(length: usize, flags: usize, file: Option<usize>) -> *mut u8 {
    const READ_WRITE: usize = 3;
    let arguments = [0, length, READ_WRITE, flags, file.unwrap_or(usize::MAX), 0];
    // SAFETY: the kernel chooses the address. On i386 it reads the six arguments from memory.
    let address = unsafe {
        match cfg!(target_arch = "x86") {
            true => call(MMAP, [arguments.as_ptr() as usize]),
            false => call(MMAP, arguments),
        }
    };
    address as *mut u8
}

pub fn exit(status: usize) -> ! {
    // SAFETY: the call takes no pointer.
    unsafe { call(EXIT, [status]) };
    unreachable!()
}

pub struct Stdout;

impl fmt::Write for Stdout {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the pointer and length are those of `text`.
        unsafe { call(WRITE, [1, text.as_ptr() as usize, text.len()]) };
        Ok(())
    }
}
