//! The registers and memory of the virtual CPU whose callback is running.

use std::ffi::CStr;
use std::slice;

use super::qemu::*;
pub use crate::link::PAGE;

#[derive(Clone, Copy)]
pub enum Register {
    Ax,
    Bx,
    Cx,
    Dx,
    Sp,
    Ip,
    Flags,
    Cs,
    Ss,
    Cr0,
    Cr2,
    Cr3,
    Cr4,
    Efer,
}

/// The names of each [`Register`] in `qemu-system-x86_64` and `qemu-system-i386`.
const NAMES: [[&CStr; 2]; 14] = [
    [c"rax", c"eax"],
    [c"rbx", c"ebx"],
    [c"rcx", c"ecx"],
    [c"rdx", c"edx"],
    [c"rsp", c"esp"],
    [c"rip", c"eip"],
    [c"eflags"; 2],
    [c"cs"; 2],
    [c"ss"; 2],
    [c"cr0"; 2],
    [c"cr2"; 2],
    [c"cr3"; 2],
    [c"cr4"; 2],
    [c"efer"; 2],
];

/// The general registers, in the order of their numbers and without the letter for their size.
const GENERAL: [&str; 16] = [
    "ax", "cx", "dx", "bx", "sp", "bp", "si", "di", "8", "9", "10", "11", "12", "13", "14", "15",
];

pub const TRAP_FLAG: u64 = 1 << 8;
pub const INTERRUPT_FLAG: u64 = 1 << 9;
pub const RESUME_FLAG: u64 = 1 << 16;
pub const VM86_FLAG: u64 = 1 << 17;

/// The address of the instruction that is `offset` bytes into its page, in the block that holds
/// `earlier`. QEMU shares blocks between the mappings of a page, so it knows only the offset.
pub fn locate(earlier: u64, offset: u64) -> u64 {
    earlier.wrapping_add(offset.wrapping_sub(earlier) % PAGE)
}

pub struct Guest {
    handles: [usize; NAMES.len()],
    /// Those of [`GENERAL`] that the CPU has.
    general: Vec<usize>,
    /// A `GByteArray` that is never freed.
    buffer: *mut Array<u8>,
}

impl Guest {
    /// # Safety
    ///
    /// The value must be made and used only within callbacks of one virtual CPU.
    pub unsafe fn new() -> Self {
        // SAFETY: a CPU is current, and QEMU returns an array of descriptors with static names,
        // which is not used after it is released.
        let (handles, general) = unsafe {
            let array = qemu_plugin_get_registers();
            let all = slice::from_raw_parts((*array).data, (*array).len as usize);
            let handles = NAMES.map(|names| {
                let found = all.iter().find(|r| names.contains(&CStr::from_ptr(r.name)));
                found.expect("an x86 CPU has this register").handle
            });
            let general = GENERAL.iter().map_while(|name| {
                let is_it = |bytes: &[u8]| matches!(bytes, [b'r' | b'e', rest @ ..] if rest == name.as_bytes());
                all.iter().find(|r| is_it(CStr::from_ptr(r.name).to_bytes()))
            });
            let general = general.map(|register| register.handle).collect();
            g_array_unref(array);
            (handles, general)
        };
        Self {
            handles,
            general,
            buffer: g_byte_array_new(),
        }
    }

    fn fill(&mut self, bytes: &[u8]) {
        // SAFETY: the buffer is live, and has just been given room for `bytes`.
        unsafe {
            g_byte_array_set_size(self.buffer, bytes.len() as u32);
            if !bytes.is_empty() {
                (*self.buffer).data.copy_from(bytes.as_ptr(), bytes.len());
            }
        }
    }

