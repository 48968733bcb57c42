//! Where an ELF file's sections lie in memory.

use std::{borrow::Cow, cell::OnceCell, ops::Range, sync::Arc};

use foldhash::{HashMap, HashSet};
use object::{
    File, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, Relocation,
    RelocationKind, RelocationTarget, Section, SectionIndex, Symbol, elf,
};

use super::{
    Reader,
    file::{MAX_BYTES, is_allocated},
    pe,
};

const PAGE: u64 = 4096;
const CALL: u8 = 0xE8;

/// A run of machine code, or of what may be.
pub(super) struct Code {
    pub addresses: Range<u64>,
    /// `None` in a file that holds only debug information.
    pub file_offset: Option<u64>,
}

pub(super) struct Layout {
    pub extent: Range<u64>,
    /// Sorted by address.
    pub code: Vec<Code>,
    /// The other sections with contents, sorted. Assemblers do not mark a section with an unusual name
    /// as executable, and a kernel may run it all the same.
    data: Vec<Code>,
    /// The fields that a loader fills in, sorted.
    relocated: Vec<Range<u64>>,
    bytes: Arc<[u8]>,
    called: OnceCell<HashSet<u64>>,
    /// The addresses given to the code sections of a relocatable file, which has none of its own.
    placed: Option<HashMap<SectionIndex, u64>>,
}

pub(super) fn is_executable(section: &Section) -> bool {
    matches!(section.flags(), object::SectionFlags::Elf { sh_flags, .. }
        if sh_flags.contains(elf::SHF_EXECINSTR))
        || pe::is_executable(section)
}

/// A section's contents, uncompressed. `None` if it is absent, damaged or too large.
pub(super) fn section_bytes<'a>(file: &File<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let data = file.section_by_name(name)?.compressed_data().ok()?;
    (data.uncompressed_size <= MAX_BYTES).then(|| data.decompress().ok())?
}

/// The target of the direct call that `bytes` are, if they end at `end`.
pub(super) fn call_target(bytes: &[u8], end: u64) -> Option<u64> {
    let &[CALL, a, b, c, d] = bytes else {
        return None;
    };
    Some(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}

fn run_at(sorted: &[Code], address: u64) -> Option<&Code> {
    let after = sorted.partition_point(|code| code.addresses.start <= address);
    let code = sorted[..after].last()?;
    code.addresses.contains(&address).then_some(code)
}

impl Layout {
    pub fn new(file: &File, bytes: Arc<[u8]>) -> Self {
        let mut placed = (file.kind() == ObjectKind::Relocatable).then(HashMap::default);
        let mut code = Vec::new();
        let mut next = 0u64;
        let field = |start: u64, relocation: Relocation| {
            // The kinds that have no size here are those of the GOT and of threads, or a whole word.
            let word = if file.is_64() && file.kind() != ObjectKind::Relocatable {
                8
            } else {
                4
            };
            let size = Some(relocation.size() / 8)
                .filter(|&it| it != 0)
                .unwrap_or(word);
            start..start.saturating_add(size.into())
        };
        let dynamic = file.dynamic_relocations().into_iter().flatten();
        let mut relocated: Vec<_> = dynamic.map(|(at, it)| field(at, it)).collect();
        let image = pe::Tables::of(file);
        relocated.extend(image.iter().flat_map(pe::Tables::relocated_fields));
        for section in file.sections().filter(is_executable) {
            let mut start = section.address();
            if let Some(placed) = &mut placed {
                // Module loaders put code first, in file order.
                start = next
                    .checked_next_multiple_of(section.align().max(1))
                    .unwrap_or(next);
                placed.insert(section.index(), start);
                let relocations = section.relocations();
                relocated.extend(relocations.map(|(at, it)| field(start.wrapping_add(at), it)));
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
        relocated.sort_by_key(|field| field.start);
        code.retain(|code| !code.addresses.is_empty());
        code.sort_by_key(|code| code.addresses.start);

        let is_data = |it: &Section| placed.is_none() && is_allocated(it) && !is_executable(it);
        let data = file.sections().filter(is_data).filter_map(|section| {
            let (offset, size) = section.file_range().filter(|range| range.1 != 0)?;
            Some(Code {
                addresses: section.address()..section.address().saturating_add(size),
                file_offset: Some(offset),
            })
        });
        let mut data: Vec<_> = data.collect();
        data.sort_by_key(|data| data.addresses.start);

        let segments = file.segments().filter(|segment| segment.size() != 0);
        let extent = segments
            .map(|segment| segment.address()..segment.address().saturating_add(segment.size()))
            .chain(code.iter().map(|code| code.addresses.clone()))
            // A PE image is loaded with its header.
            .chain(image.map(|it| it.base..it.base))
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0);
        Self {
            extent: extent.start & !(PAGE - 1)..extent.end,
            code,
            data,
            relocated,
            bytes,
            called: OnceCell::new(),
            placed,
        }
    }

    pub fn code_at(&self, address: u64) -> Option<&Code> {
        run_at(&self.code, address)
    }

    pub fn loaded_at(&self, address: u64) -> Option<&Code> {
        self.code_at(address)
            .or_else(|| run_at(&self.data, address))
    }

    pub fn is_relocated(&self, address: u64) -> bool {
        let after = self
            .relocated
            .partition_point(|field| field.start <= address);
        self.relocated[..after]
            .last()
            .is_some_and(|field| field.contains(&address))
    }

    /// The bytes in `range`, as far as one section holds them.
    pub fn code(&self, range: Range<u64>) -> &[u8] {
        let bytes = || {
            let code = self.loaded_at(range.start)?;
            let length = range.end.min(code.addresses.end).checked_sub(range.start)?;
            let start = code
                .file_offset?
                .checked_add(range.start - code.addresses.start)?;
            let rest = self.bytes.get(usize::try_from(start).ok()?..)?;
            rest.get(..usize::try_from(length).ok()?)
        };
        bytes().unwrap_or_default()
    }

    /// The return address and the target of whatever in `range` reads as a direct call.
    pub fn calls_in(&self, range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
        let windows = self.code(range.clone()).windows(5).zip(5..);
        windows.filter_map(move |(bytes, end)| {
            let end = range.start.wrapping_add(end);
            Some((end, call_target(bytes, end)?))
        })
    }

    /// Whether any code calls `address` directly.
    pub fn is_called(&self, address: u64) -> bool {
        let find = || {
            let runs = self.code.iter().chain(&self.data);
            let calls = runs.flat_map(|code| self.calls_in(code.addresses.clone()));
            calls.map(|(_, target)| target).collect()
        };
        self.called.get_or_init(find).contains(&address)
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
            let mut bytes = section_bytes(file, name)?;
            if self.placed.is_some() {
                self.relocate(file, &section, bytes.to_mut());
            }
            Some(bytes)
        });
        let bytes = bytes.unwrap_or_default();
        // Debug information is large, so what lies in the file as it is needed is not copied.
        match bytes.first().and_then(|it| self.bytes.element_offset(it)) {
            Some(at) => {
                Reader::new(self.bytes.clone(), gimli::LittleEndian).range(at..at + bytes.len())
            }
            None => Reader::new(bytes.into(), gimli::LittleEndian),
        }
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
