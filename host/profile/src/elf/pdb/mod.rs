//! The PDB of a PE image: its functions, their lines, and the functions inlined into them.

mod find;
mod lines;
mod names;
mod variables;

use std::{cell::OnceCell, io::Cursor, ops::Range, rc::Rc};

use foldhash::{HashMap, HashSet};
use pdb2::{
    AddressMap, FallibleIterator, IdIndex, IdInformation, ModuleInfo, PDB,
    PdbInternalSectionOffset, StringTable, SymbolData, SymbolIndex, TypeInformation,
};

use super::{ElfFile, Symbol, layout::Layout, origin::is_rust};

/// The kinds of record that start a procedure: `S_LPROC32`, `S_GPROC32`, and their `_ID` forms.
const PROCEDURES: [u16; 4] = [0x110F, 0x1110, 0x1146, 0x1147];

/// A function that was compiled with debug information.
struct Procedure {
    name: String,
    addresses: Range<u64>,
    is_global: bool,
    module: usize,
    /// Its start, as the module's tables give it.
    offset: PdbInternalSectionOffset,
    /// Its records among the module's symbols.
    records: Range<SymbolIndex>,
    source: OnceCell<lines::Source>,
}

/// An object file that was linked in.
struct Module {
    name: Rc<str>,
    info: Option<ModuleInfo<'static>>,
}

pub(super) struct Pdb {
    pub file: ElfFile,
    base: u64,
    addresses: AddressMap<'static>,
    modules: Vec<Module>,
    /// Sorted by address.
    procedures: Vec<Procedure>,
    /// The linker's symbols, of code and data, each with whether it is a function.
    pub publics: Vec<(String, u64, bool)>,
    /// Where each piece of code starts that the linker took from a module, and which module.
    pieces: Vec<(u64, usize)>,
    strings: Option<StringTable<'static>>,
    ids: IdInformation<'static>,
    types: TypeInformation<'static>,
    inlinees: OnceCell<HashMap<IdIndex, String>>,
}

impl Pdb {
    /// The PDB of `image`, which was linked at `base`. `None` if it is not found, or is damaged.
    pub fn of(image: &ElfFile, base: u64, layout: &Layout) -> Option<Self> {
        Self::read(ElfFile::read(&image.find_pdb()?).ok()?, base, layout).ok()
    }

    fn read(file: ElfFile, base: u64, layout: &Layout) -> pdb2::Result<Self> {
        let mut reader = PDB::open(Cursor::new(file.bytes.to_vec()))?;
        let mut pdb = Self {
            file,
            base,
            addresses: reader.address_map()?,
            modules: Vec::new(),
            procedures: Vec::new(),
            publics: Vec::new(),
            pieces: Vec::new(),
            strings: reader.string_table().ok(),
            ids: reader.id_information()?,
            types: reader.type_information()?,
            inlinees: OnceCell::new(),
        };
        let index = reader.debug_information()?;
        let mut modules = index.modules()?;
        while let Some(module) = modules.next()? {
            let info = reader.module_info(&module)?;
            if let Some(info) = &info {
                pdb.add_procedures(info)?;
            }
            let name = find::source_path(module.module_name().as_bytes()).into();
            pdb.modules.push(Module { name, info });
        }
        pdb.procedures.sort_by_key(|it| it.addresses.start);

        let globals = reader.global_symbols()?;
        let mut globals = globals.iter();
        while let Some(record) = globals.next()? {
            if let Ok(SymbolData::Public(it)) = record.parse()
                && let Some(address) = pdb.address(it.offset)
            {
                (pdb.publics).push((it.name.to_string().into(), address, it.function));
            }
        }
        pdb.take_mangled_names();
        let mut pieces = index.section_contributions()?;
        while let Some(piece) = pieces.next()? {
            let start = pdb.address(piece.offset).filter(|_| piece.size != 0);
            let start = start.filter(|&it| layout.code_at(it).is_some());
            pdb.pieces.extend(start.map(|it| (it, piece.module)));
        }
        Ok(pdb)
    }

