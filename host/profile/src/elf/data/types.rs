//! Reads the [`Shape`] of a type from DWARF.

use std::{cell::RefCell, ops::Range, rc::Rc};

use foldhash::HashMap;
use gimli::{AttributeValue, DwAt, Operation};

use super::{
    shape::{Field, Shape, either},
    units::{Entry, EntryId, Language, Units},
};
use crate::text::printable;

/// These bound the work on one type, whatever the file holds.
const MOST_NESTED: usize = 100;
const MOST_FIELDS: usize = 1 << 14;

pub(super) struct Types {
    units: Units,
    /// As [`Found::definitions`](super::scan::Found::definitions).
    definitions: HashMap<EntryId, EntryId>,
    /// It holds `None` for a type that cannot be read, and for one that is being read, which ends a cycle.
    shapes: RefCell<HashMap<EntryId, Option<Rc<Shape>>>>,
}

/// A type's entry, and how many types it was reached through.
#[derive(Clone, Copy)]
struct Visit {
    id: EntryId,
    depth: usize,
}

impl Visit {
    fn of(self, child: &Entry) -> Self {
        let (unit, offset) = (self.id.unit, child.offset());
        let id = EntryId { unit, offset };
        Self { id, ..self }
    }
}

fn number(entry: &Entry, attribute: DwAt) -> Option<u64> {
    entry.attr(attribute)?.udata_value()
}

impl Types {
    pub fn new(units: Units, definitions: HashMap<EntryId, EntryId>) -> Self {
        Self {
            units,
            definitions,
            shapes: RefCell::default(),
        }
    }

    /// The shape of a variable's type. `None` if it is incomplete or damaged.
    pub fn shape_of(&self, variable: EntryId) -> Option<Rc<Shape>> {
        let mut entries = self.units.with_declarations(variable);
        let id = entries.find_map(|it| self.units.follow(it.0, &it.1, gimli::DW_AT_type))?;
        self.shape(id, 0)
    }

    fn shape(&self, id: EntryId, depth: usize) -> Option<Rc<Shape>> {
        if let Some(known) = self.shapes.borrow().get(&id) {
            return known.clone();
        }
        if depth == MOST_NESTED {
            return None;
        }
        self.shapes.borrow_mut().insert(id, None);
        let depth = depth + 1;
        let shape = self.read(Visit { id, depth });
        self.shapes.borrow_mut().insert(id, shape.clone());
        shape
    }

    /// The shape of the type that `entry` has.
    fn type_of(&self, at: Visit, entry: &Entry) -> Option<Rc<Shape>> {
        let id = self.units.follow(at.id.unit, entry, gimli::DW_AT_type)?;
        self.shape(id, at.depth)
    }

    fn name(&self, at: Visit, entry: &Entry) -> Option<String> {
        let name = self.units.text(at.id.unit, entry, gimli::DW_AT_name)?;
        Some(printable(&name).into_owned())
    }

