//! Finds the callers of running code from its registers and its stack, with no frame pointers.
//!
//! Each step takes a rule from the unwind tables, from the machine code, or last from the frame
//! pointer. A step counts only if it leads to a call in known code or to a well-formed interrupt
//! frame. Otherwise the chain is cut there.

mod dwarf;
mod pdata;
mod rule;
mod trace;

use std::{cell::OnceCell, ops::Range, rc::Rc};

use barepmc_wire::WalkEnd;
use foldhash::HashMap;

use crate::elf::{Elf, FrameState, LinkAddress};
use rule::{Exit, Rule};
use trace::Tracer;

/// The bits of EFLAGS that never change, and their values.
const FIXED_FLAGS: (u64, u64) = (!0x3F_7FD5, 0x2);
const VM86_FLAG: u64 = 1 << 17;

/// The width of the code that a CPU runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Mode {
    Bits16,
    Bits32,
    Bits64,
}

impl Mode {
    fn bits(self) -> u32 {
        8 * self.word() as u32
    }

    fn word(self) -> i64 {
        match self {
            Self::Bits16 => 2,
            Self::Bits32 => 4,
            Self::Bits64 => 8,
        }
    }

    fn wrap(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits())
    }

    /// The registers that a call preserves under the System V ABI.
    fn preserved(self) -> &'static [usize] {
        match self {
            Self::Bits64 => &[5, 3, 12, 13, 14, 15],
            _ => &[5, 3, 6, 7],
        }
    }
}

/// A CPU's registers, as far as they are known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    /// The address of the next instruction. In real mode it includes the segment's base.
    pub ip: u64,
    /// In the order of their numbers in instructions: AX, CX, DX, BX, SP, BP, SI, DI, R8 to R15.
    pub general: [Option<u64>; Self::COUNT],
}

impl Registers {
    /// How many general registers there are.
    pub const COUNT: usize = 16;
    const AX: usize = 0;
    const CX: usize = 1;
    const DX: usize = 2;
    /// The place of the stack pointer in [`Registers::general`].
    pub const SP: usize = 4;
    /// That of the frame pointer.
    pub const BP: usize = 5;
}

/// Virtual memory, as one CPU saw it at one moment.
pub trait Memory {
    /// Fills `bytes` from `address` on, and says whether all of them could be read.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool;
}

/// Pieces that were copied, each with its address.
impl<const N: usize> Memory for [(u64, &[u8]); N] {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool {
        let found = self.iter().find_map(|&(start, piece)| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            piece.get(offset..)?.get(..bytes.len())
        });
        found.map(|found| bytes.copy_from_slice(found)).is_some()
    }
}

/// A file, and what was added to its addresses when it was loaded.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub elf: Rc<Elf>,
    pub load_offset: u64,
    pub is_kernel: bool,
}

impl PartialEq for Loaded {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.elf, &other.elf) && self.load_offset == other.load_offset
    }
}

impl Loaded {
    /// Its run-time addresses.
    pub fn extent(&self) -> Range<u64> {
        let Range { start, end } = self.elf.extent();
        start.wrapping_add(self.load_offset)..end.wrapping_add(self.load_offset)
    }

    pub fn link_address(&self, address: u64) -> LinkAddress {
        LinkAddress(address.wrapping_sub(self.load_offset))
    }
}

/// One step of a chain.
#[derive(Clone)]
pub(crate) struct Frame {
    pub address: u64,
    /// Whether `address` follows a call. If not, it is an instruction that was about to run.
    pub is_return: bool,
    pub is_user: bool,
    /// Where its part of the stack begins, if that is known.
    pub stack_pointer: Option<u64>,
    /// `None` if no file holds the code.
    pub file: Option<Loaded>,
}

impl Frame {
    /// An address within the instruction concerned.
    pub fn instruction(&self) -> u64 {
        self.address.wrapping_sub(self.is_return.into())
    }
}

/// Finds the file that holds a frame's code.
pub(crate) type Locate<'a> = dyn FnMut(&Frame, &mut dyn Memory) -> Option<Loaded> + 'a;

/// What is known of a frame that stands at one address.
struct Site {
    /// Keeps the file's address, which names it in a [`Key`], from being used again.
    _elf: Rc<Elf>,
    /// False for a return address that no call can have left.
    is_possible: bool,
    /// The most trusted first.
    rules: Vec<Rule>,
    /// Whether its code has a way to a return.
    can_leave: bool,
    is_outermost: OnceCell<bool>,
}

type Key = (*const Elf, LinkAddress, bool, Mode);

/// Unwinds stacks, and remembers the rules of each address.
#[derive(Default)]
pub(crate) struct Unwinder {
    sites: HashMap<Key, Rc<Site>>,
}

