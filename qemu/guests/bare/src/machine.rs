//! Start-up, descriptor tables, MSRs, the local APIC and the debug console.

use core::arch::{asm, global_asm};
use core::ffi::{CStr, c_char};
use core::fmt;

pub const APIC: usize = 0xFEE0_0000;
/// SYSENTER wants ring 0 code and data, then ring 3 code and data, from this selector on.
pub const KERNEL_CODE: u64 = 8;

global_asm!(
    ".section .multiboot, \"a\"",
    ".long 0x1BADB002, 0, -0x1BADB002",
    ".data",
    ".balign 8",
    "gdt: .quad 0, 0xCF9B000000FFFF, 0xCF93000000FFFF, 0xCFFB000000FFFF, 0xCFF3000000FFFF",
    "gdtr: .word 39",
    ".long gdt",
    "idtr: .word 511",
    ".long {idt}",
    ".bss",
    ".skip 16384",
    "stack_top:",
    ".text",
    ".globl _start",
    "_start:",
    "lgdt [gdtr]",
    "lidt [idtr]",
    "mov ax, 16",
    "mov ss, ax",
    "lea esp, [stack_top]",
    "push 8",
    "lea eax, [2f]",
    "push eax",
    "retf",
    // Silence both 8259s.
    "2: mov al, 0xFF",
    "out 0x21, al",
    "out 0xA1, al",
    "push ebx",
    "call {main}",
    idt = sym IDT,
    main = sym crate::main,
);

static mut IDT: [u64; 64] = [0; 64];

/// The start of what a Multiboot loader passes.
#[repr(C)]
pub struct BootInformation {
    _before: [u32; 4],
    command_line: *const c_char,
}

impl BootInformation {
    pub fn ends_with(&self, word: &str) -> bool {
        // SAFETY: QEMU always passes a command line, which is a C string.
        let line = unsafe { CStr::from_ptr(self.command_line) };
        line.to_bytes().ends_with(word.as_bytes())
    }
}

/// Routes `vector` to `handler`, which must end in IRET.
pub fn set_gate(vector: usize, handler: unsafe extern "C" fn()) {
    const INTERRUPT_GATE: u64 = 0x8E << 40;
    let address = handler as usize as u64;
    // SAFETY: there is one CPU, and nothing else refers to the table.
    unsafe {
        IDT[vector] = address & 0xFFFF | KERNEL_CODE << 16 | INTERRUPT_GATE | address >> 16 << 48
    };
}

pub fn rdmsr(msr: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: reading an MSR changes nothing.
    unsafe { asm!("rdmsr", in("ecx") msr, out("eax") low, out("edx") high) };
    u64::from(high) << 32 | u64::from(low)
}

pub fn wrmsr(msr: u32, value: u64) {
    // SAFETY: this kernel writes only MSRs of the PMU, the APIC and SYSENTER, which own no memory.
    unsafe { asm!("wrmsr", in("ecx") msr, in("eax") value as u32, in("edx") (value >> 32) as u32) };
}

pub fn write_apic(offset: usize, value: u32) {
    // SAFETY: paging is off, and the local APIC is at its usual address.
    unsafe { ((APIC + offset) as *mut u32).write_volatile(value) };
}

fn out(port: u16, byte: u8) {
    // SAFETY: only QEMU's debug ports are written.
    unsafe { asm!("out dx, al", in("dx") port, in("al") byte) };
}

/// Ends QEMU with status `2 * code + 1`.
pub fn exit(code: u8) -> ! {
    loop {
        out(0xF4, code);
    }
}

pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| out(0xE9, byte));
        Ok(())
    }
}