    fn read(&self, at: Visit) -> Option<Rc<Shape>> {
        let entry = self.units.entry(at.id)?;
        let elsewhere = (self.units).follow(at.id.unit, &entry, gimli::DW_AT_signature);
        if let Some(id) = elsewhere.or(self.definitions.get(&at.id).copied()) {
            return self.shape(id, at.depth);
        }
        let size = number(&entry, gimli::DW_AT_byte_size);
        let word = u64::from(self.units.unit(at.id.unit).encoding().address_size);
        let shape = match entry.tag() {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => return self.type_of(at, &entry),
            gimli::DW_TAG_array_type => return self.array(at, &entry),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                let fields = match self.units.language(at.id.unit) {
                    Language::Rust => self.rust_fields(at, &entry)?,
                    _ => self.c_fields(at)?,
                };
                Shape::record(size?, fields)
            }
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type
            | gimli::DW_TAG_ptr_to_member_type
            | gimli::DW_TAG_unspecified_type => Shape::scalar(size.unwrap_or(word)),
            _ => Shape::scalar(size?),
        };
        Some(Rc::new(shape))
    }

    fn array(&self, at: Visit, entry: &Entry) -> Option<Rc<Shape>> {
        let mut dimensions = self.units.children(at.id)?;
        dimensions.retain(|it| it.tag() == gimli::DW_TAG_subrange_type);
        // The languages of kernels count from 0, and leave no gaps between elements.
        let is_unusual = |it: &Entry| {
            let attributes = [
                gimli::DW_AT_lower_bound,
                gimli::DW_AT_byte_stride,
                gimli::DW_AT_bit_stride,
            ];
            (attributes.into_iter()).any(|name| it.has_attr(name) && number(it, name) != Some(0))
        };
        let is_unusual = is_unusual(entry) || dimensions.iter().any(is_unusual);
        if is_unusual || !(1..MOST_NESTED).contains(&dimensions.len()) {
            return None;
        }
        let mut shape = self.type_of(at, entry)?;
        for dimension in dimensions.iter().rev() {
            // GCC gives an empty array the bound -1, at the width of an address.
            let last = number(dimension, gimli::DW_AT_upper_bound);
            let last = last.filter(|&it| it != u64::from(u32::MAX) && it != u64::MAX);
            let count = number(dimension, gimli::DW_AT_count).or(last.map(|it| it + 1));
            shape = Rc::new(Shape::array(shape, count)?);
        }
        Some(shape)
    }

    /// Where a member starts. `None` for a static one, and for a virtual base, which has no fixed place.
    fn offset(&self, at: Visit, member: &Entry) -> Option<u64> {
        if member.has_attr(gimli::DW_AT_declaration) {
            return None;
        }
        let Some(location) = member.attr(gimli::DW_AT_data_member_location) else {
            return Some(0);
        };
        let AttributeValue::Exprloc(expression) = location.value() else {
            return location.udata_value();
        };
        let mut operations = expression.operations(self.units.unit(at.id.unit).encoding());
        match (operations.next().ok()??, operations.next().ok()?) {
            (Operation::PlusConstant { value }, None) => Some(value),
            _ => None,
        }
    }

    fn field(&self, at: Visit, member: &Entry) -> Option<Field> {
        let (start, shape) = (self.offset(at, member)?, self.type_of(at, member)?);
        Some(Field {
            name: self.name(at, member).unwrap_or_default().into(),
            bytes: start..start.checked_add(shape.size)?,
            shape,
        })
    }

    /// The bytes that hold a bit-field.
    fn bytes_of_bits(&self, at: Visit, member: &Entry) -> Option<Range<u64>> {
        let bits = number(member, gimli::DW_AT_bit_size)?;
        let first = number(member, gimli::DW_AT_data_bit_offset).or_else(|| {
            // The older form counts from the top bit of a unit of storage.
            let above = member.attr(gimli::DW_AT_bit_offset)?;
            let above = (above.udata_value().map(|it| it as i64)).or(above.sdata_value())?;
            let unit = number(member, gimli::DW_AT_byte_size);
            let unit = unit.or_else(|| Some(self.type_of(at, member)?.size))?;
            let top = self.offset(at, member)?.checked_add(unit)?.checked_mul(8)?;
            top.checked_sub_signed(above)?.checked_sub(bits)
        })?;
        Some(first / 8..first.checked_add(bits)?.div_ceil(8))
    }

    /// The members of anonymous members and of base classes count as the type's own, as in the source.
    fn c_fields(&self, at: Visit) -> Option<Vec<Field>> {
        let mut members = self.units.children(at.id)?;
        members.retain(|it| matches!(it.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance));
        let is_bits = |it: &Entry| it.has_attr(gimli::DW_AT_bit_size);
        let (mut fields, mut bases) = (Vec::new(), Vec::new());
        for run in members.chunk_by(|a, b| is_bits(a) && is_bits(b)) {
            let (member, first) = (&run[0], fields.len());
            if is_bits(member) {
                fields.extend(self.bit_fields(at, run));
            } else if let Some(field) = self.field(at, member) {
                match field.name.is_empty() {
                    true => fields.extend(field.shape.fields_at(field.bytes.start)),
                    false => fields.push(field),
                }
            }
            if member.tag() == gimli::DW_TAG_inheritance {
                bases.push((member, first..fields.len()));
            }
            if fields.len() > MOST_FIELDS {
                return None;
            }
        }
        self.qualify_hidden(at, &mut fields, &bases);
        // The library's wrappers, such as `std::atomic` and `std::array`, have one such member.
        if let [field] = &mut fields[..]
            && self.units.language(at.id.unit) == Language::Cpp
            && (field.name.starts_with("_M_") || field.name.starts_with("__"))
        {
            field.name = "".into();
        }
        Some(fields)
    }

    /// Adjacent bit-fields are one field, since the access to one may start at the byte of another.
    fn bit_fields(&self, at: Visit, run: &[Entry]) -> Option<Field> {
        let each = run.iter().map(|it| self.bytes_of_bits(at, it));
        let bytes = each.reduce(|a, b| {
            let (a, b) = a.zip(b)?;
            Some(a.start.min(b.start)..a.end.max(b.end))
        })??;
        let names = Vec::from_iter(run.iter().filter_map(|it| self.name(at, it)));
        (!names.is_empty()).then(|| Field {
            name: either(names.iter().map(String::as_str)).into(),
            shape: Rc::new(Shape::scalar(bytes.end - bytes.start)),
            bytes,
        })
    }

    /// Puts `Base::` before each inherited field whose name another field has too.
    fn qualify_hidden(&self, at: Visit, fields: &mut [Field], bases: &[(&Entry, Range<usize>)]) {
        let mut uses = HashMap::<_, usize>::default();
        for field in fields.iter().filter(|_| !bases.is_empty()) {
            *uses.entry(field.name.clone()).or_default() += 1;
        }
        for (base, inherited) in bases {
            let class = self.units.follow(at.id.unit, base, gimli::DW_AT_type);
            let class = class.and_then(|id| self.units.declared_text(id, gimli::DW_AT_name));
            for field in &mut fields[inherited.clone()] {
                if let Some(class) = class.as_ref().filter(|_| uses[&field.name] > 1) {
                    field.name = format!("{}::{}", printable(class), field.name).into();
                }
            }
        }
    }

    fn rust_fields(&self, at: Visit, entry: &Entry) -> Option<Vec<Field>> {
        let children = self.units.children(at.id)?;
        if let Some(part) = (children.iter()).find(|it| it.tag() == gimli::DW_TAG_variant_part) {
            return self.variant_fields(at.of(part));
        }
        let mut fields = self.members(at, &children);
        fields.retain(|it| !it.bytes.is_empty());
        // A lone field's name says nothing if its type only wraps another, as `UnsafeCell<T>` does.
        if let [field] = &mut fields[..] {
            let name = self.name(at, entry).unwrap_or_default();
            let is_wrapper = name.contains('<') || name.starts_with("Atomic");
            if is_wrapper || matches!(&*field.name, "__0" | "value" | "inner") {
                field.name = "".into();
            }
        }
        for field in &mut fields {
            let index = field.name.strip_prefix("__");
            if let Some(index) = index.filter(|it| it.parse::<u32>().is_ok()) {
                field.name = index.into();
            }
        }
        Some(fields)
    }

    fn members(&self, at: Visit, entries: &[Entry]) -> Vec<Field> {
        let members = entries.iter().filter(|it| it.tag() == gimli::DW_TAG_member);
        members.filter_map(|it| self.field(at, it)).collect()
    }

    /// The fields of all an enum's variants, and its tag.
    fn variant_fields(&self, at: Visit) -> Option<Vec<Field>> {
        let (children, mut variants) = (self.units.children(at.id)?, Vec::new());
        for variant in (children.iter()).filter(|it| it.tag() == gimli::DW_TAG_variant) {
            variants.extend(self.members(at, &self.units.children(at.of(variant).id)?));
        }
        variants.retain(|it| it.shape.fields_at(0).next().is_some());
        let mut fields = Vec::new();
        for variant in &variants {
            for mut field in variant.shape.fields_at(variant.bytes.start) {
                // Where one variant has all the data, as in an `Option`, its name goes without saying.
                field.name = match &*field.name {
                    _ if variants.len() == 1 => field.name,
                    "" => variant.name.clone(),
                    name => format!("{}.{name}", variant.name).into(),
                };
                fields.push(field);
            }
            if fields.len() > MOST_FIELDS {
                return None;
            }
        }
        // A tag that lies in a field's spare values has that field's name.
        if let Some(tag) = self.members(at, &children).pop()
            && !(fields.iter()).any(|it| it.bytes.contains(&tag.bytes.start))
        {
            let name = "<tag>".into();
            fields.insert(0, Field { name, ..tag });
        }
        Some(fields)
    }
}
