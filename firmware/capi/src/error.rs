//! Refusals, as numbers and as sentences.

use core::{
    ffi::c_char,
    fmt::{self, Write},
};

use barepmc::{Error, events::Problem};

/// The result of a call. A refusal leaves any running measurement alone. Later versions may add values.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum barepmc_status {
    /// Success.
    BAREPMC_OK = 0,
    /// A refusal that this header has no name for. The message explains it.
    BAREPMC_REFUSED = 1,
    /// An argument or a field is missing, unknown or contradicts another.
    BAREPMC_BAD_ARGUMENT = 2,
    /// An event spec is wrong from byte `value` on.
    BAREPMC_BAD_SPEC = 3,
    /// The setup names no line, or the device is not there.
    BAREPMC_NO_LINE = 4,
    /// The CPU has no usable counters.
    BAREPMC_NO_PMU = 5,
    /// Sampling needs `local_apic`.
    BAREPMC_NO_APIC = 6,
    /// Sampling time needs a timer or `tick_rate`.
    BAREPMC_NO_TIMER = 7,
    /// The CPU does not have the event.
    BAREPMC_NO_SUCH_EVENT = 8,
    /// The emulated PMU does not model the event.
    BAREPMC_NOT_MODELLED = 9,
    /// The event sets bits or an MSR that the CPU does not have.
    BAREPMC_BAD_ENCODING = 10,
    /// No counter that can count the event is free.
    BAREPMC_NO_COUNTER_FREE = 11,
    /// The period is below `value`.
    BAREPMC_PERIOD_TOO_SHORT = 12,
    /// The period is above `value`.
    BAREPMC_PERIOD_TOO_LONG = 13,
    /// CPU `value` was not added.
    BAREPMC_NO_SUCH_CPU = 14,
    /// No live task has the id `value`.
    BAREPMC_NO_SUCH_TASK = 15,
    /// Tasks were selected, but the setup has no room for any.
    BAREPMC_NO_TASK_HOOKS = 16,
    /// There were no events, or too many.
    BAREPMC_EVENT_COUNT = 17,
    /// Time can only be sampled, and only by itself.
    BAREPMC_TIME_NOT_ALONE = 18,
    /// A measurement is running or still being sent.
    BAREPMC_BUSY = 19,
    /// No measurement is running.
    BAREPMC_NOT_RUNNING = 20,
    /// `barepmc_init` has not succeeded.
    BAREPMC_NOT_INITIALISED = 21,
    /// The driver, or this CPU, was already set up.
    BAREPMC_ALREADY_INITIALISED = 22,
    /// The lent memory is smaller than `value` bytes.
    BAREPMC_TOO_LITTLE_MEMORY = 23,
    /// The line or a CPU did not respond in time.
    BAREPMC_TIMED_OUT = 24,
    /// The event needs a pair of counters, or works only when it is sampled precisely.
    BAREPMC_UNSUPPORTED = 25,
    /// `value` parts of the self-test failed.
    BAREPMC_SELF_TEST_FAILED = 26,
    /// No host started a measurement while the kernel waited.
    BAREPMC_NO_HOST = 27,
    /// The measurement has no probe at that position.
    BAREPMC_NO_SUCH_PROBE = 28,
    /// The probe is not per task, or the task is not selected.
    BAREPMC_TASK_NOT_SELECTED = 29,
    /// More than 16 tasks were selected by id.
    BAREPMC_TOO_MANY_TASK_IDS = 30,
    /// `tsc_hz` is too low to be in hertz.
    BAREPMC_CLOCK_TOO_SLOW = 31,
    /// Samples of the event cannot hold the instruction, the data or the branches that were asked for.
    BAREPMC_NO_DETAIL = 32,
}

/// The particulars of a refusal. A function that takes one fills it in if it fails, and accepts NULL.
#[repr(C)]
pub struct barepmc_error {
    /// What the function returned.
    pub status: barepmc_status,
    /// The position of the event at fault, or -1.
    pub event: i32,
    /// The number that the status speaks of, or 0.
    pub value: u64,
    /// The cause and the remedy, as a terminated string.
    pub message: [c_char; 176],
}

