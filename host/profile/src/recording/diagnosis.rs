//! Says why a result is empty or doubtful, and what to do about it.

use std::fmt;

use barepmc_wire::{Code, Mode, Source};

use super::{Event, Recording};

/// The share of time from which the profiler's own cost is worth a warning.
const COSTLY: f64 = 0.10;
/// How many CPUs a message names.
const NAMED_CPUS: usize = 8;

/// A cause and its remedy. It displays as one sentence, in lower case and without a full stop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The kind of trouble.
    pub cause: Cause,
    message: String,
}

impl Diagnosis {
    pub(super) fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnosis {}

/// A kind of trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// No byte arrived.
    NothingReceived,
    /// Console text arrived, and no frame.
    OnlyText,
    /// The bytes are neither text nor frames.
    WrongBaudRate,
    /// Binary frames went through a 7-bit line.
    HighBitStripped,
    /// Binary frames were converted to another text encoding.
    Recoded,
    /// A terminal rewrote line endings, which does no harm.
    CarriageReturnsAdded,
    /// The file is of another kind.
    NotARecording,
    /// The stream's format is not this tool's.
    OtherVersion,
    /// The kernel was idle.
    NoMeasurement,
    /// The CPU has no usable counters.
    NoPmu,
    /// Counters overflowed and no NMI arrived.
    NoInterrupt,
    /// The run was shorter than one period.
    TooShort,
    /// The event never happened.
    CountedNothing,
    /// The events were counted and not sampled.
    NotSampled,
    /// No sample lies in the time range.
    OutsideRange,
    /// A CPU measured nothing.
    CpuFailed,
    /// The stream has no end.
    CutShort,
    /// The kernel panicked.
    Panicked,
    /// The capture began after the measurement.
    JoinedLate,
    /// Frames were damaged, missing or repeated, or made no sense.
    Damaged,
    /// Part of the description never arrived.
    Undescribed,
    /// The kernel dropped records for want of room.
    KernelFull,
    /// NMIs came so fast that periods were stretched.
    Throttled,
    /// The profiler took much of the time.
    Costly,
    /// Samples cannot fall where interrupts are off.
    Maskable,
    /// Several measurements were summed.
    Merged,
    /// The file has measurements that were left out.
    OtherMeasurements,
    /// One of the tool's limits was reached.
    OverLimit,
}

/// For a capture in which the kernel spoke but no wanted measurement began.
pub(super) fn no_measurement(idle: Option<&Recording>, others: usize) -> Diagnosis {
    if others != 0 {
        return Diagnosis::new(
            Cause::NoMeasurement,
            format!(
                "nothing arrived of the measurement that was started; record again, or pick one of the {others} others with --measurement N"
            ),
        );
    }
    idle.and_then(Recording::no_pmu).unwrap_or_else(|| Diagnosis::new(
        Cause::NoMeasurement,
        "the kernel is on the line, but no measurement was started; start one with `barepmc record`, or from the kernel's own code"))
}

