//! `barepmc dump`: everything in a recording, as text.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use barepmc_profile::internal::decode::{Frame, Item};
use barepmc_profile::internal::recording::{Capture, Error, Input, Options};
use barepmc_profile::internal::wire::{Access, NodeKind, NoteKey, Record, armor::Armor};

use crate::{reading, term};

/// Console text with no line feed is broken into lines of about this many bytes.
const LONGEST_LINE: usize = 4096;

/// Print a recording's frames, records, console text and damage
///
/// Nothing is summed or resolved, and every stream in the file is shown. Times are in ticks of the
/// kernel's clock, and addresses are those at run time.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  barepmc dump barepmc.data | less
  barepmc dump --console serial.log    only what the kernel printed")]
pub struct Args {
    /// The recording, or - for standard input
    #[arg(default_value = reading::USUAL_FILE)]
    file: PathBuf,
    /// Print only the console text, with the frames taken out
    #[arg(long)]
    console: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    print(&args.file, args.console)
}

/// Prints all of `file`, or only its console text.
pub fn print(file: &Path, console_only: bool) -> anyhow::Result<()> {
    let cannot_read = |error| reading::unreadable(file, error);
    let mut input = Input::new(reading::input(file)?).map_err(cannot_read)?;
    // The capture is only asked about the line, so its model gets no memory.
    let mut options = Options::default();
    options.memory_limit = 0;
    let mut capture = Capture::new(options);
    let mut printer = Printer {
        out: term::stdout(),
        console_only,
        line: Vec::new(),
        error: None,
    };
    while let Some(bytes) = input.next_bytes().map_err(cannot_read)? {
        capture.push(bytes, |item| printer.watch(item));
        printer.flush()?;
    }
    capture.finish(|item| printer.watch(item));
    if !printer.line.is_empty() {
        printer.end_line()?;
    }
    printer.flush()?;
    if let Some(warning) = input.warning() {
        term::warn(warning);
    }
    match capture.diagnosis() {
        Some(diagnosis) if !console_only => Err(cannot_read(Error::Unusable(diagnosis))),
        _ => Ok(()),
    }
}

struct Printer<W> {
    out: W,
    console_only: bool,
    /// Console text since the last line feed.
    line: Vec<u8>,
    error: Option<io::Error>,
}

