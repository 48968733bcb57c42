//! The conversation that gets a measurement going.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use barepmc_profile::internal::recording::Recording;
use barepmc_wire::armor::Armor;
use barepmc_wire::{Capabilities, Code, Error, Request, Start};

use super::capabilities::{check_detail, suit_driver};
use super::link::{Link, Reply};
use super::plan::{self, Checked, Chosen};
use super::reminder::{LONG_WAIT, Reminder};
use super::{chains, detail, echo, menu, period, refusal};
use crate::target::{GuestExit, Kind};
use crate::{interrupt, term};

/// A kernel that talks but does not answer this many tries, over this long, only transmits.
const DEAF_AFTER: (u32, Duration) = (6, Duration::from_secs(5));
/// A boot loader that has been quiet this long is taken to have started the kernel.
const LOADER_QUIET: Duration = Duration::from_secs(10);
const SLOW_TO_ANSWER: Duration = Duration::from_secs(3);
/// How often a draft is sent to a kernel that is busy, or that was reset on the way.
const DRAFTS: u32 = 20;
/// Readings this far apart bound what is lost when a kernel dies without ending its stream.
const SAFETY_READINGS: Duration = Duration::from_secs(1);
/// The longest wait for a stream's end after `Stop`, however much keeps coming.
pub const STOP_LIMIT: Duration = Duration::from_secs(120);

const SLOW_TIMER: &str = "help: on a slow hypervisor the timer's NMIs can leave the kernel no time \
                          to answer, so try a longer period, such as `-n 10000000`";

/// A measurement that is under way.
#[derive(Clone, Copy)]
pub struct Running {
    pub stream: u32,
    /// Whether the tool started it, rather than the kernel.
    pub ours: bool,
    /// Whether the kernel takes requests, as far as is known.
    pub answers: bool,
}

/// Starts measurements on one kernel.
pub struct Starter<'a> {
    pub link: &'a mut Link,
    pub plan: &'a Checked,
    /// How long to wait for each answer, if not as long as is usual for the target.
    pub wait: Option<Duration>,
    /// The option with which this command sets that.
    pub wait_option: &'static str,
    /// Whether the caller will ask for the stacks that it lacks, if the driver allows.
    pub asks_for_stacks: bool,
}

enum Greeting {
    /// The kernel described itself, in this stream.
    Answered(u32),
    Measuring(Running),
}

