//! A position-independent kernel on the `bootloader` crate. The marked lines are all that barepmc adds.
#![no_std]
#![no_main]

mod machine;

use bootloader_api::{BootInfo, BootloaderConfig};
use machine::{power_off, print_line};
use x86_64::structures::idt::InterruptDescriptorTable;

const CONFIG: BootloaderConfig = {
    let mut config = BootloaderConfig::new_default();
    // begin sampling
    config.mappings.physical_memory = Some(bootloader_api::config::Mapping::Dynamic);
    // end sampling
    config.mappings.dynamic_range_start = Some(0xFFFF_8000_0000_0000);
    config
};
bootloader_api::entry_point!(kernel_main, config = &CONFIG);

// begin sampling
use barepmc::{IoApicTimer, Memory, Profiler, Setup, Uart16550};

static PROFILER: Profiler<()> = Profiler::new(());
// SAFETY: the boot loader has set COM1 up.
const SERIAL: Uart16550 = unsafe { Uart16550::at(Uart16550::COM1) };
barepmc::nmi_entry!(nmi_entry, |registers| _ = PROFILER.handle_nmi(registers));

fn start_profiler(boot: &BootInfo) -> Result<(), barepmc::Error> {
    static MEMORY: Memory<{ 256 * 1024 }> = Memory::new();
    static TIMER: spin::Once<IoApicTimer> = spin::Once::new();
    let physical = boot.physical_memory_offset.into_option().unwrap() as usize;
    let stack = boot.kernel_stack_bottom as usize;
    let setup = Setup::new().stacks(stack..stack + boot.kernel_stack_len as usize);
    // SAFETY: the I/O APIC is mapped, and this kernel does not use the PIT.
    let timer = TIMER.call_once(|| unsafe { IoApicTimer::pit(physical + 0xFEC0_0000, 2) });
    let setup = setup.local_apic(physical + 0xFEE0_0000).nmi_timer(timer);
    // SAFETY: this is ring 0, the APIC and the stack are mapped, and the IDT leads to `nmi_entry`.
    unsafe { PROFILER.init(MEMORY.take(), setup) }?;
    PROFILER.add_cpu()?;
    PROFILER.wait_for_host(&mut { SERIAL }, 10_000)
}
// end sampling

fn load_idt() {
    static IDT: spin::Once<InterruptDescriptorTable> = spin::Once::new();
    let mut idt = InterruptDescriptorTable::new();
    // begin sampling
    let entry = x86_64::VirtAddr::from_ptr(nmi_entry as *const ());
    // SAFETY: the stub is made for this gate.
    unsafe { idt.non_maskable_interrupt.set_handler_addr(entry) };
    // end sampling
    IDT.call_once(|| idt).load();
}

/// Retires twice `$turns` instructions.
macro_rules! spin {
    ($turns:expr) => {
        // SAFETY: it only counts a register down.
        unsafe { core::arch::asm!("2: dec {0:e}", "jnz 2b", inout(reg) $turns => _) }
    };
}

#[inline(never)]
fn three_quarters() {
    spin!(300_000);
}

#[inline(never)]
fn one_quarter() {
    spin!(100_000);
}

#[inline(never)]
fn work() {
    for _ in 0..100 {
        three_quarters();
        one_quarter();
        // begin sampling
        PROFILER.pump(&mut { SERIAL });
        // end sampling
    }
}

fn kernel_main(boot: &'static mut BootInfo) -> ! {
    load_idt();
    // begin counting
    // SAFETY: this is ring 0, and there is one CPU.
    if let Ok(mut counters) = unsafe { barepmc::Counters::open([barepmc::Event::INSTRUCTIONS]) } {
        let ((), [instructions]) = counters.measure(one_quarter);
        print_line(format_args!("instructions: {instructions}"));
    }
    // end counting

    // begin sampling
    start_profiler(boot).unwrap_or_else(|error| print_line(format_args!("{error}")));
    // end sampling
    work();
    // begin sampling
    let _ = PROFILER.finish(&mut { SERIAL });
    // end sampling
    power_off(0x10)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    print_line(format_args!("{info}"));
    // begin sampling
    // SAFETY: the code that panicked does not resume, and there is one CPU.
    let _ = unsafe { PROFILER.finish_after_panic(&mut { SERIAL }) };
    // end sampling
    power_off(0x11)
}
