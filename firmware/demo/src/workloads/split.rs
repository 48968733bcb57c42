//! Two functions that retire instructions 3:1.

use barepmc_demo_user::retire;

use super::{about_a_million, in_rounds};
use crate::{arch, current_cpu, println};

#[unsafe(no_mangle)]
#[inline(never)]
fn three_quarters(quarter: usize) {
    retire!(3 * quarter);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn one_quarter(quarter: usize) {
    retire!(quarter);
}

pub(super) fn split(rounds: usize) {
    in_rounds(rounds, |round| {
        three_quarters(about_a_million(round));
        one_quarter(about_a_million(round));
    });
}

pub(super) fn masked(rounds: usize) {
    in_rounds(rounds, |round| {
        arch::disable_interrupts();
        three_quarters(about_a_million(round));
        arch::enable_interrupts();
        one_quarter(about_a_million(round));
    });
}

pub(super) fn chatty(rounds: usize) {
    in_rounds(rounds, |round| {
        three_quarters(about_a_million(round));
        println!(
            "chatty: cpu {} round {round}: pack my box with five dozen liquor jugs",
            current_cpu()
        );
        one_quarter(about_a_million(round));
    });
}
