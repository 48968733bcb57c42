//! Readings of the counters.

use std::collections::BTreeMap;

use barepmc_wire::Count;

use super::budget::Budget;

/// All the counts taken at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// Readings are numbered from 1.
    pub number: u32,
    /// The clock when it was taken.
    pub ticks: u64,
    /// Whether it was taken after the counters had stopped.
    pub last: bool,
    /// Whether all its counts arrived. If not, sums over CPUs or tasks are too low.
    pub complete: bool,
    /// The counts, by event, then task, then CPU. See [`estimate`].
    pub counts: Vec<Count>,
}

impl Reading {
    /// An event's [`estimate`] summed over the CPUs, or `None` if a part is unknown.
    pub fn total(&self, event: u8) -> Option<u64> {
        let parts = self
            .counts
            .iter()
            .filter(|count| count.event == event && count.cpu.is_some());
        parts
            .map(estimate)
            .reduce(|sum, part| Some(sum?.saturating_add(part?)))?
    }
}

/// A count scaled up for the time that it lacked a counter, or `None` if it never had one. It is
/// exact unless `running` is less than `enabled`.
pub fn estimate(count: &Count) -> Option<u64> {
    if count.running >= count.enabled {
        return Some(count.value);
    }
    let scaled =
        (u128::from(count.value) * u128::from(count.enabled)).checked_div(count.running.into())?;
    Some(scaled.try_into().unwrap_or(u64::MAX))
}

pub(super) type Key = (u8, u32, Option<u16>);

pub(super) fn key(count: &Count) -> Key {
    (count.event, count.task, count.cpu)
}

#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    pub readings: Vec<Reading>,
    pub exits: BTreeMap<Key, Count>,
    /// The newest reading's counts, which its two copies fill in together.
    open: BTreeMap<Key, Count>,
    open_number: u32,
    /// Whether `open` has counts that `readings` lacks.
    grown: bool,
}

impl Counts {
    pub fn last(&self) -> Option<&Reading> {
        self.readings
            .iter()
            .rfind(|reading| reading.complete)
            .or(self.readings.last())
    }

    /// Makes `number` the open reading, unless a later one already is.
    fn open(&mut self, number: u32) -> bool {
        if number > self.open_number {
            self.open_number = number;
            self.open.clear();
        }
        number == self.open_number
    }

    /// Returns whether there was room.
    pub fn add(&mut self, count: Count, budget: &mut Budget) -> bool {
        let table = match count.reading {
            0 => &mut self.exits,
            number if self.open(number) => &mut self.open,
            _ => return true,
        };
        let fits = table.contains_key(&key(&count)) || budget.take::<(Key, Count)>();
        if fits {
            self.grown |= table.insert(key(&count), count).is_none();
        }
        fits
    }

    /// Returns whether there was room.
    pub fn close(
        &mut self,
        number: u32,
        ticks: u64,
        counts: u32,
        last: bool,
        budget: &mut Budget,
    ) -> bool {
        if !self.open(number) {
            return true;
        }
        let complete = self.open.len() == counts as usize;
        if let Some(known) = self.readings.last().filter(|known| known.number == number) {
            // A second copy matters only if it fills the first one's holes.
            if known.complete || !complete || !self.grown {
                return true;
            }
            self.readings.pop();
        } else if !budget.take::<Reading>() {
            return false;
        }
        self.grown = false;
        let counts = self.open.values().copied().collect();
        self.readings.push(Reading {
            number,
            ticks,
            last,
            complete,
            counts,
        });
        true
    }
}
