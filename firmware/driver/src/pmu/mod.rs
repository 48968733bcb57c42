//! One CPU's performance-monitoring unit (PMU).
//!
//! A PMU is a handful of *counters*. Each is a pair of model-specific registers (MSRs): an
//! event-select register that says what to count and in which rings, and a 40-bit or 48-bit register
//! that holds the count. Intel adds *fixed* counters, each of which can count only one event.
//!
//! A counter cannot be told to interrupt after N events. It can only interrupt when it wraps from all
//! ones to zero, which is its *overflow*. So it is loaded with minus N, and loaded again after each
//! overflow.
//!
//! The files, each of which uses only those before it:
//!
//! | File | Job |
//! |---|---|
//! | `registers` | The register layouts that all families share |
//! | `info` | What a CPU has, and what the driver needs to know of a family |
//! | `emulator`, `hypervisor` | What CPUID says of a machine that is not real |
//! | `families/` | What differs between P6, Intel and AMD. **A new family goes here** |
//! | `kind`, `encoding` | From an event to register values |
//! | `allocate` | From events to counters |
//! | `counter`, `group`, `freeze` | Driving one counter, and all that one user holds |
//! | `detect` | Choosing the family, and testing that its counters work |
//! | `configuring` | Keeping two users on one CPU from changing registers at once |
//! | `detail/` | PEBS, IBS and the last branch records |
//!
//! "SDM" is Intel's Software Developer's Manual, volume 3, and "APM" is AMD's Architecture
//! Programmer's Manual, volume 2. Sections are cited by title, since their numbers change.

mod allocate;
mod configuring;
mod counter;
pub(crate) mod detail;
mod detect;
pub(crate) mod emulator;
mod encoding;
mod families;
mod freeze;
mod group;
mod hypervisor;
mod info;
mod kind;
pub(crate) mod registers;

pub(crate) use allocate::Allocation;
pub(crate) use configuring::Configuring;
pub(crate) use counter::{Counter, any_overflowed};
pub(crate) use encoding::{Encoding, MAX_PERIOD, event_config, suits_core, wire_core};
pub(crate) use group::CounterGroup;
pub use info::{PmuFamily, PmuInfo};
pub(crate) use kind::EventKind;
