//! Makes a profile of the samples that pass a filter.

use barepmc_wire::{Detail, Label, Source, Vendor};

use super::{
    Bucket, Catalog, Diagnostics, EventProfile, Filter, Profile, SiteKind, StackId, SymbolError,
    Symbolizer, detail::SampleDetail, warnings::warnings,
};
use crate::{
    recording::{Event, Recording, Sample},
    text::{base_name, printable},
};

fn allows<T: PartialEq>(choices: &[T], value: &T) -> bool {
    choices.is_empty() || choices.contains(value)
}

impl Filter {
    fn keeps_context(&self, sample: &Sample) -> bool {
        allows(&self.cpus, &sample.cpu)
            && allows(&self.tasks, &sample.task)
            && allows(&self.rings, &sample.ring)
            && self
                .interrupts_off
                .is_none_or(|off| off == sample.interrupts_off)
    }

    fn keeps_image(&self, catalog: &Catalog, stack: StackId) -> bool {
        let names_it = |wanted: &String| {
            let binary = catalog.leaf(stack).binary;
            let name = catalog.binary_name(binary);
            let is_kernel = binary.is_some_and(|binary| catalog[binary].is_kernel);
            wanted == name || wanted == base_name(name) || (is_kernel && wanted == "kernel")
        };
        self.images.is_empty() || self.images.iter().any(names_it)
    }
}

impl Symbolizer {
    /// The profile of `recording` as it stands.
    ///
    /// # Errors
    /// If an ELF file is not the one that ran, and that was not allowed.
    pub fn profile(
        &mut self,
        recording: &Recording,
        filter: &Filter,
    ) -> Result<Profile, SymbolError> {
        self.catch_up(recording)?;
        let wanted =
            |event: &&Event| event.config.mode.is_sampled() && allows(&filter.events, &event.name);
        let events = recording.events().iter().filter(wanted);
        let events: Vec<_> = events.map(|it| self.event(recording, it, filter)).collect();
        let tasks = recording.tasks().map(|task| {
            let name = printable(&task.name).into_owned();
            (task.serial, (task.id, name))
        });
        let has_true_clock = !recording.source().is_some_and(Source::is_emulated);
        let has_driver = !recording.source().is_some_and(Source::is_outside);
        let mut profile = Profile {
            source: recording.source(),
            processor: processor(recording),
            seconds: recording.duration(),
            lost: recording.lost(),
            damaged_frames: recording.damaged_frames(),
            nmi_share: recording.nmi_share().filter(|_| has_true_clock),
            drain_share: recording
                .drain_share()
                .filter(|_| has_true_clock && has_driver),
            diagnostics: diagnostics(&self.tables.catalog, &events),
            events,
            warnings: Vec::new(),
            tasks: tasks.collect(),
            catalog: self.tables.catalog.clone(),
        };
        profile.warnings = warnings(&profile, self.locator.given());
        Ok(profile)
    }

    fn event(&mut self, recording: &Recording, event: &Event, filter: &Filter) -> EventProfile {
        let mut profile = EventProfile {
            name: printable(&event.name).into_owned(),
            config: event.config.clone(),
            omits_stores: omits_stores(recording, event),
            samples: 0,
            overflows: 0,
            filtered: 0,
            loss: recording.loss(Some(event.index), None),
            events_per_sample: event.config.period.max(1).into(),
            buckets: Vec::new(),
            timeline: Vec::new(),
            details: Vec::new(),
            found: Detail::NONE,
        };
        let of_event = |sample: &&Sample| sample.event == event.index;
        for sample in recording.samples().filter(of_event) {
            match self.bucket(recording, sample, filter, &mut profile) {
                Some(bucket) => {
                    profile.samples += sample.weight;
                    profile.overflows += sample.overflows;
                    profile.buckets.push(bucket);
                }
                None => profile.filtered += sample.weight,
            }
        }
        for sample in recording.timeline().filter(of_event) {
            let bucket = self.bucket(recording, sample, filter, &mut profile);
            profile.timeline.extend(bucket);
        }
        // A capture is sorted only once it has ended.
        if !profile.timeline.is_sorted_by_key(|it| it.nanoseconds) {
            profile.timeline.sort_by_key(|it| it.nanoseconds);
        }
        let received = recording.received(event.index).max(1);
        profile.events_per_sample *= 1.0 + profile.loss.total() as f64 / received as f64;
        profile
    }

