//! The memory through which PEBS reports: the debug store's management area, and the buffer of records.
//! SDM, "Debug Store (DS) Mechanism", "64 Bit Format of the DS Save Area" and "Adaptive PEBS".

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Room for a record of each of eight counters, and a spare one, in the longest format.
const BUFFER_BYTES: usize = 2048;
/// Up to the last reset value of formats 5 and 6.
const AREA_BYTES: usize = 448;

/// How a CPU lays out its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// Ten registers of 32 bits, with a management area of 32-bit pointers.
    Narrow,
    /// Format 0: the flags, RIP and the general registers.
    Registers,
    /// Format 1 adds the overflow status, and a load's address, source and latency.
    WithData,
    /// Format 2 adds the address of the instruction that caused the event.
    WithCause,
    /// Format 3 adds the time.
    WithTime,
    /// Formats 4 to 6, with only their basic group.
    Basic,
    /// The same with the memory group.
    BasicAndMemory,
}

impl Format {
    fn size(self) -> usize {
        match self {
            Self::Narrow => 40,
            Self::Registers => 144,
            Self::WithData => 176,
            Self::WithCause => 192,
            Self::WithTime => 200,
            Self::Basic => 32,
            Self::BasicAndMemory => 64,
        }
    }

    /// The bytes in each pointer of the management area.
    fn pointer_size(self) -> usize {
        if self == Self::Narrow { 4 } else { 8 }
    }

    /// Whether a record names the instruction that caused it, and not the state after that.
    pub(super) fn has_cause(self) -> bool {
        !matches!(self, Self::Narrow | Self::Registers | Self::WithData)
    }

    pub(super) fn has_data(self) -> bool {
        !matches!(self, Self::Narrow | Self::Registers | Self::Basic)
    }
}

/// The fields that the driver uses. Those that a format lacks are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) instruction: u64,
    /// The counters that had overflowed when it was written.
    pub(super) counters: u64,
    pub(super) data_address: u64,
    pub(super) data_source: u64,
    pub(super) latency: u64,
}

/// The management area's fields, by their positions after the four of the branch trace store.
#[derive(Clone, Copy)]
enum Field {
    Base = 4,
    /// Where the next record goes.
    Index = 5,
    Maximum = 6,
    /// The index that raises the interrupt.
    Threshold = 7,
    /// One value of eight bytes for each counter, which it is given after its record.
    Resets = 8,
}

/// One CPU's management area, followed by its buffer. The CPU writes to both between any two instructions.
#[repr(C, align(64))]
pub(crate) struct DebugStore([AtomicU32; (AREA_BYTES + BUFFER_BYTES) / 4]);

impl Default for DebugStore {
    fn default() -> Self {
        Self([const { AtomicU32::new(0) }; _])
    }
}

impl DebugStore {
    /// The value for IA32_DS_AREA.
    pub(super) fn address(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    /// Empties the buffer, and asks for an interrupt after each record.
    pub(super) fn prepare(&self, format: Format, reset: u32) {
        // The CPU needs these pages to be marked accessed and dirty, which the writes see to.
        self.0.iter().for_each(|word| word.store(0, Relaxed));
        let size = format.size();
        self.point(format, Field::Base, 0);
        self.point(format, Field::Index, 0);
        self.point(format, Field::Maximum, BUFFER_BYTES / size * size);
        self.point(format, Field::Threshold, size);
        let resets = Field::Resets as usize * format.pointer_size();
        (0..8).for_each(|counter| self.write(resets + 8 * counter, reset));
    }

    /// How many records have been written.
    pub(super) fn count(&self, format: Format) -> usize {
        let index = self.read(Field::Index as usize * format.pointer_size());
        let used = index.wrapping_sub((self.address() + AREA_BYTES as u64) as u32);
        (used as usize).min(BUFFER_BYTES) / format.size()
    }

    pub(super) fn rewind(&self, format: Format) {
        self.point(format, Field::Index, 0);
    }

    pub(super) fn record(&self, format: Format, number: usize) -> Record {
        let start = AREA_BYTES + number * format.size();
        let half = |offset: usize| u64::from(self.read(start + offset));
        let field = |offset: usize| half(offset) | half(offset + 4) << 32;
        let (instruction, counters, data) = match format {
            // Only counter 0 writes these two.
            Format::Narrow => (half(0x04), 1, 0),
            Format::Registers => (field(0x08), 1, 0),
            Format::WithData => (field(0x08), field(0x90), 0x98),
            Format::WithCause | Format::WithTime => (field(0xB0), field(0x90), 0x98),
            Format::Basic | Format::BasicAndMemory => (field(0x08), field(0x10), 0x20),
        };
        let data = |offset: usize| {
            if format.has_data() {
                field(data + offset)
            } else {
                0
            }
        };
        Record {
            instruction,
            counters,
            data_address: data(0),
            data_source: data(8),
            latency: data(16),
        }
    }

    /// Makes a field point at an offset in the buffer.
    fn point(&self, format: Format, field: Field, offset: usize) {
        let address = self.address() + (AREA_BYTES + offset) as u64;
        let at = field as usize * format.pointer_size();
        self.write(at, address as u32);
        if format != Format::Narrow {
            self.write(at + 4, (address >> 32) as u32);
        }
    }

    fn read(&self, offset: usize) -> u32 {
        self.0.get(offset / 4).map_or(0, |word| word.load(Relaxed))
    }

    fn write(&self, offset: usize, value: u32) {
        if let Some(word) = self.0.get(offset / 4) {
            word.store(value, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A 64-bit host's simulated CPUs never have this layout. The offsets are those of the SDM's figures
    /// "DS Save Area" and "PEBS Record Format".
    #[test]
    fn the_32_bit_layout_is_the_manuals() {
        let store = DebugStore::default();
        store.prepare(Format::Narrow, 77);
        let base = store.read(0x10);
        let start = base.wrapping_sub(store.address() as u32) as usize;
        let from_base = |offset| store.read(offset).wrapping_sub(base);
        assert_eq!([0x14, 0x18, 0x1C].map(from_base), [0, 51 * 40, 40]);
        assert_eq!([0x20, 0x24].map(|it| store.read(it)), [77, 0]);
        assert!(start >= 0x28 && start + 51 * 40 <= size_of::<DebugStore>());

        for (offset, value) in [(0, 0x202), (4, 0xC010_1234), (8, 9), (44, 0x804_8000)] {
            store.write(start + offset, value);
        }
        store.write(0x14, base.wrapping_add(80));
        assert_eq!(store.count(Format::Narrow), 2);
        let instructions = [0, 1].map(|it| store.record(Format::Narrow, it).instruction);
        assert_eq!(instructions, [0xC010_1234, 0x804_8000]);
        store.rewind(Format::Narrow);
        assert_eq!((store.read(0x14), from_base(0x18)), (base, 51 * 40));
    }
}
