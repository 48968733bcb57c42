//! Which image an address belongs to, in a given task at a given time.

use std::collections::BTreeMap;

use barepmc_wire::{Image, Sample, Task};

use super::budget::Budget;

/// The most images loaded into one address space. Every lookup may pass over them all.
const MAX_PER_TASK: usize = 4096;
/// How many generations of a task's ancestors lend it their images.
const MAX_ANCESTORS: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Images {
    pub kernel: Option<Image>,
    pub list: Vec<Image>,
    /// Places in `list`, in order of loading.
    by_task: BTreeMap<u32, Vec<usize>>,
}

/// The time of loading, rounded down as the times of samples are.
pub(super) fn load_time(image: &Image) -> u64 {
    image.loaded >> Sample::TIME_SHIFT << Sample::TIME_SHIFT
}

/// The address spaces that `task` sees, nearest first.
pub(super) fn spaces(tasks: &BTreeMap<u32, Task>, task: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(task), |task| tasks.get(task).map(|task| task.parent))
        .take_while(|&task| task != 0)
        .take(1 + MAX_ANCESTORS)
        .chain([0])
}

impl Images {
    /// Whether the image is new, or `None` if it is past a limit.
    pub fn add(&mut self, image: &Image, budget: &mut Budget) -> Option<bool> {
        if image.kernel {
            self.kernel = Some(image.clone());
            return Some(false);
        }
        let places = self.by_task.get(&image.task).map_or(&[][..], Vec::as_slice);
        let after = places.partition_point(|&place| self.list[place].loaded <= image.loaded);
        let earlier = places[..after].iter().rev().map(|&place| &self.list[place]);
        if earlier
            .take_while(|known| known.loaded == image.loaded)
            .any(|known| known == image)
        {
            return Some(false);
        }
        if places.len() >= MAX_PER_TASK || !budget.take::<(Image, [usize; 8])>() {
            return None;
        }
        self.by_task
            .entry(image.task)
            .or_default()
            .insert(after, self.list.len());
        self.list.push(image.clone());
        Some(true)
    }

    /// The images of one address space that were loaded by `ticks`.
    fn loaded(&self, space: u32, ticks: u64) -> &[usize] {
        let places = self.by_task.get(&space).map_or(&[][..], Vec::as_slice);
        &places[..places.partition_point(|&place| load_time(&self.list[place]) <= ticks)]
    }

    /// When the newest image that `task` sees at `ticks` was loaded.
    #[inline]
    pub fn epoch(&self, tasks: &BTreeMap<u32, Task>, task: u32, ticks: u64) -> u64 {
        if self.list.is_empty() {
            return 0;
        }
        let newest = spaces(tasks, task).filter_map(|space| self.loaded(space, ticks).last());
        newest
            .map(|&place| self.list[place].loaded)
            .max()
            .unwrap_or(0)
    }

    pub fn at(
        &self,
        tasks: &BTreeMap<u32, Task>,
        task: u32,
        ticks: u64,
        address: u64,
    ) -> Option<usize> {
        if self.list.is_empty() {
            return None;
        }
        let covers =
            |&place: &usize| (self.list[place].start..self.list[place].end).contains(&address);
        spaces(tasks, task)
            .find_map(|space| self.loaded(space, ticks).iter().copied().rfind(covers))
    }
}
