//! An interface as a list of facts, worded so that a break falsifies one and an addition does not.

use std::collections::{HashMap, HashSet};
use std::fmt;

/// `STATEMENT => A | B` is three facts: the statement, and two properties of its subject.
const HAS: &str = " => ";
const AND: &str = " | ";

/// Facts, in the order in which they read best.
#[derive(Default)]
pub struct Listing {
    /// Each is a statement, alone or with one property.
    facts: Vec<(String, Option<String>)>,
}

impl Listing {
    pub fn parse(text: &str) -> Self {
        let mut listing = Self::default();
        for line in text.lines() {
            match line.split_once(HAS) {
                Some((statement, properties)) => listing.describe(statement, properties.split(AND)),
                None => listing.state(line),
            }
        }
        listing
    }

    pub fn state(&mut self, statement: impl Into<String>) {
        self.facts.push((statement.into(), None));
    }

    /// States something whose subject may later gain more properties.
    pub fn describe(&mut self, statement: &str, properties: impl IntoIterator<Item: Into<String>>) {
        self.state(statement);
        for property in properties {
            self.facts.push((statement.into(), Some(property.into())));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.facts.is_empty()
    }

    /// The facts that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        let known: HashSet<_> = other.facts.iter().collect();
        let facts = self.facts.iter().filter(|fact| !known.contains(fact));
        Self {
            facts: facts.cloned().collect(),
        }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: HashMap<_, Vec<&str>> = HashMap::new();
        for (statement, property) in &self.facts {
            let properties = lines.entry(statement).or_default();
            let property = property.as_deref();
            properties.extend(property.filter(|new| !properties.contains(new)));
        }
        for (statement, _) in &self.facts {
            if let Some(properties) = lines.remove(statement) {
                let has = if properties.is_empty() { "" } else { HAS };
                writeln!(f, "{statement}{has}{}", properties.join(AND))?;
            }
        }
        Ok(())
    }
}
