//! The table of variables, stacks and pages, as text, JSON and CSV.

use std::io::{self, Write};

use barepmc_wire::DataSource;
use serde_json::{Map, Value, json};

use super::{
    Options,
    columns::{count_width, explain_emptiness, explain_lack, latency, more_rows, share, twig},
    json_tree::Json,
};
use crate::{
    analysis::{Accesses, DataRow, DataTable, Named, Parts, Row, Slice, source_keyword},
    profile::{Holder, Weight},
    text::{NAME_WIDTH, abridged, grouped, percent},
};

/// The most fields, elements and functions beneath a row: in text, and in JSON or if it was named.
const FEW_PARTS: usize = 4;
const MANY_PARTS: usize = 20;
/// The percentage of a row's samples from which a part is worth a line of text.
const NOTABLE: f64 = 5.0;
/// The percentage of all samples from which a row has its parts shown.
const WORTH_PARTS: f64 = 1.0;
/// Fewer samples than this in one element are chance.
const HOT_ELEMENT: u64 = 3;

/// The table, the rows to show, and those that only the limit keeps out.
fn table<'a>(slice: &Slice<'a>, options: &Options) -> (DataTable<'a>, Vec<usize>, Vec<u64>) {
    let buckets = match slice.event.has_data() {
        true => &slice.buckets[..],
        false => &[],
    };
    let table = (slice.profile).data_table(slice.event, buckets, options.subject());
    let (shown, more) = options.choose(table.samples(), slice.weight.samples);
    (table, shown, more)
}

/// The rows in the form that the tables of code have.
pub(super) fn rows(slice: &Slice, options: &Options) -> Vec<Row> {
    let (table, shown, _) = table(slice, options);
    let rows = shown.into_iter().map(|number| table.row(number));
    rows.map(|it| Row::flat(it.label, it.accesses.weight, slice.weight))
        .collect()
}

fn source_name(source: DataSource) -> &'static str {
    match source {
        DataSource::L1 => "L1",
        DataSource::FillBuffer => "pending miss",
        DataSource::L2 => "L2",
        DataSource::L3 => "L3",
        DataSource::OtherCore => "other core",
        DataSource::OtherCoreModified => "other core's write",
        DataSource::Dram => "memory",
        DataSource::RemoteDram => "remote memory",
        DataSource::Uncached => "uncached",
        DataSource::BeyondL1 => "beyond L1",
        _ => "unknown",
    }
}

/// The two commonest sources. Only the first of several gets its share, which is enough to judge by.
fn sources(accesses: &Accesses) -> String {
    match accesses.sources()[..] {
        [] | [(DataSource::Unknown, _)] => "-".to_owned(),
        [(only, _)] => source_name(only).to_owned(),
        [(first, samples), (second, _), ..] => format!(
            "{} {}%, {}",
            source_name(first),
            percent(samples, accesses.samples()).floor(),
            source_name(second)
        ),
    }
}

/// The parts that are worth a line of text each.
fn notable_parts(table: &DataTable, number: usize, all: u64, options: &Options) -> Vec<Named> {
    let row = table.row(number);
    let is_named = options.subject().is_some_and(|it| row.label.is_called(it));
    if options.subject().is_none() && percent(row.accesses.samples(), all) < WORTH_PARTS {
        return Vec::new();
    }
    let limit = if is_named { MANY_PARTS } else { FEW_PARTS };
    let Parts {
        mut fields,
        mut elements,
        mut functions,
    } = table.parts(number, options.inlining, limit);
    let is_notable =
        |it: &Named| is_named || percent(it.accesses.samples(), row.accesses.samples()) >= NOTABLE;
    elements.retain(|it| is_notable(it) && (is_named || it.accesses.samples() >= HOT_ELEMENT));
    // The sum over all elements says nothing more if one of them makes it up.
    let is_one_element = |field: &Named| {
        let tail = field.name.rsplit_once(']').map(|it| it.1);
        elements.iter().any(|it| {
            it.accesses.samples() == field.accesses.samples()
                && tail.is_some_and(|tail| it.name.ends_with(&format!("]{tail}")))
        })
    };
    fields.retain(|it| is_notable(it) && !is_one_element(it));
    let hottest = functions.first().map_or(0, |it| it.accesses.samples());
    functions.retain(|it| is_notable(it) || it.accesses.samples() == hottest);
    for function in &mut functions {
        function.name = format!("by {}", abridged(&function.name, NAME_WIDTH));
    }
    [fields, elements, functions].concat()
}