    /// The bucket of a sample that passes `filter`. Its detail is added to `event`.
    fn bucket(
        &mut self,
        recording: &Recording,
        sample: &Sample,
        filter: &Filter,
        event: &mut EventProfile,
    ) -> Option<Bucket> {
        if !filter.keeps_context(sample) {
            return None;
        }
        let (code, access) = recording.stacks().split_off_access(sample.stack);
        let (stack, branches) = self.stack_of(recording, sample, code);
        let catalog = &*self.tables.catalog;
        if filter.without_profiler && catalog.is_of_profiler(stack)
            || !filter.keeps_image(catalog, stack)
        {
            return None;
        }
        let touch = access.map(|access| {
            let instruction = self.tables.catalog.leaf(stack).run_time_address();
            self.touch(recording, sample, access, instruction)
        });
        let started = recording.measurement().map_or(0, |it| it.started);
        let nanoseconds = recording.seconds(sample.ticks).map(|it| (it * 1e9) as u64);
        // With no handler to disturb it, the emulator can take every event.
        let is_exact = recording.source() == Some(Source::EmulatedOutside)
            && (recording.event(sample.event)).is_some_and(|it| it.config.period == 1);
        Some(Bucket {
            stack,
            detail: event.add_detail(SampleDetail { touch, branches }),
            task: sample.task,
            cpu: sample.cpu,
            ring: sample.ring,
            interrupts_off: sample.interrupts_off,
            weight: sample.weight,
            squares: if is_exact { 0 } else { sample.squares },
            nanoseconds: nanoseconds.unwrap_or(sample.ticks.saturating_sub(started)),
        })
    }
}

/// PEBS has events for the misses of loads, but none for those of loads and stores together.
fn omits_stores(recording: &Recording, event: &Event) -> bool {
    use crate::recording::discards::{CACHE_MISSES, DC_MISSES, DTLB_MISSES};
    let is_pebs = event.config.mode.detail().has(Detail::PRECISE)
        && !recording.source().is_some_and(Source::is_outside)
        && recording.cpus().any(|it| it.vendor == Vendor::Intel);
    is_pebs && matches!(event.config.code, CACHE_MISSES | DC_MISSES | DTLB_MISSES)
}

fn processor(recording: &Recording) -> String {
    let Some(cpu) = recording.cpus().next() else {
        return "unknown CPU".to_owned();
    };
    let count: usize = recording.cpus().map(|run| usize::from(run.count)).sum();
    let vendor = match cpu.vendor {
        Vendor::Intel => "Intel",
        Vendor::Amd => "AMD",
        _ => "x86",
    };
    let (family, model) = (cpu.family, cpu.model);
    if family == 0 {
        return format!("{count} × {vendor}");
    }
    format!("{count} × {vendor} family {family:#x} model {model:#x}")
}

fn diagnostics(catalog: &Catalog, events: &[EventProfile]) -> Diagnostics {
    let unreadable = catalog.binaries.iter().filter(|it| it.elf.is_none());
    let unverified = (catalog.binaries.iter()).filter(|it| it.elf.is_some() && !it.is_verified);
    let mut counts = Diagnostics {
        images: catalog.binaries.len(),
        unreadable_images: unreadable.map(|binary| binary.name.clone()).collect(),
        unverified_images: unverified.map(|binary| binary.name.clone()).collect(),
        ..Diagnostics::default()
    };
    for &Bucket { stack, weight, .. } in events.iter().flat_map(|event| &event.buckets) {
        let (binary, flaws) = (catalog.leaf(stack).binary, catalog[stack].flaws);
        let is_labelled = matches!(
            catalog.leaf(stack).kind,
            SiteKind::Label(Label::Idle | Label::Firmware | Label::Loader)
        );
        let when = |condition| if condition { weight } else { 0 };
        counts.samples += weight;
        counts.unclaimed += when(binary.is_none() && !is_labelled);
        counts.unknown_object += when(binary.is_some() && catalog.elf(binary).is_none());
        counts.dubious_frames += weight * u64::from(flaws.dubious_frames);
        counts.cut_chains += when(flaws.dubious_frames != 0);
        counts.missing_callers += when(flaws.missing_caller);
        counts.truncated += when(flaws.truncated);
        *counts.walk_ends.entry(catalog[stack].end).or_default() += weight;
    }
    counts
}
