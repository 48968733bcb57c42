//! Makes an ordinary recording of a guest that has no driver, from samples of its registers and memory.
//!
//! Whatever can stop a CPU and read it feeds a [`Recorder`]. That finds the files of the code,
//! unwinds the stack, and writes the stream that a driver would have sent.

mod detail;
mod matching;
mod places;
mod spaces;
mod writer;

use std::path::PathBuf;

use barepmc_wire::{
    Count, Cpu, CpuStatus, EventConfig, Excerpt, Image, Label, MAX_DEPTH, NodeKind, Record, Source,
    Task, WalkEnd, truncated,
};
use foldhash::HashSet;

pub use crate::unwind::{Memory, Mode, Registers};
use crate::{
    elf::is_pe_file,
    profile::{SymbolError, distinct_programs},
    unwind::{Frame, Loaded, Unwinder, follows_halt},
};
pub use detail::RawDetail;
use matching::Window;
pub use places::{Linked, Place, starts_of};
use spaces::Spaces;
pub use writer::StreamWriter;

/// After this many bytes the stream describes itself again, and forgets its stacks.
const DESCRIBE_EVERY: u64 = 1 << 20;
/// The most pieces of code that are kept, for checking files against later.
const MAX_EXCERPTS: usize = 256;
/// Where a PC has its ROMs.
const ROMS: [std::ops::Range<u64>; 2] = [0xC_0000..0x10_0000, 0xFF00_0000..1 << 32];
/// The bits of CR3 that hold an address. Without PAE, and in long mode, the low 12 do not.
const PAE_TABLE: u64 = 0x000F_FFFF_FFFF_FFE0;
const PAGE_TABLE: u64 = 0x000F_FFFF_FFFF_F000;

/// One CPU at one moment.
#[derive(Clone, Copy, Debug)]
pub struct RawSample {
    /// The CPU's number, from 0.
    pub cpu: u16,
    /// The event's place in the measurement.
    pub event: u8,
    /// The time since the measurement began.
    pub nanoseconds: u64,
    /// How many equal samples this is.
    pub count: u64,
    /// Each stands for the event's period shifted left by this much.
    pub doublings: u8,
    /// In long mode this may be `Bits64` even for a 32-bit program.
    pub mode: Mode,
    /// The privilege level.
    pub ring: u8,
    /// Whether EFLAGS.IF is clear.
    pub interrupts_off: bool,
    /// Whether it waits in HLT or MWAIT. With `None` the code tells.
    pub halted: Option<bool>,
    /// CR3, or 0 if paging is off or the register is unknown.
    pub cr3: u64,
    /// Its registers.
    pub registers: Registers,
}

/// What a source of samples says about itself.
#[derive(Clone, Debug)]
pub struct Machine {
    /// One of the outside sources.
    pub source: Source,
    /// All its CPUs, as one run.
    pub cpus: Cpu,
    /// Whether sampling starts at reset, so that what runs before the kernel is a loader.
    pub from_reset: bool,
}

/// Turns raw samples into a stream. Its memory follows the amount of code, not of samples.
pub struct Recorder {
    machine: Machine,
    stream: StreamWriter,
    spaces: Spaces,
    unwinder: Unwinder,
    /// Linux gives each process a second page table, in the next page, for ring 3.
    has_paired_tables: bool,
    /// The load offset that the stream gives the kernel. Other places of it are written as this one.
    kernel_offset: Option<u64>,
    /// Whether the kernel is a PE image that the firmware starts, and that goes on calling it.
    is_under_uefi: bool,
    last_serial: u32,
    excerpts: HashSet<(u64, u32)>,
    readings: u32,
    /// The bytes that have been taken since the last description.
    undescribed: u64,
}

