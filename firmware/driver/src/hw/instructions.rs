//! The privileged instructions, behind a trait so that the driver can run against a simulation.
//!
//! CPUID says what a CPU has. RDMSR and WRMSR reach its model-specific registers (MSRs), which include
//! all of the PMU's. Both raise #GP outside ring 0 and on a register that does not exist, and WRMSR
//! also on a reserved bit.

use core::{arch::asm, ptr::NonNull};

use volatile::VolatilePtr;

use super::interrupt::{INTERRUPT_FLAG, Registers};

/// Access to the current CPU. Every method but [`Hardware::read_code`] defaults to the real
/// instruction.
///
/// # Safety
///
/// Each method must act as its instruction does. All but [`Hardware::probe_msr`] are called in
/// NMIs, so they must not lock, fault, panic, touch FPU state or call the profiler.
pub unsafe trait Hardware {
    /// CPUID, with EAX, ECX and EDX as given. Returns EAX, EBX, ECX and EDX.
    #[inline]
    fn cpuid(&self, mut eax: u32, mut ecx: u32, mut edx: u32) -> [u32; 4] {
        let ebx: usize;
        // SAFETY: CPUID exists on every supported CPU and touches no memory. LLVM reserves the B
        // register, so it is saved and restored.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {0}, rbx", "cpuid", "xchg {0}, rbx", out(reg) ebx, inout("eax") eax,
                inout("ecx") ecx, inout("edx") edx, options(nomem, nostack, preserves_flags));
            #[cfg(target_arch = "x86")]
            asm!("mov {0}, ebx", "cpuid", "xchg {0}, ebx", out(reg) ebx, inout("eax") eax,
                inout("ecx") ecx, inout("edx") edx, options(nomem, nostack, preserves_flags));
        }
        [eax, ebx as u32, ecx, edx]
    }

    /// The clock: RDTSC.
    #[inline]
    fn ticks(&self) -> u64 {
        let (low, high): (u32, u32);
        // SAFETY: RDTSC exists on every supported CPU and has no effect on memory. The `x86` crate's
        // function for it is never inlined, and the call would cost each NMI 30 instructions.
        unsafe { asm!("rdtsc", out("eax") low, out("edx") high, options(nomem, nostack)) };
        u64::from(high) << 32 | u64::from(low)
    }

    /// RDMSR.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0, and the MSR exists.
    #[inline]
    unsafe fn read_msr(&self, msr: u32) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { x86::msr::rdmsr(msr) }
    }

    /// The first read of a counter's select register, or `None` if it faults.
    ///
    /// Real CPUs, QEMU and KVM do not fault on the registers that detection reads, and Hyper-V is
    /// asked first. A kernel that can recover from #GP may override this for other hypervisors.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0.
    unsafe fn probe_msr(&self, msr: u32) -> Option<u64> {
        // SAFETY: the caller is in ring 0, and CPUID has implied the register.
        Some(unsafe { self.read_msr(msr) })
    }

    /// WRMSR.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0, and the MSR exists and accepts the value.
    #[inline]
    unsafe fn write_msr(&self, msr: u32, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { x86::msr::wrmsr(msr, value) }
    }

    /// Reads a memory-mapped register.
    ///
    /// # Safety
    ///
    /// `register` is mapped and aligned.
    #[inline]
    unsafe fn read_mmio(&self, register: NonNull<u32>) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { VolatilePtr::new(register) }.read()
    }

    /// Writes a memory-mapped register.
    ///
    /// # Safety
    ///
    /// `register` is mapped and aligned, and the write's effect is sound.
    #[inline]
    unsafe fn write_mmio(&self, register: NonNull<u32>, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { VolatilePtr::new(register) }.write(value);
    }

    /// Reads a word of the code that an NMI interrupted, or is `None` if that might fault. The
    /// default reads nothing, since a simulation's instruction pointers lead nowhere.
    ///
    /// # Safety
    ///
    /// The caller is in an NMI that interrupted ring 0 at `registers`, and `address` is aligned and
    /// in the page of their instruction pointer.
    #[inline]
    unsafe fn read_code(&self, address: usize, registers: &Registers) -> Option<usize> {
        let _ = (address, registers);
        None
    }

    /// IN.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0, and may use the device.
    #[inline]
    unsafe fn read_port(&self, port: u16) -> u8 {
        // SAFETY: the caller's promise.
        unsafe { x86::io::inb(port) }
    }

    /// OUT.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0, and may use the device.
    #[inline]
    unsafe fn write_port(&self, port: u16, value: u8) {
        // SAFETY: the caller's promise.
        unsafe { x86::io::outb(port, value) }
    }

    /// Disables maskable interrupts, and says whether they were enabled.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0.
    #[inline]
    unsafe fn disable_interrupts(&self) -> bool {
        let flags: usize;
        // SAFETY: the caller is in ring 0, and the stack is left as it was found.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("pushfq", "pop {}", "cli", out(reg) flags);
            #[cfg(target_arch = "x86")]
            asm!("pushfd", "pop {}", "cli", out(reg) flags);
        }
        flags & INTERRUPT_FLAG != 0
    }

    /// Enables maskable interrupts.
    ///
    /// # Safety
    ///
    /// The caller is in ring 0, and had them enabled before.
    #[inline]
    unsafe fn enable_interrupts(&self) {
        // SAFETY: the caller's promise.
        unsafe { asm!("sti", options(nostack)) }
    }
}

