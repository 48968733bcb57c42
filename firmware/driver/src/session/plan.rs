//! A measurement as it was asked for: checking it, and working out each CPU's part.
//!
//! CPUs may differ in their PMUs, and in which counters other users hold. So each event is encoded and
//! given a counter for each CPU separately, and a measurement is refused before any register changes.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_events::Portable;
use barepmc_wire::{Code, CpuSet, Error, EventConfig, MAX_EVENTS, Mode, NoDetail, Start};

use super::measurement::Measurement;
use crate::{
    hw::Hardware,
    kernel::Kernel,
    percpu::{Callback, Cpu, CpuState, EventState, Identity, Period, System, choose_period},
    pmu::{Allocation, Encoding, suits_core},
    tasks::Selection,
};

pub(crate) struct Plan {
    pub(crate) events: heapless::Vec<EventConfig, MAX_EVENTS>,
    pub(crate) selection: Selection,
    pub(crate) settings: Start,
    callbacks: [Option<Callback>; MAX_EVENTS],
    /// The timer's period when time is sampled, and otherwise 0.
    pub(crate) tick_nanoseconds: u32,
}

/// What a plan means for one CPU.
#[derive(Clone, Copy, Default)]
pub(super) struct Assignment {
    /// Bit i is set if it measures event i.
    pub(super) events: u16,
    /// Whether there are too few counters for them all to count at once.
    pub(super) take_turns: bool,
}

impl Plan {
    pub(crate) const EMPTY: Self = Self {
        events: heapless::Vec::new(),
        selection: Selection::ALL,
        settings: Measurement::new(&[]).settings,
        callbacks: [None; MAX_EVENTS],
        tick_nanoseconds: 0,
    };

    pub(crate) fn clear(&mut self) {
        self.events.clear();
        self.selection.ids.clear();
        self.selection.pattern.clear();
        self.callbacks = [None; MAX_EVENTS];
    }

