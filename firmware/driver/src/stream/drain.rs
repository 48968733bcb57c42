//! Takes samples from the CPUs' rings and makes records of them, one short step at a time.
//!
//! [`Drain::step`] is what the kernel's pump runs. For each sample in a ring, [`Drain::take_entry`]
//! replaces the call chain by its id. [`Drain::send_sample`] then hands the outbox any definitions
//! that the host lacks, and the sample itself. While the line is busy the sample waits in the backlog
//! instead, and [`Drain::send_waiting`] comes back to it once more urgent records have gone.

use core::{mem::take, sync::atomic::Ordering::Relaxed};

use barepmc_wire::{Error, Excerpt, Record, Request, Sample, Source, StackNode, armor::Armor};

use super::{
    backlog::Backlog,
    describe::{self, Describer},
    detail::DetailReader,
    outbox::Outbox,
    pace::Pace,
    stacks::Stacks,
};
use crate::{
    buffer::entry::{self, Encoded, IN_DETAIL},
    hw::{Hardware, Line},
    kernel::Kernel,
    percpu::{Cpu, System},
    session::{Phase, Reading, Session},
    support::{Arena, Word, anchors},
};

/// The bytes between descriptions. With one description, they take under five seconds at 115200 baud.
const DESCRIBE_BYTES: usize = 40 << 10;
/// The time between descriptions on a line that has room to spare.
const DESCRIBE_MS: u32 = 4000;
/// Even while a host asks for the stacks that it lacks, they are all defined again after this many
/// descriptions. That serves a second reader of the line, and a recording that loses its start.
const REDEFINE_DESCRIPTIONS: u8 = 16;
/// How long a frame waits to be filled.
const FRAME_MS: u32 = 50;
/// The most ring entries in one step.
const STEP_ENTRIES: u32 = 64;
/// The most steps in one pump, and the most while a ring is over half full.
const PUMP_STEPS: u32 = 16;
const URGENT_PUMP_STEPS: u32 = 128;

/// How far a step has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// There is nothing more to send for now.
    Done,
    /// The rest is for a later pump.
    MoreLater,
    /// The step only ran out of its budget, so this pump should take another.
    MoreNow,
}

pub(crate) struct Drain {
    /// Whether the kernel has ever pumped. If not, nobody waits for a measurement's results.
    pub(crate) has_line: bool,
    /// Whether to send a description as soon as the line allows.
    pub(crate) description_is_due: bool,
    /// The answer that waits to be sent: the host's number, the request's, and the result.
    pub(crate) reply: Option<(u32, u32, Result<(), Error>)>,
    /// When a host last promised to ask for the stacks that it lacks.
    pub(crate) promised_at: Option<u64>,
    /// The stacks that it has asked for.
    wanted_stacks: heapless::Vec<u32, { Request::MAX_STACKS }, u8>,
    stacks: Stacks,
    /// Present if samples can be in detail.
    read_detail: Option<&'static DetailReader>,
    backlog: Backlog,
    pace: Pace,
    describer: Describer,
    pub(crate) outbox: Outbox,
    /// Whether samples stay in the backlog during this pump, to merge there.
    holds_samples: bool,
    /// Whether the open frame should go out without waiting to be filled.
    is_urgent: bool,
    /// The clock at the end of the last description.
    described_at: u64,
    /// The stream's descriptions, modulo [`REDEFINE_DESCRIPTIONS`].
    descriptions: u8,
    /// The CPU whose ring comes first in the next step.
    next_cpu: usize,
}

impl Drain {
    /// The least memory for the stacks, and a third as much again for the backlog.
    pub(crate) const MIN_BYTES: usize = Stacks::MIN_BYTES * 4 / 3 + 64;

