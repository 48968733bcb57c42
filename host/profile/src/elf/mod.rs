//! One ELF file: its code, symbols, source lines and unwind tables, all by link-time address.

mod demangle;
mod layout;
mod lines;
mod prologue;
mod skid;
mod symbols;
mod unwind;

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use object::{Architecture, Object};

pub(crate) use demangle::demangle;
use layout::Layout;
use lines::Lines;
pub(crate) use lines::SourceFrame;
pub(crate) use symbols::Symbol;
use symbols::SymbolTable;
pub(crate) use unwind::FrameState;
use unwind::UnwindTables;

type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

/// An address as the ELF file gives it, before any load offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkAddress(pub u64);

/// Why a file cannot serve as an image's ELF file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ElfError {
    /// It cannot be read.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// It is another kind of file.
    #[error("it is not an ELF file")]
    NotElf,
    /// It is for another architecture.
    #[error("it is an ELF file for another architecture than x86")]
    NotX86,
    /// Its headers are damaged.
    #[error("it is a damaged ELF file ({0})")]
    Damaged(String),
}

impl From<object::Error> for ElfError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// A parsed ELF file.
pub(crate) struct Elf {
    pub path: PathBuf,
    /// The size of an address: 4 or 8.
    pub word: u8,
    pub build_id: Vec<u8>,
    pub symbols: SymbolTable,
    bytes: Vec<u8>,
    layout: Layout,
    lines: Option<Lines>,
    unwind: UnwindTables,
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self, ElfError> {
        // Paths come from recordings too, and reading a device or a pipe might never end.
        if !path.metadata()?.is_file() {
            return Err(ElfError::NotElf);
        }
        let bytes = std::fs::read(path)?;
        if !bytes.starts_with(b"\x7FELF") {
            return Err(ElfError::NotElf);
        }
        let file = object::File::parse(&*bytes)?;
        let word = match file.architecture() {
            Architecture::I386 => 4,
            Architecture::X86_64 | Architecture::X86_64_X32 => 8,
            _ => return Err(ElfError::NotX86),
        };
        let layout = Layout::new(&file);
        Ok(Self {
            path: std::path::absolute(path)?,
            word,
            build_id: file.build_id().ok().flatten().unwrap_or_default().to_vec(),
            symbols: SymbolTable::new(&file, &layout),
            lines: Lines::new(&file, &layout),
            unwind: UnwindTables::new(&file, &layout, word),
            layout,
            bytes,
        })
    }

    /// From the page of its lowest loaded byte to the end of its highest.
    pub fn extent(&self) -> Range<u64> {
        self.layout.extent.clone()
    }

    /// The executable ranges, each with its offset in the file.
    pub fn code_ranges(&self) -> impl Iterator<Item = (Range<u64>, Option<u64>)> {
        let ranges = self.layout.code.iter();
        ranges.map(|code| (code.addresses.clone(), code.file_offset))
    }

    pub fn is_code(&self, address: LinkAddress) -> bool {
        self.layout.code_at(address.0).is_some()
    }

    /// The machine code in `range`, as far as one section holds it.
    pub fn code(&self, range: Range<u64>) -> &[u8] {
        let bytes = || {
            let code = self.layout.code_at(range.start)?;
            let length = range.end.min(code.addresses.end).checked_sub(range.start)?;
            let start = code
                .file_offset?
                .checked_add(range.start - code.addresses.start)?;
            let rest = self.bytes.get(usize::try_from(start).ok()?..)?;
            rest.get(..usize::try_from(length).ok()?)
        };
        bytes().unwrap_or_default()
    }

    /// A checksum of the machine code, which survives stripping. `None` for a file that holds only
    /// debug information.
    pub fn code_digest(&self) -> Option<u32> {
        let mut crc = flate2::Crc::new();
        for code in &self.layout.code {
            crc.update(self.code(code.addresses.clone()));
        }
        (crc.amount() != 0).then(|| crc.sum())
    }

    pub fn has_lines(&self) -> bool {
        self.lines.is_some()
    }

    /// The function at `address` and those inlined into it, outermost first. Empty if unknown.
    pub fn frames(&self, address: LinkAddress) -> Vec<SourceFrame> {
        let mut frames = match &self.lines {
            Some(lines) if self.is_code(address) => lines.frames(address),
            _ => Vec::new(),
        };
        if let Some(symbol) = self.symbols.at(address) {
            if frames.is_empty() {
                frames.push(SourceFrame::default());
            }
            frames[0].name = Some(symbol.label(frames[0].name.as_deref()));
        }
        for frame in &mut frames {
            frame.name = frame.name.as_deref().map(demangle);
        }
        frames
    }
}
