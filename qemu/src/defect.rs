//! Ways in which a PMU can be told to misbehave.

/// A misbehaviour of real boards. CPUID gives no sign of any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Defect {
    /// This general counter holds what is written to it but never advances.
    DeadCounter(usize),
    /// Every counter has only this many bits.
    Narrow(u32),
    /// Overflows set their status bits but raise no interrupt.
    NoInterrupt,
    /// This general counter is already enabled, counting cycles, when the kernel starts.
    HeldByFirmware(usize),
    /// The interrupt comes this many instructions after its overflow.
    LateInterrupt(u64),
    /// Every event is counted twice.
    Miscounts,
    /// RDPMC reads 0.
    WrongRdpmc,
    /// Counters stop at their highest value.
    NoOverflow,
    /// A counter that is enabled for any ring counts in all.
    NoRingFilter,
    /// Only the first interrupt comes.
    InterruptsStop,
    /// Each interrupt comes twice.
    ExtraInterrupts,
}
