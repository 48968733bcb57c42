//! Names and encodings of x86 performance-counter events.
#![no_std]
#![forbid(unsafe_code)]

mod constraints;
mod event;
mod pmu;
mod portable;
pub mod select;

pub use constraints::{ANY_GENERAL, FIRST_FIXED};
pub use event::{Code, Event};
pub use pmu::{CoreKind, CpuModel, Pmu, Vendor};
pub use portable::Portable;
