//! Annotated functions as text and JSON: source lines, then disassembly, each with its samples.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use barepmc_wire::Code;
use serde_json::{Value, json};

pub use super::sources::Sources;
use crate::{
    analysis::{Annotation, Inlined, Instruction, Location, short_path},
    profile::{EventProfile, Precision},
    text::{NAME_WIDTH, abridged, grouped, percent},
};

/// How many lines or instructions without samples are shown beside one that has some.
const CONTEXT: usize = 4;
/// The percentage of a function's samples from which code inlined into it has its own lines shown.
const NOTABLE: f64 = 10.0;
/// How much of the data that an instruction touched is named beside it.
const DATA_SHOWN: usize = 3;

fn file_and_line(location: &Location) -> Option<(&str, u32)> {
    Some((location.file.as_deref()?, location.line?))
}

/// The samples of each line of each file, the hottest file first: the lines of the function, or of
/// one inlined into it. A line is charged with the code that was inlined into it.
fn lines_by_file<'a>(
    annotation: &'a Annotation,
    inlined: Option<&Inlined>,
) -> Vec<(&'a str, BTreeMap<u32, u64>)> {
    let mut files = BTreeMap::<_, BTreeMap<u32, u64>>::new();
    for instruction in &annotation.instructions {
        let place = match inlined {
            Some(inlined) => inlined.place_of(instruction),
            None => instruction
                .locations
                .first()
                .map(|it| (it, instruction.samples)),
        };
        if let Some((location, samples)) = place
            && let Some((file, line)) = file_and_line(location)
        {
            *files.entry(file).or_default().entry(line).or_default() += samples;
        }
    }
    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_cached_key(|(_, lines)| Reverse(lines.values().sum::<u64>()));
    files
}

/// The two columns that open a line, blank without samples.
fn margin(samples: u64, of: u64) -> String {
    match samples {
        0 => " ".repeat(19),
        _ => format!("{:>10} {:>7.2}%", grouped(samples), percent(samples, of)),
    }
}

/// Writes one function out of `samples` in all. Unless `whole`, code far from any sample is left out.
pub fn write_text(
    annotation: &Annotation,
    samples: u64,
    whole: bool,
    sources: &mut Sources,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (name, image) = (&annotation.function, &annotation.image);
    let (own, share) = (
        grouped(annotation.samples),
        percent(annotation.samples, samples),
    );
    writeln!(
        out,
        "\n{name} in {image}: {own} samples, {share:.2}% of all"
    )?;
    if !annotation.weight.is_exact() {
        let margin = annotation.weight.margin_in_words();
        writeln!(out, "Its lines and instructions have {margin}")?;
    }
    source(annotation, None, whole, sources, out)?;
    for inlined in &annotation.inlined {
        let share = percent(inlined.samples, annotation.samples);
        if whole || inlined.is_named || share >= NOTABLE {
            let name = abridged(&inlined.function, NAME_WIDTH);
            let own = grouped(inlined.samples);
            writeln!(out, "\n{name}, inlined here: {own} samples, {share:.2}%")?;
            source(annotation, Some(inlined), whole, sources, out)?;
        }
    }
    disassembly(annotation, whole, sources, out)
}

fn source(
    annotation: &Annotation,
    inlined: Option<&Inlined>,
    whole: bool,
    sources: &mut Sources,
    out: &mut dyn Write,
) -> io::Result<()> {
    let blank = margin(0, 0);
    let files = lines_by_file(annotation, inlined);
    let placed: u64 = files.iter().flat_map(|(_, lines)| lines.values()).sum();
    let unplaced = inlined.map_or(annotation.samples, |it| it.samples) - placed;
    let has_lines = !files.is_empty();
    for (file, lines) in files {
        let wanted = lines.iter().filter(|&(_, &samples)| whole || samples != 0);
        let wanted: Vec<_> = wanted.map(|(&line, _)| line).collect();
        if wanted.is_empty() {
            continue;
        }
        writeln!(out, "\n   samples    share  {file}")?;
        let text = sources.lines(file);
        let context = if text.is_some() { CONTEXT as u32 } else { 0 };
        let text = text.unwrap_or_default();
        let mut shown = 0;
        for line in wanted {
            let first = line.saturating_sub(context).max(1);
            if shown != 0 && first > shown + 1 && !whole {
                writeln!(out, "{blank}  {:>5}", "...")?;
            }
            let last = line
                .saturating_add(context)
                .min(text.len() as u32)
                .max(line);
            for number in (first..=last).filter(|&number| number > shown) {
                let margin = margin(lines.get(&number).copied().unwrap_or(0), annotation.samples);
                let text = text.get(number as usize - 1).map_or("", String::as_str);
                writeln!(
                    out,
                    "{}",
                    format!("{margin}  {number:>5}  {text}").trim_end()
                )?;
            }
            shown = shown.max(last);
        }
    }
    // A compiler gives no line to code that it has merged from several.
    if has_lines && unplaced != 0 {
        let margin = margin(unplaced, annotation.samples);
        writeln!(out, "{margin}  (code with no source line)")?;
    }
    Ok(())
}

