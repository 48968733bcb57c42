//! PEBS, the last branch records and IBS, against the layouts and values in the manuals.

use std::collections::BTreeMap;

use barepmc_vpmu::Ring::{Kernel, User};
use barepmc_vpmu::{
    BranchKind, BranchOutcome, Cause, DataAccess, Level, Memory, Model, Operation, Pmu,
};

const NMI: u32 = 0x400;
const AREA: u64 = 0xFFFF_8000_0000_1000;
const INDEX: u64 = AREA + 0x28;
const BUFFER: u64 = 0xFFFF_8000_0000_2000;
const IBS_OP_CTL: u32 = 0xC001_1033;

/// Words of memory. Only those that exist are mapped.
#[derive(Default)]
struct Words(BTreeMap<u64, u64>);

impl Memory for Words {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.0.get(&address).copied()
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        for (word, address) in bytes.as_chunks().0.iter().zip((address..).step_by(8)) {
            *self.0.get_mut(&address)? = u64::from_le_bytes(*word);
        }
        Some(())
    }
}

struct Machine {
    pmu: Pmu,
    memory: Words,
}

impl Machine {
    fn new(model: &str, writes: &[(u32, u64)]) -> Self {
        let mut pmu = Pmu::new(Model::named(model).unwrap());
        pmu.set_lvtpc(NMI);
        for &(msr, value) in writes {
            pmu.wrmsr(msr, value).unwrap();
        }
        let memory = Words::default();
        Self { pmu, memory }
    }

    /// Counter 0 samples every third `event` into a buffer of three records of `size` bytes, whose
    /// threshold is at two.
    fn with_pebs(model: &str, event: u64, size: u64) -> Self {
        let reset = -2_i64 as u64;
        let select = 0x43_0000 | event;
        let writes = [(0x600, AREA), (0xC1, reset), (0x3F1, 1), (0x186, select)];
        let mut machine = Self::new(model, &writes);
        let fields = [BUFFER, BUFFER, BUFFER + 3 * size, BUFFER + 2 * size, reset];
        let words = &mut machine.memory.0;
        words.extend((AREA + 0x20..).step_by(8).zip(fields));
        words.extend((BUFFER..BUFFER + 4096).step_by(8).map(|at| (at, 0)));
        machine
    }

    fn retire(&mut self, op: &Operation) {
        self.pmu.retire(op, Kernel, &mut self.memory).unwrap();
    }

    /// Retires one-byte instructions at `addresses`.
    fn run(&mut self, addresses: std::ops::Range<u64>) {
        addresses.for_each(|address| self.retire(&Operation::new(address, address + 1)));
    }

    fn msr(&self, msr: u32) -> u64 {
        self.pmu.rdmsr(msr).unwrap()
    }

    fn buffer(&self, offset: u64) -> u64 {
        self.memory.0[&(BUFFER + offset)]
    }

    fn used(&self) -> u64 {
        self.memory.0[&INDEX] - BUFFER
    }
}

fn load(address: u64, level: Level) -> Operation {
    let mut op = Operation::new(0x100, 0x103);
    op.load = Some(DataAccess::new(address, level));
    op
}

fn branch(kind: BranchKind, from: u64, to: u64, is_mispredicted: bool) -> Operation {
    let (mut op, mut outcome) = (Operation::new(from, to), BranchOutcome::taken(kind));
    outcome.is_mispredicted = is_mispredicted;
    op.branch = Some(outcome);
    op
}

#[test]
fn each_model_announces_what_it_has() {
    // DS, DTES64, IA32_PERF_CAPABILITIES, and bits 7, 11 and 12 of IA32_MISC_ENABLE.
    for (model, expected) in [
        ("core2", [1, 1, 0xC2, 0x880]),
        ("penryn", [1, 1, 0xC2, 0x880]),
        ("atom", [1, 1, 0xC1, 0x880]),
        ("pineview", [1, 1, 0xC1, 0x880]),
        ("corei7", [1, 1, 0x1C3, 0x880]),
        ("kvm-intel", [0, 0, 0x2000, 0x1880]),
    ] {
        let cpu = Machine::new(model, &[]);
        let [_, _, ecx, edx] = cpu.pmu.cpuid(1, 0, 0).map(u64::from);
        let found = [edx >> 21 & 1, ecx >> 2 & 1, cpu.msr(0x345), cpu.msr(0x1A0)];
        assert_eq!(found, expected, "{model}");
    }
    let zen = Machine::new("zen", &[]);
    assert_eq!(zen.pmu.cpuid(0x8000_001B, 0, 0)[0], 0xBFF & !0x202);
    assert_eq!(zen.msr(0xC001_103A), 0x100);
    assert_eq!(zen.pmu.extended_lvt(0), 0x1_0000);
    assert_eq!(Machine::new("k7", &[]).pmu.cpuid(0x8000_0001, 0, 0), [0; 4]);
}

