//! Makes the records that are not samples: descriptions, readings of the counts, and a stream's end.
//!
//! Each of these is a list of [`Part`]s. The records are made one at a time, as the line has room, and
//! show the state of that moment. The figures in them are totals, so the newest replaces the others.

use core::sync::atomic::Ordering::Relaxed;

use barepmc_wire::{self as wire, Capabilities, MAX_EVENTS, Record, Sample};

use super::stacks::Stacks;
use crate::{
    buffer::entry::Encoded,
    hw::Hardware,
    kernel::Kernel,
    percpu::{Cpu, Identity, System},
    pmu::wire_core,
    session::{Phase, Reading, Session},
    support::anchors,
    tasks::{Listing, Position, Table, kernel_image},
};

/// What this driver can always do.
const CAPABILITIES: Capabilities = Capabilities::RANDOM_SAMPLING
    .with(Capabilities::STACK_COPIES)
    .with(Capabilities::STACKS_ON_REQUEST)
    .with(Capabilities::CHECKED_COUNTERS);

/// A run of records of one kind.
#[derive(Clone, Copy)]
pub(super) enum Part {
    SpareDefinitions,
    Hello,
    Capabilities,
    Cpus,
    Measurement,
    Events,
    KernelImage,
    /// The entries of one of the registry's tables.
    All(Table),
    /// Those of its entries that have changed since they were last sent.
    Changed(Table),
    CpuStatuses,
    Overflows,
    Sent,
    Status,
    CpuCounts,
    Reading,
    End,
    /// No record: the table of stacks is emptied.
    ClearStacks,
}

/// The close of a stream repeats the description, and adds the last reading.
const CLOSING: &[Part] = &[
    Part::SpareDefinitions,
    Part::Hello,
    Part::Capabilities,
    Part::Cpus,
    Part::Measurement,
    Part::Events,
    Part::KernelImage,
    Part::All(Table::Images),
    Part::All(Table::Tasks),
    Part::CpuStatuses,
    Part::Overflows,
    Part::Sent,
    Part::All(Table::RegionSums),
    Part::Status,
    Part::CpuCounts,
    Part::All(Table::TaskCounts),
    Part::Reading,
    Part::End,
];
/// The description of a measurement runs from `Hello` to `Status`.
pub(super) const MEASUREMENT: &[Part] = match CLOSING {
    [Part::SpareDefinitions, parts @ .., Part::CpuCounts, _, _, _] => parts,
    _ => unreachable!(),
};
pub(super) const IDLE_KERNEL: &[Part] = &[Part::Hello, Part::Capabilities, Part::Cpus];
const READING: &[Part] = &[Part::CpuCounts, Part::All(Table::TaskCounts), Part::Reading];
pub(super) const CHANGES: &[Part] = &[Part::Changed(Table::Tasks), Part::Changed(Table::Images)];
pub(super) const EMPTYING_OF_STACKS: &[Part] = &[Part::SpareDefinitions, Part::ClearStacks];

/// The place that one stream has reached in a list of parts, and the figures that only the drain knows.
#[derive(Default)]
pub(super) struct Describer {
    /// A number that differs from boot to boot.
    pub(super) boot: u32,
    /// The parts that are left, and the place in the first.
    parts: &'static [Part],
    position: Position,
    /// The number of the latest reading, and how many counts it has had.
    reading: u32,
    counts: u32,
    closings: u8,
    /// The weight of the samples that have been sent, for each event.
    sent: [u64; MAX_EVENTS],
    status: wire::Status,
}

impl Describer {
    pub(super) fn new(boot: u32) -> Self {
        Self {
            boot,
            ..Self::default()
        }
    }

    /// The last list must be done.
    pub(super) fn begin(&mut self, parts: &'static [Part]) {
        (self.parts, self.counts) = (parts, 0);
    }

    pub(super) fn begin_reading(&mut self) {
        self.reading += 1;
        self.begin(READING);
    }