fn cpu_list(cpus: impl Iterator<Item = u16>) -> String {
    let mut names: Vec<_> = cpus
        .take(NAMED_CPUS + 1)
        .map(|cpu| cpu.to_string())
        .collect();
    if let Some(more) = names.get_mut(NAMED_CPUS) {
        *more = "...".to_owned();
    }
    format!(
        "CPU{} {}",
        if names.len() == 1 { "" } else { "s" },
        names.join(", ")
    )
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Recording {
    /// Why there are no samples, or `None` if there are some.
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        if self.weight() != 0 {
            return None;
        }
        let described = self
            .measurement
            .is_some_and(|measurement| usize::from(measurement.events) == self.events.len());
        Some(match self.sampled_events().next() {
            Some(event) => self.why_no_samples(event),
            None if described => Diagnosis::new(
                Cause::NotSampled,
                "the events were counted and not sampled, so there is no profile; make one with `barepmc record`",
            ),
            None if self.is_measurement() => Diagnosis::new(
                Cause::Undescribed,
                "the description of the events never arrived; the kernel repeats it every few seconds, so capture for longer",
            ),
            None => no_measurement(Some(self), 0),
        })
    }

    /// Everything that makes the result less than whole, apart from [`Recording::diagnosis`]. A
    /// stream that is still running counts as [`Cause::CutShort`].
    pub fn warnings(&self) -> Vec<Diagnosis> {
        let mut warnings = self.remarks.clone();
        self.warn_of_line(&mut |cause, message| warnings.push(Diagnosis::new(cause, message)));
        self.warn_of_kernel(&mut |cause, message| warnings.push(Diagnosis::new(cause, message)));
        warnings.extend(self.no_interrupt().into_iter().chain(self.failures()));
        for event in self
            .sampled_events()
            .filter(|event| self.account.reported(event.index) == 0)
        {
            let why = self.why_no_samples(event);
            if !warnings.contains(&why) {
                warnings.push(why);
            }
        }
        let diagnosis = self.diagnosis();
        warnings.retain(|warning| Some(warning) != diagnosis.as_ref());
        warnings
    }

    fn sampled_events(&self) -> impl Iterator<Item = &Event> {
        self.events
            .iter()
            .filter(|event| event.config.mode == Mode::Sample)
    }

    fn no_pmu(&self) -> Option<Diagnosis> {
        let cause = self.cpus().next()?.scheme.err()?;
        self.cpus().all(|cpu| cpu.scheme.is_err()).then(|| Diagnosis::new(Cause::NoPmu, format!(
            "nothing was measured, and there is no PMU: {cause}; sample time instead (-e time), or run on the emulated PMU (--cpu core2), under KVM (--cpu host) or on hardware")))
    }

    fn no_interrupt(&self) -> Option<Diagnosis> {
        let lost = self.loss(None, None).no_interrupt;
        if lost == 0 {
            return None;
        }
        let affected = || {
            self.cpu_status()
                .filter(|status| self.loss(None, Some(status.cpu)).no_interrupt != 0)
        };
        let (samples, cpus) = (
            plural(lost, "sample"),
            cpu_list(affected().map(|status| status.cpu)),
        );
        let most = affected().map(|status| status.sampling_nmis).max();
        Some(Diagnosis::new(
            Cause::NoInterrupt,
            match most {
                None => format!(
                    "no NMI arrived for {samples}; check that the kernel's NMI handler calls the profiler's"
                ),
                Some(0) => format!(
                    "no NMI arrived on {cpus}, which lost {samples}; check that the local APIC is enabled and that the handler of vector 2 calls the profiler's"
                ),
                Some(1) => format!(
                    "no NMI arrived after the first on {cpus}, which lost {samples}; check that the handler returns with IRET and that nothing masks the local APIC's counter entry"
                ),
                Some(_) => format!(
                    "no NMI arrived for {samples} on {cpus}; look for long NMI or SMM handlers, or use a longer period"
                ),
            },
        ))
    }

    fn failures(&self) -> Vec<Diagnosis> {
        let mut errors = Vec::new();
        for error in self.cpu_status().filter_map(|status| status.failure) {
            if errors.len() < NAMED_CPUS && !errors.contains(&error) {
                errors.push(error);
            }
        }
        errors
            .into_iter()
            .map(|error| {
                let cpus = cpu_list(
                    self.cpu_status()
                        .filter(|status| status.failure == Some(error))
                        .map(|status| status.cpu),
                );
                let event = error.event().and_then(|index| self.event(index));
                let event = event
                    .map(|event| format!(" on {}", event.name.escape_debug()))
                    .unwrap_or_default();
                Diagnosis::new(
                    Cause::CpuFailed,
                    format!("the counts leave out {cpus}, which failed{event}: {error}"),
                )
            })
            .collect()
    }

    fn why_no_samples(&self, event: &Event) -> Diagnosis {
        let (name, config) = (event.name.escape_debug(), &event.config);
        let loss = self.loss(Some(event.index), None);
        let timer = config.code == Code::Time;
        let all_failed = self.cpu_status().all(|status| status.failure.is_some());
        let known = (self.no_pmu().filter(|_| !timer))
            .or_else(|| self.failures().into_iter().next().filter(|_| all_failed))
            .or_else(|| (loss.no_interrupt != 0).then(|| self.no_interrupt())?);
        if let Some(diagnosis) = known {
            return diagnosis;
        }

        let count = self
            .last_reading()
            .and_then(|reading| reading.total(event.index));
        let period = u64::from(config.period);
        let periods_of_time = self.duration().map(|seconds| seconds * 1e9 / period as f64);
        let (cause, message) = if self.windowed && self.received(event.index) != 0 {
            (
                Cause::OutsideRange,
                format!(
                    "no sample of {name} lies in the time range; the measurement lasted {:.3} s",
                    self.duration().unwrap_or(0.0)
                ),
            )
        } else if loss.total() != 0 {
            let causes: Vec<_> = loss
                .causes()
                .filter(|cause| cause.1 != 0)
                .map(|(cause, weight)| format!("{cause}: {weight}"))
                .collect();
            (
                Cause::Damaged,
                format!(
                    "every sample of {name} was lost ({}); check the line, and capture from the start to the end",
                    causes.join(", ")
                ),
            )
        } else if !self.ended {
            (
                Cause::CutShort,
                format!(
                    "the stream stops before the first sample of {name}; check that the kernel keeps running and calling the pump, and that its NMI handler works"
                ),
            )
        } else if config.per_task && self.tasks().all(|task| !task.selected) {
            (
                Cause::CountedNothing,
                format!(
                    "no task matched the selection, so {name} has no samples; check the task's name or id"
                ),
            )
        } else if timer && periods_of_time.is_some_and(|periods| periods < 2.0) {
            (
                Cause::TooShort,
                format!(
                    "the run was shorter than the period of {period} ns; run for longer, or set a shorter period with -n"
                ),
            )
        } else if timer && self.cpu_status().all(|status| status.sampling_nmis == 0) {
            (Cause::NoInterrupt, "no NMI or tick arrived from the timer; check that it is running and that its handler calls the profiler's".to_owned())
        } else if timer || count == Some(0) {
            let rings = match (config.kernel, config.user) {
                (true, false) => " in ring 0",
                (false, true) => " outside ring 0",
                _ => "",
            };
            (
                Cause::CountedNothing,
                format!(
                    "{name} counted nothing{rings}; check that the workload causes it there, and that this CPU has it"
                ),
            )
        } else if let Some(count) = count {
            (
                Cause::TooShort,
                format!(
                    "{name} counted {count} in all, and no CPU reached the period of {period}; run for longer, or set a shorter period with -n"
                ),
            )
        } else {
            (
                Cause::TooShort,
                format!(
                    "{name} never reached its period of {period}; run for longer, or set a shorter period with -n"
                ),
            )
        };
        Diagnosis::new(cause, message)
    }

    fn warn_of_line(&self, warn: &mut dyn FnMut(Cause, String)) {
        let loss = self.loss(None, None);
        if self.panicked {
            warn(
                Cause::Panicked,
                "the kernel panicked, and the measurement ends there; its console text says why"
                    .to_owned(),
            );
        }
        if !self.ended {
            warn(Cause::CutShort, "the stream is cut short, so its last samples and final counts are missing; stop the measurement before the kernel exits or the capture ends".to_owned());
        }
        if self.frames.before_join != 0 {
            warn(
                Cause::JoinedLate,
                format!(
                    "the capture lacks the first {} of the measurement, with {}; start capturing earlier to get them",
                    plural(self.frames.before_join, "frame"),
                    plural(loss.before_join, "sample")
                ),
            );
        }
        if self.frames.damaged != 0 || loss.line != 0 {
            warn(
                Cause::Damaged,
                format!(
                    "the line damaged or dropped {}, and {} did not arrive; check the cable and the baud rate, and that only one program reads the line",
                    plural(self.frames.damaged, "frame"),
                    plural(loss.line, "sample")
                ),
            );
        }
        if self.frames.repeated != 0 {
            warn(
                Cause::Damaged,
                format!(
                    "{} came again or out of order, and nothing is counted twice; check how the capture was copied",
                    plural(self.frames.repeated, "frame")
                ),
            );
        }
        if self.refused_records != 0 {
            warn(
                Cause::Damaged,
                format!(
                    "{} made no sense or went past a limit, so the result may be incomplete; check that the kernel does not overwrite the profiler's memory",
                    plural(self.refused_records, "record")
                ),
            );
        }
        let undefined = loss.no_stack.saturating_add(loss.no_description);
        if undefined != 0 {
            warn(
                Cause::Undescribed,
                format!(
                    "the profile leaves out {} whose stack, event or image was not described in time; descriptions are repeated, so a longer capture loses less",
                    plural(undefined, "sample")
                ),
            );
        }
        let described = self
            .measurement
            .is_some_and(|measurement| usize::from(measurement.events) <= self.events.len());
        if self.hello.is_none() || !described {
            warn(Cause::Undescribed, "part of the kernel's description never arrived, so its events or load address may be unknown; capture for a few seconds longer".to_owned());
        }
        if self.ended
            && self
                .last_reading()
                .is_some_and(|reading| !reading.complete || !reading.last)
        {
            warn(
                Cause::Damaged,
                "the final counts did not all arrive, so totals are too low; measure again"
                    .to_owned(),
            );
        }
    }

    fn warn_of_kernel(&self, warn: &mut dyn FnMut(Cause, String)) {
        let ring_full = self.loss(None, None).ring_full;
        if ring_full != 0 {
            let cpus = self
                .cpu_status()
                .map(|status| status.cpu)
                .filter(|&cpu| self.loss(None, Some(cpu)).ring_full != 0);
            warn(
                Cause::KernelFull,
                format!(
                    "{} found the ring full on {}, which may bias the profile; use a longer period, pump more often, or lend more memory",
                    plural(ring_full, "sample"),
                    cpu_list(cpus)
                ),
            );
        }
        let logs = self
            .cpu_status()
            .map(|status| status.lost_logs)
            .fold(0, u64::saturating_add);
        if logs != 0 {
            warn(
                Cause::KernelFull,
                format!(
                    "the ring was full for {} of task switches or regions; pump more often, or lend more memory",
                    plural(logs, "record")
                ),
            );
        }
        if self.status.untracked_tasks != 0 {
            warn(
                Cause::KernelFull,
                format!(
                    "the kernel's task table had no room for {}, measured as no task; make the table larger",
                    plural(self.status.untracked_tasks.into(), "task")
                ),
            );
        }
        if self.status.untracked_images != 0 {
            warn(
                Cause::KernelFull,
                format!(
                    "the kernel's image table had no room for {}, whose code may be misnamed; make the table larger",
                    plural(self.status.untracked_images.into(), "image")
                ),
            );
        }
        let throttled = || {
            self.cpu_status()
                .filter(|status| status.throttled != 0)
                .map(|status| status.cpu)
        };
        if throttled().next().is_some() {
            warn(
                Cause::Throttled,
                format!(
                    "sampling was throttled on {} because NMIs left no time to run; weights allow for it, but a longer period disturbs less",
                    cpu_list(throttled())
                ),
            );
        }
        let (nmi, drain) = (
            self.nmi_share().unwrap_or(0.0),
            self.drain_share().unwrap_or(0.0),
        );
        // An emulator's clock is its host's, which says little about the guest's instructions.
        if self.source() != Some(Source::Emulated) && self.weight() >= 100 && nmi + drain >= COSTLY
        {
            warn(
                Cause::Costly,
                format!(
                    "the profiler took {:.0}% of the time in NMIs and {:.0}% in the drain; a longer period disturbs less",
                    nmi * 100.0,
                    drain * 100.0
                ),
            );
        }
        if self
            .measurement
            .is_some_and(|measurement| measurement.maskable)
        {
            warn(Cause::Maskable, "samples come from a maskable tick, so code that runs with interrupts off is blamed on what follows it; give the profiler an NMI timer to see it".to_owned());
        }
    }
}
