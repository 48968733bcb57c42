//! One pass over all of DWARF, for the variables that have fixed addresses.

use std::{hash::BuildHasher, rc::Rc};

use foldhash::{HashMap, fast::FixedState};
use gimli::{AttributeValue, Operation, Reader as _, UnitRef};

use super::units::{Entry, EntryId, Language, Units};
use crate::elf::Reader;

/// A variable, or one piece of a variable that a compiler split up.
pub(super) struct Declared {
    pub entry: EntryId,
    pub piece: Piece,
    /// Its name in the source, without any scope.
    pub name: String,
    pub linkage_name: Option<String>,
    /// The function that it is a static of.
    pub function: Option<String>,
    /// The source file of its unit.
    pub file: Option<Rc<str>>,
}

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub address: u64,
    /// The bytes of the variable that come before it.
    pub skipped: u64,
    /// `None` if it is the whole variable.
    pub size: Option<u64>,
}

#[derive(Default)]
pub(super) struct Found {
    pub variables: Vec<Declared>,
    /// The definition of each class that its unit only declares. C++ compilers describe a class with
    /// virtual functions in one unit alone.
    pub definitions: HashMap<EntryId, EntryId>,
}

/// An entry whose children are being read.
#[derive(Clone, Copy, Default)]
struct Scope {
    function: Option<EntryId>,
    /// A hash of the qualified name, if other units can use that name.
    name: Option<u64>,
}

struct Scanner<'a> {
    units: &'a Units,
    variables: Vec<Declared>,
    /// Classes, by the hashes of their qualified names.
    declarations: HashMap<EntryId, u64>,
    definitions: HashMap<u64, EntryId>,
}

/// A damaged unit gives the variables that come before the damage.
pub(super) fn scan(units: &Units) -> Found {
    let mut scanner = Scanner {
        units,
        variables: Vec::new(),
        declarations: HashMap::default(),
        definitions: HashMap::default(),
    };
    (0..units.len()).for_each(|unit| _ = scanner.scan_unit(unit));
    let defined = |(&id, name)| Some((id, *scanner.definitions.get(name)?));
    Found {
        definitions: scanner.declarations.iter().filter_map(defined).collect(),
        variables: scanner.variables,
    }
}

impl Scanner<'_> {
    fn scan_unit(&mut self, unit: usize) -> gimli::Result<()> {
        let reader = self.units.unit(unit);
        let is_cpp = self.units.language(unit) == Language::Cpp;
        let (mut entries, mut scopes) = (reader.entries_raw(None)?, Vec::<Scope>::new());
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                scopes.pop();
                continue;
            };
            let (id, attributes) = (EntryId { unit, offset }, abbreviation.attributes());
            let has = |name| attributes.iter().any(|it| it.name() == name);
            entries.skip_attributes(attributes)?;
            let outer = scopes.last().copied().unwrap_or_default();
            let mut scope = Scope {
                function: outer.function,
                name: scopes.is_empty().then_some(0),
            };
            match abbreviation.tag() {
                gimli::DW_TAG_variable if has(gimli::DW_AT_location) => {
                    self.add_variable(id, outer.function);
                }
                gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine => {
                    scope.function = Some(id);
                }
                gimli::DW_TAG_namespace if is_cpp => scope.name = self.qualified(id, outer),
                gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type if is_cpp => {
                    scope.name = self.qualified(id, outer);
                    match has(gimli::DW_AT_declaration) {
                        true => self.declarations.extend(scope.name.map(|it| (id, it))),
                        false => self.definitions.extend(scope.name.map(|it| (it, id))),
                    }
                }
                _ => {}
            }
            scopes.extend(abbreviation.has_children().then_some(scope));
        }
        Ok(())
    }

    fn qualified(&self, id: EntryId, outer: Scope) -> Option<u64> {
        let entry = self.units.entry(id)?;
        if let Some(declaration) = (self.units).follow(id.unit, &entry, gimli::DW_AT_specification)
        {
            return self.declarations.get(&declaration).copied();
        }
        let name = self.units.text(id.unit, &entry, gimli::DW_AT_name)?;
        Some(FixedState::default().hash_one((outer.name?, name)))
    }

    fn add_variable(&mut self, id: EntryId, function: Option<EntryId>) -> Option<()> {
        let units = self.units;
        let pieces = pieces(units.unit(id.unit), &units.entry(id)?)?;
        let text = |id, attribute| units.declared_text(id, attribute);
        // After link-time optimisation, only the declaration's unit is a source file.
        let file = units
            .unit(units.with_declarations(id).last()?.0)
            .name
            .clone();
        let file = file.and_then(|it| Some(Rc::from(it.to_string_lossy().ok()?)));
        for piece in pieces {
            self.variables.push(Declared {
                entry: id,
                piece,
                name: text(id, gimli::DW_AT_name)?,
                linkage_name: text(id, gimli::DW_AT_linkage_name),
                function: function.and_then(|it| text(it, gimli::DW_AT_name)),
                // The name of a Rust unit is not that of a file.
                file: (file.clone()).filter(|_| units.language(id.unit) != Language::Rust),
            });
        }
        Some(())
    }
}

/// Where a variable lies. `None` if that is a register, a frame or a thread's storage, or if only its
/// value is known.
fn pieces(unit: UnitRef<Reader>, variable: &Entry) -> Option<Vec<Piece>> {
    let AttributeValue::Exprloc(location) = variable.attr_value(gimli::DW_AT_location)? else {
        return None;
    };
    let mut operations = location.operations(unit.encoding());
    let (mut pieces, mut address, mut skipped) = (Vec::new(), None, 0u64);
    while let Some(operation) = operations.next().ok()? {
        match operation {
            Operation::Address { address: it } => address = Some(it),
            Operation::AddressIndex { index } => address = Some(unit.address(index).ok()?),
            Operation::PlusConstant { value } => address = Some(address?.checked_add(value)?),
            Operation::Piece {
                size_in_bits,
                bit_offset: None,
            } => {
                pieces.extend(address.take().map(|address| Piece {
                    address,
                    skipped,
                    size: Some(size_in_bits / 8),
                }));
                skipped = skipped.checked_add(size_in_bits / 8)?;
            }
            _ => return None,
        }
    }
    pieces.extend(address.map(|address| Piece {
        address,
        skipped,
        size: None,
    }));
    (!pieces.is_empty()).then_some(pieces)
}
