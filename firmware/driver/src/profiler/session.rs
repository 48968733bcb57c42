//! Starting and ending measurements from within the kernel. These calls wait, with a bound, for
//! other CPUs or for the line.

use core::{hint::spin_loop, sync::atomic::Ordering::Relaxed};

use barepmc_wire::Error;

use super::{Engine, Env, Profiler};
use crate::{
    Hardware, Kernel, Line, Measurement, Probe,
    control::{CPU_TIMEOUT_MS, Control, Phase},
    cpu::Cpu,
};

/// How long to wait for a pump that is running elsewhere.
const LOCK_TIMEOUT_MS: u32 = 2000;
/// How long the line may take nothing before a flush gives up.
const LINE_TIMEOUT_MS: u32 = 10_000;
/// How often a kernel that waits for a host says so.
const ANNOUNCE_MS: u32 = 2000;

type EngineGuard<'a> = spin::MutexGuard<'a, Option<&'static mut Engine>, spin::Spin>;

impl<K: Kernel, H: Hardware> Env<'_, K, H> {
    /// Has every CPU carry out its orders, the current one last, so that it counts none of the wait.
    #[inline(never)]
    pub(super) fn synchronise(&self, control: &Control) -> Result<(), Error> {
        let mut result = Ok(());
        let deadline = self.deadline(CPU_TIMEOUT_MS);
        while result.is_ok() && control.kick_others(self) {
            if deadline.has_passed() {
                result = Err(Error::TimedOut);
            }
        }
        let deadline = self.deadline(CPU_TIMEOUT_MS);
        loop {
            self.poll();
            if !self.this_cpu().is_some_and(Cpu::has_orders) {
                return result;
            }
            if deadline.has_passed() {
                return Err(Error::TimedOut);
            }
        }
    }

    #[inline(never)]
    pub(super) fn stop(&self, control: &mut Control) -> Result<(), Error> {
        control.stop(self)?;
        // `advance` gives up on a CPU by itself.
        while control.phase == Phase::Stopping {
            control.advance(self);
            spin_loop();
        }
        Ok(())
    }

    /// Pumps until all is sent, for as long as the line keeps taking bytes.
    #[inline(never)]
    fn flush(&self, engine: &mut Engine, line: &mut dyn Line) -> Result<(), Error> {
        let Engine { control, drain, .. } = engine;
        let (mut progress, mut deadline) = (drain.progress(), self.deadline(LINE_TIMEOUT_MS));
        while drain.pump(self, control, line, true) || !line.is_idle() {
            if drain.progress() != progress {
                (progress, deadline) = (drain.progress(), self.deadline(LINE_TIMEOUT_MS));
            } else if deadline.has_passed() {
                return Err(Error::TimedOut);
            }
        }
        Ok(())
    }

    /// Pumps until a host's measurement has been accepted.
    fn serve(
        &self,
        Engine { control, drain, .. }: &mut Engine,
        line: &mut dyn Line,
        milliseconds: u32,
    ) -> Result<(), Error> {
        let (deadline, mut announcement) = (self.deadline(milliseconds), self.deadline(0));
        loop {
            if announcement.has_passed() {
                (announcement, drain.description_is_due) = (self.deadline(ANNOUNCE_MS), true);
            }
            drain.pump(self, control, line, true);
            if matches!(control.phase, Phase::Accepted | Phase::Running) {
                return Ok(());
            }
            if milliseconds != u32::MAX && deadline.has_passed() {
                return Err(Error::NoHost);
            }
        }
    }
}

impl<K: Kernel, H: Hardware> Profiler<K, H> {
    /// Waits for the engine.
    #[inline(never)]
    pub(super) fn lock(&self) -> Result<(Env<'_, K, H>, EngineGuard<'_>), Error> {
        let env = self.env().ok_or(Error::NotInitialised)?;
        let deadline = env.deadline(LOCK_TIMEOUT_MS);
        loop {
            if let Some(guard) = self.engine.try_lock() {
                return Ok((env, guard));
            }
            if deadline.has_passed() {
                return Err(Error::Busy);
            }
        }
    }

    pub(super) fn with_engine<R>(
        &self,
        work: impl FnOnce(&Env<'_, K, H>, &mut Engine) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let (env, mut guard) = self.lock()?;
        work(&env, guard.as_deref_mut().ok_or(Error::NotInitialised)?)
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
        self.with_engine(|env, Engine { control, drain, .. }| {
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
                let mut cpus = env.shared.cpus.iter().zip(control.members.iter());
                cpus.find_map(|(cpu, member)| member.failure(cpu))
            };
            match env.synchronise(control).err().or_else(|| failure(control)) {
                Some(error) => env.stop(control).and(Err(error)),
                None => Ok(()),
            }
        })
    }

    /// Pumps until a host starts a measurement, and returns as soon as it runs on every CPU. This
    /// lets the host measure what the kernel does next from its first instruction. With
    /// `u32::MAX` it waits for ever, and otherwise it ends with [`Error::NoHost`].
    pub fn wait_for_host(&self, line: &mut impl Line, milliseconds: u32) -> Result<(), Error> {
        self.with_engine(|env, engine| {
            env.shared.awaits_host.store(true, Relaxed);
            let served = env.serve(engine, line, milliseconds);
            env.shared.awaits_host.store(false, Relaxed);
            served?;
            if engine.control.phase == Phase::Accepted {
                // The description goes first, so that sending it is not measured.
                env.flush(engine, line)?;
                engine.control.launch(env);
            }
            env.synchronise(&engine.control)
        })
    }

    /// Whether a measurement is running on any CPU, or about to.
    pub fn is_measuring(&self) -> bool {
        (self.shared.get()).is_some_and(|shared| !shared.cpus.iter().all(Cpu::is_idle))
    }

    /// Stops the measurement on every CPU. Its counts are then final, and later pumps send the rest.
    pub fn stop(&self) -> Result<(), Error> {
        self.with_engine(|env, engine| env.stop(&mut engine.control))
    }

    /// Stops any measurement and sends all of it, waiting for the line. Call it before powering off,
    /// or to dump what was buffered. It gives up if the line takes nothing for ten seconds.
    pub fn finish(&self, line: &mut impl Line) -> Result<(), Error> {
        self.finish_line(line, false)
    }

    #[inline(never)]
    fn finish_line(&self, line: &mut dyn Line, panicked: bool) -> Result<(), Error> {
        self.with_engine(|env, engine| {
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
            if self.lock().is_err() {
                self.engine.force_unlock();
            }
        }
        self.finish_line(line, true)
    }
}
