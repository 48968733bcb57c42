//! Which bytes each variable has, by the symbol table, DWARF and a PDB together.
//!
//! The linker's word counts for most, since DWARF also describes variables that the linker dropped or
//! replaced. After the symbols with sizes come the variables that only DWARF knows, and then the labels.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use foldhash::HashMap;
use object::{
    File, Object, ObjectKind, ObjectSection, ObjectSymbol, Section, SectionFlags, SectionKind,
    SymbolKind,
};

use super::{scan::Declared, types::Types, units::EntryId};
use crate::elf::{
    Elf,
    demangle::{demangle, is_mangled},
    file::is_allocated,
    layout::is_executable,
    origin::is_rust,
    pe,
    symbol::Marking,
};

pub(super) struct Extent {
    pub addresses: Range<u64>,
    /// Others may have it too.
    pub name: Rc<str>,
    pub file: Option<Rc<str>>,
    /// The variable in DWARF, and how many of its bytes come before these.
    pub entry: Option<EntryId>,
    pub skipped: u64,
}

/// A symbol that may be of data.
struct Linked {
    name: String,
    start: u64,
    size: u64,
    /// How far it may reach if it has no size, were there no symbol after it. `None` where compilers
    /// put constants that have no symbols.
    limit: Option<u64>,
    is_local: bool,
    file: Option<Rc<str>>,
}

impl Linked {
    fn is(&self, variable: &Declared) -> bool {
        let stem = without_suffix(&self.name);
        // The symbol of a static in C++ is mangled, though DWARF does not say how.
        match &variable.linkage_name {
            Some(name) => stem == without_suffix(name),
            None if is_mangled(stem) => stem.contains(&variable.name),
            None => stem == variable.name || stem.strip_prefix('_') == Some(&variable.name),
        }
    }

    /// Whether this symbol with no size names what follows it, and not the edge of something else.
    fn is_label_of_data(&self) -> bool {
        const ENDS: [&str; 4] = ["end", "top", "stop", "limit"];
        let lower = self.name.to_ascii_lowercase();
        let has = |word| lower.split(['_', '.']).any(|it| it == word);
        let is_region = has("heap") || has("stack");
        let is_end = ENDS
            .iter()
            .any(|it| lower.rsplit(['_', '.']).next() == Some(it));
        !is_end && (is_region || Marking::of(&self.name) != Marking::Surely)
    }

    fn extent(&self, end: u64) -> Extent {
        Extent {
            addresses: self.start..end,
            name: demangle(without_suffix(&self.name)).into(),
            file: self.file.clone(),
            entry: None,
            skipped: 0,
        }
    }
}

/// A symbol without what a compiler adds to make it unique, as in `count.1` and `count.lto_priv.0`.
fn without_suffix(name: &str) -> &str {
    let is_added = |it: &str| it.parse::<u64>().is_ok() || matches!(it, "lto_priv" | "llvm");
    let mut stem = name;
    while let Some((before, _)) = stem.rsplit_once('.').filter(|it| is_added(it.1)) {
        stem = before;
    }
    stem
}

fn described(variable: &Declared, symbol: Option<&Linked>, size: u64) -> Extent {
    let linked = (symbol.map(|it| &it.name)).or(variable.linkage_name.as_ref());
    let name = match (linked.filter(|it| is_mangled(it)), &variable.function) {
        (Some(linked), _) => without_suffix(linked).to_owned(),
        (None, Some(function)) => format!("{function}::{}", variable.name),
        (None, None) => variable.name.clone(),
    };
    let start = variable.piece.address;
    Extent {
        addresses: start..start.saturating_add(size),
        name: demangle(&name).into(),
        file: variable.file.clone(),
        entry: Some(variable.entry),
        skipped: variable.piece.skipped,
    }
}

/// Extents that do not overlap, by their starts.
#[derive(Default)]
struct Claimed(BTreeMap<u64, Extent>);

impl Claimed {
    /// An earlier claim on any of its bytes stands.
    fn claim(&mut self, extent: Extent) {
        let Range { start, end } = extent.addresses;
        let before = self.0.range(..end).next_back();
        if start < end && before.is_none_or(|it| it.1.addresses.end <= start) {
            self.0.insert(start, extent);
        }
    }
}

