//! Gives a CPU's counters to its events.
//!
//! A sampled event keeps its counter throughout. If the counted events outnumber the other counters,
//! they take turns, which is called *multiplexing*. Each count is then scaled up by the share of the
//! time for which its event had a counter.

use core::sync::atomic::Ordering::Relaxed;

use super::{extension::Step, identity::Identity, state::CpuState, system::ThisCpu};
use crate::{
    hw::Hardware,
    kernel::Kernel,
    pmu::{Allocation, Encoding},
};

/// The owner of the counter that times the turns. It is the position of no event.
const CYCLES: u8 = u8::MAX;

impl CpuState {
    /// Times the turns by `cycles`, if each event still fits beside that and the `sampled` ones. Under a
    /// hypervisor the time-stamp counter also runs during exits, and while other guests have the CPU.
    pub(crate) fn time_turns_by(&mut self, cycles: Encoding, mut sampled: Allocation) {
        let mut counted = self.events.iter().filter(|event| !event.is_sampled());
        if sampled.add(&cycles, CYCLES) && counted.all(|it| sampled.clone().add(&it.encoding, 0)) {
            self.cycles = Some((cycles, 0));
        }
    }
}

impl<K: Kernel, H: Hardware> ThisCpu<'_, K, H> {
    /// Takes counters for the sampled events, and for as many others as fit, starting with those that
    /// were left out last time. Fails with the index of a sampled event that found none.
    ///
    /// # Safety
    ///
    /// `state` and `identity` are this CPU's, and the caller has interrupted nobody who is taking counters.
    pub(super) unsafe fn take_counters(
        &self,
        state: &mut CpuState,
        identity: &Identity,
    ) -> Result<(), u8> {
        let hardware = self.hardware;
        // SAFETY: this is the current CPU, in ring 0, and `identity` is its own.
        let mut allocation = unsafe { Allocation::of_idle_counters(hardware, &identity.info) };
        let sampled = state.events.iter().take_while(|it| it.is_sampled()).count();
        for (position, event) in (0..).zip(&mut state.events).take(sampled) {
            // The state is multiplexed already only if this is a change of turns.
            event.has_counter = match state.multiplexed {
                true => allocation.add_again(&event.encoding, position),
                false => allocation.add(&event.encoding, position),
            };
            if !event.has_counter {
                return Err(event.index);
            }
        }
        if matches!(&state.cycles, Some((cycles, _)) if !allocation.add(cycles, CYCLES)) {
            state.cycles = None;
        }
        let (first, mut left_out) = (state.next_turn.max(sampled), None);
        for position in (first..state.events.len()).chain(sampled..first) {
            if let Some(event) = state.events.get_mut(position) {
                event.has_counter = allocation.add(&event.encoding, position as u8);
                left_out = left_out.or((!event.has_counter).then_some(position));
            }
        }
        state.multiplexed |= left_out.is_some();
        state.next_turn = left_out.unwrap_or(first);
        // SAFETY: the caller's promise. The encodings were made for this CPU, which alone uses its state.
        unsafe { (state.group).claim(hardware, &identity.info, &allocation, true) };
        state.sampled = sampled.min(state.group.counters.len());
        state.plain = state.sampled;
        (0..state.group.counters.len()).for_each(|position| state.resume(hardware, position));
        self.cpu.armed.store(state.group.plan_nmi(sampled), Relaxed);
        if sampled != 0 {
            identity.unmask_lvtpc(hardware);
        }
        self.extend(state, Step::Claimed);
        Ok(())
    }

    pub(super) fn release_counters(&self, state: &mut CpuState) {
        self.cpu.armed.store(0, Relaxed);
        (state.sampled, state.plain) = (0, 0);
        state.group.release(self.hardware);
    }
}