#[test]
fn bad_writes_fault() {
    use Cause::*;
    for (model, msr, value, cause) in [
        ("p6", 0x3F1, 0, Absent),
        ("p6", 0x600, 0, Absent),
        ("k7", IBS_OP_CTL, 0, Absent),
        ("zen", 0x1C9, 0, Absent),
        ("zen", 0xC001_103A, 0x101, ReadOnly),
        ("kvm-intel", 0x3F1, 0, Absent),
        ("kvm-intel", 0x600, 0, Absent),
        ("kvm-intel", 0x680, 0, Absent),
        ("core2", 0x3F1, 3, ReservedBits(2)),
        ("core2", 0x44, 0, Absent),
        ("core2", 0x1C8, 0, Absent),
        ("core2", 0x1C9, 4, ReservedBits(4)),
        ("core2", 0x1D9, 5, ReservedBits(4)),
        ("atom", 0x3F1, 1 << 32, ReservedBits(1 << 32)),
        ("atom", 0x680, 0, Absent),
        ("corei7", 0x40, 0, Absent),
        ("corei7", 0x690, 0, Absent),
        ("corei7", 0x1C8, 0x200, ReservedBits(0x200)),
        ("corei7", 0x3F1, 0x1F, ReservedBits(0x10)),
        ("corei7", 0x600, 1 << 47, NotCanonical),
    ] {
        let written = Machine::new(model, &[]).pmu.wrmsr(msr, value);
        let found = written.map_err(|fault| fault.cause());
        assert_eq!(found, Err(cause), "{model} {msr:#x}");
    }
}

#[test]
fn overflow_arms_the_next_event_records_and_the_threshold_interrupts() {
    for (model, size) in [("core2", 144), ("atom", 144), ("corei7", 176)] {
        let mut cpu = Machine::with_pebs(model, 0xC0, size);
        cpu.run(0..2);
        assert_eq!((cpu.msr(0xC1), cpu.msr(0x38E), cpu.used()), (0, 1, 0));
        cpu.run(2..3);
        assert_eq!((cpu.msr(0xC1) as i32, cpu.msr(0x38E)), (-2, 0));
        assert_eq!((cpu.used(), cpu.pmu.take_interrupt()), (size, None));
        cpu.run(3..6);
        assert_eq!(cpu.msr(0x38E), 1 << 62);
        assert_eq!(cpu.pmu.take_interrupt(), Some(NMI));
        // A full buffer takes no more.
        cpu.run(6..20);
        assert_eq!(cpu.used(), 3 * size);
        assert_eq!([0, 1, 2, 3].map(|k| cpu.buffer(k * size + 8)), [3, 6, 9, 0]);
    }
}

#[test]
fn a_record_has_the_manuals_layout() {
    let mut cpu = Machine::with_pebs("corei7", 0xC0, 176);
    cpu.run(0..2);
    let mut op = load(0x5000, Level::Memory);
    // RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8...
    op.registers = std::array::from_fn(|number| number as u64);
    op.flags = 0x246;
    cpu.retire(&op);
    let record: [u64; 22] = std::array::from_fn(|word| cpu.buffer(8 * word as u64));
    assert_eq!(record[..10], [0x246, 0x103, 0, 3, 1, 2, 6, 7, 5, 4]);
    assert_eq!(record[10..], [8, 9, 10, 11, 12, 13, 14, 15, 1, 0, 0, 0]);
}

#[test]
fn only_precise_events_write_records() {
    let mut mispredicted = branch(BranchKind::IndirectCall, 1, 2, true);
    mispredicted.load = load(0x5000, Level::Memory).load;
    mispredicted.load.as_mut().unwrap().served.missed_tlb = true;
    #[rustfmt::skip]
    let rows: [(&str, &[u64], &[u64]); 3] = [
        ("core2", &[0xC0, 0x1080_00C0, 0xC5, 0x01CB, 0x04CB, 0x10CB], &[0x3C, 0xC4, 0x01C0, 0x0F45]),
        ("atom", &[0xC0, 0x1080_00C0, 0xC5, 0x02CB, 0x04CB], &[]),
        ("corei7", &[0x01C0, 0x1080_00C0, 0x04C4, 0x02C5, 0x010B, 0x10CB, 0x80CB], &[0x3C, 0x0151, 0x7F89]),
    ];
    for (model, precise, others) in rows {
        for event in precise.iter().chain(others) {
            let mut cpu = Machine::with_pebs(model, *event, 176);
            (0..3).for_each(|_| cpu.retire(&mispredicted));
            let expected = if precise.contains(event) { -2 } else { 1 };
            assert_eq!(cpu.msr(0xC1) as i32, expected, "{model} {event:#x}");
            assert_eq!(cpu.used() > 0, expected < 0, "{model} {event:#x}");
        }
    }
}

