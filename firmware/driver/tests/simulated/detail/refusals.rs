//! What cannot be given is refused with its reason, and changes nothing.

use events::Portable::{self, *};
use wire::{Capabilities, Detail, EventConfig, Mode};

use super::*;

fn of(event: Portable) -> Probe<'static> {
    Probe::sample(Event::portable(event))
}

#[track_caller]
fn assert_refused(part: Part, probes: &[Probe], cause: NoDetail) {
    let (machine, event) = (boot(part, 1), probes.len() as u8 - 1);
    let refusal = Err(Error::NoDetail { event, cause });
    let writes = machine.writes_of(|| assert_eq!(machine.profiler.start(probes), refusal));
    assert_eq!(writes, []);
}

#[test]
fn a_part_that_lacks_the_feature_says_why() {
    let (precise, exact, data) = (
        of(DcMisses).precise(),
        of(DcMisses).exact(),
        of(DcMisses).data(),
    );
    let branches = of(Cycles).branches();
    let guest = Part::intel(0x5_0654, [0x0730_0402, 0, 0, 0x603]).virtualised();
    for (part, probe, cause) in [
        (Part::real("p6"), precise, NoDetail::NOT_PRECISE),
        (Part::amd(0xF4A), precise, NoDetail::NOT_PRECISE),
        (
            skylake().preset(0x1A0, 1 << 12),
            precise,
            NoDetail::NOT_PRECISE,
        ),
        (
            skylake().preset(0x345, 0x7C5),
            precise,
            NoDetail::NOT_PRECISE,
        ),
        (guest.clone(), precise, NoDetail::PEBS_HIDDEN),
        (
            Part::amd(0xA1_0F11).virtualised(),
            precise,
            NoDetail::IBS_HIDDEN,
        ),
        (
            Part::emulated("k7"),
            precise,
            NoDetail::NOT_PRECISE_EMULATED,
        ),
        (core2(0x6FB), precise, NoDetail::PEBS_ERRATA),
        (
            zen3().preset(0xC001_103A, 0),
            precise,
            NoDetail::IBS_NOT_ROUTED,
        ),
        (atom(2), exact, NoDetail::NOT_EXACT),
        (penryn(), data, NoDetail::NO_DATA),
        (ice_lake_guest(), data, NoDetail::NO_DATA),
        (zen3(), branches, NoDetail::NO_BRANCHES),
        (
            zen4().leaf(0x8000_0022, 0, [3, 0x106, 0, 0]),
            branches,
            NoDetail::NO_BRANCHES,
        ),
        (guest, branches, NoDetail::BRANCHES_HIDDEN),
        (
            Part::emulated("p6"),
            branches,
            NoDetail::NO_BRANCHES_EMULATED,
        ),
        (atom(2), branches, NoDetail::BRANCHES_ERRATUM),
    ] {
        assert_refused(part, &[probe], cause);
    }
    boot(atom(2), 1).profiler.start(&[precise]).unwrap();
    boot(core2(0x6FB), 1).profiler.start(&[branches]).unwrap();
}

#[test]
fn an_event_that_lacks_it_says_why() {
    let raw = |select| Probe::sample(Event::raw(select)).precise();
    for (part, probe, cause) in [
        (nehalem(), raw(0x0151), NoDetail::NO_PEBS_EVENT),
        (
            nehalem(),
            of(BranchMisses).precise(),
            NoDetail::NO_PEBS_EVENT,
        ),
        (skylake(), raw(0x0100_08D1), NoDetail::NO_PEBS_EVENT),
        (ice_lake(), of(IcMisses).precise(), NoDetail::NO_PEBS_EVENT),
        (zen4(), of(IcMisses).precise(), NoDetail::NO_IBS_EVENT),
        (
            amd(0x10_0F22, 0),
            of(DcMisses).precise(),
            NoDetail::NO_IBS_EVENT,
        ),
        (skylake(), of(Cycles).data(), NoDetail::NO_DATA_EVENT),
        (nehalem(), of(DtlbMisses).data(), NoDetail::NO_DATA_EVENT),
        (zen4(), of(Branches).data(), NoDetail::NO_DATA_EVENT),
        (
            zen4(),
            of(Cycles).precise().branches(),
            NoDetail::BRANCHES_WITH_IBS,
        ),
        (
            skylake(),
            Probe::sample(Event::TIME).branches(),
            NoDetail::NOT_RANDOM,
        ),
        (
            skylake(),
            COUNT_INSTRUCTIONS.precise(),
            NoDetail::NOT_RANDOM,
        ),
        (
            skylake(),
            of(Cycles).exact_period().exact(),
            NoDetail::NOT_RANDOM,
        ),
        (
            skylake(),
            of(Cycles).exact().exact_period(),
            NoDetail::NOT_RANDOM,
        ),
    ] {
        assert_refused(part, &[probe], cause);
    }
    for part in [zen4(), nehalem()] {
        let probes = [of(DcMisses).data(), of(CacheMisses).data()];
        assert_refused(part.clone(), &probes, NoDetail::ONE_AT_A_TIME);
        let too_short = boot(part, 1)
            .profiler
            .start(&[sample(Cycles, 499).precise()]);
        assert_eq!(too_short, Err(Error::PeriodTooShort { event: 0, min: 500 }));
    }
}

