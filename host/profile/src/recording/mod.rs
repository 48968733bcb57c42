//! The model of a measurement, built from the stream as it arrives.
//!
//! [`read`] reads a file. On a live line, push bytes into a [`Capture`] and read
//! [`Capture::current`] at any time. Memory follows the number of distinct stacks, not of samples.

mod budget;
mod capture;
mod counts;
mod detail;
mod diagnosis;
pub(crate) mod discards;
mod error;
mod excerpts;
mod images;
mod input;
mod line;
mod loss;
mod merge;
mod notes;
mod regions;
mod samples;
mod sequence;
mod stacks;
mod stream;
mod timer;
mod warnings;

use std::collections::BTreeMap;

use barepmc_wire::{
    Capabilities, Code, Cpu, CpuStatus, EventConfig, Hello, Image, Measurement, Slice, Source,
    Status, Task,
};

pub use capture::Capture;
pub use counts::{Reading, estimate};
pub use detail::{SampledAccess, SampledBlock, TakenBranch, is_detail};
pub use diagnosis::{Cause, Diagnosis};
pub use error::Error;
pub use excerpts::{CodeMatch, Excerpt};
pub use input::{Input, read};
pub use loss::Loss;
pub use notes::{NoteWriter, Notes};
pub use regions::RegionTotal;
pub use samples::Sample;
pub use stacks::{Node, StackId, Stacks};

/// How to load a recording.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Leaves out samples before this many seconds into their measurement.
    pub from: Option<f64>,
    /// Leaves out samples from this many seconds into their measurement.
    pub to: Option<f64>,
    /// Keeps every sample record for [`Recording::timeline`], at 40 bytes each.
    pub timeline: bool,
    /// Picks one of a file's measurements, counted from 1, and merges no other into it.
    pub measurement: Option<usize>,
    /// About how many bytes the model may take. What does not fit is counted and reported.
    pub memory_limit: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            from: None,
            to: None,
            timeline: false,
            measurement: None,
            memory_limit: 1 << 30,
        }
    }
}

/// One event of a measurement.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The number by which samples and counts name it.
    pub index: u8,
    /// Its name. Never empty.
    pub name: String,
    /// How it was measured. Weights are in units of its `period`.
    pub config: EventConfig,
}

impl Event {
    fn new(index: u8, config: EventConfig) -> Self {
        let name = match config.code {
            _ if !config.name.is_empty() => config.name.to_string(),
            Code::Time => "time".to_owned(),
            Code::Portable(id) => format!("portable-{id}"),
            _ => format!("r{:x}", config.select),
        };
        Self {
            index,
            name,
            config,
        }
    }
}

/// One measurement, or several of the same kernel and events laid end to end.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    stream: u32,
    hello: Option<Hello>,
    capabilities: Option<Capabilities>,
    measurement: Option<Measurement>,
    cpus: BTreeMap<u16, Cpu>,
    events: Vec<Event>,
    tasks: BTreeMap<u32, Task>,
    images: images::Images,
    excerpts: Vec<excerpts::Received>,
    notes: Notes,
    stacks: Stacks,
    samples: samples::Samples,
    counts: counts::Counts,
    slices: Vec<Slice>,
    regions: regions::Regions,
    account: loss::Account,
    cpu_status: BTreeMap<u16, CpuStatus>,
    status: Status,
    frames: sequence::Frames,
    last_ticks: u64,
    ended: bool,
    panicked: bool,
    max_doublings: u8,
    /// Whether [`Options::from`] or [`Options::to`] applies.
    windowed: bool,
    /// Records other than samples that were past a limit or made no sense.
    refused_records: u64,
    /// What is known of the file as a whole.
    remarks: Vec<Diagnosis>,
}

impl Recording {
    /// The `stream` in its frames' headers.
    pub fn stream(&self) -> u32 {
        self.stream
    }

    /// The kernel: its address size, clock rate and anchors.
    pub fn hello(&self) -> Option<&Hello> {
        self.hello.as_ref()
    }

    /// What the kernel's driver can do, once that is known.
    pub fn capabilities(&self) -> Option<Capabilities> {
        self.capabilities
    }

    /// The measurement, unless the kernel was idle.
    pub fn measurement(&self) -> Option<&Measurement> {
        self.measurement.as_ref()
    }

    /// Whether the measurement chose its tasks by id or by name.
    pub fn selects_tasks(&self) -> bool {
        self.measurement.is_some_and(|it| it.selects_tasks)
    }

    /// Where the numbers come from.
    pub fn source(&self) -> Option<Source> {
        self.measurement.map(|measurement| measurement.source)
    }

    /// The runs of equal CPUs, in order.
    pub fn cpus(&self) -> impl Iterator<Item = &Cpu> + Clone {
        self.cpus.values()
    }

    /// The events that have been described, in order. After damage some may be missing, so an
    /// event's place here need not be its [`Event::index`].
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The event with this index.
    pub fn event(&self, index: u8) -> Option<&Event> {
        self.events.iter().find(|event| event.index == index)
    }

