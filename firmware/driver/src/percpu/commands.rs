//! What a CPU does for each command in its mailbox.

use core::sync::atomic::Ordering::Relaxed;

use super::{
    cpu::SOURCE_IN_USE,
    extension::Step,
    identity::Identity,
    mailbox::{Access, command},
    state::CpuState,
    system::ThisCpu,
};
use crate::{hw::Hardware, kernel::Kernel};

impl<K: Kernel, H: Hardware> ThisCpu<'_, K, H> {
    /// Carries out the posted commands but `TICK`, and returns them all. `access` is to this CPU's
    /// mailbox. The counters are frozen and their overflows taken, and they are left frozen.
    #[cold]
    pub(super) fn run_commands(&self, identity: &Identity, access: &mut Access<CpuState>) -> u8 {
        let cpu = self.cpu;
        // This may have interrupted a `Counters` that is taking counters. The other commands then stay
        // posted, and the controller interrupts this CPU again.
        let allowed = match identity.configuring.is_set() {
            true => command::TICK,
            false => command::ALL,
        };
        // SAFETY: `access` and `identity` are this CPU's. Neither `START` nor `ROTATE` is allowed
        // while someone else is taking counters.
        let take_counters = |state: &mut CpuState| unsafe { self.take_counters(state, identity) };
        let start = |state: &mut CpuState| {
            state.task = self.registry.selected(cpu.task.load(Relaxed));
            if let refused @ 1.. = self.extend(state, Step::Starting) {
                cpu.refused.store(refused as u8 | SOURCE_IN_USE, Relaxed);
                return false;
            }
            if let Some(Err(event)) = (state.tick_nanoseconds == 0).then(|| take_counters(state)) {
                cpu.refused.store(event + 1, Relaxed);
                return false;
            }
            self.begin(identity, state);
            true
        };
        let execute = |state: &mut CpuState, commands: u8| {
            if commands & command::ROTATE != 0 && state.multiplexed {
                state.settle(self.hardware);
                state.suspend();
                self.release_counters(state);
                // It cannot fail, since the counters that the sampled events had are free again.
                _ = take_counters(state);
            }
            if commands & (command::READ | command::STOP) != 0 {
                self.publish(state);
            }
            if commands & command::STOP != 0 {
                cpu.counts_per_task.store(false, Relaxed);
                cpu.wants_ticks.store(false, Relaxed);
                self.extend(state, Step::Stopping);
                self.release_counters(state);
                // A last tick of the timer may be on its way.
                self.expect_nmis(state.has_timer.into());
                self.forget_overdue_nmis();
            }
        };
        access.run_commands(allowed, start, execute)
    }

    /// The part of a start that follows the taking of counters, and cannot fail.
    #[inline(never)] // Inlined, it makes a small kernel larger.
    fn begin(&self, identity: &Identity, state: &mut CpuState) {
        state.emulated = identity.info.emulated;
        state.turn_began = self.hardware.ticks();
        state.settled_at = state.turn_clock(self.hardware);
        if state.sampled != 0 {
            state.unmask = identity.when_to_unmask();
            state.governor.watch_counters(state.emulated);
        }
        if !(state.events.iter()).any(|it| it.is_sampled() && it.callback.is_none()) {
            state.excerpts.due = u64::MAX;
        }
        let counts_per_task = state.events.iter().any(|event| event.per_task);
        self.cpu.counts_per_task.store(counts_per_task, Relaxed);
        let wants_ticks = state.tick_nanoseconds != 0;
        self.cpu.wants_ticks.store(wants_ticks, Relaxed);
    }

    fn publish(&self, state: &mut CpuState) {
        state.settle(self.hardware);
        for event in &state.events {
            if let Some(totals) = self.cpu.totals.get(usize::from(event.index)) {
                totals.value.set(event.total);
                totals.enabled.set(state.enabled);
                totals.waited.set(event.waited);
            }
        }
    }
}