    /// The bytes that the last successful read left.
    fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer is live and, after a read, allocated; changing it needs `&mut self`.
        unsafe { slice::from_raw_parts((*self.buffer).data, (*self.buffer).len as usize) }
    }

    fn number(&self) -> u64 {
        let bytes = self.bytes().iter().rev();
        bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Reads a register. Of the flags, the arithmetic ones are not valid.
    pub fn get(&mut self, register: Register) -> u64 {
        self.read(self.handles[register as usize])
    }

    /// The first `count` general registers.
    pub fn general(&mut self, count: usize) -> Vec<u64> {
        let indexes = 0..count.min(self.general.len());
        indexes
            .map(|index| self.read(self.general[index]))
            .collect()
    }

    fn read(&mut self, handle: usize) -> u64 {
        self.fill(&[]);
        // SAFETY: the handle belongs to the current CPU, and the buffer is live.
        let read = unsafe { qemu_plugin_read_register(handle, self.buffer) };
        assert!(read, "this callback may not read registers");
        self.number()
    }

    pub fn get32(&mut self, register: Register) -> u32 {
        self.get(register) as u32
    }

    pub fn set(&mut self, register: Register, value: u64) {
        self.write(self.handles[register as usize], value);
    }

    /// Sets the general register with this number.
    pub fn set_general(&mut self, number: u8, value: u64) {
        self.write(self.general[usize::from(number)], value);
    }

    fn write(&mut self, handle: usize, value: u64) {
        self.fill(&value.to_le_bytes());
        // SAFETY: the handle belongs to the current CPU, and the buffer holds its widest register.
        let written = unsafe { qemu_plugin_write_register(handle, self.buffer) };
        assert!(written, "this callback may not write registers");
    }

    /// The operand of WRMSR.
    pub fn get_edx_eax(&mut self) -> u64 {
        u64::from(self.get32(Register::Dx)) << 32 | u64::from(self.get32(Register::Ax))
    }

    /// Sets the result of RDMSR or RDPMC.
    pub fn set_edx_eax(&mut self, value: u64) {
        self.set(Register::Ax, value & 0xFFFF_FFFF);
        self.set(Register::Dx, value >> 32);
    }

    /// Reads memory at a linear address, if it is mapped.
    pub fn read_linear(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        // SAFETY: a CPU is current, and QEMU sizes the live buffer itself.
        let read = unsafe { qemu_plugin_read_memory_vaddr(address, self.buffer, length) };
        read.then(|| self.bytes())
    }

    /// The same for a number of up to eight bytes.
    pub fn read_number(&mut self, address: u64, length: usize) -> Option<u64> {
        self.read_linear(address, length)?;
        Some(self.number())
    }

    /// Writes memory at a linear address, whatever its protection. Returns whether it is mapped.
    pub fn write_linear(&mut self, address: u64, bytes: &[u8]) -> bool {
        self.fill(bytes);
        // SAFETY: a CPU is current, and the buffer is live.
        unsafe { qemu_plugin_write_memory_vaddr(address, self.buffer) }
    }

    /// The physical address of a linear one, or that itself if it is not mapped.
    pub fn physical(&mut self, address: u64) -> u64 {
        let mut physical = address;
        // SAFETY: a CPU is current.
        unsafe { qemu_plugin_translate_vaddr(address, &mut physical) };
        physical
    }

    /// Has QEMU translate the code at a linear address again, by writing its byte back unchanged.
    /// Returns whether that worked.
    pub fn drop_translations(&mut self, address: u64) -> bool {
        // SAFETY: a CPU is current, and the live buffer holds the byte that was just read.
        self.read_linear(address, 1).is_some()
            && unsafe { qemu_plugin_write_memory_vaddr(address, self.buffer) }
    }

    /// Reads a device's register, if something answers at that address.
    pub fn read_physical(&mut self, address: u64) -> Option<u32> {
        // SAFETY: a CPU is current, and QEMU sizes the live buffer itself.
        let status = unsafe { qemu_plugin_read_memory_hwaddr(address, self.buffer, 4) };
        (status == 0).then(|| self.number() as u32)
    }

    pub fn write_physical(&mut self, address: u64, value: u32) {
        self.fill(&value.to_le_bytes());
        // SAFETY: a CPU is current, and the buffer is live.
        unsafe { qemu_plugin_write_memory_hwaddr(address, self.buffer) };
    }
}
