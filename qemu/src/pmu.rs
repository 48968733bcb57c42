//! One CPU's counters: what they count, when they overflow, and the interrupt that follows.

use crate::events::PerEvent;
use crate::ibs::Ibs;
use crate::lbr::LastBranches;
use crate::models::Family;
use crate::{Defect, Event, Model};

pub(crate) const COUNT_USER: u64 = 1 << 16;
pub(crate) const COUNT_KERNEL: u64 = 1 << 17;
pub(crate) const INTERRUPT: u64 = 1 << 20;
pub(crate) const ENABLE: u64 = 1 << 22;
const GUEST_ONLY: u64 = 1 << 40;
const HOST_ONLY: u64 = 1 << 41;
/// The mask bit of an entry in the local APIC's vector table.
pub(crate) const LVT_MASKED: u32 = 1 << 16;
const MODE_AND_VECTOR: u32 = 0x7FF;
/// The entries of AMD's extended local vector table. IBS uses the first.
pub(crate) const EXTENDED_LVT_ENTRIES: usize = 4;
// IA32_DEBUGCTL.
const RECORD_BRANCHES: u64 = 1;
const FREEZE_BRANCHES: u64 = 1 << 11;
const FREEZE_COUNTERS: u64 = 1 << 12;
/// Where the bits of fixed counters start in the global registers.
const FIRST_FIXED_BIT: usize = 32;
/// Instructions from an interrupt to its needless repeat: enough that the two do not merge.
const REPEAT_DELAY: u64 = 20;

/// The privilege at which events occur.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    /// Ring 0.
    Kernel,
    /// Rings 1 to 3.
    User,
}

/// Which side of AMD's Secure Virtual Machine a CPU is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SvmMode {
    /// EFER.SVME is clear. A counter with GuestOnly or HostOnly counts nothing.
    Disabled,
    /// In the hypervisor.
    Host,
    /// Between VMRUN and #VMEXIT.
    Guest,
}

/// How far a counter is on the way to a PEBS record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assist {
    Idle,
    /// It has overflowed.
    Armed,
    /// The event after that has occurred, and then `surplus` more.
    Triggered {
        surplus: u64,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Counter {
    pub value: u64,
    /// The select register. A fixed counter keeps its control bits in the same layout.
    pub select: u64,
    /// What the counter advances on, if that is modelled.
    pub event: Option<Event>,
    /// The counter's bit in the global control and status registers.
    pub global_bit: u64,
    pub assist: Assist,
    dead: bool,
}

/// The PMU of one CPU, with the registers of its local APIC through which it interrupts.
#[derive(Clone, Debug)]
pub struct Pmu {
    pub(crate) model: &'static Model,
    /// The general counters, then the fixed ones.
    pub(crate) counters: Vec<Counter>,
    /// The bits that a counter really has.
    pub(crate) value_mask: u64,
    pub(crate) fixed_control: u64,
    pub(crate) global_control: u64,
    pub(crate) global_status: u64,
    pub(crate) offcore_response: u64,
    pub(crate) load_latency: u64,
    pub(crate) pebs_enable: u64,
    /// IA32_DS_AREA.
    pub(crate) debug_store: u64,
    pub(crate) debug_control: u64,
    pub(crate) last_branches: LastBranches,
    pub(crate) ibs: Ibs,
    pub(crate) retired: u64,
    pub(crate) svm_mode: SvmMode,
    overflows: u64,
    lvtpc: u32,
    extended_lvt: [u32; EXTENDED_LVT_ENTRIES],
    /// Instructions from an overflow to its interrupt, or `None` if that never comes.
    interrupt_delay: Option<u64>,
    /// Instructions until the interrupt that is on its way.
    interrupt_in: Option<u64>,
    pub(crate) flaws: Flaws,
}

/// The defects that need no number.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flaws {
    counts_twice: bool,
    pub rdpmc_reads_zero: bool,
    saturates: bool,
    ignores_rings: bool,
    interrupts_once: bool,
    interrupts_twice: bool,
    /// Whether the interrupt that is on its way is such a second one.
    is_repeating: bool,
}

