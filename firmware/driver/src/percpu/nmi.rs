//! The NMI handler: from a counter's overflow to a sample in the ring.
//!
//! A counter only counts upwards. When it wraps round to zero it *overflows*, and raises a
//! performance-monitoring interrupt, which the local APIC delivers as an NMI. So to be interrupted
//! after N events, the driver loads the counter with minus N. Its top bit then stays set until it
//! overflows, and its value afterwards is the *skid*: the events that passed before the NMI came.
//!
//! [`System::handle_nmi`] does this, in order:
//!
//! 1. It freezes the counters, so that they do not count the handler.
//! 2. It clears their bits in the overflow status register, and unmasks the APIC's LVTPC entry. Some
//!    CPUs need the unmasking after step 4.
//! 3. It reads each sampled counter. For one that has overflowed, it writes the interrupted address
//!    and its callers to this CPU's ring, and loads the counter with minus the distance to the
//!    next sample.
//! 4. It thaws the counters.
//! 5. It carries out any commands from other CPUs, and says whether the NMI was the driver's.
//!
//! Which registers steps 1, 2 and 4 write was worked out at the start, so nothing here depends on the
//! PMU's family. The handler takes no lock, never waits, and cannot panic or fault. Later, outside the
//! NMI, the `stream` layer empties the ring.
//!
//! A counter's overflow and a timer's tick both end in [`ThisCpu::take_sample`]. On a CPU that samples
//! with PEBS, IBS or the last branch records, `detail/overflows.rs` does step 3.

use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use barepmc_wire::{Excerpt, Sample};

use super::{
    cpu::Cpu,
    excerpt,
    extension::Step,
    identity::Unmask,
    mailbox::{Access, command},
    state::{Callback, CpuState, EventState, Overflow},
    system::{System, ThisCpu},
};
use crate::{
    buffer::entry::{self, Overflows},
    hw::{Hardware, LocalApic, Nmi, Privilege, Registers},
    kernel::Kernel,
    stack,
    tasks::Task,
};

/// What a hook does with the state, which is `None` if its CPU is not measuring.
pub(super) type Work<'a, K, H> = dyn FnMut(&ThisCpu<K, H>, Option<&mut CpuState>) + 'a;

/// The interrupted code, or `None` for an overflow that is found by anything but its own NMI.
type Interrupted<'a> = Option<&'a Registers>;

impl<K: Kernel, H: Hardware> System<'_, K, H> {
    /// # Safety
    ///
    /// The caller is in an NMI that interrupted the code at `registers`.
    #[inline(always)]
    pub(crate) unsafe fn handle_nmi(self, registers: &Registers) -> Nmi {
        let Some(cpu) = self.this_cpu() else {
            return Nmi::NotMine;
        };
        let this = ThisCpu { system: self, cpu };
        let handle = |mut access: Access<CpuState>| {
            let sample = |state: &mut CpuState| this.handle_overflows(state, registers);
            match access.with_state(sample).unwrap_or(0) {
                1 if !cpu.mailbox.has_pending() => Nmi::Mine,
                overflows => this.aside().finish_nmi(access, registers, overflows),
            }
        };
        // SAFETY: this is the current CPU's mailbox, and only a second NMI can interrupt an NMI.
        let answer = unsafe { cpu.mailbox.enter_nmi(handle) };
        answer.unwrap_or_else(|| this.aside().claim_deferred_nmi(registers))
    }
}

