//! A live profile: full-screen on a terminal, and a table after each interval elsewhere.

mod model;
mod screen;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::bail;
use barepmc_profile::internal::analysis::Detail;
use barepmc_profile::internal::recording::{Cause, Recording};
use barepmc_profile::internal::text::percent;
use barepmc_profile::internal::{Filter, Symbolizer};
use ratatui::termion::event::Key;

use crate::interrupt;
use crate::reading::Symbols;
use crate::session::Session;
use crate::term::{self, grouped};
use model::{Model, Row};
use screen::Screen;

/// How many rows a table has when it is not on the screen.
const PLAIN_ROWS: usize = 20;
const PAGE: isize = 10;
/// How soon a new window size or message is shown.
const REDRAW: Duration = Duration::from_millis(250);

/// How the display starts out.
#[derive(Clone, Debug)]
pub struct TopOptions {
    pub interval: Duration,
    pub accumulate: bool,
    pub detail: Detail,
    /// Rows with a smaller percentage of the samples are hidden.
    pub threshold: f64,
}

struct Top {
    model: Model,
    symbolizer: Symbolizer,
    interval: Duration,
    refreshed: Instant,
    stream: Option<u32>,
}

/// Shows `session` until it ends or the user quits, and then prints the whole profile.
pub fn run(mut session: Session, mut symbols: Symbols, options: &TopOptions) -> anyhow::Result<()> {
    let loaded = &session.target().elfs;
    symbols
        .elfs
        .retain(|elf| !elf.canonicalize().is_ok_and(|elf| loaded.contains(&elf)));
    symbols.elfs.extend_from_slice(loaded);
    let symbolizer = symbols.symbolizer()?;
    let mut model = Model::default();
    (model.accumulate, model.detail) = (options.accumulate, options.detail);
    model.threshold = options.threshold;
    let mut top = Top {
        model,
        symbolizer,
        interval: options.interval,
        refreshed: Instant::now(),
        stream: None,
    };
    if Screen::is_available() {
        top.interact(&mut session)?;
    } else {
        while session.step()? {
            if session.is_measuring() && top.refresh_if_due(&session)? {
                top.print(&heading(&top.model, Some(&session)))?;
            }
        }
    }

    let finished = session.finish()?;
    finished.warn();
    if let Some(why) = finished.recording.diagnosis() {
        finished.verdict()?;
        bail!("there are no samples: {why}");
    }
    top.model.opened.clear();
    top.model.accumulate = true;
    top.refresh(&finished.recording)?;
    let events = top.model.profile().map_or(0, |profile| {
        profile.warnings.iter().for_each(term::warn);
        profile.events.len()
    });
    for _ in 0..events {
        top.print(&heading(&top.model, None))?;
        top.model.next_event();
    }
    finished.verdict()
}

impl Top {
    fn refresh(&mut self, recording: &Recording) -> anyhow::Result<()> {
        let profile = self.symbolizer.profile(recording, &Filter::default())?;
        let continues = self.stream.replace(recording.stream()) == Some(recording.stream());
        self.model.refresh(profile, continues);
        self.refreshed = Instant::now();
        Ok(())
    }

    fn refresh_if_due(&mut self, session: &Session) -> anyhow::Result<bool> {
        let due = !self.model.paused && self.refreshed.elapsed() >= self.interval;
        match session.recording().filter(|_| due) {
            Some(recording) => self.refresh(recording).map(|()| true),
            None => Ok(false),
        }
    }

    /// If the kernel ends the measurement, a user who has pressed a key is left to look around.
    fn interact(&mut self, session: &mut Session) -> anyhow::Result<()> {
        let mut screen = Screen::open()?;
        let (mut live, mut touched) = (true, false);
        let mut drawn: Option<Instant> = None;
        loop {
            if live {
                live = session.step()?;
                if session.was_stopped() || !live && !touched {
                    return Ok(());
                }
                if let (false, Some(recording)) = (live, session.recording()) {
                    self.model.accumulate = true;
                    self.refresh(recording)?;
                } else if self.refresh_if_due(session)? {
                    drawn = None;
                }
            } else if interrupt::take() {
                return Ok(());
            } else {
                std::thread::sleep(Duration::from_millis(25));
            }
            while let Some(key) = screen.key() {
                if matches!(key, Key::Char('q') | Key::Ctrl('c' | 'd')) {
                    return Ok(());
                }
                self.press(key);
                (touched, drawn) = (true, None);
            }
            if drawn.is_none_or(|drawn| drawn.elapsed() >= REDRAW) {
                screen.draw(&self.model, &heading(&self.model, live.then_some(session)))?;
                drawn = Some(Instant::now());
            }
        }
    }

