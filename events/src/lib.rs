//! Names and encodings of x86 performance-counter events.
//!
//! An [`Event`] says what to count. There are three ways to get one, and a kernel links only what
//! it uses of them:
//!
//! ```
//! use barepmc_events::{Event, Pmu, tables};
//!
//! // A portable name, which each CPU resolves for itself.
//! let portable = Event::BRANCH_MISSES.kernel_only();
//! // A constant from a model's table, which a CPU of another model refuses.
//! let listed = tables::nehalem::L2_RQSTS_MISS;
//! // Text, looked up in the tables that are passed.
//! let typed = Event::parse("l2_rqsts.miss:k", Pmu::Nehalem, &[&tables::nehalem::TABLE])?;
//!
//! assert_eq!(portable.select_on(Pmu::K7), Some(0xC3));
//! assert_eq!(listed.select_on(Pmu::K7), None);
//! assert_eq!(typed.select_on(Pmu::Nehalem), Some(0xAA24));
//! assert!(typed.counts_kernel() && !typed.counts_user());
//! # Ok::<(), barepmc_events::ParseError>(())
//! ```
//!
//! The `std` feature adds `Catalog`, for hosts: event files, descriptions, and errors that
//! suggest names.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "std")]
extern crate std;

mod constraints;
mod event;
mod families;
#[cfg(feature = "std")]
mod host;
#[doc(hidden)]
pub mod internal;
mod pmu;
mod portable;
pub mod select;
mod spec;
mod table;
pub mod tables;

pub use constraints::{ANY_GENERAL, FIRST_FIXED};
use event::Code;
pub use event::Event;
#[cfg(feature = "std")]
pub use host::{Catalog, Entry, FileError, Loaded, Precision, Resolved, SpecError};
pub use pmu::{CoreKind, CpuModel, Pmu, Vendor};
pub use portable::Portable;
pub use spec::{ParseError, Problem};
pub use table::Table;
