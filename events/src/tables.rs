//! Each model's own events, generated from `data/`.
//!
//! A constant's name is the event's, with `_` for each `.`. It [fits](Event::fits) every PMU of
//! its family on which that name has the same encoding.

#[cfg(feature = "std")]
use crate::Entry;
use crate::table::{Bits, Definition, Group, Mask};
use crate::{CoreKind, Event, Pmu, Table};

pub use self::{nehalem as corei7, pentium3 as p6};

include!(concat!(env!("OUT_DIR"), "/tables.rs"));
