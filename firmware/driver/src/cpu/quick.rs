//! The common NMI, with none of the general one's loops: the only sampled counter has just
//! overflowed, and its period stays as it is.

use core::sync::atomic::Ordering::Relaxed;

use super::{Cpu, Run, overflow::Overflows, ring::Fill};
use crate::{
    Hardware, Kernel, Registers,
    pmu::{MAX_FLOOR, Switch},
    profiler::Env,
};

/// What every such NMI would otherwise work out again.
pub(super) struct Quick {
    pub(super) switch: Switch,
    /// The events in a period, stretch included.
    events: u32,
    /// A skid below this leaves a next period that no erratum forbids.
    skid_limit: u32,
    overflow: Overflows,
}

impl Quick {
    pub(super) const UNSET: Self = Self {
        switch: Switch::UNSET,
        events: 0,
        skid_limit: 0,
        overflow: Overflows::new(0, 0, 0),
    };
}

impl Run {
    /// Opens or closes the quick NMI. It must follow any change of a stretch, or of which counters
    /// run.
    #[inline(never)]
    pub(super) fn choose_nmi_path(&mut self, cpu: &Cpu) {
        let lone = self.tracks.first().filter(|track| {
            self.sampled == 1
                && !self.bank.counters.is_empty()
                && track.callback.is_none()
                && track.stretch == track.next_stretch
        });
        let Some((track, switch)) = lone.and_then(|track| Some((track, self.bank.switch()?)))
        else {
            return cpu.needs_general_nmi.store(true, Relaxed);
        };
        self.quick = Quick {
            switch,
            events: track.period.wrapping_shl(track.stretch.into()),
            skid_limit: track.period.saturating_sub(MAX_FLOOR),
            overflow: Overflows::new(track.event, 1, track.stretch),
        };
        cpu.needs_general_nmi.store(false, Relaxed);
    }

    /// Takes the overflow, or is false and leaves it to [`Run::take_overflows`].
    ///
    /// # Safety
    ///
    /// [`Cpu::needs_general_nmi`] is clear.
    #[inline(always)]
    pub(super) unsafe fn take_lone_overflow<K: Kernel, H: Hardware>(
        &mut self,
        env: &Env<'_, K, H>,
        cpu: &Cpu,
        registers: &Registers,
        began: u64,
    ) -> bool {
        // SAFETY: the flag is cleared only while both exist, and is set before the bank is emptied.
        let (track, counter) = unsafe {
            (
                self.tracks.get_unchecked_mut(0),
                self.bank.counters.get_unchecked_mut(0),
            )
        };
        track.total = track.total.wrapping_add(counter.advance(env.hardware));
        let Some(skid) = counter.overflowed_within(self.quick.skid_limit) else {
            return false;
        };
        counter.arm_above_floor(env.hardware, self.quick.events.wrapping_sub(skid));
        let number = counter.number;
        self.bank.acknowledge(env.hardware, number);
        if track.queue_sample(env, cpu, self.quick.overflow, Some(registers), began) != Fill::Low {
            self.relieve_line(cpu, 0);
        }
        self.count_interrupt(env, cpu, registers, began);
        true
    }
}
