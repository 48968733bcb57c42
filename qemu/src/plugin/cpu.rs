//! The state of one virtual CPU, and the accounting that brings its PMU up to date.
//!
//! Events pile up in the clock and in a tally. They are settled, that is passed to the PMU, only
//! when something depends on them: an access, a change of ring, or an overflow.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::access::{Privilege, Reply};
use super::apic::Apic;
use super::clock::Clock;
use super::data::CoherentCaches;
use super::guest::{Guest, Register};
use super::lease::Lease;
use super::outside::Watch;
use super::precise::Running;
use super::probes::Probes;
use super::qemu::UserData;
use super::rewind::Rewind;
use super::shared_thread;
use super::svm::{SVM_ENABLE, Vmrun};
use super::trail::Trail;
use super::{MAX_CPUS, options};
use crate::events::PerEvent;
use crate::machine::cache::Hierarchy;
use crate::machine::exclusion::Exclusion;
use crate::machine::predictor::Predictor;
use crate::machine::report::Totals;
use crate::{Event, Pmu, Ring};

const NMI_MODE: u32 = 4;

/// The events that a branch itself can cause, and how many of each at most. The alarm rings that
/// much before they overflow a counter, since a branch can be undone only if it was seen to start.
const BRANCH_EVENTS: [Event; 19] = {
    use Event::*;
    [
        Branches,
        TakenBranches,
        BranchMisses,
        Loads,
        Stores,
        DataAccesses,
        DataMisses,
        DtlbMisses,
        L2Accesses,
        L2Misses,
        LoadL1Hits,
        LoadL1Misses,
        LoadL2Hits,
        LoadL2Misses,
        LoadsFromOtherCore,
        LoadsFromMemory,
        LoadTlbMisses,
        StoreTlbMisses,
        CallMisses,
    ]
};
const MOST_IN_A_BRANCH: u64 = 2;

/// The events other than instructions that have not been settled.
pub struct Tally {
    cpu: u32,
    counts: PerEvent,
    /// The counts at which the alarm rings.
    limits: PerEvent,
    /// Whether a count has reached its limit.
    reached: bool,
}

impl Tally {
    #[inline]
    pub fn note(&mut self, event: Event) {
        self.counts[event] += 1;
        if self.counts[event] == self.limits[event] {
            self.reached = true;
            Clock::with(self.cpu, |clock| clock.set_alarm(0));
        }
    }

    /// Whether a count has reached its limit since this was last asked.
    #[inline]
    pub fn take_reached(&mut self) -> bool {
        self.reached && std::mem::take(&mut self.reached)
    }
}

/// The handling of one of the PMU's NMIs.
pub struct NmiSpan {
    pub retired_at_delivery: u64,
    pub accesses: u64,
    /// The exceptions within it that have yet to return.
    pub nested: u32,
}

pub struct Cpu {
    pub index: u32,
    pub guest: Guest,
    pub pmu: Pmu,
    pub apic: Apic,
    pub tally: Tally,
    pub memory: Hierarchy,
    pub predictor: Predictor,
    pub exclusion: Exclusion,
    pub rewind: Rewind,
    pub trail: Trail,
    pub running: Running,
    /// After how many unsettled events of which kind a precise sample needs the CPU to stop.
    pub stops: Vec<(Event, u64)>,
    /// Held while the PMU samples data addresses.
    pub coherent_caches: Option<CoherentCaches>,
    /// The probes that this CPU's events have needed so far.
    pub kept_probes: Probes,
    pub lease: Lease,
    /// Those, and the ones that it has leased.
    pub probes: Probes,
    pub ring: Ring,
    /// Whether the interrupt flag is clear. Exact only with [`Probes::INTERRUPT_FLAG`].
    pub masked: bool,
    /// The last instruction may have changed `ring` or `masked`.
    pub context_stale: bool,
    /// The last instruction was an IRET.
    pub returning: bool,
    /// Exceptions raised since the last delivery.
    pub exceptions: u32,
    /// The trap flag was set at the last exception.
    pub single_stepping: bool,
    /// CR2 at the last exception.
    pub last_cr2: u64,
    /// The instruction pointer at the start of a block that ends in RDPMC.
    pub block_ip: u64,
    /// What the last instruction should have left in the registers.
    pub reply: Option<Reply>,
    /// What was changed to make the running RDPMC raise #GP.
    pub lost_privilege: Option<Privilege>,
    /// The PMU has sent an NMI that the CPU has yet to take.
    pub nmi_sent: bool,
    pub nmi: Option<NmiSpan>,
    /// Set while the CPU runs a hypervisor's guest.
    pub vmrun: Option<Vmrun>,
    /// What takes the place of the PMU when the guest is measured from outside.
    pub watch: Option<Box<Watch>>,
    /// Retired instructions that the PMU has been told of.
    settled: u64,
    boot: u32,
}

