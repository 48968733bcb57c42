//! Applies one stream's records to its [`Recording`].

use std::{collections::BTreeMap, ops::Range};

use barepmc_wire::{
    self as wire, Capabilities, Image, MAX_CPUS, MAX_EVENTS, Record, frame::FIRST_VERSION,
};
use foldhash::HashMap;

use super::{
    Event, Options, Recording, StackId,
    budget::Budget,
    detail::is_packed,
    images::load_time,
    loss::add,
    samples::{Key, Sum},
    sequence::Sequence,
    stacks::Definitions,
};
use crate::decode::Frame;

/// A stack's id in the stream, and a number that keeps the records of a timeline apart.
type WaitingKey = (u32, Key, u64);

/// The shortcuts are forgotten when there are this many, which bounds them to about 2 MB.
const MAX_SHORTCUTS: usize = 50_000;

/// As a sample's [`Key`], but with the stream's own id for its stack.
#[inline]
fn shortcut(sample: wire::Sample, epoch: u64) -> Key {
    let task_and_stack = u64::from(sample.task) << 32 | u64::from(sample.stack);
    let context = u32::from(sample.cpu_and_doublings) << 8 | u32::from(sample.context);
    (epoch, (task_and_stack, context))
}

#[derive(Debug, Default)]
pub(super) struct Stream {
    pub recording: Recording,
    pub sequence: Sequence,
    /// The format version of the latest frame.
    version: u8,
    definitions: Definitions,
    just_defined: Vec<(u32, StackId)>,
    /// Where earlier samples were summed, so that most take one lookup and not one for their stack too.
    shortcuts: HashMap<Key, u32>,
    /// Samples whose stack is not yet defined.
    waiting: BTreeMap<WaitingKey, Sum>,
    waited: u64,
    /// Samples that cannot be held against the time range until the clock is described.
    untimed: Vec<(wire::Sample, u64)>,
    window: Option<Range<u64>>,
    newest_sample: u64,
}

impl Stream {
    pub fn new(id: u32, options: &Options) -> Self {
        let windowed = options.from.is_some() || options.to.is_some();
        Self {
            recording: Recording {
                stream: id,
                windowed,
                ..Recording::default()
            },
            ..Self::default()
        }
    }

    pub fn frame(&mut self, frame: &Frame<'_>, options: &Options, budget: &mut Budget) {
        self.sequence.accept(frame.header.sequence, frame.checksum);
        self.version = frame.version;
        self.heard(frame.header.ticks);
        for record in frame.records {
            let taken = match record {
                Record::Sample(sample) => {
                    self.sample(*sample, sample.ticks(frame.header.ticks), options, budget)
                }
                Record::StackNode(node) => self.stack_node(*node, options, budget),
                Record::Excerpt(excerpt) => {
                    (self.recording).add_excerpt(excerpt, frame.header.ticks, budget)
                }
                other => self.describe(&on_frame_clock(other), options, budget),
            };
            self.recording.refused_records += u64::from(!taken);
        }
    }

    /// The ids of the stacks whose samples wait for a definition, in rising order.
    pub fn undefined_stacks(&self) -> impl Iterator<Item = u32> {
        let first_from = |id| {
            let mut keys = self.waiting.range((id, Key::default(), 0)..);
            keys.next().map(|(key, _)| key.0)
        };
        std::iter::successors(first_from(0), move |id| first_from(id.checked_add(1)?))
    }

    fn heard(&mut self, ticks: u64) {
        if !self.recording.ended {
            self.recording.last_ticks = self.recording.last_ticks.max(ticks);
        }
    }

    fn sample(
        &mut self,
        sample: wire::Sample,
        ticks: u64,
        options: &Options,
        budget: &mut Budget,
    ) -> bool {
        let (event, cpu, weight) = (sample.event(), sample.cpu(), sample.weight());
        if weight == 0 || !self.recording.account.receive(event, cpu, weight, budget) {
            return false;
        }
        self.heard(ticks);
        self.recording.max_doublings = self.recording.max_doublings.max(sample.doublings());
        if !self.recording.windowed || self.window.is_some() {
            self.place(sample, ticks, options, budget);
        } else if budget.take::<(wire::Sample, u64)>() {
            self.untimed.push((sample, ticks));
            self.book(event, cpu, budget, |cell| {
                add(&mut cell.no_description, weight)
            });
        } else {
            self.book(event, cpu, budget, |cell| add(&mut cell.over_limit, weight));
        }
        true
    }

