//! What the tool and the plugin say to each other when a guest is measured from outside. Not a
//! stable interface.
//!
//! There are two sockets. On one the tool sends a [`Plan`], and then [`Command`]s. On the other the
//! plugin sends [`Message`]s, and a CPU that waits gets its [`Answer`]s.

mod encoding;

pub use encoding::Encode;
use encoding::messages;

use crate::{Event, Level, Model};

/// The size of a page of the guest.
pub const PAGE: u64 = 4096;

/// Where an access can find its line.
pub const LEVELS: [Level; 4] = [Level::L1, Level::L2, Level::OtherCore, Level::Memory];

/// What `model` counts for a select value, or for the code of a fixed counter.
pub fn event(model: &Model, select: u64) -> Option<Event> {
    let fixed = model.can_count(select).then_some(Event::Cycles);
    model.event(select).or(fixed)
}

messages! {
    /// What to measure. The guest does not start without it.
    struct Plan {
        /// The events.
        counters: Vec<Counter>,
        /// Whether each instruction is counted by its address, in place of all else.
        is_exact: bool,
        /// Whether samples need their stacks.
        has_callers: bool,
        /// Whether to tell of halts.
        has_idle: bool,
        /// Where in its page each function starts whose calls are counted.
        function_offsets: Vec<u16>,
        /// How many names those functions have.
        functions: u32,
    }

    /// One event of a plan.
    struct Counter {
        /// The value of a select register that would count it.
        select: u64,
        /// Whether each CPU counts it.
        cpus: Vec<bool>,
        /// Whether ring 0 counts.
        kernel: bool,
        /// Whether rings 1 to 3 count.
        user: bool,
        /// The events for each sample, or 0 for no samples.
        period: u64,
        /// Whether the sample is a random event of its period, and not the last.
        is_random: bool,
        /// Whether a sample tells of the load or store that caused it.
        has_data: bool,
        /// Whether it has the last branches.
        has_branches: bool,
        /// Counts the loads that take more than this many cycles, in place of what `select` does.
        slower_than: Option<u16>,
    }

    /// What the tool wants of a running measurement.
    enum Command {
        /// Send the counts so far.
        0 => Read,
        /// Send the last counts.
        1 => Stop,
    }

    /// A copy of the guest's memory.
    struct Piece {
        /// Its linear address.
        address: u64,
        /// Its contents.
        bytes: Box<[u8]>,
    }

    /// A CPU, just before an instruction.
    struct Snapshot {
        /// The CPU's index.
        cpu: u16,
        /// The time since the guest started.
        nanoseconds: u64,
        /// The CPU's instructions so far.
        retired: u64,
        /// 16, 32, or 64 in long mode.
        bits: u8,
        /// The privilege level.
        ring: u8,
        /// Whether EFLAGS.IF is clear.
        interrupts_off: bool,
        /// CR3, or 0 without paging.
        cr3: u64,
        /// The instruction's linear address.
        ip: u64,
        /// The general registers, in the order of their numbers, or none.
        general: Vec<u64>,
        /// The code around the instruction, and the top of the stack.
        memory: Vec<Piece>,
        /// Whether the CPU waits for [`Answer`]s.
        waits: bool,
    }

    /// The load or store that caused a sample.
    struct DataAccess {
        /// The linear address of its first byte.
        address: u64,
        /// Where it found its line, as a position in [`LEVELS`].
        level: u8,
        /// Whether its instruction read there.
        is_load: bool,
        /// Whether it wrote there.
        is_store: bool,
        /// Whether it did both atomically.
        is_locked: bool,
        /// Whether it missed the TLB.
        missed_tlb: bool,
    }

    /// A branch that was taken.
    struct TakenBranch {
        /// Its linear address.
        from: u64,
        /// Its target's.
        to: u64,
        /// Whether the predictor was wrong.
        is_mispredicted: bool,
    }

    /// What a sample holds besides its place.
    struct Detail {
        /// Whether that place is the instruction that caused the event, and not just its block.
        is_exact: bool,
        /// The access, if the counter asks for it and one caused the event.
        access: Option<DataAccess>,
        /// The last branches, from the newest, if the counter asks for them.
        branches: Vec<TakenBranch>,
    }

    /// The calls of one function on one CPU.
    struct Calls {
        /// How many began.
        calls: u64,
        /// How many have not returned.
        open: u64,
        /// Each counter's events while any was open.
        counts: Vec<u64>,
    }

    /// What one CPU has counted.
    struct Totals {
        /// Each counter's events.
        counts: Vec<u64>,
        /// Each function's.
        functions: Vec<Calls>,
    }

    /// What the plugin tells the tool.
    enum Message {
        /// The plugin is loaded.
        0 => Hello { cpus: u16 },
        /// A sample of a counter, at the instruction that is `ahead` bytes on in the block.
        1 => Sample { at: Snapshot, counter: u8, ahead: u16, detail: Detail },
        /// The CPU halts in an instruction of this length.
        2 => Halted { at: Snapshot, length: u16 },
        /// It runs again.
        3 => Woke { cpu: u16, nanoseconds: u64 },
        /// Time has passed.
        4 => Tick { nanoseconds: u64 },
        /// The memory that was asked for, if it is mapped.
        5 => Memory { bytes: Option<Box<[u8]>> },
        /// Each CPU's counts. Nothing follows the last.
        6 => Counts { cpus: Vec<Totals>, is_last: bool },
        /// The CPU runs a block for the first time since its translation. Its instructions lie at
        /// these offsets from the physical address.
        7 => Block { at: Snapshot, block: u32, physical: u64, offsets: Vec<u16> },
        /// How often the CPU has started each instruction of a block, since the last such message.
        8 => Executed { cpu: u16, block: u32, counts: Vec<u64> },
        /// An instruction that the CPU started did not retire.
        9 => Faulted { cpu: u16, physical: u64 },
        /// The CPU waits to hear whether a function of the plan starts here.
        10 => Entry { at: Snapshot },
    }

    /// Some of the guest's memory.
    struct Span {
        /// Its linear address.
        address: u64,
        /// Its size in bytes.
        length: u32,
    }

    /// What the tool reads for a snapshot, besides its code.
    struct Needs {
        /// The bytes from the stack pointer on.
        stack: u32,
        /// The rest, such as the stack that this one was called from.
        others: Vec<Span>,
    }

    /// What the tool tells a CPU that waits.
    enum Answer {
        /// Send this memory.
        0 => Read { address: u64, length: u32 },
        /// Go on. With `needs`, the CPU need not wait the next time that it is here.
        1 => Resume { needs: Option<Needs>, function: Option<u32> },
    }
}

impl Counter {
    /// What it counts on `model`, or some of.
    pub fn event(&self, model: &Model) -> Option<Event> {
        match self.slower_than {
            Some(_) => Some(Event::Loads),
            None => event(model, self.select),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_arrives_whole_or_not_at_all() {
        let at = Snapshot {
            ip: u64::MAX - 1,
            general: vec![1, 2, 3],
            memory: vec![Piece {
                address: 0x1000,
                bytes: [0x90, 0xC3].into(),
            }],
            waits: true,
            ..Snapshot::default()
        };
        let (message, mut bytes) = (Message::Halted { at, length: 3 }, Vec::new());
        message.put(&mut bytes);
        assert_eq!(Message::get(&mut &bytes[..]).unwrap(), message);
        assert!((0..bytes.len()).all(|end| Message::get(&mut &bytes[..end]).is_err()));
    }
}