struct Slot {
    cpu: UnsafeCell<Cpu>,
    totals: Mutex<Totals>,
}

// SAFETY: `cpu` is reached only through `Cpu::with`, by one thread at a time.
unsafe impl Sync for Slot {}
// SAFETY: the only pointer in a `Cpu` is to a GLib buffer, which any thread may use.
unsafe impl Send for Slot {}

static SLOTS: [OnceLock<Box<Slot>>; MAX_CPUS] = [const { OnceLock::new() }; MAX_CPUS];
/// How often the machine has started from its reset vector.
static BOOTS: AtomicU32 = AtomicU32::new(0);

fn slot(index: u32) -> &'static Slot {
    SLOTS[index as usize]
        .get()
        .expect("QEMU announces a CPU before it runs")
}

pub extern "C" fn create(index: u32, _: UserData) {
    let cpu = Cpu {
        index,
        // SAFETY: this is a callback of CPU `index`, as are all users of its slot.
        guest: unsafe { Guest::new() },
        pmu: options().pmu(),
        apic: Apic::default(),
        tally: Tally {
            cpu: index,
            counts: PerEvent::default(),
            limits: PerEvent::UNLIMITED,
            reached: false,
        },
        memory: Hierarchy::new(options().model.family.prefetches()),
        predictor: Predictor::new(),
        exclusion: Exclusion::default(),
        rewind: Rewind::default(),
        trail: Trail::default(),
        running: Running::default(),
        stops: Vec::new(),
        coherent_caches: None,
        kept_probes: Probes::default(),
        lease: Lease::default(),
        probes: Probes::default(),
        ring: Ring::Kernel,
        masked: true,
        context_stale: false,
        returning: false,
        exceptions: 0,
        single_stepping: false,
        last_cr2: 0,
        block_ip: 0,
        reply: None,
        lost_privilege: None,
        nmi_sent: false,
        nmi: None,
        vmrun: None,
        watch: None,
        settled: 0,
        boot: BOOTS.load(Relaxed),
    };
    // A CPU that is unplugged and plugged in again keeps its slot.
    SLOTS[index as usize].get_or_init(|| {
        let (cpu, totals) = (UnsafeCell::new(cpu), Mutex::default());
        Box::new(Slot { cpu, totals })
    });
    shared_thread::notice_cpu();
    if options().is_outside() {
        Clock::with(index, |clock| clock.set_alarm(0));
    }
}

pub fn is_multiprocessor() -> bool {
    SLOTS[1].get().is_some()
}

pub fn all_totals() -> Vec<Totals> {
    let slots = SLOTS.iter().map_while(OnceLock::get).zip(0..);
    let totals = slots.map(|(slot, index)| Totals {
        instructions: Clock::with(index, Clock::retired),
        ..slot.totals.lock().unwrap().clone()
    });
    totals.collect()
}

impl Cpu {
    /// Lends the state of CPU `index`.
    ///
    /// # Safety
    ///
    /// Call this only from a callback of that CPU, and not from within `visit`.
    #[inline]
    pub unsafe fn with<T>(index: u32, visit: impl FnOnce(&mut Self) -> T) -> T {
        // SAFETY: QEMU runs a CPU's callbacks one after another, so this is the only reference.
        visit(unsafe { &mut *slot(index).cpu.get() })
    }

    pub fn update_totals(&self, update: impl FnOnce(&mut Totals)) {
        update(&mut slot(self.index).totals.lock().unwrap());
    }

    pub fn retired(&self) -> u64 {
        Clock::with(self.index, Clock::retired)
    }

    /// How often `event` has occurred since the PMU was last told.
    pub fn unsettled(&self, event: Event) -> u64 {
        match event {
            Event::Instructions | Event::Cycles | Event::MaskedCycles => {
                self.retired().saturating_sub(self.settled)
            }
            _ => self.tally.counts[event],
        }
    }

