//! Last branches: their kinds, the NMI's own among them, and the callers that they show.

use barepmc_profile::{
    Report,
    internal::{
        Profile,
        format::report::{write_json, write_text},
        wire::{Detail, NodeKind, Prediction, WalkEnd},
    },
};
use barepmc_synthetic::branches;
use serde_json::Value;

use crate::{Built, assert_warns, names, profile, text_of, with_elfs};

/// It has no frame pointers. Local labels would split a function that had no size.
const SOURCE: &str = r"
.macro function name
.globl \name
.type \name, @function
\name:
.endm
.macro end name
.size \name, . - \name
.endm
.text
function top
    nop
call_middle: call middle
    ret
end top
function middle
call_done: call done
after_done: nop
call_leaf: call *%rax
    ret
end middle
function done
done_returns: ret
end done
function leaf
again: dec %rcx
loop_back: jnz again
    ret
end leaf
function nmi_stub
call_handler: call barepmc_handle_nmi
after_handler: nop
leave_nmi: iretq
end nmi_stub
function barepmc_handle_nmi
handler_returns: ret
end barepmc_handle_nmi
";

/// The profile of 100 samples at `leaf` with no walk, and with branches between these labels.
fn sampled(built: &Built, leaf: &str, taken: &[[&str; 2]]) -> Profile {
    let taken = taken.iter().map(|it| it.map(|label| built.at(label)));
    let taken = Vec::from_iter(taken.map(|[from, to]| (from, to, Prediction::Unknown)));
    let mut nodes = vec![
        (NodeKind::Root(WalkEnd::NotWalked), 0),
        (NodeKind::Interrupted, built.at(leaf)),
    ];
    nodes.extend(branches(&taken));
    let mut stream = built.stream_in(Detail::BRANCHES);
    stream.sample_nodes(&nodes, 100);
    profile(&stream.load(), with_elfs(&[&built.elf])).unwrap()
}

/// Each row as `kind from to taken`.
fn rows(profile: &Profile) -> Vec<String> {
    let report = text_of(|out| write_json(profile, &Report::default(), out));
    let report: Value = serde_json::from_str(&report).unwrap();
    let rows = report["events"][0]["branches"].as_array().unwrap().iter();
    let row = |it: &Value| {
        assert_eq!(it["mispredicted"], Value::Null);
        let (from, to) = (&it["from"]["function"], &it["to"]["function"]);
        format!("{} {from} {to} {}", it["kind"], it["taken"]).replace('"', "")
    };
    rows.map(row).collect()
}

const LOOP: [&str; 2] = ["loop_back", "again"];
const WAY_IN: [[&str; 2]; 6] = [
    LOOP,
    LOOP,
    ["call_leaf", "leaf"],
    ["done_returns", "after_done"],
    ["call_done", "done"],
    ["call_middle", "middle"],
];

#[test]
fn unreturned_calls_give_a_flat_sample_its_callers() {
    let built = Built::kernel(&[("code.S", SOURCE)], "");
    let profile = sampled(&built, "loop_back", &WAY_IN);
    assert_eq!(names(&profile), ["[truncated];top;middle;leaf"]);
    assert_warns(&profile, "only the callers that their last branches show");
    assert_eq!(
        rows(&profile),
        [
            "conditional leaf leaf 200",
            "call top middle 100",
            "call middle done 100",
            "indirect_call middle leaf 100",
            "return done middle 100"
        ]
    );

    // Entries from before a gap, as another task leaves them, are not callers.
    let stale = sampled(&built, "loop_back", &[LOOP, ["call_middle", "middle"]]);
    assert_eq!(names(&stale), ["leaf"]);
}

#[test]
fn the_way_into_an_nmi_and_out_of_the_last_is_left_out() {
    let built = Built::kernel(&[("code.S", SOURCE)], "");
    let handler = ["call_handler", "barepmc_handle_nmi"];
    let way_out = [["leave_nmi", "again"], ["handler_returns", "after_handler"]];
    // The interrupted instruction is itself a branch, whose own entries must stay.
    let log = [
        &[handler, ["loop_back", "nmi_stub"], LOOP, LOOP][..],
        &way_out,
    ]
    .concat();
    let profile = sampled(&built, "loop_back", &log);
    assert_eq!(rows(&profile), ["conditional leaf leaf 200"]);

    let just_the_iret = sampled(&built, "loop_back", &[LOOP, way_out[0]]);
    assert_eq!(rows(&just_the_iret), ["conditional leaf leaf 100"]);

    let mut report = Report::default();
    report.branches = true;
    let text = text_of(|out| write_text(&profile, &report, out));
    assert!(
        text.contains("do not say which branches were mispredicted"),
        "{text}"
    );
    assert!(!text.contains("0.0%"), "{text}");

    let only_the_handlers = sampled(&built, "loop_back", &[handler]);
    let text = text_of(|out| write_text(&only_the_handlers, &report, out));
    assert!(text.contains("but for those of its NMI"), "{text}");
}