/// The way of a sample.
impl<K: Kernel, H: Hardware> ThisCpu<'_, K, H> {
    /// Steps 1 to 4. Returns the number of counters that had overflowed.
    #[inline(always)]
    fn handle_overflows(&self, state: &mut CpuState, registers: &Registers) -> i32 {
        let (hardware, now) = (self.hardware, self.hardware.ticks());
        state.nmi_began = now;
        state.group.set_frozen_in_nmi(hardware, true);
        state.group.clear_overflows(hardware);
        if let Unmask::BeforeThaw(apic) = state.unmask {
            apic.unmask_lvtpc(hardware);
        } else if let Unmask::Undecided(apic) = state.unmask {
            self.aside().decide_unmask(state, apic);
        }
        // Most measurements sample one event, which is quicker to reach without a loop.
        let mut overflows = 0;
        if let Some((event, counter, skid)) = state.find_overflow(hardware, 0) {
            let until_next = self.take_sample(event, skid, Some(registers), now);
            // The load comes last, so that it discards what a counter that was not frozen has counted.
            counter.arm(hardware, until_next);
            overflows += 1;
        }
        if state.plain > 1 {
            core::hint::cold_path();
            overflows += self.aside().take_overflows(state, 1, Some(registers));
        }
        if overflows == 0 {
            overflows = self.aside().take_overflows_in_detail(state, registers);
        } else if self.cpu.count_nmi() >= state.next_upkeep {
            self.aside().upkeep(state, registers);
        }
        state.group.set_frozen_in_nmi(hardware, false);
        if let Unmask::AfterThaw(apic) = state.unmask {
            apic.unmask_lvtpc(hardware);
        }
        overflows
    }

    /// Step 3 for each sampled counter from `first` on. Returns how many had overflowed.
    #[inline(always)]
    fn take_overflows(&self, state: &mut CpuState, first: usize, at: Interrupted) -> i32 {
        let mut overflows = 0;
        for position in first..state.plain {
            if let Some((event, counter, skid)) = state.find_overflow(self.hardware, position) {
                // Its NMI may come at any moment, and once the counter is loaded would find no cause.
                if at.is_none() {
                    self.expect_nmis(1);
                }
                counter.arm(self.hardware, self.take_sample_by_call(event, skid, at));
                overflows += 1;
            }
        }
        overflows
    }

    /// Takes the sample for an overflow that was found `skid` events late, and returns the number of
    /// events until the next.
    #[inline(always)]
    fn take_sample(&self, event: &mut EventState, skid: u64, at: Interrupted, now: u64) -> u32 {
        let (overflows, until_next) = event.period.overflowed(skid, at.is_some());
        if let Some(overflows) = overflows {
            self.record(event, overflows, at, now);
        }
        if at.is_some() {
            self.cpu.charge_time(self.hardware, now);
        }
        until_next
    }

    /// The same code, compiled once for all callers but the commonest. If it were inlined in a loop, the
    /// compiler would move its preparations out of the loop, and every NMI would pay for them.
    #[inline(never)]
    pub(super) fn take_sample_by_call(
        &self,
        event: &mut EventState,
        skid: u64,
        at: Interrupted,
    ) -> u32 {
        self.take_sample(event, skid, at, self.hardware.ticks())
    }

    /// Writes a sample to the ring, or calls the probe's function in its place.
    #[inline(always)]
    fn record(&self, event: &EventState, overflows: Overflows, at: Interrupted, now: u64) {
        if let Some(callback) = event.callback {
            return call_probe(callback, self.cpu, overflows, at);
        }
        let Some(entry) = self.cpu.ring.reserve() else {
            return event.period.totals.lost_ring_full.add(overflows.weight());
        };
        let out = entry::stack_words(&entry);
        let stack_words = match (at, event.depth) {
            (Some(at), 0) => stack::address_only(at.instruction_pointer, out),
            (Some(at), depth) => stack::capture(self.stack_reader(), at, depth, out),
            (None, _) => stack::address_only(overflow_within_hook(), out),
        };
        let task = self.cpu.task.load(Relaxed);
        entry::commit_sample(entry, overflows, task, now, at, (0, stack_words));
    }
}

