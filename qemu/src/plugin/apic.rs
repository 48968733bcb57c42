//! Carries overflow interrupts to QEMU's local APIC, which has LVTPC but nothing wired to it.

use super::guest::Guest;
use crate::Pmu;
use crate::pmu::LVT_MASKED;

pub const PAGE: u64 = 0xFEE0_0000;
const ID: u64 = PAGE + 0x20;
const SPURIOUS_VECTOR: u64 = PAGE + 0xF0;
const LVTPC: u64 = PAGE + 0x340;
const SOFTWARE_ENABLE: u32 = 1 << 8;

const BASE_MSR: u32 = 0x1B;
const X2APIC_ENABLE: u64 = 1 << 10;
const SPURIOUS_VECTOR_MSR: u32 = 0x80F;
const LVTPC_MSR: u32 = 0x834;

/// The registers that decide where an overflow goes.
#[derive(Clone, Copy)]
struct Route {
    id: u32,
    spurious_vector: u32,
    lvtpc: u32,
}

impl Route {
    /// Reads the APIC's page, which is all ones when the APIC is off or in x2APIC mode.
    fn read(guest: &mut Guest) -> Option<Self> {
        Some(Self {
            lvtpc: guest
                .read_physical(LVTPC)
                .filter(|&lvtpc| lvtpc != u32::MAX)?,
            id: guest.read_physical(ID)? >> 24,
            spurious_vector: guest.read_physical(SPURIOUS_VECTOR)?,
        })
    }
}

#[derive(Default)]
pub struct Apic {
    /// A plugin cannot reach MSRs, so in x2APIC mode this copy follows the guest's writes.
    x2apic: Option<Route>,
}

impl Apic {
    pub fn follows(msr: u32) -> bool {
        matches!(msr, BASE_MSR | SPURIOUS_VECTOR_MSR | LVTPC_MSR)
    }

    pub fn is_x2apic(&self) -> bool {
        self.x2apic.is_some()
    }

    /// Sees a WRMSR before it takes effect.
    pub fn observe_write(&mut self, guest: &mut Guest, msr: u32, value: u64) {
        match (msr, &mut self.x2apic) {
            (BASE_MSR, _) if value & X2APIC_ENABLE == 0 => self.x2apic = None,
            (BASE_MSR, _) => self.x2apic = Route::read(guest).or(self.x2apic),
            (SPURIOUS_VECTOR_MSR, Some(route)) => route.spurious_vector = value as u32,
            (LVTPC_MSR, Some(route)) => route.lvtpc = value as u32,
            _ => {}
        }
    }

    /// The value of `msr`, if QEMU's own is out of date.
    pub fn read(&self, msr: u32) -> Option<u64> {
        let route = self.x2apic.filter(|_| msr == LVTPC_MSR)?;
        Some(route.lvtpc.into())
    }

    /// Passes the PMU's request through its entry. Returns the mode and vector of the interrupt sent.
    pub fn deliver(&mut self, guest: &mut Guest, pmu: &mut Pmu) -> Option<u32> {
        let route = self.x2apic.or_else(|| Route::read(guest));
        let route = route.filter(|route| route.spurious_vector & SOFTWARE_ENABLE != 0);
        pmu.set_lvtpc(route.map_or(LVT_MASKED, |route| route.lvtpc));
        let message = pmu.take_interrupt()?;
        let id = route?.id;
        match &mut self.x2apic {
            Some(route) => route.lvtpc = pmu.lvtpc(),
            None => guest.write_physical(LVTPC, pmu.lvtpc()),
        }
        // A message-signalled interrupt is the one way in that a plugin can reach.
        guest.write_physical(PAGE | u64::from(id) << 12, message);
        Some(message)
    }
}