    #[inline]
    fn book(
        &mut self,
        event: u8,
        cpu: u16,
        budget: &mut Budget,
        entry: impl FnOnce(&mut super::loss::Cell),
    ) {
        self.recording.account.cell(event, cpu, budget).map(entry);
    }

    #[inline(always)]
    fn place(&mut self, sample: wire::Sample, ticks: u64, options: &Options, budget: &mut Budget) {
        if self
            .window
            .as_ref()
            .is_some_and(|window| !window.contains(&ticks))
        {
            return;
        }
        self.newest_sample = self.newest_sample.max(ticks);
        let epoch = self.recording.images.epoch(sample.task, ticks);
        let Some(&place) = self.shortcuts.get(&shortcut(sample, epoch)) else {
            return self.place_by_stack(sample, ticks, epoch, options, budget);
        };
        self.recording.samples.sums[place as usize].add(&Sum::of(sample, ticks, epoch));
        self.book(sample.event(), sample.cpu(), budget, |cell| {
            add(&mut cell.reported, sample.weight())
        });
    }

    /// Reports a sample that has no shortcut, or has it wait for the definition of its stack.
    #[cold]
    fn place_by_stack(
        &mut self,
        sample: wire::Sample,
        ticks: u64,
        epoch: u64,
        options: &Options,
        budget: &mut Budget,
    ) {
        let mut sum = Sum::of(sample, ticks, epoch);
        if let Some(stack) = self.definitions.get(sample.stack) {
            sum.sample.stack = stack;
            // A timeline keeps each sample, so there none may take a shortcut.
            if let Some(place) = self.report(sum, options, budget)
                && !options.timeline
            {
                if self.shortcuts.len() == MAX_SHORTCUTS {
                    self.shortcuts.clear();
                }
                self.shortcuts.insert(shortcut(sample, epoch), place);
            }
            return;
        }
        let (event, cpu, weight) = (sample.event(), sample.cpu(), sample.weight());
        // A late image is likeliest while stacks are missing, so records then stay apart too.
        self.waited += u64::from(options.timeline || !self.recording.images.list.is_empty());
        let key = (sample.stack, sum.key(), self.waited);
        if let Some(earlier) = self.waiting.get_mut(&key) {
            earlier.add(&sum);
        } else if budget.take::<(WaitingKey, Sum)>() {
            self.waiting.insert(key, sum);
        } else {
            return self.book(event, cpu, budget, |cell| add(&mut cell.over_limit, weight));
        }
        self.book(event, cpu, budget, |cell| add(&mut cell.no_stack, weight));
    }

    /// Returns the place of the sum that it was added to, if there was room.
    fn report(&mut self, sum: Sum, options: &Options, budget: &mut Budget) -> Option<u32> {
        let (event, cpu, weight) = (sum.sample.event, sum.sample.cpu, sum.sample.weight);
        let place = self.recording.samples.add(sum, options.timeline, budget);
        self.book(event, cpu, budget, |cell| match place {
            Some(_) => add(&mut cell.reported, weight),
            None => add(&mut cell.over_limit, weight),
        });
        place
    }

    fn stack_node(
        &mut self,
        node: wire::StackNode,
        options: &Options,
        budget: &mut Budget,
    ) -> bool {
        let taken = self.definitions.define(
            node,
            &mut self.recording.stacks,
            budget,
            &mut self.just_defined,
        );
        while let Some((id, stack)) = self.just_defined.pop() {
            while let Some((&key, &sum)) = self.waiting.range((id, Key::default(), 0)..).next()
                && key.0 == id
            {
                self.waiting.remove(&key);
                budget.give_back::<(WaitingKey, Sum)>(1);
                self.end_wait(sum, stack, options, budget);
            }
        }
        taken
    }

