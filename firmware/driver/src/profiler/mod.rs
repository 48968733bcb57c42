//! The profiler: setting it up, its NMI handler and its pump.

pub(crate) mod anchors;
mod hooks;
mod region;
mod session;

use core::{mem::MaybeUninit, sync::atomic::AtomicU8};

use barepmc_wire::{Error, MAX_CPUS};

pub use self::{
    region::{RegionCounts, RegionStart},
    session::{Scope, Total},
};
use crate::{
    Hardware, Kernel, Line, Native, PmuInfo, Registers, Setup,
    apic::LocalApic,
    clock::{self, Clock},
    control::{Control, Phase},
    cpu::{
        Cpu, Identity, Rearm, Run, Word,
        entry::{MAX_WORDS, Ring},
    },
    drain::Drain,
    hardware::InterruptsOff,
    memory::{Arena, power_of_two_within},
    registry::Registry,
};

/// The smallest ring: room for a few of the deepest samples.
const MIN_RING_WORDS: usize = 1024;

/// Whose an NMI was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nmi {
    /// The driver's. NMIs merge, so a kernel with other sources still polls them.
    Mine,
    /// Someone else's.
    NotMine,
}

/// Sampling and counting on all CPUs, for the kernel itself or for a host. A kernel has one, in a
/// `static`. Until [`Profiler::init`], its hooks do nothing.
pub struct Profiler<K, H = Native> {
    kernel: K,
    hardware: H,
    shared: spin::Once<Shared>,
    engine: spin::Mutex<Option<&'static mut Engine>>,
}

/// What every CPU may use without the engine's lock.
pub(crate) struct Shared {
    pub(crate) cpus: &'static [Cpu],
    pub(crate) registry: Registry,
    pub(crate) clock: Clock,
    pub(crate) setup: Setup,
    /// The least stretch of adaptive periods, which the drain sets.
    pub(crate) line_stretch: AtomicU8,
}

struct Engine {
    control: Control,
    drain: Drain,
}

/// A profiler that has been set up, and is therefore in ring 0.
pub(crate) struct Env<'a, K, H> {
    pub(crate) kernel: &'a K,
    pub(crate) hardware: &'a H,
    pub(crate) shared: &'a Shared,
}

impl<K: Kernel, H: Hardware> Env<'_, K, H> {
    #[inline]
    fn this_cpu(&self) -> Option<&'static Cpu> {
        self.shared.cpus.get(self.kernel.cpu())
    }

    /// Runs `work` with interrupts off, so that the CPU that it is given stays the current one.
    #[inline]
    pub(crate) fn on_this_cpu<R>(&self, work: impl FnOnce(&'static Cpu) -> R) -> Option<R> {
        // SAFETY: the caller of `init` keeps the profiler in ring 0.
        let _off = unsafe { InterruptsOff::new(self.hardware) };
        self.this_cpu().map(work)
    }

    /// Runs `work` on the current CPU's run, with its counters frozen.
    #[inline]
    fn with_run(&self, mut work: impl FnMut(&Cpu, Option<&mut Run>)) {
        // SAFETY: this is the current CPU, in ring 0, with interrupts off.
        self.on_this_cpu(|cpu| unsafe { cpu.enter(self, &mut |run| work(cpu, run)) });
    }

    /// Carries out the current CPU's orders.
    #[inline(never)]
    pub(crate) fn poll(&self) {
        if self.this_cpu().is_some_and(Cpu::has_orders) {
            self.with_run(|_, _| {});
        }
    }
}

impl<K: Kernel> Profiler<K> {
    /// A profiler that has not been set up.
    pub const fn new(kernel: K) -> Self {
        Self::with_hardware(kernel, Native)
    }
}

impl Setup {
    /// The least memory that [`Profiler::init`] accepts. Whatever is lent beyond it goes half to
    /// the CPUs' rings, and half to the tables of stacks and of samples that wait for the line.
    pub const fn minimum_bytes(&self) -> usize {
        self.table_bytes()
            + self.cpus * Arena::bytes_for::<Word>(MIN_RING_WORDS + MAX_WORDS)
            + Drain::MIN_BYTES
    }

    const fn table_bytes(&self) -> usize {
        Arena::bytes_for::<Cpu>(self.cpus)
            + Arena::bytes_for::<Engine>(1)
            + Control::bytes_for(self.cpus)
            + Registry::bytes_for(self)
    }
}

impl<K: Kernel, H: Hardware> Profiler<K, H> {
    /// As [`Profiler::new`], through other [`Hardware`].
    pub const fn with_hardware(kernel: K, hardware: H) -> Self {
        Self {
            kernel,
            hardware,
            shared: spin::Once::new(),
            engine: spin::Mutex::new(None),
        }
    }

