//! Stops between two instructions for a sample of PEBS or IBS, and tells the PMU of the first.
//!
//! With [`Probes::STEPS`] the clock is right at every instruction, and each starts by testing the
//! alarm. The interrupt that follows a sample still waits for the end of the block.

use super::clock::Clock;
use super::cpu::Cpu;
use super::data::physical_address;
use super::guest::{Guest, RESUME_FLAG, Register::*, locate};
use super::probes::Probes;
use super::qemu::{MemoryInfo, qemu_plugin_mem_size_shift};
use crate::{BranchOutcome, DataAccess, Event, Memory, Operation};

const STACK_POINTER: usize = 4;

/// What is known of the running instruction. It is kept only while the alarm rings.
#[derive(Default)]
pub struct Running {
    address: u64,
    load: Option<DataAccess>,
    store: Option<DataAccess>,
    pub branch: Option<BranchOutcome>,
}

/// What an interrupt or exception has saved of the code that it left.
#[derive(Clone, Copy)]
pub struct Frame {
    pub cs: u64,
    flags: u64,
    sp: u64,
}

impl Memory for Guest {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.read_number(address, 8)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        self.write_linear(address, bytes).then_some(())
    }
}

impl Cpu {
    /// Notes after how many more of which events the CPU must stop between instructions.
    pub fn plan_stops(&mut self) {
        self.stops.clear();
        if self.owes_sample() {
            self.stops.push((Event::Instructions, 0));
        }
        self.stops.extend(self.pmu.until_records(self.ring));
        // IBS gives the address of its instruction, which must therefore be seen to start.
        let before_tag = |(event, left)| (event, left - 1);
        self.stops.extend(self.pmu.ibs.until_tag().map(before_tag));
    }

    fn owes_sample(&self) -> bool {
        self.pmu.ibs.is_tagged || self.pmu.triggered_counters() != 0
    }

    /// Before the instruction at `offset` in its page, while the alarm rings.
    pub fn step(&mut self, offset: u64, may_resume: bool) {
        let mut stops = self.stops.iter();
        if !stops.any(|&(event, left)| self.unsettled(event) >= left) {
            self.running = Running::default();
            return;
        }
        // A REP instruction that is under way has not ended.
        if may_resume && self.guest.get(Flags) & RESUME_FLAG != 0 && self.owes_sample() {
            return;
        }
        self.settle();
        let address = locate(self.guest.get(Ip), offset);
        self.take_sample(address, None);
        self.running = Running {
            address,
            ..Running::default()
        };
        self.set_alarm();
    }

    /// Passes a load or a store through the caches. Of several of one kind, the slowest is kept.
    pub fn note_access(&mut self, kind: Event, info: MemoryInfo, address: u64, is_locked: bool) {
        let Some(served) = self.access_memory(kind, info, address) else {
            return;
        };
        let kept = match kind {
            Event::Loads => &mut self.running.load,
            _ => &mut self.running.store,
        };
        if Clock::with(self.index, Clock::is_ringing)
            && kept.is_none_or(|kept| kept.served.level <= served.level)
        {
            *kept = Some(DataAccess {
                address,
                physical: physical_address(info, address),
                size: 1 << qemu_plugin_mem_size_shift(info),
                is_locked,
                served,
            });
        }
    }

    /// At the start of a block, once all is settled: takes the sample, if any, of the instruction
    /// that ended the last one. If a REP instruction may be under way, [`Cpu::step`] decides.
    pub fn sample_last_block(&mut self) {
        if self.probes.has(Probes::STEPS)
            && self.owes_sample()
            && self.guest.get(Flags) & RESUME_FLAG == 0
        {
            let next = self.guest.get(Ip);
            self.take_sample(next, None);
            self.trail.keep_last_branch();
        }
    }

    /// The same at the start of the handler of an interrupt that arrived at `address`.
    pub fn sample_interrupted(&mut self, address: u64) {
        if self.probes.has(Probes::STEPS) && self.owes_sample() {
            let frame = self.frame(address);
            self.take_sample(address, frame);
        }
    }

    /// Takes the sample, if one is owed, of the instruction that led to `next`.
    fn take_sample(&mut self, next: u64, frame: Option<Frame>) {
        if !self.owes_sample() {
            return;
        }
        let running = std::mem::take(&mut self.running);
        let mut op = Operation::new(running.address, next);
        (op.load, op.store, op.branch) = (running.load, running.store, running.branch);
        let registers = self.guest.general(op.registers.len());
        op.registers[..registers.len()].copy_from_slice(&registers);
        op.flags = self.guest.get(Flags);
        if let Some(frame) = frame {
            (op.flags, op.registers[STACK_POINTER]) = (frame.flags, frame.sp);
        }
        let before = self.pmu.overflows();
        if let Err(fault) = self.pmu.take_sample(&op, &mut self.guest) {
            self.report(fault, next);
        }
        let overflows = self.pmu.overflows() - before;
        self.update_totals(|totals| totals.overflows += overflows);
    }

    /// At the start of a handler: reads the frame of the interrupt that arrived at `address`.
    pub fn frame(&mut self, address: u64) -> Option<Frame> {
        const LONG_MODE_ACTIVE: u64 = 1 << 10;
        let is_long = self.guest.get(Efer) & LONG_MODE_ACTIVE != 0;
        let size = if is_long { 8 } else { 4 };
        let top = self.guest.get(Sp);
        let place = |index: u64| top.wrapping_add(index * size);
        let mut word = |index| self.guest.read_number(place(index), size as usize);
        // An error code may come first.
        let ip = (0..2).find(|&index| word(index) == Some(address))?;
        let (cs, flags) = (word(ip + 1)?, word(ip + 2)?);
        let sp = match is_long || cs & 3 != 0 {
            true => word(ip + 3)?,
            false => place(ip + 3),
        };
        Some(Frame { cs, flags, sp })
    }
}