    /// Reports samples that waited for the definition of their `stack`.
    fn end_wait(&mut self, mut sum: Sum, stack: StackId, options: &Options, budget: &mut Budget) {
        let (event, cpu, weight) = (sum.sample.event, sum.sample.cpu, sum.sample.weight);
        self.book(event, cpu, budget, |cell| {
            cell.no_stack = cell.no_stack.saturating_sub(weight)
        });
        sum.sample.stack = stack;
        sum.epoch = (self.recording.images).epoch(sum.sample.task, sum.sample.ticks);
        if self.recording.spans_a_change(&sum) {
            self.book(event, cpu, budget, |cell| {
                add(&mut cell.no_description, weight)
            });
        } else {
            self.report(sum, options, budget);
        }
    }

    fn describe(&mut self, record: &Record, options: &Options, budget: &mut Budget) -> bool {
        let recording = &mut self.recording;
        let possible = |cpu: u16| usize::from(cpu) < MAX_CPUS;
        match record {
            Record::Hello(hello) => {
                recording.hello = Some(*hello);
                if self.version == FIRST_VERSION {
                    recording.capabilities = Some(Capabilities::NONE);
                }
                recording.images.doubt.description_began();
                self.definitions.description_began(budget);
                self.open_window(options, budget);
            }
            Record::Capabilities(capabilities) => recording.capabilities = Some(*capabilities),
            Record::Measurement(measurement) => {
                recording.measurement = Some(*measurement);
                self.open_window(options, budget);
            }
            Record::Cpu(cpu) => {
                let last = cpu
                    .count
                    .checked_sub(1)
                    .and_then(|more| cpu.first.checked_add(more));
                return last.is_some_and(possible)
                    && put(&mut recording.cpus, cpu.first, cpu, budget);
            }
            Record::Event { index, config } => {
                if usize::from(*index) >= MAX_EVENTS {
                    return false;
                }
                if let Err(at) = recording
                    .events
                    .binary_search_by_key(index, |event| event.index)
                {
                    recording
                        .events
                        .insert(at, Event::new(*index, config.clone()));
                }
            }
            Record::Image(image) => return self.image(image, budget),
            Record::Task(task) => {
                return task.serial != 0 && put(&mut recording.tasks, task.serial, task, budget);
            }
            Record::CpuStatus(status) => {
                return possible(status.cpu)
                    && put(&mut recording.cpu_status, status.cpu, status, budget);
            }
            Record::Overflows(overflows) => {
                let cell = possible(overflows.cpu).then(|| {
                    recording
                        .account
                        .cell(overflows.event, overflows.cpu, budget)
                });
                return cell
                    .flatten()
                    .map(|cell| cell.overflows = *overflows)
                    .is_some();
            }
            Record::Sent { event, weight } => {
                recording
                    .account
                    .sent(*event, *weight, recording.frames.before_join != 0)
            }
            Record::Status(status) => {
                recording.status = *status;
                recording.images.doubt.description_ended();
            }
            Record::Count(count) => return recording.counts.add(*count, budget),
            &Record::Reading {
                number,
                ticks,
                counts,
                last,
            } => {
                self.heard(ticks);
                return self
                    .recording
                    .counts
                    .close(number, ticks, counts, last, budget);
            }
            Record::Slice(slice) => return append(&mut recording.slices, slice, budget),
            Record::Region(region) => {
                if self.version == FIRST_VERSION && region.name.len() > wire::Region::SHORT_NAME {
                    recording.regions.cut_name = Some(region.name.to_string());
                }
                return append(&mut recording.regions.passes, region, budget);
            }
            Record::RegionSum(sum) => {
                let key = (sum.name, sum.event);
                return put(&mut recording.regions.sums, key, sum, budget);
            }
            Record::End { ticks, panicked } => {
                (recording.ended, recording.panicked, recording.last_ticks) =
                    (true, *panicked, *ticks);
            }
            _ => {}
        }
        true
    }

