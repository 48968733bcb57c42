//! Makes a sample of an entry that has detail. Only a kernel that calls
//! [`Setup::detail`](crate::Setup::detail) links this.

use barepmc_wire::Sample;

use super::stacks::Stacks;
use crate::{
    buffer::{detail::Nodes, entry},
    percpu::Cpu,
    support::Word,
};

/// Makes a sample of an entry's tag and words. It gives `None` until the table of stacks has room.
pub(crate) type ReadDetail = fn(&mut Stacks, &Cpu, u16, &[Word]) -> Option<Sample>;

/// The detail goes on from the chain, as further nodes below the interrupted instruction.
pub(crate) const READ_DETAIL: ReadDetail = |stacks, cpu, tag, words| {
    let (tag, words, nodes) = Nodes::split(tag, words).filter(|_| stacks.has_room())?;
    let (mut sample, walks) = entry::read_sample(cpu.index, tag, words)?;
    let chain = stacks.intern(walks, sample.ring() != 0);
    sample.stack = stacks.extend(chain, nodes.iter());
    Some(sample)
};