impl Pmu {
    /// A PMU as it is after reset.
    pub fn new(model: &'static Model) -> Self {
        let counter = |bit: usize, event| Counter {
            value: 0,
            select: 0,
            event,
            global_bit: 1 << bit,
            assist: Assist::Idle,
            dead: false,
        };
        let general = (0..model.general_counters).map(|i| counter(i, None));
        let fixed_events = [Event::Instructions, Event::Cycles, Event::Cycles];
        let fixed =
            (0..model.fixed_counters).map(|j| counter(FIRST_FIXED_BIT + j, Some(fixed_events[j])));
        Self {
            model,
            counters: general.chain(fixed).collect(),
            value_mask: (1 << model.width) - 1,
            fixed_control: 0,
            global_control: (1 << model.general_counters) - 1,
            global_status: 0,
            offcore_response: 0,
            load_latency: 0,
            pebs_enable: 0,
            debug_store: 0,
            debug_control: 0,
            last_branches: LastBranches::new(
                model.family.branch_depth(),
                model.family == Family::Nehalem,
            ),
            ibs: Ibs::default(),
            retired: 0,
            svm_mode: SvmMode::Disabled,
            overflows: 0,
            lvtpc: LVT_MASKED,
            extended_lvt: [LVT_MASKED; _],
            interrupt_delay: Some(0),
            interrupt_in: None,
            flaws: Flaws::default(),
        }
    }

    /// Makes the PMU misbehave.
    ///
    /// # Panics
    ///
    /// If the defect names a counter that the model lacks.
    #[must_use]
    pub fn with_defect(mut self, defect: Defect) -> Self {
        let general = &mut self.counters[..self.model.general_counters];
        match defect {
            Defect::DeadCounter(index) => general[index].dead = true,
            Defect::Narrow(bits) => self.value_mask &= (1 << bits.min(63)) - 1,
            Defect::NoInterrupt => self.interrupt_delay = None,
            Defect::LateInterrupt(delay) => self.interrupt_delay = Some(delay),
            Defect::Miscounts => self.flaws.counts_twice = true,
            Defect::WrongRdpmc => self.flaws.rdpmc_reads_zero = true,
            Defect::NoOverflow => self.flaws.saturates = true,
            Defect::NoRingFilter => self.flaws.ignores_rings = true,
            Defect::InterruptsStop => self.flaws.interrupts_once = true,
            Defect::ExtraInterrupts => self.flaws.interrupts_twice = true,
            Defect::HeldByFirmware(index) => {
                let cycles = match self.model.family {
                    Family::P6 => 0x79,
                    Family::K7 | Family::Zen4 => 0x76,
                    _ => 0x3C,
                };
                general[index].select = cycles | COUNT_USER | COUNT_KERNEL | ENABLE;
                general[index].event = Some(Event::Cycles);
                if self.model.family == Family::P6 {
                    general[0].select |= ENABLE;
                }
            }
        }
        self
    }

