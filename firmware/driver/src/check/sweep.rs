//! Tries every event, to show which count.

use barepmc_events::{Event, Portable};
use barepmc_wire::{Error, Mode};

use super::{cpu::Cpu, report::Report, rig::Rig, work};

/// Counts each event over the same work, on one of the `sound` counters.
pub(super) fn sweep(cpu: &Cpu, sound: u64, report: &mut Report) {
    let portable = (Portable::ALL.iter()).map(|&id| Event::portable(id));
    for event in portable.chain((cpu.test.events)(cpu.info.pmu).iter().copied()) {
        let count = Rig::claim(cpu, event, sound, Mode::Count).map(|rig| {
            let _off = cpu.interrupts_off();
            rig.run_from(0, &work::varied)
        });
        let name = format_args!("event {}", event.name());
        let why = match count {
            Ok(count @ 1..) => {
                report.info(name, format_args!("{count}"));
                continue;
            }
            Ok(0) => "0, though the work may not cause it",
            Err(Error::NotModelled { .. }) => "not modelled",
            Err(Error::NoSuchEvent { .. }) => "not on this CPU",
            Err(Error::NoCounterFree { .. }) => "not tried: no sound counter takes it",
            Err(_) => "not supported",
        };
        report.info(name, format_args!("{why}"));
    }
}
