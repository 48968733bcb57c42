//! A kernel's refusal, as a sentence for the user of the host tool.

use barepmc_wire::{Code, Error, EventConfig, NoDetail, NoPmu};

const HOW_TO_GET_A_PMU: &str = "\
help: in QEMU, `--cpu corei7` emulates a PMU and `--cpu host` passes on KVM's; \
`barepmc qemu` gives either to a guest that you start yourself
help: `barepmc record -e time` profiles without one";

/// Why, and what to do.
pub fn reason(error: Error) -> String {
    match error {
        Error::NoPmu(NoPmu::Debugger) => {
            format!("{error}\nhelp: `barepmc record` and `barepmc top` sample time through it")
        }
        Error::NoPmu(_) => format!("{error}\n{HOW_TO_GET_A_PMU}"),
        _ => error.to_string(),
    }
}

/// Whether detail was refused that the event has, and this CPU does not report.
pub fn is_for_lack_of_hardware(error: Error) -> bool {
    let lies_with_event = [
        NoDetail::NO_INSTRUCTION,
        NoDetail::NO_DATA_EVENT,
        NoDetail::NOT_RANDOM,
    ];
    matches!(error, Error::NoDetail { cause, .. } if !lies_with_event.contains(&cause))
}

/// Names the event at fault, or else all of them.
pub fn explain<'a>(error: Error, events: impl Iterator<Item = &'a EventConfig>) -> anyhow::Error {
    let at_fault = |&(index, event): &(usize, &EventConfig)| match error {
        Error::NoPmu(_) => event.code != Code::Time,
        Error::NoSuchCpu { cpu } => event.cpus.contains(cpu.into()),
        Error::NoSuchTask { .. } | Error::NoTaskHooks => event.per_task,
        _ => error.event().is_none_or(|at| usize::from(at) == index),
    };
    let events = events.enumerate().filter(at_fault);
    let names: Vec<_> = events.map(|(_, event)| event.name.as_str()).collect();
    anyhow::anyhow!("cannot measure {}: {}", names.join(", "), reason(error))
}
