//! Fills the catalog, so that each function, site and stack is in it once.

use std::rc::Rc;

use foldhash::HashMap;

use super::{
    Binary, BinaryId, Branch, BranchesId, Catalog, Frame, Function, FunctionId, Place, Site,
    SiteId, SiteKind, Stack, StackId,
    catalog::{BlockNameId, Owner, TouchedVariable, VariableId},
    locate::Found,
};
use crate::{
    elf::{Elf, Origin, Symbol, Variable, demangle},
    text::printable,
};

/// The catalog, and the indices that keep its entries distinct.
#[derive(Default)]
pub(super) struct Tables {
    pub catalog: Rc<Catalog>,
    /// Whether each sample lies on the very instruction of its event.
    pub is_precise: bool,
    functions: HashMap<(Rc<str>, Option<BinaryId>), Namesakes>,
    sites: HashMap<(SiteKind, u64, Place), SiteId>,
    stacks: HashMap<Stack, StackId>,
    variables: HashMap<(BinaryId, String), VariableId>,
    /// The same by the address of each piece, which is quicker.
    pieces: HashMap<(BinaryId, u64), VariableId>,
    block_names: HashMap<Rc<str>, BlockNameId>,
    branch_lists: HashMap<Rc<[Branch]>, BranchesId>,
}

/// The functions of one binary that have one name.
#[derive(Default)]
struct Namesakes {
    /// Those in the catalog.
    seen: Vec<FunctionId>,
    /// Their origins, and those of the rest in the symbol table. With the latter a name is the same
    /// whichever were sampled.
    origins: Vec<Origin>,
    has_read_symbols: bool,
}

/// Adds `item` to `table`, and gives its index.
fn push<T>(table: &mut Vec<T>, item: T) -> u32 {
    table.push(item);
    table.len() as u32 - 1
}

impl Tables {
    pub fn block_name(&mut self, name: &str) -> BlockNameId {
        if let Some(&id) = self.block_names.get(name) {
            return id;
        }
        let names = &mut Rc::make_mut(&mut self.catalog).block_names;
        let id = BlockNameId(push(names, printable(name).into()));
        self.block_names.insert(name.into(), id);
        id
    }

    pub fn add_binary(&mut self, name: &str, is_kernel: bool, found: Found) -> BinaryId {
        let plain = printable(if name.is_empty() { "[unnamed]" } else { name });
        let (mut name, mut number) = (plain.to_string(), 1);
        while self.catalog.binaries.iter().any(|it| it.name == name) {
            number += 1;
            name = format!("{plain} #{number}");
        }
        let binary = Binary {
            name,
            is_kernel,
            lacks_frame_pointers: found
                .elf
                .as_ref()
                .is_some_and(|it| it.lacks_frame_pointers()),
            elf: found.elf,
            problems: found.problems,
            is_verified: found.is_verified,
            is_wholly_verified: found.is_wholly_verified,
            is_contradicted: found.is_contradicted,
        };
        BinaryId(push(&mut Rc::make_mut(&mut self.catalog).binaries, binary))
    }