#[test]
fn load_latency_counts_slow_loads_and_gives_their_address_and_source() {
    let levels = [Level::L1, Level::L2, Level::OtherCore, Level::Memory];
    for (level, source, latency) in [(0, 1, 4), (1, 3, 12), (2, 6, 70), (3, 0xC, 200)] {
        let mut cpu = Machine::with_pebs("corei7", 0x100B, 176);
        let mut op = load(0x5008, levels[level]);
        cpu.retire(&op);
        cpu.pmu.wrmsr(0x3F6, latency).unwrap();
        cpu.pmu.wrmsr(0x3F1, 1 << 32 | 1).unwrap();
        cpu.retire(&op);
        assert_eq!(cpu.msr(0xC1) as i32, -2, "neither load counts");
        cpu.pmu.wrmsr(0x3F6, latency - 1).unwrap();
        (0..3).for_each(|_| cpu.retire(&op));
        let fields = [0x90, 0x98, 0xA0, 0xA8].map(|offset| cpu.buffer(offset));
        assert_eq!(fields, [1, 0x5008, source, latency]);
        let access = op.load.as_mut().unwrap();
        (access.served.missed_tlb, access.is_locked) = (true, true);
        (0..3).for_each(|_| cpu.retire(&op));
        assert_eq!(cpu.buffer(176 + 0xA0), source | 0x30);
    }
}

#[test]
fn a_record_faults_if_its_memory_is_not_mapped() {
    for address in [INDEX, BUFFER] {
        let mut cpu = Machine::with_pebs("core2", 0xC0, 144);
        cpu.memory.0.remove(&address);
        cpu.run(0..2);
        let retired = cpu.pmu.retire(&Operation::new(2, 3), User, &mut cpu.memory);
        let fault = retired.unwrap_err();
        assert_eq!(fault.cause(), Cause::Unmapped);
        assert!(fault.to_string().contains(&format!("{address:#x}")));
    }
}

#[test]
fn the_top_of_the_stack_is_the_newest_branch() {
    for (model, depth, sources, targets, flag) in [
        ("core2", 4, 0x40, 0x60, 0),
        ("atom", 8, 0x40, 0x60, 0),
        ("corei7", 16, 0x680, 0x6C0, 1 << 63),
    ] {
        let mut cpu = Machine::new(model, &[(0x1D9, 1)]);
        for k in 1..=21 {
            cpu.retire(&branch(BranchKind::Conditional, k, 100 + k, k == 21));
        }
        let mut not_taken = branch(BranchKind::Conditional, 7, 9, false);
        not_taken.branch.as_mut().unwrap().is_taken = false;
        cpu.retire(&not_taken);
        let top = cpu.msr(0x1C9) as u32;
        assert_eq!(top, 21 % depth);
        for age in 0..depth {
            let (slot, k) = ((top + depth - age) % depth, u64::from(21 - age));
            let expected = (if age == 0 { k | flag } else { k }, 100 + k);
            assert_eq!((cpu.msr(sources + slot), cpu.msr(targets + slot)), expected);
        }
    }
    // The flag takes the place of a kernel address's top bit.
    let mut cpu = Machine::new("corei7", &[(0x1D9, 1)]);
    cpu.retire(&branch(BranchKind::Jump, AREA, BUFFER, false));
    assert_eq!((cpu.msr(0x681), cpu.msr(0x6C1)), (AREA << 1 >> 1, BUFFER));
}

#[test]
fn each_bit_of_the_filter_suppresses_its_branches() {
    use BranchKind::*;
    let kinds = [
        Conditional,
        Call,
        IndirectCall,
        Return,
        IndirectJump,
        Jump,
        Far,
    ];
    for bit in 0..9 {
        for (ring_bit, ring) in [Kernel, User].into_iter().enumerate() {
            for (kind_bit, kind) in (2..).zip(kinds) {
                let mut cpu = Machine::new("corei7", &[(0x1D9, 1), (0x1C8, 1 << bit)]);
                let op = branch(kind, 1, 2, false);
                cpu.pmu.retire(&op, ring, &mut cpu.memory).unwrap();
                assert_eq!(cpu.msr(0x1C9) == 0, bit == ring_bit || bit == kind_bit);
            }
        }
    }
}

#[test]
fn an_interrupt_freezes_the_branches_after_the_one_that_caused_it() {
    let counter = Machine::new("core2", &[(0xC1, -6_i64 as u64), (0x186, 0x53_00C0)]);
    for mut cpu in [counter, Machine::with_pebs("core2", 0xC0, 144)] {
        cpu.pmu.wrmsr(0x1D9, 0x1801).unwrap();
        (1..10).for_each(|k| cpu.retire(&branch(BranchKind::Jump, k, k + 1, false)));
        let newest = cpu.msr(0x40 + cpu.msr(0x1C9) as u32);
        assert_eq!((newest, cpu.msr(0x1D9), cpu.msr(0x38F)), (6, 0x1800, 0));
    }
}

