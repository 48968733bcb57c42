//! Links only if the NMI path cannot panic: the panic handler calls a function that does not exist,
//! and the linker drops the handler only if nothing can reach it. This program is never run.
#![no_std]
#![no_main]

use core::{hint::black_box, ops::Range, panic::PanicInfo};

use barepmc::{
    CpuNumbers, DirectMap, IoApicTimer, Kernel, NmiTimer, Privilege, Profiler, Registers, Setup,
};

/// Could answer anything, for all that the optimiser knows.
struct AnyKernel;

// SAFETY: nothing here is run.
unsafe impl Kernel for AnyKernel {
    fn cpu(&self) -> usize {
        match cfg!(feature = "can-panic") {
            true => [0, 1][black_box(0)],
            false => black_box(0),
        }
    }

    fn stack(&self, _: usize, _: Privilege) -> Option<Range<usize>> {
        black_box(None)
    }

    fn read_word(&self, _: usize, _: Privilege) -> Option<usize> {
        black_box(None)
    }

    fn user_registers(&self) -> Option<Registers> {
        black_box(None)
    }
}

static PROFILER: Profiler<AnyKernel> = Profiler::new(AnyKernel);
// SAFETY: nothing here is run.
static TIMER: IoApicTimer = unsafe { IoApicTimer::rtc(0, 0) };

barepmc::nmi_entry!(nmi, |registers| {
    // Hidden, or the optimiser could see that the profiler is never set up.
    let profiler = black_box(&PROFILER);
    black_box(profiler.handle_nmi(registers));
    // The driver reaches this one through a vtable, which the linker cannot follow.
    black_box(black_box(&TIMER).acknowledge());
    // A kernel may answer the driver's questions with these.
    static NUMBERS: CpuNumbers<8> = CpuNumbers::new();
    black_box(black_box(&NUMBERS).current_below(black_box(0)));
    // SAFETY: nothing here is run.
    black_box(black_box(unsafe { DirectMap::new(0, 0) }).read_user_word(black_box(0)));
    // These two hold NMIs' work back while they run, and then do it.
    profiler.timer_tick(registers);
    profiler.task_switched(black_box(barepmc::Task::NONE));
});

#[unsafe(no_mangle)]
extern "C" fn _start() {
    black_box(nmi as unsafe extern "C" fn());
    // The NMI reaches PEBS, IBS and the last branch records through a vtable, which this brings in.
    let _ = black_box(Setup::new().detail());
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn the_nmi_path_can_panic() -> !;
    }
    the_nmi_path_can_panic()
}