    /// The processor that this PMU belongs to.
    pub fn model(&self) -> &'static Model {
        self.model
    }

    /// Sets the mode in which events occur from now on.
    pub fn set_svm_mode(&mut self, mode: SvmMode) {
        self.svm_mode = mode;
    }

    /// Lets `event` occur `times` times in `ring`. No event implies another: instructions do not
    /// advance a counter of cycles.
    pub fn count(&mut self, event: Event, ring: Ring, times: u64) {
        let mut tally = PerEvent::default();
        tally[event] = times;
        self.count_all(&tally, ring);
    }

    pub(crate) fn count_all(&mut self, tally: &PerEvent, ring: Ring) {
        let instructions = tally[Event::Instructions];
        self.retired = self.retired.wrapping_add(instructions);
        if let Some(left) = &mut self.interrupt_in {
            *left = left.saturating_sub(instructions);
        }
        self.ibs.advance(|event| tally[event]);
        // An overflow may freeze the counters, but only after each has had these events.
        let mut overflows = 0;
        for index in 0..self.counters.len() {
            if let Some(event) = self.counted_by(index, ring) {
                let events = u128::from(tally[event]) << u8::from(self.flaws.counts_twice);
                overflows += self.advance(index, events);
            }
        }
        self.request_interrupt(overflows);
    }

    /// Adds `events` to counter `index`. Returns how many overflows ask for an interrupt.
    pub(crate) fn advance(&mut self, index: usize, events: u128) -> u64 {
        let writes_records = self.writes_records(index);
        let counter = &mut self.counters[index];
        let sum = u128::from(counter.value) + events;
        counter.value = sum as u64 & self.value_mask;
        let wraps = (sum >> self.value_mask.trailing_ones()) as u64;
        if wraps > 0 && self.flaws.saturates {
            counter.value = self.value_mask;
            return 0;
        }
        let since_armed = match counter.assist {
            _ if events == 0 => return 0,
            _ if !writes_records => None,
            Assist::Idle => sum.checked_sub(u128::from(self.value_mask) + 1),
            Assist::Armed => Some(events),
            Assist::Triggered { surplus } => Some(1 + u128::from(surplus) + events),
        };
        counter.assist = match since_armed {
            None => Assist::Idle,
            Some(0) => Assist::Armed,
            Some(events) => Assist::Triggered {
                surplus: (events - 1) as u64,
            },
        };
        if wraps > 0 {
            self.global_status |= counter.global_bit;
        }
        wraps * u64::from(counter.select & INTERRUPT != 0)
    }

    /// Asks for the interrupt, unless `overflows` is 0, and freezes what IA32_DEBUGCTL names.
    pub(crate) fn request_interrupt(&mut self, overflows: u64) {
        if overflows == 0 {
            return;
        }
        self.overflows += overflows;
        self.interrupt_in = self.interrupt_in.or(self.interrupt_delay);
        if self.debug_control & FREEZE_BRANCHES != 0 {
            self.debug_control &= !RECORD_BRANCHES;
        }
        if self.debug_control & FREEZE_COUNTERS != 0 {
            self.global_control = 0;
        }
    }

    /// Whether counter `index` is enabled for `ring`, whatever its event.
    pub(crate) fn is_running(&self, index: usize, ring: Ring) -> bool {
        let counter = &self.counters[index];
        let ring_bit = match ring {
            _ if self.flaws.ignores_rings => COUNT_KERNEL | COUNT_USER,
            Ring::Kernel => COUNT_KERNEL,
            Ring::User => COUNT_USER,
        };
        let enabler = match self.model.family {
            Family::P6 => &self.counters[0],
            _ => counter,
        };
        counter.select & ring_bit != 0
            && enabler.select & ENABLE != 0
            && self.global_control & counter.global_bit != 0
    }

    fn counted_by(&self, index: usize, ring: Ring) -> Option<Event> {
        let counter = &self.counters[index];
        let sides = counter.select & (GUEST_ONLY | HOST_ONLY);
        let this_side = match self.svm_mode {
            SvmMode::Disabled => 0,
            SvmMode::Host => HOST_ONLY,
            SvmMode::Guest => GUEST_ONLY,
        };
        let is_on_side = sides == 0 || sides & this_side != 0;
        counter
            .event
            .filter(|_| is_on_side && !counter.dead && self.is_running(index, ring))
    }

    /// How many more times `event` must occur in `ring` to raise an interrupt, if it ever will.
    pub fn until_interrupt(&self, event: Event, ring: Ring) -> Option<u64> {
        Some(self.headroom(ring)[event]).filter(|&left| left != u64::MAX)
    }

    pub(crate) fn headroom(&self, ring: Ring) -> PerEvent {
        let mut headroom = PerEvent::UNLIMITED;
        headroom[Event::Instructions] = self.interrupt_in.unwrap_or(u64::MAX);
        for (index, counter) in self.counters.iter().enumerate() {
            if counter.select & INTERRUPT != 0
                && let Some(event) = self.counted_by(index, ring)
            {
                let left = (self.value_mask - counter.value) >> u8::from(self.flaws.counts_twice);
                headroom[event] = headroom[event].min(left + 1);
            }
        }
        headroom
    }

    /// For each counter that writes PEBS records: its event, and how many more of it in `ring` cause one.
    #[cfg(feature = "plugin")]
    pub(crate) fn until_records(&self, ring: Ring) -> impl Iterator<Item = (Event, u64)> {
        let sampling = (0..self.counters.len()).filter(|&index| self.writes_records(index));
        sampling.filter_map(move |index| {
            let counter = &self.counters[index];
            let until_armed = match counter.assist {
                Assist::Idle => self.value_mask - counter.value + 1,
                _ => 0,
            };
            let left = (until_armed >> u8::from(self.flaws.counts_twice)) + 1;
            Some((self.counted_by(index, ring)?, left))
        })
    }

    /// Whether PEBS is enabled on counter `index`, with an event that supports it.
    pub(crate) fn writes_records(&self, index: usize) -> bool {
        self.pebs_enable >> index & 1 != 0 && self.model.is_precise(self.counters[index].select)
    }

    /// The bits of the counters on which load latency is enabled.
    pub(crate) fn latency_counters(&self) -> u64 {
        self.pebs_enable >> 32 & self.pebs_enable
    }

    pub(crate) fn records_branches(&self) -> bool {
        self.debug_control & RECORD_BRANCHES != 0
    }

    /// How often counters with their interrupt bit set have overflowed, or a PEBS record has reached
    /// the threshold.
    pub fn overflows(&self) -> u64 {
        self.overflows
    }

    /// Reads LVTPC.
    pub fn lvtpc(&self) -> u32 {
        self.lvtpc
    }

    /// Writes LVTPC.
    pub fn set_lvtpc(&mut self, value: u32) {
        self.lvtpc = value;
    }

    /// Reads an entry of AMD's extended local vector table. IBS interrupts through entry 0.
    ///
    /// # Panics
    ///
    /// If `index` is above 3.
    pub fn extended_lvt(&self, index: usize) -> u32 {
        self.extended_lvt[index]
    }

    /// Writes such an entry.
    ///
    /// # Panics
    ///
    /// If `index` is above 3.
    pub fn set_extended_lvt(&mut self, index: usize, value: u32) {
        self.extended_lvt[index] = value & (LVT_MASKED | MODE_AND_VECTOR);
    }

    /// Whether an overflow or a sample is waiting for [`Pmu::take_interrupt`].
    pub fn requests_interrupt(&self) -> bool {
        self.interrupt_in == Some(0) || self.ibs.requests_interrupt
    }

    /// Passes an overflow through LVTPC, and returns the delivery mode and vector (0x400 for an
    /// NMI) of the interrupt that it raises. An overflow that finds LVTPC masked is lost.
    ///
    /// If no overflow is waiting, it passes a sample of IBS through its own entry in the same way.
    pub fn take_interrupt(&mut self) -> Option<u32> {
        if self.interrupt_in.take_if(|left| *left == 0).is_none() {
            let entry = self.extended_lvt[0];
            let passes = entry & LVT_MASKED == 0 && self.interrupt_delay.is_some();
            return (std::mem::take(&mut self.ibs.requests_interrupt) && passes).then_some(entry);
        }
        if self.lvtpc & LVT_MASKED != 0 {
            return None;
        }
        if self.flaws.interrupts_once {
            self.interrupt_delay = None;
        }
        self.flaws.is_repeating ^= self.flaws.interrupts_twice;
        if self.flaws.is_repeating {
            self.interrupt_in = Some(REPEAT_DELAY);
        } else if self.model.family.masks_on_delivery() {
            self.lvtpc |= LVT_MASKED;
        }
        Some(self.lvtpc & MODE_AND_VECTOR)
    }
}
