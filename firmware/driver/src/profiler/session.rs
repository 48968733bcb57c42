//! Starting, reading and ending measurements from within the kernel. These calls wait, with a
//! bound, for other CPUs or for the line.

use core::hint::spin_loop;

use barepmc_wire::Error;

use super::{Engine, Env, Profiler};
use crate::{
    Hardware, Kernel, Line, Measurement, Probe, Task,
    control::{CPU_TIMEOUT_MS, Control, Phase},
    cpu::order,
};

/// How long to wait for a pump that is running elsewhere.
const LOCK_TIMEOUT_MS: u32 = 2000;
/// How long the line may take nothing before a flush gives up.
const LINE_TIMEOUT_MS: u32 = 10_000;
/// How often a kernel that waits for a host says so.
const ANNOUNCE_MS: u32 = 2000;

type Work<'a, K, H> = dyn FnMut(&Env<'_, K, H>, &mut Engine) -> Result<(), Error> + 'a;

/// Whose count to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The sum over all CPUs.
    System,
    /// One CPU's.
    Cpu(usize),
    /// A selected task's, of a per-task probe.
    Task(Task),
}

/// A count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Total {
    /// The events.
    pub count: u64,
    /// Whether the event shared its counter, so that `count` is scaled up from a part of the time.
    pub estimated: bool,
}

impl Total {
    /// `None` if the event never had a counter.
    fn add(&mut self, (value, enabled, waited): (u64, u64, u64)) -> Option<()> {
        let mut count = value;
        if waited != 0 {
            // Cut to 32 bits, so that 64 suffice for the products.
            let shift = 32_u32.saturating_sub(enabled.leading_zeros());
            let (enabled, running) = (enabled >> shift, enabled.saturating_sub(waited) >> shift);
            count = value
                .checked_div(running)?
                .saturating_mul(enabled)
                .saturating_add(value.checked_rem(running)? * enabled / running);
            self.estimated = true;
        }
        self.count = self.count.saturating_add(count);
        Some(())
    }
}

impl<K: Kernel, H: Hardware> Env<'_, K, H> {
    /// Calls `is_done` until it is true, or for that long.
    fn wait(&self, milliseconds: u32, is_done: &mut dyn FnMut() -> bool) -> bool {
        let since = self.hardware.ticks();
        while !is_done() {
            if self
                .shared
                .clock
                .has_passed(milliseconds, since, self.hardware.ticks())
            {
                return false;
            }
            spin_loop();
        }
        true
    }

    /// Has every CPU carry out its orders, the current one last, so that it counts none of the wait.
    fn synchronise(&self, control: &Control) -> Result<(), Error> {
        let in_time = self.wait(CPU_TIMEOUT_MS, &mut || !control.kick_others(self));
        let is_behind = || self.this_cpu().is_some_and(|cpu| cpu.has_orders());
        let in_time = self.wait(CPU_TIMEOUT_MS, &mut || {
            self.poll();
            !is_behind()
        }) && in_time;
        if in_time {
            Ok(())
        } else {
            Err(Error::TimedOut)
        }
    }

    fn stop(&self, control: &mut Control) -> Result<(), Error> {
        control.stop(self)?;
        // `advance` gives up on a CPU by itself.
        while control.phase == Phase::Stopping {
            control.advance(self);
            spin_loop();
        }
        Ok(())
    }

    /// Pumps until all is sent, for as long as the line keeps taking bytes.
    fn flush(
        &self,
        Engine { control, drain }: &mut Engine,
        line: &mut dyn Line,
    ) -> Result<(), Error> {
        loop {
            let (before, mut is_done) = (drain.progress(), false);
            let moved = self.wait(LINE_TIMEOUT_MS, &mut || {
                is_done = !drain.pump(self, control, line, true) && line.is_idle();
                is_done || drain.progress() != before
            });
            match (is_done, moved) {
                (true, _) => return Ok(()),
                (_, false) => return Err(Error::TimedOut),
                _ => {}
            }
        }
    }
}

impl<K: Kernel, H: Hardware> Profiler<K, H> {
    #[inline(never)]
    fn with_engine(&self, work: &mut Work<'_, K, H>) -> Result<(), Error> {
        let env = self.env().ok_or(Error::NotInitialised)?;
        let mut guard = None;
        env.wait(LOCK_TIMEOUT_MS, &mut || {
            guard = self.engine.try_lock();
            guard.is_some()
        });
        work(
            &env,
            guard
                .ok_or(Error::Busy)?
                .as_deref_mut()
                .ok_or(Error::NotInitialised)?,
        )
    }

