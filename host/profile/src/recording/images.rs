//! Which image an address belongs to, in a given task at a given time.

use std::collections::BTreeMap;

use barepmc_wire::{Image, Sample, Task};

use super::budget::Budget;

/// How many generations of a task's ancestors lend it their images.
const MAX_ANCESTORS: usize = 64;

/// The bits of the clock that a sample does not carry.
pub(super) const DROPPED_BITS: u64 = (1 << Sample::TIME_SHIFT) - 1;

/// Whether a lost frame may have held the only word of an image. The kernel describes an image
/// again until a newer one needs its place, so a whole description makes good a loss unless an image
/// was loaded in between.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Doubt {
    /// Whether a frame was lost since the last whole description.
    open: bool,
    /// Whether no frame was lost since the last description began.
    unbroken: bool,
    /// Whether no later description can lift the doubt.
    pub lasting: bool,
}

impl Doubt {
    pub fn frame_lost(&mut self) {
        (self.open, self.unbroken) = (true, false);
    }

    pub fn description_began(&mut self) {
        self.unbroken = true;
    }

    /// Every image has been listed, if the description's start was heard.
    pub fn description_ended(&mut self) {
        self.open &= !self.unbroken;
    }

    pub fn image_loaded(&mut self) {
        self.lasting |= self.open;
    }

    pub fn remains(self) -> bool {
        self.open || self.lasting
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Images {
    pub doubt: Doubt,
    pub kernel: Option<Image>,
    pub list: Vec<Image>,
    /// Places in `list`, in order of loading.
    by_task: BTreeMap<u32, Vec<usize>>,
}

/// The time of loading, rounded down as the times of samples are.
pub(super) fn load_time(image: &Image) -> u64 {
    image.loaded & !DROPPED_BITS
}

/// A task's ancestors, nearest first, each with the clock when the line of descent left it.
fn ancestors(tasks: &BTreeMap<u32, Task>, task: u32) -> impl Iterator<Item = (u32, u64)> {
    std::iter::successors(tasks.get(&task), |child| tasks.get(&child.parent))
        .map(|child| (child.parent, child.spawned))
        .take_while(|&(parent, _)| parent != 0)
        .take(MAX_ANCESTORS)
}

impl Images {
    /// Whether the image is new, or `None` if there is no room for it.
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
        if !budget.take::<(Image, [usize; 8])>() {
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
        &places[..places.partition_point(|&place| self.list[place].loaded <= ticks)]
    }

    /// When the newest image that `task` sees at a sample's time was loaded. What it inherited never
    /// changes, and so is left out.
    #[inline]
    pub fn epoch(&self, task: u32, ticks: u64) -> u64 {
        if self.list.is_empty() {
            return 0;
        }
        let newest = [task, 0]
            .into_iter()
            .filter_map(|space| self.loaded(space, ticks | DROPPED_BITS).last());
        newest
            .map(|&place| self.list[place].loaded)
            .max()
            .unwrap_or(0)
    }

    pub fn has_program(&self, tasks: &BTreeMap<u32, Task>, task: u32) -> bool {
        let mut spaces = [(task, 0)].into_iter().chain(ancestors(tasks, task));
        task != 0 && spaces.any(|(space, _)| self.by_task.contains_key(&space))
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
        let now = ticks | DROPPED_BITS;
        let mut spaces = [(task, now)]
            .into_iter()
            .chain(ancestors(tasks, task))
            .chain([(0, now)]);
        spaces.find_map(|(space, ticks)| self.loaded(space, ticks).iter().copied().rfind(covers))
    }
}