fn disassembly(
    annotation: &Annotation,
    whole: bool,
    sources: &mut Sources,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "\n   samples    share  disassembly")?;
    let (blank, instructions) = (margin(0, 0), &annotation.instructions);
    let (mut previous, mut skipping) = (None, false);
    for (index, instruction) in instructions.iter().enumerate() {
        let near = instructions[index.saturating_sub(CONTEXT)..].iter();
        let mut near = near.take(index.min(CONTEXT) + CONTEXT + 1);
        if !whole && near.all(|it| it.samples == 0) {
            if !std::mem::replace(&mut skipping, true) {
                writeln!(out, "{blank}  ...")?;
            }
            previous = None;
            continue;
        }
        skipping = false;
        let location = instruction.locations.last();
        if let Some((file, line)) = location
            .and_then(file_and_line)
            .filter(|_| location != previous)
        {
            let inlined = location.filter(|_| instruction.locations.len() > 1);
            let inlined = inlined
                .map(|it| format!(" ({})", abridged(&it.function, 0)))
                .unwrap_or_default();
            let text = sources.line(file, line).unwrap_or_default().trim_start();
            let heading = format!("{blank}  ; {}:{line}{inlined}  {text}", short_path(file));
            writeln!(out, "{}", heading.trim_end())?;
            previous = location;
        }
        let margin = margin(instruction.samples, annotation.samples);
        writeln!(
            out,
            "{margin}    {:x}  {}{}",
            instruction.address,
            instruction.text,
            remark(instruction, !annotation.weight.is_exact())
        )?;
    }
    Ok(())
}

/// Marks an instruction that caused its samples, and names the data that they touched. A count of
/// every instruction has no use for the mark.
fn remark(instruction: &Instruction, is_sampled: bool) -> String {
    let (samples, exact) = (instruction.samples, instruction.exact);
    let mark = match exact {
        _ if exact == 0 || !is_sampled => None,
        _ if exact == samples => Some("exact".to_owned()),
        _ => Some(format!("{} exact", grouped(exact))),
    };
    let data = instruction.data.iter().take(DATA_SHOWN);
    let data = data.map(|(name, part)| match *part == samples {
        true => name.clone(),
        false => format!("{name} {:.0}%", percent(*part, samples)),
    });
    let data = Some(Vec::from_iter(data).join(", ")).filter(|it| !it.is_empty());
    let remarks = Vec::from_iter(mark.into_iter().chain(data));
    match remarks.is_empty() {
        true => String::new(),
        false => format!("  ◀ {}", remarks.join(": ")),
    }
}

/// How near an event's samples lie to the instructions that caused them, in words.
pub fn skid_in_words(event: &EventProfile, precision: Precision) -> String {
    let Precision {
        exact,
        next,
        skidded,
    } = precision;
    match (exact, next, skidded) {
        (0, 0, _) if event.config.code == Code::Time => {
            "each sample lies on the instruction that was about to run".into()
        }
        (0, 0, _) => "each sample lies some instructions after its cause; `record -e EVENT:pp` \
                      asks for the exact one"
            .into(),
        (_, 0, 0) => "none; each sample lies on the exact instruction that caused it".into(),
        (0, _, 0) => "one instruction; each sample was caused by the one that ran before it".into(),
        _ => {
            let parts = [
                (exact, "exact"),
                (next, "one instruction late"),
                (skidded, "some instructions late"),
            ];
            let parts = parts.iter().filter(|it| it.0 != 0);
            let part = |it: &(u64, &str)| format!("{:.1}% {}", percent(it.0, event.samples), it.1);
            Vec::from_iter(parts.map(part)).join(", ")
        }
    }
}

/// One function as a JSON object, with all its lines and instructions.
pub fn to_json(annotation: &Annotation, sources: &mut Sources) -> Value {
    let mut lines_of = |inlined| {
        let mut lines = Vec::new();
        for (file, samples) in lines_by_file(annotation, inlined) {
            lines.extend(samples.into_iter().map(|(line, samples)| {
                let text = sources.line(file, line);
                json!({"file": file, "line": line, "samples": samples, "text": text})
            }));
        }
        lines
    };
    let lines = lines_of(None);
    let inlined = annotation
        .inlined
        .iter()
        .map(|it| json!({"name": it.function, "samples": it.samples, "lines": lines_of(Some(it))}));
    let instruction = |instruction: &Instruction| {
        let frames = instruction.locations.iter();
        let frames =
            frames.map(|it| json!({"function": it.function, "file": it.file, "line": it.line}));
        let data = instruction.data.iter();
        let data = data.map(|(name, samples)| json!({"name": name, "samples": samples}));
        json!({
            "address": format!("{:#x}", instruction.address),
            "text": instruction.text,
            "samples": instruction.samples,
            "exact": instruction.exact,
            "data": data.collect::<Value>(),
            "frames": frames.collect::<Value>(),
        })
    };
    json!({
        "name": annotation.function,
        "image": annotation.image,
        "samples": annotation.samples,
        "margin": annotation.weight.margin_of_half(),
        "lines": lines,
        "inlined": inlined.collect::<Value>(),
        "instructions": annotation.instructions.iter().map(instruction).collect::<Value>(),
    })
}
