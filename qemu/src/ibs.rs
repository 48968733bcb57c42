//! AMD's instruction-based sampling of ops, as Zen 4 has it. Each instruction is one op.

use crate::random::split_mix;
use crate::{BranchKind, DataAccess, Event, Level, Operation};

/// EAX of CPUID leaf 0x8000_001B: that of Zen 4, without the two bits for fetch sampling.
pub(crate) const CAPABILITIES: u32 = 0x9FD;
/// IBS_CTL: the interrupt goes through the first entry of the extended local vector table.
pub(crate) const LVT_OFFSET_0: u64 = 1 << 8;

// IBS_OP_CTL.
const MAX_COUNT_LOW: u64 = 0xFFFF;
const L3_MISSES_ONLY: u64 = 1 << 16;
const ENABLE: u64 = 1 << 17;
const VALID: u64 = 1 << 18;
const COUNT_OPS: u64 = 1 << 19;
const MAX_COUNT_HIGH: u64 = 0x7F << 20;
const COUNT_BITS: u64 = (1 << 27) - 1;
const COUNT_SHIFT: u32 = 32;

/// The bits of the count that are random after it has rolled over.
const RANDOM_BITS: u64 = 0x7F;
/// When cycles are counted, any op of the next group that is dispatched may be tagged. Always to
/// take the first would keep step with loops, since here every op takes the same time.
const DISPATCH_GROUP: u64 = 4;
const TLB_REFILL_LATENCY: u64 = 20;

/// The registers that describe a sample.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Data {
    Rip,
    Op,
    Source,
    Cache,
    LinearAddress,
    PhysicalAddress,
    BranchTarget,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ibs {
    /// IBS_OP_CTL without its count.
    control: u64,
    count: u64,
    /// The ops that pass between the rollover and the one that is tagged.
    passed_over: u64,
    /// The last op that was counted is tagged, and has yet to be described.
    pub is_tagged: bool,
    pub requests_interrupt: bool,
    pub data: [u64; Data::BranchTarget as usize + 1],
    /// IBS_FETCH_CTL and its two addresses. Fetches are never sampled.
    pub fetch: [u64; 3],
    random: u64,
}

fn bits<const N: usize>(flags: [(u32, bool); N]) -> u64 {
    let set = flags.map(|(bit, is_set)| u64::from(is_set) << bit);
    set.iter().sum()
}

impl Ibs {
    pub fn control(&self) -> u64 {
        self.control | self.count.min(self.max_count().max(RANDOM_BITS)) << COUNT_SHIFT
    }

    pub fn set_control(&mut self, value: u64) {
        self.control = value & COUNT_BITS;
        self.count = value >> COUNT_SHIFT & COUNT_BITS;
        self.is_tagged = false;
        self.choose_op();
    }

    fn choose_op(&mut self) {
        self.passed_over = match self.control & COUNT_OPS {
            0 => split_mix(&mut self.random) % DISPATCH_GROUP,
            _ => 0,
        };
    }

    fn max_count(&self) -> u64 {
        (self.control & MAX_COUNT_LOW) << 4 | self.control & MAX_COUNT_HIGH
    }

    pub fn is_enabled(&self) -> bool {
        self.control & ENABLE != 0
    }

    /// What is being counted, and how many more of it there are up to and with the tagged op.
    pub fn until_tag(&self) -> Option<(Event, u64)> {
        if !self.is_enabled() || self.control & VALID != 0 || self.is_tagged {
            return None;
        }
        let event = match self.control & COUNT_OPS {
            0 => Event::Cycles,
            _ => Event::Instructions,
        };
        let left = (self.max_count() + self.passed_over).saturating_sub(self.count);
        (self.max_count() != 0).then_some((event, left.max(1)))
    }

    /// Counts as many of the event of [`Ibs::until_tag`] as `occurred` gives.
    pub fn advance(&mut self, occurred: impl FnOnce(Event) -> u64) {
        if let Some((event, left)) = self.until_tag() {
            let times = occurred(event);
            self.is_tagged = times >= left;
            self.count = match self.is_tagged {
                true => split_mix(&mut self.random) & RANDOM_BITS,
                false => self.count + times,
            };
        }
    }

    /// Fills the data registers from `op`, if that is the tagged one.
    pub fn describe(&mut self, op: &Operation) {
        if !std::mem::take(&mut self.is_tagged) {
            return;
        }
        // One op can load and store one address. Of two addresses, the slower is sampled.
        let access = [op.store, op.load].into_iter().flatten();
        let access = access.max_by_key(|access| access.served.level);
        if self.control & L3_MISSES_ONLY != 0
            && access.is_none_or(|access| access.served.level <= Level::L2)
        {
            return self.choose_op();
        }
        let is_it = |part: Option<DataAccess>| {
            part.is_some() && part.map(|it| it.address) == access.map(|it| it.address)
        };
        let (is_load, is_store) = (is_it(op.load), is_it(op.store));
        let loaded_from = access.filter(|_| is_load).map(|it| it.served.level);
        let cache = access.map_or(0, |access| cache_data(access, is_load, is_store));
        let source = match loaded_from {
            // The cache of a nearby core complex, with the hit state "modified".
            Some(Level::OtherCore) => 2,
            Some(Level::Memory) => 3,
            _ => 0,
        };
        let branch = op.branch.filter(|it| it.kind != BranchKind::Far);
        let branch_bits = branch.map_or(0, |branch| {
            bits([
                (34, branch.kind == BranchKind::Return),
                (35, branch.is_taken),
                (36, branch.is_mispredicted),
                (37, true),
            ])
        });
        let completion_to_retirement = 1;
        let tag_to_retirement = 1 + u64::from(loaded_from.map_or(1, Level::latency));
        self.data = [
            op.address,
            completion_to_retirement | tag_to_retirement << 16 | branch_bits,
            source,
            cache,
            access.map_or(0, |access| access.address),
            access.and_then(|access| access.physical).unwrap_or(0),
            branch.map_or(0, |_| op.next),
        ];
        self.control |= VALID;
        self.requests_interrupt = true;
    }
}

/// IBS_OP_DATA3.
fn cache_data(access: DataAccess, is_load: bool, is_store: bool) -> u64 {
    const LINE: u64 = 64;
    let (level, missed_tlb) = (access.served.level, access.served.missed_tlb);
    let size = u64::from(access.size.max(1));
    let flags = bits([
        (0, is_load),
        (1, is_store),
        (2, missed_tlb),
        (3, missed_tlb),
        (7, level > Level::L1),
        (8, access.address % LINE + size > LINE),
        (15, access.is_locked),
        (17, true),
        (18, access.physical.is_some()),
        (20, level > Level::L2),
    ]);
    let width = u64::from(size.ilog2() + 1);
    let miss_latency = u64::from(is_load && level > Level::L1) * u64::from(level.latency());
    flags | width << 22 | miss_latency << 32 | (u64::from(missed_tlb) * TLB_REFILL_LATENCY) << 48
}
