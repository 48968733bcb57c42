//! Chooses the result among the streams of a finished capture.

use super::{MAX_STREAMS, Streams};
use crate::recording::{Cause, Diagnosis, Error, Recording, diagnosis::no_measurement, loss::add};

/// How many measurements a message lists.
const LISTED: usize = 8;

impl Streams {
    /// Drops each stream that is only the beginning of another, as when a console server replays
    /// its log. Checksums cover the clock, so another boot does not send the same frames.
    fn drop_partial_copies(&mut self) {
        let mut at = 0;
        while let Some(copy) = self.list.get(at) {
            let whole = self.list.iter().position(|other| {
                other.recording.stream == copy.recording.stream
                    && copy.sequence.stops_within(&other.sequence)
            });
            match whole {
                Some(whole) => {
                    self.list[whole].recording.frames.repeated += copy.sequence.len() as u64;
                    self.list.remove(at);
                }
                None => at += 1,
            }
        }
    }

    pub(super) fn pick(mut self) -> Result<Recording, Error> {
        self.drop_partial_copies();
        let all = std::mem::take(&mut self.list)
            .into_iter()
            .map(|stream| stream.recording);
        let (measurements, idle): (Vec<_>, Vec<_>) = all.partition(Recording::is_measurement);
        let noted: Vec<u32> = self
            .notes
            .runs
            .iter()
            .flat_map(|run| run.streams())
            .collect();
        let wanted = |recording: &Recording| noted.is_empty() || noted.contains(&recording.stream);
        let candidates = || {
            measurements
                .iter()
                .enumerate()
                .filter(|(_, recording)| wanted(recording))
        };
        let chosen = match self.options.measurement {
            Some(number) if (1..=measurements.len()).contains(&number) => number - 1,
            Some(number) if !measurements.is_empty() => {
                return Err(Error::NoSuchMeasurement {
                    number,
                    list: list(measurements.iter().enumerate()),
                });
            }
            _ => {
                let sampled = candidates().rfind(|(_, recording)| recording.weight() != 0);
                let best = sampled.or_else(|| candidates().next_back());
                best.ok_or_else(|| {
                    Error::Unusable(no_measurement(idle.last(), measurements.len()))
                })?
                .0
            }
        };
        let merges = |at: usize, recording: &Recording| {
            at == chosen
                || self.options.measurement.is_none()
                    && wanted(recording)
                    && recording.matches(&measurements[chosen])
        };
        let merged: Vec<bool> = measurements
            .iter()
            .enumerate()
            .map(|(at, recording)| merges(at, recording))
            .collect();
        let count = merged.iter().filter(|&&merged| merged).count();
        let mut remarks = self.line.remarks();
        if count > 1 {
            remarks.push(Diagnosis::new(Cause::Merged, format!(
                "{count} measurements of the same kernel and events are summed; pick one with `report --measurement N` or `stat --measurement N`")));
        }
        // The tail of a measurement that the tool found running is of no interest.
        let left_out = || {
            measurements.iter().enumerate().filter(|&(at, other)| {
                !merged[at] && (wanted(other) || other.frames.before_join == 0)
            })
        };
        if self.options.measurement.is_none() && left_out().next().is_some() {
            remarks.push(Diagnosis::new(Cause::OtherMeasurements, format!(
                "this is measurement {} of {}, and others are left out ({}); pick one with `report --measurement N` or `stat --measurement N`",
                chosen + 1, measurements.len(), list(left_out()))));
        }
        remarks.extend(self.limit_remarks());

        let stream = measurements[chosen].stream;
        let mut parts = measurements
            .into_iter()
            .zip(merged)
            .filter_map(|(recording, merged)| merged.then_some(recording));
        let mut recording = parts.next().unwrap_or_default();
        recording.absorb_all(parts);
        if recording.windowed && recording.hello.is_some() && recording.ticks_per_second().is_none()
        {
            return Err(Error::NoClock);
        }
        // Damage beside a measurement may have been its first or last frame, or a whole other one.
        let beside = idle
            .iter()
            .map(|idle| idle.frames.damaged)
            .fold(0, u64::saturating_add);
        add(&mut recording.frames.damaged, beside);
        recording.frames.damaged = recording.frames.damaged.max(self.notes.missing);
        recording
            .samples
            .timeline
            .sort_by_key(|sample| sample.ticks);
        let runs = &self.notes.runs;
        let own = runs
            .iter()
            .rfind(|run| run.streams().any(|noted| noted == stream));
        // The notes of a run that names no stream can only be placed if there is no other run.
        let only = runs
            .first()
            .filter(|run| runs.iter().all(|other| other == *run) && noted.is_empty());
        recording.notes = own.or(only).cloned().unwrap_or_default();
        recording.remarks = remarks;
        Ok(recording)
    }

    fn limit_remarks(&self) -> impl Iterator<Item = Diagnosis> {
        let memory = self.budget.exceeded.then(|| format!(
            "the recording needs more than the limit of {} MiB of memory, so part of it is left out; load a shorter time range, or record with a longer period",
            self.options.memory_limit >> 20));
        let streams = (self.refused_frames != 0).then(|| format!(
            "the file has more than {MAX_STREAMS} streams, so {} frames of later ones are left out; split the file", self.refused_frames));
        memory
            .into_iter()
            .chain(streams)
            .map(|message| Diagnosis::new(Cause::OverLimit, message))
    }
}

/// Names measurements by their number, events and size.
fn list<'a>(measurements: impl Iterator<Item = (usize, &'a Recording)>) -> String {
    let mut entries: Vec<_> = measurements
        .take(LISTED + 1)
        .map(|(at, recording)| {
            let names: Vec<_> = recording
                .events
                .iter()
                .map(|event| event.name.escape_debug().to_string())
                .collect();
            let events = if names.is_empty() {
                "unknown events".to_owned()
            } else {
                names.join("+")
            };
            format!("{}: {events}, {} samples", at + 1, recording.weight())
        })
        .collect();
    if let Some(more) = entries.get_mut(LISTED) {
        *more = "...".to_owned();
    }
    entries.join("; ")
}
