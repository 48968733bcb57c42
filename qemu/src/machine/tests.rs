use super::cache::Hierarchy;
use super::coherence::Snoop;
use super::exclusion::Exclusion;
use super::instruction::{Branch, Instruction, is_locked, loaded_register};
use super::options::Options;
use super::predictor::Predictor;
use super::report::{self, Totals};
use super::turns::Turns;
use crate::{Event, Level};

#[test]
fn instructions_are_classified_in_any_mode() {
    use Instruction::*;
    let rows: &[(&[u8], Instruction)] = &[
        (&[0x48], Simple),                  // dec eax
        (&[0x48, 0xCF], Iret),              // iretq
        (&[0x48, 0x0F, 0x07], FarTransfer), // sysretq
        (&[0xFF, 0x2B], FarTransfer),       // jmp far [rbx]
        (&[0x48, 0x01, 0xD8], Simple),      // add rax, rbx
        (&[0x48, 0x01, 0x18], Other),       // add [rax], rbx
        (&[0x05, 0xC0, 0, 0, 0], Simple),   // add eax, 0xC0
        (&[0x07], Other),                   // pop es
        (&[0xF7, 0xE3], Simple),            // mul ebx
        (&[0xF7, 0xF3], Other),             // div ebx
        (&[0xF3, 0x48, 0xAB], Repeated),    // rep stosq
        (&[0x48, 0xAB], Other),             // stosq
        (&[0xF3, 0xC3], Branch(super::instruction::Branch::Return)),
        (&[0xB8, 0x0F, 0x30, 0, 0], Simple), // mov eax, 0x300F
        (&[0x90], Simple),
        (&[0xF3, 0x90], Pause),
        (&[0xF4], Halt),
        (&[0xE6, 0xF4], Out(Some(0xF4))),
        (&[0x66, 0xED], In),
        (&[0x0F, 0x01, 0xD8], Vmrun),
        (&[0x0F, 0x01, 0xD9], Other), // vmmcall
        (&[], Other),
    ];
    for &(bytes, expected) in rows {
        assert_eq!(Instruction::classify(bytes), expected, "{bytes:x?}");
    }
}

#[test]
fn locks_and_the_destinations_of_loads_are_decoded() {
    let rows: &[(&[u8], bool, Option<u8>)] = &[
        (&[0xF0, 0x48, 0xFF, 0x07], true, None), // lock inc qword [rdi]
        (&[0x87, 0x07], true, None),             // xchg [rdi], eax
        (&[0x89, 0xF0], false, None),            // mov eax, esi
        (&[0xA1, 0, 5, 0xE0, 0xFE], false, Some(0)), // mov eax, [0xFEE00500]
        (&[0x8B, 0x37], false, Some(6)),         // mov esi, [rdi]
        (&[0x41, 0x8B, 0x08], false, Some(1)),   // mov ecx, [r8]
        (&[0x44, 0x8B, 0x3F], false, Some(15)),  // mov r15d, [rdi]
    ];
    for &(bytes, locked, register) in rows {
        let decoded = (is_locked(bytes), loaded_register(bytes));
        assert_eq!(decoded, (locked, register), "{bytes:x?}");
    }
}

/// How often `event` occurs in a second pass over `bytes` of memory.
fn second_pass(event: Event, bytes: u64, stride: usize) -> usize {
    let mut memory = Hierarchy::new(false);
    let mut pass = || {
        let mut count = 0;
        for address in (0..bytes).step_by(stride) {
            memory.access(address, Snoop::Unchanged, |seen| {
                count += usize::from(seen == event)
            });
        }
        count
    };
    pass();
    pass()
}

#[test]
fn caches_have_their_documented_sizes() {
    for (event, entries, stride) in [
        (Event::DataMisses, 256, 64),
        (Event::L2Misses, 4096, 64),
        (Event::DtlbMisses, 64, 4096),
    ] {
        let size = (entries * stride) as u64;
        assert_eq!(second_pass(event, size, stride), 0);
        assert_eq!(second_pass(event, 2 * size, stride), 2 * entries);
    }
    assert_eq!(second_pass(Event::DataMisses, 4160 * 500, 4160), 500);
}

#[test]
fn with_prefetching_an_ascending_walk_misses_level_2_once_in_each_page() {
    let mut memory = Hierarchy::new(true);
    let mut events = Vec::new();
    for address in (0..100 * 4096).step_by(8) {
        memory.access(address, Snoop::Unchanged, |event| events.push(event));
    }
    let count = |event| events.iter().filter(|&&seen| seen == event).count();
    // It takes two lines to see that the walk has begun.
    assert_eq!([Event::DataMisses, Event::L2Misses].map(count), [6400, 101]);
}

#[test]
fn an_access_is_served_by_the_nearest_level_with_a_good_copy() {
    let mut memory = Hierarchy::new(false);
    let mut access = |address, snoop| {
        let served = memory.access(address, snoop, drop);
        (served.level, served.missed_tlb)
    };
    assert_eq!(access(0, Snoop::Unchanged), (Level::Memory, true));
    assert_eq!(access(8, Snoop::Unchanged), (Level::L1, false));
    assert_eq!(access(8, Snoop::Modified), (Level::OtherCore, false));
    assert_eq!(access(8, Snoop::WrittenBack), (Level::Memory, false));
    for page in 1..=4 {
        access(page * 4096, Snoop::Unchanged);
    }
    assert_eq!(access(8, Snoop::Unchanged), (Level::L2, false));
}

