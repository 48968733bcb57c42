//! One CPU's part in a measurement.
//!
//! The counters are MSRs, and a CPU can reach only its own. So each CPU programs, reads and stops its
//! counters itself, in its NMI handler or in a *hook*, which is a call that the kernel makes into the
//! driver as it runs, such as the pump or a task switch. Other CPUs can only ask it to.
//!
//! Start with `nmi`, which takes a sample from the overflow to the ring, and `mailbox`, by which one
//! CPU starts and stops another. Each file uses only those before it:
//!
//! | File | Job |
//! |---|---|
//! | `mailbox` | Commands from other CPUs, and who may use this CPU's state when |
//! | `totals` | The numbers that a CPU publishes |
//! | `spacing`, `period` | Which events become samples |
//! | `excerpt` | Copies of sampled code, by which the host checks its ELF files |
//! | `identity`, `state`, `cpu` | The data: what a CPU has, and what it measures |
//! | `extension`, `detail/` | PEBS, IBS and the last branch records, for a kernel that asks for them |
//! | `system` | All CPUs, and the current one |
//! | `claim` | Whether an NMI is the driver's |
//! | `multiplex`, `switch`, `commands` | Giving counters to events and to tasks, starting and stopping |
//! | `nmi` | The NMI handler |
//! | `joint` | The calls into `detail/`, and from it |
//! | `hook` | The way in from the kernel's calls |

mod claim;
mod commands;
mod cpu;
mod detail;
mod excerpt;
mod extension;
mod hook;
mod identity;
mod joint;
mod mailbox;
mod multiplex;
mod nmi;
mod period;
mod spacing;
mod state;
mod switch;
mod system;
mod totals;

pub use self::state::Overflow;
pub(crate) use self::{
    cpu::Cpu,
    detail::Sampler,
    extension::Extension,
    identity::Identity,
    mailbox::command,
    period::{Period, choose_period},
    state::{Callback, CpuState, EventState},
    system::{Shared, System, ThisCpu},
};