    /// Starts these probes on every CPU, with no host. Samples wait in memory until the kernel pumps.
    /// A refusal changes nothing.
    ///
    /// Events that share counters take turns at each [`Profiler::pump`]. Without a pump, each event
    /// needs a counter of its own, and a [`Profiler::read`] every minute so that no wrap is missed.
    pub fn start(&self, probes: &[Probe<'_>]) -> Result<(), Error> {
        self.start_measurement(&Measurement::new(probes))
    }

    /// As [`Profiler::start`], with a choice of tasks and of logs.
    pub fn start_measurement(&self, measurement: &Measurement<'_>) -> Result<(), Error> {
        self.with_engine(&mut |env, Engine { control, drain }| {
            let has_no_reader = control.phase == Phase::Stopped
                && !drain.has_line
                && !drain.has_samples(env, control);
            if control.phase != Phase::Idle && !has_no_reader {
                return Err(Error::Busy);
            }
            let checked = control
                .draft
                .set(env, measurement)
                .and_then(|()| control.draft.check(env, false));
            checked.inspect_err(|_| control.draft.clear())?;
            drain.begin(env, control);
            control.launch(env);
            let failure = |control: &Control| {
                env.shared
                    .cpus
                    .iter()
                    .zip(control.members.iter())
                    .find_map(|(cpu, member)| member.failure(cpu))
            };
            match env.synchronise(control).err().or_else(|| failure(control)) {
                Some(error) => env.stop(control).and(Err(error)),
                None => Ok(()),
            }
        })
    }

    /// Pumps until a host starts a measurement, and returns as soon as it runs on every CPU. This
    /// lets the host measure what the kernel does next from its first instruction. With
    /// `u32::MAX` it waits for ever.
    pub fn wait_for_host(&self, line: &mut impl Line, milliseconds: u32) -> Result<(), Error> {
        let line: &mut dyn Line = line;
        self.with_engine(&mut |env, engine| {
            let mut announced_at = None;
            let mut is_started = || {
                let now = env.hardware.ticks();
                if announced_at
                    .is_none_or(|since| env.shared.clock.has_passed(ANNOUNCE_MS, since, now))
                {
                    (announced_at, engine.drain.description_is_due) = (Some(now), true);
                }
                engine.drain.pump(env, &mut engine.control, line, true);
                matches!(engine.control.phase, Phase::Accepted | Phase::Running)
            };
            while !env.wait(milliseconds, &mut is_started) {
                if milliseconds != u32::MAX {
                    return Err(Error::TimedOut);
                }
            }
            if engine.control.phase == Phase::Accepted {
                // The description goes first, so that sending it is not measured.
                env.flush(engine, line)?;
                engine.control.launch(env);
            }
            env.synchronise(&engine.control)
        })
    }

    /// Whether a measurement is running on the current CPU, or about to.
    pub fn is_measuring(&self) -> bool {
        self.env()
            .and_then(|env| env.this_cpu())
            .is_some_and(|cpu| !cpu.is_idle())
    }

    /// Stops the measurement on every CPU. Its counts are then final, and later pumps send the rest.
    pub fn stop(&self) -> Result<(), Error> {
        self.with_engine(&mut |env, engine| env.stop(&mut engine.control))
    }

    /// The count of the probe at position `event` in the running or the last measurement.
    pub fn read(&self, event: usize, scope: Scope) -> Result<Total, Error> {
        let mut total = Total::default();
        self.with_engine(&mut |env, Engine { control, .. }| {
            let position = event.min(u8::MAX.into()) as u8;
            let config =
                control
                    .plan
                    .events
                    .get(event)
                    .ok_or(if control.plan.events.is_empty() {
                        Error::NotRunning
                    } else {
                        Error::NoSuchEvent { event: position }
                    })?;
            let per_task = config.per_task;
            match control.phase {
                Phase::Running => {
                    control.post(env, order::READ);
                    env.synchronise(control)?;
                }
                Phase::Stopping => env.stop(control)?,
                _ => {}
            }
            let never_counted = Error::NoCounterFree { event: position };
            if let Scope::Task(task) = scope {
                let slot = env
                    .shared
                    .registry
                    .selected(task.to_raw())
                    .filter(|_| per_task);
                let account =
                    slot.and_then(|slot| slot.accounts.get(event))
                        .ok_or(Error::NoSuchTask {
                            id: task.to_raw().into(),
                        })?;
                return total.add(account.totals()).ok_or(never_counted);
            }
            let mut found = Err(Error::NoSuchCpu {
                cpu: if let Scope::Cpu(cpu) = scope {
                    cpu as u16
                } else {
                    0
                },
            });
            for (cpu, member) in env
                .shared
                .cpus
                .iter()
                .zip(control.members.iter())
                .filter(|(cpu, _)| scope == Scope::System || scope == Scope::Cpu(cpu.index.into()))
            {
                member.failure(cpu).map_or(Ok(()), Err)?;
                if let Some(results) = cpu
                    .results
                    .get(event)
                    .filter(|_| member.measures(cpu, event))
                {
                    total
                        .add((
                            results.value.get(),
                            results.enabled.get(),
                            results.waited.get(),
                        ))
                        .ok_or(never_counted)?;
                    found = Ok(());
                }
            }
            found
        })?;
        Ok(total)
    }

    /// Stops any measurement and sends all of it, waiting for the line. Call it before shutting down,
    /// or to dump what was buffered. It gives up if the line takes nothing for ten seconds.
    pub fn finish(&self, line: &mut impl Line) -> Result<(), Error> {
        self.finish_line(line, false)
    }

    fn finish_line(&self, line: &mut dyn Line, panicked: bool) -> Result<(), Error> {
        self.with_engine(&mut |env, engine| {
            engine.control.panicked |= panicked;
            // With no measurement there may still be a reply to send.
            let _ = env.stop(&mut engine.control);
            env.flush(engine, line)
        })
    }

    /// As [`Profiler::finish`], for the panic handler. It breaks the driver's locks if it must, and
    /// tells the host of the panic.
    ///
    /// # Safety
    ///
    /// The code that panicked never runs again, and no other CPU is within [`Profiler::finish`] or
    /// [`Profiler::wait_for_host`].
    pub unsafe fn finish_after_panic(&self, line: &mut impl Line) -> Result<(), Error> {
        let env = self.env().ok_or(Error::NotInitialised)?;
        // SAFETY: any other holder would have let go by now, so the holder is the code that panicked.
        unsafe {
            env.shared.registry.break_lock();
            if !env.wait(LOCK_TIMEOUT_MS, &mut || !self.engine.is_locked()) {
                self.engine.force_unlock();
            }
        }
        self.finish_line(line, true)
    }
}
