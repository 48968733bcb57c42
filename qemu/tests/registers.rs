//! The model against register values from the manuals and CPUID dumps of real parts.

use barepmc_vpmu::Event::*;
use barepmc_vpmu::Ring::{Kernel, User};
use barepmc_vpmu::{Cause, Defect, MODELS, Model, Pmu, SvmMode};

/// Instructions in all rings, enabled; and the same with an interrupt.
const COUNTING: u64 = 0x43_00C0;
const SAMPLING: u64 = 0x53_00C0;
const NMI: u32 = 0x400;

fn pmu(name: &str) -> Pmu {
    Pmu::new(Model::named(name).unwrap())
}

fn written(mut pmu: Pmu, writes: &[(u32, u64)]) -> Pmu {
    pmu.set_lvtpc(NMI);
    for &(msr, value) in writes {
        pmu.wrmsr(msr, value).unwrap();
    }
    pmu
}

/// The select and counter MSRs of counter 0.
fn first_counter(model: &Model) -> (u32, u32) {
    match model.name() {
        "k7" | "zen" => (0xC001_0000, 0xC001_0004),
        _ => (0x186, 0xC1),
    }
}

#[test]
fn leaf_0xa_matches_real_parts() {
    assert_eq!(pmu("core2").cpuid(0xA, 0, 0), [0x0728_0202, 0, 0, 0x0503]);
    assert_eq!(pmu("atom").cpuid(0xA, 0, 0), [0x0728_0203, 0, 0, 0x2501]);
    assert_eq!(
        pmu("corei7").cpuid(0xA, 0, 0),
        [0x0730_0403, 0x44, 0, 0x0603]
    );
    assert_eq!(
        pmu("kvm-intel").cpuid(0xA, 0, 0),
        [0x0730_0402, 0, 0, 0x0603]
    );
    assert_eq!(pmu("zen").cpuid(0x8000_0022, 0, 0), [1, 6, 0, 0]);
    assert_eq!(
        pmu("zen").cpuid(0x8000_0001, 0, 0)[2],
        1 << 23 | 1 << 10 | 1 << 3
    );
}

#[test]
fn the_private_leaves_identify_the_emulation() {
    let mut zen = pmu("zen");
    let [last, name @ ..] = zen.cpuid(0x4000_0100, 0, 0);
    assert_eq!(last, 0x4000_0102);
    assert_eq!(name.map(u32::to_le_bytes).concat(), b"barepmc vPMU");
    assert_eq!(zen.cpuid(0x4000_0101, 0x188E, 1)[0], 1);
    assert_eq!(zen.cpuid(0x4000_0101, 0x188E, 0)[0], 0);
    assert_eq!(pmu("core2").cpuid(0x4000_0101, 0x300, 0)[0], 1);
    assert_eq!(pmu("atom").cpuid(0x4000_0101, 0x300, 0)[0], 0);
    zen.count(Instructions, User, 0x2_0000_0003);
    assert_eq!(zen.cpuid(0x4000_0102, 0, 0), [3, 0, 0, 2]);
}

#[test]
fn portable_events_are_modelled() {
    const NONE: u64 = 0;
    let events = [
        Cycles,
        Instructions,
        Branches,
        BranchMisses,
        L2Accesses,
        L2Misses,
        DataMisses,
        InstructionMisses,
        ItlbMisses,
        DtlbMisses,
    ];
    #[rustfmt::skip]
    let rows = [
        ("p6",        [0x79, 0xC0, 0xC4, 0xC5,   0x0F2E, 0x012E, 0x0045, 0x0081, 0x0085, NONE]),
        ("k7",        [0x76, 0xC0, 0xC2, 0xC3,   NONE,   NONE,   0x0041, 0x0081, 0x0085, 0x0046]),
        ("core2",     [0x3C, 0xC0, 0xC4, 0xC5,   0x4F2E, 0x412E, 0x0F45, 0x0081, 0x1282, 0x0208]),
        ("atom",      [0x3C, 0xC0, 0xC4, 0xC5,   0x4F2E, 0x412E, 0x0840, 0x0280, 0x0282, 0x0508]),
        ("corei7",    [0x3C, 0xC0, 0xC4, 0x7F89, 0x4F2E, 0x412E, 0x0151, 0x0280, 0x20C8, 0x0108]),
        ("kvm-intel", [0x3C, 0xC0, 0xC4, 0xC5,   0x4F2E, 0x412E, 0x0151, 0x0283, 0x0E85, 0x0E08]),
        ("zen",       [0x76, 0xC0, 0xC2, 0xC3,   0xFF60, 0x0964, 0xC860, 0x1_0000_188E, 0x0F85, 0xF045]),
    ];
    for (name, selects) in rows {
        for (event, select) in events.into_iter().zip(selects) {
            let expected = (select != NONE).then_some(event);
            assert_eq!(
                Model::named(name).unwrap().event(select),
                expected,
                "{name}"
            );
        }
    }
}

