//! Names a data address: the variable that holds it, and the path to the field and the array element.
//!
//! Nothing is read until the first address is asked about. [`extents`] then joins the symbol table with
//! the variables that [`scan`] finds in DWARF's [`units`]. [`types`] gives a variable that was hit its
//! [`shape`], in which an offset has a path.

mod extents;
mod scan;
mod shape;
mod types;
mod units;

use std::{cell::OnceCell, ops::Range, rc::Rc};

use foldhash::HashMap;

use super::{Elf, LinkAddress, Origin};
use extents::Extent;
use shape::Shape;
use types::Types;
use units::Units;

/// A global or static variable.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variable {
    /// No other variable in the file has it. The pieces of one that a compiler split up share it.
    pub name: String,
    pub addresses: Range<u64>,
}

/// A place in a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Datum {
    pub variable: Rc<Variable>,
    /// What follows the variable's name, as `[3].lock`. It ends in an offset, as `+0x48`, in padding and
    /// where the type is unknown. Fields that share the place are listed, as `.{next|free}`.
    pub path: String,
    /// The path without its indices and its offset, as `[].lock`.
    pub field: String,
    /// Where the field starts in the variable. With no field there, it is where the address is.
    pub offset: u64,
    /// The field's size, or 0 if there is none.
    pub size: u64,
}

impl Datum {
    /// As `run_queue[3].lock`.
    pub fn name(&self) -> String {
        format!("{}{}", self.variable.name, self.path)
    }
}

/// A variable that was hit.
struct Described {
    variable: Rc<Variable>,
    shape: Option<Rc<Shape>>,
}

pub(super) struct Variables {
    /// Sorted by address, and apart.
    extents: Vec<(Extent, OnceCell<Described>)>,
    /// The extents that have each name.
    namesakes: HashMap<Rc<str>, Vec<usize>>,
    types: Types,
}

impl Variables {
    fn of(elf: &Elf) -> Self {
        let units = elf.lines.as_ref().map(Units::new).unwrap_or_default();
        let found = scan::scan(&units);
        let types = Types::new(units, found.definitions);
        let extents = extents::find(elf, found.variables, &types);
        let mut namesakes = HashMap::<_, Vec<_>>::default();
        for (index, extent) in extents.iter().enumerate() {
            (namesakes.entry(extent.name.clone()).or_default()).push(index);
        }
        let extents = extents.into_iter().map(|it| (it, OnceCell::new()));
        Self {
            extents: extents.collect(),
            namesakes,
            types,
        }
    }

    fn at(&self, address: u64) -> Option<(&Extent, &Described)> {
        let after = (self.extents).partition_point(|it| it.0.addresses.start <= address);
        let (extent, described) = self.extents[..after].last()?;
        let describe = || Described {
            variable: Rc::new(Variable {
                name: self.distinct_name(extent),
                addresses: extent.addresses.clone(),
            }),
            shape: extent.entry.and_then(|it| self.types.shape_of(it)),
        };
        (extent.addresses.contains(&address)).then(|| (extent, described.get_or_init(describe)))
    }

    fn distinct_name(&self, extent: &Extent) -> String {
        let (mut origins, mut own) = (Vec::new(), Origin::default());
        let (mut in_file, mut seen) = (HashMap::<_, usize>::default(), HashMap::default());
        for other in (self.namesakes[&extent.name].iter()).map(|&it| &self.extents[it].0) {
            let identity = other.entry.ok_or(other.addresses.start);
            let copy = *seen.entry(identity).or_insert_with(|| {
                let count = in_file.entry(&other.file).or_default();
                std::mem::replace(count, *count + 1)
            });
            let origin = Origin {
                file: other.file.as_deref().map(Into::into),
                copy,
                ..Origin::default()
            };
            if other.addresses == extent.addresses {
                own = origin.clone();
            }
            origins.push(origin);
        }
        own.qualify(&extent.name, &origins)
    }
}

impl Elf {
    fn variables(&self) -> &Variables {
        self.variables.get_or_init(|| Variables::of(self))
    }

    /// The variable that holds `address`.
    pub fn variable_at(&self, address: LinkAddress) -> Option<Rc<Variable>> {
        Some(self.variables().at(address.0)?.1.variable.clone())
    }

    /// The variable that holds `address`, and the place in it.
    pub fn data_at(&self, address: LinkAddress) -> Option<Datum> {
        let (extent, described) = self.variables().at(address.0)?;
        let offset = (address.0 - extent.addresses.start).checked_add(extent.skipped)?;
        let place = shape::place_in(described.shape.as_deref(), offset);
        let length = extent.addresses.end - extent.addresses.start;
        let [start, end] = [place.bytes.start, place.bytes.end]
            .map(|it| it.saturating_sub(extent.skipped).min(length));
        Some(Datum {
            variable: described.variable.clone(),
            path: place.path,
            field: place.field,
            offset: start,
            size: end - start,
        })
    }
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;
