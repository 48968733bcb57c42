//! What `top` shows, apart from how it is drawn.

use std::collections::{BTreeMap, BTreeSet};

use barepmc_profile::internal::analysis::{Chains, Detail, Label, View};
use barepmc_profile::internal::text::{Abridger, NAME_WIDTH};
use barepmc_profile::internal::{Profile, Weight};

const NO_CALLER: &str = "[no caller]";

/// A function's name and image.
type Key = (String, String);

/// A line of the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub name: String,
    pub image: String,
    /// Samples in the function itself or, among callers, all that came through this one.
    pub own: u64,
    /// Samples in the function and in what it calls, wherever it is called from.
    pub total: u64,
}

/// The state of the display.
#[derive(Default)]
pub struct Model {
    /// Whether all samples count, or only those since the last refresh.
    pub accumulate: bool,
    pub paused: bool,
    pub detail: Detail,
    /// The least percentage of the samples that earns a row.
    pub threshold: f64,
    pub rows: Vec<Row>,
    /// Shortens the names in the rows.
    pub abridger: Abridger,
    /// The samples on show.
    pub samples: u64,
    /// The same, with what their margin of error needs.
    pub weight: Weight,
    /// The function whose callers are shown, then its caller that was opened, and so on.
    pub opened: Vec<Key>,
    event: usize,
    /// Follows a function as the order changes. `None` stays at the top.
    cursor: Option<Key>,
    now: Option<Profile>,
    before: Option<Profile>,
}

fn key(label: &Label) -> (&str, &str) {
    (&label.name, &label.image)
}

impl Model {
    pub fn profile(&self) -> Option<&Profile> {
        self.now.as_ref()
    }

    /// The place of the shown event among the profile's.
    pub fn event(&self) -> usize {
        self.event % self.now.as_ref().map_or(1, |now| now.events.len().max(1))
    }

    /// Takes a newer profile. `continues` is false if it does not include the last one's samples.
    pub fn refresh(&mut self, profile: Profile, continues: bool) {
        self.before = self.now.replace(profile).filter(|_| continues);
        self.rebuild();
    }

    pub fn next_event(&mut self) {
        self.event = self.event() + 1;
        self.rebuild();
    }

    pub fn set_accumulate(&mut self, accumulate: bool) {
        self.accumulate = accumulate;
        self.rebuild();
    }

    /// Switches between functions and `detail`.
    pub fn toggle(&mut self, detail: Detail) {
        self.detail = if self.detail == detail {
            Detail::Function
        } else {
            detail
        };
        (self.opened, self.cursor) = (Vec::new(), None);
        self.rebuild();
    }

    pub fn cursor(&self) -> usize {
        let is_chosen = |row: &Row| {
            self.cursor
                .as_ref()
                .is_some_and(|(name, image)| (name, image) == (&row.name, &row.image))
        };
        self.rows.iter().position(is_chosen).unwrap_or(0)
    }

    fn key_at(&self, place: usize) -> Option<Key> {
        let row = self.rows.get(place).or(self.rows.last())?;
        Some((row.name.clone(), row.image.clone()))
    }

    pub fn move_cursor(&mut self, rows: isize) {
        self.cursor = self.key_at(self.cursor().saturating_add_signed(rows));
    }

    /// Shows the callers of the function under the cursor.
    pub fn open(&mut self) {
        if let Some(key) = self.key_at(self.cursor()).filter(|key| key.0 != NO_CALLER) {
            self.opened.push(key);
            self.cursor = None;
            self.rebuild();
        }
    }

    pub fn close(&mut self) {
        if let Some(key) = self.opened.pop() {
            self.cursor = Some(key);
            self.rebuild();
        }
    }

    fn chains(&self, profile: Option<&Profile>) -> Chains {
        let view = View {
            detail: self.detail,
            ..View::default()
        };
        let chains =
            |profile: &Profile| Some(profile.chains(profile.events.get(self.event())?, view));
        profile.and_then(chains).unwrap_or_default()
    }

