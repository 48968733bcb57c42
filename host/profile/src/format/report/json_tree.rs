//! JSON whose long lists are made only as they are written.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::Value;

pub(super) enum Json<'a> {
    Value(Value),
    Object(BTreeMap<String, Json<'a>>),
    List(Vec<Json<'a>>),
    /// The numbers of some rows, and what makes a row of its number.
    Rows(Vec<usize>, Box<dyn Fn(usize) -> Value + 'a>),
}

impl<'a> Json<'a> {
    /// The fields of `object`, and `more`.
    pub fn object(object: Value, more: Vec<(&str, Self)>) -> Self {
        let Value::Object(fields) = object else {
            return Self::Value(object);
        };
        let fields = fields.into_iter().map(|(key, it)| (key, Self::Value(it)));
        let more = more.into_iter().map(|(key, it)| (key.to_owned(), it));
        Self::Object(fields.chain(more).collect())
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::Object(fields) => fields.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Rows(numbers, row) => serializer.collect_seq(numbers.iter().map(|&it| row(it))),
        }
    }
}
