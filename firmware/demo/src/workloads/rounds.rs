//! Repeating a round of work on every CPU.

use barepmc::Scope;

use crate::profiler::{self, PROFILER};
use crate::smp;

/// The instructions in a unit of work.
pub(super) const MILLION: usize = 1_000_000;

/// Runs `round` this many times on every CPU, and pumps the line after each.
pub(super) fn in_rounds(rounds: usize, round: impl Fn(usize) + Sync) {
    if !PROFILER.has_pmu() && crate::options().rounds.is_none() {
        return repeat_for_the_timer(rounds, &round);
    }
    in_exact_rounds(rounds, round);
}

/// The same, even if a timer would need more rounds.
#[inline(always)]
pub(super) fn in_exact_rounds(rounds: usize, round: impl Fn(usize) + Sync) {
    smp::on_every_cpu(|| {
        for number in 0..rounds {
            round(number);
            profiler::pump();
        }
    });
}

/// A timer samples at the same rate however fast the CPU is, so the rounds are repeated until it
/// has seen enough of them. Pumping is rare, since QEMU holds ticks back during port I/O and they
/// would fall in step with the rounds.
fn repeat_for_the_timer(rounds: usize, round: &(dyn Fn(usize) + Sync)) {
    const ENOUGH_NANOSECONDS: u64 = 2_000_000_000;
    // In case no tick arrives.
    const MOST_PASSES: usize = 300;
    for pass in 0..MOST_PASSES {
        // The first passes are short, since one round may be enough on a slow machine.
        let rounds = rounds.min(1 << pass.min(16));
        smp::on_every_cpu(|| (0..rounds).for_each(round));
        profiler::pump();
        let sampled = PROFILER.read(0, Scope::System);
        if !(PROFILER.is_measuring() && sampled.is_ok_and(|time| time.count < ENOUGH_NANOSECONDS)) {
            break;
        }
    }
}
