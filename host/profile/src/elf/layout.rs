//! Where an ELF file's sections lie in memory.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;
use object::{
    File, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, RelocationKind,
    RelocationTarget, Section, SectionIndex, Symbol, elf,
};

use super::Reader;

const PAGE: u64 = 4096;

/// A run of machine code.
pub(super) struct Code {
    pub addresses: Range<u64>,
    /// `None` in a file that holds only debug information.
    pub file_offset: Option<u64>,
}

pub(super) struct Layout {
    pub extent: Range<u64>,
    /// Sorted by address.
    pub code: Vec<Code>,
    /// The addresses given to the code sections of a relocatable file, which has none of its own.
    placed: Option<HashMap<SectionIndex, u64>>,
}

fn is_executable(section: &Section) -> bool {
    matches!(section.flags(), object::SectionFlags::Elf { sh_flags, .. }
        if sh_flags.contains(elf::SHF_EXECINSTR))
}

impl Layout {
    pub fn new(file: &File) -> Self {
        let mut placed = (file.kind() == ObjectKind::Relocatable).then(HashMap::default);
        let mut code = Vec::new();
        let mut next = 0u64;
        for section in file.sections().filter(is_executable) {
            let mut start = section.address();
            if let Some(placed) = &mut placed {
                // Module loaders put code first, in file order.
                start = next
                    .checked_next_multiple_of(section.align().max(1))
                    .unwrap_or(next);
                placed.insert(section.index(), start);
            }
            next = start.saturating_add(section.size());
            code.push(Code {
                addresses: start..next,
                file_offset: section.file_range().map(|(offset, _)| offset),
            });
        }
        if code.is_empty() {
            let executable = file.segments().filter(|it| it.permissions().executable());
            code.extend(executable.map(|segment| Code {
                addresses: segment.address()..segment.address().saturating_add(segment.size()),
                file_offset: Some(segment.file_range().0),
            }));
        }
        code.retain(|code| !code.addresses.is_empty());
        code.sort_by_key(|code| code.addresses.start);

        let segments = file.segments().filter(|segment| segment.size() != 0);
        let extent = segments
            .map(|segment| segment.address()..segment.address().saturating_add(segment.size()))
            .chain(code.iter().map(|code| code.addresses.clone()))
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0);
        Self {
            extent: extent.start & !(PAGE - 1)..extent.end,
            code,
            placed,
        }
    }

    pub fn code_at(&self, address: u64) -> Option<&Code> {
        let after = self
            .code
            .partition_point(|code| code.addresses.start <= address);
        let code = self.code[..after].last()?;
        code.addresses.contains(&address).then_some(code)
    }

    /// The address of `symbol`, or `None` if it lies in a section that was given no place.
    pub fn address_of(&self, symbol: &Symbol) -> Option<u64> {
        let base = match &self.placed {
            Some(placed) => *placed.get(&symbol.section_index()?)?,
            None => 0,
        };
        Some(base.wrapping_add(symbol.address()))
    }

    /// A section's contents, uncompressed and relocated. Empty if it is absent or damaged.
    pub fn section(&self, file: &File, name: &str) -> Reader {
        let bytes = file.section_by_name(name).and_then(|section| {
            let mut bytes = section.uncompressed_data().ok()?;
            if self.placed.is_some() {
                self.relocate(file, &section, bytes.to_mut());
            }
            Some(Arc::from(bytes))
        });
        Reader::new(bytes.unwrap_or_default(), gimli::LittleEndian)
    }

    /// Applies a debug or unwind section's relocations, as if the section lay at address 0.
    fn relocate(&self, file: &File, section: &Section, bytes: &mut [u8]) {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                continue;
            };
            let size = usize::from(relocation.size() / 8).min(8);
            let field = usize::try_from(offset)
                .ok()
                .and_then(|offset| bytes.get_mut(offset..)?.get_mut(..size));
            let (Ok(symbol), Some(field)) = (file.symbol_by_index(index), field) else {
                continue;
            };
            let target = self.address_of(&symbol).unwrap_or(symbol.address());
            let mut value = target.wrapping_add_signed(relocation.addend());
            if relocation.has_implicit_addend() {
                let mut addend = [0; 8];
                addend[..size].copy_from_slice(field);
                value = value.wrapping_add(u64::from_le_bytes(addend));
            }
            match relocation.kind() {
                RelocationKind::Absolute => {}
                RelocationKind::Relative => value = value.wrapping_sub(offset),
                _ => continue,
            }
            field.copy_from_slice(&value.to_le_bytes()[..size]);
        }
    }
}