    fn rebuild(&mut self) {
        let now = self.chains(self.now.as_ref());
        let before = self.chains(self.before.as_ref().filter(|_| !self.accumulate));
        let earlier: BTreeMap<Vec<_>, _> = before
            .weighed()
            .map(|(chain, weight)| (chain.map(key).collect(), weight))
            .collect();
        let opened: Vec<_> = self
            .opened
            .iter()
            .rev()
            .map(|(name, image)| (name.as_str(), image.as_str()))
            .collect();

        let (mut own, mut total) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
        let mut all = Weight::default();
        for (chain, weight) in now.weighed() {
            let chain: Vec<_> = chain.map(key).collect();
            let new = weight.without(earlier.get(&chain).copied().unwrap_or_default());
            let weight = new.samples;
            if weight == 0 {
                continue;
            }
            all += new;
            // Recursion counts once.
            for function in BTreeSet::from_iter(chain.iter().copied()) {
                *total.entry(function).or_default() += weight;
            }
            let charged = match opened.len() {
                0 => chain.last().copied(),
                length => (chain.windows(length).rposition(|window| window == opened)).map(|at| {
                    at.checked_sub(1)
                        .map_or((NO_CALLER, ""), |caller| chain[caller])
                }),
            };
            if let Some(function) = charged {
                *own.entry(function).or_default() += weight;
            }
        }
        let shown = if opened.is_empty() { &total } else { &own };
        let row = |function: &(&str, &str)| {
            let own = own.get(function).copied().unwrap_or(0);
            let total = total.get(function).copied().unwrap_or(own);
            Row {
                name: function.0.into(),
                image: function.1.into(),
                own,
                total,
            }
        };
        let mut rows: Vec<_> = shown.keys().map(row).collect();
        rows.retain(|row| row.own as f64 * 100.0 >= self.threshold * all.samples as f64);
        // In a chain, functions come before the data. They show when that is opened.
        rows.retain(|row| self.detail != Detail::Data || row.own != 0);
        rows.sort_by_key(|row| std::cmp::Reverse((row.own, row.total)));
        self.abridger = Abridger::new(rows.iter().map(|row| &*row.name), NAME_WIDTH);
        (self.rows, self.samples, self.weight) = (rows, all.samples, all);
    }
}

#[cfg(test)]
mod tests {
    use barepmc_profile::internal::{Filter, SymbolOptions, Symbolizer};
    use barepmc_synthetic::Builder;

    use super::*;

    /// With no ELF file, functions are named by their addresses.
    fn profile(stacks: &[(&[u64], u16)]) -> Profile {
        let mut stream = Builder::new().sampled("cycles", 1000);
        stream.describe();
        for (stack, overflows) in stacks {
            stream.sample(stack, *overflows);
        }
        let mut symbolizer = Symbolizer::new(SymbolOptions::default()).unwrap();
        symbolizer
            .profile(&stream.load(), &Filter::default())
            .unwrap()
    }

    fn own(model: &Model) -> Vec<(&str, u64)> {
        let rows = model.rows.iter().filter(|row| row.own != 0);
        rows.map(|row| (row.name.as_str(), row.own)).collect()
    }

    #[test]
    fn a_refresh_shows_what_is_new_unless_accumulating() {
        let mut model = Model::default();
        model.refresh(profile(&[(&[0xA0], 30), (&[0xB0], 10)]), true);
        model.refresh(profile(&[(&[0xA0], 31), (&[0xB0], 15)]), true);
        assert_eq!(
            (own(&model), model.samples),
            (vec![("0xb0", 5), ("0xa0", 1)], 6)
        );
        model.set_accumulate(true);
        assert_eq!(own(&model), [("0xa0", 31), ("0xb0", 15)]);
    }

    #[test]
    fn opening_a_function_splits_its_samples_by_caller() {
        let mut model = Model::default();
        let stacks: [(&[u64], u16); 4] = [
            (&[0x10, 0x20, 0xA0], 6),
            (&[0x30, 0xA0], 2),
            (&[0xA0], 1),
            (&[0x30, 0xB0], 4),
        ];
        model.refresh(profile(&stacks), true);
        model.open();
        assert_eq!(own(&model), [("0x20", 6), ("0x30", 2), (NO_CALLER, 1)]);
        model.open();
        assert_eq!(own(&model), [("0x10", 6)]);
        model.close();
        model.close();
        assert_eq!(own(&model), [("0xa0", 9), ("0xb0", 4)]);
    }
}
