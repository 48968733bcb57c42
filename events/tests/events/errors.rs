//! Mistakes are pointed at, and come with a way out.

use barepmc_events::Pmu::*;
use barepmc_events::Problem::*;
use barepmc_events::{Catalog, Pmu, SpecError};

#[track_caller]
fn error(pmu: Pmu, list: &str) -> SpecError {
    Catalog::new().resolve(list, Some(pmu)).expect_err(list)
}

#[test]
fn each_mistake_is_found_where_it_is() {
    let byte = BadNumber { min: 0, max: 255 };
    #[rustfmt::skip]
    let cases = [
        (Core2, "", NoEvent, ""), (Core2, "cycles,,mul", NoEvent, ""), (Core2, "edge", NoEvent, "edge"),
        (Core2, "cpu/event=0x3c", Unbalanced, "/"), (Core2, "{cycles,mul", Unbalanced, "{"),
        (Core2, "cycles,instrctions:k", UnknownEvent, "instrctions"), (Core2, "ref", UnknownEvent, "ref"),
        (Nehalem, "L1D_REPX", UnknownEvent, "L1D_REPX"), (Core2, "cycles-ish", UnknownEvent, "cycles-ish"),
        (Nehalem, "L2_RQSTS.MISSES:k", UnknownMask, "MISSES"), (Nehalem, "L2_RQSTS:ANY", UnknownMask, "ANY"),
        (Nehalem, "L2_RQSTS:k", MaskNeeded, "L2_RQSTS"), (Pentium3, "p6-l2-ld,umask=m+x", UnknownMask, "x"),
        (Core2, "cycles:x", UnknownQualifier, "x"), (Core2, "cycles,cmsk=2", UnknownQualifier, "cmsk"),
        (Core2, "cycles,cmask=256", byte, "256"), (Core2, "cycles,cmask=-1", byte, "-1"),
        (Core2, "cycles,cmask", byte, "cmask"), (Core2, "event=0x1c0", byte, "event=0x1c0"),
        (Core2, "cycles,period=0", BadNumber { min: 1, max: u64::MAX }, "0"),
        (Core2, "cycles,umask=1", Inapplicable, "umask=1"), (Core2, "time,edge", Inapplicable, "edge"),
        (Core2, "mul,offcore_rsp=1", Inapplicable, "offcore_rsp=1"),
        (Core2, "cycles,cmask=1,cmask=2", Conflict, "cmask=2"), (Core2, "SSE_PRE_EXEC:L1:L2", Conflict, "L2"),
        (Core2, "INST_RETIRED:ANY_P:LOADS", Conflict, "LOADS"), (Nehalem, "ARITH:DIV:MUL", Conflict, "MUL"),
        (Core2, "L2_LD:MESI,umask=1", Conflict, "umask=1"),
        (Core2, "cycles:u=0:k=0", NoRing, "u=0"), (Core2, "cycles:upppp", TooPrecise, "upppp"),
        (Core2, "cycles,anythread", ReservedBits(1 << 21), "anythread"), (K7, "r100000041", ReservedBits(1 << 32), "r100000041"),
        (Pentium3, "p6-mul,counter=0", WrongCounter(0b10), "counter=0"), (K7, "cycles,counter=4", WrongCounter(0xF), "counter=4"),
        (Core2, "ref-cycles,edge", NoCounter, "ref-cycles"),
        (K7, "cache-misses", NotOnPmu, "cache-misses"), (Pentium3, "k7-dc-misses", NotOnPmu, "k7-dc-misses"),
        (Zen4, "LLC_MISSES", UnknownEvent, "LLC_MISSES"), (Core2, "nhm::INST_RETIRED", NotOnPmu, "nhm::INST_RETIRED"),
    ];
    for (pmu, list, problem, part) in cases {
        let error = error(pmu, list);
        assert_eq!(
            (error.problem, &list[error.span.clone()]),
            (problem, part),
            "{list}"
        );
    }
}

#[test]
fn an_error_underlines_and_suggests() {
    assert_eq!(
        error(K7, "cycles,dc-mises:k").to_string(),
        "unknown event `dc-mises` on k7\n  \
         cycles,dc-mises:k\n         \
         ^^^^^^^^\n\
         help: did you mean `dc-misses`?\n\
         help: `barepmc list --pmu k7` shows its events"
    );
}