#[test]
fn modifiers_are_honoured_or_refused() {
    let k7 = Model::named("k7").unwrap();
    assert_eq!(k7.event(0x04_00CD), Some(MaskedSections));
    assert_eq!(k7.event(0x0100_00C0), Some(Instructions));
    assert_eq!(k7.event(0x1080_00C0), Some(Cycles));
    for select in [0x04_00C0, 0x0200_00C0, 0x0180_00C0, 0x0100_0041] {
        assert_eq!(k7.event(select), None, "{select:#x}");
    }
}

#[test]
fn counter_writes_follow_each_familys_rule() {
    for (name, msr, value, read) in [
        ("p6", 0xC1, 0x12_8000_0000, 0xFF_8000_0000),
        ("core2", 0xC2, 0xFF_7000_0000, 0x7000_0000),
        ("corei7", 0xC4, 0x8000_0000, 0xFFFF_8000_0000),
        ("k7", 0xC001_0007, 0x8000_0000, 0x8000_0000),
        ("zen", 0xC001_020B, u64::MAX, 0xFFFF_FFFF_FFFF),
        ("kvm-intel", 0x4C1, 0x12_8000_0000, 0x12_8000_0000),
        ("kvm-intel", 0x309, u64::MAX, 0xFFFF_FFFF_FFFF),
    ] {
        assert_eq!(
            written(pmu(name), &[(msr, value)]).rdmsr(msr),
            Ok(read),
            "{name}"
        );
    }
    let zen = written(pmu("zen"), &[(0xC001_0005, 7)]);
    assert_eq!((zen.rdmsr(0xC001_0203), zen.rdpmc(1)), (Ok(7), Ok(7)));
}

#[test]
fn bad_writes_fault_and_change_nothing() {
    use Cause::*;
    for (name, msr, value, cause) in [
        ("p6", 0x38F, 0, Absent),
        ("p6", 0xC001_0000, 0, Absent),
        ("k7", 0x186, 0, Absent),
        ("k7", 0xC001_0200, 0, Absent),
        ("k7", 0xC001_0000, 1 << 32, ReservedBits(1 << 32)),
        ("zen", 0xC001_020C, 0, Absent),
        ("core2", 0x188, 0, Absent),
        ("core2", 0x4C1, 0, Absent),
        ("core2", 0x38E, 0, ReadOnly),
        ("core2", 0x186, COUNTING | 1 << 21, ReservedBits(1 << 21)),
        ("core2", 0x38D, 0x7, ReservedBits(0x4)),
        ("core2", 0x38F, 0x7, ReservedBits(0x4)),
        ("core2", 0x390, 1 << 35, ReservedBits(1 << 35)),
        ("core2", 0x309, 3 << 39, ReservedBits(1 << 40)),
        ("atom", 0x30A, 0, Absent),
        ("corei7", 0x1A6, 1 << 16, ReservedBits(1 << 16)),
        ("corei7", 0x1A7, 0, Absent),
        ("kvm-intel", 0x1A6, 0, Absent),
        ("kvm-intel", 0x391, 0, Absent),
        ("kvm-intel", 0x4C1, 1 << 48, ReservedBits(1 << 48)),
    ] {
        let mut pmu = pmu(name);
        let before = pmu.rdmsr(msr);
        assert_eq!(
            pmu.wrmsr(msr, value).map_err(|fault| fault.cause()),
            Err(cause),
            "{name} {msr:#x}"
        );
        assert_eq!(pmu.rdmsr(msr), before);
    }
    assert!(pmu("core2").rdpmc(1 << 30 | 2).is_ok());
    for (name, index) in [
        ("core2", 2),
        ("core2", 1 << 30 | 3),
        ("core2", 1 << 31),
        ("k7", 1 << 30),
    ] {
        assert!(pmu(name).rdpmc(index).is_err(), "{name} {index:#x}");
    }
    assert_eq!(
        pmu("core2").wrmsr(0x38F, 7).unwrap_err().to_string(),
        "WRMSR of 0x7 to 0x38f (IA32_PERF_GLOBAL_CTRL): bits 0x4 are reserved"
    );
}

#[test]
fn ring_bits_are_reversed_in_fixed_counters() {
    let mut pmu = written(
        pmu("core2"),
        &[(0x186, 0x41_00C0), (0x38D, 0x1), (0x38F, 1 << 32 | 1)],
    );
    pmu.count(Instructions, Kernel, 5);
    pmu.count(Instructions, User, 30);
    assert_eq!((pmu.rdmsr(0xC1), pmu.rdmsr(0x309)), (Ok(30), Ok(5)));
}

