//! How far a measurement has got, and how busy its line is.

use std::time::{Duration, Instant};

use barepmc_profile::internal::recording::Recording;

use crate::term;

const RATE_WINDOW: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(200);

pub struct Progress {
    started: Instant,
    /// When the present window began, and the count of bytes then.
    window: (Instant, u64),
    bytes_per_second: f64,
    shown: Instant,
}

impl Progress {
    pub fn new(bytes: u64) -> Self {
        let now = Instant::now();
        Self {
            started: now,
            window: (now, bytes),
            bytes_per_second: 0.0,
            shown: now,
        }
    }

    pub fn update(&mut self, bytes: u64) {
        let elapsed = self.window.0.elapsed();
        if elapsed >= RATE_WINDOW {
            self.bytes_per_second = (bytes - self.window.1) as f64 / elapsed.as_secs_f64();
            self.window = (Instant::now(), bytes);
        }
    }

    /// The line's use over the last second: a share of its capacity, if it has one.
    pub fn line_use(&self, baud: Option<u32>) -> String {
        let rate = self.bytes_per_second;
        match baud {
            Some(baud) => format!(
                "{:.0}% of {baud} baud",
                (rate * 1000.0 / f64::from(baud)).min(100.0)
            ),
            None => format!("{:.1} kB/s", rate / 1000.0),
        }
    }

    /// Whether it is time to [`show`](Self::show) it again.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.shown.elapsed() >= REDRAW;
        if is_due {
            self.shown = Instant::now();
        }
        is_due
    }

    pub fn show(&self, recording: Option<&Recording>, baud: Option<u32>, is_measuring: bool) {
        let mut text = format!("{:.1} s", self.started.elapsed().as_secs_f64());
        if let Some(recording) = recording.filter(|recording| recording.weight() != 0) {
            let [samples, lost] = [recording.weight(), recording.lost()].map(term::grouped);
            text += &format!(", {samples} samples, {lost} lost");
        }
        let hint = if is_measuring {
            "Ctrl-C stops"
        } else {
            "waiting for the last records"
        };
        term::status(&format!("{text}, line {}; {hint}", self.line_use(baud)));
    }
}
