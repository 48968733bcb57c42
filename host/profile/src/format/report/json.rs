//! The report as JSON.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::{Options, branches, by_cache_line, by_data, json_tree::Json, walk_end_name};
use crate::{
    analysis::{Detail, Label, Margins, Slice},
    profile::{CONFIDENCE, EventProfile, Profile},
    text::printable,
};

fn entry(label: &Label, own: u64, total: u64, margins: Margins) -> Value {
    json!({
        "name": label.name,
        "self": own,
        "total": total,
        "self_margin": margins.own,
        "total_margin": margins.total,
        "image": label.image,
        "aliases": label.aliases,
        "inlined": label.inlined,
    })
}

/// The fields that an event and a group share, with `own` ones.
fn table<'a>(
    slice: &Slice<'a>,
    options: &Options,
    mut own: Value,
    mut lists: Vec<(&str, Json<'a>)>,
) -> Json<'a> {
    let is_of_data = options.detail.is_of_data();
    let chains = (!is_of_data || options.tree.is_some()).then(|| slice.chains(options.view()));
    let rows = match &chains {
        Some(chains) if !is_of_data => options.rows(chains).0,
        _ => options.rows_of(slice),
    };
    own["samples"] = slice.weight.samples.into();
    own["margin"] = slice.weight.margin_of_half().into();
    let numbers = (0..rows.len()).collect();
    let function = move |number: usize| {
        let row = &rows[number];
        entry(&row.label, row.own, row.total, row.margins)
    };
    lists.push(("functions", Json::Rows(numbers, Box::new(function))));
    if let Some(nodes) = chains.as_ref().and_then(|it| options.nodes(it)) {
        let nodes = nodes.iter().map(|node| {
            let mut entry = entry(node.label, node.own, node.total, node.margins);
            entry["depth"] = node.depth.into();
            entry
        });
        own["tree"] = nodes.collect();
    }
    if slice.profile.has_data() {
        lists.push(("data", by_data::to_json(slice, options)));
    }
    if options.detail == Detail::CacheLine {
        lists.push(("cache_lines", by_cache_line::to_json(slice, options)));
    }
    if slice.profile.has_branches() {
        let (branches, taken) = branches::to_json(slice, options);
        (own["branches"], own["taken_branches"]) = (branches, taken.into());
    }
    Json::object(own, lists)
}

fn event<'a>(profile: &'a Profile, event: &'a EventProfile, options: &Options) -> Json<'a> {
    let causes = event.loss.causes();
    let causes = causes.map(|(cause, lost)| (cause.replace(' ', "_"), Value::from(lost)));
    let own = json!({
        "name": event.name,
        "period": event.config.period,
        "precision": profile.precision(event).name(),
        "overflows": event.overflows,
        "filtered": event.filtered,
        "in_drain": profile.samples_in_drain(event),
        "in_profiler": profile.samples_in_profiler(event),
        "lost": event.loss.total(),
        "lost_by_cause": Map::from_iter(causes),
    });
    let mut lists = Vec::new();
    if !options.groups.is_empty() {
        let slices = profile.slices(event, &options.groups);
        let groups = slices.iter().map(|slice| {
            let mut own = json!({"name": slice.name});
            let groups = options.groups.iter();
            for (key, value) in groups.flat_map(|it| it.fields(profile, slice.buckets[0])) {
                own[key] = value;
            }
            table(slice, options, own, Vec::new())
        });
        lists.push(("groups", Json::List(groups.collect())));
    }
    table(&profile.whole(event), options, own, lists)
}

/// Writes one JSON object.
pub fn write_json(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let counts = &profile.diagnostics;
    let ends = counts.walk_ends.iter();
    let ends = ends.map(|(&end, &samples)| (walk_end_name(end).to_owned(), Value::from(samples)));
    let events = profile.events.iter().map(|it| event(profile, it, options));
    let report = json!({
        "source": profile.source_name(),
        "processor": profile.processor,
        "kernel": profile.kernel_name(),
        "seconds": profile.seconds,
        "confidence": CONFIDENCE,
        "lost": profile.lost,
        "damaged_frames": profile.damaged_frames,
        "nmi_share": profile.nmi_share,
        "drain_share": profile.drain_share,
        "diagnostics": {
            "samples": counts.samples,
            "unclaimed": counts.unclaimed,
            "unknown_object": counts.unknown_object,
            "dubious_frames": counts.dubious_frames,
            "cut_chains": counts.cut_chains,
            "missing_callers": counts.missing_callers,
            "truncated": counts.truncated,
            "walk_ends": Map::from_iter(ends),
            "images": counts.images,
            "unreadable_images": counts.unreadable_images,
            "unverified_images": counts.unverified_images,
        },
        "warnings": Vec::from_iter(profile.warnings.iter().map(|it| printable(it))),
    });
    let report = Json::object(report, vec![("events", Json::List(events.collect()))]);
    serde_json::to_writer_pretty(&mut *out, &report)?;
    writeln!(out)
}
