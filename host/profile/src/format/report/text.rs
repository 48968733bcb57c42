//! The report as text.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use super::{
    Options, branches, by_cache_line, by_data,
    columns::{count_width, explain_emptiness, more_rows, share, twig},
    walk_end_name,
};
use crate::{
    analysis::{Chains, Detail, Direction, Group, Label, Node, Slice, Titles},
    profile::{CONFIDENCE, Profile},
    text::{NAME_WIDTH, grouped, percent, plus_minus},
};

/// Writes a heading, and a table or tree for each event and group.
pub fn write_text(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "Source:  {}", profile.description())?;
    writeln!(out, "Kernel:  {}", profile.kernel_name())?;
    writeln!(out, "Lost:    {}", losses(profile))?;
    let costs = costs(profile);
    if !costs.is_empty() {
        writeln!(out, "Cost:    {}", costs.join(", "))?;
    }
    let confidence = 100.0 * CONFIDENCE;
    writeln!(
        out,
        "Margins: ± is in percentage points, at {confidence:.0}% confidence"
    )?;
    for event in &profile.events {
        writeln!(out, "\nEvent:   {}", event.description())?;
        let mut slices = profile.slices(event, &options.groups);
        // Spans of time stay in order, and within each the costliest group comes first.
        let time = (options.groups.iter()).find(|it| matches!(it, Group::Time(_)));
        slices.sort_by_cached_key(|slice| {
            let span = time.map(|time| time.key(profile, slice.buckets[0]));
            (span, Reverse(slice.weight.samples))
        });
        let all = event.weight();
        for slice in &slices {
            if !options.groups.is_empty() {
                let (name, samples) = (&slice.name, grouped(slice.weight.samples));
                let share = percent(slice.weight.samples, event.samples);
                let margin = plus_minus(all.margin_of(slice.weight));
                writeln!(out, "\n{name}: {samples} samples, {share:.2}% {margin}")?;
            }
            writeln!(out)?;
            body(slice, options, out)?;
        }
    }
    if options.diagnostics {
        diagnostics(profile, out)?;
    }
    Ok(())
}

/// The table or tree of one event and group.
fn body(slice: &Slice, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    match (options.detail, options.tree) {
        _ if options.branches => return branches::write_text(slice, options, out),
        (Detail::Data, None) => return by_data::write_text(slice, options, out),
        (Detail::CacheLine, None) => return by_cache_line::write_text(slice, options, out),
        _ => {}
    }
    let chains = slice.chains(options.view());
    let titles = Titles::new(chains.labels(), NAME_WIDTH);
    match options.nodes(&chains) {
        Some(nodes) => tree(&nodes, chains.samples(), options, &titles, out),
        None => table(&chains, options, &titles, out),
    }
}

fn losses(profile: &Profile) -> String {
    let mut causes: Vec<(&str, u64)> = Vec::new();
    for (cause, lost) in profile.events.iter().flat_map(|event| event.loss.causes()) {
        match causes.iter_mut().find(|known| known.0 == cause) {
            Some(known) => known.1 = known.1.saturating_add(lost),
            None => causes.push((cause, lost)),
        }
    }
    let causes = causes.iter().filter(|(_, lost)| *lost != 0);
    let causes: Vec<_> = causes
        .map(|(cause, lost)| format!("{cause}: {}", grouped(*lost)))
        .collect();
    let causes = match causes.is_empty() {
        true => String::new(),
        false => format!(" ({})", causes.join(", ")),
    };
    let (lost, frames) = (grouped(profile.lost), grouped(profile.damaged_frames));
    format!("{lost} samples{causes}, {frames} damaged frames")
}

/// What the profiler itself took: of the time if that is known, and else of each event.
fn costs(profile: &Profile) -> Vec<String> {
    if profile.is_outside() {
        let paused = profile
            .nmi_share
            .map(|it| format!("the guest was paused for {:.1}% of the time", 100.0 * it));
        return paused.into_iter().collect();
    }
    let of_time = [
        ("NMIs", profile.nmi_share),
        ("the drain", profile.drain_share),
    ];
    let of_time = of_time
        .into_iter()
        .filter_map(|(part, share)| Some(format!("{:.1}% of the time in {part}", 100.0 * share?)));
    let of_events = profile.events.iter().filter_map(|event| {
        let samples = profile.samples_in_drain(event).filter(|&it| it != 0)?;
        let share = percent(samples, event.samples);
        Some(format!("{share:.1}% of {} in the drain", event.name))
    });
    match profile.drain_share {
        Some(_) => of_time.collect(),
        None => of_events.collect(),
    }
}

