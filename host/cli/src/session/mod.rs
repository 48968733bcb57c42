//! One measurement on a target, from the first request to the last record.
//!
//! Check a [`Plan`], open a [`Target`], [`Session::start`], call [`Session::step`] until it gives
//! `false`, and [`Session::finish`].

mod attend;
mod capabilities;
mod chains;
mod command;
mod console;
mod detail;
mod echo;
mod finished;
mod link;
mod measurement;
mod menu;
mod notes;
mod options;
mod output;
mod period;
mod plan;
mod progress;
mod refusal;
mod reminder;
mod stacks;
mod start;
mod typing;

pub use attend::Attendance;
pub use finished::Finished;
pub use measurement::{Limits, Session};
pub use options::{MeasureOptions, SampleOptions};
pub use output::Output;
pub use plan::{Checked, EventRequest, Plan, Settings, pmu_of};