    /// Turns the time range into ticks, once the clock's rate and the start are both known.
    fn open_window(&mut self, options: &Options, budget: &mut Budget) {
        let recording = &self.recording;
        let (true, None, Some(rate), Some(measurement)) = (
            recording.windowed,
            &self.window,
            recording.ticks_per_second(),
            recording.measurement,
        ) else {
            return;
        };
        let ticks = |seconds: f64| {
            measurement
                .started
                .saturating_add((seconds * rate as f64) as u64)
        };
        // Sample times are rounded down, so the first may seem to precede the start.
        let from = options.from.filter(|&from| from > 0.0).map_or(0, ticks);
        self.window = Some(from..options.to.map_or(u64::MAX, ticks));
        budget.give_back::<(wire::Sample, u64)>(self.untimed.len());
        for (sample, ticks) in std::mem::take(&mut self.untimed) {
            self.book(sample.event(), sample.cpu(), budget, |cell| {
                cell.no_description = cell.no_description.saturating_sub(sample.weight());
            });
            self.place(sample, ticks, options, budget);
        }
    }

    fn image(&mut self, image: &Image, budget: &mut Budget) -> bool {
        let added = self.recording.images.add(image, budget);
        if added == Some(true) {
            self.recording.images.doubt.image_loaded();
            if load_time(image) <= self.newest_sample {
                self.recording.drop_sums_across(image, budget);
            }
        }
        added.is_some()
    }
}

impl Recording {
    /// Whether an address of its stack passed from one image to another while `sum` was added up.
    fn spans_a_change(&self, sum: &Sum) -> bool {
        let (stack, task, last) = (sum.sample.stack, sum.sample.task, sum.sample.ticks);
        let image = |ticks, address| {
            self.images
                .at(&self.tasks, task, ticks, address)
                .map(|at| &self.images.list[at])
        };
        sum.first != last
            && !self.images.list.is_empty()
            && self.stacks.walk(stack).any(|node| {
                let images = image(sum.first, node.address).zip(image(last, node.address));
                images
                    .filter(|_| !is_packed(node.kind))
                    .is_some_and(|(a, b)| {
                        (a.start, &a.name, &a.build_id) != (b.start, &b.name, &b.build_id)
                    })
            })
    }

    /// `image` was described late, so samples from before and after its loading may have been
    /// summed. Where it replaced another, such a sum cannot be split again and counts as lost.
    fn drop_sums_across(&mut self, image: &Image, budget: &mut Budget) {
        let (loaded, mut dropped) = (load_time(image), HashMap::default());
        for place in 0..self.samples.sums.len() {
            let sum = self.samples.sums[place];
            let sample = sum.sample;
            let spans_the_load = sum.first < loaded && loaded <= sample.ticks;
            let sees_it = [sample.task, 0].contains(&image.task);
            if !(spans_the_load && sees_it && self.spans_a_change(&sum)) {
                continue;
            }
            if let Some(cell) = self.account.cell(sample.event, sample.cpu, budget) {
                cell.reported = cell.reported.saturating_sub(sample.weight);
                add(&mut cell.no_description, sample.weight);
            }
            dropped.insert(sample.identity(), sum.first..=sample.ticks);
            self.samples.sums[place].clear();
        }
        if !dropped.is_empty() {
            self.samples.timeline.retain(|sample| {
                let span = dropped.get(&sample.identity());
                span.is_none_or(|span| !span.contains(&sample.ticks))
            });
        }
    }
}

/// Frames, and so samples, carry 56 bits of the clock. Other times are cut to match.
fn on_frame_clock(record: &Record) -> Record {
    let mut record = record.clone();
    if let Record::Measurement(wire::Measurement { started: ticks, .. })
    | Record::Image(Image { loaded: ticks, .. })
    | Record::Task(wire::Task { spawned: ticks, .. })
    | Record::Slice(wire::Slice { ended: ticks, .. })
    | Record::Region(wire::Region { ended: ticks, .. })
    | Record::Reading { ticks, .. }
    | Record::End { ticks, .. } = &mut record
    {
        *ticks &= (1 << 56) - 1;
    }
    record
}

/// Returns whether there was room.
fn put<K: Ord, V: Clone>(
    table: &mut BTreeMap<K, V>,
    key: K,
    value: &V,
    budget: &mut Budget,
) -> bool {
    let fits = table.contains_key(&key) || budget.take::<(K, V)>();
    if fits {
        table.insert(key, value.clone());
    }
    fits
}

/// Returns whether there was room.
fn append<T: Clone>(list: &mut Vec<T>, value: &T, budget: &mut Budget) -> bool {
    budget
        .take::<T>()
        .then(|| list.push(value.clone()))
        .is_some()
}