#[test]
fn what_another_user_has_on_any_cpu_is_left_alone() {
    let (precise, branches) = (of(DcMisses).precise(), of(Cycles).branches());
    for (part, msr, value, probe) in [
        (skylake(), 0x3F1, 8, precise),
        (skylake(), 0x1D9, 0xC0, precise),
        (skylake(), 0x1D9, 1, branches),
        (nehalem(), 0x1D9, 1, of(DcMisses).exact()),
        (granite_rapids(), 0x14CE, 7, branches),
        (zen4(), 0xC000_010F, 0x40, branches),
        (zen4(), 0xC001_1033, 0x2_1000, precise),
        (zen4(), 0x851, 0xF9, precise),
    ] {
        let machine = boot(part, 2);
        machine.cpu(1).part.write(msr, value);
        let (event, cause) = (0, NoDetail::IN_USE);
        assert_eq!(
            machine.profiler.start(&[probe]),
            Err(Error::NoDetail { event, cause })
        );
        assert_eq!(machine.cpu(1).part.read(msr), value);
        machine.on_each(|_| assert_eq!(machine.detect().held, 0));
    }
}

#[test]
fn only_a_kernel_that_asks_offers_detail_or_lends_memory_for_it() {
    assert!(SETUP.detail().minimum_bytes() > SETUP.minimum_bytes() + 2048);
    let in_detail = |bits| EventConfig {
        mode: Mode::SampleInDetail(Detail { bits }),
        ..sampled(1000)
    };
    let (event, cause) = (0, NoDetail::NOT_SET_UP);
    for (setup, answer) in [
        (SETUP, Err(Error::NoDetail { event, cause })),
        (SETUP.detail(), Ok(())),
    ] {
        let mut host = Host::new(&Machine::new([skylake()]).booted(setup, 0));
        assert!(host.start(&[in_detail(2)]).is_err() && host.start(&[in_detail(0x11)]).is_err());
        assert_eq!(host.start(&[in_detail(3)]), answer);
        let offers = records(&host.received)
            .into_iter()
            .find_map(|it| match it.1 {
                Record::Capabilities(all) => Some(all.has(Capabilities::DETAIL)),
                _ => None,
            });
        assert_eq!(offers, Some(answer.is_ok()));
    }
}

#[test]
fn each_reason_keeps_its_number_and_fits_a_c_kernels_message() {
    for number in 0..=u8::MAX {
        let reason = NoDetail::from(number);
        assert_eq!(u8::from(reason), number);
        assert!(reason.to_string().len() <= 175, "{reason}");
    }
}

#[test]
fn sandy_bridge_needs_the_microcode_that_mends_its_pebs() {
    let probes = [of(Instructions).precise()];
    for (signature, mended) in [(0x2_06A7, 0x28), (0x2_06D6, 0x618), (0x2_06D7, 0x70C)] {
        let old = sandy_bridge_with(signature, mended - 1);
        assert_refused(old, &probes, NoDetail::PEBS_MICROCODE);
        let machine = boot(sandy_bridge_with(signature, mended), 1);
        machine.profiler.start(&probes).unwrap();
    }
}

/// These parts fault on any access to the registers that they lack.
#[test]
fn a_feature_that_a_hypervisor_only_announces_is_not_touched() {
    let ibs = Part::amd(0xA1_0F11)
        .leaf(0x8000_0001, 0, [0, 0, 1 << 10, 0])
        .leaf(0x8000_001B, 0, [0xBFF, 0, 0, 0]);
    let (precise, branches) = (of(Cycles).precise(), of(Cycles).branches());
    assert_refused(ibs.virtualised(), &[precise], NoDetail::IBS_HIDDEN);

    let announcing_lbrs = |part: Part| {
        (part.last_leaf(0x1C).leaf(7, 0, [0, 0, 0, 1 << 19])).leaf(0x1C, 0, [0xB, 7, 7, 0])
    };
    // The first cannot say that they are frozen, and the second names no format for them.
    let version_2 = ice_lake_guest().preset(0x345, 0x4FF);
    let version_5 = ice_lake_guest().leaf(0xA, 0, [0x0830_0805, 0, 0, 0x603]);
    for part in [version_2, version_5].map(announcing_lbrs) {
        assert_refused(part, &[branches], NoDetail::BRANCHES_HIDDEN);
    }
}