    /// Makes the next block start by calling [`Cpu::attend`].
    pub fn ring_alarm(&self) {
        Clock::with(self.index, |clock| clock.set_alarm(0));
    }

    /// Tells the PMU of all events so far. The alarm must be set again afterwards.
    pub fn settle(&mut self) {
        self.notice_reset();
        self.review_lease();
        // A fault can take back an instruction that was already settled.
        let instructions = self.retired().saturating_sub(self.settled);
        self.settled += instructions;
        let mut counts = std::mem::take(&mut self.tally.counts);
        if !self.exclusion.is_active() {
            counts[Event::Instructions] = instructions;
            counts[Event::Cycles] = instructions;
            counts[Event::MaskedCycles] = if self.masked { instructions } else { 0 };
        }
        if options().is_outside() {
            // Every CPU has the probes of the plan from the start.
            self.probes = self.probes.with(Probes::installed());
            let ring = self.ring;
            return self.watch().count(&counts, ring);
        }
        let before = self.pmu.overflows();
        self.pmu.count_all(&counts, self.ring);
        let overflows = self.pmu.overflows() - before;
        if overflows > 0 {
            self.update_totals(|totals| totals.overflows += overflows);
        }
    }

    /// Sends the interrupt that the PMU asks for, if any, and returns whether it got through. Call
    /// this only between blocks: with `-icount`, QEMU aborts at an interrupt from within one.
    pub fn send_interrupt(&mut self) -> bool {
        if !self.pmu.requests_interrupt() {
            return false;
        }
        let Some(message) = self.apic.deliver(&mut self.guest, &mut self.pmu) else {
            return false;
        };
        self.nmi_sent |= message >> 8 == NMI_MODE;
        self.update_totals(|totals| totals.interrupts += 1);
        true
    }

    /// How many more of each event may occur before the alarm, and whether it must ring in any case.
    fn headroom(&self) -> (PerEvent, bool) {
        if let Some(watch) = &self.watch {
            return watch.headroom(self.ring);
        }
        let mut limits = self.pmu.headroom(self.ring);
        for &(event, left) in &self.stops {
            limits[event] = limits[event].min(left);
        }
        if let Some(expiry) = self.lease.expiry {
            let left = expiry.saturating_sub(self.retired());
            limits[Event::Instructions] = limits[Event::Instructions].min(left);
        }
        let mut is_near_overflow = false;
        for event in BRANCH_EVENTS {
            limits[event] = limits[event].saturating_sub(MOST_IN_A_BRANCH);
            is_near_overflow |= limits[event] == 0;
        }
        (limits, is_near_overflow)
    }

    /// Sets the alarm for the next overflow, or for the next block if work is waiting there.
    pub fn set_alarm(&mut self) {
        if self.probes.has(Probes::STEPS) {
            self.plan_stops();
        }
        let (limits, is_near_overflow) = self.headroom();
        self.tally.limits = limits;
        let waiting = is_near_overflow
            || self.rewind.is_replaying
            || self.pmu.requests_interrupt()
            || self.context_stale
            || self.reply.is_some()
            || !Probes::installed().has(self.probes);
        let instructions = if waiting {
            0
        } else if self.exclusion.is_active() {
            u64::MAX
        } else {
            let masked = if self.masked {
                limits[Event::MaskedCycles]
            } else {
                u64::MAX
            };
            limits[Event::Instructions]
                .min(limits[Event::Cycles])
                .min(masked)
        };
        Clock::with(self.index, |clock| clock.set_alarm(instructions));
    }

    /// At the reset vector. Resets every PMU, each when its CPU next looks.
    pub fn machine_reset(&mut self) {
        // A hypervisor's guest starts there too, but with SVM enabled.
        if self.guest.get(Register::Efer) & SVM_ENABLE == 0 {
            BOOTS.fetch_add(1, Relaxed);
        }
    }

    pub fn notice_reset(&mut self) {
        let boot = BOOTS.load(Relaxed);
        if self.boot != boot {
            self.boot = boot;
            self.pmu = options().pmu();
            self.apic = Apic::default();
            self.exclusion = Exclusion::default();
            self.rewind = Rewind::default();
            self.coherent_caches = None;
            self.lease(Probes::default());
            (self.nmi_sent, self.nmi, self.vmrun) = (false, None, None);
        }
    }
}
