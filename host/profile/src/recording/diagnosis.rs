//! Says why a result is empty, and what to do about it.

use std::fmt;

use barepmc_wire::Code;

use super::{Event, Recording};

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
    /// Samples may have come in step with the kernel's own tick.
    InStep,
    /// The hardware picked loads or operations, and none was the event.
    Discarded,
}

/// For a capture in which the kernel spoke but no wanted measurement began.
pub(super) fn no_measurement(idle: Option<&Recording>, others: usize) -> Diagnosis {
    if others != 0 {
        return Diagnosis::new(
            Cause::NoMeasurement,
            format!(
                "nothing arrived of the measurement that was started; record again, or pick one of the {others} others with `report --measurement N`"
            ),
        );
    }
    idle.and_then(Recording::no_pmu).unwrap_or_else(|| Diagnosis::new(
        Cause::NoMeasurement,
        "the kernel is on the line, but no measurement was started; start one with `barepmc record`, or from the kernel's own code"))
}

pub(super) fn cpu_list(cpus: impl Iterator<Item = u16>) -> String {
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

pub(super) fn plural(count: u64, noun: &str) -> String {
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
            None if self.ended && self.frames.damaged != 0 => Diagnosis::new(
                Cause::Undescribed,
                "the line damaged every description of the events; check that nothing cuts long lines or alters bytes",
            ),
            None if self.is_measurement() => Diagnosis::new(
                Cause::Undescribed,
                "the description of the events never arrived; the kernel repeats it every few seconds, so capture for longer",
            ),
            None => no_measurement(Some(self), 0),
        })
    }

    pub(crate) fn sampled_events(&self) -> impl Iterator<Item = &Event> {
        self.events
            .iter()
            .filter(|event| event.config.mode.is_sampled())
    }

    fn no_pmu(&self) -> Option<Diagnosis> {
        let cause = self.cpus().next()?.scheme.err()?;
        self.cpus().all(|cpu| cpu.scheme.is_err()).then(|| Diagnosis::new(Cause::NoPmu, format!(
            "nothing was measured, and there is no PMU: {cause}; sample time instead (`record -e time`), or run on the emulated PMU (`record --cpu core2`), under KVM (`record --cpu host`) or on hardware")))
    }

    pub(super) fn no_interrupt(&self) -> Option<Diagnosis> {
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

    pub(super) fn failures(&self) -> Vec<Diagnosis> {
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

    pub(super) fn why_no_samples(&self, event: &Event) -> Diagnosis {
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
        } else if let Some(why) = self.why_all_discarded(event, count) {
            (Cause::Discarded, why)
        } else if !self.ended {
            let suspicion = self.suspicion_of_timer().map(|it| format!("; {it}"));
            (
                Cause::CutShort,
                format!(
                    "the stream stops before the first sample of {name}; check that the kernel keeps running and calling the pump, and that its NMI handler works{}",
                    suspicion.unwrap_or_default()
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
                    "the run was shorter than the period of {period} ns; run for longer, or set a shorter period with `record -n`"
                ),
            )
        } else if timer && self.cpu_status().all(|status| status.sampling_nmis == 0) {
            (Cause::NoInterrupt, self.why_no_ticks())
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
                    "{name} counted {count} in all, and no CPU reached the period of {period}; run for longer, or set a shorter period with `record -n`"
                ),
            )
        } else {
            (
                Cause::TooShort,
                format!(
                    "{name} never reached its period of {period}; run for longer, or set a shorter period with `record -n`"
                ),
            )
        };
        Diagnosis::new(cause, message)
    }
}
