//! What a C kernel tells the driver once, and what that is in the driver's terms.

use core::{ffi::c_void, mem, ops::Range};

use barepmc::{DirectMap, IoApicTimer, Setup};

use crate::{abi, error::Failure, registers::barepmc_registers};

/// For `barepmc_setup.flags`: never reads from the line, whose input stays the kernel's.
pub const BAREPMC_TRANSMIT_ONLY: u32 = 0x1;
/// For `barepmc_setup.flags`: sends printable ASCII only.
pub const BAREPMC_TEXT_SAFE: u32 = 0x2;
/// For `barepmc_setup.flags`: with no PMU, samples with NMIs from the PIT's channel 0, which the
/// kernel must not use. Needs `io_apic`.
pub const BAREPMC_PIT_TIMER: u32 = 0x4;
/// For `barepmc_setup.flags`: the same with the RTC. The kernel must leave IRQ 8 and the CMOS ports
/// alone while time is sampled.
pub const BAREPMC_RTC_TIMER: u32 = 0x8;
/// For `barepmc_setup.flags`: `timer_pin` is the timer's pin on the I/O APIC. Otherwise that is 2
/// for the PIT and 8 for the RTC.
pub const BAREPMC_TIMER_PIN: u32 = 0x10;
/// For `barepmc_setup.flags`: ring 0 may run code that it cannot read, because it is execute-only,
/// paged on demand, or in a segment with a base of its own. Otherwise the NMI copies a few bytes
/// around some interrupted instructions, by which the host checks its ELF files.
pub const BAREPMC_UNREADABLE_CODE: u32 = 0x20;
/// For `barepmc_setup.flags`: for a kernel with small stacks. The calls that set up, start, pump, stop
/// and finish run on stacks of the driver's own, which take 16 KiB of `memory` for each CPU. Interrupts
/// stay as they are, so the kernel's handlers and callbacks may run there too. They have 3 KiB, and must
/// not find their thread or CPU from the stack pointer.
pub const BAREPMC_OWN_STACKS: u32 = 0x80;

/// What the kernel tells the driver once. Zero is every field's default, and only `memory` is needed.
/// The line is either `port` or `send`. The functions from `cpu` to `after_nmi` are called in NMIs,
/// and must not lock, fault, touch FPU or SSE state, or call the driver.
#[repr(C)]
pub struct barepmc_setup {
    /// Memory that is the driver's from now on, mapped in every address space.
    pub memory: *mut c_void,
    /// 256 KiB suits one CPU. Add 128 KiB for each further one.
    pub memory_size: usize,
    /// Where the local APIC's page is mapped, uncached. Sampling needs it. In x2APIC mode, any
    /// value but 0 will do.
    pub local_apic: usize,
    /// Memory that holds ring 0 stacks, and that can all be read at any time without a fault.
    pub stacks: *const c_void,
    /// Its size.
    pub stacks_size: usize,
    /// The I/O port of a 16550, or `BAREPMC_DEBUGCON`.
    pub port: u32,
    /// The rate to set the 16550 to. With 0, the kernel has set it up.
    pub baud: u32,
    /// Any of the flags for the setup.
    pub flags: u32,
    /// See `BAREPMC_TIMER_PIN`.
    pub timer_pin: u32,
    /// Where the I/O APIC's page is mapped, uncached. Only the timers need it.
    pub io_apic: usize,
    /// How often a second each CPU calls `barepmc_timer_tick`.
    pub tick_rate: usize,
    /// How many CPUs `cpu` numbers. The default is 1.
    pub cpus: usize,
    /// How many tasks can live at once, if the kernel reports them.
    pub tasks: usize,
    /// How many modules and programs can be loaded at once. The default is 16.
    pub images: usize,
    /// The rate of the time-stamp counter, in Hz. By default it is taken from CPUID, or measured in 10 ms
    /// against the PIT's speaker channel.
    pub tsc_hz: u64,
    /// The kernel's GNU build id, bare or as the whole note. It must stay in place.
    pub build_id: *const c_void,
    /// Its size.
    pub build_id_size: usize,
    /// Sends as many bytes as the device takes now, unchanged, and returns how many. It must not wait.
    pub send: Option<unsafe extern "C" fn(bytes: *const u8, count: usize) -> usize>,
    /// Returns a byte from the host, or -1 if none has arrived.
    pub receive: Option<unsafe extern "C" fn() -> i32>,
    /// Says whether all that `send` took has left the device.
    pub is_idle: Option<unsafe extern "C" fn() -> bool>,
    /// Returns the calling CPU's index, below `cpus`.
    pub cpu: Option<unsafe extern "C" fn() -> usize>,
    /// If `address` is on a stack outside `stacks` that can all be read now, writes that stack's
    /// bounds and returns true.
    pub find_stack: Option<
        unsafe extern "C" fn(
            address: usize,
            user: bool,
            start: *mut usize,
            end: *mut usize,
        ) -> bool,
    >,
    /// Reads an aligned word of any other stack. `address` may be anything, and must be refused
    /// unless it is plain memory of that privilege.
    pub read_word:
        Option<unsafe extern "C" fn(address: usize, user: bool, word: *mut usize) -> bool>,
    /// If the current task entered the kernel from ring 3, writes the registers that it had and
    /// returns true.
    pub user_registers: Option<unsafe extern "C" fn(registers: *mut barepmc_registers) -> bool>,
    /// Called by the entry stubs after each NMI. NMIs merge, so poll other sources even if `handled`.
    pub after_nmi: Option<unsafe extern "C" fn(registers: *const barepmc_registers, handled: bool)>,
    /// The virtual address of physical address 0, if the kernel maps physical memory in one piece, in
    /// every address space. The driver then reads user stacks by walking the page tables.
    pub direct_map: usize,
    /// How many bytes are mapped there, or 0 for none. Each page table and each cached user page among
    /// them must be plain memory. `read_word` is still asked for whatever the walk refuses.
    pub direct_map_size: usize,
    /// Private. `barepmc_use_detail` or `barepmc_use_heap_blocks` sets it.
    pub detail: *const c_void,
}

