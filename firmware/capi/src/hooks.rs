//! Tasks, images and regions.

use core::ffi::{c_char, c_void};

use barepmc::{Image, RegionStart, Task};

use crate::{
    abi,
    error::{barepmc_error, barepmc_status, report},
    kernel::profiler,
};

/// The driver's name for a task, for the kernel to keep with it.
pub type barepmc_task = u32;

/// No task: the idle loop, or the kernel before its scheduler runs.
#[allow(dead_code, reason = "only C uses it")]
pub const BAREPMC_NO_TASK: barepmc_task = 0;

/// Reports a new task, before it first runs. `id` is the kernel's own number for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_task_spawned(
    id: u64,
    name: *const c_char,
    parent: barepmc_task,
) -> barepmc_task {
    // SAFETY: the header's contract.
    let name = unsafe { abi::text(name) };
    (profiler().task_spawned(id, name, Task::from_raw(parent))).to_raw()
}

/// Reports that this CPU now runs `next`. Call it where the scheduler cannot be preempted, and before
/// another CPU can pick up the task that is leaving.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_task_switched(next: barepmc_task) {
    profiler().task_switched(Task::from_raw(next));
}

/// Reports a task's new name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_task_renamed(task: barepmc_task, name: *const c_char) {
    // SAFETY: the header's contract.
    profiler().task_renamed(Task::from_raw(task), unsafe { abi::text(name) });
}

/// Reports that a task has ended.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_task_exited(task: barepmc_task) {
    profiler().task_exited(Task::from_raw(task));
}

/// An ELF file that the kernel has loaded.
#[repr(C)]
pub struct barepmc_image {
    /// The name or path by which the host finds the file.
    pub name: *const c_char,
    /// The page that holds the start of its lowest segment.
    pub start: usize,
    /// The end of its highest segment.
    pub end: usize,
    /// The task in whose address space it is, with that task's children. By default, every task's.
    pub task: usize,
    /// Its GNU build id, bare or as the whole note, or NULL.
    pub build_id: *const c_void,
    /// The size of that.
    pub build_id_size: usize,
}

/// Call `barepmc_image_loaded`, which passes the size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_image_loaded_sized(
    image: *const barepmc_image,
    size: usize,
    error: *mut barepmc_error,
) -> barepmc_status {
    // SAFETY: the header's contract, and zero suits every field.
    unsafe {
        let loaded = abi::read_sized(image, size).map(|image| {
            profiler().image_loaded(
                &Image::new(abi::text(image.name), image.start..image.end)
                    .in_task(Task::from_raw(image.task as u32))
                    .build_id(abi::array(image.build_id.cast(), image.build_id_size)),
            );
        });
        report(loaded, error)
    }
}

/// Frees the room of the image that begins at `start`. A task's images are freed when it exits.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_image_unloaded(task: barepmc_task, start: usize) {
    profiler().image_unloaded(Task::from_raw(task), start);
}

/// A region that has begun. Regions may nest.
#[repr(C)]
pub struct barepmc_region {
    /// Private.
    storage: [u64; 32],
}

struct OpenRegion<'a> {
    name: &'a str,
    start: RegionStart,
}

/// Begins a region. `name` must last until its end, and with NULL the region is not logged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_region_begin(region: *mut barepmc_region, name: *const c_char) {
    let region = abi::stored::<OpenRegion<'_>, _>(region);
    // SAFETY: the header's contract.
    unsafe {
        // Measuring the name comes first, so that it is not counted.
        (&raw mut (*region).name).write(abi::text(name));
        (&raw mut (*region).start).write(Default::default());
        profiler().begin_region(&mut (*region).start);
    }
}

/// Ends a region, and logs what the running measurement counted in it, less the cost of measuring.
/// A few dozen instructions of these two calls remain in it; `barepmc_counters` are exact.
/// Also writes the counts of the first `count` probes, which may be 0. Bit i of the result says
/// whether probe i has a count: not if events took turns or the region moved to another CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_region_end(
    region: *mut barepmc_region,
    counts: *mut u64,
    count: usize,
) -> u32 {
    // SAFETY: the header's contract, by which the region has begun.
    let region = unsafe { &*abi::stored::<OpenRegion<'_>, _>(region) };
    let found = profiler().end_region(&region.start, region.name);
    let mut known = 0;
    for event in 0..count {
        let value = found.get(event);
        // SAFETY: the header's contract.
        unsafe { counts.add(event).write(value.unwrap_or(0)) }
        known |= value.map_or(0, |_| 1 << event);
    }
    known
}
