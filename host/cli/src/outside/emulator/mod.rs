//! Samples and counts that the emulated PMU's plugin takes itself.

mod detail;
mod events;
mod exact;
mod functions;
mod idle;
mod link;
mod seen;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::bail;
use barepmc_profile::internal::outside::{Machine, Recorder};
use barepmc_vpmu::link::{Command, Counter, Message, Plan, Totals};
use barepmc_vpmu::{Event, Model};
use barepmc_wire::{self as wire, Count, Detail, Error, EventConfig};

use super::{OutsideOptions, Source};
use exact::Exact;
use functions::Functions;
use idle::Idle;
pub use link::Link;
use seen::{Seen, raw_sample};

/// How long the plugin may stay silent while the tool waits for it.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Sampler {
    link: Link,
    model: &'static Model,
    cpus: u16,
    events: Vec<EventConfig>,
    idle: Idle,
    exact: Option<Exact>,
    function_names: Vec<String>,
    functions: Functions,
    /// The last counts, once they have come. If QEMU dies, there are none.
    last_totals: Option<Vec<Totals>>,
    is_over: bool,
}

impl Sampler {
    /// Waits for QEMU to load the plugin.
    pub fn attach(
        mut link: Link,
        model: &'static Model,
        options: &OutsideOptions,
    ) -> anyhow::Result<Self> {
        let is_there = link.wait(Instant::now() + PATIENCE)?;
        let Some(Message::Hello { cpus }) = is_there.then(|| link.receive()).transpose()?.flatten()
        else {
            bail!("the plugin did not answer");
        };
        Ok(Self {
            link,
            model,
            cpus,
            events: Vec::new(),
            idle: Idle::default(),
            exact: options.exact.then(Exact::default),
            function_names: options.functions.clone(),
            functions: Functions::default(),
            last_totals: None,
            is_over: false,
        })
    }

    fn counter(&self, config: &EventConfig) -> Counter {
        Counter {
            select: events::select(config, &self.machine().cpus).unwrap_or_default(),
            cpus: (0..self.cpus.into())
                .map(|cpu| config.cpus.contains(cpu))
                .collect(),
            kernel: config.kernel,
            user: config.user,
            period: match config.mode.is_sampled() && self.exact.is_none() {
                true => config.period.into(),
                false => 0,
            },
            is_random: config.mode.is_random(),
            has_data: config.mode.detail().has(Detail::DATA),
            has_branches: config.mode.detail().has(Detail::BRANCHES),
            slower_than: events::latency_threshold(config),
        }
    }

    /// Takes in the next message. Says whether it was a reading.
    fn take(&mut self, recorder: &mut Recorder) -> anyhow::Result<bool> {
        let Some(message) = self.link.receive()? else {
            self.is_over = true;
            return Ok(false);
        };
        match message {
            Message::Sample {
                at,
                counter,
                ahead,
                detail,
            } => {
                let config = self.events.get(usize::from(counter));
                let detail =
                    detail::raw_detail(detail, config.map_or(Detail::NONE, |it| it.mode.detail()));
                let (raw, mut seen) = (raw_sample(&at, counter), Seen::new(at, &mut self.link));
                self.idle.note_progress(&seen.at);
                let is_plain = recorder.sample_in_detail(&raw, ahead.into(), &detail, &mut seen);
                seen.resume(is_plain, None);
            }
            Message::Halted { at, length } => {
                let seen = Seen::new(at, &mut self.link);
                self.idle.halt(seen, length, recorder);
            }
            Message::Woke { cpu, nanoseconds } => self.idle.wake(cpu, nanoseconds, recorder),
            Message::Tick { nanoseconds } => self.idle.tick(nanoseconds, recorder),
            Message::Counts { cpus, is_last } => {
                if is_last {
                    (self.last_totals, self.is_over) = (Some(cpus), true);
                } else {
                    recorder.reading(&self.counts(&cpus), false);
                }
                return Ok(true);
            }
            Message::Entry { at } => {
                let (raw, mut seen) = (raw_sample(&at, 0), Seen::new(at, &mut self.link));
                let place = recorder.place(&raw, &mut seen);
                seen.resume(false, self.functions.at(&place));
            }
            Message::Block {
                at,
                block,
                physical,
                offsets,
            } if let Some(exact) = &mut self.exact => {
                let (raw, mut seen) = (raw_sample(&at, 0), Seen::new(at, &mut self.link));
                let place = recorder.place(&raw, &mut seen);
                seen.resume(false, None);
                exact.introduce((raw.cpu, block), place, physical, &offsets);
            }
            Message::Executed { cpu, block, counts } if let Some(exact) = &mut self.exact => {
                exact.add((cpu, block), &counts);
            }
            Message::Faulted { cpu, physical } if let Some(exact) = &mut self.exact => {
                exact.take_back(cpu, physical);
            }
            _ => bail!("the plugin sent a message out of turn"),
        }
        Ok(false)
    }

