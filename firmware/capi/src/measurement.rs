//! Measurements that the kernel sets up itself.

use core::{
    ffi::c_char,
    mem, ptr,
    sync::atomic::{
        AtomicBool, AtomicPtr,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use barepmc::{Error, Event, Measurement, Overflow, Probe};
use barepmc_wire::{TaskName, fitted};

use crate::{
    abi,
    error::{Failure, barepmc_error, barepmc_status, report},
    event::{BAREPMC_MAX_EVENTS, barepmc_event},
    hooks::barepmc_task,
    kernel::{PROFILER, own_stacks},
    registers::barepmc_registers,
};

/// For `barepmc_probe.flags`: counts the event and takes no samples.
pub const BAREPMC_COUNT: u32 = 0x100;
/// For `barepmc_probe.flags`: samples without call chains.
pub const BAREPMC_FLAT: u32 = 0x200;
/// For `barepmc_probe.flags`: measures in ring 0 only.
pub const BAREPMC_KERNEL_ONLY: u32 = 0x400;
/// For `barepmc_probe.flags`: measures in rings 1 to 3 only.
pub const BAREPMC_USER_ONLY: u32 = 0x800;
/// For `barepmc_probe.flags`: also counts for each selected task, and samples only in those.
pub const BAREPMC_PER_TASK: u32 = 0x1000;
/// For `barepmc_probe.flags`: samples the last event of each period, and not a random one. A loop that
/// keeps step with the period then gives a wrong profile.
pub const BAREPMC_EXACT_PERIOD: u32 = 0x2000;
/// For `barepmc_probe.flags`: copies the top of the stack for the host to unwind, for code without
/// frame pointers. `depth` is then the bytes to copy, up to 4,096. The default is 1,024.
pub const BAREPMC_COPY_STACK: u32 = 0x4000;
/// For `barepmc_probe.flags`: each sample names the instruction that caused its event, or the one that
/// ran next, as with perf's `:p`. This and the next three need `barepmc_use_detail`, and sampling at
/// random points. Where the CPU cannot give the detail, the start is refused with the reason.
pub const BAREPMC_PRECISE: u32 = 0x10_0000;
/// For `barepmc_probe.flags`: each sample names that instruction and no other, as with perf's `:pp`.
pub const BAREPMC_EXACT: u32 = 0x20_0000;
/// For `barepmc_probe.flags`: as `BAREPMC_EXACT`, and with the data's address, source and latency.
pub const BAREPMC_DATA: u32 = 0x40_0000;
/// For `barepmc_probe.flags`: each sample holds the last 4 to 32 branches that were taken.
pub const BAREPMC_LAST_BRANCHES: u32 = 0x80_0000;
/// For `barepmc_options.flags`: also selects the tasks that a selected task spawns.
pub const BAREPMC_DESCENDANTS: u32 = 0x1_0000;
/// For `barepmc_options.flags`: logs the counts of each turn of a selected task.
pub const BAREPMC_LOG_SWITCHES: u32 = 0x2_0000;

/// An overflow, as a probe's `call` sees it. Later versions may add fields at its end.
#[repr(C)]
pub struct barepmc_overflow {
    /// The periods since the last call: 1, unless the NMI was late or throttled.
    pub periods: u64,
    /// The probe's position.
    pub event: usize,
    /// The CPU.
    pub cpu: usize,
    /// The interrupted state, or NULL if the overflow fell within one of the driver's hooks.
    pub registers: *const barepmc_registers,
    /// The task that was running.
    pub task: barepmc_task,
}

/// One event, and what to do with it. All zeros give the best profile that the CPU can, with call chains.
#[repr(C)]
pub struct barepmc_probe {
    /// The event.
    pub event: barepmc_event,
    /// Events between samples or calls. By default the driver chooses, and stretches it to fit the line.
    pub period: u64,
    /// Any of the flags for probes.
    pub flags: u32,
    /// The most callers to keep with a sample, up to 128. The default is 64.
    pub depth: u32,
    /// Called once in each period, instead of sampling. It runs in the NMI, and must not lock, fault,
    /// touch FPU or SSE state, or call the driver.
    pub call: Option<unsafe extern "C" fn(overflow: *const barepmc_overflow)>,
    /// The CPUs to measure on. By default, all.
    pub cpus: *const usize,
    /// How many those are.
    pub cpu_count: usize,
}

/// The rest of a measurement. Per-task probes select all tasks unless some are named here.
/// Naming or logging tasks is refused unless some probe has `BAREPMC_PER_TASK`.
#[repr(C)]
pub struct barepmc_options {
    /// Selects every task with this name, now or later.
    pub task_name: *const c_char,
    /// Selects the tasks with these ids. They must be live, unless the kernel has yet to report one.
    pub task_ids: *const u64,
    /// How many those are, up to 16.
    pub task_id_count: usize,
    /// Any of the flags for options.
    pub flags: u32,
    /// Sends the counts at this interval, and not only at the end.
    pub read_every_ms: u32,
}

type Callback = unsafe extern "C" fn(*const barepmc_overflow);

static STARTING: AtomicBool = AtomicBool::new(false);
static CALLBACKS: [AtomicPtr<()>; BAREPMC_MAX_EVENTS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];

fn call_back(overflow: &Overflow) {
    let Some(slot) = CALLBACKS.get(overflow.event) else {
        return;
    };
    let registers = overflow.registers.as_ref().map(barepmc_registers::from);
    let overflow = barepmc_overflow {
        periods: overflow.periods,
        event: overflow.event,
        cpu: overflow.cpu,
        registers: registers.as_ref().map_or(ptr::null(), ptr::from_ref),
        task: overflow.task.to_raw(),
    };
    // SAFETY: a slot is null or holds a probe's `call`, which keeps the header's contract.
    unsafe {
        if let Some(call) = mem::transmute::<*mut (), Option<Callback>>(slot.load(Relaxed)) {
            call(&overflow);
        }
    }
}

impl barepmc_probe {
    unsafe fn for_driver<'a>(&self, position: usize) -> Result<Probe<'a>, Failure> {
        let rings = BAREPMC_KERNEL_ONLY | BAREPMC_USER_ONLY;
        let known = BAREPMC_COUNT | BAREPMC_FLAT | BAREPMC_PER_TASK | BAREPMC_EXACT_PERIOD | rings;
        let detail = BAREPMC_PRECISE | BAREPMC_EXACT | BAREPMC_DATA | BAREPMC_LAST_BRANCHES;
        abi::check_flags(self.flags, known | BAREPMC_COPY_STACK | detail)?;
        let has = |flag| self.flags & flag == flag;
        let deepest = if has(BAREPMC_COPY_STACK) { 4096 } else { 128 };
        if has(rings) || has(BAREPMC_COUNT) && self.call.is_some() || self.depth > deepest {
            return Err(Failure::Argument(
                "a probe takes at most one ring flag, either BAREPMC_COUNT or `call`, and a depth up to 128, or 4096 bytes to copy",
            ));
        }
        let default = if PROFILER.has_pmu() || has(BAREPMC_COUNT) {
            Event::CYCLES
        } else {
            Event::TIME
        };
        // SAFETY: the header's contract. The driver copies the name before `start` returns.
        let mut event = unsafe { self.event.resolve(position, default) }?;
        if has(BAREPMC_KERNEL_ONLY) {
            event = event.kernel_only();
        } else if has(BAREPMC_USER_ONLY) {
            event = event.user_only();
        }
        if self.period != 0 {
            event = event.period(self.period);
        }
        let probe = match self.depth {
            _ if has(BAREPMC_COUNT) => Probe::count(event),
            // SAFETY: the header asks of `call` what this does.
            _ if self.call.is_some() => unsafe { Probe::call(event, call_back) },
            _ if has(BAREPMC_FLAT) => Probe::sample(event).depth(0),
            0 if has(BAREPMC_COPY_STACK) => Probe::sample(event).copy_stack(1024),
            bytes if has(BAREPMC_COPY_STACK) => Probe::sample(event).copy_stack(bytes as usize),
            0 => Probe::sample(event),
            depth => Probe::sample(event).depth(depth as u8),
        };
        // SAFETY: the header's contract.
        let mut probe = probe.on_cpus(unsafe { abi::array(self.cpus, self.cpu_count) });
        if has(BAREPMC_EXACT_PERIOD) {
            probe = probe.exact_period();
        }
        if has(BAREPMC_DATA) {
            probe = probe.data();
        } else if has(BAREPMC_EXACT) {
            probe = probe.exact();
        } else if has(BAREPMC_PRECISE) {
            probe = probe.precise();
        }
        if has(BAREPMC_LAST_BRANCHES) {
            probe = probe.branches();
        }
        Ok(if has(BAREPMC_PER_TASK) {
            probe.per_task()
        } else {
            probe
        })
    }
}

/// Call `barepmc_start`, which passes the sizes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_start_sized(
    probes: *const barepmc_probe,
    count: usize,
    probe_size: usize,
    options: *const barepmc_options,
    options_size: usize,
    error: *mut barepmc_error,
) -> barepmc_status {
    // SAFETY: the header's contract, and zero suits every field.
    unsafe {
        // A second call must not replace the callbacks of this one.
        if STARTING.swap(true, Acquire) {
            return report(Err(Error::Busy), error);
        }
        let started = abi::read_sized(options, options_size)
            .and_then(|options| own_stacks().run(|| start(probes, count, probe_size, &options)));
        STARTING.store(false, Release);
        report(started, error)
    }
}

unsafe fn start(
    given: *const barepmc_probe,
    count: usize,
    probe_size: usize,
    options: &barepmc_options,
) -> Result<(), Failure> {
    abi::check_flags(options.flags, BAREPMC_DESCENDANTS | BAREPMC_LOG_SWITCHES)?;
    // Checked early, since the running measurement's callbacks must not be replaced.
    if PROFILER.is_measuring() {
        return Err(Error::Busy.into());
    }
    let (count, probe_size) = if given.is_null() {
        (1, 0)
    } else {
        (count, probe_size)
    };
    let mut probes = heapless::Vec::<_, BAREPMC_MAX_EVENTS>::new();
    for position in 0..count {
        let slot = CALLBACKS.get(position).ok_or(Error::EventCount)?;
        // SAFETY: the header's contract, and zero suits every field.
        unsafe {
            let probe = abi::read_sized(given.byte_add(position * probe_size), probe_size)?;
            let call = probe.call.map_or(ptr::null_mut(), |call| call as *mut ());
            slot.store(call, Relaxed);
            (probes.push(probe.for_driver(position)?)).map_err(|_| Error::EventCount)?;
        }
    }
    let mut measurement = Measurement::new(&probes)
        // SAFETY: the header's contract.
        .task_ids(unsafe { abi::array(options.task_ids, options.task_id_count) })
        .read_every_ms(options.read_every_ms);
    // SAFETY: the header's contract.
    let task_name: TaskName = fitted(unsafe { abi::bytes(options.task_name) });
    if !options.task_name.is_null() {
        measurement = measurement.task_name(&task_name);
    }
    if options.flags & BAREPMC_DESCENDANTS != 0 {
        measurement = measurement.descendants();
    }
    if options.flags & BAREPMC_LOG_SWITCHES != 0 {
        measurement = measurement.log_switches();
    }
    Ok(PROFILER.start_measurement(&measurement)?)
}

/// Whether a measurement is running on any CPU, or about to.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_is_measuring() -> bool {
    PROFILER.is_measuring()
}

/// Stops the measurement on every CPU. Its counts are then final, and later pumps send the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_stop(error: *mut barepmc_error) -> barepmc_status {
    // SAFETY: the header's contract.
    unsafe { report(own_stacks().run(|| PROFILER.stop()), error) }
}
