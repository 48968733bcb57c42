//! What changed between two profiles, function by function.

use std::collections::BTreeMap;

use super::{Label, View};
use crate::profile::{EventProfile, Profile};

/// A function's cost in one profile, in events: its samples times the period, with lost samples
/// shared out. For the event `time`, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// In the function itself.
    pub own: f64,
    /// In it and in what it called.
    pub total: f64,
}

/// One function in both profiles. It costs nothing where it was not sampled.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// The function.
    pub label: Label,
    /// Before.
    pub old: Cost,
    /// After.
    pub new: Cost,
    /// How large a difference chance can explain: two standard errors, were samples taken at random.
    pub noise: Cost,
}

/// One event in both profiles.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// The event's name.
    pub event: String,
    /// The events that one sample of the old profile, and of the new, stands for here.
    pub scales: [f64; 2],
    /// The whole cost before.
    pub old: f64,
    /// The whole cost after.
    pub new: f64,
    /// The largest change in own cost first.
    pub changes: Vec<Change>,
}

/// Compares each event that both profiles have. With `normalize` the old profile is scaled to the
/// new one's total, which suits runs of different lengths.
pub fn diff(old: &Profile, new: &Profile, view: View, normalize: bool) -> Vec<Difference> {
    let mut unpaired: Vec<_> = old.events.iter().collect();
    let compare = |after: &EventProfile| {
        // Events of one name, as long specs have once they are cut, are paired in order.
        let before = unpaired.remove(unpaired.iter().position(|it| it.name == after.name)?);
        let mut scales = [before.events_per_sample, after.events_per_sample];
        if normalize && before.samples != 0 && after.samples != 0 {
            scales[0] = scales[1] * after.samples as f64 / before.samples as f64;
        }
        let mut changes = BTreeMap::new();
        for (side, (profile, event)) in [(old, before), (new, after)].into_iter().enumerate() {
            for row in profile.chains(event, view).rows() {
                // The kernel is the same image whatever its file is called.
                let image = (!row.label.in_kernel).then(|| row.label.image.clone());
                let change = changes
                    .entry((row.label.name.clone(), image))
                    .or_insert(Change {
                        label: row.label,
                        old: Cost::default(),
                        new: Cost::default(),
                        noise: Cost::default(),
                    });
                let [own, total] = [row.own, row.total].map(|it| it as f64 * scales[side]);
                *[&mut change.old, &mut change.new][side] = Cost { own, total };
            }
        }
        let mut changes: Vec<_> = changes.into_values().collect();
        // A stretched period makes one overflow count as several samples.
        let per_overflow = |event: &EventProfile, scale: f64| {
            scale * event.samples.max(1) as f64 / event.overflows.max(1) as f64
        };
        let (a, b) = (
            per_overflow(before, scales[0]),
            per_overflow(after, scales[1]),
        );
        // Were both costs one, the overflows of both runs together would be the best guess at it.
        let noise = |old: f64, new: f64| 2.0 * ((old / a + new / b) * a * b).sqrt();
        for Change {
            old,
            new,
            noise: cost,
            ..
        } in &mut changes
        {
            (cost.own, cost.total) = (noise(old.own, new.own), noise(old.total, new.total));
        }
        let size = |change: &Change| (change.new.own - change.old.own).abs();
        changes.sort_by(|a, b| {
            size(b)
                .total_cmp(&size(a))
                .then(b.new.own.total_cmp(&a.new.own))
        });
        Some(Difference {
            event: after.name.clone(),
            scales,
            old: before.samples as f64 * scales[0],
            new: after.samples as f64 * scales[1],
            changes,
        })
    };
    new.events.iter().filter_map(compare).collect()
}
