//! All the units of a file's DWARF, split ones included, and the references between their entries.

use std::{iter, ops::Range, sync::Arc};

use foldhash::HashMap;
use gimli::{
    AttributeValue, DebugTypeSignature, DebuggingInformationEntry, DwAt, Dwarf, Reader as _, Unit,
    UnitOffset, UnitRef, UnitType,
};

use crate::elf::{Reader, lines::Lines};

/// Bounds a chain of references, whatever the file holds.
const MOST_REFERENCES: usize = 8;

pub(super) type Entry = DebuggingInformationEntry<Reader>;

/// Where an entry lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct EntryId {
    pub unit: usize,
    pub offset: UnitOffset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Rust,
    Cpp,
    Other,
}

struct Parsed {
    dwarf: Arc<Dwarf<Reader>>,
    unit: Unit<Reader>,
    language: Language,
    /// The units of its file's `.debug_info`, which are in order of offset.
    neighbours: Range<usize>,
}

#[derive(Default)]
pub(super) struct Units {
    units: Vec<Parsed>,
    /// The types that have units of their own.
    signatures: HashMap<DebugTypeSignature, EntryId>,
}

impl Units {
    /// Damaged units are left out.
    pub fn new(lines: &Lines) -> Self {
        let mut all = Self::default();
        all.add_file(&lines.dwarf);
        for skeleton in 0..all.units.len() {
            let Some(split) = (lines.split).of_skeleton(&lines.dwarf, &all.units[skeleton].unit)
            else {
                continue;
            };
            let first = all.units.len();
            all.add_file(&Arc::new(split));
            let (earlier, added) = all.units.split_at_mut(first);
            for parsed in added {
                (parsed.unit).copy_relocated_attributes(&earlier[skeleton].unit);
            }
        }
        all
    }

    fn add_file(&mut self, dwarf: &Arc<Dwarf<Reader>>) {
        let (mut headers, mut type_headers) = (dwarf.units(), dwarf.type_units());
        let parse = |header| dwarf.unit(header).ok();
        let units = Vec::from_iter(iter::from_fn(|| headers.next().ok()?).filter_map(parse));
        let types = iter::from_fn(|| type_headers.next().ok()?).filter_map(parse);
        let neighbours = self.units.len()..self.units.len() + units.len();
        for mut unit in units.into_iter().chain(types) {
            if let UnitType::Type {
                type_signature,
                type_offset: offset,
            }
            | UnitType::SplitType {
                type_signature,
                type_offset: offset,
            } = unit.header.type_()
            {
                let unit = self.units.len();
                (self.signatures).insert(type_signature, EntryId { unit, offset });
            }
            // Its tables of files are large, and of no use here.
            unit.line_program = None;
            self.units.push(Parsed {
                dwarf: dwarf.clone(),
                language: language_of(&unit).unwrap_or(Language::Other),
                unit,
                neighbours: neighbours.clone(),
            });
        }
    }

    pub fn len(&self) -> usize {
        self.units.len()
    }

    pub fn unit(&self, index: usize) -> UnitRef<'_, Reader> {
        self.units[index].unit.unit_ref(&self.units[index].dwarf)
    }

    pub fn language(&self, index: usize) -> Language {
        self.units[index].language
    }

    pub fn entry(&self, id: EntryId) -> Option<Entry> {
        self.unit(id.unit).entry(id.offset).ok()
    }

    /// `None` if any of them is damaged.
    pub fn children(&self, id: EntryId) -> Option<Vec<Entry>> {
        let mut tree = self.units[id.unit]
            .unit
            .entries_tree(Some(id.offset))
            .ok()?;
        let (mut children, mut entries) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            entries.push(child.entry().clone());
        }
        Some(entries)
    }

    /// The entry that an attribute of `entry`, which is in `unit`, refers to.
    pub fn follow(&self, unit: usize, entry: &Entry, attribute: DwAt) -> Option<EntryId> {
        match entry.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => Some(EntryId { unit, offset }),
            AttributeValue::DebugTypesRef(signature) => self.signatures.get(&signature).copied(),
            AttributeValue::DebugInfoRef(offset) => {
                let neighbours = self.units[unit].neighbours.clone();
                let after = self.units[neighbours.clone()]
                    .partition_point(|it| it.unit.header.offset().0 <= offset.0);
                let unit = neighbours.start + after.checked_sub(1)?;
                let offset = offset.to_unit_offset(&self.units[unit].unit.header)?;
                Some(EntryId { unit, offset })
            }
            _ => None,
        }
    }

    /// An entry and then those that it completes or stands for, each with its unit.
    pub fn with_declarations(&self, id: EntryId) -> impl Iterator<Item = (usize, Entry)> {
        let read = |id: EntryId| Some((id.unit, self.entry(id)?));
        let declaration = move |(unit, entry): &(usize, Entry)| {
            let links = [
                gimli::DW_AT_specification,
                gimli::DW_AT_abstract_origin,
                gimli::DW_AT_signature,
            ];
            read((links.iter()).find_map(|&it| self.follow(*unit, entry, it))?)
        };
        iter::successors(read(id), declaration).take(MOST_REFERENCES)
    }

    /// A string from the first of [`Units::with_declarations`] that has it.
    pub fn declared_text(&self, id: EntryId, attribute: DwAt) -> Option<String> {
        let mut entries = self.with_declarations(id);
        entries.find_map(|(unit, entry)| self.text(unit, &entry, attribute))
    }

    pub fn text(&self, unit: usize, entry: &Entry, attribute: DwAt) -> Option<String> {
        let text = self.unit(unit).attr_string(entry.attr_value(attribute)?);
        Some(text.ok()?.to_string_lossy().ok()?.into())
    }
}

fn language_of(unit: &Unit<Reader>) -> Option<Language> {
    let root = unit.entry(unit.header.root_offset()).ok()?;
    let AttributeValue::Language(language) = root.attr_value(gimli::DW_AT_language)? else {
        return None;
    };
    match language {
        gimli::DW_LANG_Rust => Some(Language::Rust),
        _ => (language.static_string()?.contains("C_plus_plus")).then_some(Language::Cpp),
    }
}
