//! perf's modifiers for precise samples, and its name for load latency.

use barepmc_events::Pmu::*;
use barepmc_events::Precision::*;
use barepmc_events::{Catalog, Event, Problem};

use crate::event;

#[test]
fn each_p_raises_the_precision() {
    #[rustfmt::skip]
    let cases = [
        ("cycles", Any), ("cycles:P", Best), ("cycles:p", Near), ("cycles:pp", Exact),
        ("cycles:ppp", Exact), ("cycles:pup", Exact), ("cycles:p:k:p", Exact), ("cycles:pP", Near),
        ("cpu/event=0xc0/upp", Exact), ("rc0,p", Near), ("{cycles:p}:p", Exact),
    ];
    for (spec, expected) in cases {
        let found = Catalog::new().resolve(spec, Some(Nehalem)).unwrap();
        assert_eq!((found.len(), found[0].precision), (1, expected), "{spec}");
    }
    assert_eq!(event(Nehalem, "cycles:upp"), event(Nehalem, "cycles:u"));
}

#[test]
fn a_kernels_parser_refuses_what_an_event_cannot_hold() {
    let error = Event::parse("cycles:upp", Core2, &[]).unwrap_err();
    assert_eq!((error.problem, error.span), (Problem::Precise, 7..10));
    assert!(Event::parse("cycles:P", Core2, &[]).is_ok());
}

/// The encodings are those that Linux 6.12 gives in sysfs.
#[test]
fn mem_loads_is_each_pmus_load_latency_event() {
    for (pmu, select) in [(Nehalem, 0x100B), (Skylake, 0x01CD), (Gracemont, 0x05D0)] {
        for (spec, threshold) in [("mem-loads", 3), ("cpu/mem-loads,ldlat=30/P", 30)] {
            let event = event(pmu, spec);
            assert_eq!(event.select_on(pmu), Some(select));
            assert_eq!(event.extra_msr(), Some((0x3F6, threshold)));
        }
    }
    for pmu in [Core2, Zen4] {
        let error = Catalog::new().resolve("mem-loads", Some(pmu)).unwrap_err();
        assert!(
            error.to_string().contains("it is an event of nehalem"),
            "{error}"
        );
    }
}

#[test]
fn an_event_that_a_file_marks_for_pebs_is_as_precise_as_it_can_be() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let events = r#"[
        {"EventName": "BR_INST_RETIRED.ALL_BRANCHES", "EventCode": "0xC4", "PEBS": "1"},
        {"EventName": "BR_INST_RETIRED.ALL_BRANCHES_PEBS", "EventCode": "0xC4", "UMask": "4", "PEBS": "2"}
    ]"#;
    std::fs::write(&file, events).unwrap();
    let mut catalog = Catalog::new();
    catalog.load(&file).unwrap();
    for (mask, expected) in [("", Any), ("_pebs:k", Best), ("_pebs:pp", Exact)] {
        let spec = format!("br_inst_retired.all_branches{mask}");
        let found = catalog.resolve(&spec, Some(Skylake)).unwrap();
        assert_eq!(found[0].precision, expected, "{spec}");
    }
}
