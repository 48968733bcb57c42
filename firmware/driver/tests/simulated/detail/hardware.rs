//! What a CPU does to its registers and its debug store as an instruction retires.

use crate::support::*;

/// One instruction of four bytes.
#[derive(Clone, Copy, Default)]
pub struct Op {
    pub at: u64,
    pub is_user: bool,
    /// For a taken branch: its target, and whether it was mispredicted.
    pub jump: Option<(u64, bool)>,
    /// The codes and unit masks of its events, besides instructions and cycles.
    pub events: &'static [u64],
    pub data: u64,
    /// For a load, as a load-latency record has them.
    pub source: u64,
    pub latency: u64,
    /// IbsOpData, IbsOpData2 and IbsOpData3.
    pub ibs: [u64; 3],
    /// Where the NMI finds the CPU, if not a little further on.
    pub nmi_at: Option<Registers>,
}

impl Op {
    pub fn at(at: u64) -> Self {
        Self {
            at,
            ..Self::default()
        }
    }

    pub fn jump(at: u64, to: u64, is_mispredicted: bool) -> Self {
        Self {
            jump: Some((to, is_mispredicted)),
            events: &[0x00C4, 0x04C4, 0x00C2],
            ..Self::at(at)
        }
    }

    /// A load that hits L1.
    pub fn hit(at: u64, data: u64) -> Self {
        Self {
            data,
            source: 1,
            latency: 4,
            events: &[0x010B, 0x81D0],
            ibs: [0, 0, 0x2_0001],
            ..Self::at(at)
        }
    }

    /// A load from this node's memory, in 210 cycles.
    pub fn miss(at: u64, data: u64) -> Self {
        Self {
            source: 0xA,
            latency: 210,
            events: &[0x01CB, 0x03CB, 0x1ECB, 0x08D1, 0x010B, 0x81D0, 0xE860],
            ibs: [0, 3, 210 << 32 | 0x12_0081],
            ..Self::hit(at, data)
        }
    }

    fn next(&self) -> u64 {
        self.jump.map_or(self.at + 4, |(to, _)| to)
    }
}

/// How far past its instruction an NMI comes.
pub const SKID: usize = 0x20;

pub fn retire(machine: &Machine, op: &Op) {
    let mut core = machine.core();
    let part = &mut core.part;
    let interrupts = match part.has(0xC001_1033) {
        true => retire_on_amd(part, op),
        false => retire_on_intel(part, op),
    };
    let skidded = Registers {
        instruction_pointer: op.next() as usize + SKID,
        code_segment: if op.is_user { 0x23 } else { 8 },
        ..core.registers
    };
    core.registers = op.nmi_at.unwrap_or(skidded);
    drop(core);
    machine.idle(100);
    if interrupts {
        machine.nmi();
        count_way_out(&mut machine.core().part);
    }
}

/// IBS counts the operations with which the handler returns, as many as the demo kernel's has.
fn count_way_out(part: &mut Part) {
    if part.has(0xC001_1033) && part.read(0xC001_1033) >> 17 & 3 == 1 {
        change(part, 0xC001_1033, |it| it + (128 << 32));
    }
}

fn change(part: &mut Part, msr: u32, change: impl FnOnce(u64) -> u64) {
    part.write(msr, change(part.read(msr)));
}

fn counts(select: u64, op: &Op) -> bool {
    let ring = if op.is_user { 1 << 16 } else { 1 << 17 };
    let event = select & 0xFF84_FFFF;
    let is_every_op = [0x3C, 0x76, 0xC0, 0x1C0, 0x1080_00C0, 0x1080_01C2].contains(&event);
    select & 1 << 22 != 0 && select & ring != 0 && (is_every_op || op.events.contains(&event))
}

