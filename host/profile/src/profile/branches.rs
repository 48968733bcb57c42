//! A sample's last branches: their kinds, which of them are the NMI's, and the callers that they show.

use barepmc_wire::Prediction;
use iced_x86::{FlowControl, Mnemonic};

use super::{SiteId, SiteKind, callers::Space, catalog::Owner, cause::Step};
use crate::{elf::demangle, recording::TakenBranch};

/// What made a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum BranchKind {
    Conditional,
    Jump,
    IndirectJump,
    Call,
    IndirectCall,
    Return,
    /// An interrupt, an exception or a system call.
    Trap,
    /// The return from one of those.
    TrapReturn,
    /// Its code is not at hand.
    Unknown,
}

impl BranchKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Conditional => "conditional",
            Self::Jump => "jump",
            Self::IndirectJump => "indirect_jump",
            Self::Call => "call",
            Self::IndirectCall => "indirect_call",
            Self::Return => "return",
            Self::Trap => "trap",
            Self::TrapReturn => "trap_return",
            Self::Unknown => "unknown",
        }
    }
}

/// A branch that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Branch {
    pub from: SiteId,
    pub to: SiteId,
    pub kind: BranchKind,
    pub prediction: Prediction,
}

/// A branch whose ends have no names yet.
pub(super) type Unnamed = (TakenBranch, BranchKind);

/// Whether a function is the driver's, or by its name the kernel's way into the driver's handler.
fn may_handle_nmis(name: &str) -> bool {
    let mut words = name.split(|it: char| !it.is_ascii_alphabetic());
    Owner::of(name) == Owner::Driver || words.any(|word| word.eq_ignore_ascii_case("nmi"))
}

impl Space<'_> {
    /// The last branches of the code that was `interrupted`, from the newest. A processor that does
    /// not freeze them also logs the way into the NMI, and any logs the way out of the one before.
    pub fn own_branches(&self, interrupted: u64, logged: Vec<TakenBranch>) -> Vec<Unnamed> {
        let logged = logged.into_iter().filter(|it| it.from != 0 && it.to != 0);
        let mut branches = Vec::from_iter(logged.map(|it| (it, self.kind_of(&it))));
        let is_entry = |it: &Unnamed| it.0.from == interrupted && it.1 == BranchKind::Trap;
        let is_in_handler = |address| {
            let function = self.function_at(address);
            function.is_some_and(|it| may_handle_nmis(&demangle(&it.symbol.name)))
        };
        if let Some(entry) = branches.iter().position(is_entry) {
            branches.drain(..=entry);
        } else if branches.first().is_some_and(|it| is_in_handler(it.0.to))
            && !is_in_handler(interrupted)
        {
            // The handler's own branches have pushed out even its entry.
            branches.clear();
        }
        let is_exit = |&at: &usize| {
            let mut handler = branches[at..]
                .iter()
                .take_while(|it| it.1 != BranchKind::Trap);
            branches[at].1 == BranchKind::TrapReturn
                && self.is_iret(branches[at].0.from)
                && handler.any(|it| is_in_handler(it.0.from) || self.has_driver_inlined(it.0.from))
        };
        if let Some(exit) = (0..branches.len()).find(is_exit) {
            branches.truncate(exit);
        }
        branches
    }

    fn has_driver_inlined(&self, address: u64) -> bool {
        self.function_at(address).is_some_and(|function| {
            let frames = function.elf.frames(function.place.link_address(address));
            let mut names = frames.into_iter().filter_map(|it| it.name);
            names.any(|name| Owner::of(&name) == Owner::Driver)
        })
    }

    fn is_iret(&self, address: u64) -> bool {
        let mnemonic = self.instruction_at(address).map(|it| it.mnemonic());
        matches!(mnemonic, Some(Mnemonic::Iretd | Mnemonic::Iretq))
    }

    /// An interrupt is logged as a branch from the instruction that was about to run, which may be
    /// a branch to somewhere else.
    fn kind_of(&self, branch: &TakenBranch) -> BranchKind {
        let enters_stub = || {
            self.function_at(branch.to).is_some_and(|function| {
                let target = function.place.link_address(branch.to);
                target.0 == function.symbol.addresses.start && function.elf.is_outermost(target)
            })
        };
        let Some(instruction) = self.instruction_at(branch.from) else {
            return match enters_stub() {
                true => BranchKind::Trap,
                false => BranchKind::Unknown,
            };
        };
        let place = (self.place)(branch.from);
        // A loader fills in the targets of a module's calls.
        let is_relocated = || {
            let last_byte = instruction.next_ip().wrapping_sub(1);
            (self.catalog.elf(place.binary)).is_some_and(|elf| elf.fixed_byte(last_byte).is_none())
        };
        let is_direct = instruction.near_branch_target() != 0;
        let is_its_target = instruction.near_branch_target() == place.link_address(branch.to).0;
        let kind = match instruction.flow_control() {
            FlowControl::ConditionalBranch => BranchKind::Conditional,
            FlowControl::UnconditionalBranch => BranchKind::Jump,
            FlowControl::IndirectBranch => BranchKind::IndirectJump,
            FlowControl::Call if instruction.is_call_near() => BranchKind::Call,
            FlowControl::IndirectCall => BranchKind::IndirectCall,
            FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => BranchKind::Return,
            FlowControl::Return => BranchKind::TrapReturn,
            _ => BranchKind::Trap,
        };
        match is_direct && is_its_target || !enters_stub() && (!is_direct || is_relocated()) {
            true => kind,
            false => BranchKind::Trap,
        }
    }

    /// The newest branch's target, and the calls among `branches` that have not returned.
    pub fn chain_of_branches(&self, branches: &[Unnamed]) -> Vec<Step> {
        let newest = branches.first().map(|it| (SiteKind::Interrupted, it.0.to));
        let (mut frames, mut returns) = (Vec::from_iter(newest), 0usize);
        let mut later_source = None;
        for (branch, kind) in branches {
            // Code runs straight on from one target to the next source, unless the log has a gap.
            if later_source.is_some_and(|source| !self.runs_straight(branch.to, source)) {
                break;
            }
            later_source = Some(branch.from);
            match kind {
                BranchKind::Return => returns += 1,
                BranchKind::Call | BranchKind::IndirectCall if returns != 0 => returns -= 1,
                BranchKind::Call | BranchKind::IndirectCall => {
                    let length = self.instruction_at(branch.from).map_or(0, |it| it.len());
                    frames.push((SiteKind::Return, branch.from.wrapping_add(length as u64)));
                }
                BranchKind::Trap | BranchKind::TrapReturn | BranchKind::Unknown => break,
                _ => {}
            }
        }
        frames
    }

    fn runs_straight(&self, start: u64, end: u64) -> bool {
        let functions = self.function_at(start).zip(self.function_at(end));
        start <= end && functions.is_some_and(|(a, b)| a.shares_frame_with(&b))
    }
}
