//! A small kernel for x86_64 and i686 with barepmc built in.
//!
//! It boots from Multiboot or Multiboot2, starts every CPU, and calls the function named in
//! [`entry!`] on CPU 0, with interrupts enabled and the profiler ready.

#![no_std]

pub mod apic;
mod arch;
pub mod check;
mod clock;
pub mod console;
mod loader;
pub mod memory;
mod multiboot;
mod options;
pub mod profiler;
pub mod scheduler;
pub mod smp;
mod topology;
mod trap;
pub mod workloads;

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use spin::Once;

pub use arch::descriptors::current_cpu;
pub use arch::{disable_interrupts, enable_interrupts};
pub use options::Options;

use arch::descriptors;
use multiboot::BootInfo;
use options::BadWord;
use topology::Topology;

/// Names the kernel's main function, a `fn(&Options) -> Verdict`.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[unsafe(no_mangle)]
        fn kernel_main(options: &$crate::Options) -> $crate::Verdict {
            $main(options)
        }
    };
}

/// The port of QEMU's `isa-debug-exit` device.
const EXIT_PORT: u16 = 0xF4;

/// How a run ended. QEMU exits with twice this value, plus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Exit status 33.
    Pass = 0x10,
    /// Exit status 35.
    Fail = 0x11,
}

static BOOT: Once<BootInfo> = Once::new();
static OPTIONS: Once<Options> = Once::new();

/// What the command line asks for.
pub fn options() -> &'static Options {
    OPTIONS.get().unwrap_or(&Options::DEFAULT)
}

/// The first file that the boot loader loaded beside the kernel.
fn module() -> Option<&'static [u8]> {
    let module = BOOT.get()?.module.clone()?;
    // SAFETY: the loader put the file there, and the allocator leaves it alone.
    Some(unsafe { core::slice::from_raw_parts(module.start as *const u8, module.len()) })
}

/// Ends QEMU, if it has the exit device. Returns otherwise.
pub fn report(verdict: Verdict) {
    console::flush();
    // SAFETY: a PC has nothing else at this port.
    unsafe { x86::io::outb(EXIT_PORT, verdict as u8) };
}

/// Ends QEMU, or else stops this CPU.
pub fn exit(verdict: Verdict) -> ! {
    report(verdict);
    arch::halt()
}

extern "C" fn first_cpu(magic: u32, information: u32) -> ! {
    descriptors::init(profiler::nmi_entry as *const () as usize);
    descriptors::load();
    // SAFETY: the entry code passes the loader's registers on.
    let boot = BOOT.call_once(|| unsafe { BootInfo::read(magic, information as usize) });
    let (options, bad_word) = Options::parse(&boot.command_line, boot.starts_with_path);
    console::init(OPTIONS.call_once(|| options));
    if let Some(BadWord(word, expected)) = bad_word {
        println!("demo: cannot use `{word}` on the command line: expected {expected}");
        exit(Verdict::Fail);
    }
    memory::init(boot);
    // SAFETY: the stack is new. Unlike the boot stack, it is one that the profiler may walk.
    unsafe { arch::call_on_stack(memory::allocate_stacks(1), start_kernel) }
}

extern "C" fn start_kernel() -> ! {
    unsafe extern "Rust" {
        safe fn kernel_main(options: &Options) -> Verdict;
    }
    start_machine(BOOT.wait());
    let verdict = kernel_main(options());
    profiler::finish();
    exit(verdict)
}

#[inline(never)]
fn start_machine(boot: &BootInfo) {
    descriptors::load_task_state(0);
    let topology = Topology::discover(boot);
    // In xAPIC mode, 255 is the address of all CPUs.
    apic::init(options().x2apic || topology.apic_ids.iter().any(|&id| id >= 255));
    smp::init(if apic::is_present() {
        &topology.apic_ids
    } else {
        &[]
    });
    profiler::init(topology.pit);
    profiler::add_cpu();
    smp::start_other_cpus(boot);
    enable_interrupts();
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    disable_interrupts();
    if PANICKED.swap(true, SeqCst) {
        arch::halt();
    }
    console::seize();
    println!("demo: CPU {} {info}", current_cpu());
    profiler::finish_after_panic();
    exit(Verdict::Fail)
}
