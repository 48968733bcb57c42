//! The built-in tables.

use barepmc_events::Pmu::*;
use barepmc_events::internal::{Code, Parts};
use barepmc_events::{Catalog, Event, Pmu, tables};

use crate::{assert_selects, event};

pub const PMUS: [Pmu; 11] = [
    Ppro, Pentium2, Pentium3, PentiumM, Yonah, Core2, Atom, Nehalem, Westmere, K7, K8,
];

/// The build script works out the entries, and the parser does so again from the masks.
#[test]
fn every_name_and_alias_parses_to_its_entry() {
    for pmu in PMUS {
        for entry in Catalog::new()
            .entries(Some(pmu))
            .iter()
            .filter(|entry| entry.event.code() != Code::Time)
        {
            let encoding = |event: &Event| {
                (
                    event.select_on(pmu),
                    event.extra_msr(),
                    event.counters_on(pmu),
                )
            };
            assert_ne!(entry.event.counters_on(pmu), 0, "{} on {pmu}", entry.name);
            for name in entry.aliases.iter().chain([&entry.name]) {
                assert_eq!(
                    encoding(&event(pmu, name)),
                    encoding(&entry.event),
                    "{name} on {pmu}"
                );
            }
        }
    }
}

#[test]
fn a_constant_fits_only_where_it_means_the_same() {
    let fitting = |event: Event| {
        Pmu::ALL
            .iter()
            .copied()
            .filter(|&pmu| event.fits(pmu))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        fitting(tables::p6::ITLB_MISS),
        [Ppro, Pentium2, Pentium3, PentiumM]
    );
    assert_eq!(fitting(tables::p6::L2_LD), [Ppro, Pentium2, Pentium3]);
    assert_eq!(fitting(tables::corei7::L2_RQSTS_MISS), [Nehalem, Westmere]);
    assert_eq!(
        fitting(tables::corei7::MEM_UNCORE_RETIRED_LOCAL_DRAM),
        [Nehalem]
    );
    assert_eq!(fitting(tables::k7::DATA_CACHE_MISSES), [K7]);
    assert_eq!(fitting(Event::raw(0xC0)), Pmu::ALL);
    assert_eq!(
        tables::atom::L2_LD_SELF_DEMAND_MESI.name(),
        "L2_LD.SELF.DEMAND.MESI"
    );
}

/// Reads `name=code` pairs.
fn assert_codes(pmu: Pmu, prefix: &str, pairs: &str) {
    for (name, select) in pairs
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
    {
        assert_selects(
            pmu,
            &[(
                &format!("{prefix}{name}"),
                u64::from_str_radix(select, 16).unwrap(),
            )],
        );
    }
}

