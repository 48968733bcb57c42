//! Accesses that fault on the real part.

use std::fmt;

use crate::registers;

/// An access that faults on the real part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub(crate) access: Access,
    pub(crate) cause: Cause,
}

impl Fault {
    /// Why it faults.
    pub fn cause(&self) -> Cause {
        self.cause
    }
}

/// An instruction that reaches the PMU, with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// RDMSR of a register.
    Rdmsr(u32),
    /// WRMSR of a value to a register.
    Wrmsr(u32, u64),
    /// RDPMC of a counter.
    Rdpmc(u32),
    /// The access to this address that writing a PEBS record takes.
    DebugStore(u64),
}

/// Why an access faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The processor has no such register or counter.
    Absent,
    /// The register cannot be written.
    ReadOnly,
    /// These bits of the value are reserved.
    ReservedBits(u64),
    /// The value is not a canonical address.
    NotCanonical,
    /// The debug store is not mapped. This is a page fault.
    Unmapped,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |msr| registers::name(msr).map_or(String::new(), |name| format!(" ({name})"));
        match self.access {
            Access::Rdmsr(msr) => write!(f, "RDMSR of {msr:#x}{}", name(msr)),
            Access::Wrmsr(msr, value) => write!(f, "WRMSR of {value:#x} to {msr:#x}{}", name(msr)),
            Access::Rdpmc(index) => write!(f, "RDPMC of counter {index:#x}"),
            Access::DebugStore(address) => write!(f, "PEBS access to {address:#x}"),
        }?;
        match self.cause {
            Cause::Absent => write!(f, ": this processor has no such register"),
            Cause::ReadOnly => write!(f, ": the register is read-only"),
            Cause::ReservedBits(bits) => write!(f, ": bits {bits:#x} are reserved"),
            Cause::NotCanonical => write!(f, ": the address is not canonical"),
            Cause::Unmapped => write!(f, ": the debug store must be mapped in every address space"),
        }
    }
}

impl std::error::Error for Fault {}