/// SDM, "Processor Event Based Sampling (PEBS)". Returns whether there is an interrupt.
fn retire_on_intel(part: &mut Part, op: &Op) -> bool {
    let [version, counters, width, _] = part.cpuid(0xA, 0, 0)[0].to_le_bytes();
    let (capabilities, pebs) = (part.read(0x345), part.read(0x3F1));
    let format = capabilities >> 8 & 0xF;
    if let Some((to, is_mispredicted)) = op.jump {
        record_branch(part, op, to, u64::from(is_mispredicted) << 63);
    }
    let mut interrupts = false;
    for counter in 0..u32::from(counters) {
        let (select, bit) = (part.read(0x186 + counter), 1 << counter);
        let is_slow_load = || {
            let is_enabled = pebs & bit != 0 && (format >= 4 || pebs >> 32 & bit != 0);
            is_enabled && select & 3 << 16 != 0 && op.latency > part.read(0x3F6)
        };
        let is_event = match select as u16 {
            0x100B | 0x01CD => is_slow_load(),
            _ => counts(select, op),
        };
        if !is_event || part.read(0x38F) & bit == 0 {
            continue;
        }
        if pebs & part.read(0x38E) & bit != 0 {
            interrupts |= write_record(part, op, counter, select);
            continue;
        }
        change(part, 0xC1 + counter, |it| (it + 1) & ((1 << width) - 1));
        if part.read(0xC1 + counter) == 0 {
            change(part, 0x38E, |it| it | bit);
            interrupts |= select & 1 << 20 != 0;
        }
    }
    if interrupts && part.read(0x1D9) & 1 << 11 != 0 {
        match version {
            4.. => change(part, 0x38E, |it| it | 1 << 58),
            _ => change(part, 0x1D9, |it| it & !1),
        }
    }
    interrupts
}

/// Returns whether the records have reached the threshold.
fn write_record(part: &mut Part, op: &Op, counter: u32, select: u64) -> bool {
    let place = |address: u64| std::ptr::with_exposed_provenance_mut::<u64>(address as usize);
    // SAFETY: the driver has pointed IA32_DS_AREA, and the area's fields, into the machine's memory.
    let (get, put) = unsafe { (|at| place(at).read(), |at, value| place(at).write(value)) };
    let (area, bit, status) = (part.read(0x600), 1 << counter, part.read(0x38E));
    // Golden Cove and later have the whole instruction's latency in the low bits.
    let latency = match part.has(0x14CE) {
        true => op.latency << 32 | 0x777,
        false => op.latency,
    };
    let has_memory = select & 1 << 34 != 0 && part.read(0x3F2) == 1;
    let old = |status| {
        [
            (0x90, status),
            (0x98, op.data),
            (0xA0, op.source),
            (0xA8, latency),
        ]
    };
    let (next, cause) = ([(0x08, op.next())], [(0xB0, op.at)]);
    let basic = |size: u64| [(0, size << 48), (0x08, op.at), (0x10, bit)];
    let memory = [(0x20, op.data), (0x28, op.source), (0x30, latency)];
    let (size, fields) = match part.read(0x345) >> 8 & 0xF {
        0 => (144, next.to_vec()),
        1 => (176, [&next[..], &old(status)].concat()),
        2 => (192, [&next[..], &old(status), &cause].concat()),
        3 => (200, [&next[..], &old(bit), &cause].concat()),
        _ if has_memory => (64, [&basic(64)[..], &memory].concat()),
        _ => (32, basic(32).to_vec()),
    };
    let (base, index) = (get(area + 0x20), get(area + 0x28));
    assert!(index + size <= get(area + 0x30), "the buffer is full");
    assert_eq!(
        [0x30, 0x38].map(|it| (get(area + it) - base) % size),
        [0, 0]
    );
    (0..size).step_by(8).for_each(|it| put(index + it, 0xBAD));
    fields
        .iter()
        .for_each(|&(at, value)| put(index + at, value));
    put(area + 0x28, index + size);
    part.write(0xC1 + counter, get(area + 0x40 + 8 * u64::from(counter)));
    let is_reached = index + size >= get(area + 0x38);
    part.write(0x38E, status & !bit | u64::from(is_reached) << 62);
    is_reached
}

