//! Why the driver refused something. Kernels get it as a value, and hosts in a reply.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{MAX_EVENTS, MAX_TASK_IDS, NoDetail, NoPmu};

/// A refusal. An `event` field is the event's position in the request, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained above")]
pub enum Error {
    /// The CPU has no usable counters.
    NoPmu(NoPmu),
    /// Sampling needs a local APIC, and the driver has none.
    NoApic,
    /// Time was to be sampled, but the kernel gave no timer.
    NoTimer,
    /// The CPU does not have this event.
    NoSuchEvent { event: u8 },
    /// The emulated PMU does not model this event.
    NotModelled { event: u8 },
    /// The event sets bits, or names an MSR, that this CPU does not have.
    BadEncoding { event: u8 },
    /// No counter that can count this event is free.
    NoCounterFree { event: u8 },
    /// The period is below `min`.
    PeriodTooShort { event: u8, min: u32 },
    /// The period is above `max`.
    PeriodTooLong { event: u8, max: u32 },
    /// The CPU is past the memory that the kernel lent, or was not added.
    NoSuchCpu { cpu: u16 },
    /// No live task has this id.
    NoSuchTask { id: u64 },
    /// Tasks were selected, but the kernel does not report its tasks.
    NoTaskHooks,
    /// There were no events, or more than [`MAX_EVENTS`].
    EventCount,
    /// Time was to be counted, or measured beside other events.
    TimeNotAlone,
    /// A measurement is running or still being sent, or the driver was interrupted in this call.
    Busy,
    /// The call needs a running measurement.
    NotRunning,
    /// The driver has not been given its memory.
    NotInitialised,
    /// The driver, or this CPU, was already set up.
    AlreadyInitialised,
    /// The lent memory is smaller than `needed` bytes.
    TooLittleMemory { needed: u32 },
    /// A request was incomplete or not understood.
    BadRequest,
    /// The line or a CPU did not respond in time.
    TimedOut,
    /// The event needs a pair of counters, or works only when it is sampled precisely.
    Unsupported { event: u8 },
    /// No host started a measurement while the kernel waited.
    NoHost,
    /// A count was asked for at a position past the measurement's last event.
    NoSuchProbe,
    /// A task's count was asked for, but the event is not counted for that task. Or tasks were
    /// chosen, but no event is per task.
    TaskNotSelected,
    /// More than [`MAX_TASK_IDS`] tasks were selected by id.
    TooManyTaskIds,
    /// The clock's rate is too low to be in hertz.
    ClockTooSlow,
    /// Samples of this event cannot hold the instruction, the data or the branches that were asked for.
    NoDetail { event: u8, cause: NoDetail },
}

impl Error {
    /// The position of the event at fault, if one is.
    pub const fn event(&self) -> Option<u8> {
        match *self {
            Self::NoSuchEvent { event }
            | Self::NotModelled { event }
            | Self::Unsupported { event }
            | Self::BadEncoding { event }
            | Self::NoCounterFree { event }
            | Self::NoDetail { event, .. }
            | Self::PeriodTooShort { event, .. }
            | Self::PeriodTooLong { event, .. } => Some(event),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every number is written as a `u64`, so that a kernel links one routine for them all.
        let (before, number, after): (_, u64, _) = match *self {
            Self::NoPmu(cause) => return f.write_str("no PMU: ").and_then(|()| cause.fmt(f)),
            Self::NoDetail { cause, .. } => return cause.fmt(f),
            Self::PeriodTooShort { min, .. } => ("the period is too short; use ", min.into(), " or more"),
            Self::PeriodTooLong { max, .. } => ("the period is too long; use ", max.into(), " or less"),
            Self::NoSuchCpu { cpu } => ("there is no CPU ", cpu.into(), "; the kernel must count it in Setup::cpus and call add_cpu on it"),
            Self::NoSuchTask { id } => ("there is no task with id ", id, "; select by name to include tasks that start later"),
            Self::EventCount => ("a measurement takes 1 to ", MAX_EVENTS as u64, " events"),
            Self::TooLittleMemory { needed } => ("too little memory was lent; lend ", needed.into(), " bytes or more"),
            Self::TooManyTaskIds => ("more than ", MAX_TASK_IDS as u64, " task ids were given; select by name instead"),
            Self::NoApic => return f.write_str("sampling needs the local APIC; enable it and pass its address to Setup::local_apic"),
            Self::NoTimer => return f.write_str("the kernel has no timer to sample with; give it one with Setup::nmi_timer or Setup::tick_rate"),
            Self::NoSuchEvent { .. } => return f.write_str("this CPU does not have the event; `barepmc list` shows those it has"),
            Self::NotModelled { .. } => return f.write_str("the event is not modelled by the emulated PMU; it needs real hardware"),
            Self::BadEncoding { .. } => return f.write_str("the event sets bits or an MSR that this CPU does not have; check its encoding"),
            Self::NoCounterFree { .. } => return f.write_str("no counter that can count the event is free; ask for fewer events at once"),
            Self::NoTaskHooks => return f.write_str("the kernel does not report its tasks; it needs Setup::tasks and the task hooks"),
            Self::TimeNotAlone => return f.write_str("time can only be sampled, and only by itself; measure other events in another run"),
            Self::Busy => return f.write_str("the driver is busy; finish the running measurement first"),
            Self::NotRunning => return f.write_str("no measurement is running; start one first"),
            Self::NotInitialised => return f.write_str("the profiler has no memory; call init first"),
            Self::AlreadyInitialised => return f.write_str("already set up; call init once, and add_cpu once on each CPU"),
            Self::Unsupported { .. } => return f.write_str("the event needs a pair of counters, or PEBS; choose another, or sample it with :p"),
            Self::NoHost => return f.write_str("no host started a measurement in time; run `barepmc record` first, or wait longer"),
            Self::NoSuchProbe => return f.write_str("the measurement has no probe at that position; they count from 0"),
            Self::TaskNotSelected => return f.write_str("the event is not counted for that task; make the probe per task, and select the task"),
            Self::ClockTooSlow => return f.write_str("tsc_hz is below 10 MHz; give it in hertz, not in kHz or MHz"),
            Self::BadRequest => return f.write_str("the request was incomplete or not understood; send it again"),
            Self::TimedOut => return f.write_str("the line or a CPU did not respond in time; check the cable and the NMI handler"),
        };
        f.write_str(before)?;
        write!(f, "{number}")?;
        f.write_str(after)
    }
}

impl core::error::Error for Error {}