    fn press(&mut self, key: Key) {
        let model = &mut self.model;
        match key {
            Key::Char(' ' | 'p') => model.paused ^= true,
            Key::Char('e' | '\t') => model.next_event(),
            Key::Char('a') => model.set_accumulate(!model.accumulate),
            Key::Char('o') => model.toggle(Detail::Offset),
            Key::Char('s') => model.toggle(Detail::Address),
            Key::Char('d') if model.profile().is_some_and(|it| it.has_data()) => {
                model.toggle(Detail::Data);
            }
            Key::Char('\n') | Key::Right => model.open(),
            Key::Esc | Key::Backspace | Key::Left => model.close(),
            Key::Up | Key::Char('k') => model.move_cursor(-1),
            Key::Down | Key::Char('j') => model.move_cursor(1),
            Key::PageUp => model.move_cursor(-PAGE),
            Key::PageDown => model.move_cursor(PAGE),
            Key::Home => model.move_cursor(isize::MIN),
            Key::End => model.move_cursor(isize::MAX),
            _ => {}
        }
    }

    fn print(&self, heading: &[String]) -> io::Result<()> {
        let mut out = term::stdout();
        for line in heading {
            writeln!(out, "{}", term::safe(line))?;
        }
        let [own, name] = column_names(&self.model);
        writeln!(out, "\n{own:>7} {:>7} {:>11}  {name}", "total", "samples")?;
        for row in self
            .model
            .rows
            .iter()
            .filter(|row| row.own != 0)
            .take(PLAIN_ROWS)
        {
            let [own, total] =
                [row.own, row.total].map(|samples| percent(samples, self.model.samples));
            let is_namesake = |it: &&Row| it.name == row.name && it.image != row.image;
            let namesake = self.model.rows.iter().find(is_namesake);
            let image = namesake.map_or(String::new(), |_| format!(" in {}", row.image));
            writeln!(
                out,
                "{own:>6.1}% {total:>6.1}% {:>11}  {}{image}",
                grouped(row.own),
                self.model.abridger.of(&row.name)
            )?;
        }
        writeln!(out)?;
        out.flush()
    }
}

/// The titles of the first column and of the names.
fn column_names(model: &Model) -> [&'static str; 2] {
    match (model.opened.is_empty(), model.detail) {
        (false, _) => ["share", "caller"],
        (_, Detail::Function) => ["self", "function"],
        (_, Detail::Data) => ["self", "data"],
        _ => ["self", "address"],
    }
}

/// The lines above the table. There is no `session` once the measurement has ended.
fn heading(model: &Model, session: Option<&Session>) -> Vec<String> {
    let Some((profile, event)) = model
        .profile()
        .and_then(|it| Some((it, it.events.get(model.event())?)))
    else {
        let why = session.and_then(|it| it.recording()?.diagnosis());
        return vec![match why {
            Some(why) if why.cause == Cause::NotSampled => {
                "the kernel's own measurement only counts; quit, and name an event to replace it"
                    .into()
            }
            _ => "waiting for samples".into(),
        }];
    };
    let mut state = vec![
        if model.accumulate {
            "all samples".into()
        } else {
            format!("{} new samples", grouped(model.samples))
        },
        format!("{} damaged frames", grouped(profile.damaged_frames)),
        session.map_or("ended".into(), |session| {
            format!("line {}", session.line_use())
        }),
    ];
    if profile.events.len() > 1 {
        state.insert(
            0,
            format!("event {} of {}", model.event() + 1, profile.events.len()),
        );
    }
    state.extend((model.paused && session.is_some()).then(|| "PAUSED".into()));
    let mut lines = vec![event.description(), profile.description(), state.join(", ")];
    lines.push(model.weight.margin_in_words());
    if !model.opened.is_empty() {
        let path: Vec<_> = model.opened.iter().map(|(name, _)| name.as_str()).collect();
        lines.push(format!("callers of {}", path.join(" < ")));
    }
    lines
}
