//! The public interface to sampling: everything that a kernel calls on its [`Profiler`].
//!
//! | File | Calls |
//! |---|---|
//! | `handle` | The type itself, the NMI's way in, and the lock under which everything else runs |
//! | `measure` | The pump, and starting, stopping and finishing a measurement |
//! | `detail` | The choice to have PEBS, IBS and the last branch records |
//! | `lifecycle` | Setting up, adding CPUs, and shutting down |
//! | `hooks` | Reports of tasks, images and timer ticks |
//! | `heap` | Reports of the heap's blocks |
//! | `totals`, `region` | Reading counts from within the kernel |

mod detail;
mod handle;
mod heap;
mod hooks;
mod lifecycle;
mod measure;
mod region;
mod totals;

pub use self::{
    handle::Profiler,
    heap::HeapBlocks,
    region::{RegionCounts, RegionStart},
    totals::{Scope, Total},
};
