//! A program's command line, from the help that it prints.

use std::path::Path;
use std::process::Command;

use crate::listing::Listing;
use crate::output;

/// A deeper line continues the one before.
const DEEPEST_ROW: usize = 6;

/// The rows under each heading but `Examples:`, as heading, term and description.
fn rows(help: &str) -> Vec<(&str, &str, String)> {
    let mut rows: Vec<(_, _, String)> = Vec::new();
    let mut heading = "";
    for line in help.lines() {
        let row = line.trim_start();
        match line.len() - row.len() {
            0 => heading = line,
            _ if !heading.ends_with(':') || heading == "Examples:" => {}
            1..=DEEPEST_ROW => {
                let (term, description) = row.split_once("  ").unwrap_or((row, ""));
                rows.push((heading, term, description.trim().into()));
            }
            _ => {
                if let Some((_, _, description)) = rows.last_mut() {
                    *description += &format!(" {row}");
                }
            }
        }
    }
    rows
}

fn values(description: &str) -> impl Iterator<Item = &str> {
    let list = description.split_once("[possible values: ");
    let list = list.and_then(|(_, rest)| rest.split(']').next());
    list.into_iter().flat_map(|list| list.split(", "))
}

fn list_option(listing: &mut Listing, command: &str, term: &str, description: &str) {
    let (flags, value): (Vec<_>, Vec<_>) = (term.split(' '))
        .map(|word| word.trim_end_matches([',', '.']))
        .partition(|word| word.starts_with('-'));
    let forms: &[_] = match value.first() {
        None => &["alone"],
        Some(value) if value.starts_with('[') => &["alone", "with a value"],
        Some(_) => &["with a value"],
    };
    let Some((name, other_names)) = flags.split_last() else {
        return;
    };
    let properties = (other_names.iter().chain(forms).copied())
        .chain(term.ends_with("...").then_some("repeated"))
        .chain(values(description));
    listing.describe(&format!("{command} {name}"), properties);
}

/// What the usage line demands. The names of values may change.
fn required(help: &str) -> String {
    let usage = help.lines().find(|line| line.starts_with("Usage:"));
    let words = usage.unwrap_or_default().split(' ');
    let words = words.filter_map(|word| match word {
        _ if word.starts_with("--") => Some(word),
        _ if word.starts_with('<') && !word.ends_with(']') => Some("VALUE"),
        _ => None,
    });
    words.collect::<Vec<_>>().join(" ")
}

pub fn list(program: &Path) -> anyhow::Result<Listing> {
    let help = |words: &[&str]| output(Command::new(program).args(words).env("COLUMNS", "100"));
    let mut listing = Listing::default();
    for (heading, term, description) in rows(&help(&["-h"])?) {
        if heading != "Commands:" {
            list_option(&mut listing, "barepmc", term, &description);
        } else if term != "help" {
            let (command, help) = (format!("barepmc {term}"), help(&[term, "-h"])?);
            listing.describe(
                &command,
                [format!("requires exactly ({})", required(&help))],
            );
            let mut position = 0;
            for (_, term, description) in rows(&help) {
                if term.starts_with('-') {
                    list_option(&mut listing, &command, term, &description);
                } else if term.starts_with(['<', '[']) {
                    position += 1;
                    let repeated = term.ends_with("...").then_some("repeated");
                    let argument = format!("{command} argument {position}");
                    listing.describe(&argument, values(&description).chain(repeated));
                }
            }
        }
    }
    Ok(listing)
}
