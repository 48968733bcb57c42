//! Every JSON and CSV output against `docs/json.md`, whose tables are the promise.

use std::collections::{BTreeMap, BTreeSet};

use barepmc_synthetic::Builder;
use barepmc_wire::{Code, Count, Record, Region, Slice, Source, truncated};
use serde_json::{Value, json};

use crate::budgets::with_stored_baseline;
use crate::reports::{detail, known::Known};
use crate::support::Sandbox;

const PAGE: &str = include_str!("../../../../docs/json.md");

/// The page's tables, and which of their fields an output has had.
struct Tables {
    /// Each field's type, by the anchor of the table's heading.
    types: BTreeMap<String, BTreeMap<&'static str, &'static str>>,
    seen: BTreeSet<(String, String)>,
}

impl Tables {
    fn read() -> Self {
        let (mut types, mut anchor) = (BTreeMap::<_, BTreeMap<_, _>>::new(), String::new());
        for line in PAGE.lines().take_while(|line| *line != "## CSV") {
            if line.starts_with('#') {
                let heading = line.trim_start_matches(['#', ' ']);
                anchor = heading.to_lowercase().replace(' ', "-");
            } else if let ["", names, kind, _, ""] = line.split('|').collect::<Vec<_>>()[..] {
                for name in names.split('`').skip(1).step_by(2) {
                    let table = types.entry(anchor.clone()).or_default();
                    table.insert(name, kind.trim());
                }
            }
        }
        let seen = BTreeSet::new();
        Self { types, seen }
    }

    fn check(&mut self, value: &Value, kind: &str) -> Result<(), String> {
        let kind = kind.trim_end_matches(" or absent");
        let fits = match (kind, value) {
            (_, Value::Null) => kind.ends_with(" or null"),
            _ if kind.ends_with(" or null") => {
                return self.check(value, kind.trim_end_matches(" or null"));
            }
            (_, Value::Array(items)) if kind.starts_with("list of ") => {
                let kind = kind.trim_start_matches("list of ");
                return items.iter().try_for_each(|item| self.check(item, kind));
            }
            ("integers by name", Value::Object(fields)) => fields.values().all(Value::is_u64),
            (_, Value::Object(_)) if kind.starts_with('[') => {
                let anchor = kind.trim_end_matches(')').split_once("(#").unwrap().1;
                return self.check_object(value, anchor);
            }
            ("integer", _) => value.is_u64(),
            ("number", Value::Number(_)) | ("text", Value::String(_)) => true,
            _ => kind == "boolean" && value.is_boolean(),
        };
        fits.then_some(()).ok_or(format!("{value} is no {kind}"))
    }

    fn check_object(&mut self, object: &Value, anchor: &str) -> Result<(), String> {
        let (table, fields) = (self.types[anchor].clone(), object.as_object().unwrap());
        for (name, value) in fields {
            let kind = table.get(&**name);
            let kind = kind.ok_or(format!("`{name}` is not in the table {anchor}"))?;
            (self.check(value, kind)).map_err(|why| format!("{name}: {why}"))?;
            self.seen.insert((anchor.into(), name.clone()));
        }
        let mut promised = table.iter().filter(|it| !it.1.ends_with(" or absent"));
        match promised.find(|(name, _)| !fields.contains_key(**name)) {
            Some((name, _)) => Err(format!("`{name}` of the table {anchor} is missing")),
            None => Ok(()),
        }
    }
}

/// Counts with a ratio, a task's turn, and a function's call.
fn save_counts(sandbox: &Sandbox) {
    use barepmc_events::Portable::{Cycles, Instructions};
    let mut stream = Builder::new().counted("cycles").counted("instructions");
    for (event, portable) in stream.events.iter_mut().zip([Cycles, Instructions]) {
        event.code = Code::Portable(portable.id());
    }
    let counts = [0, 1].map(|event| Count {
        event,
        cpu: Some(0),
        value: 100,
        ..Count::default()
    });
    let turn = Record::Slice(Slice {
        task: 1,
        ended: Builder::STARTED + 10,
        cpu: 0,
        event: 0,
        ticks: 5,
        value: 7,
    });
    let call = Record::Region(Region {
        name: truncated("main"),
        cpu: 0,
        event: 0,
        ended: Builder::STARTED + 10,
        ticks: 0,
        value: Some(7),
    });
    stream.source = Source::EmulatedOutside;
    stream
        .describe()
        .spawn(1, 0, "init")
        .record(&turn)
        .record(&call);
    let bytes = stream.reading(1, &counts, true).finish();
    std::fs::write(sandbox.path("counts"), bytes).unwrap();
}

#[test]
fn the_page_has_every_field_and_no_other() {
    let (known, sandbox) = (Known::recorded(), with_stored_baseline());
    save_counts(&sandbox);
    let groups = "--group cpu,task,image,ring,interrupts -I 1";
    let run = "run --baseline b.json kernel --json";
    let detailed = detail::recorded();
    let outputs = [
        (
            "report",
            detailed.run("report --json --by cache-line --group ring"),
        ),
        ("annotate", detailed.run("annotate --json")),
        ("report", known.run("report --json")),
        (
            "report",
            known.run(&format!("report --json --callees {groups}")),
        ),
        ("annotate", known.run("annotate --json")),
        ("diff", known.run("diff --json barepmc.data barepmc.data")),
        ("stat", sandbox.run("stat --json counts")),
        ("stat", sandbox.run("stat --json -I 1 counts")),
        ("run", sandbox.run(&format!("{run} budget rounds=102"))),
        ("run", sandbox.run(&format!("{run} fewer"))),
        ("run", sandbox.run("run --json absent")),
        (
            "check",
            sandbox.run("check --json --demo --cpu p6 --sweep --pmu-option fault=rdpmc"),
        ),
    ];
    let mut tables = Tables::read();
    for (command, outcome) in outputs {
        if let Err(why) = tables.check_object(&outcome.json(), command) {
            panic!("{command}: {why}");
        }
    }
    for words in ["--pmu corei7", "time cycles:u,period=999"] {
        let events = sandbox.run(&format!("list --json {words}")).json();
        tables.check(&events, "list of [event](#list)").unwrap();
    }
    for (anchor, table) in &tables.types {
        for name in table.keys() {
            let field = (anchor.clone(), name.to_string());
            assert!(tables.seen.contains(&field), "no output has {field:?}");
        }
    }

    for csv in [
        known.run("report --csv"),
        detailed.run("report --csv --by data"),
        detailed.run("report --csv --by cache-line"),
        detailed.run("report --csv --branches"),
        sandbox.run("stat --csv counts"),
    ] {
        let columns = csv.stdout.lines().next().unwrap();
        assert!(PAGE.contains(&format!("`{columns}`")), "{columns}");
    }
}

#[test]
fn a_field_that_is_new_gone_or_of_another_type_is_noticed() {
    for (ratio, complaint) in [
        (
            json!({"value": 1, "unit": "%", "new": 1}),
            "`new` is not in",
        ),
        (json!({"value": 1}), "`unit` of the table ratio is missing"),
        (json!({"value": "1", "unit": "%"}), "is no number"),
        (json!({"value": null, "unit": "%"}), "is no number"),
    ] {
        let why = Tables::read().check_object(&ratio, "ratio").unwrap_err();
        assert!(why.contains(complaint), "{why}");
    }
}