/// Sorted by address, and apart.
pub(super) fn find(elf: &Elf, variables: Vec<Declared>, types: &Types) -> Vec<Extent> {
    let files = (elf.debug_file.iter().map(|it| &it.0)).chain([&elf.file]);
    let files = Vec::from_iter(files.filter_map(|it| it.parse().ok()));
    let file = (files.iter().find(|it| it.symbols().next().is_some())).or(files.last());
    // Where a module's loader puts its data is not known.
    let Some(file) = file.filter(|it| it.kind() != ObjectKind::Relocatable) else {
        return Vec::new();
    };
    let (mut symbols, mut edges) = data_symbols(file);
    symbols.extend(pdb_symbols(elf));
    // Of a variable's aliases, the global one with the plainest name is taken.
    symbols.sort_by_key(|it| (it.size, it.is_local, it.name.starts_with('_')));
    edges.extend(symbols.iter().map(|it| it.start));

    let mut declared_at = HashMap::<_, Vec<_>>::default();
    for variable in &variables {
        (declared_at.entry(variable.piece.address).or_default()).push(variable);
    }
    let declared = |symbol: &Linked| {
        let there = declared_at.get(&symbol.start).into_iter().flatten();
        Vec::from_iter(there.copied().filter(|it| symbol.is(it)))
    };
    let size_of = |it: &Declared| (it.piece.size).or_else(|| Some(types.shape_of(it.entry)?.size));

    let mut claimed = Claimed::default();
    let (labels, sized) = symbols.split_at(symbols.partition_point(|it| it.size == 0));
    // The smallest come first, so a symbol that spans others hides none of them.
    for alike in sized.chunk_by(|a, b| a.size == b.size) {
        for symbol in alike {
            // A weak or common variable is described by each unit that defines it, at that unit's size.
            let variable = match &declared(symbol)[..] {
                [only] => Some(*only),
                several => (several.iter().copied()).find(|it| size_of(it) == Some(symbol.size)),
            };
            if let Some(variable) = variable {
                claimed.claim(described(variable, Some(symbol), symbol.size));
            }
        }
        for symbol in alike {
            if !claimed.0.contains_key(&symbol.start) {
                claimed.claim(symbol.extent(symbol.start.saturating_add(symbol.size)));
            }
        }
    }
    let sections = file
        .sections()
        .filter(|it| is_allocated(it) && holds_variables(it.kind()));
    let sections = sections.map(|it| it.address()..it.address().saturating_add(it.size()));
    let sections = Vec::from_iter(sections);
    for variable in &variables {
        // A linker gives a variable that it dropped the address 0, or an offset from that.
        let start = variable.piece.address;
        let section = sections.iter().find(|it| it.contains(&start));
        if let Some(section) = section.filter(|it| it.start != 0)
            && !claimed.0.contains_key(&start)
            && let Some(size) = size_of(variable).filter(|&it| it <= section.end - start)
        {
            claimed.claim(described(variable, None, size));
        }
    }
    edges.extend(claimed.0.keys());
    edges.sort_unstable();
    // A compiler's symbol has no size only if its variable has none.
    let is_empty = |it: &Linked| !declared(it).is_empty() || is_mangled(&it.name);
    for label in labels.iter().filter(|it| it.is_label_of_data()) {
        if pe::is_image(file) || !is_empty(label) {
            let next = edges.get(edges.partition_point(|&it| it <= label.start));
            let end = label.limit.unwrap_or(label.start.saturating_add(1));
            claimed.claim(label.extent(next.map_or(end, |&next| next.min(end))));
        }
    }
    claimed.0.into_values().collect()
}

fn holds_variables(kind: SectionKind) -> bool {
    use SectionKind::*;
    // In a separate debug file, no section has contents.
    matches!(kind, Data | ReadOnlyData | UninitializedData)
}

/// Whether a section is for variables, and not for constants that only a loader writes.
fn is_writable(section: &Section) -> bool {
    let is_writable = match section.flags() {
        SectionFlags::Elf { sh_flags, .. } => sh_flags.contains(object::elf::SHF_WRITE),
        _ => section.kind() != SectionKind::ReadOnlyData,
    };
    let name = section.name().unwrap_or_default();
    is_writable && !name.contains(".rel.ro") && !name.starts_with(".got")
}

/// The symbols of data, and the addresses of the other symbols.
fn data_symbols(file: &File) -> (Vec<Linked>, Vec<u64>) {
    let (mut symbols, mut others, mut unit) = (Vec::new(), Vec::new(), None);
    let is_stripped = file.symbols().next().is_none();
    for symbol in file.symbols().chain(file.dynamic_symbols()) {
        let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
        if symbol.kind() == SymbolKind::File {
            unit = Some(Rc::from(name)).filter(|it: &Rc<str>| it.contains('.'));
            continue;
        }
        let section = (symbol.section_index()).and_then(|it| file.section_by_index(it).ok());
        let Some(section) = section.filter(is_allocated) else {
            continue;
        };
        let (start, size) = (symbol.address(), symbol.size());
        let end = section.address().saturating_add(section.size());
        let is_data = match symbol.kind() {
            SymbolKind::Data if size != 0 => true,
            SymbolKind::Data | SymbolKind::Unknown | SymbolKind::Label => {
                holds_variables(section.kind()) && !is_executable(&section)
            }
            _ => false,
        };
        // Rust calls its constants `anon.HASH.N`, which tells a reader nothing.
        let is_nameless = name.is_empty() || name.starts_with('.') || name.starts_with("anon.");
        if !is_data || is_nameless {
            others.extend((symbol.kind() != SymbolKind::Tls).then_some(start));
        } else if (section.address()..end).contains(&start) {
            let has_only_named = !is_stripped && is_writable(&section);
            symbols.push(Linked {
                start,
                size: size.min(end - start),
                limit: has_only_named.then_some(end),
                is_local: symbol.is_local(),
                file: (unit.clone()).filter(|_| symbol.is_local() && !is_rust(&name)),
                name: name.into_owned(),
            });
        }
    }
    (symbols, others)
}

fn pdb_symbols(elf: &Elf) -> impl Iterator<Item = Linked> {
    let variables = elf.pdb.iter().flat_map(|it| it.variables(&elf.layout));
    variables.map(|(name, addresses, is_local)| Linked {
        name,
        start: addresses.start,
        size: addresses.end - addresses.start,
        limit: None,
        is_local,
        file: None,
    })
}