/// SDM, "LBR Stack" and "Last Branch Records".
fn record_branch(part: &mut Part, op: &Op, to: u64, flag: u64) {
    let ring = 1 << u32::from(op.is_user);
    if part.read(0x38E) & 1 << 58 != 0 {
        return;
    } else if part.has(0x14CE) {
        let wanted = 0x7F_0001 | ring << 1;
        if part.read(0x14CE) & wanted == wanted {
            let depth = part.read(0x14CF) as u32;
            for (first, value) in [(0x1500, op.at), (0x1600, to), (0x1200, flag | 9)] {
                push(part, (0..depth).map(|it| first + it), value);
            }
        }
        return;
    } else if part.read(0x1D9) & 1 == 0 || part.has(0x1C8) && part.read(0x1C8) & ring != 0 {
        return;
    }
    let (from_msr, to_msr) = if part.has(0x40) {
        (0x40, 0x60)
    } else {
        (0x680, 0x6C0)
    };
    let depth = (0..32).filter(|it| part.has(from_msr + it)).count();
    change(part, 0x1C9, |top| (top + 1) % depth as u64);
    let top = part.read(0x1C9) as u32;
    let (source, target) = match part.read(0x345) & 0x3F {
        3 => (op.at << 1 >> 1 | flag, to),
        // Bit 62 is for a branch within a transaction.
        4 => (op.at << 3 >> 3 | 1 << 62 | flag, to),
        // The target has the cycles since the last branch.
        6 => (op.at << 1 >> 1 | flag, to << 16 >> 16 | 0x123 << 48),
        _ => (op.at, to),
    };
    part.write(from_msr + top, source);
    part.write(to_msr + top, target);
    if part.has(0xDC0) {
        part.write(0xDC0 + top, flag | 9);
    }
}

/// Moves each register's value on to the next, and puts a new one in the first.
fn push(part: &mut Part, msrs: impl Iterator<Item = u32>, mut value: u64) {
    msrs.for_each(|msr| change(part, msr, |old| std::mem::replace(&mut value, old)));
}

/// APM, "Instruction-Based Sampling" and "Last Branch Record Stack".
fn retire_on_amd(part: &mut Part, op: &Op) -> bool {
    let mut interrupts = false;
    let is_v2 = part.has(0xC000_0300);
    if let Some((to, is_mispredicted)) = op.jump.filter(|_| is_v2)
        && part.read(0xC000_010F) & 1 << 6 != 0
        && part.read(0xC000_0300) & 1 << 58 == 0
    {
        let from = op.at << 6 >> 6 | u64::from(is_mispredicted) << 63;
        for (first, value) in [(0xC001_0300, from), (0xC001_0301, to << 6 >> 6 | 1 << 63)] {
            push(part, (0..16).map(|it| first + 2 * it), value);
        }
    }
    // No test here uses more than the first counter.
    let (select, count) = if is_v2 {
        (0xC001_0200, 0xC001_0201)
    } else {
        (0xC001_0000, 0xC001_0004)
    };
    if counts(part.read(select), op) {
        change(part, count, |it| (it + 1) & 0xFFFF_FFFF_FFFF);
        interrupts = part.read(count) == 0 && part.read(select) & 1 << 20 != 0;
        if interrupts && is_v2 && part.read(0x1D9) & 1 << 11 != 0 {
            change(part, 0xC000_0300, |it| it | 1 << 58);
        }
    }
    let control = part.read(0xC001_1033);
    if control >> 17 & 3 != 1 {
        return interrupts;
    }
    let maximum = (control & 0xFFFF) << 4 | control & 0x7F0_0000;
    if (control >> 32) + 1 < maximum {
        part.write(0xC001_1033, control + (1 << 32));
        return interrupts;
    }
    let [data, data2, data3] = op.ibs;
    let values = [
        control & 0xFFFF_FFFF | 1 << 18,
        op.at,
        data,
        data2,
        data3,
        op.data,
    ];
    (0xC001_1033..)
        .zip(values)
        .for_each(|(msr, value)| part.write(msr, value));
    interrupts || part.read(0x851) == 0x400
}
