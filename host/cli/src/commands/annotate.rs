//! `barepmc annotate`.

use std::path::{Path, PathBuf};

use anyhow::bail;
use barepmc_profile::internal::analysis::Subject;
use barepmc_profile::internal::format::listing::{self, Sources};
use barepmc_wire::Source;
use serde_json::{Value, json};

use crate::reading::{self, Selection, Symbols, USUAL_FILE};
use crate::{exit, term, values};

const EXAMPLES: &str = "\
Examples:
  barepmc annotate barepmc.data
  barepmc annotate barepmc.data three_quarters --whole
  barepmc annotate serial.log memcpy --elf kernel.elf --source-root ~/src/kernel";

/// Show a function's source lines and instructions, each with its share of the samples
#[derive(clap::Args, Clone, Default)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The recording, or - for standard input
    #[arg(default_value = USUAL_FILE)]
    pub file: PathBuf,

    /// The function, or the end of its path [default: the hottest]
    pub function: Option<String>,

    /// With no function named, show every one with this share of the samples
    #[arg(long, value_name = "PERCENT", default_value = "10", conflicts_with = "function",
        value_parser = values::percentage)]
    pub threshold: f64,

    /// Also show the code that lies far from any sample
    #[arg(long)]
    pub whole: bool,

    /// Look for source files in this folder first; may be repeated
    #[arg(long = "source-root", value_name = "FOLDER")]
    pub source_roots: Vec<PathBuf>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub symbols: Symbols,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(root) = args.source_roots.iter().find(|root| !root.is_dir()) {
        bail!(
            "cannot search {}: it is not a folder\nhelp: --source-root takes the top of the sources",
            root.display()
        );
    }
    let is_usual_file_meant = args.function.is_none()
        && !args.file.exists()
        && args.file != Path::new("-")
        && args.file.extension().is_none()
        && Path::new(USUAL_FILE).exists();
    if is_usual_file_meant {
        let word = args.file.display();
        return Err(exit::usage(format!(
            "there is no recording called {word}\n\
             help: a function comes second, as in `barepmc annotate {USUAL_FILE} {word}`"
        )));
    }
    let profile = reading::load(&args.file, &args.symbols, &args.selection, false)?;
    reading::warn(&profile);
    let named = args.function.as_deref().map(Subject::Named);
    let subject = named.unwrap_or(Subject::Hottest(args.threshold));
    let events = profile.events.iter();
    let events: Vec<_> = events
        .map(|it| (it, profile.annotate(it, subject)))
        .collect();
    if events.iter().all(|(_, functions)| functions.is_empty()) {
        match &args.function {
            Some(name) => bail!(
                "no sample was taken in a function called `{name}`\n\
                 help: `barepmc report` lists them; the end of a path is enough"
            ),
            None => bail!(
                "no sample was taken in a known function\n\
                 help: pass the unstripped ELF file with --elf"
            ),
        }
    }

    let mut sources = Sources::new(args.source_roots.clone());
    let inputs: Vec<_> = profile.elf_paths().chain([&*args.file]).collect();
    reading::write_to(args.output.as_deref(), &inputs, |out| {
        if args.json {
            let events = events.iter().map(|(event, functions)| {
                let functions = functions
                    .iter()
                    .map(|it| listing::to_json(it, &mut sources));
                let functions: Value = functions.collect();
                json!({
                    "name": event.name,
                    "samples": event.samples,
                    "margin": event.weight().margin_of_half(),
                    "precision": profile.precision(event).name(),
                    "functions": functions,
                })
            });
            let all = json!({"source": profile.source_name(), "events": events.collect::<Value>()});
            return writeln!(out, "{all:#}");
        }
        writeln!(out, "Source:  {}", profile.description())?;
        for (event, functions) in &events {
            writeln!(out, "\nEvent:   {}", event.description())?;
            writeln!(out, "Margin:  {}", event.weight().margin_in_words())?;
            let skid = listing::skid_in_words(event, profile.precision(event));
            writeln!(out, "Skid:    {skid}")?;
            for function in functions {
                listing::write_text(function, event.samples, args.whole, &mut sources, out)?;
            }
        }
        Ok(())
    })?;

    let has_skid = |event| profile.precision(event).skidded != 0;
    if profile.source == Some(Source::Emulated) && profile.events.iter().any(has_skid) {
        term::note(
            "QEMU takes an NMI between blocks of code, so each block's samples lie on the branch that ends it",
        );
    }
    if let Some(path) = sources.changed_since_build(&profile) {
        term::warn(format!(
            "{} is newer than the ELF file, so its lines may have moved; use --source-root for the sources that were built",
            path.display()
        ));
    }
    for why in &sources.refused {
        term::warn(format!("cannot read the source file {why}"));
    }
    let mut missing = sources.missing();
    let was_refused = |file: &str| sources.refused.iter().any(|why| why.starts_with(file));
    missing.retain(|file| !file.starts_with("/rustc/") && !was_refused(file));
    if !profile.has_lines() {
        term::warn(reading::NO_LINES);
    } else if let [first, rest @ ..] = &missing[..] {
        let others = match rest.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        term::warn(format!(
            "cannot find the source file {first}{others}; try --source-root"
        ));
    }
    Ok(())
}
