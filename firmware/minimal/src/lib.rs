//! Ways to use a part of the driver. `scripts/test minimal` looks at what each program in `bin/` links.
//! None of them is run.
#![no_std]

use core::{hint::black_box, panic::PanicInfo};

use barepmc::{
    Counters, Event, HeapBlocks, Image, Line, Native, PmuFamily, Probe, Profiler, Setup, Task,
    TransmitOnly, Uart16550,
};

static PROFILER: Profiler<()> = Profiler::new(());

barepmc::nmi_entry!(nmi, |registers| _ =
    black_box(PROFILER.handle_nmi(registers)));

// SAFETY: nothing here is run.
const SERIAL: Uart16550 = unsafe { Uart16550::at(Uart16550::COM1) };

/// Counts and samples on these families of PMUs, and takes requests.
pub fn measure(families: &'static [PmuFamily]) {
    measure_through(families, SERIAL, |setup| setup);
}

/// The same without requests.
pub fn measure_and_transmit(families: &'static [PmuFamily]) {
    measure_through(families, TransmitOnly(SERIAL), |setup| setup);
}

/// The same as [`measure`], with PEBS, IBS and the last branch records.
pub fn measure_in_detail(families: &'static [PmuFamily]) {
    measure_through(families, SERIAL, Setup::detail);
}

/// The same as [`measure_in_detail`], with a block of the heap.
pub fn measure_with_heap(families: &'static [PmuFamily]) {
    static BLOCKS: HeapBlocks = HeapBlocks::new();
    // SAFETY: nothing here is run.
    unsafe { BLOCKS.init(black_box(&mut [])) };
    BLOCKS.allocated(0, 1, "block");
    BLOCKS.freed(0);
    measure_through(families, SERIAL, |setup| setup.heap_blocks(&BLOCKS));
}

/// Reports a task, an image and a region.
pub fn call_hooks() {
    PROFILER.task_spawned(1, "task", Task::NONE);
    PROFILER.image_loaded(&Image::new("image", 0..1));
    PROFILER.region("region", || ());
}

fn measure_through(
    families: &'static [PmuFamily],
    mut line: impl Line,
    amend: impl Fn(Setup) -> Setup,
) {
    black_box(nmi as unsafe extern "C" fn());
    let event = black_box(Event::CYCLES);
    // SAFETY: nothing here is run.
    unsafe {
        let _ = black_box(Counters::<1>::open_among(Native, families, &[event]));
        let setup = Setup::for_pmu_families(families).local_apic(0xFEE0_0000);
        let _ = PROFILER.init(black_box(&mut []), amend(setup));
        let _ = PROFILER.add_cpu();
        let _ = PROFILER.start(&[Probe::sample(event)]);
        PROFILER.pump(&mut line);
        let _ = PROFILER.finish(&mut line);
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
