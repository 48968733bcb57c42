//! The table of cache lines that several CPUs touch, as text, JSON and CSV.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use serde_json::Value;

use super::{
    Options,
    by_data::{accesses_csv, accesses_json, parts_json},
    columns::{count_width, explain_lack, latency, more_rows, share, twig},
    json_tree::Json,
};
use crate::{
    analysis::{Accesses, CacheLine, CacheLines, Row, Sharing, Side, Slice},
    text::{NAME_WIDTH, abridged, csv_field, grouped, percent},
};

/// How many of a field's functions the text names.
const FUNCTIONS_SHOWN: usize = 3;

/// The table, the rows to show, and those that only the limit keeps out.
fn table<'a>(slice: &Slice<'a>, options: &Options) -> (CacheLines<'a>, Vec<usize>, Vec<u64>) {
    let table = (slice.profile).cache_lines(slice.event, &slice.buckets, options.subject());
    let (shown, more) = options.choose(table.samples(), slice.weight.samples);
    (table, shown, more)
}

fn lines(slice: &Slice, options: &Options) -> Vec<CacheLine> {
    let (table, shown, _) = table(slice, options);
    let line = |number| table.row(number, options.inlining);
    shown.into_iter().map(line).collect()
}

/// The rows in the form that the tables of code have.
pub(super) fn rows(slice: &Slice, options: &Options) -> Vec<Row> {
    let row = |it: CacheLine| Row::flat(it.label, it.accesses.weight, slice.weight);
    lines(slice, options).into_iter().map(row).collect()
}

