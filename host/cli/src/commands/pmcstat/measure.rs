//! The counters on a target, from the check of the options to the last line of counts.

use anyhow::bail;
use barepmc_events::Catalog;
use barepmc_profile::internal::recording::{Cause, Recording};
use barepmc_wire::Mode;

use super::{Args, counters};
use crate::commands::{dump, record};
use crate::counts::{ColumnStyle, Columns};
use crate::reading::{self, Selection};
use crate::session::{self, Checked, EventRequest, Finished, Limits, Output, Plan, Session};
use crate::target::Target;
use crate::top::{self, TopOptions};
use crate::{exit, term};

impl Args {
    fn has(&self, mode: Mode) -> bool {
        self.counters.list.iter().any(|it| it.settings.mode == mode)
    }

    fn plan(&self) -> anyhow::Result<Checked> {
        let counters = &self.counters.list;
        let of_tasks = || counters.iter().filter(|it| it.settings.per_task);
        let has_per_task = of_tasks().next().is_some();
        let descendants = of_tasks().any(|it| it.descendants);
        let converts = self.conversions.any();
        let mistakes = [
            (
                counters.is_empty(),
                "there is nothing to measure\nhelp: name an event with -s, -S, -p or -P, or a log with -R",
            ),
            (
                !has_per_task && (!self.tasks.is_empty() || self.thread.is_some() && !converts),
                "-t and -i choose the tasks of -p and -P\nhelp: use one of those in place of -s or -S",
            ),
            (
                of_tasks().any(|it| it.descendants != descendants),
                "-d must be the same for each -p and -P, since they share one set of tasks\nhelp: put it before the first",
            ),
            (
                (converts || self.top) && !self.has(Mode::Sample),
                "a profile needs samples\nhelp: name an event with -S or -P, or a log with -R",
            ),
            (
                self.top && self.has(Mode::Count),
                "-T shows only samples\nhelp: leave out -s and -p",
            ),
            (
                self.log.as_ref().is_some_and(|log| log == "-")
                    && (self.top || converts || self.has(Mode::Count) || self.output.is_some()),
                "standard output cannot take both the log and results\nhelp: give -O a file",
            ),
        ];
        if let Some((_, message)) = mistakes.iter().find(|(made, _)| *made) {
            return Err(exit::usage(message));
        }
        for letter in &self.counters.idle {
            term::warn(format!(
                "-{letter} has no effect: it must come before a counter that it applies to"
            ));
        }
        let tasks = Some(self.task_specs()).filter(|_| has_per_task);
        if tasks.as_ref().is_some_and(Vec::is_empty) {
            term::note("with no -t, -p and -P measure every task");
        }
        let request = |counter: &counters::Counter| EventRequest {
            spec: Some(counter.spec.clone()),
            settings: counter.settings.clone(),
        };
        let plan = Plan {
            events: counters.iter().map(request).collect(),
            tasks: tasks.unwrap_or_default(),
            descendants,
            log_switches: counters.iter().any(|it| it.style.switches),
            interval: self.has(Mode::Count).then_some(self.interval),
            ..Plan::default()
        };
        plan.check()
    }

    /// The style of each of the kernel's events. One option may name several.
    fn styles(&self, kernel: &Recording) -> Vec<ColumnStyle> {
        let (catalog, pmu) = (Catalog::new(), kernel.cpus().find_map(session::pmu_of));
        let styles = self.counters.list.iter().flat_map(|counter| {
            let events = catalog.resolve(&counter.spec, pmu);
            std::iter::repeat_n(counter.style, events.map_or(1, |events| events.len()))
        });
        styles.collect()
    }

    pub(super) fn measure(mut self) -> anyhow::Result<()> {
        let command = self.target.take_trailing(std::mem::take(&mut self.words));
        let plan = self.plan()?;
        self.target.check()?;
        self.target.machine.needs_detail = plan.needs_detail;
        let symbols = self.conversions.symbols(&self.target.elfs);
        // A path that is wrong is best found before measuring.
        symbols.symbolizer()?;
        let mut scratch = tempfile::tempdir()?;
        let log = (self.log.clone()).unwrap_or_else(|| scratch.path().join("log"));
        let output = Output::prepare(&log)?;
        if self.conversions.any() && !output.is_file() {
            return Err(exit::usage(format!(
                "a log that goes to {} cannot be made into profiles here\n\
                 help: use -R where it is collected",
                log.display()
            )));
        }
        self.redirect_output()?;

        let ends_with_tasks = command.is_empty() && !plan.plan.tasks.is_empty();
        let limits = Limits {
            wait: self.wait,
            duration: self.duration,
            command,
            ..Limits::default()
        };
        let session = Session::start(Target::open(&self.target)?, plan, limits, Some(output))?;
        if self.top {
            let options = TopOptions {
                interval: self.interval,
                accumulate: false,
                detail: self.conversions.detail(),
                threshold: self.conversions.threshold().unwrap_or(0.0),
            };
            top::run(session, symbols, &options)?;
        } else {
            self.watch(session, ends_with_tasks)?;
        }

        if self.conversions.any() {
            let selection = Selection {
                tasks: self.thread.iter().map(u64::to_string).collect(),
                ..Selection::default()
            };
            self.convert(&log, &selection, false).inspect_err(|_| {
                if self.log.is_none() {
                    scratch.disable_cleanup(true);
                    term::note(format!("the log is kept for -R, as {}", log.display()));
                }
            })
        } else if self.log.is_none() && self.has(Mode::Sample) && !self.top {
            dump::print(&log, false)
        } else {
            Ok(())
        }
    }

    fn conclude(&self, finished: &Finished) -> anyhow::Result<()> {
        let diagnosis = finished.recording.diagnosis();
        let no_samples = diagnosis.filter(|_| self.has(Mode::Sample));
        if let (Some(log), None, false) = (&self.log, &no_samples, self.quieter > self.louder) {
            return record::conclude(finished, &log.display().to_string());
        }
        finished.warn();
        finished.verdict()?;
        match no_samples {
            // The log is right about an event that is rare, and has its count.
            Some(why) if matches!(why.cause, Cause::TooShort | Cause::CountedNothing) => {
                term::warn(format!("there are no samples: {why}"));
            }
            Some(why) => bail!("there are no samples: {why}"),
            None => {}
        }
        Ok(())
    }

    /// Runs the session to its end, and prints counts as they come.
    fn watch(&self, mut session: Session, ends_with_tasks: bool) -> anyhow::Result<()> {
        let styles = session.recording().map(|kernel| self.styles(kernel));
        let mut columns = Columns::new(term::stdout(), styles.unwrap_or_default());
        let mut more = true;
        while more {
            more = session.step()?;
            if let Some(recording) = session.recording() {
                columns.update(recording)?;
                if ends_with_tasks && have_all_exited(recording) {
                    session.stop();
                }
            }
            session.show_progress();
        }
        let finished = session.finish()?;
        let selects = finished.recording.selects_tasks();
        if selects && finished.recording.tasks().all(|task| !task.selected) {
            bail!(reading::no_such_task("the selection", &finished.recording));
        }
        self.conclude(&finished)?;
        if self.has(Mode::Count) && columns.is_empty() {
            bail!("no counts arrived\nhelp: the kernel must keep calling the pump");
        }
        Ok(())
    }
}

fn have_all_exited(recording: &Recording) -> bool {
    let mut selected = recording.tasks().filter(|task| task.selected).peekable();
    selected.peek().is_some() && selected.all(|task| task.exited)
}
