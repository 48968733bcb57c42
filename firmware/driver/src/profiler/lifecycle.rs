//! Setting the profiler up, adding CPUs to it, and taking it down.

use core::{
    mem::MaybeUninit,
    ptr::{null_mut, slice_from_raw_parts_mut},
    sync::atomic::Ordering::{Relaxed, SeqCst},
};

use barepmc_wire::{Error, MAX_CPUS};

use super::handle::{Controller, Profiler, Root};
use crate::{
    buffer::{Ring, entry::MAX_WORDS},
    hw::{Clock, Hardware},
    kernel::Kernel,
    percpu::{Cpu, Identity, Sampler, Shared},
    pmu::PmuInfo,
    remote::Remote,
    session::{CPU_TIMEOUT_MS, Session},
    setup::Setup,
    stream::Drain,
    support::{Arena, Lock, Word, power_of_two_within},
    tasks::Registry,
};

/// The smallest ring: room for a few of the deepest samples.
const MIN_RING_WORDS: usize = 1024;

impl Setup {
    /// The least memory that [`Profiler::init`] accepts. Whatever is lent beyond it goes half to
    /// the CPUs' rings, and half to the tables of stacks and of samples that wait for the line.
    pub const fn minimum_bytes(&self) -> usize {
        Arena::bytes_for::<Cpu>(self.cpus)
            + self.cpus * Arena::bytes_for::<Word>(MIN_RING_WORDS + MAX_WORDS)
            + Arena::bytes_for::<Root>(1)
            + Arena::bytes_for::<Controller>(1)
            + Session::bytes_for(self.cpus)
            + Registry::bytes_for(self.tasks, self.images)
            + Drain::MIN_BYTES
            + self.detail.is_some() as usize * Sampler::bytes_for(self.cpus)
    }
}

impl<K: Kernel, H: Hardware> Profiler<K, H> {
    /// Takes the lent memory. Each CPU then calls [`Profiler::add_cpu`].
    ///
    /// # Safety
    ///
    /// - The profiler is used only in ring 0, and only on CPUs that [`Kernel::cpu`] tells apart:
    ///   with `()` for a kernel, that is one CPU.
    /// - The memory and any [`Setup::stacks`] are mapped in every address space.
    /// - Any [`Setup::local_apic`] is the right address, and each CPU's NMI handler then calls
    ///   [`Profiler::handle_nmi`] from the time that CPU is added.
    /// - Only NMI handlers call [`Profiler::handle_nmi`], with the registers that the NMI interrupted.
    /// - Without [`Setup::tsc_hz`], nothing else uses the PIT's speaker channel during this call.
    pub unsafe fn init(
        &self,
        memory: &'static mut [MaybeUninit<u8>],
        setup: Setup,
    ) -> Result<(), Error> {
        if self.system().is_some() {
            return Err(Error::AlreadyInitialised);
        } else if !(1..=MAX_CPUS).contains(&setup.cpus) {
            let cpu = setup.cpus.saturating_sub(1) as u16;
            return Err(Error::NoSuchCpu { cpu });
        }
        let needed = setup.minimum_bytes().try_into().unwrap_or(u32::MAX);
        let too_little = Error::TooLittleMemory { needed };
        let spare = (memory.len().checked_sub(setup.minimum_bytes())).ok_or(too_little)?;
        // SAFETY: the caller is in ring 0, and lends the PIT's channel.
        let clock = unsafe { Clock::find(&self.hardware, setup.tsc_hz) }?;
        let root = (self.lay_out(memory, spare, setup, clock)).ok_or(too_little)?;
        let stored = self.root.compare_exchange(null_mut(), root, SeqCst, SeqCst);
        stored.map(drop).or(Err(Error::AlreadyInitialised))
    }

