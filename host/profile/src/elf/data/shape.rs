//! How a type's bytes divide into fields and elements, and the path to one byte.

use std::{fmt::Write, ops::Range, rc::Rc};

/// The most names in a list of fields that share a place.
const MOST_LISTED: usize = 4;

pub(super) struct Shape {
    pub size: u64,
    /// Whether it is an array of unknown length, or ends in one, and so may reach past its size.
    pub is_open: bool,
    pub parts: Parts,
}

pub(super) enum Parts {
    None,
    /// Their size is not 0.
    Elements(Rc<Shape>),
    /// Sorted by their starts, each with the furthest end up to it. Those of a union overlap.
    Fields(Vec<(Field, u64)>),
}

#[derive(Clone)]
pub(super) struct Field {
    /// Empty if the path leaves it out.
    pub name: Rc<str>,
    pub bytes: Range<u64>,
    pub shape: Rc<Shape>,
}

/// The answer of [`place_in`]. Its fields are as in a [`Datum`](super::Datum).
#[derive(Default)]
pub(super) struct Place {
    pub path: String,
    pub field: String,
    pub bytes: Range<u64>,
}

impl Shape {
    pub fn scalar(size: u64) -> Self {
        Self {
            size,
            is_open: false,
            parts: Parts::None,
        }
    }

    /// An array with no count, or a count of 0, may be a flexible one.
    pub fn array(element: Rc<Self>, count: Option<u64>) -> Option<Self> {
        let count = count.unwrap_or(0);
        Some(match element.size {
            0 => Self::scalar(0),
            size => Self {
                size: size.checked_mul(count)?,
                is_open: count == 0,
                parts: Parts::Elements(element),
            },
        })
    }

    /// `fields` are in the order of their declarations.
    pub fn record(size: u64, mut fields: Vec<Field>) -> Self {
        let end = fields.iter().map(|it| it.bytes.end).max();
        let open = (fields.last_mut()).filter(|it| it.shape.is_open && Some(it.bytes.end) == end);
        let is_open = open.map(|it| it.bytes.end = u64::MAX).is_some();
        fields.retain(|it| !it.bytes.is_empty());
        fields.sort_by_key(|it| it.bytes.start);
        let mut reach = 0;
        let with_reach = |field: Field| {
            reach = field.bytes.end.max(reach);
            (field, reach)
        };
        Self {
            size,
            is_open,
            parts: Parts::Fields(fields.into_iter().map(with_reach).collect()),
        }
    }

    /// Its fields, as they lie in a type that holds it at `offset`.
    pub fn fields_at(&self, offset: u64) -> impl Iterator<Item = Field> {
        let fields = match &self.parts {
            Parts::Fields(fields) => fields.as_slice(),
            _ => &[],
        };
        fields.iter().filter_map(move |(field, _)| {
            // Whether a flexible array reaches further is for that type to say.
            let end = match field.bytes.end {
                u64::MAX => field.bytes.start.checked_add(field.shape.size)?,
                end => end,
            };
            Some(Field {
                bytes: field.bytes.start.checked_add(offset)?..end.checked_add(offset)?,
                ..field.clone()
            })
        })
    }
}

/// `{a|b}`, or a lone name as it is.
pub(super) fn either<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names = Vec::from_iter(names.take(MOST_LISTED + 1));
    if names.len() > MOST_LISTED {
        names.splice(MOST_LISTED - 1.., ["..."]);
    }
    match names[..] {
        [name] => name.into(),
        _ => format!("{{{}}}", names.join("|")),
    }
}

impl Place {
    fn push_name(&mut self, name: &str) {
        for path in [&mut self.path, &mut self.field] {
            path.extend([".", name].into_iter().filter(|_| !name.is_empty()));
        }
    }

    fn end(mut self, bytes: Range<u64>, beyond: u64) -> Self {
        if beyond != 0 {
            _ = write!(self.path, "+{beyond:#x}");
        }
        Self { bytes, ..self }
    }
}

/// The innermost field or element at `offset` in a variable.
pub(super) fn place_in(shape: Option<&Shape>, offset: u64) -> Place {
    let (mut place, mut start) = (Place::default(), 0);
    let mut inner = shape.filter(|it| offset < it.size || it.is_open);
    while let Some(shape) = inner.take() {
        let within = offset - start;
        match &shape.parts {
            Parts::None => return place.end(start..start.saturating_add(shape.size), 0),
            Parts::Elements(element) => {
                _ = write!(place.path, "[{}]", within / element.size);
                place.field += "[]";
                (start, inner) = (offset - within % element.size, Some(&**element));
            }
            Parts::Fields(fields) => {
                let after = fields.partition_point(|it| it.0.bytes.start <= within);
                let first = fields[..after].partition_point(|it| it.1 <= within);
                let near = fields[first..after].iter().map(|it| &it.0);
                let holders = near.filter(|it| it.bytes.contains(&within));
                let Some(field) = holders.clone().next() else {
                    break;
                };
                start += field.bytes.start;
                if holders.clone().nth(1).is_none() {
                    place.push_name(&field.name);
                    inner = Some(&field.shape);
                    continue;
                }
                // Nothing says which member of a union, or which variant, was meant.
                place.push_name(&either(holders.map(|it| &*it.name)));
                let size = fields[after - 1].1 - field.bytes.start;
                return place.end(start..start.saturating_add(size), offset - start);
            }
        }
    }
    place.end(offset..offset, offset - start)
}