    #[inline]
    fn env(&self) -> Option<Env<'_, K, H>> {
        Some(Env {
            kernel: &self.kernel,
            hardware: &self.hardware,
            shared: self.shared.get()?,
        })
    }

    /// Takes the lent memory. Each CPU then calls [`Profiler::add_cpu`].
    ///
    /// # Safety
    ///
    /// The profiler is used only in ring 0, and the memory is mapped in every address space. If the
    /// setup names a local APIC, the address is right, and each CPU's NMI handler calls
    /// [`Profiler::handle_nmi`] from the time that CPU is added. Nothing else calls it. Any
    /// [`Setup::stacks`] can be read without a fault.
    pub unsafe fn init(
        &self,
        memory: &'static mut [MaybeUninit<u8>],
        setup: Setup,
    ) -> Result<(), Error> {
        let mut engine = self
            .engine
            .try_lock()
            .filter(|engine| engine.is_none())
            .ok_or(Error::AlreadyInitialised)?;
        if !(1..=MAX_CPUS).contains(&setup.cpus) {
            return Err(Error::NoSuchCpu {
                cpu: setup.cpus.saturating_sub(1).min(MAX_CPUS) as u16,
            });
        }
        let too_little = Error::TooLittleMemory {
            needed: setup.minimum_bytes().min(u32::MAX as usize) as u32,
        };
        let spare = memory
            .len()
            .checked_sub(setup.minimum_bytes())
            .ok_or(too_little)?;
        // SAFETY: the caller is in ring 0, and `Setup::ticks_per_second` tells of the PIT's use.
        let clock = Clock::new(
            setup
                .ticks_per_second
                .unwrap_or_else(|| unsafe { clock::find_rate(&self.hardware) }),
        );
        let (shared, new_engine) = self
            .lay_out(Arena::new(memory), spare, setup, clock)
            .ok_or(too_little)?;
        self.shared.call_once(|| shared);
        *engine = Some(new_engine);
        Ok(())
    }

    fn lay_out(
        &self,
        mut arena: Arena,
        spare: usize,
        setup: Setup,
        clock: Clock,
    ) -> Option<(Shared, &'static mut Engine)> {
        // Rounded down to a power of two, two thirds come to about a half.
        let ring_words = power_of_two_within(
            MIN_RING_WORDS + (spare / 3 * 2).checked_div(setup.cpus * size_of::<Word>())?,
        );
        let mut indices = 0..;
        let cpus = arena.slice(setup.cpus, |arena| {
            Some(Cpu::new(
                indices.next()?,
                Ring::new(arena.slice(ring_words + MAX_WORDS, |_| Some(Word::new(0)))?)?,
            ))
        })?;
        let registry = Registry::new(&mut arena, &setup)?;
        let engine = arena.slice(1, |arena| {
            Some(Engine {
                control: Control::new(arena, setup.cpus)?,
                drain: Drain::new(arena, &setup, self.hardware.ticks())?,
            })
        })?;
        Some((
            Shared {
                cpus,
                registry,
                clock,
                setup,
                line_stretch: AtomicU8::new(0),
            },
            engine.first_mut()?,
        ))
    }

    /// Adds the current CPU, once its local APIC is in its final mode and its NMI handler is in
    /// place. It joins any running measurement. Having no PMU is no error: see the result's `scheme`.
    pub fn add_cpu(&self) -> Result<PmuInfo, Error> {
        let env = self.env().ok_or(Error::NotInitialised)?;
        let hardware = env.hardware;
        let added = env.on_this_cpu(|cpu| {
            if cpu.identity.is_completed() {
                return Err(Error::AlreadyInitialised);
            }
            // SAFETY: interrupts are off, and the caller of `init` vouches for the ring and the address.
            let (info, apic) = unsafe {
                (
                    PmuInfo::detect(hardware),
                    env.shared
                        .setup
                        .local_apic
                        .and_then(|page| LocalApic::open(hardware, page)),
                )
            };
            cpu.identity.call_once(|| Identity {
                info,
                apic,
                apic_id: apic.map_or(0, |apic| apic.id(hardware)),
                rearm: match apic
                    .filter(|apic| info.scheme.is_ok() && apic.has_counter_entry(hardware))
                {
                    Some(apic) if info.rearms_late() => Rearm::AfterThaw(apic),
                    Some(apic) => Rearm::BeforeThaw(apic),
                    None => Rearm::Never,
                },
            });
            Ok(info)
        });
        let info = added.unwrap_or(Err(Error::NoSuchCpu {
            cpu: self.kernel.cpu().min(MAX_CPUS) as u16,
        }))?;
        // If another CPU has the engine, the next pump enrols this one.
        if let Some(Some(engine)) = self.engine.try_lock().as_deref_mut() {
            engine.control.advance(&env);
        }
        Ok(info)
    }

    /// Handles an NMI, and says whose it was. It takes no lock, never waits, and cannot panic or fault.
    #[inline(always)]
    pub fn handle_nmi(&self, registers: &Registers) -> Nmi {
        let Some(env) = self.env() else {
            return Nmi::NotMine;
        };
        // SAFETY: this is the current CPU, and nothing moves an NMI handler to another.
        env.this_cpu().map_or(Nmi::NotMine, |cpu| unsafe {
            cpu.handle_nmi(&env, registers)
        })
    }

    /// Takes the host's requests and sends what the line has room for, without waiting. Returns
    /// whether there is more to send now.
    ///
    /// Call it from any CPU, in the idle loop or the timer interrupt but not in an NMI. A 16550 at
    /// 115200 baud needs a call every millisecond to stay busy; fewer calls only merge more samples.
    pub fn pump(&self, line: &mut impl Line) -> bool {
        self.pump_line(line)
    }

    fn pump_line(&self, line: &mut dyn Line) -> bool {
        let Some(env) = self.env() else { return false };
        let mut engine = self.engine.try_lock();
        let Some(Some(Engine { control, drain })) = engine.as_deref_mut() else {
            env.poll();
            return false;
        };
        let more = drain.pump(&env, control, line, false);
        if control.phase == Phase::Accepted {
            control.launch(&env);
            control.advance(&env);
        }
        more
    }

    /// Carries out what a measurement needs of the current CPU. Only a kernel that has several CPUs
    /// and gave no local APIC needs this: each CPU calls it now and then, since none can be interrupted.
    pub fn poll(&self) {
        if let Some(env) = self.env() {
            env.poll();
        }
    }
}
