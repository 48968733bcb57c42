//! The machine below the PMU. All of the driver's assembly is here.
//!
//! | File | Job |
//! |---|---|
//! | `interrupt`, `nmi_entry` | What the CPU hands to an NMI handler, and the stub that receives it |
//! | `instructions` | CPUID, RDMSR, WRMSR and the other privileged instructions |
//! | `apic` | The local APIC, which turns an overflow into an NMI and sends NMIs to other CPUs |
//! | `apic_id` | A number for each CPU, from its APIC id |
//! | `paging` | The page tables, through which user memory is read without a fault |
//! | `spare_stack` | A call on another stack |
//! | `pit`, `rtc`, `ioapic`, `kvm` | The PC's timer chips, and the route of their interrupts |
//! | `clock` | The time-stamp counter's rate |
//! | `timer` | Periodic NMIs from those chips, for a CPU with no PMU |
//! | `serial` | The line to the host |
//! | `pci`, `virtqueue`, `virtio` | A quicker line for a virtual machine |
//!
//! "SDM" is Intel's Software Developer's Manual, volume 3. Sections are cited by title, since their
//! numbers change.

mod apic;
mod apic_id;
mod clock;
mod instructions;
mod interrupt;
mod ioapic;
mod kvm;
mod nmi_entry;
mod paging;
mod pci;
mod pit;
mod rtc;
mod serial;
mod spare_stack;
mod timer;
mod virtio;
mod virtqueue;

pub(crate) use apic::{ExtendedLvt, LocalApic};
pub use apic_id::CpuNumbers;
pub(crate) use clock::Clock;
pub(crate) use instructions::{Cpuid, InterruptsOff, has_signature, leaf, rdpmc, retire};
pub use instructions::{Hardware, Native};
pub(crate) use interrupt::INTERRUPT_FLAG;
pub use interrupt::{Nmi, Privilege, Registers};
pub use paging::DirectMap;
pub use serial::{Debugcon, Line, Uart16550};
pub use spare_stack::SpareStack;
pub use timer::{IoApicTimer, NmiTimer};
pub use virtio::{VirtioConsole, VirtioPage};