    /// Replaces this with the kernel's own measurement.
    pub(crate) fn set<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<K, H>,
        measurement: &Measurement<'_>,
    ) -> Result<(), Error> {
        let any_cpu = system.identities().next();
        let info = &any_cpu.ok_or(Error::NoSuchCpu { cpu: 0 })?.info;
        self.clear();
        self.settings = measurement.settings;
        for (position, probe) in measurement.probes.iter().enumerate() {
            let config = probe.config(info, position as u8)?;
            self.events.push(config).or(Err(Error::EventCount))?;
            self.callbacks[position % MAX_EVENTS] = probe.callback;
        }
        let (ids, name) = (measurement.task_ids, measurement.task_name);
        let concerns_tasks = !ids.is_empty() || name.is_some() || self.settings.log_switches;
        if concerns_tasks && !self.is_per_task() {
            return Err(Error::TaskNotSelected);
        }
        let added = self.selection.ids.extend_from_slice(ids);
        added.or(Err(Error::TooManyTaskIds))?;
        name.map_or(Ok(()), |(name, add)| add(&mut self.selection, name))
    }

    pub(crate) fn is_per_task(&self) -> bool {
        self.events.iter().any(|event| event.per_task)
    }

    /// Fills in the default periods, and checks that every CPU can do its part. It changes nothing
    /// else. `counters_are_ours` says that a measurement holds counters which it will give up.
    pub(crate) fn check<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<K, H>,
        counters_are_ours: bool,
    ) -> Result<(), Error> {
        if self.events.is_empty() {
            return Err(Error::EventCount);
        }
        if self.events.len() != usize::from(self.settings.events) {
            return Err(Error::BadRequest);
        }
        self.selection.descendants = self.settings.descendants;
        let is_alone = self.events.len() == 1;
        if let Some(extension) = system.extension {
            extension.check(system.hardware, system.cpus, &mut self.events)?;
        }
        for (position, event) in (0..).zip(&mut self.events) {
            if matches!(event.mode, Mode::SampleInDetail(_)) && system.extension.is_none() {
                let (event, cause) = (position, NoDetail::NOT_SET_UP);
                return Err(Error::NoDetail { event, cause });
            }
            if event.code == Code::Time && (!is_alone || event.mode == Mode::Count) {
                return Err(Error::TimeNotAlone);
            }
            self.tick_nanoseconds = choose_period(event, &system.setup)?;
        }
        self.check_tasks(system)?;
        let is_added =
            |cpu: usize| (system.cpus.get(cpu)).is_some_and(|it| it.identity.is_completed());
        for (event, callback) in self.events.iter().zip(&self.callbacks) {
            if (event.mode == Mode::Call) != callback.is_some() {
                return Err(Error::BadRequest);
            }
            let is_absent = |&cpu: &usize| event.cpus.names(cpu) && !is_added(cpu);
            if let Some(cpu) = (0..CpuSet::LIMIT).find(is_absent) {
                return Err(Error::NoSuchCpu { cpu: cpu as u16 });
            }
        }
        let mut measured = 0;
        for cpu in system.cpus {
            measured |= self.assign(system, cpu, !counters_are_ours, None)?.events;
        }
        match measured.trailing_ones() as usize {
            count if count >= self.events.len() => Ok(()),
            _ if system.identities().next().is_none() => Err(Error::NoSuchCpu { cpu: 0 }),
            event => Err(Error::NoSuchEvent { event: event as u8 }),
        }
    }

    fn check_tasks<K: Kernel, H: Hardware>(&self, system: &System<K, H>) -> Result<(), Error> {
        if self.is_per_task() && system.setup.tasks == 0 {
            return Err(Error::NoTaskHooks);
        }
        // A kernel whose work has not begun has yet to start the tasks.
        if system.awaits_host.load(Relaxed) {
            return Ok(());
        }
        let ids = &self.selection.ids;
        let missing = (system.registry).with_tables(system, |it| it.tasks.first_missing(ids));
        missing.map_or(Ok(()), |id| Err(Error::NoSuchTask { id }))
    }

    /// Works out one CPU's part, and writes it into `state` if that is given. With `look_again`, the
    /// current CPU's registers are asked which counters are free. Other CPUs are taken to be as they
    /// were when they were added, and refuse to start if that is wrong.
    pub(super) fn assign<K: Kernel, H: Hardware>(
        &self,
        system: &System<K, H>,
        cpu: &'static Cpu,
        look_again: bool,
        mut state: Option<&mut CpuState>,
    ) -> Result<Assignment, Error> {
        let mut assignment = Assignment::default();
        let Some(identity @ Identity { info, .. }) = cpu.identity.get() else {
            return Ok(assignment);
        };
        // The sampled events hold their counters throughout, and each other one must fit beside them.
        let mut sampled = Allocation::new(info.counters & !info.held);
        system.on_this_cpu(|this| {
            if look_again && this.index == cpu.index {
                // SAFETY: this is the CPU that `info` describes, in ring 0.
                sampled = unsafe { Allocation::of_idle_counters(system.hardware, info) };
            }
        });
        let (mut all, tick) = (sampled.clone(), self.tick_nanoseconds);
        // The sampled events come first, and then the counted ones.
        for position in 0..2 * MAX_EVENTS {
            let (index, is_sampled) = (position % MAX_EVENTS, position < MAX_EVENTS);
            let Some(config) = self.events.get(index).filter(|config| {
                (config.mode != Mode::Count) == is_sampled
                    && config.cpus.contains(cpu.index.into())
                    && suits_core(config, info)
            }) else {
                continue;
            };
            let (event, mut encoding) = (index as u8, Encoding::default());
            if tick == 0 {
                encoding = match system.extension {
                    Some(extension) => extension.encode(system.hardware, cpu, config, event),
                    None => Encoding::new(system.hardware, info, config, event),
                }?;
                let fits = match is_sampled {
                    true if !identity.can_sample() => return Err(Error::NoApic),
                    true => sampled.add(&encoding, event),
                    false => sampled.clone().add(&encoding, event),
                };
                fits.then_some(()).ok_or(Error::NoCounterFree { event })?;
                assignment.take_turns |= !all.add(&encoding, event);
            } else if system.setup.nmi_timer.is_some() && identity.apic.is_none() {
                return Err(Error::NoApic);
            }
            assignment.events |= 1 << event;
            if let Some(state) = &mut state {
                let period = Period::new((cpu.index, event), config, tick, &cpu.totals[index]);
                let event = EventState::new(event, config, encoding, period, self.callbacks[index]);
                state.events.push(event).or(Err(Error::EventCount))?;
                (state.tick_nanoseconds, state.log_switches) = (tick, self.settings.log_switches);
            }
        }
        if let Some(state) = state.filter(|_| assignment.take_turns && info.is_virtual()) {
            let cycles = EventConfig::new(Code::Portable(Portable::Cycles.id()));
            if let Ok(cycles) = Encoding::new(system.hardware, info, &cycles, 0) {
                state.time_turns_by(cycles, sampled);
            }
        }
        Ok(assignment)
    }
}
