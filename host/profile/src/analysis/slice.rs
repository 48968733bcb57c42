//! The samples of one event that make one table.

use std::collections::BTreeMap;

use super::Group;
use crate::profile::{Bucket, EventProfile, Profile, Weight};

/// The samples that agree in some [`Group`]s.
pub(crate) struct Slice<'a> {
    pub profile: &'a Profile,
    pub event: &'a EventProfile,
    /// What they agree in, with a name for each group.
    pub names: Vec<String>,
    /// The same as one text.
    pub name: String,
    /// Empty only in the whole of an event with no samples.
    pub buckets: Vec<&'a Bucket>,
    pub weight: Weight,
}

impl Profile {
    /// All the samples of `event`.
    pub(crate) fn whole<'a>(&'a self, event: &'a EventProfile) -> Slice<'a> {
        self.slice(event, Vec::new(), event.buckets.iter().collect())
    }

    /// A slice for each combination of `groups` that has samples, in a fixed order.
    pub(crate) fn slices<'a>(
        &'a self,
        event: &'a EventProfile,
        groups: &[Group],
    ) -> Vec<Slice<'a>> {
        let timed = groups.iter().any(|group| matches!(group, Group::Time(_)));
        let buckets = match timed {
            true => &event.timeline,
            false => &event.buckets,
        };
        let mut found = BTreeMap::<Vec<u64>, Vec<&Bucket>>::new();
        for bucket in buckets {
            let key = groups.iter().map(|it| it.key(self, bucket));
            found.entry(key.collect()).or_default().push(bucket);
        }
        let slices = found.into_values().map(|buckets| {
            let names = groups.iter().map(|it| it.name(self, buckets[0]));
            self.slice(event, names.collect(), buckets)
        });
        slices.collect()
    }

    fn slice<'a>(
        &'a self,
        event: &'a EventProfile,
        names: Vec<String>,
        buckets: Vec<&'a Bucket>,
    ) -> Slice<'a> {
        Slice {
            profile: self,
            event,
            name: names.join(", "),
            names,
            weight: buckets.iter().map(|it| it.amount()).sum(),
            buckets,
        }
    }
}