    /// Takes the rest of the arena.
    #[inline(never)] // Its caller would otherwise move each field by itself.
    pub(crate) fn new(
        arena: &mut Arena,
        armor: Armor,
        read_detail: Option<&'static DetailReader>,
        now: u64,
    ) -> Option<Self> {
        let seed = (now ^ anchors::code() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let boot = (seed >> 32) as u32 | 1;
        Some(Self {
            has_line: false,
            // This tells a host that is listening of the boot.
            description_is_due: true,
            reply: None,
            promised_at: None,
            wanted_stacks: heapless::Vec::new(),
            backlog: Backlog::new(arena, arena.remaining() / 3)?,
            stacks: Stacks::new(arena)?,
            read_detail,
            pace: Pace::default(),
            describer: Describer::new(boot),
            outbox: Outbox::new(armor, boot),
            holds_samples: false,
            is_urgent: false,
            described_at: 0,
            descriptions: 0,
            next_cpu: 0,
        })
    }

    /// Makes the checked draft the measurement, and opens its stream.
    pub(crate) fn begin<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<'_, K, H>,
        session: &mut Session,
    ) {
        session.accept(system);
        (system.registry).set_streaming(system, self.has_line);
        system.line_doublings.store(0, Relaxed);
        self.outbox.next_stream();
        self.stacks.clear(true);
        self.wanted_stacks.clear();
        self.backlog.remove(self.backlog.len());
        self.pace = Pace::default();
        self.describer = Describer::new(self.describer.boot);
        (self.description_is_due, self.descriptions) = (true, 0);
    }

