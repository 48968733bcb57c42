//! Work whose profile is known beforehand.
//!
//! The functions that an answer names are exported, so that their names are short and no two are
//! merged. Their inner loops are in assembly, so that both widths retire the same instructions.

mod counting;
mod data;
mod memory;
mod mix;
mod places;
mod rounds;
mod sharing;
mod split;
mod stacks;
mod stress;
mod tasks;

use crate::options::Options;

/// A workload.
pub struct Workload {
    /// Its name on the command line.
    pub name: &'static str,
    default_rounds: usize,
    body: fn(usize),
}

const fn workload(name: &'static str, default_rounds: usize, body: fn(usize)) -> Workload {
    Workload {
        name,
        default_rounds,
        body,
    }
}

/// Every workload. The first is the default.
pub const ALL: &[Workload] = &[
    workload("mix", 100, mix::mix),
    workload("split", 25, split::split),
    workload("masked", 25, split::masked),
    workload("chatty", 25, split::chatty),
    workload("deep", 25, stacks::deep),
    workload("leaf", 25, stacks::leaf),
    workload("wide", 100, stacks::wide),
    workload("cache", 20, memory::cache),
    workload("steady", 2000, memory::steady),
    workload("data", 32, data::data),
    workload("places", 16, places::places),
    workload("sharing", 10, sharing::sharing),
    workload("loop", 1, counting::known_loop),
    workload("interrupts", 1, counting::interrupts),
    workload("tasks", 40, tasks::tasks),
    workload("serve", 1, tasks::serve),
    workload("user", 40, tasks::user),
    workload("stress", 100, stress::stress),
];

impl Workload {
    /// Runs it once, from CPU 0.
    pub fn run(&self, options: &Options) {
        (self.body)(options.rounds.map_or(self.default_rounds, Into::into));
    }
}