    /// `spare` is the memory beyond the least.
    fn lay_out(
        &self,
        memory: &'static mut [MaybeUninit<u8>],
        spare: usize,
        setup: Setup,
        clock: Clock,
    ) -> Option<&'static mut Root> {
        let (start, length) = (memory.as_mut_ptr(), memory.len());
        // SAFETY: this replaces `memory`. It comes from `start`, so that `shut_down` can use that again.
        let arena = &mut Arena(unsafe { &mut *slice_from_raw_parts_mut(start, length) });
        // Rounded down to a power of two, two thirds come to about a half.
        let spare_words = (spare / 3 * 2).checked_div(setup.cpus * size_of::<Word>())?;
        let ring_words = power_of_two_within(MIN_RING_WORDS + spare_words);
        let cpus = arena.slice(setup.cpus, |_| Cpu::default())?;
        for (index, cpu) in (0..).zip(cpus.iter_mut()) {
            cpu.index = index;
            cpu.ring = Ring::new(arena.slice(ring_words + MAX_WORDS, |_| Word::default())?)?;
        }
        let (root, controller) = (arena.place::<Root>()?, arena.place::<Controller>()?);
        let (extension, read_detail) = match setup.detail_parts() {
            Some(parts) => (Some((parts.lay_out)(arena, &setup)?), Some(&parts.reader)),
            None => (None, None),
        };
        let spare = arena.remaining().saturating_sub(setup.minimum_bytes());
        let shared = Shared {
            cpus,
            registry: Registry::new(arena, setup.tasks, setup.images, spare)?,
            clock,
            setup,
            extension,
            line_doublings: 0.into(),
            awaits_host: false.into(),
        };
        let controller = controller.write(Controller {
            session: Session::new(arena, setup.cpus)?,
            drain: Drain::new(arena, setup.armor, read_detail, self.hardware.ticks())?,
            remote: Remote::default(),
            is_line_reserved: false,
        });
        Some(root.write(Root {
            shared,
            controller: Lock::new(controller),
            memory: (start.into(), length),
        }))
    }

    /// Adds the current CPU, once its local APIC is in its final mode and its NMI handler is in
    /// place. It joins any running measurement. Having no PMU is no error: see the result's `scheme`.
    pub fn add_cpu(&self) -> Result<PmuInfo, Error> {
        let (system, root) = self.open()?;
        let added = system.on_this_cpu(|cpu| {
            if cpu.identity.is_completed() {
                return Err(Error::AlreadyInitialised);
            }
            // SAFETY: interrupts are off, and the caller of `init` vouches for the ring and the address.
            let identity = unsafe { Identity::of_this_cpu(system.hardware, &system.setup) };
            system.add_to_extension(cpu, &identity);
            Ok(cpu.identity.call_once(|| identity).info)
        });
        let cpu = self.kernel.cpu().min(MAX_CPUS) as u16;
        let info = added.unwrap_or(Err(Error::NoSuchCpu { cpu }))?;
        // If another CPU holds the lock, the next pump starts this one.
        (root.controller).try_with(&system, |it| it.session.advance(&system));
        Ok(info)
    }

    /// Whether any CPU that was added has performance counters.
    pub fn has_pmu(&self) -> bool {
        (self.system()).is_some_and(|system| system.identities().any(|it| it.info.scheme.is_ok()))
    }

    /// Stops any measurement, drops what has not been sent, and gives the lent memory back.
    /// [`Profiler::init`] may then be called again, as by a kernel that has moved itself, which adds
    /// its CPUs, tasks and images anew. If a CPU does not stop, the profiler stays set up.
    ///
    /// A last NMI of the timer or of a counter may still come, and is then [`Nmi::NotMine`](crate::Nmi).
    ///
    /// # Safety
    ///
    /// No other call of this profiler is under way or begins meanwhile, on any CPU, but for
    /// [`Profiler::handle_nmi`] with the NMIs that the driver itself raises.
    pub unsafe fn shut_down(&self) -> Result<&'static mut [MaybeUninit<u8>], Error> {
        let (system, root) = self.open()?;
        // If it fails, either nothing was running or the wait below fails too.
        _ = self.stop();
        // The CPUs' clocks may differ, so only the current one's times the wait.
        let stopped = self.hardware.ticks();
        let is_overdue = |cpu: &Cpu| {
            (system.clock).has_passed(cpu.late_nmi_ms(), stopped, self.hardware.ticks())
        };
        // A CPU that has just stopped is still within its NMI, and so within the memory.
        let is_at_rest = |cpu: &Cpu| {
            cpu.mailbox
                .is_at_rest(|| cpu.expects_nmi() && !is_overdue(cpu))
        };
        // Each is asked twice, since a last tick of the timer may be passed on to one that was at rest.
        let twice = || system.cpus.iter().chain(system.cpus);
        self.control(CPU_TIMEOUT_MS, &mut |_, _| Ok(twice().all(is_at_rest)))?;
        let memory = slice_from_raw_parts_mut(root.memory.0.load(Relaxed), root.memory.1);
        self.root.store(null_mut(), SeqCst);
        // SAFETY: every way into the memory has just been closed, and the caller keeps others out.
        Ok(unsafe { &mut *memory })
    }
}