impl Recorder {
    /// Opens the guest's ELF files, of which the first is the kernel's.
    ///
    /// # Errors
    /// If one is not a readable x86 ELF file.
    pub fn new(machine: Machine, elfs: &[PathBuf]) -> Result<Self, SymbolError> {
        let files = (0..)
            .zip(distinct_programs(elfs)?)
            .map(|(index, elf)| Loaded {
                elf,
                load_offset: 0,
                is_kernel: index == 0,
            });
        let files: Vec<_> = files.collect();
        let mut names = files
            .first()
            .into_iter()
            .flat_map(|it| it.elf.symbols.iter());
        let mut recorder = Self {
            has_paired_tables: names.any(|it| it.name == "pti_init"),
            is_under_uefi: machine.from_reset && elfs.first().is_some_and(|it| is_pe_file(it)),
            stream: StreamWriter::new(machine.source, machine.cpus),
            machine,
            unwinder: Unwinder::default(),
            kernel_offset: None,
            last_serial: 0,
            excerpts: HashSet::default(),
            readings: 0,
            undescribed: 0,
            spaces: Spaces::new(files.clone()),
        };
        let stream = &mut recorder.stream;
        if let Some(kernel) = files.first() {
            stream.hello.pointer_bytes = kernel.elf.word;
            stream.images.push(Image {
                kernel: true,
                start: 0,
                end: 0,
                ..image_of(kernel, 0, 0)
            });
        }
        Ok(recorder)
    }

    /// Describes the machine, and the measurement once it has started.
    pub fn describe(&mut self) {
        self.stream.describe();
        self.undescribed = 0;
    }

    /// Starts the one measurement, in a stream of its own.
    pub fn start(&mut self, events: Vec<EventConfig>) {
        let measured = |&cpu: &u16| events.iter().any(|it| it.cpus.contains(cpu.into()));
        let cpus = (0..self.machine.cpus.count).filter(measured);
        let status = |cpu| CpuStatus {
            cpu,
            ..CpuStatus::default()
        };
        self.stream.cpu_status = cpus.map(|cpu| (cpu, status(cpu))).collect();
        self.stream.next_stream();
        self.stream.events = events;
        self.describe();
    }

    /// Writes any other record.
    pub fn record(&mut self, record: &Record) {
        self.stream.record(record);
    }

    /// Moves the clock to this time since the start. It never goes back.
    pub fn advance(&mut self, nanoseconds: u64) {
        self.stream.ticks = self.stream.ticks.max(StreamWriter::STARTED + nanoseconds);
    }

    /// The clock, as records give it.
    pub fn ticks(&self) -> u64 {
        self.stream.ticks
    }

    /// Gives each CPU's totals of the events. `last` says that counting has stopped.
    pub fn reading(&mut self, counts: &[Count], last: bool) {
        self.readings += 1;
        self.stream.reading(self.readings, counts, last);
    }

    /// Gives the total time for which sampling has kept the guest from running.
    pub fn set_paused(&mut self, nanoseconds: u64) {
        let all = self.stream.cpu_status.values_mut();
        all.for_each(|status| status.nmi_ticks = nanoseconds);
    }

    /// Records a sample. `memory` must hold what its CPU saw at that moment: best all of it, and
    /// at least the aligned 64 bytes around the instruction, and the stack.
    pub fn sample(&mut self, raw: &RawSample, memory: &mut dyn Memory) {
        self.sample_ahead(raw, 0, memory);
    }

    /// Records a sample of the instruction that the CPU will reach `ahead` bytes on, with no branch between.
    /// Says whether its chain is plain: all in the kernel, with no interrupt or system call.
    pub fn sample_ahead(&mut self, raw: &RawSample, ahead: u64, memory: &mut dyn Memory) -> bool {
        self.sample_in_detail(raw, ahead, &RawDetail::default(), memory)
    }

