//! What each sample is to hold beyond its call chain, as the options and the event's spec ask.

use barepmc_events::internal::{Code, LOAD_LATENCY, Parts};
use barepmc_events::{Event, Portable, Precision};
use barepmc_wire::{Detail, EventConfig, Mode};

use crate::{exit, term};

pub const NOT_THROUGH_A_STUB: &str = "\
a debugger's stub only samples time, and sees no event's instruction, data or branches
help: under `--qemu KERNEL --cpu corei7` the emulator gives them, with or without the driver";

/// How one event was asked for.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub event: &'a Event,
    pub name: &'a str,
    pub precision: Precision,
    /// What `--data` and `--branches` ask for.
    pub options: Detail,
    pub exact_period: bool,
}

impl Wish<'_> {
    /// What a kernel must give, or else refuse the event.
    pub fn required(&self) -> anyhow::Result<Detail> {
        let (name, has_data) = (self.name, self.options.has(Detail::DATA));
        let detail = self.options.with(match self.precision {
            Precision::Exact => Detail::EXACT,
            Precision::Near => Detail::PRECISE,
            Precision::Any if has_data => Detail::EXACT,
            _ if has_data || self.is_load_latency() => Detail::PRECISE,
            _ => Detail::NONE,
        });
        if detail == Detail::NONE {
            return Ok(detail);
        }
        let asked = words_for(detail);
        let mistake = match self.event.code() {
            Code::Time => format!(
                "{asked} needs an event of the PMU, and {name} comes from a timer\n\
                 help: sample an event such as dc-misses or cycles; `--cpu corei7` emulates a PMU"
            ),
            Code::Portable(event) if has_data && !touches_data(event) => format!(
                "--data needs an event of loads or stores, which {name} is not\n\
                 help: leave out -e, or name dc-misses, cache-misses, dtlb-misses or mem-loads"
            ),
            _ if self.exact_period => format!(
                "--exact-period does not go with {asked}, whose samples are drawn at random\n\
                 help: leave it out"
            ),
            _ => return Ok(detail),
        };
        Err(exit::usage(mistake))
    }

    fn is_load_latency(&self) -> bool {
        (self.event.extra_msr()).is_some_and(|(msr, _)| msr == LOAD_LATENCY)
    }

    /// Whether to try for more precision than is required.
    pub fn wants_best(&self) -> bool {
        self.precision == Precision::Best && self.event.code() != Code::Time && !self.exact_period
    }

    /// Refuses what only a sampled event can have, in one that is counted.
    pub fn check_counted(&self) -> anyhow::Result<()> {
        if self.is_load_latency() {
            return Err(exit::usage(format!(
                "{0} times only some loads, so its count means nothing\n\
                 help: sample it, with `barepmc record --data -e {0}`",
                self.name
            )));
        }
        if matches!(self.precision, Precision::Near | Precision::Exact) {
            return Err(exit::usage(format!(
                "the `p` of {} says where samples lie, and a count has none\n\
                 help: leave it out, or sample the event with `barepmc record -e`",
                self.name
            )));
        }
        Ok(())
    }
}

fn touches_data(event: Portable) -> bool {
    use Portable::*;
    matches!(event, DcMisses | DtlbMisses | CacheReferences | CacheMisses)
}

/// The mode that samples at random with `detail`.
pub fn mode_with(detail: Detail) -> Mode {
    match detail {
        Detail::NONE => Mode::SampleAtRandom,
        _ => Mode::SampleInDetail(detail),
    }
}

/// Asks for one level of precision less, but no less than is `required`. Says whether it could.
pub fn lower_precision(config: &mut EventConfig, required: Detail) -> bool {
    let asked = config.mode.detail();
    let near = required.with(Detail::PRECISE);
    if asked != required {
        config.mode = mode_with(if asked == near { required } else { near });
    }
    asked != required
}

/// Says how precise an event is for which the best precision could not be had.
pub fn tell_precision(config: &EventConfig) {
    let place = match config.mode.detail().has(Detail::PRECISE) {
        true => "may lie one instruction past their cause",
        false => "lie where the interrupt arrives",
    };
    term::note(format!(
        "the samples of {} {place}, which is the best that this target allows",
        config.name
    ));
}

/// The chief part of `detail`, as a user asks for it.
pub fn words_for(detail: Detail) -> &'static str {
    let parts = [
        (Detail::DATA, "--data"),
        (Detail::BRANCHES, "--branches"),
        (Detail::EXACT, "`:pp`"),
    ];
    let chief = parts.into_iter().find(|&(part, _)| detail.has(part));
    chief.map_or("`:p`", |(_, words)| words)
}