impl Starter<'_> {
    /// Starts the plan, or settles for what the kernel is measuring by itself.
    pub fn first(&mut self) -> anyhow::Result<Running> {
        match self.greet(true)? {
            Greeting::Answered(stream) => self.start(stream, true),
            Greeting::Measuring(running) => Ok(running),
        }
    }

    /// Starts the plan on a kernel that has booted again, keeping all that came before.
    pub fn again(&mut self) -> anyhow::Result<Running> {
        match self.greet(false)? {
            Greeting::Answered(stream) => self.start(stream, false),
            Greeting::Measuring(running) => Ok(running),
        }
    }

    fn measurement(&self) -> Option<&Recording> {
        let current = self.link.capture.current();
        current.filter(|recording| recording.measurement().is_some())
    }

    fn patience(&self) -> Duration {
        let Link { target, heard, .. } = &*self.link;
        let usual = match target.kind {
            Kind::Demo | Kind::Disk | Kind::Exec | Kind::Outside => 60,
            // Someone may be on the way to the board's reset button, or choosing from its menu.
            _ if !target.can_send || heard.menu.first_seen.is_some() => 60,
            Kind::Kernel => 30,
            Kind::Serial | Kind::Socket => 10,
        };
        self.wait.unwrap_or(Duration::from_secs(usual))
    }

    /// Whether a boot loader might take a request for key presses. A kernel's console can look like
    /// one for ever, so part of the wait is always left for asking.
    fn may_be_in_loader(&self, start: Instant) -> bool {
        let (Link { target, heard, .. }, patience) = (&*self.link, self.patience());
        let is_early = |since: Instant| since.elapsed() < patience / 2;
        let shows_menu = heard.menu.is_up() && heard.menu.first_seen.is_some_and(is_early);
        match target.kind {
            _ if heard.first_frame.is_some() => false,
            Kind::Demo | Kind::Kernel | Kind::Outside => false,
            Kind::Disk => {
                let is_loading = heard.last_byte.unwrap_or(start).elapsed() < LOADER_QUIET;
                shows_menu || is_loading && is_early(start)
            }
            // A menu that was drawn before the tool attached shows itself as it counts down.
            Kind::Serial | Kind::Socket | Kind::Exec => {
                shows_menu || start.elapsed() < menu::REDRAW.min(patience / 4)
            }
        }
    }

    /// Whether a menu has had time to read what a hypervisor's socket kept, and no kernel has spoken.
    fn is_stuck_after_menu(&self) -> bool {
        let Link { target, heard, .. } = &*self.link;
        let is_old = |seen: Instant| seen.elapsed() > SLOW_TO_ANSWER;
        target.kind == Kind::Socket
            && heard.first_frame.is_none()
            && heard.menu.first_seen.is_some_and(is_old)
    }

    fn greet(&mut self, may_listen: bool) -> anyhow::Result<Greeting> {
        let start = Instant::now();
        let can_send = self.link.target.can_send;
        let mut describe = self.link.begin(Request::Describe);
        let mut tries_before_frame = 0;
        let (mut announced, mut may_have_typed, mut told_of_echo) = (false, false, false);
        loop {
            let heard = &self.link.heard;
            if heard.first_frame.is_none() {
                tries_before_frame = describe.attempts();
            }
            if can_send && !self.may_be_in_loader(start) {
                self.link.press(&mut describe);
                may_have_typed |= self.link.heard.menu.first_seen.is_none();
            }
            self.link.poll()?;

            let heard = &self.link.heard;
            let over = heard.closed || start.elapsed() > self.patience();
            let deaf = describe.attempts() - tries_before_frame >= DEAF_AFTER.0
                && heard
                    .first_frame
                    .is_some_and(|first| first.elapsed() > DEAF_AFTER.1);
            if let Some(own) = self.measurement().filter(|_| may_listen) {
                let unanswered = !can_send || heard.reply.is_none() && (deaf || over);
                // What a kernel measured before the tool attached is of no interest once it ends.
                let stale = own.ended() && !self.link.target.is_booted();
                if unanswered || self.plan.plan.is_open() && !stale {
                    return Ok(Greeting::Measuring(self.adopt(own, !unanswered)));
                }
            }
            if let Some(reply) = heard.reply {
                self.settle_armor(reply)?;
                return Ok(Greeting::Answered(reply.stream));
            }
            if over {
                return Err(self.silence());
            }
            if interrupt::take() {
                bail!(
                    "interrupted before the measurement began: {}",
                    self.silence()
                );
            }
            if self.is_stuck_after_menu() && std::mem::take(&mut may_have_typed) {
                term::warn(
                    "a boot menu came after the first requests, and may take them for key presses\n\
                     help: if no kernel boots, boot again, and start the tool once the menu counts down",
                );
            }
            let only_echoes = heard.echo.is_heard && heard.first_frame.is_none();
            if only_echoes && announced && !std::mem::replace(&mut told_of_echo, true) {
                term::warn("the line echoes the requests, so a console may have it and no driver");
            }
            if !announced && start.elapsed() > SLOW_TO_ANSWER {
                announced = true;
                let (name, limit) = (&self.link.target.name, self.patience());
                let what = match heard.menu.is_up() {
                    true => "the boot menu to end on ",
                    false => "",
                };
                let limit = match limit {
                    Duration::MAX => String::new(),
                    _ => format!(
                        ", for up to {limit:.0?} ({} changes that)",
                        self.wait_option
                    ),
                };
                term::note(format!("waiting for {what}{name}{limit}"));
            }
        }
    }

    fn adopt(&self, own: &Recording, answers: bool) -> Running {
        if !self.plan.plan.is_open() {
            let why = if self.link.target.can_send {
                "does not answer requests"
            } else {
                "is only listened to"
            };
            term::warn(format!(
                "the kernel {why}, so the events and other choices cannot be honoured; taking its own measurement"
            ));
        } else if answers {
            term::note("taking the measurement that is already running; -e would replace it");
        }
        Running {
            stream: own.stream(),
            ours: false,
            answers,
        }
    }

    /// Keeps to the form that was answered. Text may only have been the first to find the kernel
    /// awake, so the shorter form gets another chance.
    fn settle_armor(&mut self, reply: Reply) -> anyhow::Result<()> {
        if self.link.armor.is_some() {
            return Ok(());
        }
        self.link.armor = Some(Armor::Binary);
        if reply.armor == Armor::Text {
            let patience = Duration::from_secs(if self.link.target.is_booted() { 4 } else { 2 });
            if self.try_ask(Request::Describe, patience)?.is_none() {
                term::note("binary frames get no answer, so the text-safe form is used");
                self.link.armor = Some(Armor::Text);
            }
        }
        Ok(())
    }

    /// Why the kernel has not answered.
    fn silence(&mut self) -> anyhow::Error {
        let _ = self.link.close();
        let Link {
            target,
            capture,
            heard,
            ..
        } = &mut *self.link;
        let mut symptom = match capture.diagnosis() {
            Some(diagnosis) if heard.first_frame.is_none() && !heard.echo.is_heard => diagnosis.to_string(),
            _ if heard.first_frame.is_none() => format!("the line only echoes what is sent, and no driver answers\n{}", echo::remedy(target.kind)),
            _ if heard.closed || !target.can_send => "the kernel started no measurement\nhelp: it must wait for a host and keep calling the pump, or start one itself".into(),
            _ if heard.answers => "the kernel answered at first, and then no more\n\
                  help: check that it keeps calling the pump"
                .into(),
            _ => "the kernel transmits, but does not answer and is measuring nothing\n\
                  help: check the wire to its receive pin, and that it keeps calling the pump"
                .into(),
        };
        if heard.first_frame.is_some() && heard.reply.is_none() && target.can_send {
            symptom += &echo::remedy_for_taken_input(target.kind);
        }
        // QEMU's own line alters nothing.
        if heard.answers
            && !heard.closed
            && matches!(target.kind, Kind::Serial | Kind::Socket | Kind::Exec)
        {
            symptom += "; if the line may alter some bytes, pass --text-safe";
        }
        if heard.first_frame.is_some()
            && !heard.answers
            && target.can_send
            && target.kind == Kind::Socket
        {
            symptom += "\nhelp: QEMU stops taking input if a byte comes before the kernel sets its UART up; \
                        have the kernel read the UART's data register once afterwards, or attach later";
        }
        if heard.menu.first_seen.is_some() && heard.first_frame.is_none() && !target.is_booted() {
            symptom += "\nhelp: a boot menu was on the line; if it took earlier requests for key \
                        presses, start the tool once the menu counts down or the kernel runs";
        }
        if heard.first_frame.is_none() && matches!(target.kind, Kind::Kernel | Kind::Disk) {
            symptom += "\nhelp: `barepmc record --no-driver` profiles a kernel that has no driver";
        }
        let mut help = match target.is_under_kvm() && heard.first_frame.is_none() {
            true => "\nhelp: KVM does not run every kernel that emulation does; try `--accel tcg`",
            false => "",
        };
        if !heard.closed {
            return anyhow!("no measurement from {}: {symptom}{help}", target.name);
        }
        let exit = target.finish(Duration::from_secs(5));
        if exit != Some(GuestExit::Reset) {
            help = "";
        }
        match exit {
            Some(exit) if exit.is_failure() || target.kind == Kind::Demo => {
                anyhow!("{exit} before anything was measured{help}")
            }
            Some(exit) => anyhow!("{exit} before anything was measured: {symptom}{help}"),
            None if target.kind == Kind::Exec && heard.bytes == 0 => anyhow!(
                "the command ended and printed nothing\n\
                 help: it must keep running, with the guest's serial line on its standard input and output"
            ),
            None => anyhow!(
                "{} closed before anything was measured: {symptom}",
                target.name
            ),
        }
    }

    fn try_ask(&mut self, request: Request, patience: Duration) -> anyhow::Result<Option<Reply>> {
        let start = Instant::now();
        let (mut pending, mut reminder) = (self.link.begin(request), Reminder::default());
        while self.link.heard.reply.is_none()
            && !self.link.heard.closed
            && start.elapsed() < patience
        {
            if self.link.heard.quiet().min(start.elapsed()) > self.patience() {
                break;
            }
            if interrupt::take() {
                bail!("interrupted before the measurement began");
            }
            self.link.press(&mut pending);
            self.link.poll()?;
            reminder.note_if(start.elapsed() > 2 * LONG_WAIT, || {
                format!("waiting for {} to answer a request", self.link.target.name)
            });
        }
        Ok(self.link.heard.reply)
    }

    fn ask(&mut self, request: Request) -> anyhow::Result<Reply> {
        // A measurement that is being replaced is sent to its end first, however slow the line.
        let is_start = matches!(request, Request::Start(_));
        let patience = if is_start {
            self.patience().max(STOP_LIMIT)
        } else {
            self.patience()
        };
        self.try_ask(request, patience)?
            .ok_or_else(|| self.silence())
    }

    /// `described` is the stream that holds the kernel's description.
    fn start(&mut self, mut described: u32, fresh: bool) -> anyhow::Result<Running> {
        let (mut events, mut driver) = (None, Capabilities::NONE);
        let (mut refusal, mut is_virtual) = (Error::BadRequest, false);
        let (mut drafts, mut most_drafts, mut lowered) = (0, DRAFTS, BTreeSet::new());
        while drafts < most_drafts {
            drafts += 1;
            if drafts > 1 {
                described = self.ask(Request::Describe)?.stream;
            }
            let whole = |kernel: &&Recording| {
                kernel.hello().and(kernel.capabilities()).is_some()
                    && kernel.cpus().next().is_some()
            };
            let events = match (
                &mut events,
                self.link.capture.stream(described).filter(whole),
            ) {
                (Some(events), _) => events,
                (none, Some(kernel)) => {
                    let events = none.insert(self.plan.choose(kernel)?);
                    if let Some(baud) = self.link.target.baud {
                        for event in events.iter_mut() {
                            period::suit_line(&mut event.config, kernel, baud);
                        }
                    }
                    chains::suit_target(events, &self.link.target);
                    let virtual_cpu = kernel.cpus().find(|cpu| plan::is_virtual(cpu));
                    is_virtual = virtual_cpu.is_some();
                    driver = kernel.capabilities().unwrap_or_default();
                    check_detail(events, driver)?;
                    suit_driver(events, driver, virtual_cpu);
                    events
                }
                // The line damaged the description.
                (None, None) => continue,
            };
            let samples_time = events.iter().any(|it| it.config.code == Code::Time);
            let asks_for_stacks =
                self.asks_for_stacks && driver.has(Capabilities::STACKS_ON_REQUEST);
            let reply = self
                .send_draft(events, asks_for_stacks, fresh)
                .map_err(|error| {
                    let is_silent = !self.link.heard.closed && self.link.heard.reply.is_none();
                    let is_guest = !matches!(self.link.target.kind, Kind::Serial | Kind::Outside);
                    match samples_time && is_silent && is_guest {
                        true => anyhow!("{error:#}\n{SLOW_TIMER}"),
                        false => error,
                    }
                })?;
            let Err(error) = reply.result else {
                let lowered = lowered.iter().filter_map(|&at: &usize| events.get(at));
                lowered.for_each(|event| detail::tell_precision(&event.config));
                return Ok(Running {
                    stream: reply.stream,
                    ours: true,
                    answers: true,
                });
            };
            refusal = error;
            let at_fault = error.event().map(usize::from);
            if let Some(at) = at_fault
                && let Some(event) = events.get_mut(at)
                && detail::lower_precision(&mut event.config, event.required)
            {
                lowered.insert(at);
                most_drafts += 1;
                continue;
            }
            let spare = at_fault.filter(|&at| {
                events.len() > 1 && events.get(at).is_some_and(|event| event.optional)
            });
            match (error, spare) {
                (Error::Busy, _) => std::thread::sleep(Duration::from_millis(250)),
                (Error::BadRequest, _) => {}
                (_, Some(at)) => drop(events.remove(at)),
                _ => break,
            }
        }
        let Some(events) = events else {
            bail!(
                "the kernel describes no CPU\nhelp: check the line for errors, and that the kernel calls add_cpu"
            );
        };
        let error = refusal::explain(refusal, events.iter().map(|event| &event.config));
        if is_virtual && matches!(refusal, Error::NoSuchEvent { .. }) {
            let (why, help) = (
                "a model that a hypervisor made up lacks the events that depend on the host",
                plan::SHOW_THE_HOST,
            );
            bail!("{error}; {why}\n{help}");
        }
        let is_in_qemu = matches!(
            self.link.target.kind,
            Kind::Demo | Kind::Kernel | Kind::Disk
        );
        if is_in_qemu && refusal::is_for_lack_of_hardware(refusal) {
            bail!(
                "{error}\nhelp: `--no-driver` takes such samples in the emulator, on any of its models"
            );
        }
        Err(error)
    }

    /// Gives the first refusal, or else the answer to `Start`.
    fn send_draft(
        &mut self,
        events: &[Chosen],
        asks_for_stacks: bool,
        fresh: bool,
    ) -> anyhow::Result<Reply> {
        let Checked {
            plan,
            task_ids,
            automaton,
            ..
        } = self.plan;
        let configs = events.iter().map(|event| event.config.clone());
        let is_sampling = events.iter().any(|event| event.config.mode.is_sampled());
        let requests = (configs.map(Request::Event))
            .chain(task_ids.iter().map(|&id| Request::TaskId(id)))
            .chain(
                automaton
                    .chunks(32)
                    .map(|piece| Request::Pattern(piece.iter().copied().collect())),
            )
            .chain((asks_for_stacks && is_sampling).then(|| Request::DefineStacks([].into())));
        for request in requests {
            let reply = self.ask(request)?;
            if reply.result.is_err() {
                return Ok(reply);
            }
        }
        if fresh {
            self.link.forget();
        }
        let counts = events.iter().any(|event| !event.config.mode.is_sampled());
        let may_die = self.link.target.kind != Kind::Demo;
        let interval = plan
            .interval
            .or((counts && may_die).then_some(SAFETY_READINGS));
        self.ask(Request::Start(Start {
            events: events.len() as u8,
            descendants: plan.descendants,
            log_switches: plan.log_switches,
            read_every_ms: interval.map_or(0, |interval| {
                interval.as_millis().clamp(1, u32::MAX.into()) as u32
            }),
        }))
    }
}
