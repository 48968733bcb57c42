//! Event files: finding them, decoding them and making tables of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::prelude::rust_2024::*;
use std::{fmt, format, fs, vec};

use serde_json::Value;

use super::Entry;
use super::json::{self, Record, Unusable};
use crate::table::{Bits, Definition, Group, Mask};
use crate::{CoreKind, Table, select};

/// Over ten times the size of the largest of Intel's lists.
const MAX_BYTES: u64 = 64 << 20;
const WHERE_FROM: &str = "use a `*_core.json` from https://github.com/intel/perfmon, or a folder of \
                          Linux's tools/perf/pmu-events/arch/x86";

/// What an event file held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// Core events, which specs can now name.
    pub events: usize,
    /// Metrics, uncore events, repeated names and unusable entries.
    pub skipped: usize,
    /// The core events whose entries cannot be used. A spec that names one is told why.
    pub unusable: usize,
}

/// An event file that could not be used. Nothing of it was loaded.
#[derive(Debug)]
pub struct FileError {
    path: PathBuf,
    reason: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot use event file {}: {}",
            self.path.display(),
            self.reason
        )
    }
}

impl std::error::Error for FileError {}

/// What one file held.
#[derive(Default)]
struct Contents {
    records: Vec<Record>,
    unusable: Vec<Unusable>,
    /// How many other things there were.
    others: usize,
}

/// What files add to a catalog.
pub(super) struct Added {
    pub tables: Vec<&'static Table>,
    pub unusable: Vec<Unusable>,
    pub needing_pebs: Vec<String>,
}

pub(super) fn load(path: &Path, earlier: &[&Table]) -> Result<(Added, Loaded), FileError> {
    let fail = |path: &Path, reason| FileError {
        path: path.into(),
        reason,
    };
    let key = |name: &str, core| (name.to_uppercase(), core);
    let entries = earlier.iter().flat_map(|table| table.entries);
    let mut known: HashMap<_, _> = entries
        .map(|entry| {
            (
                key(entry.name, entry.event.core),
                (entry.event.select, entry.event.extra),
            )
        })
        .collect();
    let (mut records, mut skipped, mut any_core_event) = (Vec::new(), 0, false);
    let mut unusable = Vec::new();
    for file in files(path).map_err(|error| fail(path, error.to_string()))? {
        let found = read(&file).map_err(|reason| fail(&file, reason))?;
        any_core_event |= !found.records.is_empty();
        skipped += found.others + found.unusable.len();
        unusable.extend(found.unusable);
        let mut in_this_file = HashSet::new();
        for record in found.records {
            let (key, event) = (key(&record.name, record.core), record.bits.event());
            let first_in_file = in_this_file.insert(key.clone());
            match known.get(&key) {
                Some(&other) if first_in_file && other != (event.select, event.extra) => {
                    let name = record.name;
                    let reason = format!(
                        "an earlier file encodes {name} differently\nhelp: load the files of one CPU only"
                    );
                    return Err(fail(&file, reason));
                }
                Some(_) => skipped += 1,
                None => {
                    known.insert(key, (event.select, event.extra));
                    records.push(record);
                }
            }
        }
    }
    if !any_core_event {
        let reason = match unusable.first() {
            Some(Unusable { name, reason, .. }) => {
                format!("none of its events can be used, such as event {name}: {reason}")
            }
            None => format!("it has no core events\nhelp: {WHERE_FROM}"),
        };
        return Err(fail(path, reason));
    }
    unusable.retain(|entry| !known.contains_key(&key(&entry.name, entry.core)));
    let loaded = Loaded {
        events: records.len(),
        skipped,
        unusable: unusable.len(),
    };
    let needing_pebs = records.iter().filter(|record| record.needs_pebs);
    let needing_pebs = needing_pebs.map(|record| record.name.clone()).collect();
    let tables = [CoreKind::Uniform, CoreKind::Big, CoreKind::Small]
        .into_iter()
        .filter_map(|core| {
            let own: Vec<Record> = records
                .extract_if(.., |record| record.core == core)
                .collect();
            (!own.is_empty()).then(|| table(core, own))
        });
    let added = Added {
        tables: tables.collect(),
        unusable,
        needing_pebs,
    };
    Ok((added, loaded))
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        // macOS leaves a `._NAME` beside each file that it copies.
        name.to_lowercase().ends_with(".json") && !name.starts_with('.')
            // These low-power cores pass for the others of their kind, whose encodings differ.
            && name != "arrowlake_crestmont_core.json"
    });
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> Result<Contents, String> {
    let mut bytes = Vec::new();
    let file = fs::File::open(path).map_err(|error| error.to_string())?;
    file.take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    let text = decode(&bytes);
    let document: Value = serde_json::from_str(&text).map_err(|error| {
        if text.trim_start().starts_with('<') {
            "it is a web page, not JSON\nhelp: download the raw file".into()
        } else {
            format!("it is not valid JSON: {error}\nhelp: {WHERE_FROM}")
        }
    })?;
    // Intel's newer files wrap the list, to put a header beside it.
    let wrapped = document
        .as_object()
        .into_iter()
        .flatten()
        .find(|(key, _)| key.eq_ignore_ascii_case("Events"));
    let items = wrapped
        .map_or(&document, |(_, list)| list)
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let (mut found, named_core) = (Contents::default(), core_in_name(path));
    for item in items {
        match item.as_object().map_or(Ok(None), json::record) {
            Ok(Some(record)) => found.records.push(Record {
                core: named_core.unwrap_or(record.core),
                ..record
            }),
            Ok(None) => found.others += 1,
            Err(entry) => found.unusable.push(Unusable {
                core: named_core.unwrap_or(entry.core),
                ..entry
            }),
        }
    }
    Ok(found)
}