impl<W: Write> Printer<W> {
    fn watch(&mut self, item: Item<'_>) {
        if self.error.is_none() {
            self.error = self.item(item).err();
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.error.take().map_or_else(|| self.out.flush(), Err)
    }

    fn item(&mut self, item: Item<'_>) -> io::Result<()> {
        match item {
            Item::Text(text) => text.iter().try_for_each(|&byte| self.text(byte)),
            _ if self.console_only => Ok(()),
            Item::Frame(frame) => self.frame(&frame),
            Item::Damage(damage) => writeln!(self.out, "damage: {damage}"),
            _ => Ok(()),
        }
    }

    fn text(&mut self, byte: u8) -> io::Result<()> {
        let starts_character = !(0x80..0xC0).contains(&byte);
        if byte == b'\n' || self.line.len() >= LONGEST_LINE + if starts_character { 0 } else { 3 } {
            self.end_line()?;
        }
        if !matches!(byte, b'\n' | 0) {
            self.line.push(byte);
        }
        Ok(())
    }

    fn end_line(&mut self) -> io::Result<()> {
        let line = String::from_utf8_lossy(&self.line);
        let label = if self.console_only { "" } else { "console: " };
        writeln!(
            self.out,
            "{label}{}",
            term::safe_lines(line.trim_end_matches('\r'))
        )?;
        self.line.clear();
        Ok(())
    }

    fn frame(&mut self, frame: &Frame<'_>) -> io::Result<()> {
        let (out, header) = (&mut self.out, frame.header);
        let form = if frame.armor == Armor::Text {
            "text"
        } else {
            "binary"
        };
        writeln!(
            out,
            "frame {} of stream {:08x}, {form}, version={} ticks={}",
            header.sequence, header.stream, frame.version, header.ticks
        )?;
        for record in frame.records {
            writeln!(out, "  {}", term::safe(&describe(record, header.ticks)))?;
        }
        if frame.skipped != 0 {
            writeln!(out, "  skipped unknown={}", frame.skipped)?;
        }
        Ok(())
    }
}

fn describe(record: &Record, near: u64) -> String {
    match record {
        Record::Sample(sample) => format!(
            "sample event={} cpu={} task={} ring={} interrupts={} stack={} overflows={} doublings={} ticks={}",
            sample.event(),
            sample.cpu(),
            sample.task,
            sample.ring(),
            if sample.interrupts_off() { "off" } else { "on" },
            sample.stack,
            sample.overflows,
            sample.doublings(),
            sample.ticks(near)
        ),
        Record::StackNode(node) if node.kind == NodeKind::Access.pack() => format!(
            "stack id={} parent={} kind=Access{}",
            node.id,
            node.parent,
            flatten(&Access::unpack(node.address as u32)).trim_start_matches("access")
        ),
        Record::StackNode(node) if node.kind == NodeKind::BlockName.pack() => format!(
            "stack id={} parent={} kind=BlockName text=\"{}\"",
            node.id,
            node.parent,
            (node.address.to_le_bytes().split(|&it| it == 0).next())
                .unwrap_or_default()
                .escape_ascii()
        ),
        Record::StackNode(node) => {
            let kind = NodeKind::unpack(node.kind)
                .map_or_else(|| format!("{:#x}", node.kind), |kind| format!("{kind:?}"));
            format!(
                "stack id={} parent={} address={:#x} kind={kind}",
                node.id, node.parent, node.address
            )
        }
        Record::Hello(hello) => format!(
            "hello boot={:08x} pointer_bytes={} ticks_per_second={} code_anchor={:#x} data_anchor={:#x} has_timer={} has_tasks={}",
            hello.boot,
            hello.pointer_bytes,
            hello.ticks_per_second,
            hello.code_anchor,
            hello.data_anchor,
            hello.has_timer,
            hello.has_tasks
        ),
        Record::Cpu(cpu) => format!(
            "cpu first={} count={} vendor={:?} family={:#x} model={:#x} stepping={} core={:?} hypervisor={} emulated={} scheme={:?} counters={:#x} held={:#x} width={} can_sample={}",
            cpu.first,
            cpu.count,
            cpu.vendor,
            cpu.family,
            cpu.model,
            cpu.stepping,
            cpu.core,
            cpu.hypervisor,
            cpu.emulated,
            cpu.scheme,
            cpu.counters,
            cpu.held,
            cpu.width,
            cpu.can_sample
        ),
        Record::Event { index, config } => {
            let named = (0..barepmc_profile::internal::wire::CpuSet::LIMIT)
                .filter(|&cpu| config.cpus.names(cpu));
            let cpus = named
                .map(|cpu| cpu.to_string())
                .reduce(|list, cpu| list + "," + &cpu);
            format!(
                "event index={index} name={:?} code={:?} select={:#x} extra={:#x}:{:#x} counters={:#x} core={:?} cpus={} kernel={} user={} mode={:?} period={} adaptive={} depth={} per_task={}",
                config.name,
                config.code,
                config.select,
                config.extra_msr,
                config.extra_value,
                config.counters,
                config.core,
                cpus.as_deref().unwrap_or("all"),
                config.kernel,
                config.user,
                config.mode,
                config.period,
                config.adaptive,
                config.depth,
                config.per_task
            )
        }
        Record::Image(image) => format!(
            "image name={:?} task={} kernel={} start={:#x} end={:#x} loaded={} build_id={}",
            image.name,
            image.task,
            image.kernel,
            image.start,
            image.end,
            image.loaded,
            hex(image.build_id.iter())
        ),
        Record::Note {
            key: NoteKey::Stream,
            value,
            ..
        } => format!("note key=Stream value={}", hex(value.iter().rev())),
        Record::Note {
            key,
            continued,
            value,
        } => {
            format!(
                "note key={key:?} continued={continued} value=\"{}\"",
                value.escape_ascii()
            )
        }
        Record::Excerpt(excerpt) => format!(
            "excerpt task={} user={} address={:#x} ticks={} code={}",
            excerpt.task,
            excerpt.user,
            excerpt.address,
            excerpt.ticks(near),
            hex(excerpt.code.iter())
        ),
        Record::Capabilities(capabilities) => format!("capabilities bits={:#x}", capabilities.bits),
        Record::Measurement(fields) => flatten(fields),
        Record::Task(task) => format!(
            "task serial={} id={} parent={} name={:?} selected={} exited={}",
            task.serial, task.id, task.parent, task.name, task.selected, task.exited
        ),
        Record::CpuStatus(fields) => flatten(fields),
        Record::Overflows(fields) => flatten(fields),
        Record::Status(fields) => flatten(fields),
        Record::Count(fields) => flatten(fields),
        Record::Slice(fields) => flatten(fields),
        Record::RegionSum(sum) => format!(
            "region-sum name={:016x} event={} passes={} value={:?}",
            sum.name, sum.event, sum.passes, sum.value
        ),
        Record::Region(region) => format!(
            "region name={:?} digest={:016x} cpu={} event={} ended={} ticks={} value={:?}",
            region.name,
            barepmc_wire::name_digest(region.name.as_bytes()),
            region.cpu,
            region.event,
            region.ended,
            region.ticks,
            region.value
        ),
        other => flatten(other),
    }
}

/// Turns `Name { a: 1, b: 2 }` into `name a=1 b=2`, for records that hold no text.
fn flatten(fields: &impl std::fmt::Debug) -> String {
    let text = format!("{fields:?}");
    let (name, fields) = text.split_once(" { ").unwrap_or((&text, ""));
    let fields = fields.strip_suffix(" }").unwrap_or(fields);
    format!(
        "{} {}",
        name.to_lowercase(),
        fields.replace(": ", "=").replace(", ", " ")
    )
}

fn hex<'a>(bytes: impl Iterator<Item = &'a u8>) -> String {
    bytes.map(|byte| format!("{byte:02x}")).collect()
}