/// The order in which CPUs run blocks of 100 instructions, if QEMU offers its thread to `offered`
/// in order and the host disturbs it at every `disturbance`th block.
fn order_of_turns(offered: &[usize], disturbance: usize, turns: &mut Turns) -> Vec<usize> {
    let (mut order, mut retired) = (Vec::new(), [0; 4]);
    for &cpu in offered.iter().cycle() {
        while turns.admits(cpu, retired[cpu]) {
            retired[cpu] += 100;
            order.push(cpu);
            if order.len() == 10_000 {
                return order;
            } else if order.len() % disturbance == 0 {
                break;
            }
        }
    }
    unreachable!("the offers never end")
}

#[test]
fn turns_are_fair_whatever_the_host_does() {
    let order = |disturbance| order_of_turns(&[0, 1, 2, 3], disturbance, &mut Turns::new());
    let calm = order(usize::MAX);
    assert_eq!(order(7), calm);
    for cpu in 0..4 {
        let blocks = calm.iter().filter(|&&ran| ran == cpu).count();
        assert!((2400..2600).contains(&blocks), "{cpu} ran {blocks}");
    }
}

#[test]
fn a_cpu_that_halts_loses_its_turn_and_regains_it() {
    let mut turns = Turns::new();
    for offered in [&[0, 1, 2][..], &[1], &[0, 2]] {
        let order = order_of_turns(offered, usize::MAX, &mut turns);
        assert!(offered.iter().all(|cpu| order[9000..].contains(cpu)));
    }
}

#[test]
fn a_fetch_touches_each_line_once() {
    let mut events = Vec::new();
    Hierarchy::new(true).fetch(4096 - 8, 8 + 64, |event| events.push(event));
    let count = |event| events.iter().filter(|&&seen| seen == event).count();
    assert_eq!(
        [Event::InstructionMisses, Event::ItlbMisses, Event::L2Misses].map(count),
        [2; 3]
    );
}

#[test]
fn the_predictor_learns_loops_targets_and_sixteen_returns() {
    let mut predictor = Predictor::new();
    let mut misses = |branches: &[(Branch, u64, u64)]| {
        let outcomes = branches
            .iter()
            .map(|&(kind, end, to)| predictor.resolve(kind, end, to));
        outcomes.filter(|outcome| outcome.mispredicted).count()
    };
    assert_eq!(misses(&[(Branch::Conditional, 20, 10); 100]), 1);
    assert_eq!(misses(&[(Branch::Conditional, 20, 20)]), 1);
    assert_eq!(misses(&[(Branch::Conditional, 20, 10)]), 0);
    assert_eq!(misses(&[(Branch::IndirectJump, 30, 50); 5]), 1);
    let calls: Vec<_> = (1..=20).map(|depth| (Branch::Call, depth, 99)).collect();
    let returns: Vec<_> = (1..=20)
        .rev()
        .map(|depth| (Branch::Return, 99, depth))
        .collect();
    assert_eq!((misses(&calls), misses(&returns)), (0, 4));
}

#[test]
fn exclusion_spans_nested_handlers_and_ends_at_a_task_switch() {
    let mut exclusion = Exclusion::default();
    exclusion.enter(0x100, false);
    assert!(!exclusion.is_active());
    exclusion.enter(0x200, true);
    exclusion.enter(0x300, false);
    exclusion.leave(0x302);
    assert!(exclusion.is_active());
    exclusion.leave(0x200);
    assert!(!exclusion.is_active());

    exclusion.enter(0x200, true);
    exclusion.enter(0x300, true);
    exclusion.leave(0x900);
    assert!(!exclusion.is_active());
}

#[test]
fn faults_take_a_number_or_their_default() {
    use crate::Defect::*;
    let faults = "dead-counter dead-counter:1 narrow:36 no-interrupt firmware:1 late-nmi:100";
    let arguments: Vec<_> = faults.split(' ').map(|it| format!("fault={it}")).collect();
    let arguments = arguments.iter().map(String::as_str).chain(["model=core2"]);
    assert_eq!(
        Options::parse(arguments).unwrap().defects,
        [
            DeadCounter(0),
            DeadCounter(1),
            Narrow(36),
            NoInterrupt,
            HeldByFirmware(1),
            LateInterrupt(100)
        ]
    );
}

#[test]
fn bad_arguments_name_the_choices() {
    for (arguments, expected) in [
        ("strict=on", "no model: choose model=p6|k7|"),
        ("model=p4", "unknown model `p4`"),
        ("model=p6 interrupts=no", "interrupts=include|exclude"),
        ("model=p6 fault=smoke", "dead-counter[:COUNTER]"),
        (
            "fault=firmware:2 model=p6",
            "the counter must be from 0 to 1",
        ),
        ("model=p6 fault=narrow:x", "the width must be from 16 to 39"),
    ] {
        let error = Options::parse(arguments.split(' ')).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_report_takes_the_mode_over_all_cpus() {
    let mut cpus = vec![Totals::default(); 2];
    for (cpu, length, times) in [(0, 100, 3), (0, 150, 2), (1, 150, 2), (1, 200, 3)] {
        cpus[cpu].nmi_instructions.add(length, times);
    }
    let json = report::to_json("p6", &cpus);
    assert!(
        json.contains(r#""nmis": 10, "instructions_per_nmi": 150, "pmu_accesses_per_nmi": null"#),
        "{json}"
    );
}
