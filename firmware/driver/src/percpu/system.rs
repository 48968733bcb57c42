//! All CPUs, together with the kernel and the hardware that they run on, and the current one among them.

use core::sync::atomic::{AtomicBool, AtomicU8};

use super::{cpu::Cpu, extension::Extension, identity::Identity};
use crate::{
    hw::{Clock, Hardware, InterruptsOff},
    kernel::Kernel,
    setup::Setup,
    stack::StackReader,
    support::CurrentCpu,
    tasks::Registry,
};

/// What every CPU may use without the controller's lock.
pub(crate) struct Shared {
    pub(crate) cpus: &'static [Cpu],
    pub(crate) registry: Registry,
    pub(crate) clock: Clock,
    pub(crate) setup: Setup,
    /// Present if the kernel has called [`Setup::detail`].
    pub(crate) extension: Option<&'static dyn Extension>,
    /// How many doublings of the adaptive periods the line needs. The stream sets it.
    pub(crate) line_doublings: AtomicU8,
    /// Whether the kernel holds its work back until a host has started a measurement.
    pub(crate) awaits_host: AtomicBool,
}

impl Shared {
    /// What each CPU that has been added found out about itself.
    pub(crate) fn identities(&self) -> impl Iterator<Item = &'static Identity> {
        self.cpus.iter().filter_map(|cpu| cpu.identity.get())
    }
}

/// A profiler that has been set up. One exists only after [`Profiler::init`](crate::Profiler::init), so
/// its holder may rely on what the caller of that promised: above all, that it runs in ring 0.
pub(crate) struct System<'a, K, H> {
    pub(crate) kernel: &'a K,
    pub(crate) hardware: &'a H,
    pub(crate) shared: &'a Shared,
}

impl<K, H> core::ops::Deref for System<'_, K, H> {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        self.shared
    }
}

impl<K: Kernel, H: Hardware> System<'_, K, H> {
    #[inline]
    pub(crate) fn this_cpu(&self) -> Option<&'static Cpu> {
        self.cpus.get(self.kernel.cpu())
    }

    /// Runs `work` with interrupts off, so that the CPU that it is given stays the current one.
    #[inline]
    pub(crate) fn on_this_cpu<R>(&self, work: impl FnOnce(&'static Cpu) -> R) -> Option<R> {
        self.without_interrupts(|cpu| self.cpus.get(cpu).map(work))
    }
}

impl<K: Kernel, H: Hardware> CurrentCpu for System<'_, K, H> {
    #[inline]
    fn without_interrupts<R>(&self, work: impl FnOnce(usize) -> R) -> R {
        // SAFETY: a `System` is used only in ring 0.
        let _off = unsafe { InterruptsOff::new(self.hardware) };
        work(self.kernel.cpu())
    }
}

/// The current CPU. One exists only in an NMI or with interrupts off, so it stays the current one, and
/// its holder may use that CPU's registers.
pub(crate) struct ThisCpu<'a, K, H> {
    pub(super) system: System<'a, K, H>,
    pub(crate) cpu: &'a Cpu,
}

impl<'a, K, H> core::ops::Deref for ThisCpu<'a, K, H> {
    type Target = System<'a, K, H>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.system
    }
}

impl<K, H> ThisCpu<'_, K, H> {
    /// A copy on which to make a rare call. A reference to the original would have every NMI store that
    /// in memory.
    #[inline(always)]
    pub(super) fn aside(&self) -> Self {
        Self {
            system: System { ..self.system },
            cpu: self.cpu,
        }
    }

    #[inline]
    pub(super) fn stack_reader(&self) -> StackReader<'_, K> {
        StackReader {
            kernel: self.kernel,
            kernel_stacks: &self.setup.stacks,
        }
    }
}
