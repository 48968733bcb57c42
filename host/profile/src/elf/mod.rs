//! One ELF file or PE image: its code, symbols, variables, source lines and unwind tables, all by link-time address.

mod data;
mod declarations;
mod demangle;
mod file;
mod labels;
mod layout;
mod lines;
mod names;
mod origin;
mod pdata;
mod pdb;
mod pe;
mod prologue;
mod reach;
mod segments;
mod skid;
mod split;
mod symbol;
mod symbols;
mod unwind;

use std::{
    cell::{OnceCell, RefCell},
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use object::{Architecture, Object};

pub(crate) use data::Variable;
use data::Variables;
pub(crate) use demangle::demangle;
pub(crate) use file::{ElfFile, MAX_BYTES, Pairing, build_id, is_pe_file, path_from};
use layout::Layout;
use lines::Lines;
pub(crate) use lines::SourceFrame;
pub(crate) use origin::Origin;
pub(crate) use pdata::{SavedRegisters, Slot};
use pdb::Pdb;
pub(crate) use symbol::Symbol;
use symbols::SymbolTable;
use unwind::UnwindTables;
pub(crate) use unwind::{FrameState, UnwindRow};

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
    #[error("it is not an ELF file or a PE image")]
    NotElf,
    /// It is a PDB, which names only the code of its image.
    #[error("it is a PDB, and its image does not lie beside it; put the two in one folder")]
    LonePdb,
    /// It is for another architecture.
    #[error("it is an ELF file or a PE image for another architecture than x86")]
    NotX86,
    /// Its headers are damaged.
    #[error("it is a damaged ELF file or PE image ({0})")]
    Damaged(String),
}

impl From<object::Error> for ElfError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// A parsed ELF file, with its debug file if it has one.
pub(crate) struct Elf {
    pub file: ElfFile,
    pub debug_file: Option<(ElfFile, Pairing)>,
    /// The size of an address: 4 or 8.
    pub word: u8,
    pub build_id: Vec<u8>,
    pub symbols: SymbolTable,
    /// The answers of [`Elf::frame_state_in_call`], since many stacks pass through each call.
    states_in_calls: RefCell<HashMap<LinkAddress, FrameState>>,
    entry: u64,
    contents_digest: OnceCell<u64>,
    layout: Layout,
    lines: Option<Lines>,
    pdb: Option<Pdb>,
    is_pe: bool,
    unwind: UnwindTables,
    variables: OnceCell<Variables>,
}

impl Elf {
    /// Opens a file, and the debug file that it names. A PDB stands for its image.
    pub fn open(path: &Path) -> Result<Self, ElfError> {
        let mut file = ElfFile::read(path)?;
        if file.bytes.starts_with(pe::PDB_MAGIC) {
            file = file.find_image().ok_or(ElfError::LonePdb)?;
        }
        let has_its_own = file.parse()?.has_debug_symbols();
        let debug = (!has_its_own).then(|| file.find_debug_file()).flatten();
        Self::new(file, debug.map(|debug| (debug, Pairing::Proven)))
    }

