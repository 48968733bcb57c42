//! Annotated functions as text and JSON: source lines, then disassembly, each with its samples.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
    path::{Component, Path, PathBuf},
};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::{
    analysis::{Annotation, Instruction, Location, short_path},
    text::{abridged, grouped, percent, printable},
};

/// How many lines or instructions without samples are shown beside one that has some.
const CONTEXT: usize = 4;

/// Reads source files, each once.
#[derive(Debug, Default)]
pub struct Sources {
    roots: Vec<PathBuf>,
    files: FxHashMap<String, Option<Vec<String>>>,
}

impl Sources {
    /// A file is sought in each of `roots` by the longest end of its path that exists there, and
    /// then where the compiler saw it.
    pub fn new(roots: Vec<PathBuf>) -> Self {
        let files = FxHashMap::default();
        Self { roots, files }
    }

    fn lines(&mut self, file: &str) -> Option<&[String]> {
        let read = || {
            let is_plain = |part: &Component| matches!(part, Component::Normal(_));
            let parts: Vec<_> = Path::new(file).components().filter(is_plain).collect();
            // A bare `mod.rs` or `lib.rs` would as likely be another crate's.
            let bare = parts.len() > 1 && (file.ends_with("/mod.rs") || file.ends_with("/lib.rs"));
            let ends =
                (0..parts.len() - usize::from(bare)).map(|at| PathBuf::from_iter(&parts[at..]));
            let beneath = ends.flat_map(|end| self.roots.iter().map(move |root| root.join(&end)));
            let mut paths = beneath.chain([PathBuf::from(file)]);
            // A toolchain's own sources are not under the user's root.
            let path = paths.find(|path| path.is_file() && !file.starts_with("/rustc/"))?;
            let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).replace('\t', "    ");
            Some(
                text.lines()
                    .map(|it| printable(it.trim_end()).into_owned())
                    .collect(),
            )
        };
        self.files
            .entry(file.to_owned())
            .or_insert_with(read)
            .as_deref()
    }

    fn line(&mut self, file: &str, number: u32) -> Option<&str> {
        let line = self.lines(file)?.get((number as usize).checked_sub(1)?)?;
        Some(line)
    }

    /// The files that were wanted and not found, sorted.
    pub fn missing(&self) -> Vec<&str> {
        let missing = self.files.iter().filter(|(_, lines)| lines.is_none());
        let mut missing: Vec<_> = missing.map(|(file, _)| file.as_str()).collect();
        missing.sort_unstable();
        missing
    }
}

fn file_and_line(location: &Location) -> Option<(&str, u32)> {
    Some((location.file.as_deref()?, location.line?))
}

/// The samples of each line of each file, the hottest file first. A line is charged with the code
/// that was inlined into it.
fn lines_by_file(annotation: &Annotation) -> Vec<(&str, BTreeMap<u32, u64>)> {
    let mut files = BTreeMap::<_, BTreeMap<u32, u64>>::new();
    for instruction in &annotation.instructions {
        if let Some((file, line)) = instruction.locations.first().and_then(file_and_line) {
            *files.entry(file).or_default().entry(line).or_default() += instruction.samples;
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
    source(annotation, whole, sources, out)?;
    disassembly(annotation, whole, sources, out)
}

fn source(
    annotation: &Annotation,
    whole: bool,
    sources: &mut Sources,
    out: &mut dyn Write,
) -> io::Result<()> {
    let blank = margin(0, 0);
    for (file, lines) in lines_by_file(annotation) {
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
            "{margin}    {:x}  {}",
            instruction.address, instruction.text
        )?;
    }
    Ok(())
}

/// One function as a JSON object, with all its lines and instructions.
pub fn to_json(annotation: &Annotation, sources: &mut Sources) -> Value {
    let mut lines = Vec::new();
    for (file, samples) in lines_by_file(annotation) {
        lines.extend(samples.into_iter().map(|(line, samples)| {
            let text = sources.line(file, line);
            json!({"file": file, "line": line, "samples": samples, "text": text})
        }));
    }
    let instruction = |instruction: &Instruction| {
        let frames = instruction.locations.iter();
        let frames =
            frames.map(|it| json!({"function": it.function, "file": it.file, "line": it.line}));
        json!({
            "address": format!("{:#x}", instruction.address),
            "text": instruction.text,
            "samples": instruction.samples,
            "frames": frames.collect::<Value>(),
        })
    };
    json!({
        "name": annotation.function,
        "image": annotation.image,
        "samples": annotation.samples,
        "lines": lines,
        "instructions": annotation.instructions.iter().map(instruction).collect::<Value>(),
    })
}
