//! `barepmc list`.

use serde_json::json;

use crate::support::Sandbox;

#[test]
fn specs_resolve_to_their_encodings() {
    let rows = Sandbox::new()
        .run("list --pmu core2 --json L2_LINES_IN mul,os,period=10007 cycles:u")
        .succeeds()
        .json();
    assert_eq!(rows[0]["select"], "0x7024");
    assert_eq!(rows[0]["description"], "Lines filled into the L2 cache");
    assert_eq!(rows[1]["name"], "mul,os,period=10007");
    assert_eq!(rows[1]["counters"], json!(["1"]));
    assert_eq!(
        (&rows[1]["user"], &rows[1]["period"]),
        (&json!(false), &json!(10007))
    );
    assert_eq!(rows[2]["counters"], json!(["0", "1", "fixed1"]));
}

#[test]
fn every_listed_event_has_an_encoding_a_counter_and_a_description() {
    for family in ["p6", "k7", "core2", "corei7", "atom", "zen4"] {
        let sandbox = Sandbox::new();
        let mut list = sandbox.barepmc(&format!("list --json --pmu {family}"));
        // The user's own cache may have fetched lists, in which some events have no description.
        let rows = (sandbox.spawn(list.env("BAREPMC_CACHE", "empty")).wait())
            .succeeds()
            .json();
        assert_eq!(rows[0]["name"], "cycles");
        for row in rows.as_array().unwrap() {
            assert!(row["select"].as_str().unwrap().starts_with("0x"), "{row}");
            assert!(
                row["counters"][0].is_string() && row["description"] != "",
                "{row}"
            );
        }
    }
}

#[test]
fn a_word_filters_and_aliases_are_shown() {
    let sandbox = Sandbox::new();
    let rows = sandbox.run("list --pmu k7 --json itlb").succeeds().json();
    let names: Vec<_> = rows
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["name"])
        .collect();
    assert_eq!(
        names,
        [
            "itlb-misses",
            "L1_ITLB_MISS_AND_L2_ITLB_HIT",
            "L1_ITLB_MISS_AND_L2_ITLB_MISS"
        ]
    );
    sandbox
        .run("list --pmu k7 --search interrupts")
        .succeeds()
        .prints("k7-hardware-interrupts");
    sandbox
        .run("list --pmu k7 --search nonesuch")
        .exits(1)
        .says("nonesuch");
}

#[test]
fn a_family_name_covers_its_members() {
    let sandbox = Sandbox::new();
    sandbox
        .run("list --pmu p6 p6-emon-est-trans")
        .succeeds()
        .prints("[on pentium-m]");
    sandbox
        .run("list --pmu pentium3 p6-emon-est-trans")
        .exits(2)
        .says("it is an event of pentium-m");
    sandbox
        .run("list k7-dc-misses")
        .succeeds()
        .prints("[on k7]");
}

#[test]
fn mistakes_are_usage_errors() {
    let sandbox = Sandbox::new();
    sandbox
        .run("list --pmu k7 dc-mises")
        .exits(2)
        .says("did you mean `dc-misses`");
    sandbox
        .run("list --pmu pentium4")
        .exits(2)
        .says("pentium-m");
}

#[test]
fn an_event_file_adds_names_whose_descriptions_stay_text() {
    let sandbox = Sandbox::new();
    let file = r#"[{"EventName": "op_cache.miss", "EventCode": "0x28f", "UMask": "0x4", "BriefDescription": "a\u001b[2Jb"}]"#;
    std::fs::write(sandbox.path("zen.json"), file).unwrap();
    sandbox
        .run("list --event-file zen.json")
        .succeeds()
        .prints("0x20000048f")
        .prints(r"a\u{1b}[2Jb");
    sandbox
        .run("list --event-file absent.json")
        .exits(1)
        .says("absent.json");
}

#[test]
fn every_emulated_model_can_be_listed() {
    let sandbox = Sandbox::new();
    let list = |cpu: &str| {
        let run = sandbox.run(&format!("list dc-misses --cpu {cpu}"));
        run.succeeds().stdout
    };
    for model in barepmc_vpmu::MODELS {
        assert!(list(model.name()).contains("dc-misses"));
    }
    assert_eq!(
        ["penryn", "pineview"].map(list),
        ["core2", "atom"].map(list)
    );
}

#[test]
fn the_default_pmu_is_the_one_that_is_emulated_by_default() {
    let sandbox = Sandbox::new();
    let list = |options| sandbox.run(&format!("list dc-misses {options}")).succeeds();
    let unnamed = list("").says("encodings are for nehalem");
    assert_eq!(unnamed.stdout, list("--cpu corei7").stdout);
}
