//! One counter that this driver holds: starting it, stopping it, reading it and loading it.
//!
//! A counter is *parked* when it is held but not counting. It then keeps its EN bit but counts in no
//! ring, so that every other user still sees it as taken.

use barepmc_events::FIRST_FIXED;
use barepmc_wire::Scheme;
use x86::msr::IA32_FIXED_CTR_CTRL;

use super::{
    encoding::Encoding,
    info::PmuInfo,
    registers::{
        bits, fixed_ctr_ctrl,
        perfevtsel::{EN, INT, OS, USR},
    },
};
use crate::hw::Hardware;

/// One held counter. Its methods are safe because [`Counter::new`] vouches for its registers, and
/// because none of them writes a value that it has not checked.
#[derive(Debug)]
pub(crate) struct Counter {
    /// The number that its event had in the [`Allocation`](super::Allocation).
    pub(crate) owner: u8,
    /// Whether its group starts it at the next thaw.
    pub(super) running: bool,
    pub(super) number: u8,
    floor: u8,
    clear_bits: u8,
    /// From this number of events up, those two errata change nothing and `late_by` stays 0.
    exact_from: u32,
    /// How many events after the wanted one it overflows, because of `floor` and `clear_bits`.
    late_by: u64,
    value_msr: u32,
    pub(super) control_msr: u32,
    /// The event-select register, or a fixed counter's four control bits, while it runs.
    pub(super) control: u64,
    /// The event-select register while it is frozen, where there is no global control.
    pub(super) frozen: u64,
    mask: u64,
    /// The value that was last read or written. A read may have set bits outside the mask.
    last: u64,
}

impl Counter {
    /// # Safety
    ///
    /// The result is used only in ring 0, on the CPU that `info` describes. That CPU has the counter
    /// `number`, nobody else is using it, and `encoding` was made for that CPU.
    pub(super) unsafe fn new(info: &PmuInfo, number: u8, encoding: &Encoding) -> Self {
        let select = encoding.select;
        let moved = |from: u64, to: u64| if select & from != 0 { to } else { 0 };
        let (control_msr, control) = match number {
            FIRST_FIXED.. => {
                let rings = moved(OS, fixed_ctr_ctrl::OS) | moved(USR, fixed_ctr_ctrl::USR);
                (IA32_FIXED_CTR_CTRL, rings | moved(INT, fixed_ctr_ctrl::PMI))
            }
            1 if info.scheme == Ok(Scheme::P6) => (info.msrs.select(number), select),
            _ => (info.msrs.select(number), select | EN),
        };
        Self {
            owner: 0,
            running: false,
            number,
            floor: encoding.floor,
            clear_bits: encoding.clear_bits,
            exact_from: match encoding.clear_bits {
                0 => encoding.floor.into(),
                _ => u32::MAX,
            },
            late_by: 0,
            value_msr: info.msrs.counter(number),
            control_msr,
            control,
            // KVM rebuilds its host event when the rings change, but not when the EN bit does.
            frozen: control & !if info.shares_enable { OS | USR } else { EN },
            mask: info.mask(number),
            last: 0,
        }
    }

    /// Its bit in a set of counters, and in the global registers.
    pub(crate) fn bit(&self) -> u64 {
        1 << (self.number & 63)
    }

    /// The events since the last call, or since it was loaded.
    #[inline]
    pub(crate) fn advance(&mut self, hardware: &impl Hardware) -> u64 {
        // SAFETY: the caller of `new` vouches for the register.
        let value = unsafe { hardware.read_msr(self.value_msr) };
        value.wrapping_sub(core::mem::replace(&mut self.last, value)) & self.mask
    }

    /// Sets its count.
    #[inline]
    pub(crate) fn load(&mut self, hardware: &impl Hardware, value: u64) {
        self.last = value & self.mask;
        // SAFETY: the caller of `new` vouches for the register, and the value is within its width.
        unsafe { hardware.write_msr(self.value_msr, self.last) };
    }

    /// Makes it overflow after `events` more, which must be from 1 to 2^31 - 1. It counts upwards and
    /// overflows when it wraps to zero, so it is loaded with minus that number.
    #[inline(always)]
    pub(crate) fn arm(&mut self, hardware: &impl Hardware, events: u32) {
        let mut loaded = events;
        if events < self.exact_from {
            core::hint::cold_path();
            let clear = u32::from(self.clear_bits);
            loaded = events.max(self.floor.into()).wrapping_add(clear) & !clear;
            self.late_by = loaded.wrapping_sub(events).into();
            // The next call must come this way too if it has that to clear.
            self.exact_from = match self.late_by | u64::from(clear) {
                0 => self.floor.into(),
                _ => u32::MAX,
            };
        }
        self.load(hardware, u64::from(loaded).wrapping_neg());
    }

    /// For an armed counter, as of the last [`Counter::advance`]: the events since its overflow, or
    /// else those still to go. Its top bit is set until it wraps, so no status register is needed.
    #[inline]
    pub(crate) fn overflow(&self) -> Result<u64, u32> {
        let value = self.last.wrapping_add(self.late_by) & self.mask;
        if value <= self.mask >> 1 {
            Ok(value)
        } else {
            Err((value as u32).wrapping_neg())
        }
    }

    /// Starts or parks it through its own register, at once.
    pub(crate) fn set_counting(&self, hardware: &impl Hardware, counting: bool) {
        let control = match (counting, self.number) {
            (true, _) => self.control,
            (false, ..FIRST_FIXED) => self.control & !(OS | USR),
            // A fixed counter has no EN bit. With no ring, its PMI bit does nothing but mark it.
            (false, _) => fixed_ctr_ctrl::PMI,
        };
        // SAFETY: these are bits of its encoding, or a bit that every fixed counter has.
        unsafe { self.set_control(hardware, control) }
    }

    /// Stops it and marks it as idle. With `shares_enable`, counter 0 keeps the EN bit for counter 1.
    pub(super) fn release(&self, hardware: &impl Hardware, shares_enable: bool) {
        let keeps_enable = shares_enable && self.number == 0;
        // SAFETY: counter 0 always has the EN bit.
        unsafe { self.set_control(hardware, if keeps_enable { EN } else { 0 }) }
    }

    /// # Safety
    ///
    /// `control` has only bits that this counter's event-select register, or its four bits, accept.
    unsafe fn set_control(&self, hardware: &impl Hardware, mut control: u64) {
        // SAFETY: the promises made to `new` and to this function. Other counters' bits are kept.
        unsafe {
            if self.number >= FIRST_FIXED {
                let shift = fixed_ctr_ctrl::shift(self.number);
                control = hardware.read_msr(self.control_msr) & !(0xF << shift) | control << shift;
            }
            hardware.write_msr(self.control_msr, control);
        }
    }
}

/// Whether any of these armed counters has overflowed. It reads registers only, so it can interrupt
/// code that is using their group.
///
/// # Safety
///
/// The caller is in ring 0, on the CPU that `info` describes, which has these counters.
pub(crate) unsafe fn any_overflowed(hardware: &impl Hardware, info: &PmuInfo, armed: u64) -> bool {
    bits(armed).any(|counter| {
        // SAFETY: the caller's promise.
        let value = unsafe { hardware.read_msr(info.msrs.counter(counter)) };
        value & info.mask(counter) <= info.mask(counter) >> 1
    })
}