    /// Sends `command`, and takes in messages up to its reading.
    fn ask(&mut self, command: Command, recorder: &mut Recorder) -> anyhow::Result<()> {
        self.link.command(&command);
        while !self.is_over {
            if !self.link.wait(Instant::now() + PATIENCE)? {
                bail!("QEMU did not answer for {PATIENCE:?}");
            }
            if self.take(recorder)? {
                break;
            }
        }
        Ok(())
    }

    fn counts(&self, totals: &[Totals]) -> Vec<Count> {
        let mut counts = Vec::new();
        for (event, config) in (0..).zip(&self.events) {
            for cpu in (0..self.cpus).filter(|&cpu| config.cpus.contains(cpu.into())) {
                let totals = totals.get(usize::from(cpu));
                let value = totals.and_then(|it| it.counts.get(usize::from(event)));
                counts.push(Count {
                    reading: 0,
                    event,
                    cpu: Some(cpu),
                    task: 0,
                    value: match &self.exact {
                        Some(exact) => exact.total(cpu, config),
                        None => value.copied().unwrap_or(0),
                    },
                    enabled: 1,
                    running: 1,
                });
            }
        }
        counts
    }
}

impl Source for Sampler {
    fn machine(&self) -> Machine {
        Machine {
            source: wire::Source::EmulatedOutside,
            cpus: events::describe(self.model, self.cpus),
            from_reset: true,
        }
    }

    fn read_files(&mut self, elfs: &[PathBuf]) -> anyhow::Result<()> {
        self.functions = Functions::find(&self.function_names, elfs)?;
        Ok(())
    }

    fn accept(&self, index: u8, config: &mut EventConfig) -> Result<(), Error> {
        let event = events::modelled(config, self.model, index)?;
        detail::check(event, config.mode.detail(), index)?;
        if config.mode.is_sampled() && config.period == 0 {
            config.period = events::usual_period(event, config);
        }
        config.adaptive = false;
        Ok(())
    }

    fn start(&mut self, events: &[EventConfig]) -> anyhow::Result<()> {
        let has_idle = |config: &EventConfig| {
            config.mode.is_sampled()
                && self.exact.is_none()
                && events::modelled(config, self.model, 0) == Ok(Event::Cycles)
        };
        let cycles = (0..).zip(events).filter(|(_, config)| has_idle(config));
        let periods: Vec<_> = cycles.map(|(index, it)| (index, it.period)).collect();
        let plan = Plan {
            counters: events.iter().map(|config| self.counter(config)).collect(),
            is_exact: self.exact.is_some(),
            // The stack pointer tells which data lies on the stack.
            has_callers: (events.iter())
                .any(|it| it.depth != 0 || it.mode.detail().has(Detail::DATA)),
            has_idle: !periods.is_empty(),
            function_offsets: self.functions.offsets(),
            functions: self.function_names.len() as u32,
        };
        self.link.command(&plan);
        (self.idle, self.events) = (Idle::new(periods), events.into());
        Ok(())
    }

    fn run(&mut self, _: Instant, until: Instant, recorder: &mut Recorder) -> anyhow::Result<bool> {
        while !self.is_over && Instant::now() < until && self.link.wait(until)? {
            self.take(recorder)?;
        }
        Ok(!self.is_over)
    }

    fn read(&mut self, recorder: &mut Recorder) -> anyhow::Result<()> {
        self.ask(Command::Read, recorder)
    }

    fn stop(&mut self, recorder: &mut Recorder) -> anyhow::Result<()> {
        let asked = self.ask(Command::Stop, recorder);
        self.link.close();
        asked?;
        let Some(totals) = &self.last_totals else {
            bail!("QEMU ended without giving its last counts");
        };
        if let Some(exact) = &self.exact {
            exact.record(self.events.len() as u8, recorder);
        }
        self.functions
            .record(&self.function_names, totals, recorder);
        recorder.reading(&self.counts(totals), true);
        Ok(())
    }
}
