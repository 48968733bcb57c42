//! Says what makes a result less than whole.

use barepmc_wire::Source;

use super::{
    Cause, Diagnosis, Recording,
    diagnosis::{cpu_list, plural},
};

/// The share of time from which the profiler's own cost is worth a warning.
const COSTLY: f64 = 0.10;

impl Recording {
    /// Everything that makes the result less than whole, apart from [`Recording::diagnosis`]. A
    /// stream that is still running counts as [`Cause::CutShort`].
    pub fn warnings(&self) -> Vec<Diagnosis> {
        let mut warnings = self.remarks.clone();
        self.warn_of_line(&mut |cause, message| warnings.push(Diagnosis::new(cause, message)));
        self.warn_of_kernel(&mut |cause, message| warnings.push(Diagnosis::new(cause, message)));
        warnings.extend(self.no_interrupt().into_iter().chain(self.failures()));
        for event in self
            .sampled_events()
            .filter(|event| self.account.reported(event.index) == 0)
        {
            let why = self.why_no_samples(event);
            if !warnings.contains(&why) {
                warnings.push(why);
            }
        }
        let diagnosis = self.diagnosis();
        warnings.retain(|warning| Some(warning) != diagnosis.as_ref());
        warnings
    }

    fn warn_of_line(&self, warn: &mut dyn FnMut(Cause, String)) {
        let loss = self.loss(None, None);
        if self.panicked {
            warn(
                Cause::Panicked,
                "the kernel panicked, and the measurement ends there; its console text says why"
                    .to_owned(),
            );
        }
        if !self.ended {
            warn(Cause::CutShort, "the stream is cut short, so its last samples and final counts are missing; stop the measurement before the kernel exits or the capture ends".to_owned());
        }
        if self.frames.before_join != 0 {
            warn(
                Cause::JoinedLate,
                format!(
                    "the capture lacks the first {} of the measurement, with {}; start capturing earlier to get them",
                    plural(self.frames.before_join, "frame"),
                    plural(loss.before_join, "sample")
                ),
            );
        }
        if self.frames.damaged != 0 || loss.line != 0 {
            let images = match self.images.doubt.remains() && !self.images.list.is_empty() {
                true => {
                    "; if a lost frame told of a new program or module, its code is named after the one that it replaced"
                }
                false => "",
            };
            warn(
                Cause::Damaged,
                format!(
                    "the line damaged or dropped {}, and {} did not arrive{images}; check the cable and the baud rate, and that only one program reads the line",
                    plural(self.frames.damaged, "frame"),
                    plural(loss.line, "sample")
                ),
            );
        }
        if self.frames.repeated != 0 {
            warn(
                Cause::Damaged,
                format!(
                    "{} came again or out of order, and nothing is counted twice; check how the capture was copied",
                    plural(self.frames.repeated, "frame")
                ),
            );
        }
        if self.refused_records != 0 {
            // Millions of data addresses fill the memory with no fault of the kernel's.
            let remedy = match self.remarks.iter().any(|it| it.cause == Cause::OverLimit) {
                true => "",
                false => "; check that the kernel does not overwrite the profiler's memory",
            };
            warn(
                Cause::Damaged,
                format!(
                    "{} made no sense or went past a limit, so the result may be incomplete{remedy}",
                    plural(self.refused_records, "record")
                ),
            );
        }
        let undefined = loss.no_stack.saturating_add(loss.no_description);
        if undefined != 0 {
            warn(
                Cause::Undescribed,
                format!(
                    "the profile leaves out {} whose stack, event or image was not described in time; descriptions are repeated, so a longer capture loses less",
                    plural(undefined, "sample")
                ),
            );
        }
        let described = self
            .measurement
            .is_some_and(|measurement| usize::from(measurement.events) <= self.events.len());
        if self.hello.is_none() || !described {
            warn(Cause::Undescribed, "part of the kernel's description never arrived, so its events or load address may be unknown; capture for a few seconds longer".to_owned());
        }
        if self.ended
            && self
                .last_reading()
                .is_some_and(|reading| !reading.complete || !reading.last)
        {
            warn(
                Cause::Damaged,
                "the final counts did not all arrive, so totals are too low; measure again"
                    .to_owned(),
            );
        }
    }

    fn warn_of_kernel(&self, warn: &mut dyn FnMut(Cause, String)) {
        self.warn_of_virtual_timer(warn);
        let ring_full = self.loss(None, None).ring_full;
        if ring_full != 0 {
            let cpus = self
                .cpu_status()
                .map(|status| status.cpu)
                .filter(|&cpu| self.loss(None, Some(cpu)).ring_full != 0);
            warn(
                Cause::KernelFull,
                format!(
                    "{} found the ring full on {}, which may bias the profile; use a longer period, pump more often, or lend more memory",
                    plural(ring_full, "sample"),
                    cpu_list(cpus)
                ),
            );
        }
        let logs = self
            .cpu_status()
            .map(|status| status.lost_logs)
            .fold(0, u64::saturating_add);
        if logs != 0 {
            warn(
                Cause::KernelFull,
                format!(
                    "the ring was full for {} of task switches or regions; pump more often, or lend more memory",
                    plural(logs, "record")
                ),
            );
        }
        if self.status.untracked_tasks != 0 {
            warn(
                Cause::KernelFull,
                format!(
                    "the kernel's task table had no room for {}, measured as no task; make the table larger",
                    plural(self.status.untracked_tasks.into(), "task")
                ),
            );
        }
        if self.status.untracked_images != 0 {
            warn(
                Cause::KernelFull,
                format!(
                    "the kernel's image table had no room for {}, whose code may be misnamed; make the table larger",
                    plural(self.status.untracked_images.into(), "image")
                ),
            );
        }
        let throttled = || {
            self.cpu_status()
                .filter(|status| status.throttled != 0)
                .map(|status| status.cpu)
        };
        if throttled().next().is_some() {
            warn(
                Cause::Throttled,
                format!(
                    "sampling was throttled on {} because NMIs left no time to run; weights allow for it, but a longer period disturbs less",
                    cpu_list(throttled())
                ),
            );
        }
        let (nmi, drain) = (
            self.nmi_share().unwrap_or(0.0),
            self.drain_share().unwrap_or(0.0),
        );
        // An emulator's clock is its host's, which says little about the guest's instructions.
        let is_timed = |source: Source| !source.is_emulated() && !source.is_outside();
        if self.source().is_none_or(is_timed) && self.weight() >= 100 && nmi + drain >= COSTLY {
            warn(
                Cause::Costly,
                format!(
                    "the profiler took {:.0}% of the time in NMIs and {:.0}% in the drain; a longer period disturbs less",
                    nmi * 100.0,
                    drain * 100.0
                ),
            );
        }
        if self
            .measurement
            .is_some_and(|measurement| measurement.maskable)
        {
            warn(Cause::Maskable, "samples come from a maskable tick, so code that runs with interrupts off is blamed on what follows it; give the profiler an NMI timer to see it".to_owned());
        }
    }
}
