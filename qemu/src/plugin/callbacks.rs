//! The functions that translated code calls.

use super::clock::{Clock, Word};
use super::cpu::Cpu;
use super::guest::Register::Ip;
use super::qemu::{Discontinuity, UserData, qemu_plugin_set_pc};
use super::shared_thread::{self, true_index, with_turns};
use super::tagged::Tagged;
use crate::machine::turns::Turns;
use crate::{BranchKind, BranchOutcome, Event};

/// Defines callbacks that run `$body` with the calling CPU's state. A body that ends in `=> jump`
/// gives the address at which the CPU continues, if not at the instrumented instruction.
macro_rules! callbacks {
    ($(fn $name:ident($cpu:ident $(, $argument:tt: $type:ty)*) $body:block $(=> $then:ident)?)*) => {$(
        pub extern "C" fn $name(index: u32 $(, $argument: $type)*) {
            // SAFETY: QEMU calls this for that CPU, and no body calls back into the guest.
            let _result = unsafe { Cpu::with(true_index(index), |$cpu| $body) };
            $($then(_result);)?
        }
    )*};
}
pub(super) use callbacks;

callbacks! {
    fn attend(cpu, address: UserData) { cpu.attend(address as u64) } => jump
    fn enter_block(cpu, block: UserData) { cpu.enter_block(Tagged(block as u64)) } => jump
    fn before_branch(cpu, address: UserData) {
        if Clock::with(cpu.index, Clock::is_ringing) {
            cpu.before_branch(address as u64);
        }
    }
    fn load(cpu, info: u32, address: u64, _: UserData) { cpu.access_memory(Event::Loads, info, address) }
    fn store(cpu, info: u32, address: u64, _: UserData) { cpu.access_memory(Event::Stores, info, address) }

    fn step(cpu, place: UserData) {
        if Clock::with(cpu.index, Clock::is_ringing) {
            let place = Tagged(place as u64);
            cpu.step(place.address(), place.tag() != 0);
        }
    }
    fn note_load(cpu, info: u32, address: u64, is_locked: UserData) {
        cpu.note_access(Event::Loads, info, address, is_locked != 0)
    }
    fn note_store(cpu, info: u32, address: u64, is_locked: UserData) {
        cpu.note_access(Event::Stores, info, address, is_locked != 0)
    }
    fn leave_far(cpu, offset: UserData) {
        cpu.trail.take(offset as u64, BranchOutcome::taken(BranchKind::Far))
    }
    fn load_from_device(cpu, info: u32, address: u64, destination: UserData) {
        cpu.load_from_device(info, address, destination.try_into().ok())
    }
    fn store_to_device(cpu, info: u32, address: u64, _: UserData) { cpu.store_to_device(info, address) }

    fn cpuid(cpu, _: UserData) { cpu.cpuid() }
    fn rdmsr(cpu, address: UserData) { cpu.rdmsr(address as u64) }
    fn wrmsr(cpu, address: UserData) { cpu.wrmsr(address as u64) }
    fn apply_reply(cpu, _: UserData) { cpu.apply_reply() }
    fn reply_in_next_block(cpu, _: UserData) { cpu.ring_alarm() }

    fn split_block(cpu, site: UserData) { cpu.split_block(Tagged(site as u64)) } => jump
    // The instruction pointer is up to date only at the start of a block, which RDPMC ends.
    fn note_ip(cpu, _: UserData) { cpu.block_ip = cpu.guest.get(Ip) }
    fn rdpmc(cpu, block_length: UserData) {
        const LENGTH: u64 = 2;
        let next = cpu.block_ip.wrapping_add(block_length as u64);
        cpu.rdpmc(next.wrapping_sub(LENGTH)).then_some(next)
    } => jump

    fn vmrun(cpu, address: UserData) { cpu.vmrun(address as u64) }
    fn vmexit(cpu, _: UserData) { cpu.vmexit() }

    fn machine_reset(cpu, _: UserData) { cpu.machine_reset() }
    fn repeat(cpu, _: UserData) { cpu.repeat() }
    fn cli(cpu, _: UserData) { cpu.cli() }
    fn iret(cpu, _: UserData) { cpu.iret() }
    fn leave_context(cpu, _: UserData) { cpu.leave_context() }
    fn raised(cpu, _: Discontinuity, _: u64, _: u64, _: UserData) { cpu.raise_exception() }
    fn delivered(cpu, _: Discontinuity, from: u64, _: u64, _: UserData) { cpu.enter_handler(from) }

    // The rest serve CPUs that share a thread.
    fn take_turn(cpu, _: UserData) {
        (!shared_thread::take_turn(cpu.index, cpu.retired())).then(|| cpu.guest.get(Ip))
    } => jump
    fn end_turn(_cpu, _: UserData) { with_turns(Turns::end) }
    fn restart_turns(_cpu, _: UserData) { with_turns(Turns::restart) }
    fn count(cpu, instructions: UserData) {
        Clock::with(cpu.index, |clock| clock.adjust(instructions as i64))
    }
    fn note_branch(cpu, branch: UserData) {
        Clock::with(cpu.index, |clock| clock.store(Word::Branch, branch as u64))
    }
    fn note_started(cpu, started: UserData) {
        Clock::with(cpu.index, |clock| clock.store(Word::Started, started as u64))
    }
}

pub fn jump(to: Option<u64>) {
    if let Some(address) = to {
        // SAFETY: callbacks that jump are registered with `WriteAndJump`, and by now they hold no
        // borrow, lock or value with a destructor for `longjmp` to skip.
        unsafe { qemu_plugin_set_pc(address) }
    }
}
