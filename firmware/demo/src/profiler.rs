//! The kernel's side of barepmc.

use core::mem::MaybeUninit;
use core::ops::Range;

pub use barepmc::Setup;
use barepmc::{
    HeapBlocks, Image, IoApicTimer, Kernel, Privilege, Probe, Profiler, Registers, Task,
};
use spin::Once;

use crate::console::Serial;
use crate::topology::Route;
use crate::{apic, cpus, current_cpu, memory, options, task};

/// The kernel's profiler.
pub static PROFILER: Profiler<DemoKernel> = Profiler::new(DemoKernel);

static HEAP_BLOCKS: HeapBlocks = HeapBlocks::new();

/// Answers the driver's questions.
pub struct DemoKernel;

// SAFETY: each method only reads registers and atomics. Stacks are always mapped and never freed.
unsafe impl Kernel for DemoKernel {
    #[inline]
    fn cpu(&self) -> usize {
        current_cpu()
    }

    #[inline]
    fn stack(&self, address: usize, _: Privilege) -> Option<Range<usize>> {
        memory::stack_holding(address)
    }

    #[inline]
    fn user_registers(&self) -> Option<Registers> {
        task::with_user_frame(|frame| Registers {
            frame_pointer: frame.bp,
            instruction_pointer: frame.ip,
            code_segment: frame.cs,
            flags: frame.flags,
            stack_pointer: frame.sp,
        })
    }
}

// The kernel has no NMI source of its own. The driver counts any NMI that is not its own.
barepmc::nmi_entry!(pub(crate) nmi_entry, |registers| {
    let _ = PROFILER.handle_nmi(registers);
});

fn build_id() -> &'static [u8] {
    unsafe extern "C" {
        static build_id_note: u8;
        static build_id_note_end: u8;
    }
    let (start, end) = (&raw const build_id_note, &raw const build_id_note_end);
    // SAFETY: the linker script puts these two symbols around the read-only note.
    unsafe { core::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// Lets samples hold their instruction, their data with the name of its heap block, and branches.
pub fn with_detail(setup: Setup) -> Setup {
    // SAFETY: only ring 0 allocates or pumps, and the memory is always mapped.
    let has_table = unsafe { HEAP_BLOCKS.init(memory::allocate(memory::PAGE_SIZE)) };
    assert!(has_table, "the heap's blocks already have a table");
    setup.heap_blocks(&HEAP_BLOCKS)
}

/// As [`memory::allocate`], for a block that has this name in a profile of data.
pub fn allocate_named(name: &'static str, size: usize) -> &'static mut [MaybeUninit<u8>] {
    let block = memory::allocate(size);
    HEAP_BLOCKS.allocated(block.as_ptr().addr(), size, name);
    block
}

pub(crate) fn init(pit: Option<Route>) {
    unsafe extern "Rust" {
        safe fn kernel_setup(setup: Setup) -> Setup;
    }
    static TIMER: Once<IoApicTimer> = Once::new();
    let mut setup = kernel_setup(Setup::new())
        .cpus(cpus::cpu_count())
        .tasks(4 * task::MAX_TASKS)
        .local_apic(apic::page().unwrap_or(0))
        .build_id(build_id());
    if let Some(Route { io_apic, pin }) = pit {
        // SAFETY: the I/O APIC is mapped, and the kernel uses neither it nor the PIT's channel 0.
        setup = setup.nmi_timer(TIMER.call_once(|| unsafe { IoApicTimer::pit(io_apic, pin) }));
    }
    if options().text {
        setup = setup.text_safe();
    }
    // An emulated CPU that is pumping may be held up for long, while the others' rings fill.
    let spare = (cpus::cpu_count() * (4 << 20)).min(memory::available() / 2);
    let memory = allocate_named("profiler", setup.minimum_bytes() + spare);
    // SAFETY: only ring 0 calls the profiler, the APIC's address comes from the CPU, and the IDT
    // already leads to `nmi_entry`.
    unsafe { PROFILER.init(memory, setup) }
        .unwrap_or_else(|error| panic!("cannot set the profiler up: {error}"));
}

pub(crate) fn add_cpu() {
    PROFILER
        .add_cpu()
        .unwrap_or_else(|error| panic!("cannot add this CPU to the profiler: {error}"));
}

/// Returns once a measurement runs: the kernel's own if the command line says `auto`, or else the
/// one that a host asks for.
pub fn begin() {
    // So that the driver's own critical sections are not among those that `interrupts` counts.
    crate::disable_interrupts();
    if options().auto {
        PROFILER
            .start(&[Probe::profile()])
            .unwrap_or_else(|error| panic!("cannot start a profile: {error}"));
    } else {
        // An error means that a host went away while its measurement was starting.
        while PROFILER.wait_for_host(&mut Serial, u32::MAX).is_err() {}
    }
    crate::enable_interrupts();
}

/// Sends what the line has room for, and takes the host's requests.
pub fn pump() {
    PROFILER.pump(&mut Serial);
}

/// Ends the measurement, if there is one, and sends the rest of it.
pub fn finish() {
    // A line that takes nothing would not take a message about it either.
    let _ = PROFILER.finish(&mut Serial);
}

/// Only for the panic handler of the first CPU to panic.
pub(crate) fn finish_after_panic() {
    // SAFETY: the panicking code does not resume. Only CPU 0 calls `begin` and `finish`, and the
    // other CPUs are asleep then.
    let _ = unsafe { PROFILER.finish_after_panic(&mut Serial) };
}

pub(crate) fn program_loaded(
    task: Task,
    file_name: &str,
    addresses: Range<usize>,
    build_id: &[u8],
) {
    PROFILER.image_loaded(
        &Image::new(file_name, addresses)
            .in_task(task)
            .build_id(build_id),
    );
}