/// Where a walk has got to.
struct Cursor {
    frame: Frame,
    registers: Registers,
    mode: Mode,
}

enum Step {
    Caller(Box<Cursor>),
    End(WalkEnd),
}

impl Unwinder {
    /// The frames from the interrupted instruction outwards, with at most `depth` callers, and why
    /// there are no more.
    pub fn chain(
        &mut self,
        (registers, mode, is_user): (Registers, Mode, bool),
        depth: usize,
        locate: &mut Locate,
        memory: &mut dyn Memory,
    ) -> (Vec<Frame>, WalkEnd) {
        let mut at = Cursor::new(registers, mode, false, is_user, locate, memory);
        let mut frames = vec![at.frame.clone()];
        if depth == 0 {
            return (frames, WalkEnd::NotWalked);
        }
        loop {
            match self.step(&at, locate, memory) {
                Step::End(end) => return (frames, end),
                Step::Caller(_) if frames.len() > depth => return (frames, WalkEnd::TooDeep),
                Step::Caller(caller) => at = *caller,
            }
            frames.push(at.frame.clone());
        }
    }

    fn step(&mut self, at: &Cursor, locate: &mut Locate, memory: &mut dyn Memory) -> Step {
        let (Some(file), Some(site)) = (&at.frame.file, self.site(at)) else {
            // Unknown code has no rules. It is shown by a label, which says that already.
            return Step::End(WalkEnd::Complete);
        };
        let mut end = WalkEnd::LeftStack;
        for rule in &site.rules {
            if rule.exit == Exit::Never {
                return Step::End(WalkEnd::Complete);
            }
            let Some(registers) = rule.apply(&at.registers, at.mode, memory) else {
                continue;
            };
            if registers.ip == 0 {
                return Step::End(WalkEnd::Complete);
            }
            end = WalkEnd::BadFrame;
            let Some(caller) = at.leave(rule.exit, registers, locate, memory) else {
                continue;
            };
            match self.site(&caller) {
                Some(site) if site.is_possible => return Step::Caller(Box::new(caller)),
                None if !caller.frame.is_return => return Step::Caller(Box::new(caller)),
                Some(_) if caller.is_made_by_hand() => return Step::End(WalkEnd::Complete),
                _ => {}
            }
        }
        // Code that can be left has a caller, unless that is whatever started the program.
        let is_outermost = site.is_outermost.get_or_init(|| {
            let address = file.link_address(at.frame.instruction());
            file.elf.is_outermost(address) && (!site.can_leave || is_entry(&file.elf, address))
        });
        // A caller that keeps a frame pointer has cleared it, which is the ABI's end of a stack.
        let has_cleared_frame = at.frame.is_return
            && at.registers.general[Registers::BP] == Some(0)
            && (site.rules.first()).is_some_and(|rule| rule.ip.base == Registers::BP);
        Step::End(if *is_outermost || has_cleared_frame {
            WalkEnd::Complete
        } else {
            end
        })
    }

    fn site(&mut self, at: &Cursor) -> Option<Rc<Site>> {
        let (file, in_call) = (at.frame.file.as_ref()?, at.frame.is_return);
        let address = file.link_address(at.frame.address);
        let key = (Rc::as_ptr(&file.elf), address, in_call, at.mode);
        let site = self.sites.entry(key).or_insert_with(|| {
            let tracer = Tracer {
                elf: &file.elf,
                mode: at.mode,
            };
            let place = if in_call {
                tracer.end_of_call(address.0)
            } else {
                Some(address.0)
            };
            let traced = place.filter(|_| at.mode != Mode::Bits16);
            let (rules, can_leave) = traced.map_or_else(Default::default, |it| {
                rules(tracer, LinkAddress(it), in_call)
            });
            Rc::new(Site {
                _elf: file.elf.clone(),
                is_possible: place.is_some(),
                rules,
                can_leave,
                is_outermost: OnceCell::new(),
            })
        });
        Some(site.clone())
    }
}

/// Whether the instruction before `address` is HLT or MWAIT.
pub(crate) fn follows_halt(file: &Loaded, address: u64, mode: Mode) -> bool {
    let elf = &*file.elf;
    Tracer { elf, mode }.follows_halt(file.link_address(address).0)
}

fn is_entry(elf: &Elf, address: LinkAddress) -> bool {
    let entry = object::File::parse(&*elf.file.bytes).map(|file| object::Object::entry(&file));
    (elf.symbols.at(address).zip(entry.ok()))
        .is_some_and(|(it, entry)| it.addresses.contains(&entry))
}

