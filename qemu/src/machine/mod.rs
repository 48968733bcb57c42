//! The parts of the plugin that need no QEMU, and so are tested without it.

pub mod cache;
pub mod coherence;
pub mod exclusion;
pub mod instruction;
pub mod operand;
pub mod options;
pub mod predictor;
pub mod report;
pub mod turns;
pub mod windows;

#[cfg(test)]
mod tests;
