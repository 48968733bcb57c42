//! Counts as pmcstat lays them out: a column for each counter, and a line for each reading.

use std::collections::BTreeSet;
use std::io::{self, Write};

use barepmc_profile::internal::recording::{Reading, Recording};
use barepmc_wire::Mode;

use super::{Amount, Scope, Snapshot};
use crate::term::{self, safe};

const LEAST_WIDTH: usize = 14;

/// What is shown of one event.
#[derive(Clone, Copy, Debug, Default)]
pub struct ColumnStyle {
    /// Totals since the start, rather than since the reading before.
    pub cumulative: bool,
    /// A line for each task that exits.
    pub exits: bool,
    /// A line for each turn of a task.
    pub switches: bool,
}

/// Remembers what has been printed.
pub struct Columns<W> {
    out: W,
    /// By the event's index.
    styles: Vec<ColumnStyle>,
    heading: String,
    shown: Shown,
}

/// What has been printed of one stream.
#[derive(Default)]
struct Shown {
    stream: u32,
    reading: u32,
    counts: Snapshot,
    slices: usize,
    exits: BTreeSet<(u8, u32)>,
}

fn figure(amount: Amount) -> String {
    match amount.count {
        Some(count) if amount.is_estimate() => format!("~{count}"),
        Some(count) => count.to_string(),
        None => "-".into(),
    }
}

fn event_and_task(recording: &Recording, event: u8, serial: u32) -> String {
    let event = recording.event(event).map_or("unknown", |it| &it.name);
    let task = recording.task(serial).map_or("? unknown".into(), |task| {
        format!("{} {}", task.id, safe(&task.name))
    });
    format!("p/{} task {task}", safe(event))
}

impl<W: Write> Columns<W> {
    pub fn new(out: W, styles: Vec<ColumnStyle>) -> Self {
        Self {
            out,
            styles,
            heading: String::new(),
            shown: Shown::default(),
        }
    }

    /// Whether no reading has been printed.
    pub fn is_empty(&self) -> bool {
        self.heading.is_empty()
    }

    fn style(&self, event: u8) -> ColumnStyle {
        let style = self.styles.get(usize::from(event));
        style.copied().unwrap_or_default()
    }

    /// Prints what is new.
    pub fn update(&mut self, recording: &Recording) -> io::Result<()> {
        if self.shown.stream != recording.stream() {
            self.shown = Shown::default();
            self.shown.stream = recording.stream();
        }
        for slice in recording.slices().iter().skip(self.shown.slices) {
            if self.style(slice.event).switches {
                let whose = event_and_task(recording, slice.event, slice.task);
                self.line(&format!("switch {} {whose} cpu {}", slice.value, slice.cpu))?;
            }
            self.shown.slices += 1;
        }
        for count in recording.exit_counts() {
            // The task's name comes just after its counts.
            let has_exited = recording.task(count.task).is_some_and(|task| task.exited);
            if self.style(count.event).exits
                && (has_exited || recording.ended())
                && self.shown.exits.insert((count.event, count.task))
            {
                let whose = event_and_task(recording, count.event, count.task);
                self.line(&format!("exit {} {whose}", figure(Amount::of(count))))?;
            }
        }
        let readings = recording.readings();
        let old = readings.partition_point(|reading| reading.number <= self.shown.reading);
        // One that the line damaged is skipped, and the next covers its time.
        for reading in readings[old..].iter().filter(|reading| reading.complete) {
            self.print(recording, reading)?;
        }
        self.out.flush()
    }

    fn print(&mut self, recording: &Recording, reading: &Reading) -> io::Result<()> {
        let now = Snapshot::of(recording, reading, &self.shown.counts);
        let totals = now.rows(recording, true);
        let increments = now.since(&self.shown.counts).rows(recording, true);
        let (mut heading, mut figures) = (String::from("#"), String::from(" "));
        let events = recording.events().iter();
        for event in events.filter(|event| event.config.mode == Mode::Count) {
            let cumulative = self.style(event.index).cumulative;
            let rows = if cumulative { &totals } else { &increments };
            for row in rows.iter().filter(|row| row.event == event.index) {
                let title = match (row.scope, event.config.per_task) {
                    (Scope::Cpu(cpu), false) => format!("s/{cpu:02}/{}", safe(&event.name)),
                    (Scope::Total, true) => format!("p/{}", safe(&event.name)),
                    _ => continue,
                };
                let width = title.chars().count().max(LEAST_WIDTH);
                heading += &format!(" {title:>width$}");
                figures += &format!(" {:>width$}", figure(row.amount));
            }
        }
        (self.shown.reading, self.shown.counts) = (reading.number, now);
        if heading == "#" {
            return Ok(());
        }
        if heading != self.heading {
            self.line(&heading)?;
            self.heading = heading;
        }
        self.line(&figures)
    }

    fn line(&mut self, text: &str) -> io::Result<()> {
        term::clear_status();
        writeln!(self.out, "{text}")
    }
}