pub enum Failure {
    Driver(Error),
    Argument(&'static str),
    NoLine(&'static str),
    Spec {
        event: usize,
        problem: Problem,
        byte: usize,
        /// Writes the message. It comes from the parser, so that no other kernel links its text.
        explain: fn(&Problem, usize, &mut fmt::Formatter<'_>) -> fmt::Result,
    },
    SelfTest {
        failed: usize,
    },
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Driver(error)
    }
}

impl Failure {
    fn status_and_value(&self) -> (barepmc_status, u64) {
        use barepmc_status::*;
        let error = match *self {
            Self::Driver(error) => error,
            Self::Argument(_) => return (BAREPMC_BAD_ARGUMENT, 0),
            Self::NoLine(_) => return (BAREPMC_NO_LINE, 0),
            Self::Spec { byte, .. } => return (BAREPMC_BAD_SPEC, byte as u64),
            Self::SelfTest { failed } => return (BAREPMC_SELF_TEST_FAILED, failed as u64),
        };
        match error {
            Error::NoPmu(_) => (BAREPMC_NO_PMU, 0),
            Error::NoApic => (BAREPMC_NO_APIC, 0),
            Error::NoTimer => (BAREPMC_NO_TIMER, 0),
            Error::NoSuchEvent { .. } => (BAREPMC_NO_SUCH_EVENT, 0),
            Error::NotModelled { .. } => (BAREPMC_NOT_MODELLED, 0),
            Error::BadEncoding { .. } => (BAREPMC_BAD_ENCODING, 0),
            Error::NoCounterFree { .. } => (BAREPMC_NO_COUNTER_FREE, 0),
            Error::PeriodTooShort { min, .. } => (BAREPMC_PERIOD_TOO_SHORT, min.into()),
            Error::PeriodTooLong { max, .. } => (BAREPMC_PERIOD_TOO_LONG, max.into()),
            Error::NoSuchCpu { cpu } => (BAREPMC_NO_SUCH_CPU, cpu.into()),
            Error::NoSuchTask { id } => (BAREPMC_NO_SUCH_TASK, id),
            Error::NoTaskHooks => (BAREPMC_NO_TASK_HOOKS, 0),
            Error::EventCount => (BAREPMC_EVENT_COUNT, 0),
            Error::TimeNotAlone => (BAREPMC_TIME_NOT_ALONE, 0),
            Error::Busy => (BAREPMC_BUSY, 0),
            Error::NotRunning => (BAREPMC_NOT_RUNNING, 0),
            Error::NotInitialised => (BAREPMC_NOT_INITIALISED, 0),
            Error::AlreadyInitialised => (BAREPMC_ALREADY_INITIALISED, 0),
            Error::TooLittleMemory { needed } => (BAREPMC_TOO_LITTLE_MEMORY, needed.into()),
            Error::TimedOut => (BAREPMC_TIMED_OUT, 0),
            Error::Unsupported { .. } => (BAREPMC_UNSUPPORTED, 0),
            Error::NoHost => (BAREPMC_NO_HOST, 0),
            Error::NoSuchProbe => (BAREPMC_NO_SUCH_PROBE, 0),
            Error::TaskNotSelected => (BAREPMC_TASK_NOT_SELECTED, 0),
            Error::TooManyTaskIds => (BAREPMC_TOO_MANY_TASK_IDS, 0),
            Error::ClockTooSlow => (BAREPMC_CLOCK_TOO_SLOW, 0),
            Error::NoDetail { .. } => (BAREPMC_NO_DETAIL, 0),
            _ => (BAREPMC_REFUSED, 0),
        }
    }

    fn event(&self) -> Option<i32> {
        match *self {
            Self::Driver(error) => error.event().map(i32::from),
            Self::Spec { event, .. } => Some(event as i32),
            _ => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver(error) => error.fmt(f),
            Self::Argument(why) | Self::NoLine(why) => f.write_str(why),
            Self::SelfTest { failed } => write!(
                f,
                "{failed} parts of the self-test failed; its report on the line says why"
            ),
            Self::Spec {
                problem,
                byte,
                explain,
                ..
            } => explain(problem, *byte, f),
        }
    }
}

/// The unwritten part of a message, short of its terminator.
struct Room<'a>(core::slice::IterMut<'a, c_char>);

impl Write for Room<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (byte, slot) in text.bytes().zip(&mut self.0) {
            *slot = byte as c_char;
        }
        Ok(())
    }
}

/// Turns a result into a status, and fills in `error` on failure.
///
/// # Safety
///
/// `error` is null or writable.
pub unsafe fn report(
    result: Result<(), impl Into<Failure>>,
    error: *mut barepmc_error,
) -> barepmc_status {
    match result {
        Ok(()) => barepmc_status::BAREPMC_OK,
        // SAFETY: the caller's promise.
        Err(failure) => unsafe { describe(&failure.into(), error) },
    }
}

#[cold]
unsafe fn describe(failure: &Failure, error: *mut barepmc_error) -> barepmc_status {
    let (status, value) = failure.status_and_value();
    if !error.is_null() {
        let mut filled = barepmc_error {
            status,
            event: failure.event().unwrap_or(-1),
            value,
            message: [0; _],
        };
        let [room @ .., _terminator] = &mut filled.message;
        let _ = write!(Room(room.iter_mut()), "{failure}");
        // SAFETY: the promise of `report`'s caller.
        unsafe { error.write(filled) }
    }
    status
}
