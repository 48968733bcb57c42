//! The binaries, functions, addresses and stacks that samples refer to, each stored once.

use std::{ops::Index, rc::Rc};

use barepmc_wire::{Label, WalkEnd};

use super::Branch;
use crate::elf::{Elf, LinkAddress, Origin, Symbol};

/// Declares the index type of one of the catalog's tables.
macro_rules! id {
    ($id:ident, $table:ident, $item:ty) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $id(pub u32);

        impl Index<$id> for Catalog {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.0 as usize]
            }
        }
    };
}

id!(BinaryId, binaries, Binary);
id!(FunctionId, functions, Function);
id!(SiteId, sites, Site);
id!(StackId, stacks, Stack);
id!(VariableId, variables, TouchedVariable);
id!(BlockNameId, block_names, Rc<str>);
id!(BranchesId, branch_lists, Rc<[Branch]>);

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub binaries: Vec<Binary>,
    pub functions: Vec<Function>,
    pub sites: Vec<Site>,
    pub stacks: Vec<Stack>,
    /// The last branches of samples, each list from the newest.
    pub branch_lists: Vec<Rc<[Branch]>>,
    pub variables: Vec<TouchedVariable>,
    pub block_names: Vec<Rc<str>>,
}

impl Catalog {
    /// The name of a binary, or of the lack of one.
    pub fn binary_name(&self, binary: Option<BinaryId>) -> &str {
        binary.map_or("[unclaimed]", |binary| &self[binary].name)
    }

    pub fn elf(&self, binary: Option<BinaryId>) -> Option<&Elf> {
        self[binary?].elf.as_deref()
    }

    /// The entry of the symbol table that covers a site.
    pub fn symbol(&self, site: &Site) -> Option<&Symbol> {
        self.elf(site.binary)?.symbols.at(site.instruction())
    }

    /// The sampled instruction of a stack: its cause if that is known, else the interrupted one.
    pub fn leaf(&self, stack: StackId) -> &Site {
        let sites = &self[stack].sites;
        &self[sites[sites.len() - 1]]
    }
}

/// A program, however many times and wherever it is loaded.
#[derive(Clone)]
pub(crate) struct Binary {
    pub name: String,
    pub is_kernel: bool,
    pub elf: Option<Rc<Elf>>,
    pub lacks_frame_pointers: bool,
    /// Why its names are missing or doubtful.
    pub problems: Vec<String>,
    /// Whether anything shows that the file is the one that ran.
    pub is_verified: bool,
    /// Whether that holds for all its code, and not only for the excerpts.
    pub is_wholly_verified: bool,
    /// Whether anything shows that it is not.
    pub is_contradicted: bool,
}

/// A function, with all its inlined copies. An address without a name is a function of its own.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    /// Distinct within its binary.
    pub name: Rc<str>,
    /// The same without what sets it apart from its namesakes.
    pub plain_name: Rc<str>,
    pub origin: Origin,
    /// The other names of its code.
    pub aliases: Vec<String>,
    pub binary: Option<BinaryId>,
    pub owner: Owner,
    /// Whether call chains leave it out.
    pub is_hidden: bool,
}

/// A variable that samples touched, with all the pieces that a compiler made of it.
#[derive(Clone)]
pub(crate) struct TouchedVariable {
    /// Distinct within its binary.
    pub name: String,
    /// The first task that was seen to have it.
    pub first_task: u32,
    /// Whether other tasks have copies of their own.
    pub has_copies: bool,
}

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    /// The drain, which is also charged with the kernel's own line driver.
    Drain,
    /// Any other part of the driver.
    Driver,
    Library,
    User,
}

/// One function at a site, and the line that it had reached.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub function: FunctionId,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SiteKind {
    /// The instruction that was about to run.
    Interrupted,
    /// The instruction that caused the event, or that a branch left or reached. It has no skid.
    Cause,
    /// The instruction that ran next after the one that caused the event.
    AfterCause,
    /// The instruction after a call.
    Return,
    /// As `Return`, after one of several calls that may have been made, so its line is not known.
    SomeReturn,
    /// Stands for a frame that existed, but whose address is not known.
    Missing,
    /// Stands for the callers beyond where a walk was cut.
    Truncated,
    /// Stands for a halt, or for code that has no file, in a sample from outside.
    Label(Label),
}

impl SiteKind {
    pub fn is_return(self) -> bool {
        matches!(self, Self::Return | Self::SomeReturn)
    }

    /// The name of a site that has no address.
    pub fn marker(self) -> Option<&'static str> {
        match self {
            Self::Interrupted | Self::Cause | Self::AfterCause => None,
            Self::Return | Self::SomeReturn => None,
            Self::Missing => Some("[missing frame]"),
            Self::Truncated => Some("[truncated]"),
            Self::Label(label) => Some(label.name()),
        }
    }
}

/// Where a site lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub binary: Option<BinaryId>,
    /// What was added to the binary's link-time addresses. 0 without an ELF file.
    pub load_offset: u64,
}

impl Place {
    pub const NOWHERE: Self = Self {
        binary: None,
        load_offset: 0,
    };

    pub fn link_address(self, run_time: u64) -> LinkAddress {
        LinkAddress(run_time.wrapping_sub(self.load_offset))
    }
}

/// Which inlined functions are frames of their own. The rest are a part of their callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inlining {
    /// None.
    None,
    /// All but short or branchless ones, whose samples come from the code before them. Source lines
    /// are finer still, so [`Detail::Line`](crate::Detail::Line) shows all.
    #[default]
    Substantial,
    /// All that the debug information gives.
    All,
}

/// One address in a stack.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub binary: Option<BinaryId>,
    pub address: LinkAddress,
    pub load_offset: u64,
    pub kind: SiteKind,
    /// The function that holds the address, then those inlined into it. Never empty.
    pub frames: Vec<Frame>,
    /// How many of the last frames are too slight to be charged with a sample.
    pub frames_within_skid: usize,
}

impl Site {
    /// An address within the instruction concerned: for a return address, the call before it.
    pub fn instruction(&self) -> LinkAddress {
        let back = u64::from(self.kind.is_return());
        LinkAddress(self.address.0.wrapping_sub(back))
    }

    /// Its address as it ran.
    pub fn run_time_address(&self) -> u64 {
        self.address.0.wrapping_add(self.load_offset)
    }

    /// The frames that `inlining` shows. Never empty.
    pub fn shown_frames(&self, inlining: Inlining) -> &[Frame] {
        let count = match inlining {
            Inlining::None => 1,
            Inlining::Substantial => self
                .frames
                .len()
                .saturating_sub(self.frames_within_skid)
                .max(1),
            Inlining::All => self.frames.len(),
        };
        &self.frames[..count]
    }

    pub fn innermost(&self) -> &Frame {
        &self.frames[self.frames.len() - 1]
    }
}

/// What is wrong with a call chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Flaws {
    /// Return addresses that were dropped because they cannot be believed.
    pub dubious_frames: u32,
    /// Whether a function without a frame hid its caller.
    pub missing_caller: bool,
    /// Whether the chain stops short of its outermost caller.
    pub truncated: bool,
    /// Whether the NMI came so long after the cause that the callers between them are unknown.
    pub outran_cause: bool,
    /// Whether the callers are only those among the last branches.
    pub from_branches: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stack {
    /// From the outermost caller to the interrupted instruction. Never empty.
    pub sites: Vec<SiteId>,
    pub flaws: Flaws,
    pub end: WalkEnd,
}
