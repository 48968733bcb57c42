//! What a kernel tells the driver once, at start-up.

use core::{any::Any, ops::Range};

use barepmc_wire::{MAX_CPUS, armor::Armor};

use crate::{hw::NmiTimer, pmu::PmuFamily};

/// The most tasks or images: few enough that the sum of their sizes fits 32 bits.
const MAX_ENTRIES: usize = 1 << 20;

/// As `usize::min`, which is not `const`.
pub(crate) const fn at_most(count: usize, limit: usize) -> usize {
    if count < limit { count } else { limit }
}

/// The settings for [`Profiler::init`](crate::Profiler::init). By default: one CPU, no tasks, and
/// counting only.
#[derive(Clone, Copy)]
#[must_use]
pub struct Setup {
    pub(crate) cpus: usize,
    pub(crate) tasks: usize,
    pub(crate) images: usize,
    pub(crate) stacks: (usize, usize),
    pub(crate) local_apic: Option<usize>,
    pub(crate) nmi_timer: Option<&'static dyn NmiTimer>,
    pub(crate) tick_rate: u32,
    pub(crate) tsc_hz: Option<u64>,
    pub(crate) build_id: &'static [u8],
    pub(crate) reads_code: bool,
    pub(crate) armor: Armor,
    pub(crate) pmu_families: &'static [PmuFamily],
    /// The code that [`Setup::detail`] brings in, whose type only the layers above can name.
    pub(crate) detail: Option<&'static (dyn Any + Sync)>,
}

impl Default for Setup {
    fn default() -> Self {
        Self::new()
    }
}

impl Setup {
    /// The defaults.
    pub const fn new() -> Self {
        Self::for_pmu_families(PmuFamily::ALL)
    }

    /// The defaults, for a kernel that runs only on these families of PMUs and is to link no others.
    /// Any other CPU is taken to have no PMU, for the reason [`NoPmu::OtherFamily`](crate::NoPmu).
    pub const fn for_pmu_families(pmu_families: &'static [PmuFamily]) -> Self {
        Self {
            pmu_families,
            cpus: 1,
            tasks: 0,
            images: 16,
            stacks: (0, 0),
            local_apic: None,
            nmi_timer: None,
            tick_rate: 0,
            tsc_hz: None,
            build_id: &[],
            reads_code: true,
            armor: Armor::Binary,
            detail: None,
        }
    }

    /// How many CPUs [`Kernel::cpu`](crate::Kernel::cpu) numbers, up to 4,096.
    pub const fn cpus(mut self, cpus: usize) -> Self {
        self.cpus = at_most(cpus, MAX_CPUS + 1);
        self
    }

    /// How many tasks can live at once, for a kernel that calls the task hooks.
    pub const fn tasks(mut self, tasks: usize) -> Self {
        self.tasks = at_most(tasks, MAX_ENTRIES);
        self
    }

    /// How many modules and programs can be loaded at once. The default is 16.
    pub const fn images(mut self, images: usize) -> Self {
        self.images = at_most(images, MAX_ENTRIES);
        self
    }

    /// One range of plain memory that holds the kernel's stacks, and is mapped throughout in every
    /// address space. Call chains in ring 0 may be read from it, without asking
    /// [`Kernel::stack`](crate::Kernel::stack).
    pub const fn stacks(mut self, addresses: Range<usize>) -> Self {
        self.stacks = (addresses.start, addresses.end);
        self
    }

    /// Lets the driver raise NMIs, both for sampling and to reach other CPUs. `address` is where
    /// the local APIC's page is mapped, uncached and in every address space. It is not used on a
    /// CPU in x2APIC mode.
    pub const fn local_apic(mut self, address: usize) -> Self {
        self.local_apic = Some(address);
        self
    }

    /// A timer for time profiles, such as an [`IoApicTimer`](crate::IoApicTimer). It runs only while
    /// time is being sampled.
    pub const fn nmi_timer(mut self, timer: &'static dyn NmiTimer) -> Self {
        self.nmi_timer = Some(timer);
        self
    }

    /// Says that the kernel calls [`Profiler::timer_tick`](crate::Profiler::timer_tick) this often
    /// on each CPU. Time profiles use it where there is no NMI timer.
    pub const fn tick_rate(mut self, per_second: u32) -> Self {
        self.tick_rate = per_second;
        self
    }

    /// The rate of the time-stamp counter, 10 MHz or more. Without it, `init` asks CPUID, or else
    /// spends 10 ms measuring it against the PIT's speaker channel.
    pub const fn tsc_hz(mut self, rate: u64) -> Self {
        self.tsc_hz = Some(rate);
        self
    }

    /// The kernel's GNU build id, bare or as the whole note. With it the host refuses any other
    /// build's symbols; without it, those of a build whose layout or sampled code differs.
    pub const fn build_id(mut self, build_id: &'static [u8]) -> Self {
        self.build_id = build_id;
        self
    }

    /// Says that ring 0 may run code which it cannot read: code that is execute-only, paged on
    /// demand, or in a segment whose base is not that of the data. Otherwise the NMI copies a few
    /// bytes around some interrupted instructions, by which the host checks its ELF files.
    pub const fn unreadable_code(mut self) -> Self {
        self.reads_code = false;
        self
    }

    /// Sends printable ASCII only, until a host asks in the other form.
    pub const fn text_safe(mut self) -> Self {
        self.armor = Armor::Text;
        self
    }
}
