//! Works out what a data file means for one of its PMUs.

use crate::data::{Bits, Event, File, Line, Set};

pub struct Definition {
    pub names: String,
    pub description: String,
    pub base: Bits,
    /// The encoding when no mask is named.
    pub bare: Option<Bits>,
    pub groups: Vec<Group>,
}

/// A set whose masks have the event's own bits folded in.
pub struct Group {
    pub default: Option<Bits>,
    pub masks: Vec<Line>,
}

/// A complete event: one constant, and one row of `barepmc list`.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub aliases: Vec<String>,
    pub description: String,
    pub bits: Bits,
}

pub fn definitions(file: &File, pmu: &str) -> Vec<Definition> {
    let events = file.events.iter().filter(|event| event.line.is_on(pmu));
    events.map(|event| definition(file, event, pmu)).collect()
}

fn definition(file: &File, event: &Event, pmu: &str) -> Definition {
    let base = event.line.bits;
    let shared = event.line.sets.iter().map(|name| &file.sets[name]);
    let groups: Vec<Group> = shared
        .chain([&event.own])
        .map(|set| group(set, base, pmu))
        .filter(|group| !group.masks.is_empty())
        .collect();
    let stated = event
        .own
        .masks
        .iter()
        .find(|mask| mask.names == "-" && mask.is_on(pmu));
    let bare = match stated {
        Some(mask) => Some(base.with(mask.bits)),
        None => groups
            .iter()
            .map(|group| group.default)
            .reduce(both)
            .unwrap_or(Some(base)),
    };
    Definition {
        names: event.line.names.clone(),
        description: event.line.description.clone(),
        base,
        bare,
        groups,
    }
}

fn both(first: Option<Bits>, second: Option<Bits>) -> Option<Bits> {
    Some(first?.with(second?))
}

fn group(set: &Set, base: Bits, pmu: &str) -> Group {
    let present = set
        .masks
        .iter()
        .filter(|mask| mask.names != "-" && mask.is_on(pmu));
    let masks: Vec<Line> = present
        .map(|mask| {
            let mut bits = base.with(mask.bits);
            if let Some(code) = mask.code {
                bits.select = bits.select & !0xFF | code;
            }
            // A mask without bits of its own would vanish in a combination.
            let empty = mask.bits.select & 0xFF00 == 0 && mask.bits.extra == 0;
            Line {
                bits,
                alone: mask.alone || set.one_of || empty,
                ..mask.clone()
            }
        })
        .collect();
    let named_default = masks.iter().find(|mask| mask.default).map(|mask| mask.bits);
    Group {
        default: named_default.or(set.optional.then_some(base)),
        masks,
    }
}

/// Every event without masks, where that is complete, and with one mask from each of its sets.
pub fn entries(definitions: &[Definition], prefix: Option<&str>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for definition in definitions {
        let mut names = definition.names.split('/').map(String::from);
        let stem = Entry {
            name: names.next().unwrap_or_default(),
            aliases: names.collect(),
            description: definition.description.clone(),
            bits: definition.base,
        };
        if let Some(bits) = definition.bare {
            let mut bare = Entry {
                bits,
                ..stem.clone()
            };
            bare.aliases
                .extend(prefix.and_then(|prefix| pmcstat_name(prefix, &stem, definitions)));
            entries.push(bare);
        }
        if definition.groups.is_empty() {
            continue;
        }
        let mut partial = vec![stem];
        for (depth, group) in definition.groups.iter().enumerate() {
            partial = (partial.iter())
                .flat_map(|entry| {
                    group
                        .masks
                        .iter()
                        .map(move |mask| narrow(entry, mask, depth == 0))
                })
                .collect();
        }
        entries.extend(partial);
    }
    entries
}

fn pmcstat_name(prefix: &str, event: &Entry, definitions: &[Definition]) -> Option<String> {
    let prefix = format!("{}_", prefix.to_uppercase());
    let own = event.aliases.last().unwrap_or(&event.name);
    let name = format!("{prefix}{own}");
    let taken = own.starts_with(&prefix) || definitions.iter().any(|other| other.names == name);
    (!taken).then(|| name.to_lowercase().replace('_', "-"))
}

fn narrow(entry: &Entry, mask: &Line, first: bool) -> Entry {
    let mut names = mask.names.split('/').filter(|name| !name.contains('='));
    let name = names.next().unwrap_or_default();
    let by_mask = names.map(|alias| format!("{}.{alias}", entry.name));
    let by_event = entry.aliases.iter().map(|alias| format!("{alias}.{name}"));
    let joint = if first { ':' } else { ';' };
    Entry {
        name: format!("{}.{name}", entry.name),
        aliases: by_mask.chain(by_event).collect(),
        description: format!("{}{joint} {}", entry.description, mask.description),
        // A mask holds its event's bits already, and may have replaced the code.
        bits: if first {
            mask.bits
        } else {
            entry.bits.with(mask.bits)
        },
    }
}
