//! The connection to the tool, and the thread that serves its commands.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::super::guest::Guest;
use super::super::probes::Probes;
use super::super::{MAX_CPUS, options};
use super::exact;
use crate::link::{Answer, Command, Encode, Message, Needs, PAGE, Plan, Totals};

/// Messages are sent once they fill this many bytes, or have waited this long.
const BATCH: usize = 1 << 16;
const TICK: Duration = Duration::from_millis(10);

pub struct Tool {
    /// `None` once the measurement has ended.
    socket: Option<UnixStream>,
    unsent: Vec<u8>,
}

static TOOL: Mutex<Tool> = Mutex::new(Tool {
    socket: None,
    unsent: Vec::new(),
});
static COMMANDS: OnceLock<UnixStream> = OnceLock::new();
static STARTED: OnceLock<(Plan, Instant)> = OnceLock::new();

/// What each CPU that has run has settled.
pub static TOTALS: [OnceLock<Mutex<Totals>>; MAX_CPUS] = [const { OnceLock::new() }; MAX_CPUS];

/// Takes over the sockets for commands and for messages, which QEMU has inherited.
pub fn connect(sockets: [RawFd; 2], cpus: u16) -> Result<(), String> {
    // SAFETY: the tool opened these for the plugin alone, which is installed only once.
    let [commands, messages] = sockets.map(|fd| unsafe { UnixStream::from_raw_fd(fd) });
    let mut hello = Vec::new();
    Message::Hello { cpus }.put(&mut hello);
    (&messages)
        .write_all(&hello)
        .map_err(|error| format!("cannot reach the tool: {error}"))?;
    COMMANDS.get_or_init(|| commands);
    lock().socket = Some(messages);
    Ok(())
}

/// The plan. The first translation waits for it, and so holds the guest at reset.
pub fn plan() -> &'static Plan {
    &STARTED.get_or_init(start).0
}

fn start() -> (Plan, Instant) {
    let mut commands = COMMANDS.get().expect("the tool is connected");
    let plan = Plan::get(&mut commands).unwrap_or_default();
    let mut probes = Probes::default();
    for counter in &plan.counters {
        let event = counter.event(options().model);
        probes = probes.with(event.map(Probes::needed_for).unwrap_or_default());
        if counter.has_branches {
            probes = probes.with(Probes::BRANCHES);
        }
    }
    probes.install_first();
    // This is a CPU's thread, so the new one too blocks the signals that are meant for QEMU.
    thread::spawn(move || serve(commands));
    (plan, Instant::now())
}

/// The time since the guest started.
pub fn nanoseconds() -> u64 {
    STARTED.wait().1.elapsed().as_nanos() as u64
}

fn serve(mut commands: &UnixStream) {
    let _ = commands.set_read_timeout(Some(TICK));
    loop {
        let message = match Command::get(&mut commands) {
            Ok(Command::Read) => counts(false),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Message::Tick {
                nanoseconds: nanoseconds(),
            },
            Ok(Command::Stop) | Err(_) => return finish(),
        };
        let mut tool = lock();
        tool.send(&message);
        tool.flush();
    }
}

fn counts(is_last: bool) -> Message {
    let known = TOTALS.iter().rposition(|it| it.get().is_some());
    let cpus = TOTALS[..known.map_or(0, |last| last + 1)].iter();
    let cpus = cpus.map(|it| it.get().map(|totals| totals.lock().unwrap().clone()));
    let cpus = cpus.map(Option::unwrap_or_default).collect();
    Message::Counts { cpus, is_last }
}

/// Sends the last counts, and ends the measurement if that has not been done.
pub fn finish() {
    let mut tool = lock();
    if tool.socket.is_some() {
        exact::send_all(&mut tool);
        tool.send(&counts(true));
        tool.flush();
        tool.socket = None;
    }
}

pub fn lock() -> MutexGuard<'static, Tool> {
    TOOL.lock().unwrap()
}

/// How the tool let a CPU go on: the fields of [`Answer::Resume`].
#[derive(Default)]
pub struct Resumed {
    pub needs: Option<Needs>,
    pub function: Option<u32>,
}

impl Tool {
    pub fn send(&mut self, message: &Message) {
        message.put(&mut self.unsent);
        if self.unsent.len() >= BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.socket
            .take_if(|socket| socket.write_all(&self.unsent).is_err());
        self.unsent.clear();
    }

    /// Lets the tool read the memory of the CPU whose message was the last.
    pub fn wait(&mut self, guest: &mut Guest) -> Resumed {
        loop {
            self.flush();
            match self.answer() {
                Ok(Answer::Read { address, length }) => {
                    let length = u64::from(length).min(PAGE) as usize;
                    let bytes = guest.read_linear(address, length).map(Box::from);
                    self.send(&Message::Memory { bytes });
                }
                Ok(Answer::Resume { needs, function }) => return Resumed { needs, function },
                Err(_) => {
                    self.socket = None;
                    return Resumed::default();
                }
            }
        }
    }

    fn answer(&mut self) -> io::Result<Answer> {
        let socket = self.socket.as_ref().ok_or(ErrorKind::NotConnected)?;
        // The tool sends one answer at a time, so nothing is left in the buffer.
        Answer::get(&mut io::BufReader::with_capacity(64, socket))
    }
}
