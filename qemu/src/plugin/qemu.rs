//! The part of QEMU's plugin interface that is used here, at version 7.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

pub const API_VERSION: c_int = 7;

pub type PluginId = u64;
/// A word that QEMU hands back to a callback. It is declared as a pointer but never followed.
pub type UserData = usize;
pub type Callback = extern "C" fn(UserData);
pub type CpuCallback = extern "C" fn(c_uint, UserData);
/// The size and kind of a load or a store.
pub type MemoryInfo = u32;
pub type MemoryCallback = extern "C" fn(c_uint, MemoryInfo, u64, UserData);
pub type DiscontinuityCallback = extern "C" fn(c_uint, Discontinuity, u64, u64, UserData);
pub type TranslationCallback = extern "C" fn(&Block, UserData);

/// A block under translation.
#[repr(C)]
pub struct Block([u8; 0]);
/// An instruction of a block under translation.
#[repr(C)]
pub struct Insn([u8; 0]);
/// Where a load or a store went.
#[repr(C)]
pub struct Hwaddr([u8; 0]);
/// An array with one element for each CPU, which translated code can reach without a call.
#[repr(C)]
pub struct Scoreboard([u8; 0]);

/// A `u64` in each element of a scoreboard.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry {
    pub scoreboard: &'static Scoreboard,
    pub offset: usize,
}

#[repr(C)]
pub struct Info {
    pub target_name: *const c_char,
    pub oldest_version: c_int,
    pub version: c_int,
    pub system_emulation: bool,
    pub cpus: c_int,
    pub max_cpus: c_int,
}

#[repr(C)]
pub struct RegisterDescriptor {
    pub handle: usize,
    pub name: *const c_char,
    pub feature: *const c_char,
    pub read_only: bool,
}

/// The public head of GLib's `GArray` and `GByteArray`.
#[repr(C)]
pub struct Array<T> {
    pub data: *mut T,
    pub len: c_uint,
}

/// What a load or a store moved.
#[repr(C)]
pub struct MemoryValue {
    width: c_int,
    /// A union, of which only the bytes of the access are defined.
    pub data: MaybeUninit<[u64; 2]>,
}

/// What a callback may do to the guest's registers.
#[repr(C)]
pub enum Registers {
    Ignore = 0,
    Read = 1,
    Write = 2,
    WriteAndJump = 3,
}

#[repr(C)]
pub enum Direction {
    Load = 1,
    Store = 2,
}

#[repr(C)]
pub enum Condition {
    Equal = 2,
    AtLeast = 7,
}

#[repr(C)]
pub enum Operation {
    Add = 0,
    Store = 1,
}

#[repr(C)]
pub enum Discontinuity {
    /// Any interrupt or exception has been delivered.
    Delivered = 1,
    /// An exception or a software interrupt is about to be delivered.
    Raised = 2,
}

unsafe extern "C" {
    pub safe fn qemu_plugin_reset(id: PluginId, then: Callback, data: UserData);
    pub safe fn qemu_plugin_register_atexit_cb(id: PluginId, callback: Callback, data: UserData);
    pub safe fn qemu_plugin_register_vcpu_init_cb(
        id: PluginId,
        callback: CpuCallback,
        data: UserData,
    );
    pub safe fn qemu_plugin_register_vcpu_discon_cb(
        id: PluginId,
        kind: Discontinuity,
        callback: DiscontinuityCallback,
        data: UserData,
    );
    pub safe fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: PluginId,
        callback: TranslationCallback,
        data: UserData,
    );

    pub safe fn qemu_plugin_tb_n_insns(block: &Block) -> usize;
    pub safe fn qemu_plugin_tb_vaddr(block: &Block) -> u64;
    pub safe fn qemu_plugin_tb_get_insn(block: &Block, index: usize) -> Option<&Insn>;
    pub safe fn qemu_plugin_insn_vaddr(insn: &Insn) -> u64;
    /// Where the instruction is in QEMU's own memory, or 0.
    pub safe fn qemu_plugin_insn_haddr(insn: &Insn) -> usize;
    pub fn qemu_plugin_insn_data(insn: &Insn, bytes: *mut u8, length: usize) -> usize;

    pub safe fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: &Block,
        callback: CpuCallback,
        registers: Registers,
        data: UserData,
    );
    pub safe fn qemu_plugin_register_vcpu_tb_exec_cond_cb(
        block: &Block,
        callback: CpuCallback,
        registers: Registers,
        condition: Condition,
        entry: Entry,
        operand: u64,
        data: UserData,
    );
    pub safe fn qemu_plugin_register_vcpu_insn_exec_cb(
        insn: &Insn,
        callback: CpuCallback,
        registers: Registers,
        data: UserData,
    );
    pub safe fn qemu_plugin_register_vcpu_insn_exec_cond_cb(
        insn: &Insn,
        callback: CpuCallback,
        registers: Registers,
        condition: Condition,
        entry: Entry,
        operand: u64,
        data: UserData,
    );
    pub safe fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        insn: &Insn,
        operation: Operation,
        entry: Entry,
        operand: u64,
    );
    pub safe fn qemu_plugin_register_vcpu_mem_cb(
        insn: &Insn,
        callback: MemoryCallback,
        registers: Registers,
        direction: Direction,
        data: UserData,
    );

    /// Valid only in the callback of that access.
    pub fn qemu_plugin_get_hwaddr<'a>(info: MemoryInfo, address: u64) -> Option<&'a Hwaddr>;
    pub fn qemu_plugin_hwaddr_phys_addr(place: &Hwaddr) -> u64;

    pub safe fn qemu_plugin_mem_size_shift(info: MemoryInfo) -> c_uint;
    pub safe fn qemu_plugin_mem_get_value(info: MemoryInfo) -> MemoryValue;

    pub safe fn qemu_plugin_scoreboard_new(element_size: usize) -> &'static Scoreboard;
    pub safe fn qemu_plugin_scoreboard_find(scoreboard: &Scoreboard, cpu: c_uint) -> *mut c_void;

    pub fn qemu_plugin_get_registers() -> *mut Array<RegisterDescriptor>;
    pub fn qemu_plugin_read_register(handle: usize, into: *mut Array<u8>) -> bool;
    pub fn qemu_plugin_write_register(handle: usize, from: *mut Array<u8>) -> bool;
    pub fn qemu_plugin_read_memory_vaddr(address: u64, into: *mut Array<u8>, length: usize)
    -> bool;
    pub fn qemu_plugin_write_memory_vaddr(address: u64, from: *mut Array<u8>) -> bool;
    pub fn qemu_plugin_read_memory_hwaddr(
        address: u64,
        into: *mut Array<u8>,
        length: usize,
    ) -> c_int;
    pub fn qemu_plugin_write_memory_hwaddr(address: u64, from: *mut Array<u8>) -> c_int;
    pub fn qemu_plugin_translate_vaddr(address: u64, physical: &mut u64) -> bool;
    /// Leaves by `longjmp`.
    pub fn qemu_plugin_set_pc(address: u64) -> !;

    pub safe fn g_byte_array_new() -> *mut Array<u8>;
    pub fn g_byte_array_set_size(array: *mut Array<u8>, length: c_uint) -> *mut Array<u8>;
    pub fn g_array_unref(array: *mut Array<RegisterDescriptor>);
}