#[test]
fn every_event_of_pmc_k7() {
    assert_codes(K7, "k7-", "
        dc-accesses=40 dc-misses=41 dc-refills-from-l2=1f42 dc-refills-from-system=1f43 dc-writebacks=1f44
        hardware-interrupts=cf ic-fetches=80 ic-misses=81 interrupts-masked-cycles=cd
        interrupts-masked-while-pending-cycles=ce l1-and-l2-dtlb-misses=46 l1-dtlb-miss-and-l2-dtlb-hits=45
        l1-itlb-misses=84 l1-l2-itlb-misses=85 misaligned-references=47 retired-branches=c2
        retired-branches-mispredicted=c3 retired-far-control-transfers=c6 retired-instructions=c0
        retired-ops=c1 retired-resync-branches=c7 retired-taken-branches=c4
        retired-taken-branches-mispredicted=c5");
}

/// The page gives `br-miss-pred-taken-ret` as C9, which is `br-taken-retired`. hwpmc has CA.
#[test]
fn every_event_of_pmc_p6() {
    assert_codes(Ppro, "p6-", "
        baclears=e6 br-bogus=e4 br-inst-decoded=e0 br-inst-retired=c4 br-miss-pred-retired=c5
        br-miss-pred-taken-ret=ca br-taken-retired=c9 btb-misses=e2 bus-bnr-drv=61 bus-data-rcv=64
        bus-drdy-clocks=62 bus-hit-drv=7a bus-hitm-drv=7b bus-lock-clocks=63 bus-req-outstanding=60
        bus-snoop-stall=7e bus-tran-any=70 bus-tran-brd=65 bus-tran-burst=6e bus-tran-def=6d
        bus-tran-ifetch=68 bus-tran-inval=69 bus-tran-mem=6f bus-tran-pwr=6a bus-tran-rfo=66
        bus-trans-io=6c bus-trans-p=6b bus-trans-wb=67 cpu-clk-unhalted=79 cycles-div-busy=14
        cycles-int-pending-and-masked=c7 cycles-int-masked=c6 data-mem-refs=43 dcu-lines-in=45
        dcu-m-lines-in=46 dcu-m-lines-out=47 dcu-miss-outstanding=48 div=13 flops=c1 fp-assist=11
        fp-comps-ops-exe=10 hw-int-rx=c8 ifu-ifetch=80 ifu-ifetch-miss=81 ifu-mem-stall=86 ild-stall=87
        inst-decoded=d0 inst-retired=c0 itlb-miss=85 l2-ads=21 l2-dbus-busy=22 l2-dbus-busy-rd=23
        l2-ifetch=f28 l2-ld=f29 l2-lines-in=24 l2-lines-out=26 l2-m-lines-inm=25 l2-m-lines-outm=27
        l2-rqsts=f2e l2-st=f2a ld-blocks=3 misalign-mem-ref=5 mul=12 partial-rat-stalls=d2
        resource-stalls=a2 sb-drains=4 segment-reg-loads=6 uops-retired=c2");
    assert_codes(Pentium2, "p6-", "
        fp-mmx-trans=cc mmx-assist=cd mmx-instr-exec=b0 mmx-instr-ret=ce mmx-instr-type-exec=3fb3
        mmx-sat-instr-exec=b1 mmx-uops-exec=fb2 ret-seg-renames=d6 seg-reg-renames=fd5 seg-rename-stalls=fd4");
    assert_codes(
        Pentium3,
        "p6-emon-kni-",
        "comp-inst-ret=d9 inst-retired=d8 pref-dispatched=7 pref-miss=4b",
    );
    assert_codes(PentiumM, "p6-", "
        br-bac-missp-exec=8a br-call-exec=92 br-call-missp-exec=93 br-cnd-exec=8b br-cnd-missp-exec=8c
        br-ind-call-exec=94 br-ind-exec=8d br-ind-missp-exec=8e br-inst-exec=88 br-missp-exec=89
        br-ret-bac-missp-exec=91 br-ret-exec=8f br-ret-missp-exec=90 emon-esp-uops=d7 emon-est-trans=58
        emon-fused-uops-ret=da emon-pref-rqsts-dn=f8 emon-pref-rqsts-up=f0 emon-simd-instr-retired=ce
        emon-sse-sse2-comp-inst-retired=d9 emon-sse-sse2-inst-retired=d8 emon-synch-uops=d3
        emon-thermal-trip=59 emon-unfusion=db l2-m-lines-outm=3027");
}

#[test]
fn events_of_pmc_core2_that_libpfm_lacks() {
    assert_codes(Core2, "", "
        INST_RETIRED.VM_H=8c0 L1D_CACHE_LOCK_DURATION=1042 RAT_STALLS.OTHER_SERIALIZATION_STALLS=10d2
        RS_UOPS_DISPATCHED.PORT5=20a1 FP_MMX_TRANS_TO_FP=2cc L2_RQSTS.SELF.DEMAND.I_STATE=412e");
}

#[test]
fn intels_value_stands_where_libpfm_has_another() {
    assert_codes(
        Nehalem,
        "",
        "BR_INST_RETIRED:ALL_BRANCHES=4c4 INST_RETIRED:ANY_P=1c0",
    );
    assert_codes(
        Atom,
        "",
        "HW_INT_RCV=c8 L1D_CACHE:LD=a140 BUS_TRANS_RFO:SELF=4066 BR_INST_RETIRED:MISPRED=c5",
    );
    assert_eq!(
        event(Nehalem, "OFFCORE_RESPONSE_0:ANY_DATA").extra_msr(),
        Some((0x1A6, 0xFF11))
    );
}
