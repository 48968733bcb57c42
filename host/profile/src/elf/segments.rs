//! The parts of an ELF file that a loader puts in memory.

use std::ops::Range;

use object::{Object, ObjectSegment};

use super::Elf;

impl Elf {
    /// Each loaded segment's addresses, those that start as zeros included, and its offset in the file.
    pub fn segments(&self) -> Vec<(Range<u64>, u64)> {
        let Ok(file) = self.file.parse() else {
            return Vec::new();
        };
        let segments = file.segments().filter(|it| it.size() != 0).map(|it| {
            let addresses = it.address()..it.address().saturating_add(it.size());
            (addresses, it.file_range().0)
        });
        segments.collect()
    }
}
