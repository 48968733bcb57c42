//! The driver on simulated hardware, through its public interface.

mod console;
mod counting;
mod cpus;
mod definitions;
mod detail;
mod detection;
mod excerpts;
mod hypervisor;
mod interleaving;
mod line;
mod regions;
mod registers;
mod requests;
mod sampling;
mod setup;
mod spacing;
mod stacks;
mod support;
mod tasks;
mod timer;