    /// Begins to close the stream, which is done twice. It returns false after the second time.
    pub(super) fn begin_closing(&mut self) -> bool {
        if self.closings == 2 {
            return false;
        }
        self.reading += u32::from(self.closings == 0);
        self.closings += 1;
        self.begin(CLOSING);
        true
    }

    pub(super) fn is_done(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn is_in_description(&self) -> bool {
        matches!(self.parts, [.., Part::Status])
    }

    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.closings != 0
    }

    #[inline]
    pub(super) fn note_sent(&mut self, sample: &Sample) {
        self.sent[usize::from(sample.event()) % MAX_EVENTS] += sample.weight();
    }

    pub(super) fn note_drain_ticks(&mut self, ticks: u64) {
        self.status.drain_ticks = self.status.drain_ticks.wrapping_add(ticks);
    }

    /// The next record of the list. It is empty if there was none left.
    pub(super) fn next<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<'_, K, H>,
        session: &mut Session,
        stacks: &mut Stacks,
    ) -> Encoded {
        let mut record = Encoded::EMPTY;
        while record.is_empty()
            && let [part, rest @ ..] = self.parts
        {
            match self.write(*part, system, session, stacks, &mut record) {
                Some(next) => self.position = next,
                None => (self.parts, self.position) = (rest, Position::default()),
            }
        }
        record
    }

    /// Writes the record at the present position in `part`, if there is one. It returns the next
    /// position, or `None` at the part's end.
    #[inline(never)] // Inlined in the drain's loop, it takes a kilobyte more.
    fn write<K: Kernel, H: Hardware>(
        &mut self,
        part: Part,
        system: &System<'_, K, H>,
        session: &mut Session,
        stacks: &mut Stacks,
        out: &mut Encoded,
    ) -> Option<Position> {
        let (at, events) = (self.position, session.plan.events.as_slice());
        let (registry, setup) = (&system.registry, &system.setup);
        let cpu = system.cpus.get(at.item).zip(session.members.get(at.item));
        match part {
            Part::SpareDefinitions => {
                let (node, next) = stacks.next_spare(at.item)?;
                out.set(&Record::StackNode(node));
                return Some(Position::of(next));
            }
            Part::Hello => out.set(&Record::Hello(wire::Hello {
                boot: self.boot,
                pointer_bytes: size_of::<usize>() as u8,
                ticks_per_second: system.clock.ticks_per_second,
                code_anchor: anchors::code() as u64,
                data_anchor: anchors::data() as u64,
                has_timer: setup.nmi_timer.is_some() || setup.tick_rate != 0,
                has_tasks: setup.tasks != 0,
            })),
            Part::Capabilities => out.set(&Record::Capabilities(match system.extension {
                Some(_) => CAPABILITIES.with(Capabilities::DETAIL),
                None => CAPABILITIES,
            })),
            Part::Cpus => {
                let cpus = system.cpus.get(at.item..).filter(|cpus| !cpus.is_empty())?;
                return Some(Position::of(at.item + write_cpus(cpus, out).unwrap_or(1)));
            }
            Part::Measurement => out.set(&Record::Measurement(wire::Measurement {
                source: session.source,
                events: events.len() as u8,
                started: session.started,
                maskable: session.plan.tick_nanoseconds != 0 && setup.nmi_timer.is_none(),
                selects_tasks: registry.with_tables(system, |it| it.tasks.is_choosing()),
            })),
            Part::Events => {
                let (index, config) = (at.item as u8, events.get(at.item)?.clone());
                out.set(&Record::Event { index, config });
                return Some(at.next_item());
            }
            Part::KernelImage => out.set(&Record::Image(kernel_image(setup.build_id))),
            Part::All(table) | Part::Changed(table) => {
                // A task's last turn is counted only when it leaves its CPU.
                let is_running = |serial| {
                    let mut running = system.cpus.iter().map(|cpu| cpu.task.load(Relaxed));
                    session.phase != Phase::Stopped && running.any(|task| task == serial)
                };
                let mut listing = Listing {
                    at,
                    only_changes: matches!(part, Part::Changed(_)),
                    events,
                    reading: self.reading,
                    is_running: &is_running,
                    out,
                };
                let next = registry.list(system, table, &mut listing);
                self.counts += u32::from(matches!(table, Table::TaskCounts) && !out.is_empty());
                return next;
            }
            Part::CpuStatuses => {
                let (cpu, member) = cpu?;
                let failure = member.failure(cpu);
                if member.events != 0 || failure.is_some() {
                    out.set(&Record::CpuStatus(cpu.status(failure)));
                }
                return Some(at.next_item());
            }
            Part::Overflows => {
                let (cpu, member) = cpu?;
                let totals = cpu.totals.get(at.event)?;
                // This includes a CPU that failed to stop, since its samples have been sent.
                if member.events >> at.event & 1 != 0 && events.get(at.event)?.mode.is_sampled() {
                    out.set(&Record::Overflows(wire::Overflows {
                        cpu: cpu.index,
                        event: at.event as u8,
                        weight: totals.weight.get(),
                        lost_ring_full: totals.lost_ring_full.get(),
                        lost_no_interrupt: totals.lost_no_interrupt.get(),
                    }));
                }
                return Some(at.next_event(events.len()));
            }
            Part::Sent => {
                if events.get(at.item)?.mode.is_sampled() {
                    let (event, weight) = (at.item as u8, *self.sent.get(at.item)?);
                    out.set(&Record::Sent { event, weight });
                }
                return Some(at.next_item());
            }
            Part::Status => {
                (self.status.untracked_tasks, self.status.untracked_images) =
                    registry.with_tables(system, |it| (it.tasks.untracked, it.images.untracked));
                out.set(&Record::Status(self.status));
            }
            Part::CpuCounts => {
                let (cpu, member) = cpu?;
                if member.measures(cpu, at.event) {
                    let totals = cpu.totals.get(at.event)?.totals();
                    out.set(&at.count(self.reading, Some(cpu.index), 0, totals));
                    self.counts += 1;
                }
                return Some(at.next_event(events.len()));
            }
            Part::Reading => {
                let last = self.is_closing();
                out.set(&Record::Reading {
                    number: self.reading,
                    ticks: if last {
                        session.stopped
                    } else {
                        session.read_at
                    },
                    counts: self.counts,
                    last,
                });
                session.reading = Reading::None;
            }
            Part::End => out.set(&Record::End {
                ticks: session.stopped,
                panicked: session.panicked,
            }),
            Part::ClearStacks => {
                stacks.clear(false);
                self.status.stack_table_resets = self.status.stack_table_resets.saturating_add(1);
            }
        }
        None
    }
}