/// As in `0,2-5`.
fn cpu_list(cpus: &BTreeSet<u16>) -> String {
    let cpus = Vec::from_iter(cpus);
    let runs = cpus.chunk_by(|a, b| **b - **a == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

/// A field, how it was touched and by which functions.
fn side_text(side: &Side) -> String {
    let how = match (side.accesses.loads, side.is_written) {
        (0, false) => "touched",
        (_, false) => "read",
        (0, true) => "written",
        _ => "read and written",
    };
    let shown = side.functions.iter().take(FUNCTIONS_SHOWN);
    let mut names = Vec::from_iter(shown.map(|it| abridged(&it.name, NAME_WIDTH).to_string()));
    if side.functions.len() > FUNCTIONS_SHOWN {
        names.push("...".to_owned());
    }
    let (offset, name, names) = (side.offset, &side.name, names.join(", "));
    format!("+{offset:#04x} {name}, {how} by {names}")
}

fn why_empty(slice: &Slice, table: &CacheLines, options: &Options) -> String {
    let cpus = BTreeSet::from_iter(slice.buckets.iter().map(|it| it.cpu));
    match (cpus.first(), options.subject()) {
        (None, _) => "no samples".to_owned(),
        _ if table.samples().next().is_some() => {
            format!("nothing reaches the threshold of {}%", options.threshold)
        }
        (Some(cpu), _) if cpus.len() == 1 => {
            format!("these samples are all of CPU {cpu}, and sharing takes two")
        }
        (_, Some(_)) => "no line of that data or function was sampled on two CPUs".to_owned(),
        _ => "no line was sampled on two CPUs; if one is shared rarely, record for longer".into(),
    }
}

pub(super) fn write_text(slice: &Slice, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    if !slice.event.has_data() {
        return explain_lack(slice.event.why_no_data(), out);
    }
    let (table, shown, more) = table(slice, options);
    if shown.is_empty() {
        return writeln!(out, "({})", why_empty(slice, &table, options));
    }
    let lines = Vec::from_iter(shown.iter().map(|&it| table.row(it, options.inlining)));
    let (all, width) = (slice.weight, count_width(slice.weight.samples));
    let contended_width = width.max("contended".len());
    let sides = lines.iter().flat_map(|line| &line.sides);
    let lists = (lines.iter().map(|it| &it.cpus)).chain(sides.map(|it| &it.cpus));
    let cpus_width = lists.fold("CPUs".len(), |most, it| most.max(cpu_list(it).len()));
    let columns = |accesses: &Accesses, contended: &str, sharing: &str, cpus| {
        let (count, margin) = (accesses.samples(), all.margin_of(accesses.weight));
        format!(
            "{:>width$}  {}  {contended:>contended_width$}  {:>7}  {sharing:7}  {:cpus_width$}",
            grouped(count),
            share(percent(count, all.samples), margin),
            latency(accesses.latency()),
            cpu_list(cpus),
        )
    };
    writeln!(
        out,
        "{:>width$}    share ±       {:>contended_width$}  latency  sharing  {:cpus_width$}  cache line",
        "samples", "contended", "CPUs"
    )?;
    for line in &lines {
        let (contended, sharing) = (grouped(line.contended), line.sharing.name());
        let head = columns(&line.accesses, &contended, sharing, &line.cpus);
        writeln!(out, "{head}  {}", line.label.name)?;
        for (side, number) in line.sides.iter().zip(1..) {
            let head = columns(&side.accesses, "", "", &side.cpus);
            let twig = twig(number == line.sides.len());
            writeln!(out, "{head}  {twig}{}", side_text(side))?;
        }
    }
    if !more.is_empty() {
        let left = more.iter().sum();
        let (count, share) = (grouped(left), percent(left, all.samples));
        let (gap, rest) = (contended_width + cpus_width + 29, more_rows(more.len()));
        writeln!(out, "{count:>width$}  {share:>6.2}%{:gap$}  {rest}", "")?;
    }
    write_legend(&lines, out)
}

/// Explains each verdict that the table has.
fn write_legend(lines: &[CacheLine], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out)?;
    for (sharing, meaning) in [
        (
            Sharing::False,
            "the CPUs use different fields, and would not contend if each had a line of its own",
        ),
        (Sharing::True, "the CPUs use the same field"),
        (
            Sharing::Mixed,
            "some fields are shared, and others only lie beside them",
        ),
        (
            Sharing::Unknown,
            "the samples do not show who writes which field; record for longer, or add an \
             event of stores",
        ),
        (
            Sharing::None,
            "no sample shows a write, so each CPU may keep a copy",
        ),
    ] {
        if lines.iter().any(|it| it.sharing == sharing) {
            writeln!(out, "{:8} {meaning}", format!("{}:", sharing.name()))?;
        }
    }
    let is_contended = lines.iter().any(|it| it.contended != 0);
    if is_contended && lines.iter().all(|it| it.accesses.stores == 0) {
        writeln!(
            out,
            "Only loads were sampled here, so a field that is written and never read does not show."
        )?;
    } else if is_contended
        && lines
            .iter()
            .all(|it| it.accesses.stores == it.accesses.samples())
    {
        writeln!(
            out,
            "Only stores were sampled here, so a CPU that only reads a field does not show on it."
        )?;
    }
    Ok(())
}

pub(super) fn to_json<'a>(slice: &Slice<'a>, options: &Options) -> Json<'a> {
    let (table, shown, _) = table(slice, options);
    let (all, inlining) = (slice.weight, options.inlining);
    let cpus = |cpus: &BTreeSet<u16>| Value::from_iter(cpus.iter().copied());
    let side = move |side: &Side| {
        let mut object = accesses_json(&side.name, &side.accesses, all);
        object["offset"] = side.offset.into();
        object["cpus"] = cpus(&side.cpus);
        object["functions"] = parts_json(&side.functions, all);
        object
    };
    let row = move |number| {
        let line = table.row(number, inlining);
        let mut object = accesses_json(&line.label.name, &line.accesses, all);
        object["address"] = format!("{:#x}", line.address).into();
        object["contended"] = line.contended.into();
        object["sharing"] = line.sharing.name().into();
        object["cpus"] = cpus(&line.cpus);
        object["fields"] = line.sides.iter().map(side).collect();
        object
    };
    Json::Rows(shown, Box::new(row))
}

/// The columns that follow those of a table of code.
pub(super) const MORE_COLUMNS: &str = "contended,sharing,cpus,fields,latency,loads,stores";

/// Each row, with the values of [`MORE_COLUMNS`].
pub(super) fn csv_rows(slice: &Slice, options: &Options) -> Vec<(Row, String)> {
    let rows = lines(slice, options).into_iter().map(|line| {
        let fields = Vec::from_iter(line.sides.iter().map(|it| &*it.name)).join(", ");
        let more = format!(
            "{},{},{},{},{}",
            line.contended,
            line.sharing.name(),
            csv_field(&cpu_list(&line.cpus)),
            csv_field(&fields),
            accesses_csv(&line.accesses)
        );
        let row = Row::flat(line.label, line.accesses.weight, slice.weight);
        (row, more)
    });
    rows.collect()
}
