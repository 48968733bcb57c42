//! Each tool's way of writing an event, against the values in the manuals.

use barepmc_events::Pmu::*;
use barepmc_events::internal::{Code, Parts};
use barepmc_events::{Catalog, CoreKind, Event, Portable, tables};

use crate::{assert_selects, event};

#[test]
fn pmcstat_forms() {
    #[rustfmt::skip]
    assert_selects(Pentium3, &[
        ("p6-itlb-miss", 0x85), ("P6_IFU_FETCH_MISS", 0x81), ("p6-l2-ld", 0x0F29),
        ("p6-l2-ld,umask=m+e", 0x0C29), ("p6-l2-rqsts,umask=i", 0x012E), ("p6-l2-ld,umask=0x3", 0x0329),
        ("p6-bus-tran-mem,umask=any", 0x206F), ("p6-emon-kni-pref-miss,umask=wos", 0x034B),
        ("p6-mmx-instr-type-exec,umask=packed-multiply+pack", 0x05B3), ("p6-mmx-uops-exec", 0x0FB2),
        ("p6-inst-retired,cmask=2,inv,edge", 0x0284_00C0), ("branch-mispredicts", 0xC5), ("unhalted-cycles", 0x79),
    ]);
    assert_selects(
        PentiumM,
        &[("p6-l2-ld", 0x3F29), ("p6-l2-lines-in,umask=hw+m", 0x1824)],
    );
    #[rustfmt::skip]
    assert_selects(K7, &[
        ("k7-dc-misses", 0x41), ("k7-retired-instructions,os,edge", 0x4_00C0), ("k7-retired-ops,count=3", 0x0300_00C1),
        ("k7-dc-writebacks", 0x1F44), ("k7-dc-writebacks,unitmask=mo", 0x1844), ("k7-dc-refills-from-l2,unitmask=e+s", 0x0642),
        ("interrupts_masked_cycles,edge", 0x4_00CD), ("interrupts_taken", 0xCF),
    ]);
    #[rustfmt::skip]
    assert_selects(Core2, &[
        ("iap-l1i-misses", 0x81), ("iaf-instr-retired.any", 0xC0), ("iaf-cpu-clk-unhalted.ref", 0x300),
        ("L2_LD,core=all,prefetch=exclude,cachestate=mi", 0xC929), ("bus_trans_mem,agent=any", 0x606F),
        ("EXT_SNOOP,agent=any,snoopresponse=hit+hitm", 0x2A77), ("LLC Misses", 0x412E),
    ]);
}

#[test]
fn libpfm_forms() {
    #[rustfmt::skip]
    assert_selects(Core2, &[
        ("L2_LD:MESI", 0x7F29), ("l2_ld:m_state:both_cores:e_state", 0xFC29), ("core::L2_LD:PREFETCH", 0x5F29),
        ("L2_LD:e:i:c=1", 0x0184_7F29), ("RS_UOPS_DISPATCHED_NONE:i=0:c=0", 0xA0), ("UNHALTED_CORE_CYCLES", 0x3C),
    ]);
    // Here E and I are unit masks, so the modifiers need their values.
    assert_selects(
        Ppro,
        &[
            ("L2_LD:MESI", 0x0F29),
            ("L2_LD:E:I", 0x0529),
            ("L2_LD:E:e=1", 0x4_0429),
        ],
    );
    assert_selects(Nehalem, &[("nhm::L2_RQSTS:LD_MISS:RFO_MISS:t", 0x20_0A24)]);
}

#[test]
fn intel_forms() {
    #[rustfmt::skip]
    assert_selects(Nehalem, &[
        ("L2_RQSTS.MISS", 0xAA24), ("l2-rqsts-miss", 0xAA24), ("ARITH.DIV", 0x0184_0114),
        ("UOPS_ISSUED.ANY:c1:i1", 0x0180_010E), ("MACRO_INSTS.FUSIONS_DECODED", 0x01A6),
    ]);
    assert_selects(
        Atom,
        &[("L2_LD.SELF.DEMAND.I_STATE", 0x4129), ("MUL.AR", 0x8112)],
    );
    // The longer event name, BR_INST_RETIRED.MISPRED, must not swallow the start of the mask.
    assert_selects(
        Core2,
        &[
            ("BR_INST_RETIRED.MISPRED", 0xC5),
            ("BR_INST_RETIRED.MISPRED_TAKEN", 0x08C4),
        ],
    );
}

#[test]
fn perf_forms() {
    #[rustfmt::skip]
    assert_selects(Nehalem, &[
        ("r412e", 0x412E), ("R0x412E:u", 0x412E), ("0x412e", 0x412E), ("r53412e", 0x412E),
        ("event=0x2e,umask=0x41", 0x412E), ("umask=65,event=46", 0x412E), ("cpu/config=0x412e/", 0x412E),
        ("cpu/event=0xc0,cmask=2,inv,any/k", 0x02A0_00C0), ("cpu/cmask=1,l2_rqsts.miss/", 0x0100_AA24),
        ("L1-dcache-load-misses", 0x151),
    ]);
    assert_selects(Zen3, &[("event=0x18e,umask=0x18", 0x1_0000_188E)]);
    assert_eq!(
        event(GoldenCove, "cpu_atom/cycles/").core(),
        CoreKind::Small
    );
}