/// IBS_OP_DATA, DATA2, DATA3, the data's two addresses, and the branch's target, for `op`.
fn ibs_sample(op: &Operation) -> [u64; 6] {
    let mut cpu = Machine::new("zen", &[(IBS_OP_CTL, 0xF << 32 | 0xA_0001)]);
    cpu.retire(op);
    assert_eq!(cpu.msr(0xC001_1034), op.address);
    [0x35, 0x36, 0x37, 0x38, 0x39, 0x3B].map(|low| cpu.msr(0xC001_1000 | low))
}

#[test]
fn ibs_describes_loads_stores_and_branches() {
    let four_bytes_at_a_valid_address = 3 << 22 | 1 << 17;
    for (level, source, misses) in [
        (Level::L1, 0, 0),
        (Level::L2, 0, 12 << 32 | 1 << 7),
        (Level::OtherCore, 2, 70 << 32 | 1 << 20 | 1 << 7),
        (Level::Memory, 3, 200 << 32 | 1 << 20 | 1 << 7),
    ] {
        let cache = four_bytes_at_a_valid_address | misses | 1;
        assert_eq!(ibs_sample(&load(8, level))[1..], [source, cache, 8, 0, 0]);
    }
    // Only loads have a source and a latency.
    let mut op = load(8, Level::Memory);
    let mut store = op.load.take().unwrap();
    (store.physical, store.is_locked, store.served.missed_tlb) = (Some(0x7008), true, true);
    op.store = Some(store);
    let cache = 20 << 48 | 0xD6_808E;
    assert_eq!(ibs_sample(&op)[1..], [0, cache, 8, 0x7008, 0]);
    let mut both = load(8, Level::OtherCore);
    both.store = Some(DataAccess::new(8, Level::L1));
    assert_eq!(ibs_sample(&both)[2] & 0xFF, 0x83);

    let [data, .., target] = ibs_sample(&branch(BranchKind::Return, 1, 9, true));
    assert_eq!((data >> 32, target), (0b11_1100, 9));
    assert_eq!(
        ibs_sample(&branch(BranchKind::Jump, 1, 9, false))[0] >> 32,
        0b10_1000
    );
}

#[test]
fn ibs_interrupts_through_its_own_entry_and_waits_to_be_rearmed() {
    let mut cpu = Machine::new("zen", &[(IBS_OP_CTL, 0xA_0010)]);
    cpu.run(0..255);
    assert_eq!(cpu.msr(IBS_OP_CTL), 255 << 32 | 0xA_0010);
    cpu.run(255..1000);
    assert_eq!(cpu.msr(IBS_OP_CTL) & !(0x7F << 32), 0xE_0010);
    assert_eq!(
        (cpu.msr(0xC001_1034), cpu.pmu.take_interrupt()),
        (255, None)
    );

    cpu.pmu.set_extended_lvt(0, NMI);
    // The upper bits of the period, and a count that is near it.
    cpu.pmu
        .wrmsr(IBS_OP_CTL, 0x10_0000 << 32 | 0x1A_0001)
        .unwrap();
    cpu.run(0..100);
    assert_eq!(
        (cpu.msr(0xC001_1034), cpu.pmu.take_interrupt()),
        (15, Some(NMI))
    );
    assert_eq!(
        (cpu.pmu.extended_lvt(0), cpu.pmu.take_interrupt()),
        (NMI, None)
    );
}

#[test]
fn ibs_that_counts_cycles_tags_any_of_the_next_four_ops() {
    let mut cpu = Machine::new("zen", &[]);
    let tagged = std::collections::BTreeSet::from_iter((0..100).map(|_| {
        cpu.pmu.wrmsr(IBS_OP_CTL, 0x2_0010).unwrap();
        cpu.run(0..300);
        cpu.msr(0xC001_1034)
    }));
    assert_eq!(Vec::from_iter(tagged), [255, 256, 257, 258]);
}

#[test]
fn ibs_can_pass_over_ops_that_hit() {
    let mut cpu = Machine::new("zen", &[(IBS_OP_CTL, 0xB_0010)]);
    (0..1000).for_each(|_| cpu.retire(&load(8, Level::L2)));
    assert_eq!(cpu.msr(IBS_OP_CTL) as u32, 0xB_0010);
    (0..256).for_each(|_| cpu.retire(&load(16, Level::Memory)));
    assert_eq!(
        (cpu.msr(IBS_OP_CTL) as u32, cpu.msr(0xC001_1038)),
        (0xF_0010, 16)
    );
}
