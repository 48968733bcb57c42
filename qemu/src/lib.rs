//! An emulated x86 performance-monitoring unit.

mod models;

pub use models::{MODELS, Model};
