//! The tables of the hottest and the most mispredicted branches, as text, JSON and CSV.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use serde_json::{Value, json};

use super::{
    Options,
    columns::{count_width, explain_emptiness, explain_lack, more_rows, share},
};
use crate::{
    analysis::{End, Jump, Jumps, Outcomes, Slice, Titles, short_path},
    text::{NAME_WIDTH, csv_field, grouped, percent},
};

/// The table, the rows to show, and those that only the limit keeps out.
fn table(slice: &Slice, options: &Options) -> (Jumps, Vec<usize>, Vec<u64>) {
    let (inlining, name) = (options.inlining, options.subject());
    let jumps = (slice.profile).jumps(slice.event, &slice.buckets, inlining, name);
    let taken = jumps.rows.iter().map(|it| it.outcomes.taken);
    let (shown, more) = options.choose(taken, jumps.all.taken);
    (jumps, shown, more)
}

fn end_text(end: &End, titles: &Titles) -> String {
    let address = format!("{:#x}", end.address);
    let line = end.file.as_deref().zip(end.line);
    let line = line.map(|(file, line)| format!(" {}:{line}", short_path(file)));
    match end.function.name == address {
        true => titles.row(&end.function),
        false => format!(
            "{address} {}{}",
            titles.row(&end.function),
            line.unwrap_or_default()
        ),
    }
}

/// The kind, the source and the target. Within one function, the target needs no name.
fn jump_text(jump: &Jump, titles: &Titles) -> String {
    let (from, to) = (&jump.from, &jump.to);
    let target = match to.line {
        Some(line) if (&to.function, &to.file) == (&from.function, &from.file) => {
            format!("{:#x} line {line}", to.address)
        }
        _ => end_text(to, titles),
    };
    let kind = jump.kind.name().replace('_', " ");
    format!("{kind:13}  {} → {target}", end_text(from, titles))
}

/// The percentage of the times that it was taken in which a branch was mispredicted.
fn rate(outcomes: Outcomes) -> String {
    match outcomes.judged {
        0 => "-".to_owned(),
        judged => format!("{:.1}%", percent(outcomes.mispredicted, judged)),
    }
}

pub(super) fn write_text(slice: &Slice, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let (jumps, shown, more) = table(slice, options);
    let all = jumps.all;
    if all.taken == 0 {
        return explain_lack(slice.event.why_no_branches(), out);
    }
    let ends = (jumps.rows.iter()).flat_map(|it| [&it.from.function, &it.to.function]);
    let (titles, width) = (Titles::new(ends, NAME_WIDTH), count_width(all.taken));
    let (taken, samples) = (grouped(all.taken), grouped(jumps.weight.samples));
    writeln!(out, "Hottest of {taken} branches in {samples} samples:\n")?;
    writeln!(
        out,
        "{:>width$}    share ±       mispredicted  kind           from → to",
        "taken"
    )?;
    if shown.is_empty() {
        explain_emptiness(all.taken, options, out)?;
    }
    for jump in shown.iter().map(|&it| &jumps.rows[it]) {
        let taken = jump.outcomes.taken;
        let share = share(percent(taken, all.taken), jumps.margin_of(jump));
        let (rate, text) = (rate(jump.outcomes), jump_text(jump, &titles));
        writeln!(
            out,
            "{:>width$}  {share}  {rate:>12}  {text}",
            grouped(taken)
        )?;
    }
    if !more.is_empty() {
        let left = more.iter().sum();
        let (count, share) = (grouped(left), percent(left, all.taken));
        let rest = more_rows(more.len());
        writeln!(out, "{count:>width$}  {share:>6.2}%{:36}  {rest}", "")?;
    }
    writeln!(out)?;
    write_mispredicted(&jumps, options, &titles, out)
}

