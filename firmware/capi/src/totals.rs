//! Reading a measurement's counts.

use barepmc::{Scope, Task};

use crate::{
    error::{barepmc_error, barepmc_status, report},
    hooks::barepmc_task,
    kernel::PROFILER,
};

/// A count.
#[repr(C)]
pub struct barepmc_total {
    /// The events.
    pub count: u64,
    /// Whether the event shared its counter, so that `count` is scaled up from a part of the time.
    pub estimated: bool,
    /// Zero, for later versions.
    pub reserved: [u64; 2],
}

unsafe fn read(
    event: usize,
    scope: Scope,
    total: *mut barepmc_total,
    error: *mut barepmc_error,
) -> barepmc_status {
    let result = PROFILER.read(event, scope);
    let found = result.unwrap_or_default();
    // SAFETY: the header's contract.
    unsafe {
        total.write(barepmc_total {
            count: found.count,
            estimated: found.estimated,
            reserved: [0; _],
        });
        report(result.map(drop), error)
    }
}

/// Reads the probe at position `event` of the running or the last measurement, summed over all CPUs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_read(
    event: usize,
    total: *mut barepmc_total,
    error: *mut barepmc_error,
) -> barepmc_status {
    // SAFETY: the header's contract.
    unsafe { read(event, Scope::System, total, error) }
}

/// The same for one CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_read_cpu(
    event: usize,
    cpu: usize,
    total: *mut barepmc_total,
    error: *mut barepmc_error,
) -> barepmc_status {
    // SAFETY: the header's contract.
    unsafe { read(event, Scope::Cpu(cpu), total, error) }
}

/// The same for a selected task, of a per-task probe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_read_task(
    event: usize,
    task: barepmc_task,
    total: *mut barepmc_total,
    error: *mut barepmc_error,
) -> barepmc_status {
    // SAFETY: the header's contract.
    unsafe { read(event, Scope::Task(Task::from_raw(task)), total, error) }
}