fn title(label: &Label, titles: &Titles, detail: Detail) -> String {
    let title = titles.row(label);
    // A function's row ends with its name, and a line's starts with its place, for scripts to find.
    match detail {
        _ if !label.inlined => title,
        Detail::Line => format!("{title} (inlined)"),
        _ => format!("(inlined) {title}"),
    }
}

fn subject(detail: Detail) -> &'static str {
    match detail {
        Detail::Function => "function",
        Detail::Line => "line",
        Detail::Address => "address",
        Detail::Offset => "symbol+offset",
        Detail::Image => "image",
        Detail::Task => "task",
        Detail::Data | Detail::CacheLine => "data or function",
    }
}

fn table(
    chains: &Chains,
    options: &Options,
    titles: &Titles,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (samples, subject) = (chains.samples(), subject(options.detail));
    let width = count_width(samples);
    writeln!(
        out,
        "{:>width$}     self ±       cumulative    total ±       {subject}",
        "samples"
    )?;
    let (rows, more) = options.rows(chains);
    if rows.is_empty() {
        return explain_emptiness(samples, options, out);
    }
    let mut so_far = 0;
    for row in rows {
        so_far += row.own;
        let [own, cumulative, total] = [row.own, so_far, row.total].map(|it| percent(it, samples));
        let (count, title) = (grouped(row.own), title(&row.label, titles, options.detail));
        let (own, total) = (share(own, row.margins.own), share(total, row.margins.total));
        writeln!(
            out,
            "{count:>width$}  {own}  {cumulative:>9.2}%  {total}  {title}"
        )?;
    }
    if !more.is_empty() {
        let left = more.iter().map(|row| row.own).sum();
        let (count, own) = (grouped(left), percent(left, samples));
        let rest = more_rows(more.len());
        writeln!(out, "{count:>width$}  {own:>6.2}%  {:33}  {rest}", "")?;
    }
    Ok(())
}

fn tree(
    nodes: &[Node],
    samples: u64,
    options: &Options,
    titles: &Titles,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (width, subject) = (count_width(samples), subject(options.detail));
    let callees = options.tree == Some(Direction::Callees);
    let heading = match callees {
        true => format!("  total ±          self ±       {subject}, then its callees"),
        false => format!("  share ±       {subject}, then its callers"),
    };
    writeln!(out, "{:>width$}  {heading}", "samples")?;
    if nodes.is_empty() {
        return explain_emptiness(samples, options, out);
    }
    // Whether the branch at each level has siblings still to come.
    let mut open: Vec<bool> = Vec::new();
    for node in nodes {
        open.truncate(node.depth);
        let stems = open
            .iter()
            .skip(1)
            .map(|&open| if open { "│ " } else { "  " });
        let mut indent: String = stems.collect();
        if node.depth != 0 {
            indent += twig(node.last);
        }
        open.push(!node.last);
        let total = share(percent(node.total, samples), node.margins.total);
        write!(out, "{:>width$}  {total}  ", grouped(node.total))?;
        if callees {
            write!(
                out,
                "{}  ",
                share(percent(node.own, samples), node.margins.own)
            )?;
        }
        writeln!(out, "{indent}{}", title(node.label, titles, options.detail))?;
    }
    Ok(())
}

fn diagnostics(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let counts = &profile.diagnostics;
    writeln!(out, "\nDiagnostics:")?;
    let mut line = |count: u64, what: &str| writeln!(out, "{:>12}  {what}", grouped(count));
    line(counts.samples, "samples in total")?;
    line(counts.unclaimed, "samples unclaimed by any image")?;
    line(counts.unknown_object, "samples in an unknown object")?;
    line(counts.dubious_frames, "dubious frames dropped")?;
    line(
        counts.cut_chains,
        "samples whose chain was cut at a dubious frame",
    )?;
    line(counts.missing_callers, "samples with a missing frame")?;
    line(counts.truncated, "samples whose chain is truncated")?;
    for (&end, &samples) in &counts.walk_ends {
        let end = walk_end_name(end).replace('_', " ");
        line(samples, &format!("samples whose walk ended: {end}"))?;
    }
    line(counts.images as u64, "images")?;
    let unreadable = &counts.unreadable_images;
    let names: String = unreadable.iter().map(|name| format!(" {name}")).collect();
    let colon = if names.is_empty() { "" } else { ":" };
    let what = format!("images that could not be read{colon}{names}");
    line(unreadable.len() as u64, &what)
}