#[test]
fn rings() {
    #[rustfmt::skip]
    let cases = [
        ("cycles", true, true), ("cycles:k", true, false), ("cycles:U", false, true), ("cycles:uk", true, true),
        ("cycles,os", true, false), ("cycles,usr,os", true, true), ("cycles:k=0", false, true),
        ("cycles:u=1:k=0", false, true), ("cpu/event=0x3c/u", false, true), ("time:k", true, false),
    ];
    for (spec, kernel, user) in cases {
        let event = event(Core2, spec);
        assert_eq!(
            (event.counts_kernel(), event.counts_user()),
            (kernel, user),
            "{spec}"
        );
    }
}

#[test]
fn periods_and_counters() {
    let sampled = event(Pentium3, "p6-itlb-miss,counter=1,period=10007");
    assert_eq!(
        (sampled.sample_period(), sampled.counters()),
        (Some(10007), 0b10)
    );
    assert_eq!(
        event(Core2, "cycles/period=1_000_000/").sample_period(),
        Some(1_000_000)
    );
    assert_eq!(
        event(Core2, "instructions:counter=fixed0").counters(),
        1 << 32
    );
}

#[test]
fn auxiliary_msrs() {
    #[rustfmt::skip]
    let cases = [
        (Nehalem, "OFFCORE_RESPONSE_0.DEMAND_RFO.LOCAL_DRAM", (0x1A6, 0x4002)),
        (Westmere, "OFFCORE_RESPONSE.DEMAND_RFO.LOCAL_DRAM", (0x1A6, 0x2002)),
        (Westmere, "OFFCORE_RESPONSE_1:DMND_RFO:DMND_IFETCH", (0x1A7, 0xFF06)),
        (Nehalem, "offcore_response_0,rsp=dmnd_data_rd+remote_dram", (0x1A6, 0x2001)),
        (Nehalem, "MEM_INST_RETIRED:LATENCY_ABOVE_THRESHOLD:ldlat=50", (0x3F6, 50)),
        (Skylake, "cpu/event=0xbb,umask=1,offcore_rsp=0x10001/", (0x1A7, 0x10001)),
    ];
    for (pmu, spec, expected) in cases {
        assert_eq!(event(pmu, spec).extra_msr(), Some(expected), "{spec}");
    }
}

#[test]
fn portable_names_stay_portable() {
    let misses = event(K7, "DC_MISSES:k");
    assert_eq!(misses.code(), Code::Raw, "the K7 table has this name");
    let misses = event(K7, "Branch_Misses,edge");
    assert_eq!(
        (misses.code(), misses.select()),
        (Code::Portable(Portable::BranchMisses), 1 << 18)
    );
    for spec in ["time", "cpu-clock", "TIMER"] {
        assert_eq!(
            Catalog::new().resolve(spec, None).unwrap()[0].event.code(),
            Code::Time
        );
    }
}

#[test]
fn spelling_tells_a_portable_name_from_a_tables() {
    #[rustfmt::skip]
    assert_selects(Nehalem, &[
        ("dtlb-misses", 0x108), ("DTLB-MISSES:k", 0x108), ("dtlb_misses", 0x149), ("dtlb-misses:stlb-hit", 0x1049),
        ("itlb-misses", 0x20C8), ("itlb-misses:any", 0x185),
    ]);
    assert_selects(K7, &[("dtlb_misses", 0x46)]);
}

#[test]
fn lists_split_between_events_and_keep_the_names_typed() {
    #[rustfmt::skip]
    let cases: [(&str, &[&str]); 7] = [
        ("cycles, instructions", &["cycles", "instructions"]),
        ("Mul,os,cmask=2,div,edge", &["Mul,os,cmask=2", "div,edge"]),
        ("cycles,event=0x2e,umask=0x41,event=0xc4", &["cycles", "event=0x2e,umask=0x41", "event=0xc4"]),
        ("cpu/event=0x2e,umask=0x41/k,r3c,cycles/period=5/", &["cpu/event=0x2e,umask=0x41/k", "r3c", "cycles/period=5/"]),
        ("cpu/event=0x2e,name=misses/", &["misses"]),
        ("{cycles,instructions}:k,mul", &["cycles:k", "instructions:k", "mul"]),
        ("L2_LD:MESI:period=7,cycles:k", &["L2_LD:MESI:period=7", "cycles:k"]),
    ];
    for (list, expected) in cases {
        let events = Catalog::new().resolve(list, Some(Core2)).unwrap();
        assert_eq!(
            events.iter().map(|event| &event.name).collect::<Vec<_>>(),
            expected
        );
    }
    let group = Catalog::new()
        .resolve("{cycles,instructions}:k", None)
        .unwrap();
    assert!(group.iter().all(|member| !member.event.counts_user()));
}

#[test]
fn a_kernel_parses_with_the_tables_that_it_passes() {
    assert_eq!(
        Event::parse("cycles:k", K7, &[]).unwrap().select_on(K7),
        Some(0x76)
    );
    assert_eq!(
        Event::parse("k7-ic-fetches", K7, &[&tables::k7::TABLE])
            .unwrap()
            .select(),
        0x80
    );
    assert_eq!(
        Event::parse("MUL", K7, &[&tables::core2::TABLE])
            .unwrap_err()
            .span,
        0..3
    );
}
