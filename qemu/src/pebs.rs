//! Intel's precise event-based sampling: the records that counters write to the debug store.
//!
//! Every model that has it announces DTES64, so the 64-bit layouts hold in 32-bit kernels too.

use crate::models::Family;
use crate::pmu::Assist;
use crate::{Access, Cause, Fault, Level, Memory, Operation, Pmu};

// The fields of the management area.
const INDEX: u64 = 0x28;
const MAXIMUM: u64 = 0x30;
const THRESHOLD: u64 = 0x38;
const RESET_VALUES: u64 = 0x40;

/// The bit of the global status that says that the index has reached the threshold.
const BUFFER_OVERFLOW: u64 = 1 << 62;
/// The numbers of the general registers, in a record's order.
const REGISTERS: [usize; 16] = [0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

fn unmapped(address: u64) -> Fault {
    Fault {
        access: Access::DebugStore(address),
        cause: Cause::Unmapped,
    }
}

impl Pmu {
    /// The bits of the counters that owe a record.
    pub(crate) fn triggered_counters(&self) -> u64 {
        let counters = self.counters.iter();
        let triggered = counters.filter(|it| matches!(it.assist, Assist::Triggered { .. }));
        triggered.fold(0, |all, counter| all | counter.global_bit)
    }

    /// Has those of the `counters` that owe a record wait for their next event instead.
    pub(crate) fn cancel_records(&mut self, counters: u64) {
        let cancelled = self.triggered_counters() & counters;
        for counter in &mut self.counters {
            if counter.global_bit & cancelled != 0 {
                counter.assist = Assist::Armed;
            }
        }
    }

    /// Writes the records that counters owe, as caused by `op`.
    pub(crate) fn write_records(
        &mut self,
        op: &Operation,
        memory: &mut dyn Memory,
    ) -> Result<(), Fault> {
        // A string instruction can cause the events of several periods.
        while let triggered @ 1.. = self.triggered_counters() {
            let appended = self.append(&self.record(op, triggered), memory);
            for index in (0..self.counters.len()).filter(|index| triggered >> index & 1 != 0) {
                // A counter whose record found no room tries again at its next event.
                let assist = std::mem::replace(&mut self.counters[index].assist, Assist::Armed);
                if let (Ok(true), Assist::Triggered { surplus }) = (appended, assist) {
                    let reset = self.read_area(RESET_VALUES + 8 * index as u64, memory)?;
                    self.load(index, reset);
                    self.global_status &= !(1 << index);
                    let overflows = self.advance(index, surplus.into());
                    self.request_interrupt(overflows);
                }
            }
            appended?;
        }
        Ok(())
    }

    fn read_area(&self, field: u64, memory: &mut dyn Memory) -> Result<u64, Fault> {
        let address = self.debug_store.wrapping_add(field);
        memory.read(address).ok_or(unmapped(address))
    }

    /// Adds `record` to the buffer. Returns whether there was room.
    fn append(&mut self, record: &[u64], memory: &mut dyn Memory) -> Result<bool, Fault> {
        let bytes = Vec::from_iter(record.iter().flat_map(|word| word.to_le_bytes()));
        let index = self.read_area(INDEX, memory)?;
        let maximum = self.read_area(MAXIMUM, memory)?;
        let end = index.checked_add(bytes.len() as u64);
        let Some(end) = end.filter(|&end| end <= maximum) else {
            return Ok(false);
        };
        memory.write(index, &bytes).ok_or(unmapped(index))?;
        let field = self.debug_store.wrapping_add(INDEX);
        let advanced = memory.write(field, &end.to_le_bytes());
        advanced.ok_or(unmapped(field))?;
        if end >= self.read_area(THRESHOLD, memory)? {
            self.global_status |= BUFFER_OVERFLOW;
            self.request_interrupt(1);
        }
        Ok(true)
    }

    /// A record in format 0, or on Nehalem in format 1. It shows the state after `op`.
    fn record(&self, op: &Operation, triggered: u64) -> Vec<u64> {
        let mut record = vec![op.flags, op.next];
        record.extend(REGISTERS.map(|number| op.registers[number]));
        if self.model.family == Family::Nehalem {
            record.push(self.global_status | triggered);
            let load = op.load.filter(|_| self.latency_counters() & triggered != 0);
            record.extend(load.map_or([0; 3], |load| {
                let level = match load.served.level {
                    Level::L1 => 0x1,
                    Level::L2 => 0x3,
                    Level::OtherCore => 0x6,
                    Level::Memory => 0xC,
                };
                let flags = u64::from(load.served.missed_tlb) << 4 | u64::from(load.is_locked) << 5;
                let latency = load.served.level.latency().into();
                [load.address, level | flags, latency]
            }));
        }
        record
    }
}