#[test]
fn global_control_gates_counters() {
    for (name, select, control) in [("core2", 0x186, 0x38F), ("zen", 0xC001_0200, 0xC000_0301)] {
        let mut pmu = written(pmu(name), &[(select, COUNTING)]);
        pmu.count(Instructions, Kernel, 5);
        pmu.wrmsr(control, 0).unwrap();
        pmu.count(Instructions, Kernel, 30);
        assert_eq!(pmu.rdpmc(0), Ok(5));
    }
}

#[test]
fn p6_has_one_enable_bit() {
    let mut pmu = written(pmu("p6"), &[(0x187, COUNTING)]);
    pmu.count(Instructions, Kernel, 5);
    let mut pmu = written(pmu, &[(0x186, 1 << 22), (0x187, 0x03_00C0)]);
    pmu.count(Instructions, Kernel, 30);
    assert_eq!(pmu.rdpmc(1), Ok(30));
}

#[test]
fn overflow_is_the_step_to_zero_and_intel_then_masks() {
    for model in MODELS {
        let (select, counter) = first_counter(model);
        let mut pmu = written(
            Pmu::new(model),
            &[(counter, -10_i64 as u64), (select, SAMPLING)],
        );
        assert_eq!(pmu.until_interrupt(Instructions, User), Some(10));
        pmu.count(Instructions, User, 9);
        assert_eq!(pmu.rdpmc(0), Ok((1 << model.width()) - 1));
        assert_eq!(pmu.take_interrupt(), None);
        pmu.count(Instructions, User, 1);
        assert_eq!(
            (pmu.take_interrupt(), pmu.take_interrupt()),
            (Some(NMI), None)
        );

        pmu.count(Instructions, User, 1 << model.width());
        let masks = !matches!(model.name(), "p6" | "k7" | "zen");
        assert_eq!(pmu.take_interrupt().is_none(), masks, "{}", model.name());
        pmu.set_lvtpc(NMI);
        assert_eq!((pmu.take_interrupt(), pmu.overflows()), (None, 2));
    }
}

#[test]
fn status_is_set_without_the_interrupt_bit() {
    let mut pmu = written(pmu("corei7"), &[(0xC2, u64::MAX), (0x187, COUNTING)]);
    pmu.count(Instructions, User, 1);
    assert_eq!((pmu.rdmsr(0x38E), pmu.take_interrupt()), (Ok(2), None));
    assert_eq!(written(pmu, &[(0x390, 2)]).rdmsr(0x38E), Ok(0));
}

#[test]
fn nehalem_counts_data_misses_on_two_counters_only() {
    let mut pmu = written(pmu("corei7"), &[(0x187, 0x43_0151), (0x188, 0x43_0151)]);
    pmu.count(DataMisses, User, 5);
    assert_eq!((pmu.rdpmc(1), pmu.rdpmc(2)), (Ok(5), Ok(0)));
}

#[test]
fn defects_misbehave_as_named() {
    let after_twenty = |fault| {
        let mut pmu = written(
            pmu("core2").with_defect(fault),
            &[(0xC1, -10_i64 as u64), (0x186, SAMPLING)],
        );
        pmu.count(Instructions, Kernel, 20);
        pmu
    };
    assert_eq!(
        after_twenty(Defect::DeadCounter(0)).rdpmc(0),
        Ok(0xFF_FFFF_FFF6)
    );
    assert_eq!(after_twenty(Defect::DeadCounter(1)).rdpmc(0), Ok(10));
    assert_eq!(
        written(after_twenty(Defect::Narrow(36)), &[(0xC1, u64::MAX)]).rdpmc(0),
        Ok(0xF_FFFF_FFFF)
    );
    assert_eq!(
        after_twenty(Defect::HeldByFirmware(1)).rdmsr(0x187),
        Ok(0x43_003C)
    );

    let mut silent = after_twenty(Defect::NoInterrupt);
    assert_eq!(
        (silent.rdmsr(0x38E), silent.take_interrupt()),
        (Ok(1), None)
    );

    let mut late = written(after_twenty(Defect::LateInterrupt(100)), &[(0x38F, 0)]);
    late.count(Instructions, Kernel, 99);
    assert_eq!(late.take_interrupt(), None);
    late.count(Instructions, Kernel, 1);
    assert_eq!(late.take_interrupt(), Some(NMI));
}

#[test]
fn guest_only_and_host_only_choose_a_side() {
    // Bits 41:40 of PERF_CTL, and what they count of 1 event without SVM, 10 in a host and 100 in a guest.
    for (bits, expected) in [(0, 111), (1, 100), (2, 10), (3, 110)] {
        let mut pmu = written(pmu("zen"), &[(0xC001_0200, COUNTING | bits << 40)]);
        for (mode, times) in [
            (SvmMode::Disabled, 1),
            (SvmMode::Host, 10),
            (SvmMode::Guest, 100),
        ] {
            pmu.set_svm_mode(mode);
            pmu.count(Instructions, Kernel, times);
        }
        assert_eq!(pmu.rdmsr(0xC001_0201), Ok(expected), "{bits}");
    }
}
