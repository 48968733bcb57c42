//! What a block needs, beyond its counting, for a measurement from outside.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::super::callbacks::{callbacks, jump};
use super::super::clock::{ALARM, Clock, Word};
use super::super::cpu::Cpu;
use super::super::guest::{PAGE, RESUME_FLAG, Register::Flags};
use super::super::probes::Probes;
use super::super::qemu::*;
use super::super::shared_thread::true_index;
use super::super::site::Site;
use super::super::tagged::Tagged;
use super::calls;
use super::exact::Counted;
use super::tool::plan;
use super::watch::Shape;
use crate::Event;
use crate::link::{Counter, DataAccess, LEVELS};
use crate::machine::instruction::{Branch, Instruction, MAX_LENGTH};
use crate::machine::operand::Use;

/// The size of an exception's error code, at most.
const ERROR_CODE: u64 = 8;

callbacks! {
    fn reach_alarm(cpu, shape: UserData) {
        let shape: &Shape = borrow(shape);
        let is_near = Clock::with(cpu.index, |clock| clock.rings_within(shape.offsets.len() as u64));
        let restart = is_near.then(|| cpu.attend(0)).flatten();
        if is_near && restart.is_none() {
            cpu.look_ahead(shape);
        }
        restart
    } => jump
    fn after_cli(cpu, shape: UserData) { cpu.look_ahead(borrow(shape)) }
    fn load(cpu, info: u32, address: u64, offset: UserData) { access(cpu, Event::Loads, info, address, offset) }
    fn store(cpu, info: u32, address: u64, offset: UserData) { access(cpu, Event::Stores, info, address, offset) }
    fn load_in_detail(cpu, info: MemoryInfo, address: u64, site: UserData) {
        access_in_detail(cpu, Event::Loads, info, address, Tagged(site as u64))
    }
    fn store_in_detail(cpu, info: MemoryInfo, address: u64, site: UserData) {
        access_in_detail(cpu, Event::Stores, info, address, Tagged(site as u64))
    }
    fn start_branch(cpu, offset: UserData) { cpu.start_branch(offset as u64) }
    fn before_branch(cpu, offset: UserData) {
        if Clock::with(cpu.index, Clock::is_ringing) {
            cpu.note_branch(offset as u64);
        }
    }
    fn halt(cpu, site: UserData) {
        let site = Tagged(site as u64);
        cpu.halt(site.address(), site.tag() as u16)
    }
    fn write_fixed_port(cpu, port: UserData) { cpu.write_port(Some(port as u64)) }
    fn write_port_in_dx(cpu, _: UserData) { cpu.write_port(None) }

    fn enter_function(cpu, offset: UserData) { cpu.enter_function(offset as u64) }
    fn before_return(cpu, slack: UserData) { cpu.before_return(slack as u64) }

    fn introduce(cpu, block: UserData) { cpu.introduce(borrow(block)) }
    fn count_run(cpu, run: UserData) {
        let run = Tagged(run as u64);
        borrow::<Counted>(run.address() as UserData).add(run.tag() as usize, cpu.index)
    }
    fn count_repeat(cpu, block: UserData) {
        if cpu.guest.get(Flags) & RESUME_FLAG == 0 {
            borrow::<Counted>(block).add(0, cpu.index);
        }
    }
}

#[inline]
fn access(cpu: &mut Cpu, kind: Event, info: MemoryInfo, address: u64, offset: UserData) {
    cpu.access_memory(kind, info, address);
    if cpu.tally.take_reached() {
        cpu.sample_access(offset as u64, None);
    }
}

/// `site` is the instruction's offset in its page, tagged with its [`Use`].
#[inline]
fn access_in_detail(cpu: &mut Cpu, kind: Event, info: MemoryInfo, address: u64, site: Tagged) {
    let Some(served) = cpu.access_memory(kind, info, address) else {
        return;
    };
    let (is_load, ring) = (kind == Event::Loads, cpu.ring);
    let is_due = is_load && cpu.watch().count_slow_load(served.level.latency(), ring);
    if cpu.tally.take_reached() || is_due {
        let usage = Use::ALL[site.tag() as usize];
        let access = DataAccess {
            address,
            level: LEVELS.iter().take_while(|&&it| it != served.level).count() as u8,
            is_load: is_load || usage != Use::Reads,
            is_store: !is_load || usage != Use::Reads,
            is_locked: usage == Use::ModifiesAtomically,
            missed_tlb: served.missed_tlb,
        };
        cpu.sample_access(site.address(), Some(access));
    }
}

fn use_of(site: &Site) -> Use {
    let mut bytes = [0; MAX_LENGTH];
    // SAFETY: QEMU copies no more than the length given.
    let length = unsafe { qemu_plugin_insn_data(site.insn, bytes.as_mut_ptr(), bytes.len()) };
    Use::of(&bytes[..length])
}

fn lend<T>(value: &'static T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

fn borrow<T>(data: UserData) -> &'static T {
    // SAFETY: each callback above is registered only with what `lend` made of the type that it borrows.
    unsafe { &*std::ptr::with_exposed_provenance(data) }
}

/// The shape of `sites`. Equal ones are one, so that memory follows the amount of code.
fn shape_of(sites: &[Site], starts_block: bool) -> &'static Shape {
    static SHAPES: Mutex<BTreeSet<&'static Shape>> = Mutex::new(BTreeSet::new());
    let first = &sites[0];
    let offset = |site: &Site| site.address.wrapping_sub(first.address) as u16;
    let shape = Shape {
        first: first.address % PAGE,
        offsets: sites.iter().map(offset).collect(),
        may_resume: starts_block && first.instruction == Instruction::Repeated,
    };
    let mut shapes = SHAPES.lock().unwrap();
    shapes.get(&shape).copied().unwrap_or_else(|| {
        let shape = Box::leak(Box::new(shape));
        shapes.insert(shape);
        shape
    })
}