fn write_mispredicted(
    jumps: &Jumps,
    options: &Options,
    titles: &Titles,
    out: &mut dyn Write,
) -> io::Result<()> {
    let all = jumps.all;
    let mut rows = Vec::from_iter(jumps.rows.iter().filter(|it| it.outcomes.mispredicted != 0));
    rows.sort_by_key(|it| Reverse(it.outcomes.mispredicted));
    let counts = rows.iter().map(|it| it.outcomes.mispredicted);
    let (shown, more) = options.choose(counts, all.mispredicted);
    if all.judged == 0 {
        return writeln!(
            out,
            "This CPU's branch records do not say which branches were mispredicted; \
             `barepmc record -e branch-misses:pp` finds those."
        );
    } else if rows.is_empty() {
        return writeln!(out, "None of these branches was mispredicted.");
    }
    let (count, width) = (grouped(all.mispredicted), count_width(all.taken));
    writeln!(out, "Most mispredicted, of {count} in all:\n")?;
    writeln!(
        out,
        "{:>width$}    share  of those taken  kind           from → to",
        "missed"
    )?;
    if shown.is_empty() {
        explain_emptiness(all.mispredicted, options, out)?;
    }
    for jump in shown.into_iter().map(|it| rows[it]) {
        let missed = jump.outcomes.mispredicted;
        let (count, share) = (grouped(missed), percent(missed, all.mispredicted));
        let (rate, text) = (rate(jump.outcomes), jump_text(jump, titles));
        writeln!(out, "{count:>width$}  {share:>6.2}%  {rate:>14}  {text}")?;
    }
    if !more.is_empty() {
        let left = more.iter().sum();
        let (count, share) = (grouped(left), percent(left, all.mispredicted));
        let rest = more_rows(more.len());
        writeln!(out, "{count:>width$}  {share:>6.2}%{:31}  {rest}", "")?;
    }
    Ok(())
}

fn mispredicted(jump: &Jump) -> Option<u64> {
    (jump.outcomes.judged != 0).then_some(jump.outcomes.mispredicted)
}

/// The list of branches, and how many were taken in all.
pub(super) fn to_json(slice: &Slice, options: &Options) -> (Value, u64) {
    let (jumps, shown, _) = table(slice, options);
    let end = |end: &End| {
        json!({
            "address": format!("{:#x}", end.address),
            "function": end.function.name,
            "image": end.function.image,
            "file": end.file,
            "line": end.line,
        })
    };
    let rows = shown.into_iter().map(|it| &jumps.rows[it]).map(|jump| {
        json!({
            "from": end(&jump.from),
            "to": end(&jump.to),
            "kind": jump.kind.name(),
            "taken": jump.outcomes.taken,
            "margin": jumps.margin_of(jump),
            "mispredicted": mispredicted(jump),
        })
    });
    (rows.collect(), jumps.all.taken)
}

/// The columns that follow `source`, `event` and `group`.
pub(super) const COLUMNS: &str = "taken,margin,mispredicted,kind,\
    from_address,from_function,from_image,from_file,from_line,\
    to_address,to_function,to_image,to_file,to_line";

/// The values of [`COLUMNS`] in each row.
pub(super) fn csv_rows(slice: &Slice, options: &Options) -> Vec<String> {
    let (jumps, shown, _) = table(slice, options);
    let number = |it: Option<u64>| it.map(|it| it.to_string()).unwrap_or_default();
    let end = |end: &End| {
        let file = end.file.as_deref().unwrap_or_default();
        let texts = [&*end.function.name, &end.function.image, file].map(csv_field);
        let line = number(end.line.map(Into::into));
        format!("{:#x},{},{line}", end.address, texts.join(","))
    };
    let rows = shown.into_iter().map(|it| &jumps.rows[it]).map(|jump| {
        format!(
            "{},{:.6},{},{},{},{}",
            jump.outcomes.taken,
            jumps.margin_of(jump),
            number(mispredicted(jump)),
            jump.kind.name(),
            end(&jump.from),
            end(&jump.to)
        )
    });
    rows.collect()
}