#[test]
fn the_nearest_name_comes_first() {
    #[rustfmt::skip]
    let cases = [
        (Pentium3, "p6-itlb-mis", "p6-itlb-miss"), (Core2, "cylces", "cycles"), (Nehalem, "L2_RQST.MISS", "L2_RQSTS.MISS"),
        (Nehalem, "L2_RQSTS.MIS", "MISS"), (Core2, "L2_LD:MESY", "MESI"), (Core2, "cycles,perod=5", "period="),
        (K7, "k7-retired-instructions,egde", "edge"),
    ];
    for (pmu, list, expected) in cases {
        assert_eq!(
            error(pmu, list).suggestions().first().map(String::as_str),
            Some(expected),
            "{list}"
        );
    }
}

#[test]
fn an_event_of_another_model_says_which() {
    assert_eq!(*error(Core2, "k7-dc-misses").valid_on(), [K7]);
    assert_eq!(
        *error(Core2, "L2_RQSTS.MISS").valid_on(),
        [Nehalem, Westmere]
    );
    assert_eq!(
        *error(K7, "p6-itlb-miss").valid_on(),
        [Ppro, Pentium2, Pentium3, PentiumM]
    );
    assert!(
        error(Ppro, "mmx-assist")
            .to_string()
            .contains("it is an event of pentium2, pentium3, pentium-m, yonah")
    );
    assert_eq!(
        *Catalog::new()
            .resolve("k7-dc-misses", None)
            .unwrap_err()
            .valid_on(),
        [K7]
    );
}

#[test]
fn check_accepts_what_some_pmu_would() {
    let catalog = Catalog::new();
    catalog
        .check("k7-dc-misses,L2_RQSTS.MISS,cycles:k")
        .unwrap();
    assert_eq!(
        catalog.check("k7-dc-mises").unwrap_err().suggestions()[0],
        "k7-dc-misses"
    );
    assert_eq!(
        catalog.check("k7-dc-misses,cmask=300").unwrap_err().problem,
        BadNumber { min: 0, max: 255 }
    );
}

#[test]
fn an_error_stays_short_and_has_no_control_characters() {
    let message = error(
        Core2,
        &format!("{}\x1b[2J{}", "mul,".repeat(50), "x".repeat(100_000)),
    )
    .to_string();
    assert!(
        message.len() < 1000 && !message.contains('\x1b'),
        "{message}"
    );
}

/// The letters are those of perf's manual page, perf-list(1).
#[test]
fn each_of_perfs_modifiers_keeps_its_meaning_or_is_refused() {
    let resolve = |list: &str| Catalog::new().resolve(list, Some(Skylake));
    for form in [
        "cycles:",
        "{cycles}:",
        "cycles:k",
        "cpu/event=0x3c,cmask=1/",
        "{cpu/event=0x3c,cmask=1/}:",
    ] {
        let plain = resolve(form.trim_end_matches(':')).unwrap()[0].event;
        for letter in "HPWXb".chars() {
            let found = resolve(&format!("{form}{letter}")).unwrap().remove(0);
            assert_eq!(
                (found.event, found.caution.is_some()),
                (plain, letter == 'H')
            );
        }
        for letter in "IGSDR".chars() {
            let error = resolve(&format!("{form}{letter}")).unwrap_err();
            assert_eq!(error.problem, PerfModifier(letter), "{form}");
            assert!(error.to_string().contains("\nhelp: it "), "{error}");
        }
    }
    for (list, problem) in [
        ("cpu/event=0x3c/e", PerfModifier('e')),
        ("cycles:ue", PerfModifier('e')),
        ("cycles:hH", NoRing),
    ] {
        assert_eq!(error(Skylake, list).problem, problem, "{list}");
    }
    // libpfm has two of the letters too.
    for (list, select, is_doubtful) in [
        ("r3c:e", 0x4_003C, true),
        ("r3c:c=1:e:I", 0x184_003C, false),
    ] {
        let found = resolve(list).unwrap().remove(0);
        assert_eq!(
            (found.event.select_on(Skylake), found.caution.is_some()),
            (Some(select), is_doubtful)
        );
    }
}