    /// Adds those of the module that comes next.
    fn add_procedures(&mut self, info: &ModuleInfo) -> pdb2::Result<()> {
        let mut records = info.symbols()?;
        while let Some(record) = records.next()? {
            if PROCEDURES.contains(&record.raw_kind())
                && let Ok(SymbolData::Procedure(it)) = record.parse()
                && let Some(start) = self.address(it.offset)
            {
                self.procedures.push(Procedure {
                    name: names::readable(&it.name.to_string()),
                    addresses: start..start.saturating_add(it.len.into()),
                    is_global: it.global,
                    module: self.modules.len(),
                    offset: it.offset,
                    records: record.index()..it.end,
                    source: OnceCell::new(),
                });
            }
        }
        Ok(())
    }

    /// A Rust procedure calls its type `impl$3`, so the linker's name for it is better, if it has one.
    /// Where equal code was folded, nothing says which name is whose.
    fn take_mangled_names(&mut self) {
        let mut names = HashMap::<u64, Vec<&String>>::default();
        for (name, address, _) in self.publics.iter().filter(|it| is_rust(&it.0)) {
            names.entry(*address).or_default().push(name);
        }
        let same_start = |a: &Procedure, b: &Procedure| a.addresses.start == b.addresses.start;
        for procedures in self.procedures.chunk_by_mut(same_start) {
            if let [procedure] = procedures
                && let Some([name]) = names.get(&procedure.addresses.start).map(Vec::as_slice)
            {
                procedure.name.clone_from(name);
            }
        }
    }

    fn address(&self, offset: PdbInternalSectionOffset) -> Option<u64> {
        (self.base).checked_add(offset.to_rva(&self.addresses)?.0.into())
    }

    /// The procedures that hold `address`. There are several if the linker folded equal code.
    fn procedures_at(&self, address: u64) -> impl Iterator<Item = &Procedure> {
        let after = (self.procedures).partition_point(|it| it.addresses.start <= address);
        let before = self.procedures[..after].iter().rev();
        before.take_while(move |it| it.addresses.contains(&address))
    }

    /// The procedures, and the linker's symbols for the rest of the code.
    pub fn symbols(&self, layout: &Layout) -> Vec<Symbol> {
        let procedures = self.procedures.iter().map(|it| Symbol {
            name: it.name.clone(),
            aliases: Vec::new(),
            addresses: it.addresses.clone(),
            is_function: true,
            is_sized: !it.addresses.is_empty(),
            is_local: !it.is_global,
            unit: Some(self.modules[it.module].name.clone()),
        });
        // LLVM gives each weak symbol a second name, which starts with `.weak.`.
        let publics = self.publics.iter().filter(|&&(ref name, address, _)| {
            let is_described = self.procedures_at(address).next().is_some();
            layout.code_at(address).is_some() && !is_described && !name.starts_with('.')
        });
        let publics = publics.map(|&(ref name, address, is_function)| Symbol {
            name: name.clone(),
            aliases: Vec::new(),
            addresses: address..address,
            is_function,
            is_sized: false,
            is_local: false,
            unit: None,
        });
        procedures.chain(publics).collect()
    }

    /// Addresses that no symbol before them reaches past.
    pub fn boundaries(&self) -> impl Iterator<Item = u64> {
        self.pieces.iter().map(|it| it.0)
    }

    pub fn has_lines(&self) -> bool {
        !self.procedures.is_empty()
    }

    /// Whether a module without debug information has code that the linker has no name for.
    pub fn lacks_names(&self) -> bool {
        let described: HashSet<_> = self.procedures.iter().map(|it| it.module).collect();
        let named: HashSet<_> = self.publics.iter().map(|it| it.1).collect();
        // The linker's own code, such as its thunks, is in modules with names like `* Linker *`.
        let is_compiled =
            |it| (self.modules.get(it)).is_some_and(|it: &Module| !it.name.starts_with('*'));
        self.pieces.iter().any(|&(start, module)| {
            is_compiled(module) && !described.contains(&module) && !named.contains(&start)
        })
    }
}