/// What only some NMIs do.
impl<K: Kernel, H: Hardware> ThisCpu<'_, K, H> {
    /// Step 3 on a CPU that samples in detail, where the usual one finds nothing.
    #[cold]
    #[inline(never)]
    fn take_overflows_in_detail(&self, state: &mut CpuState, at: &Registers) -> i32 {
        let overflows = self.extend(state, Step::Overflows(Some(at)));
        if overflows != 0 && self.cpu.count_nmi() >= state.next_upkeep {
            self.upkeep(state, at);
        }
        overflows
    }

    /// Step 5, for an NMI that found anything but just one overflow.
    #[cold]
    fn finish_nmi(&self, access: Access<CpuState>, registers: &Registers, overflows: i32) -> Nmi {
        let causes = overflows + self.take_other_causes(registers);
        if self.cpu.mailbox.has_pending() {
            self.while_frozen(access, Some(registers), None);
        }
        self.claim_nmi(causes)
    }

    /// Freezes all counters, takes their overflows, carries out any commands, and runs a hook's `work`.
    pub(super) fn while_frozen(
        &self,
        mut access: Access<CpuState>,
        at: Interrupted,
        work: Option<&mut Work<K, H>>,
    ) {
        let (Some(identity), hardware) = (self.cpu.identity.get(), self.hardware) else {
            return;
        };
        access.with_state(|state| {
            state.group.set_frozen(hardware, true);
            let overflows = match state.is_in_detail {
                true => self.extend(state, Step::Overflows(None)),
                false => self.take_overflows(state, 0, None),
            };
            if overflows != 0 {
                // If the overflow's NMI was lost, nothing else would let the next one through.
                state.group.clear_overflows(hardware);
                identity.unmask_lvtpc(hardware);
            }
        });
        if self.cpu.mailbox.has_pending() {
            // If a foreign NMI was deferred as though it were an overflow's, this has gone below zero.
            self.cpu.expected_nmis.fetch_max(0, AcqRel);
            if self.run_commands(identity, &mut access) & command::TICK != 0 {
                access.with_state(|state| self.take_tick(state, at));
            } else {
                // IBS is not frozen, so it may have deferred an NMI since, which the commands have forgotten.
                access.with_state(|state| self.extend(state, Step::Overflows(None)));
            }
        }
        if let Some(work) = work
            && access.with_state(|state| work(self, Some(state))).is_none()
        {
            work(self, None);
        }
        access.with_state(|state| state.group.set_frozen(hardware, false));
    }

    /// Takes one tick of the timer, which stands in for a counter where there is no PMU.
    pub(super) fn take_tick(&self, state: &mut CpuState, at: Interrupted) {
        let Some(event) = state.events.first_mut() else {
            return;
        };
        if state.tick_nanoseconds == 0 || event.per_task && state.task.is_none() {
            return;
        }
        event.total = event.total.wrapping_add(state.tick_nanoseconds.into());
        event.left = event.left.saturating_sub(1);
        if event.left == 0 {
            event.left = self.take_sample_by_call(event, 0, at);
            if let Some(at) = at.filter(|_| self.cpu.count_nmi() >= state.next_upkeep) {
                state.nmi_began = self.hardware.ticks();
                self.upkeep(state, at);
            }
        }
    }

    /// Takes an excerpt of the code, and reviews the periods, if either is due.
    #[cold]
    fn upkeep(&self, state: &mut CpuState, registers: &Registers) {
        let (ring, statistics, now) = (&self.cpu.ring, &self.cpu.statistics, state.nmi_began);
        let nmis = self.cpu.sampling_nmis();
        // Samples come before excerpts when the ring runs short.
        if state.excerpts.is_due(nmis) && ring.used() <= ring.capacity() / 4 {
            self.take_excerpt(state, registers, now);
        }
        let governor = &mut state.governor;
        governor.relieve_ring(&mut state.events, ring);
        if let Some(storm_limit) = governor.review(statistics, registers, self.clock, now) {
            let line_doublings = self.line_doublings.load(Relaxed);
            let throttled = governor.adjust(&mut state.events, storm_limit, line_doublings, ring);
            statistics.throttled.add(throttled);
        }
        state.next_upkeep = state.excerpts.due.min(governor.next_nmi(nmis, ring));
    }

    fn take_excerpt(&self, state: &mut CpuState, registers: &Registers, now: u64) {
        let (task, last_load) = (self.cpu.task.load(Relaxed), self.registry.last_load.get());
        let (address, nmis) = (registers.instruction_pointer, self.cpu.sampling_nmis());
        if !state.excerpts.wants(address, task, last_load, nmis) {
            return;
        }
        let in_nmi = state.tick_nanoseconds == 0 || self.setup.nmi_timer.is_some();
        let is_direct = in_nmi && self.setup.reads_code;
        // SAFETY: the registers come from `handle_nmi`, unless the kernel's own timer is being sampled.
        let code =
            unsafe { excerpt::read(self.hardware, self.stack_reader(), registers, is_direct) };
        if let Some((address, code)) = code {
            let excerpt = Excerpt {
                task,
                time: (now >> Sample::TIME_SHIFT) as u32,
                address,
                user: registers.privilege() == Privilege::User,
                code,
            };
            state.excerpts.taken += 1;
            entry::push_encoded(&self.cpu.ring, &excerpt.to_record());
        }
    }

    /// Finds out whether this hypervisor masks LVTPC with each overflow's NMI, and unmasks it.
    #[cold]
    fn decide_unmask(&self, state: &mut CpuState, apic: LocalApic) {
        // Another CPU's NMI can find an overflow whose own NMI has yet to mask the entry.
        if !self.cpu.mailbox.has_pending() && self.has_overflowed() {
            state.unmask = match apic.lvtpc_is_masked(self.hardware) {
                true => Unmask::BeforeThaw(apic),
                false => Unmask::Never,
            };
        }
        apic.unmask_lvtpc(self.hardware);
    }
}

#[cold]
fn call_probe(callback: Callback, cpu: &Cpu, overflows: Overflows, registers: Option<&Registers>) {
    callback(&Overflow {
        event: overflows.event().into(),
        cpu: cpu.index.into(),
        task: Task::from_raw(cpu.task.load(Relaxed)),
        periods: overflows.weight(),
        registers: registers.copied(),
    });
}

/// Stands in the profile for overflows that fall within the driver's hooks, where the interrupted
/// address is not known. It returns its own address, which also keeps it distinct from other functions.
#[inline(never)]
extern "C" fn overflow_within_hook() -> usize {
    (overflow_within_hook as *const ()).addr()
}