/// The rules of a frame, and whether its code has a way out.
fn rules(tracer: Tracer, address: LinkAddress, in_call: bool) -> (Vec<Rule>, bool) {
    let Tracer { elf, mode } = tracer;
    let instruction = LinkAddress(address.0.wrapping_sub(in_call.into()));
    let way_out = match !in_call && tracer.is_trampoline(address.0) {
        true => Some(Rule::returning_through(
            rule::Value::of(Registers::SP),
            mode,
        )),
        false => tracer.to_exit(address.0, in_call),
    };
    let (can_leave, table) = (way_out.is_some(), dwarf::rule(elf, instruction, mode));
    let table = table.or_else(|| pdata::rule(elf, instruction, in_call, mode));
    // Code that starts or switches to a task leaves by the same instructions as a handler does, but
    // not through a frame that lies ready on this stack.
    let way_out = way_out.filter(|rule| match rule.exit {
        Exit::Interrupt { selector, .. } => rule.ip.neighbour(mode.word()) == Some(selector),
        Exit::System => table.is_none(),
        _ => true,
    });
    // Tables describe an interrupt handler as if it had been called.
    let is_own = |rule: &&Rule| [Registers::SP, Registers::BP].contains(&rule.ip.base);
    if let Some(rule) = way_out
        .iter()
        .filter(is_own)
        .find(|it| it.exit != Exit::Return)
    {
        return (vec![rule.clone()], true);
    }
    let state = match in_call {
        true => elf.frame_state_in_call(instruction),
        false => elf.frame_state(instruction),
    };
    let has_frame = state == FrameState::Unknown && elf.symbols.at(instruction).is_some();
    let known = table.or_else(|| tracer.since_entry(address.0, in_call));
    // Inline assembly may switch stacks behind the tables' back, and only the way out shows that.
    let mut rules: Vec<_> = known.into_iter().chain(way_out).collect();
    if rules.is_empty() && has_frame {
        rules.push(Rule::of_frame_pointer(mode));
    }
    (rules, can_leave)
}

impl Cursor {
    fn new(
        registers: Registers,
        mut mode: Mode,
        is_return: bool,
        is_user: bool,
        locate: &mut Locate,
        memory: &mut dyn Memory,
    ) -> Self {
        let mut frame = Frame {
            address: registers.ip,
            is_return,
            is_user,
            stack_pointer: registers.general[Registers::SP],
            file: None,
        };
        frame.file = locate(&frame, memory);
        // Neither an interrupt frame nor a debugger's stub tells of compatibility mode.
        let is_narrow = frame
            .file
            .as_ref()
            .is_some_and(|it| it.elf.word == 4 && !it.is_kernel);
        if mode == Mode::Bits64 && is_user && is_narrow {
            mode = Mode::Bits32;
        }
        Self {
            frame,
            registers,
            mode,
        }
    }

    /// The frame that `exit` leads to with these registers, unless they make no sense.
    fn leave(
        &self,
        exit: Exit,
        mut registers: Registers,
        locate: &mut Locate,
        memory: &mut dyn Memory,
    ) -> Option<Self> {
        let (mut mode, mut is_user) = (self.mode, self.frame.is_user || exit == Exit::System);
        if let Exit::Interrupt {
            selector,
            flags,
            stack,
        } = exit
        {
            let mut get = |value: rule::Value| value.get(&self.registers, self.mode, memory);
            let (selector, flags) = (get(selector)? as u16, get(flags)?);
            let is_vm86 = flags & VM86_FLAG != 0;
            (flags & FIXED_FLAGS.0 == FIXED_FLAGS.1 && (is_vm86 || selector > 3)).then_some(())?;
            is_user = is_vm86 || selector & 3 != 0;
            if is_user || mode == Mode::Bits64 {
                registers.general[Registers::SP] = get(stack);
            }
            if is_vm86 {
                (mode, registers.ip) = (
                    Mode::Bits16,
                    16 * u64::from(selector) + (registers.ip & 0xFFFF),
                );
            }
        }
        let stack = |it: &Registers| (it.ip, it.general[Registers::SP]);
        (stack(&registers) != stack(&self.registers)).then(|| {
            Self::new(
                registers,
                mode,
                exit == Exit::Return,
                is_user,
                locate,
                memory,
            )
        })
    }

    /// Whether this return address was pushed by hand, as the end of a new stack: it is a function
    /// to go on with, or follows the far return by which boot code enters a kernel.
    fn is_made_by_hand(&self) -> bool {
        const FAR_RETURN: [u8; 2] = [0x48, 0xCB];
        self.frame.file.as_ref().is_some_and(|file| {
            let address = file.link_address(self.frame.address);
            (file.elf.symbols.at(address)).is_some_and(|it| it.addresses.start == address.0)
                || file.elf.code(address.0.saturating_sub(2)..address.0) == FAR_RETURN
        })
    }
}