    /// Takes code from `code`, and names and lines from any `debug_file`.
    pub fn new(code: ElfFile, debug_file: Option<(ElfFile, Pairing)>) -> Result<Self, ElfError> {
        let file = code.parse()?;
        let separate = debug_file.as_ref().map(|it| it.0.parse()).transpose()?;
        let debug = separate.as_ref().unwrap_or(&file);
        let word = match file.architecture() {
            Architecture::I386 => 4,
            Architecture::X86_64 | Architecture::X86_64_X32 => 8,
            _ => return Err(ElfError::NotX86),
        };
        let layout = Layout::new(&file, code.bytes.clone());
        let unwind = UnwindTables::new(&file, debug, &layout, word);
        let pdb = Pdb::of(&code, file.relative_address_base(), &layout);
        let named = if debug.symbols().next().is_some() {
            debug
        } else {
            &file
        };
        let paths = [&code]
            .into_iter()
            .chain(debug_file.as_ref().map(|it| &it.0));
        Ok(Self {
            word,
            build_id: build_id(&file),
            symbols: SymbolTable::new(named, pdb.as_ref(), &layout, &unwind, word),
            contents_digest: OnceCell::new(),
            entry: file.entry(),
            lines: Lines::new(debug, &layout, paths.map(|it| it.path.clone()).collect()),
            pdb,
            is_pe: pe::is_image(&file),
            unwind,
            variables: OnceCell::new(),
            layout,
            file: code.clone(),
            states_in_calls: RefCell::default(),
            debug_file: debug_file.clone(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The file, and its debug file.
    pub fn files(&self) -> impl Iterator<Item = &ElfFile> {
        [&self.file]
            .into_iter()
            .chain(self.debug_file.as_ref().map(|it| &it.0))
            .chain(self.pdb.as_ref().map(|it| &it.file))
    }

    /// Whether its frames follow Microsoft's 64-bit convention, where frame pointers form no chain.
    pub fn has_win64_frames(&self) -> bool {
        self.unwind.functions.addresses().next().is_some()
    }

    /// The PDB that it names, if that was not found and nothing else gives its lines.
    pub fn missing_pdb(&self) -> Option<PathBuf> {
        (self.pdb.is_none() && self.lines.is_none()).then(|| self.file.pdb_link())?
    }

    /// Whether its PDB leaves some functions without a name.
    pub fn has_partial_pdb(&self) -> bool {
        self.pdb.as_ref().is_some_and(Pdb::lacks_names)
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

    /// Whether `address` is code, or follows a label in a section that is not marked as code.
    pub fn may_run(&self, address: LinkAddress) -> bool {
        self.is_code(address) || self.symbols.at(address).is_some()
    }

    /// Whether it was made to be loaded at any address.
    pub fn is_movable(&self) -> bool {
        self.is_pe
            || (self.file.parse()).is_ok_and(|file| file.kind() != object::ObjectKind::Executable)
    }

    /// What the unwind tables say of the instruction at `address`.
    pub fn unwind_row(&self, address: LinkAddress) -> Option<UnwindRow> {
        self.unwind.row(address.0)
    }

    /// What `.pdata` says of the instruction at `address`, or of the call that holds `address`.
    pub fn saved_registers(&self, address: LinkAddress, in_call: bool) -> Option<SavedRegisters> {
        let functions = &self.unwind.functions;
        let in_epilogue = (!in_call).then(|| functions.in_epilogue(address.0, &self.layout));
        in_epilogue
            .flatten()
            .or_else(|| functions.in_body(address.0))
    }

    /// False for a file that holds only debug information.
    pub fn has_code(&self) -> bool {
        self.layout.code.iter().any(|it| it.file_offset.is_some())
    }

    /// The machine code in `range`, as far as one section holds it.
    pub fn code(&self, range: Range<u64>) -> &[u8] {
        self.layout.code(range)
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

    /// A checksum of its files, above their size.
    pub fn contents_digest(&self) -> u64 {
        *self.contents_digest.get_or_init(|| {
            let mut crc = flate2::Crc::new();
            self.files().for_each(|file| crc.update(&file.bytes));
            u64::from(crc.sum()) << 32 | u64::from(crc.amount())
        })
    }

    /// The byte of code at `address`, unless a loader fills it in.
    pub fn fixed_byte(&self, address: u64) -> Option<u8> {
        let is_fixed = self.is_code(LinkAddress(address)) && !self.layout.is_relocated(address);
        self.code(address..address.saturating_add(1))
            .first()
            .copied()
            .filter(|_| is_fixed)
    }

    pub fn has_lines(&self) -> bool {
        self.lines.is_some() || self.pdb.as_ref().is_some_and(Pdb::has_lines)
    }

    /// The file and then all its debug files, with names by which they are found from one folder.
    pub fn portable_files(&self) -> Vec<(PathBuf, ElfFile)> {
        let name = self.path().file_name().unwrap_or_default();
        let mut files = vec![(name.into(), self.file.clone())];
        let linked = self
            .file
            .debug_link()
            .map(|it| Path::new(".debug").join(it));
        let debug = self.debug_file.as_ref().map(|it| it.0.clone());
        files.extend(linked.or_else(|| self.file.build_id_path()).zip(debug));
        let pdb = self.pdb.as_ref().map(|it| it.file.clone());
        files.extend(pdb.map(|it| (Path::new(name).with_extension("pdb"), it)));
        if let Some(lines) = &self.lines {
            lines.find_split_files();
            for (path, name) in &*lines.split.found.borrow() {
                files.extend(ElfFile::read(path).map(|file| (name.clone(), file)));
            }
        }
        files
    }

    /// The files of split DWARF that lookups have needed in vain.
    pub fn missing_split_files(&self) -> Vec<PathBuf> {
        let lines = self.lines.iter();
        lines
            .flat_map(|it| it.split.missing.borrow().clone())
            .collect()
    }
}