    /// `symbol` is the function's own, unless it was inlined here.
    fn function(
        &mut self,
        name: &str,
        origin: Origin,
        binary: Option<BinaryId>,
        symbol: Option<(&Elf, &Symbol)>,
    ) -> FunctionId {
        let namesakes = self.functions.entry((name.into(), binary)).or_default();
        let functions = &mut Rc::make_mut(&mut self.catalog).functions;
        let known_origins = namesakes.origins.len();
        let mut seen = namesakes.seen.iter().copied();
        let id = seen.find(|it| functions[it.0 as usize].origin == origin);
        let id = id.unwrap_or_else(|| {
            let function = Function {
                name: name.into(),
                plain_name: name.into(),
                origin: origin.clone(),
                aliases: Vec::new(),
                binary,
                owner: Owner::of(name),
                is_hidden: false,
            };
            namesakes.origins.push(origin);
            *namesakes
                .seen
                .push_mut(FunctionId(push(functions, function)))
        });
        if let Some((elf, symbol)) = symbol {
            if !std::mem::replace(&mut namesakes.has_read_symbols, true) {
                namesakes.origins.extend(elf.namesakes(symbol, name));
            }
            let aliases = &mut functions[id.0 as usize].aliases;
            if aliases.is_empty() && !symbol.aliases.is_empty() {
                aliases.extend(symbol.names().map(|it| demangle(it)));
                aliases.retain(|alias| alias.split('.').next() != Some(name) && alias != name);
                aliases.sort_unstable();
                aliases.dedup();
            }
        }
        if namesakes.origins.len() != known_origins {
            for id in &namesakes.seen {
                let function = &mut functions[id.0 as usize];
                function.name = function.origin.qualify(name, &namesakes.origins).into();
            }
        }
        id
    }

    pub fn site(&mut self, key: (SiteKind, u64, Place)) -> SiteId {
        if let Some(&site) = self.sites.get(&key) {
            return site;
        }
        let (kind, address, place) = key;
        let mut site = Site {
            binary: place.binary,
            address: place.link_address(address),
            load_offset: place.load_offset,
            kind,
            frames: Vec::new(),
            frames_within_skid: 0,
        };
        let elf = place.binary.and_then(|it| self.catalog[it].elf.clone());
        let elf = elf.as_deref();
        // Only the interrupted instruction has skid.
        if let (Some(elf), SiteKind::Interrupted, false) = (elf, kind, self.is_precise) {
            site.frames_within_skid = elf.frames_within_skid(site.address);
        }
        let mut symbol = elf.and_then(|elf| Some((elf, elf.symbols.at(site.instruction())?)));
        let mut frames = elf.map_or_else(Vec::new, |elf| elf.frames(site.instruction()));
        frames.resize(frames.len().max(1), Default::default());
        for frame in frames {
            let name = frame.name.or_else(|| kind.marker().map(Into::into));
            let name = name.unwrap_or_else(|| format!("{:#x}", site.address.0));
            site.frames.push(Frame {
                function: self.function(&name, frame.origin, place.binary, symbol.take()),
                file: frame.file.map(|file| printable(&file).into()),
                line: frame.line.filter(|_| kind != SiteKind::SomeReturn),
            });
        }
        let site = SiteId(push(&mut Rc::make_mut(&mut self.catalog).sites, site));
        *self.sites.entry(key).or_insert(site)
    }

    /// `task` is the one whose copy of `variable` was touched.
    pub fn variable(&mut self, binary: BinaryId, variable: &Variable, task: u32) -> VariableId {
        let by_name = || {
            let known = self.variables.entry((binary, variable.name.clone()));
            *known.or_insert_with(|| {
                let new = TouchedVariable {
                    name: printable(&variable.name).into_owned(),
                    first_task: task,
                    has_copies: false,
                };
                VariableId(push(&mut Rc::make_mut(&mut self.catalog).variables, new))
            })
        };
        let piece = self.pieces.entry((binary, variable.addresses.start));
        let id = *piece.or_insert_with(by_name);
        if self.catalog[id].first_task != task && !self.catalog[id].has_copies {
            Rc::make_mut(&mut self.catalog).variables[id.0 as usize].has_copies = true;
        }
        id
    }

    pub fn branches(&mut self, list: Rc<[Branch]>) -> BranchesId {
        *self.branch_lists.entry(list).or_insert_with_key(|list| {
            let catalog = Rc::make_mut(&mut self.catalog);
            BranchesId(push(&mut catalog.branch_lists, list.clone()))
        })
    }

    pub fn stack(&mut self, stack: Stack) -> StackId {
        *self.stacks.entry(stack).or_insert_with_key(|stack| {
            let catalog = Rc::make_mut(&mut self.catalog);
            StackId(push(&mut catalog.stacks, stack.clone()))
        })
    }
}
