//! Passes the guest's loads and stores through the caches.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::MAX_CPUS;
use super::cpu::{Cpu, is_multiprocessor};
use super::probes::Probes;
use super::qemu::{MemoryInfo, qemu_plugin_get_hwaddr, qemu_plugin_hwaddr_phys_addr};
use super::tagged::Tagged;
use crate::events::note_sources;
use crate::machine::coherence::{Coherence, Snoop};
use crate::{Event, Served};

static COHERENCE: Coherence<MAX_CPUS> = Coherence::new();
/// How many want the caches to be coherent.
static SAMPLERS: AtomicU32 = AtomicU32::new(0);

/// Keeps all CPUs' caches coherent for as long as it lives. Whatever samples data addresses has one.
pub struct CoherentCaches(());

impl CoherentCaches {
    pub fn new() -> Self {
        SAMPLERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for CoherentCaches {
    fn drop(&mut self) {
        SAMPLERS.fetch_sub(1, Relaxed);
    }
}

/// The physical address of the access whose callback is running.
pub fn physical_address(info: MemoryInfo, address: u64) -> Option<u64> {
    // SAFETY: these are the callback's own arguments, and the handle is used at once.
    unsafe { qemu_plugin_get_hwaddr(info, address).map(|it| qemu_plugin_hwaddr_phys_addr(it)) }
}

impl Cpu {
    /// Call from the callback of a load or a store. Returns how it was served, if it counts.
    #[inline(always)]
    pub fn access_memory(&mut self, kind: Event, info: MemoryInfo, address: u64) -> Option<Served> {
        if SAMPLERS.load(Relaxed) != 0 || self.probes.has(Probes::SOURCES) {
            return self.access_in_detail(kind, info, address);
        }
        self.access_caches(kind, address, Snoop::Unchanged)
    }

    /// Apart, so that counting pays for none of it.
    #[inline(never)]
    fn access_in_detail(&mut self, kind: Event, info: MemoryInfo, address: u64) -> Option<Served> {
        // A CPU that counts nothing still takes lines from those that do.
        let is_coherent = SAMPLERS.load(Relaxed) != 0 && is_multiprocessor();
        let physical = is_coherent.then(|| physical_address(info, address));
        let snoop = physical.flatten().map_or(Snoop::Unchanged, |physical| {
            COHERENCE.claim(self.index as usize, physical, kind == Event::Stores)
        });
        let served = self.access_caches(kind, address, snoop)?;
        if self.probes.has(Probes::SOURCES) {
            note_sources(kind, served, |event| self.tally.note(event));
        }
        Some(served)
    }

    #[inline(always)]
    fn access_caches(&mut self, kind: Event, address: u64, snoop: Snoop) -> Option<Served> {
        if !self.is_probing(Probes::DATA) {
            return None;
        }
        self.tally.note(kind);
        self.tally.note(Event::DataAccesses);
        let note = |event| self.tally.note(event);
        Some(self.memory.access(Tagged(address).address(), snoop, note))
    }
}