/// Describes the first CPU together with the equal ones that follow it, and returns how many those
/// are. It returns `None` if the first has not been added.
fn write_cpus(cpus: &[Cpu], out: &mut Encoded) -> Option<usize> {
    let first = cpus.first()?.index;
    let mut records = cpus.iter().map_while(|cpu| cpu_record(cpu, first));
    let mut record = records.next()?;
    record.count += records.take_while(|other| *other == record).count() as u16;
    out.set(&Record::Cpu(record));
    Some(record.count.into())
}

/// Describes one CPU, if it has been added, as though it had the index `first`.
fn cpu_record(cpu: &Cpu, first: u16) -> Option<wire::Cpu> {
    let identity @ Identity { info, .. } = cpu.identity.get()?;
    Some(wire::Cpu {
        first,
        count: 1,
        vendor: match info.model.vendor {
            barepmc_events::Vendor::Intel => wire::Vendor::Intel,
            barepmc_events::Vendor::Amd => wire::Vendor::Amd,
            _ => wire::Vendor::Other,
        },
        family: info.model.family,
        model: info.model.model,
        stepping: info.model.stepping,
        core: wire_core(info.model.core),
        hypervisor: info.hypervisor,
        emulated: info.emulated,
        scheme: info.scheme,
        counters: info.counters,
        held: info.held,
        width: info.width,
        can_sample: identity.can_sample(),
    })
}