    /// The tasks, each with its last name, by serial.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> + Clone {
        self.tasks.values()
    }

    /// The task with this serial, unless its description was lost.
    pub fn task(&self, serial: u32) -> Option<&Task> {
        self.tasks.get(&serial)
    }

    /// The kernel's own image, with its build id.
    pub fn kernel_image(&self) -> Option<&Image> {
        self.images.kernel.as_ref()
    }

    /// The other images. An image keeps its place as more arrive.
    pub fn images(&self) -> &[Image] {
        &self.images.list
    }

    /// The place in [`Recording::images`] of the image that holds an address of `sample`'s stack,
    /// or `None` for the kernel.
    pub fn image_at(&self, sample: &Sample, address: u64) -> Option<usize> {
        self.images
            .at(&self.tasks, sample.task, sample.ticks, address)
    }

    /// Whether the task of `sample` has any image of its own or of an ancestor's.
    pub fn runs_a_program(&self, sample: &Sample) -> bool {
        self.images.has_program(&self.tasks, sample.task)
    }

    /// What the recording tool knew.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// The stacks that samples name.
    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// The samples, with equal ones summed. Each has a whole stack and a described event.
    pub fn samples(&self) -> impl Iterator<Item = &Sample> + Clone {
        self.samples
            .sums()
            .filter(|sample| self.event(sample.event).is_some())
    }

    /// Every sample record with its own time, if [`Options::timeline`] asked for them. In order of
    /// time once the input has ended.
    pub fn timeline(&self) -> impl Iterator<Item = &Sample> + Clone {
        self.samples
            .timeline
            .iter()
            .filter(|sample| self.event(sample.event).is_some())
    }

    /// The weight of all [`Recording::samples`], without a pass over them.
    pub fn weight(&self) -> u64 {
        let weights = self
            .events
            .iter()
            .map(|event| self.account.reported(event.index));
        weights.fold(0, u64::saturating_add)
    }

    /// The weight of an event's samples that arrived and can be used, whether or not they lie in
    /// the time range. With [`Recording::loss`] it makes up all of the event's overflows.
    pub fn received(&self, event: u8) -> u64 {
        self.event(event).map_or(0, |_| self.account.usable(event))
    }

    /// The readings of the counters, oldest first. Each holds totals since the start.
    pub fn readings(&self) -> &[Reading] {
        &self.counts.readings
    }

    /// The newest reading that arrived whole, else the newest.
    pub fn last_reading(&self) -> Option<&Reading> {
        self.counts.last()
    }

    /// The final counts of selected tasks that exited.
    pub fn exit_counts(&self) -> impl Iterator<Item = &barepmc_wire::Count> + Clone {
        self.counts.exits.values()
    }

    /// The logged turns of tasks on CPUs.
    pub fn slices(&self) -> &[Slice] {
        &self.slices
    }

    /// The weight that is not in [`Recording::samples`], by cause, for one event or all and one CPU
    /// or all. The line's losses are known by CPU only once the stream has ended.
    pub fn loss(&self, event: Option<u8>, cpu: Option<u16>) -> Loss {
        self.account
            .loss(event, cpu, self.ended, |index| self.event(index).is_some())
    }

    /// All the weight that was lost.
    pub fn lost(&self) -> u64 {
        self.loss(None, None).total()
    }

    /// How many frames were damaged or went missing, those before a late join aside.
    pub fn damaged_frames(&self) -> u64 {
        self.frames.damaged
    }

    /// Whether the stream's `End` has arrived. A finished file without it was cut short.
    pub fn ended(&self) -> bool {
        self.ended
    }

    /// Whether the kernel's panic handler ended the measurement.
    pub fn panicked(&self) -> bool {
        self.panicked
    }

    /// The longest period in use was the event's own shifted left by this much.
    pub fn max_doublings(&self) -> u8 {
        self.max_doublings
    }

    /// Each CPU's NMIs, their cost, throttling and failure.
    pub fn cpu_status(&self) -> impl Iterator<Item = &CpuStatus> + Clone {
        self.cpu_status.values()
    }

    /// The drain's own figures.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The clock's rate, if the kernel knows it.
    pub fn ticks_per_second(&self) -> Option<u64> {
        self.hello
            .map(|hello| hello.ticks_per_second)
            .filter(|&rate| rate != 0)
    }

    /// The clock ticks from the start to the end, or to the last thing heard.
    pub fn duration_ticks(&self) -> u64 {
        self.measurement.map_or(0, |measurement| {
            self.last_ticks.saturating_sub(measurement.started)
        })
    }

    /// [`Recording::duration_ticks`] in seconds.
    pub fn duration(&self) -> Option<f64> {
        self.seconds(self.last_ticks)
    }

    /// How many seconds into the measurement the clock read `ticks`.
    pub fn seconds(&self, ticks: u64) -> Option<f64> {
        let since = ticks.saturating_sub(self.measurement?.started);
        Some(since as f64 / self.ticks_per_second()? as f64)
    }

    /// The share of the measured CPUs' time that went to the drain, from 0 to 1.
    pub fn drain_share(&self) -> Option<f64> {
        self.share_of_time(self.status.drain_ticks as f64)
    }

    /// The share of the measured CPUs' time that went to handling overflows, from 0 to 1.
    pub fn nmi_share(&self) -> Option<f64> {
        self.share_of_time(self.cpu_status().map(|cpu| cpu.nmi_ticks as f64).sum())
    }

    fn share_of_time(&self, ticks: f64) -> Option<f64> {
        let all = self.duration_ticks() as f64 * self.cpu_status.len() as f64;
        (all > 0.0).then(|| (ticks / all).min(1.0))
    }
}
