//! All CPUs' further sources of samples, as the rest of the driver calls on them.

use core::{
    cell::UnsafeCell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use barepmc_wire::{DEFAULT_PERIOD, Detail, Error, EventConfig};

use super::{
    check::{self, Demands},
    machine::AnyMachine,
    overflows,
    record::Recorder,
    sources::Sources,
};
use crate::{
    hw::{Cpuid, Hardware},
    percpu::{
        cpu::Cpu,
        extension::{Extension, Machine, Step},
        identity::Identity,
        state::CpuState,
    },
    pmu::{
        self, Encoding, PmuInfo,
        detail::{DebugStore, Facilities},
        suits_core,
    },
    stack::StackReader,
    support::Arena,
};

#[derive(Default)]
struct PerCpu {
    store: DebugStore,
    /// Written once, before the CPU has its identity. A `Once` could panic.
    facilities: UnsafeCell<Option<Facilities>>,
    /// The set of sampled counters that do not interrupt, since PEBS or IBS does it for them.
    silent: AtomicU64,
    sources: UnsafeCell<Sources>,
}

// SAFETY: `facilities` is read only once the CPU has its identity, and `sources` is used only by whoever
// has that CPU's state.
unsafe impl Sync for PerCpu {}

pub(crate) struct Sampler {
    cpus: &'static [PerCpu],
    /// The start and end of [`Setup::stacks`](crate::Setup::stacks).
    kernel_stacks: (usize, usize),
}

impl Sampler {
    pub(crate) const fn bytes_for(cpus: usize) -> usize {
        Arena::bytes_for::<Self>(1) + Arena::bytes_for::<PerCpu>(cpus)
    }

    pub(crate) fn new(
        arena: &mut Arena,
        cpus: usize,
        kernel_stacks: (usize, usize),
    ) -> Option<&'static Self> {
        let cpus = arena.slice(cpus, |_| PerCpu::default())?;
        Some(arena.place()?.write(Self {
            cpus,
            kernel_stacks,
        }))
    }

    /// A CPU's part, once it has been added.
    fn of<'a>(&self, cpu: &'a Cpu) -> Option<(&'static PerCpu, &'static Facilities, &'a PmuInfo)> {
        let (own, identity) = (self.cpus.get(usize::from(cpu.index))).zip(cpu.identity.get())?;
        // SAFETY: the CPU has its identity, so `add_cpu` has made its one write.
        let facilities = unsafe { &*own.facilities.get() }.as_ref()?;
        Some((own, facilities, &identity.info))
    }
}

impl Extension for Sampler {
    fn add_cpu(&self, this: &dyn Machine, cpuid: &dyn Cpuid, cpu: &Cpu, identity: &Identity) {
        if let Some(own) = self.cpus.get(usize::from(cpu.index)) {
            let (machine, info) = (&AnyMachine(this), &identity.info);
            // SAFETY: a `Machine` is the current CPU in ring 0, and only that CPU drives these sources.
            let found = unsafe { Facilities::detect(machine, cpuid, info, identity.apic) };
            // SAFETY: nobody reads it until the CPU has its identity, which it gets after this call.
            unsafe { own.facilities.get().write(Some(found)) };
        }
    }

    fn check(
        &self,
        cpuid: &dyn Cpuid,
        cpus: &[Cpu],
        events: &mut [EventConfig],
    ) -> Result<(), Error> {
        for (event, config) in (0..).zip(events.iter()) {
            check::check_mode(config, event)?;
        }
        for cpu in cpus {
            let Some((_, facilities, info)) = self.of(cpu) else {
                continue;
            };
            let mut demands = Demands::default();
            for (event, config) in (0..).zip(events.iter_mut()) {
                let is_here = config.cpus.contains(cpu.index.into()) && suits_core(config, info);
                if !is_here || config.mode.detail() == Detail::NONE {
                    continue;
                }
                // The period depends on the encoding, which checks a period.
                let mut trial = config.clone();
                trial.period = DEFAULT_PERIOD;
                let encoding = facilities.encode(cpuid, info, &trial, event)?;
                let has_ibs = facilities.ibs().is_some();
                (demands.add(&encoding, has_ibs))
                    .map_err(|cause| Error::NoDetail { event, cause })?;
                if config.period == 0 {
                    config.period = check::default_period(&encoding, has_ibs, info.emulated);
                }
            }
        }
        Ok(())
    }

    fn encode(
        &self,
        cpuid: &dyn Cpuid,
        cpu: &Cpu,
        config: &EventConfig,
        event: u8,
    ) -> Result<Encoding, Error> {
        let (_, facilities, info) = self.of(cpu).ok_or(Error::NoSuchCpu { cpu: cpu.index })?;
        facilities.encode(cpuid, info, config, event)
    }

    fn step(&self, this: &dyn Machine, cpu: &Cpu, state: &mut CpuState, step: Step) -> i32 {
        let Some((own, facilities, _)) = self.of(cpu) else {
            return 0;
        };
        // SAFETY: the caller has this CPU's state, which nobody else then has.
        let (sources, machine) = (unsafe { &mut *own.sources.get() }, &AnyMachine(this));
        match step {
            Step::Starting => {
                if let Some(event) = Sources::find_clash(machine, facilities, state) {
                    return i32::from(event) + 1;
                }
                state.is_in_detail =
                    (state.events.iter()).any(|it| it.encoding.detail != Detail::NONE);
                sources.prepare(machine, facilities, state);
                0
            }
            _ if !state.is_in_detail => 0,
            Step::Claimed => {
                // This comes first, since IBS can interrupt as soon as it is attached.
                let silent = Sources::silent_counters(state);
                own.silent.store(silent, Relaxed);
                sources.attach(machine, facilities, &own.store, state);
                state.group.leave_status_of(silent);
                state.plain = 0;
                0
            }
            Step::Overflows(at) => {
                let frozen_lbr = sources.lbr.filter(|lbr| lbr.is_frozen(machine));
                let recorder = Recorder {
                    cpu,
                    reader: StackReader {
                        kernel: machine,
                        kernel_stacks: &self.kernel_stacks,
                    },
                    at,
                    frozen_lbr: frozen_lbr.filter(|lbr| !lbr.restart_if_stopped(machine)),
                    now: machine.ticks(),
                };
                overflows::take(&recorder, sources, &own.store, state)
            }
            Step::Stopping => {
                sources.stop(machine);
                own.silent.store(0, Relaxed);
                0
            }
        }
    }

    fn has_overflowed(&self, this: &dyn Machine, cpu: &Cpu) -> bool {
        let Some((own, facilities, info)) = self.of(cpu) else {
            return false;
        };
        let (machine, silent) = (&AnyMachine(this), own.silent.load(Relaxed));
        let armed = cpu.armed.load(Relaxed) & !silent;
        let has_record = || {
            facilities
                .pebs()
                .is_some_and(|it| it.has_records(&own.store))
        };
        let has_operation = || facilities.ibs().is_some_and(|it| it.has_sample(machine));
        // SAFETY: a `Machine` is the current CPU in ring 0, and it has the counters that it armed.
        (unsafe { pmu::any_overflowed(machine, info, armed) })
            || silent != 0 && (has_record() || has_operation())
    }
}