    /// Does a bounded part of the work. `number` counts a pump's steps from 0. With `flush`, nothing
    /// is held back to fill a frame or to merge.
    #[inline(never)] // The host finds the drain's own samples by this frame.
    pub(crate) fn step<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<'_, K, H>,
        session: &mut Session,
        line: &mut dyn Line,
        number: u32,
        flush: bool,
    ) -> Progress {
        let (now, position) = (system.hardware.ticks(), self.outbox.position());
        let nmis = || system.this_cpu().map_or(0, |cpu| cpu.fruitful_nmis());
        let nmis_before = nmis();
        if number == 0 {
            self.begin_pump(system, session, now, flush);
        }
        self.outbox.begin_step(line, now);
        self.send_waiting(system, session, line, now);
        let left_in_rings = self.empty_rings(system, session, line, now);
        let is_out_of_budget = !self.outbox.is_ready() && self.outbox.is_sent();
        let is_all_framed = left_in_rings.is_none() && self.outbox.is_ready();
        let is_old = (system.clock).has_passed(FRAME_MS, self.outbox.opened_at, now);
        if flush || self.is_urgent || is_old && is_all_framed {
            self.is_urgent = !self.outbox.seal(line);
        }
        if session.phase == Phase::Running {
            let ticks = system.hardware.ticks().wrapping_sub(now);
            self.describer.note_drain_ticks(ticks);
            // A step that sends nothing may be the kernel's idle loop, and so costs nothing.
            if self.outbox.position() != position {
                // Under emulation the clock measures the host, and not the guest.
                let ticks = ticks * u64::from(session.source != Source::Emulated);
                let own = nmis().wrapping_sub(nmis_before) as u32;
                self.pace.note_step(system.clock, now, ticks, own);
            }
            let doublings = self.pace.doublings(self.backlog.len(), system.clock, now);
            system.line_doublings.store(doublings, Relaxed);
        }
        let steps = left_in_rings.unwrap_or(if is_out_of_budget { PUMP_STEPS } else { 0 });
        let is_closing = matches!(session.phase, Phase::Stopping | Phase::Stopped);
        if number + 1 < steps {
            Progress::MoreNow
        } else if !is_all_framed || is_closing || !self.outbox.is_sent() {
            Progress::MoreLater
        } else {
            Progress::Done
        }
    }

    /// Does what is needed once in each pump.
    fn begin_pump<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<'_, K, H>,
        session: &mut Session,
        now: u64,
        flush: bool,
    ) {
        if !core::mem::replace(&mut self.has_line, true) {
            (system.registry).set_streaming(system, session.phase != Phase::Idle);
        }
        session.advance(system);
        let may_hold = session.phase == Phase::Running && !flush && !self.backlog.is_half_full();
        self.holds_samples = may_hold && self.pace.holds_samples(now);
        let is_free = self.describer.is_done() && !self.description_is_due;
        if self.is_streaming(session) && is_free && system.registry.take_changes() {
            self.describer.begin(describe::CHANGES);
        }
    }

    /// Moves entries out of the rings, which take turns to be first. If any are left, it returns the
    /// number of steps that this pump may take for them.
    fn empty_rings<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<'_, K, H>,
        session: &mut Session,
        line: &mut dyn Line,
        now: u64,
    ) -> Option<u32> {
        // A sample must not merge into one from before an image was loaded. Samples' times wrap, so a
        // load long ago counts as one a few minutes ago.
        let last_load = (system.registry.last_load.get()).max(now.saturating_sub(1 << 40));
        let since = (last_load >> Sample::TIME_SHIFT) as u32;
        let mut entries = 0;
        for _ in 0..system.cpus.len() {
            let cpu = system.cpus.get(self.next_cpu)?;
            let has_events = session.members.get(self.next_cpu)?.events != 0;
            self.next_cpu = (self.next_cpu + 1) % system.cpus.len();
            while has_events && session.phase != Phase::Idle && cpu.ring.used() != 0 {
                if entries == STEP_ENTRIES {
                    let mut rings = session.cpus(system).map(|(cpu, _)| &cpu.ring);
                    let is_urgent = rings.any(|ring| ring.used() > ring.capacity() / 2);
                    return Some(if is_urgent {
                        URGENT_PUMP_STEPS
                    } else {
                        PUMP_STEPS
                    });
                }
                let take = |tag, words: &_| self.take_entry(cpu, tag, words, since, line);
                if !cpu.ring.pop(take) {
                    // The backlog or the table of stacks is full, which only the line can cure.
                    return Some(if self.outbox.is_sent() { PUMP_STEPS } else { 0 });
                }
                entries += 1;
                if !self.backlog.is_empty() {
                    self.send_waiting(system, session, line, now);
                }
            }
        }
        None
    }

    /// Sends or queues one entry of a CPU's ring. It returns false if there is no room for it yet.
    #[inline]
    fn take_entry(
        &mut self,
        cpu: &Cpu,
        tag: u16,
        words: &[Word],
        since: u32,
        line: &mut dyn Line,
    ) -> bool {
        let sample = if let Some((mut sample, walks)) = entry::read_sample(cpu.index, tag, words) {
            if !self.stacks.has_room() {
                return false;
            }
            sample.stack = self.stacks.intern(walks, sample.ring() != 0);
            sample
        } else if let Some(reader) = self.read_detail.filter(|_| tag & IN_DETAIL != 0) {
            let Some(sample) = (reader.read)(reader, &mut self.stacks, cpu, tag, words) else {
                return false;
            };
            sample
        } else {
            let mut record = Encoded::EMPTY;
            entry::read_record(tag, words, &mut record);
            // While this waits for the line, so do the samples behind it. An excerpt is not worth
            // their loss, and the CPU takes it again later.
            let is_excerpt = matches!(record.bytes(), [_, Excerpt::TAG, ..]);
            let is_filling = cpu.ring.used() > cpu.ring.capacity() / 4 && !cpu.mailbox.is_idle();
            return self.outbox.add(record.bytes(), line) || is_excerpt && is_filling;
        };
        let is_next = self.backlog.is_empty() && !self.holds_samples;
        let is_taken = is_next && self.send_sample(&sample, line)
            || self.backlog.add(&sample, since).is_some();
        if is_taken {
            self.pace.note_taken(&sample);
        }
        is_taken
    }

    /// Sends a sample, after any definitions that it needs. It returns false if the outbox is not ready
    /// for all of that, or if a description must come first.
    #[inline(always)]
    fn send_sample(&mut self, sample: &Sample, line: &mut dyn Line) -> bool {
        if !self.stacks.is_defined(sample.stack) {
            self.send_definitions(sample.stack, line);
        }
        if !self.outbox.is_ready() || self.has_sent_enough_for_description() {
            return false;
        }
        self.outbox.add(&sample.to_record(), line);
        self.describer.note_sent(sample);
        self.pace.note_sent();
        true
    }

    /// Sends the definitions that a chain needs. If the outbox is still ready afterwards, all have gone.
    fn send_definitions(&mut self, stack: u32, line: &mut dyn Line) {
        let mut bytes = [0; StackNode::MAX_RECORD_SIZE];
        while self.outbox.is_ready()
            && let Some(node) = self.stacks.next_definition(stack)
        {
            self.outbox.add(node.to_record(&mut bytes), line);
        }
    }

    /// Sends whatever is waiting, the most urgent first, for as long as the outbox is ready.
    fn send_waiting<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<'_, K, H>,
        session: &mut Session,
        line: &mut dyn Line,
        now: u64,
    ) {
        while self.outbox.is_ready() {
            let is_streaming = self.is_streaming(session);
            if !self.describer.is_done() {
                // The count of bytes and time runs from a description's end, however long that is.
                if self.describer.is_in_description() {
                    (self.outbox.bytes_sealed, self.described_at) = (0, now);
                }
                let record = self.describer.next(system, session, &mut self.stacks);
                self.outbox.add(record.bytes(), line);
            } else if take(&mut self.description_is_due)
                || is_streaming && self.has_sent_enough_for_description()
            {
                self.begin_description(system, session, now);
            } else if let Some(&stack) = self.wanted_stacks.last().filter(|_| is_streaming) {
                self.send_definitions(stack, line);
                if self.outbox.is_ready() {
                    self.wanted_stacks.pop();
                }
            } else if let Some((host, request, result)) = self.reply.take() {
                let mut record = Encoded::EMPTY;
                record.set(&Record::Reply {
                    host,
                    request,
                    result,
                });
                self.outbox.add(record.bytes(), line);
                self.is_urgent = true;
            } else if is_streaming && session.reading == Reading::Ready {
                self.describer.begin_reading();
            } else if let Some(sample) = self.backlog.oldest() {
                // A full table of stacks can be emptied only once the backlog is empty.
                if self.holds_samples && self.stacks.has_room() {
                    return;
                }
                if self.send_sample(&sample, line) {
                    self.backlog.remove(1);
                }
            } else if session.phase == Phase::Idle {
                return;
            } else if !self.stacks.has_room() {
                self.describer.begin(describe::EMPTYING_OF_STACKS);
            } else if session.phase == Phase::Stopped && !self.has_samples(system, session) {
                self.close(system, session, line);
            } else if is_streaming && (system.clock).has_passed(DESCRIBE_MS, self.described_at, now)
            {
                self.description_is_due = true;
            } else {
                return;
            }
        }
    }

    /// Begins to repeat all that a host needs which has joined late or lost a frame. That includes the
    /// definitions of the stacks, unless the host has promised to ask for those.
    fn begin_description<K, H>(&mut self, system: &System<'_, K, H>, session: &Session, now: u64) {
        let has_expired = |at| system.clock.has_passed(Request::PROMISE_MS, at, now);
        self.descriptions = (self.descriptions + 1) % REDEFINE_DESCRIPTIONS;
        if self.promised_at.is_none_or(has_expired) || self.descriptions == 0 {
            self.stacks.undefine_all();
        }
        self.describer.begin(match session.phase {
            Phase::Idle => describe::IDLE_KERNEL,
            _ => describe::MEASUREMENT,
        });
    }

    /// Begins the next of the stream's two closings, or ends the stream after the second.
    fn close<K: Kernel, H: Hardware>(
        &mut self,
        system: &System<'_, K, H>,
        session: &mut Session,
        line: &mut dyn Line,
    ) {
        // The two must not share a frame, so that one damaged frame costs no result.
        self.outbox.seal(line);
        if !self.describer.begin_closing() {
            session.phase = Phase::Idle;
            self.outbox.next_stream();
            system.registry.set_streaming(system, false);
        }
    }

    /// Whether there is a measurement whose stream has not begun to close.
    fn is_streaming(&self, session: &Session) -> bool {
        session.phase != Phase::Idle && !self.describer.is_closing()
    }

    #[inline]
    fn has_sent_enough_for_description(&self) -> bool {
        self.outbox.bytes_sealed >= DESCRIBE_BYTES && !self.describer.is_closing()
    }

    /// Whether samples have been taken that have not been sent.
    pub(crate) fn has_samples<K, H>(&self, system: &System<'_, K, H>, session: &Session) -> bool {
        !self.backlog.is_empty() || session.cpus(system).any(|(cpu, _)| cpu.ring.used() != 0)
    }

    /// Has a stack defined again, for a host that lacks it. If too many are waiting, the host asks again.
    pub(crate) fn redefine(&mut self, stack: u32) {
        if self.wanted_stacks.push(stack).is_ok() {
            self.stacks.undefine(stack);
        }
    }
}