    /// The same, with more that is known of the sample.
    pub fn sample_in_detail(
        &mut self,
        raw: &RawSample,
        ahead: u64,
        detail: &RawDetail,
        memory: &mut dyn Memory,
    ) -> bool {
        let Some(event) = self.wanted(raw.cpu, raw.event, raw.ring) else {
            return false;
        };
        let depth = usize::from(event.depth).min(MAX_DEPTH);
        // Only the callers show how far the stack reaches.
        let sought = if detail.access.is_some() {
            MAX_DEPTH
        } else {
            depth
        };
        let (mut frames, end, is_new) = self.unwind(raw, sought, memory);
        // UEFI takes seconds to start an application, which would dwarf its profile.
        if self.is_under_uefi && self.kernel_offset.is_none() {
            return false;
        }
        frames[0].address = frames[0].address.wrapping_add(ahead);
        let stream = &mut self.stream;
        (stream.cpu, stream.event, stream.doublings) = (raw.cpu, raw.event, raw.doublings);
        (stream.ring, stream.interrupts_off) = (raw.ring, raw.interrupts_off);

        let leaf = &frames[0];
        let is_idle = raw.halted.unwrap_or_else(|| {
            (leaf.file.as_ref()).is_some_and(|file| follows_halt(file, leaf.address, raw.mode))
        });
        let has_files = !self.spaces.matcher.files.is_empty();
        let kept = &frames[..frames.len().min(depth + 1)];
        let end = match kept.len() < frames.len() {
            _ if !has_files || depth == 0 => WalkEnd::NotWalked,
            true => WalkEnd::TooDeep,
            false => end,
        };
        let mut nodes = vec![(NodeKind::Root(end), 0)];
        nodes.extend(kept.iter().rev().map(|frame| self.node(frame, raw.mode)));
        if is_idle {
            // The CPU is still in the instruction before, as a caller is.
            if let Some((kind @ NodeKind::Interrupted, _)) = nodes.last_mut() {
                *kind = NodeKind::Return;
            }
            nodes.push((NodeKind::Label(Label::Idle), 0));
        }
        self.add_detail(&mut nodes, detail, &frames);
        self.write(&nodes, raw.count);
        // A reader doubts an excerpt that is as old as its image.
        if !is_new && !matches!(self.node(leaf, raw.mode).0, NodeKind::Label(_)) {
            self.excerpt(leaf, memory);
        }
        let is_in_kernel = |frame: &Frame| frame.file.as_ref().is_some_and(|it| it.is_kernel);
        frames.iter().all(is_in_kernel) && frames[1..].iter().all(|it| it.is_return)
    }

    /// The event at position `event`, if it is measured on this CPU and in this ring.
    fn wanted(&self, cpu: u16, event: u8, ring: u8) -> Option<&EventConfig> {
        let event = self.stream.events.get(usize::from(event))?;
        let has_ring = if ring == 0 { event.kernel } else { event.user };
        (has_ring && event.cpus.contains(cpu.into())).then_some(event)
    }

    /// Gives a sample's frames and how they end, and enters its task. Says whether any image is new.
    fn unwind(
        &mut self,
        raw: &RawSample,
        depth: usize,
        memory: &mut dyn Memory,
    ) -> (Vec<Frame>, WalkEnd, bool) {
        self.advance(raw.nanoseconds);
        let (space, spaces) = (self.address_space(raw), &mut self.spaces);
        let locate =
            &mut |frame: &Frame, memory: &mut dyn Memory| spaces.locate(space, frame, memory);
        let (frames, end) = (self.unwinder).chain(
            (raw.registers, raw.mode, raw.ring != 0),
            depth,
            locate,
            memory,
        );
        if let Some(kernel) = frames
            .iter()
            .filter_map(|it| it.file.as_ref())
            .find(|it| it.is_kernel)
        {
            self.place_kernel(kernel, raw.mode);
        }
        (frames, end, self.enter(space))
    }

    fn write(&mut self, nodes: &[(NodeKind, u64)], count: u64) {
        let stack = self.stream.stack(nodes);
        let mut rest = count;
        while rest != 0 {
            let overflows = u16::try_from(rest).unwrap_or(u16::MAX);
            self.stream.sample_of(stack, overflows);
            rest -= u64::from(overflows);
        }
    }

    fn address_space(&self, raw: &RawSample) -> u64 {
        match raw.mode {
            _ if self.has_paired_tables => raw.cr3 & PAGE_TABLE & !0x1000,
            Mode::Bits64 => raw.cr3 & PAGE_TABLE,
            _ => raw.cr3 & PAE_TABLE,
        }
    }

    fn place_kernel(&mut self, kernel: &Loaded, mode: Mode) {
        let before = self.stream.hello;
        // A kernel for the upper half starts out in the lower, where programs will lie.
        let starts_low = kernel.elf.extent().end >> 63 != kernel.extent().end >> 63;
        let is_boot_alias = starts_low && kernel.extent().end >> 63 == 0;
        let offset = if is_boot_alias { 0 } else { kernel.load_offset };
        self.stream.hello.code_anchor = *self.kernel_offset.get_or_insert(offset);
        if mode == Mode::Bits64 {
            self.stream.hello.pointer_bytes = 8;
        }
        if self.stream.hello != before {
            self.describe();
        }
    }