/// Changes the driver's setup, in a way that only some kernels are to link.
pub(crate) type Amend = fn(&mut Setup);

/// Lets samples hold the instruction that caused their event, its data and the last branches, where the
/// CPU has PEBS, IBS or last branch records. Call it before `barepmc_init`. It takes about 3 KiB of
/// `memory` for each CPU, which the CPU itself then writes to, in any ring. Only a kernel that calls this
/// links the code.
#[cfg(feature = "optional-members")]
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_use_detail(setup: &mut barepmc_setup) {
    // This goes into an archive member of its own, so it must not touch a mutable static.
    let amend: Amend = |setup| *setup = setup.detail();
    if setup.detail.is_null() {
        setup.detail = amend as *const c_void;
    }
}

impl barepmc_setup {
    pub fn stacks(&self) -> Range<usize> {
        let start = self.stacks.expose_provenance();
        start..start.saturating_add(self.stacks_size)
    }

    pub fn check_flags(&self) -> Result<(), Failure> {
        let timers = BAREPMC_PIT_TIMER | BAREPMC_RTC_TIMER | BAREPMC_TIMER_PIN;
        abi::check_flags(
            self.flags & !BAREPMC_OWN_STACKS,
            BAREPMC_TRANSMIT_ONLY | BAREPMC_TEXT_SAFE | BAREPMC_UNREADABLE_CODE | timers,
        )
    }

    /// # Safety
    ///
    /// The setup keeps the header's contract.
    pub unsafe fn for_driver(&self) -> Setup {
        let mut setup = Setup::new()
            .cpus(self.cpus.max(1))
            .tasks(self.tasks)
            .tick_rate(self.tick_rate.try_into().unwrap_or(u32::MAX))
            // SAFETY: the header's contract.
            .build_id(unsafe { abi::array(self.build_id.cast(), self.build_id_size) });
        // Otherwise the driver has to ask for each stack, so that its own are told from the kernel's.
        if self.flags & BAREPMC_OWN_STACKS == 0 {
            setup = setup.stacks(self.stacks());
        }
        if self.local_apic != 0 {
            setup = setup.local_apic(self.local_apic);
        }
        if self.images != 0 {
            setup = setup.images(self.images);
        }
        if self.tsc_hz != 0 {
            setup = setup.tsc_hz(self.tsc_hz);
        }
        if self.flags & BAREPMC_UNREADABLE_CODE != 0 {
            setup = setup.unreadable_code();
        }
        if self.flags & BAREPMC_TEXT_SAFE != 0 {
            setup = setup.text_safe();
        }
        // SAFETY: the field is null, or else this library stored an `Amend`.
        if let Some(amend) = unsafe { mem::transmute::<*const c_void, Option<Amend>>(self.detail) }
        {
            amend(&mut setup);
        }
        setup
    }

    /// # Safety
    ///
    /// The setup keeps the header's contract.
    pub unsafe fn direct_map(&self) -> Option<DirectMap> {
        // SAFETY: the header's contract.
        (self.direct_map_size != 0)
            .then(|| unsafe { DirectMap::new(self.direct_map, self.direct_map_size) })
    }

    /// # Safety
    ///
    /// The setup keeps the header's contract.
    pub unsafe fn timer(&self) -> Result<Option<IoApicTimer>, Failure> {
        let (make, usual_pin): (unsafe fn(usize, u8) -> IoApicTimer, u32) =
            match self.flags & (BAREPMC_PIT_TIMER | BAREPMC_RTC_TIMER) {
                0 => return Ok(None),
                BAREPMC_PIT_TIMER => (IoApicTimer::pit, 2),
                BAREPMC_RTC_TIMER => (IoApicTimer::rtc, 8),
                _ => return Err(Failure::Argument("both timers are chosen; choose one")),
            };
        let pin = match self.flags & BAREPMC_TIMER_PIN {
            0 => usual_pin,
            _ => self.timer_pin,
        };
        // An I/O APIC's eight-bit register index reaches no further.
        if self.io_apic == 0 || pin >= 120 {
            return Err(Failure::Argument(
                "the timer needs the address in `io_apic`, and a pin below 120",
            ));
        }
        // SAFETY: the header's contract.
        Ok(Some(unsafe { make(self.io_apic, pin as u8) }))
    }
}
