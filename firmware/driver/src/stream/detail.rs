//! Makes a sample of an entry that has detail. Only a kernel that calls
//! [`Setup::detail`](crate::Setup::detail) links this.

use barepmc_wire::Sample;

use super::stacks::Stacks;
use crate::{
    blocks::SharedTable,
    buffer::{detail::Nodes, entry},
    percpu::Cpu,
    support::Word,
};

/// Makes a sample of an entry's tag and words. It gives `None` until the table of stacks has room.
type Read = fn(&DetailReader, &mut Stacks, &Cpu, u16, &[Word]) -> Option<Sample>;

pub(crate) struct DetailReader {
    pub(super) read: Read,
    /// The blocks of the kernel's heap, if it announces them.
    pub(crate) blocks: spin::Once<&'static SharedTable>,
}

impl DetailReader {
    pub(super) const fn new(read: Read) -> Self {
        let blocks = spin::Once::new();
        Self { read, blocks }
    }

    /// The detail goes on from the chain, as further nodes below the interrupted instruction.
    pub(crate) const fn plain() -> Self {
        Self::new(|_, stacks, cpu, tag, words| {
            let (mut sample, nodes) = Self::read_chain(stacks, cpu, tag, words)?;
            sample.stack = stacks.extend(sample.stack, nodes.iter());
            Some(sample)
        })
    }

    /// The sample with its call chain, and the detail that is to follow.
    pub(super) fn read_chain<'a>(
        stacks: &mut Stacks,
        cpu: &Cpu,
        tag: u16,
        words: &'a [Word],
    ) -> Option<(Sample, Nodes<'a>)> {
        let (tag, words, nodes) = Nodes::split(tag, words).filter(|_| stacks.has_room())?;
        let (mut sample, walks) = entry::read_sample(cpu.index, tag, words)?;
        sample.stack = stacks.intern(walks, sample.ring() != 0);
        Some((sample, nodes))
    }
}