/// Instruments one block.
pub struct Additions<'a> {
    sites: &'a [Site<'a>],
    /// The block's words, if every instruction is counted by its address.
    counted: Option<&'static Counted>,
    /// The runs of instructions so far.
    runs: usize,
}

impl<'a> Additions<'a> {
    pub fn new(sites: &'a [Site<'a>]) -> Self {
        let counted = plan().is_exact.then(|| {
            let runs = sites.split_inclusive(Site::may_be_left).map(<[_]>::len);
            let place = qemu_plugin_insn_haddr(sites[0].insn);
            Counted::of(place, shape_of(sites, true), runs.collect())
        });
        Self {
            sites,
            counted,
            runs: 0,
        }
    }

    /// Whether the CPU's clock must run. Turns are measured by it.
    pub fn needs_clock(&self) -> bool {
        self.counted.is_none() || self.sites[0].probes.has(Probes::TURNS)
    }

    /// Whether a function may start at site `index`, so that the clock must be right there.
    pub fn may_start_function(&self, index: usize) -> bool {
        let offset = self.sites.get(index).map(|site| site.address % PAGE);
        offset.is_some_and(|offset| plan().function_offsets.contains(&(offset as u16)))
    }

    /// Adds what runs before site `index` is counted.
    pub fn before_count(&self, index: usize) {
        let site = &self.sites[index];
        let follows_cli = index > 0 && self.sites[index - 1].instruction == Instruction::Cli;
        if follows_cli && site.probes.has(Probes::INTERRUPT_FLAG) {
            let shape = shape_of(&self.sites[index..], false);
            site.call(after_cli, Registers::Read, lend(shape));
        }
        if self.may_start_function(index) {
            calls::note_translation();
            site.call(enter_function, Registers::Read, site.address % PAGE);
        }
    }

    /// Adds what runs after that.
    pub fn after_count(&mut self, index: usize) {
        let site = &self.sites[index];
        if let Some(block) = self.counted
            && (site.may_be_left() || index + 1 == self.sites.len())
        {
            if index == 0 && site.instruction == Instruction::Repeated {
                site.call(count_repeat, Registers::Read, lend(block));
            } else if site.probes.has(Probes::TURNS) {
                let run = Tagged::new(lend(block), self.runs as u64);
                site.call(count_run, Registers::Ignore, run.0);
            } else {
                site.inline(Operation::Add, block.run(self.runs), 1);
            }
            self.runs += 1;
        }
        let offset = site.address % PAGE;
        let is_sampling = plan().counters.iter().any(|counter| counter.period != 0);
        match site.instruction {
            Instruction::Halt => {
                let length = site.end.wrapping_sub(site.address);
                site.call(halt, Registers::Read, Tagged::new(offset, length).0);
            }
            Instruction::Out(Some(port)) => {
                site.call(write_fixed_port, Registers::Read, port.into());
            }
            Instruction::Out(None) => site.call(write_port_in_dx, Registers::Read, 0),
            Instruction::Branch(_) if is_sampling && site.probes.has(Probes::BRANCHES) => {
                site.call_from(Word::Ticks, ALARM, before_branch, offset);
            }
            _ => {}
        }
        if matches!(site.instruction, Instruction::Branch(_))
            && plan().counters.iter().any(|counter| counter.has_branches)
        {
            site.call(start_branch, Registers::Read, offset);
        }
        match site.instruction {
            _ if plan().functions == 0 => {}
            Instruction::Branch(Branch::Return) => {
                site.call_from(Word::InCall, 1, before_return, 0)
            }
            Instruction::Iret => site.call_from(Word::InCall, 1, before_return, ERROR_CODE),
            _ => {}
        }
        if site.may_be_left() && site.probes.has(Probes::DATA) {
            let registers = || match is_sampling {
                true => Registers::Read,
                false => Registers::Ignore,
            };
            let is_in_detail = |it: &Counter| it.has_data || it.slower_than.is_some();
            let ([load, store], data): ([MemoryCallback; 2], _) =
                match plan().counters.iter().any(is_in_detail) {
                    true => (
                        [load_in_detail, store_in_detail],
                        Tagged::new(offset, use_of(site) as u64).0,
                    ),
                    false => ([load, store], offset),
                };
            let (insn, data) = (site.insn, data as UserData);
            qemu_plugin_register_vcpu_mem_cb(insn, load, registers(), Direction::Load, data);
            qemu_plugin_register_vcpu_mem_cb(insn, store, registers(), Direction::Store, data);
        }
    }

    /// Adds what runs last before the block's first instruction.
    pub fn start(&self, block: &Block) {
        let (callback, data, condition, entry, operand): (CpuCallback, _, _, _, _) =
            match self.counted {
                Some(it) => (introduce, lend(it), Condition::Equal, it.told(), 0),
                None => {
                    let shape = lend(shape_of(self.sites, true));
                    let (ticks, near) = (Clock::entry(Word::Ticks), self.sites.len() as u64);
                    (reach_alarm, shape, Condition::AtLeast, ticks, ALARM - near)
                }
            };
        let (registers, data) = (Registers::WriteAndJump, data as UserData);
        if self.sites[0].probes.has(Probes::TURNS) {
            return qemu_plugin_register_vcpu_tb_exec_cb(block, callback, registers, data);
        }
        qemu_plugin_register_vcpu_tb_exec_cond_cb(
            block, callback, registers, condition, entry, operand, data,
        );
    }
}
