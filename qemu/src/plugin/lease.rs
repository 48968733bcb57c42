//! The probes of precise sampling, which are removed again once no CPU uses it.
//!
//! They slow a guest down several times. Unlike those of counters, no count depends on their staying.

use std::sync::Mutex;

use super::cpu::Cpu;
use super::probes::Probes;

/// The instructions for which a CPU must do without the probes before they go. A kernel switches
/// precise sampling off in each interrupt and for other tasks, and translating again is slow too.
const GRACE: u64 = 10_000_000;

/// How many CPUs sample precisely. Leased probes come and go only under this lock.
static HOLDERS: Mutex<u32> = Mutex::new(0);

#[derive(Default)]
pub struct Lease {
    /// The probes that this CPU has leased, and that were still there when it last looked.
    pub probes: Probes,
    is_held: bool,
    /// The count of retired instructions at which this CPU has them removed.
    pub expiry: Option<u64>,
}

impl Cpu {
    /// Says which probes precise sampling needs on this CPU now, if any.
    pub fn lease(&mut self, probes: Probes) {
        let is_held = probes != Probes::default();
        if is_held == self.lease.is_held && self.lease.probes.has(probes) {
            return;
        }
        let mut holders = HOLDERS.lock().unwrap();
        *holders = *holders + u32::from(is_held) - u32::from(self.lease.is_held);
        let probes = self.lease.probes.with(probes);
        probes.lease();
        self.lease = Lease {
            probes,
            is_held,
            expiry: (!is_held).then(|| self.retired() + GRACE),
        };
    }

    /// Has the probes removed if it is time, and notices if another CPU has done that.
    pub fn review_lease(&mut self) {
        let Some(expiry) = self.lease.expiry else {
            return;
        };
        if self.retired() >= expiry {
            if let 0 = *HOLDERS.lock().unwrap() {
                Probes::end_leases();
            }
        } else if Probes::leased().has(self.lease.probes) {
            return;
        }
        self.lease = Lease::default();
        self.probes = self.kept_probes;
        self.stops.clear();
    }
}