    /// Makes the process in `space` the running task. Says whether any of its images is new.
    fn enter(&mut self, space: u64) -> bool {
        let (stream, process) = (&mut self.stream, self.spaces.process(space));
        let is_new = process.described < process.files.len();
        if is_new || process.serial.is_none() && space != 0 {
            let serial = *process.serial.get_or_insert_with(|| {
                self.last_serial += 1;
                self.last_serial
            });
            let images = process
                .files
                .iter()
                .map(|it| image_of(it, serial, stream.ticks));
            let images: Vec<_> = images.collect();
            // Libraries have an extension, or a version after one.
            let program = images.iter().min_by_key(|it| it.name.contains(".so"));
            let name = program.map_or_else(|| format!("cr3={space:#x}"), |it| it.name.to_string());
            stream.record(&Record::Task(Task {
                serial,
                id: serial.into(),
                parent: 0,
                spawned: 0,
                name: truncated(&name),
                selected: true,
                exited: false,
            }));
            for image in images.into_iter().skip(process.described) {
                stream.record(&Record::Image(image));
            }
            process.described = process.files.len();
        }
        stream.task = process.serial.unwrap_or(0);
        is_new
    }

    fn node(&self, frame: &Frame, mode: Mode) -> (NodeKind, u64) {
        let kind = if frame.is_return {
            NodeKind::Return
        } else {
            NodeKind::Interrupted
        };
        let has_files = !self.spaces.matcher.files.is_empty();
        let is_in_rom = mode != Mode::Bits64 && ROMS.iter().any(|rom| rom.contains(&frame.address));
        let label = match &frame.file {
            Some(file) if file.is_kernel => {
                let offset = self.kernel_offset.unwrap_or(0);
                return (
                    kind,
                    file.link_address(frame.address).0.wrapping_add(offset),
                );
            }
            Some(_) => return (kind, frame.address),
            None if is_in_rom && (!frame.is_user || mode == Mode::Bits16) => Label::Firmware,
            None if mode == Mode::Bits16 => Label::Loader,
            None if frame.is_user => Label::UnknownProgram,
            // The kernel's file may yet be named to a report.
            None if !has_files => return (kind, frame.address),
            None if self.is_under_uefi => Label::Firmware,
            None if self.machine.from_reset && self.kernel_offset.is_none() => Label::Loader,
            None => Label::UnknownCode,
        };
        (NodeKind::Label(label), 0)
    }

    fn excerpt(&mut self, leaf: &Frame, memory: &mut dyn Memory) {
        let file = leaf.file.as_ref();
        let is_as_written =
            file.is_some_and(|it| !it.is_kernel || Some(it.load_offset) == self.kernel_offset);
        let task = file
            .filter(|it| !it.is_kernel)
            .map_or(0, |_| self.stream.task);
        if is_as_written
            && self.excerpts.len() < MAX_EXCERPTS
            && self.excerpts.insert((leaf.address >> 8, task))
            && let Some(code) = Window::<{ Excerpt::CODE_SIZE }>::read(leaf.address, memory)
        {
            self.stream.excerpt(code.start, code.bytes);
        }
    }

    /// Whether the kernel is a 32-bit one, as far as is known.
    pub fn has_narrow_kernel(&self) -> bool {
        self.stream.hello.pointer_bytes == 4
    }

    /// Where the kernel's file ran last, as its load offset. `None` until it has been seen to run.
    pub fn kernel_offset(&self) -> Option<u64> {
        self.spaces
            .kernel
            .first()
            .map(|it| it.load_offset)
            .or(self.kernel_offset)
    }

    /// The bytes of the stream since the last call.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        if self.undescribed >= DESCRIBE_EVERY {
            self.stream.reset_stacks();
            self.describe();
        }
        self.stream.flush();
        let bytes = std::mem::take(&mut self.stream.bytes);
        self.undescribed += bytes.len() as u64;
        bytes
    }

    /// Closes the stream, and gives its last bytes.
    pub fn finish(&mut self) -> Vec<u8> {
        self.stream.finish()
    }
}

fn image_of(file: &Loaded, task: u32, loaded: u64) -> Image {
    let (extent, name) = (
        file.extent(),
        file.elf.path().file_name().unwrap_or_default(),
    );
    Image {
        task,
        kernel: false,
        start: extent.start,
        end: extent.end,
        loaded,
        name: truncated(&name.to_string_lossy()),
        build_id: file.elf.build_id[..].try_into().unwrap_or_default(),
    }
}
