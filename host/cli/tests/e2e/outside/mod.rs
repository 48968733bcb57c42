//! Profiles of kernels that have no driver.

mod chains;
mod console;
mod copied;
mod data;
mod emulator;
mod exact;
pub mod kernels;
mod stub;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::support::{Outcome, Sandbox, wait_for};

/// Goes through QEMU's stub, whatever else would work.
const THROUGH_STUB: &str = "--cpu none --accel tcg --qemu kernel.elf";

/// The samples of each folded stack in `barepmc.data`.
#[derive(Debug)]
struct Stacks(BTreeMap<String, u64>);

impl Stacks {
    fn read(sandbox: &Sandbox, options: &str) -> Self {
        let folded = sandbox.run(&format!("export --format folded -o - {options}"));
        let lines = folded
            .stdout
            .lines()
            .filter_map(|line| line.rsplit_once(' '));
        Self(
            lines
                .map(|(stack, count)| (stack.into(), count.parse().unwrap()))
                .collect(),
        )
    }

    /// The samples of the stacks that end in `end`.
    fn ending(&self, end: &str) -> u64 {
        let stacks = self.0.iter().filter(|it| it.0.ends_with(end));
        stacks.map(|it| it.1).sum()
    }

    /// Asserts that `leaf` has samples, and that all of them have these `callers` and no others.
    #[track_caller]
    fn assert_callers(&self, callers: &str, leaf: &str) {
        let right = self.0.get(&format!("{callers}{leaf}")).copied();
        assert_eq!(right, Some(self.ending(leaf)), "{self:#?}");
    }
}

/// Records until `is_enough`, however slow the machine, and then presses Ctrl-C.
fn record_until(sandbox: &Sandbox, words: &str, is_enough: impl Fn() -> bool) -> Outcome {
    let mut record = sandbox.spawn(&mut sandbox.barepmc(&format!("record {words}")));
    wait_for("enough samples", || {
        std::thread::sleep(Duration::from_millis(300));
        (record.has_ended() || is_enough()).then_some(())
    });
    if !record.has_ended() {
        record.signal("INT");
    }
    record.wait().succeeds()
}

/// Records until some stack ends in each of `ends`.
fn record_all_of(sandbox: &Sandbox, words: &str, ends: &[&str]) -> (Outcome, Stacks) {
    let outcome = record_until(sandbox, words, || {
        let stacks = Stacks::read(sandbox, "");
        ends.iter().all(|end| stacks.ending(end) >= 20)
    });
    (outcome, Stacks::read(sandbox, ""))
}
