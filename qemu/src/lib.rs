//! An emulated x86 performance-monitoring unit (PMU).
//!
//! [`Pmu`] is a pure model of one CPU's counters, which tests can use as simulated hardware. With
//! the `plugin` feature the crate is also a QEMU plugin that gives a `Pmu` to each virtual CPU.
//!
//! ```
//! use barepmc_vpmu::{Event, Model, Pmu, Ring};
//!
//! let mut pmu = Pmu::new(Model::named("core2").unwrap());
//! pmu.set_lvtpc(0x400); // Deliver overflows as NMIs.
//! pmu.wrmsr(0xC1, -1000_i64 as u64)?;
//! pmu.wrmsr(0x186, 0x53_00C0)?; // Instructions, all rings, interrupt, enable.
//! pmu.count(Event::Instructions, Ring::Kernel, 1005);
//! assert_eq!(pmu.take_interrupt(), Some(0x400));
//! assert_eq!(pmu.rdmsr(0xC1)?, 5);
//! # Ok::<(), barepmc_vpmu::Fault>(())
//! ```

mod cpuid;
mod defect;
mod events;
mod fault;
mod ibs;
mod lbr;
#[doc(hidden)]
pub mod link;
#[cfg(any(test, feature = "plugin"))]
#[cfg_attr(not(feature = "plugin"), allow(dead_code))]
mod machine;
mod models;
mod operation;
mod pebs;
#[cfg(feature = "plugin")]
mod plugin;
mod pmu;
mod random;
mod registers;
mod retirement;

pub use defect::Defect;
pub use events::Event;
use fault::Access;
pub use fault::{Cause, Fault};
pub use models::{MODELS, Model};
pub use operation::{BranchKind, BranchOutcome, DataAccess, Level, Memory, Operation, Served};
pub use pmu::{Pmu, Ring, SvmMode};

/// QEMU's exit status after an access that would fault on the real part. It is even, so
/// `isa-debug-exit` cannot produce it.
pub const FAULT_EXIT_STATUS: i32 = 86;
