//! Measures a guest for the tool, from outside. The guest then has no PMU, and sees nothing.

mod branches;
mod calls;
mod exact;
mod instrument;
mod snapshot;
mod tool;
mod watch;

pub use instrument::Additions;
pub use tool::{connect, finish, plan};
pub use watch::Watch;
