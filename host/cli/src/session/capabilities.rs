//! Fits a measurement to what the kernel's driver says that it can do.

use anyhow::bail;
use barepmc_wire::{Capabilities, Cpu, Detail, EventConfig, MAX_DEPTH, Mode};

use super::detail;
use super::plan::{self, Chosen};
use crate::term;

/// Refuses detail that the `driver` was built without, and gives up what was only wished for.
pub fn check_detail(events: &mut [Chosen], driver: Capabilities) -> anyhow::Result<()> {
    if driver.has(Capabilities::DETAIL) {
        return Ok(());
    }
    for Chosen {
        config, required, ..
    } in events
    {
        if *required != Detail::NONE {
            bail!(
                "cannot measure {}: {} needs a part of the driver that this kernel leaves out\n\
                 help: add `Setup::detail`, or in C `barepmc_use_detail`, with this release's driver\n\
                 help: under --qemu, `--no-driver` needs no change to the kernel",
                config.name,
                detail::words_for(*required),
            );
        }
        if config.mode.detail() != Detail::NONE {
            config.mode = Mode::SampleAtRandom;
            detail::tell_precision(config);
        }
    }
    Ok(())
}

/// Replaces what the `driver` cannot do by the nearest thing that it can.
pub fn suit_driver(events: &mut Vec<Chosen>, driver: Capabilities, virtual_cpu: Option<&Cpu>) {
    let mut lacks_copies = false;
    for Chosen { config, .. } in events.iter_mut() {
        if config.mode == Mode::SampleAtRandom && !driver.has(Capabilities::RANDOM_SAMPLING) {
            config.mode = Mode::Sample;
        }
        if EventConfig::bytes_to_copy(config.depth) != 0 && !driver.has(Capabilities::STACK_COPIES)
        {
            (config.depth, lacks_copies) = (MAX_DEPTH as u8, true);
        }
    }
    if lacks_copies {
        term::warn(
            "the kernel's driver cannot copy stacks, so it follows frame pointers instead\n\
             help: build the kernel with this release's driver, or pass --no-driver",
        );
    }
    if let Some(cpu) = virtual_cpu.filter(|_| !driver.has(Capabilities::CHECKED_COUNTERS)) {
        leave_room_for_watchdog(events, cpu);
    }
}

/// KVM offers the counter that its host's NMI watchdog holds, and an event on it reads about 0.
fn leave_room_for_watchdog(events: &mut Vec<Chosen>, cpu: &Cpu) {
    let general = (cpu.counters as u32).count_ones() as usize;
    if events.len() < general.max(2) {
        return;
    }
    while events.len() >= plan::usual_counters(cpu).max(2)
        && events.pop_if(|it| it.optional).is_some()
    {}
    if events.len() >= general && events.iter().any(|event| !event.optional) {
        term::warn(format!(
            "if the host's NMI watchdog holds a counter, one of these events will read about 0\n\
             help: measure at most {} at once, or build the kernel with this release's driver",
            general - 1
        ));
    }
}