pub(super) fn write_text(slice: &Slice, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    if !slice.event.has_data() {
        return explain_lack(slice.event.why_no_data(), out);
    }
    let (table, shown, more) = table(slice, options);
    let mut lines = Vec::new();
    for number in shown {
        let row = table.row(number);
        let parts = notable_parts(&table, number, slice.weight.samples, options);
        let name = match row.label.in_kernel || row.label.is_marker {
            true => row.label.name,
            false => format!("{} in {}", row.label.name, row.label.image),
        };
        lines.push((row.accesses, name));
        for (part, number) in parts.iter().zip(1..) {
            let name = format!("{}{}", twig(number == parts.len()), part.name);
            lines.push((part.accesses, name));
        }
    }
    let (all, width) = (slice.weight, count_width(slice.weight.samples));
    let widths = lines.iter().map(|it| sources(&it.0).len());
    let source_width = widths.fold("found in".len(), usize::max);
    writeln!(
        out,
        "{:>width$}    share ±       latency  {:source_width$}  data",
        "samples", "found in"
    )?;
    if lines.is_empty() {
        return explain_emptiness(all.samples, options, out);
    }
    for (accesses, name) in lines {
        let (count, margin) = (accesses.samples(), all.margin_of(accesses.weight));
        writeln!(
            out,
            "{:>width$}  {}  {:>7}  {:source_width$}  {name}",
            grouped(count),
            share(percent(count, all.samples), margin),
            latency(accesses.latency()),
            sources(&accesses),
        )?;
    }
    if !more.is_empty() {
        let left = more.iter().sum();
        let (count, share) = (grouped(left), percent(left, all.samples));
        let (gap, rest) = (source_width + 18, more_rows(more.len()));
        writeln!(out, "{count:>width$}  {share:>6.2}%{:gap$}  {rest}", "")?;
    }
    Ok(())
}

/// The fields that every JSON object about accesses has. Its margin is of a share of `all`.
pub(super) fn accesses_json(name: &str, accesses: &Accesses, all: Weight) -> Value {
    let sources = accesses.sources().into_iter();
    let sources = sources.map(|(source, samples)| (source_keyword(source).into(), samples.into()));
    json!({
        "name": name,
        "samples": accesses.samples(),
        "margin": all.margin_of(accesses.weight),
        "latency": accesses.latency(),
        "loads": accesses.loads,
        "stores": accesses.stores,
        "sources": Map::from_iter(sources),
    })
}

pub(super) fn parts_json(parts: &[Named], all: Weight) -> Value {
    let part = |it: &Named| accesses_json(&it.name, &it.accesses, all);
    parts.iter().map(part).collect()
}

pub(super) fn to_json<'a>(slice: &Slice<'a>, options: &Options) -> Json<'a> {
    let (table, shown, _) = table(slice, options);
    let (profile, all, inlining) = (slice.profile, slice.weight, options.inlining);
    let row = move |number| {
        let (row, parts) = (table.row(number), table.parts(number, inlining, MANY_PARTS));
        let is_variable = matches!(row.holder, Holder::Variable { .. });
        let mut object = accesses_json(&row.label.name, &row.accesses, all);
        object["kind"] = row.holder.kind().into();
        object["image"] = is_variable.then_some(row.label.image).into();
        object["task_id"] = (profile.tasks.get(&row.holder.task()).map(|it| it.0)).into();
        object["fields"] = parts_json(&parts.fields, all);
        object["elements"] = parts_json(&parts.elements, all);
        object["functions"] = parts_json(&parts.functions, all);
        object
    };
    Json::Rows(shown, Box::new(row))
}

/// The columns that follow those of a table of code.
pub(super) const MORE_COLUMNS: &str = "kind,latency,loads,stores";

/// Each row, with the values of [`MORE_COLUMNS`].
pub(super) fn csv_rows(slice: &Slice, options: &Options) -> Vec<(Row, String)> {
    let (table, shown, _) = table(slice, options);
    let rows = shown.into_iter().map(|number| {
        let DataRow {
            holder,
            label,
            accesses,
        } = table.row(number);
        let more = format!("{},{}", holder.kind(), accesses_csv(&accesses));
        (Row::flat(label, accesses.weight, slice.weight), more)
    });
    rows.collect()
}

/// The columns `latency`, `loads` and `stores`.
pub(super) fn accesses_csv(accesses: &Accesses) -> String {
    let latency = accesses.latency().map(|it| format!("{it:.1}"));
    let (latency, loads, stores) = (latency.unwrap_or_default(), accesses.loads, accesses.stores);
    format!("{latency},{loads},{stores}")
}