/// Reads UTF-8 or UTF-16. Only descriptions are ever outside ASCII, so a legacy code page can spoil
/// nothing else.
fn decode(bytes: &[u8]) -> String {
    // A byte-order mark overrides this. Without one, JSON's first character is ASCII.
    let encoding = match bytes {
        [0, ..] => encoding_rs::UTF_16BE,
        [_, 0, ..] => encoding_rs::UTF_16LE,
        _ => encoding_rs::UTF_8,
    };
    encoding.decode(bytes).0.into_owned()
}

/// Intel's files for a hybrid CPU say which core they are for only in their names, as
/// `alderlake_goldencove_core.json` and `alderlake_gracemont_core.json` do.
fn core_in_name(path: &Path) -> Option<CoreKind> {
    let name = path.file_stem()?.to_str()?.to_lowercase();
    match name.split('_').collect::<Vec<_>>()[..] {
        [_, core, "core", ..] if core.ends_with("cove") => Some(CoreKind::Big),
        [_, core, "core", ..] if core.ends_with("mont") || core.ends_with("wolf") => {
            Some(CoreKind::Small)
        }
        _ => None,
    }
}

fn table(core: CoreKind, records: Vec<Record>) -> &'static Table {
    let mut entries = Vec::new();
    let mut events: BTreeMap<&'static str, (Bits, Option<Bits>, Vec<Mask>)> = BTreeMap::new();
    for Record {
        name,
        description,
        bits,
        ..
    } in records
    {
        let name: &'static str = name.leak();
        let event = bits.event().named(name).on_core(core);
        entries.push(Entry {
            name,
            aliases: &[],
            description: description.leak(),
            event,
        });
        let (stem, mask) = name.split_once('.').unwrap_or((name, ""));
        let base = Bits::of(bits.select & (select::CODE | select::AMD_HIGH_CODE));
        let (_, bare, masks) = events.entry(stem).or_insert((base, None, Vec::new()));
        match mask {
            "" => *bare = Some(bits),
            // The files do not say which masks are bits that may be combined.
            names => masks.push(Mask {
                names,
                bits,
                alone: true,
            }),
        }
    }
    let definitions = events.into_iter().map(|(names, (base, bare, masks))| {
        let groups = if masks.is_empty() {
            vec![]
        } else {
            vec![Group {
                default: None,
                masks: masks.leak(),
            }]
        };
        Definition {
            names,
            base,
            bare,
            groups: groups.leak(),
        }
    });
    let definitions = definitions.collect::<Vec<_>>().leak();
    Box::leak(Box::new(Table {
        pmu: None,
        core,
        definitions,
        entries: entries.leak(),
    }))
}
