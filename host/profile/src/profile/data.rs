//! The data that samples touched, and what holds it: a stack, a heap block, a variable or else a page.

use barepmc_wire::{Access, DataSource};

use super::{
    BinaryId, Place, Symbolizer,
    catalog::{BlockNameId, VariableId},
};
use crate::{
    elf::LinkAddress,
    recording::{Recording, Sample, SampledAccess, SampledBlock},
};

const PAGE: u64 = 4096;

/// The task of a kernel's address, which every task shares.
pub(crate) const SHARED: u32 = 0;

/// What holds a sampled address. Each `task` is the serial of the one whose address it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Holder {
    Variable {
        task: u32,
        binary: BinaryId,
        variable: VariableId,
    },
    /// All the heap blocks that have one name.
    Heap {
        name: BlockNameId,
    },
    TaskStack {
        task: u32,
        is_user: bool,
    },
    /// The stack of a CPU that ran no task.
    CpuStack(u16),
    Page {
        task: u32,
        start: u64,
    },
    /// The sample has no address.
    Unknown,
}

impl Holder {
    /// The task whose data it is, or [`SHARED`].
    pub fn task(self) -> u32 {
        match self {
            Self::Variable { task, .. }
            | Self::TaskStack { task, .. }
            | Self::Page { task, .. } => task,
            _ => SHARED,
        }
    }
}

/// A sampled load or store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Touch {
    pub access: Access,
    /// At run time. 0 in [`Holder::Unknown`].
    pub address: u64,
    pub holder: Holder,
    /// What tells the places in one holder apart. For a variable it is the address in its file.
    pub offset: u64,
    /// As in [`SampledBlock::Unknown`], if the kernel may have lost the name of its block.
    pub blocks_left_out: Option<u32>,
}

impl Touch {
    /// That of a sample that tells of no access.
    pub const UNKNOWN: Self = Self {
        access: Access {
            source: DataSource::Unknown,
            is_load: false,
            is_store: false,
            is_locked: false,
            missed_tlb: false,
            is_on_stack: false,
            latency: 0,
        },
        address: 0,
        holder: Holder::Unknown,
        offset: 0,
        blocks_left_out: None,
    };

    /// The task in whose address space it lies, or [`SHARED`].
    pub fn space(&self) -> u32 {
        match self.holder {
            Holder::TaskStack { is_user: false, .. } => SHARED,
            holder => holder.task(),
        }
    }

    /// The file of its variable, where that was loaded, and the address in the file.
    pub fn in_file(&self) -> Option<(Place, LinkAddress)> {
        let Holder::Variable { binary, .. } = self.holder else {
            return None;
        };
        let place = Place {
            binary: Some(binary),
            load_offset: self.address.wrapping_sub(self.offset),
        };
        Some((place, LinkAddress(self.offset)))
    }
}

impl Symbolizer {
    /// Finds what holds the data of `sample`, whose instruction lies at `code`.
    pub(super) fn touch(
        &mut self,
        recording: &Recording,
        sample: &Sample,
        sampled: SampledAccess,
        code: u64,
    ) -> Touch {
        let (access, task, is_user) = (sampled.access, sample.task, sample.ring != 0);
        let Some(address) = sampled.address else {
            return Touch {
                access,
                ..Touch::UNKNOWN
            };
        };
        // A kernel's stack is often a variable too, whose name says less than its task's.
        let (holder, offset) = if access.is_on_stack && task == SHARED {
            (Holder::CpuStack(sample.cpu), 0)
        } else if access.is_on_stack {
            (Holder::TaskStack { task, is_user }, 0)
        } else if let Some(SampledBlock::Named { name, offset }) = &sampled.block {
            // A heap may lie in a variable too. Its blocks are the same memory in every task.
            let name = self.tables.block_name(name);
            (Holder::Heap { name }, *offset)
        } else if let Some(found) = self.variable(recording, sample, address, code) {
            found
        } else {
            let is_private = self.is_private(recording, sample, address);
            let task = if is_private { task } else { SHARED };
            let (start, offset) = (address / PAGE * PAGE, address % PAGE);
            (Holder::Page { task, start }, offset)
        };
        Touch {
            access,
            address,
            holder,
            offset,
            blocks_left_out: match sampled.block {
                Some(SampledBlock::Unknown { left_out }) if !access.is_on_stack => Some(left_out),
                _ => None,
            },
        }
    }

    /// The variable at `address`, and that address in its file.
    fn variable(
        &mut self,
        recording: &Recording,
        sample: &Sample,
        address: u64,
        code: u64,
    ) -> Option<(Holder, u64)> {
        let in_image = |image: usize| {
            let is_shared = recording.images()[image].task == SHARED && sample.ring == 0;
            let task = if is_shared { SHARED } else { sample.task };
            (self.images[image], task)
        };
        let places = match recording.image_at(sample, address) {
            Some(image) => [Some(in_image(image)), None],
            // A kernel may have reported only the code of a program.
            None => [
                recording.image_at(sample, code).map(in_image),
                Some((self.kernel, SHARED)),
            ],
        };
        let (binary, task, at, variable) =
            places.into_iter().flatten().find_map(|(place, task)| {
                let at = place.link_address(address);
                let variable = self.tables.catalog.elf(place.binary)?.variable_at(at)?;
                Some((place.binary?, task, at, variable))
            })?;
        let holder = Holder::Variable {
            task,
            binary,
            variable: self.tables.variable(binary, &variable, task),
        };
        Some((holder, at.0))
    }

    /// Whether `address` means other memory in other tasks. It does for a program. It does for a
    /// kernel in the upper half too, when that reaches down into the program of its task.
    fn is_private(&self, recording: &Recording, sample: &Sample, address: u64) -> bool {
        let is_in_program = |image: usize| recording.images()[image].task != SHARED;
        let is_below_kernel = || {
            let elf = self.tables.catalog.elf(self.kernel.binary)?;
            let end = elf.extent().end.wrapping_add(self.kernel.load_offset);
            let upper_half = 1 << (8 * u32::from(elf.word) - 1);
            Some(address < upper_half && upper_half < end)
        };
        sample.ring != 0
            || (recording.image_at(sample, address)).is_some_and(is_in_program)
            || recording.runs_a_program(sample) && is_below_kernel() == Some(true)
    }
}
