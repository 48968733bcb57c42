//! The functions in an ELF file's symbol table.

use std::ops::Range;

use foldhash::HashMap;
use object::{File, Object, ObjectSymbol, SymbolKind};

use super::{LinkAddress, demangle::is_mangled, layout::Layout};

/// A function, or a label in assembly code.
#[derive(Clone, Debug)]
pub(crate) struct Symbol {
    /// As the file spells it.
    pub name: String,
    pub addresses: Range<u64>,
    /// Whether it is marked as a function, so that its first instruction is reached by a call.
    pub is_function: bool,
    /// The source file of a static function whose name another function shares.
    unit: Option<String>,
}

impl Symbol {
    /// The best name for this function, given the one in the debug information.
    pub fn label(&self, debug_name: Option<&str>) -> String {
        // GCC's clones (`parse.isra.0`, `parse.cold`) are all the one function to a reader.
        let is_clone_of = |name| {
            let suffix = self.name.strip_prefix(name);
            suffix.is_some_and(|suffix: &str| suffix.starts_with('.'))
        };
        let name = debug_name
            .filter(|name| is_mangled(name) || is_clone_of(*name))
            .unwrap_or(&self.name);
        match &self.unit {
            Some(unit) if !is_mangled(name) => format!("{name} ({unit})"),
            _ => name.to_owned(),
        }
    }
}

pub(crate) struct SymbolTable {
    /// Sorted by address, one for each address.
    symbols: Vec<Symbol>,
    /// Whether the file has lost its symbol table, so that at most its exports have names.
    pub stripped: bool,
    pub code_anchor: Option<u64>,
    pub data_anchor: Option<u64>,
}

impl SymbolTable {
    pub(super) fn new(file: &File, layout: &Layout) -> Self {
        let mut table = Self {
            symbols: Vec::new(),
            stripped: file.symbols().next().is_none(),
            code_anchor: None,
            data_anchor: None,
        };
        let mut candidates = Vec::new();
        let mut unit = None;
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
            if symbol.kind() == SymbolKind::File {
                unit = Some(name);
                continue;
            }
            let (Some(_), Some(start)) = (symbol.section_index(), layout.address_of(&symbol))
            else {
                continue;
            };
            match &*name {
                "barepmc_code_anchor" => table.code_anchor = Some(start),
                "barepmc_data_anchor" => table.data_anchor = Some(start),
                _ => {}
            }
            let is_function = symbol.kind() == SymbolKind::Text;
            let is_label = matches!(symbol.kind(), SymbolKind::Unknown | SymbolKind::Label);
            if (is_function || is_label) && !name.is_empty() && !name.starts_with(".L") {
                // Among aliases, prefer the one that says the most.
                let rank = (symbol.size() == 0, !is_function, symbol.is_local());
                let unit = unit.as_deref().filter(|_| symbol.is_local());
                let symbol = Symbol {
                    name: name.into_owned(),
                    addresses: start..start.saturating_add(symbol.size()),
                    is_function,
                    unit: unit.map(str::to_owned),
                };
                candidates.push(((start, rank), symbol));
            }
        }
        candidates.sort_by(|a, b| (a.0, &a.1.name).cmp(&(b.0, &b.1.name)));
        candidates.dedup_by_key(|(_, symbol)| symbol.addresses.start);
        table.symbols = with_extents(candidates.into_iter().map(|(_, it)| it), layout);
        keep_units_of_namesakes(&mut table.symbols);
        table
    }

    pub fn at(&self, address: LinkAddress) -> Option<&Symbol> {
        let after = self
            .symbols
            .partition_point(|symbol| symbol.addresses.start <= address.0);
        let symbol = self.symbols[..after].last()?;
        symbol.addresses.contains(&address.0).then_some(symbol)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter()
    }
}

/// Drops what is not code, and labels inside a function. A symbol without a size reaches to the
/// next one, or to the end of its section.
fn with_extents(sorted: impl Iterator<Item = Symbol>, layout: &Layout) -> Vec<Symbol> {
    let mut symbols: Vec<Symbol> = Vec::new();
    let mut sized_until = 0;
    for mut symbol in sorted {
        let start = symbol.addresses.start;
        let Some(code) = layout.code_at(start).filter(|_| start >= sized_until) else {
            continue;
        };
        if symbol.addresses.is_empty() {
            symbol.addresses.end = code.addresses.end;
        } else {
            sized_until = symbol.addresses.end;
        }
        if let Some(last) = symbols.last_mut() {
            last.addresses.end = last.addresses.end.min(start);
        }
        symbols.push(symbol);
    }
    symbols
}

fn keep_units_of_namesakes(symbols: &mut [Symbol]) {
    let mut uses = HashMap::<String, u32>::default();
    for symbol in symbols.iter() {
        *uses.entry(symbol.name.clone()).or_default() += 1;
    }
    for symbol in symbols {
        symbol.unit.take_if(|_| uses[&symbol.name] == 1);
    }
}