/// The part of [`Hardware`] that only asks what the CPU has. Code that is given this can touch no
/// register, and links none of the other methods.
pub(crate) trait Cpuid {
    fn ask(&self, eax: u32, ecx: u32, edx: u32) -> [u32; 4];
}

impl<H: Hardware> Cpuid for H {
    fn ask(&self, eax: u32, ecx: u32, edx: u32) -> [u32; 4] {
        self.cpuid(eax, ecx, edx)
    }
}

/// A basic or extended CPUID leaf, or zeros if it is past the limit, where CPUs return unrelated data.
pub(crate) fn leaf(cpuid: &dyn Cpuid, leaf: u32, subleaf: u32) -> [u32; 4] {
    match leaf <= cpuid.ask(leaf & 0x8000_0000, 0, 0)[0] {
        true => cpuid.ask(leaf, subleaf, 0),
        false => [0; 4],
    }
}

/// Whether EBX, ECX and EDX of a hypervisor's CPUID leaf spell `signature`. Such leaves start at
/// 0x4000_0000, outside both of the limits that [`leaf`] checks.
pub(crate) fn has_signature(cpuid: &dyn Cpuid, leaf: u32, signature: &[u8; 12]) -> bool {
    let [_, words @ ..] = cpuid.ask(leaf, 0, 0);
    let mut pairs = words.iter().zip(signature.as_chunks().0);
    pairs.all(|(&word, &letters)| word == u32::from_le_bytes(letters))
}

/// RDPMC, which reads a counter by its index. Bit 30 of the index chooses the fixed counters.
///
/// # Safety
///
/// The caller is in ring 0, and the counter exists. With no PMU behind it, the instruction faults.
pub(crate) unsafe fn rdpmc(index: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: the caller's promise.
    unsafe { asm!("rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack)) };
    u64::from(high) << 32 | u64::from(low)
}

/// Retires this many instructions, a positive multiple of ten, and a constant few more. Each waits
/// for the one before, so that a fast CPU does not run far past an overflow. There is one copy, so
/// that every length runs the same instructions around the loop.
#[inline(never)]
pub(crate) fn retire(instructions: usize) {
    // SAFETY: the loop changes only its own registers and the flags.
    unsafe {
        asm!(
            "2:",
            ".rept 8",
            "imul {product:e}, {product:e}",
            ".endr",
            "dec {turns}",
            "jnz 2b",
            turns = inout(reg) (instructions / 10).max(1) => _,
            product = inout(reg) 3_u32 => _,
            options(nomem, nostack),
        );
    }
}

/// The CPU that this code runs on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native;

// SAFETY: the defaults are the real instructions, and code is read only where that cannot fault.
unsafe impl Hardware for Native {
    #[inline]
    unsafe fn read_code(&self, address: usize, registers: &Registers) -> Option<usize> {
        const EFLAGS_VM: usize = 1 << 17;
        const CR4_SMEP: usize = 1 << 20;
        const CR4_SMAP: usize = 1 << 21;
        const CR4_PKE: usize = 1 << 22;
        const CR4_PKS: usize = 1 << 24;
        let (cs, cr4): (u16, usize);
        // SAFETY: the caller is in ring 0, and neither read has an effect.
        unsafe {
            asm!("mov {:x}, cs", "mov {}, cr4", out(reg) cs, out(reg) cr4,
                options(nomem, nostack, preserves_flags));
        }
        // In another segment, the instruction pointer need not be an address in this one.
        let is_flat = registers.code_segment as u16 == cs && registers.flags & EFLAGS_VM == 0;
        // Without SMEP, ring 0 can run code in a user page that SMAP or a protection key guards.
        let is_guarded =
            cr4 & CR4_PKS != 0 || cr4 & CR4_SMEP == 0 && cr4 & (CR4_SMAP | CR4_PKE) != 0;
        (is_flat && !is_guarded).then(|| {
            // SAFETY: the CPU is running this page's code, and x86 paging can deny ring 0 a read of
            // such a page only in the ways above. The read is volatile because the code is not ours.
            unsafe { core::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
        })
    }
}

/// Keeps maskable interrupts off while it lives.
pub(crate) struct InterruptsOff<'a, H: Hardware> {
    hardware: &'a H,
    were_on: bool,
}

impl<'a, H: Hardware> InterruptsOff<'a, H> {
    /// # Safety
    ///
    /// The caller is in ring 0.
    #[inline]
    pub(crate) unsafe fn new(hardware: &'a H) -> Self {
        // SAFETY: the caller's promise.
        let were_on = unsafe { hardware.disable_interrupts() };
        Self { hardware, were_on }
    }
}

impl<H: Hardware> Drop for InterruptsOff<'_, H> {
    #[inline]
    fn drop(&mut self) {
        if self.were_on {
            // SAFETY: they were on when this was made, in ring 0.
            unsafe { self.hardware.enable_interrupts() }
        }
    }
}
