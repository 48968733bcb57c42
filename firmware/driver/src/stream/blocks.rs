//! Puts the name of a heap block among a sample's nodes. Only a kernel that has
//! [`HeapBlocks`](crate::HeapBlocks) links this.

use barepmc_wire::{Name, NodeKind, Sample, fitted};

use super::{detail::DetailReader, stacks::Stacks};
use crate::{blocks::Holder, buffer::detail::Nodes};

impl DetailReader {
    /// As [`DetailReader::plain`], and it looks each address up in [`DetailReader::blocks`].
    pub(crate) const fn with_blocks() -> Self {
        Self::new(|reader, stacks, cpu, tag, words| {
            let (mut sample, nodes) = Self::read_chain(stacks, cpu, tag, words)?;
            let address = nodes.iter().find(|it| it.0 == NodeKind::DataAddress.pack());
            sample.stack = match address.zip(reader.blocks.get()) {
                Some(((_, address), table)) => {
                    let holder = table.holder(address, &sample, nodes.clock());
                    extend(stacks, &sample, &nodes, address, holder)
                }
                None => stacks.extend(sample.stack, nodes.iter()),
            };
            Some(sample)
        })
    }
}

/// The name goes before the access, so that all the addresses which one instruction touched share it.
fn extend(
    stacks: &mut Stacks,
    sample: &Sample,
    nodes: &Nodes<'_>,
    address: usize,
    holder: Holder,
) -> u32 {
    let (mut name, mut unknown, mut offset) = (Name::new(), None, None);
    match holder {
        Holder::None => {}
        Holder::Block(block) => {
            name = fitted(block.name);
            offset = Some((
                NodeKind::BlockOffset.pack(),
                address.wrapping_sub(block.start),
            ));
        }
        Holder::Unknown { left_out } => {
            // The exact count would make a new node of nearly every sample.
            let rounded = left_out.checked_ilog2().map_or(0, |it| 1 << it);
            unknown = Some((NodeKind::BlockUnknown.pack(), rounded));
        }
    }
    let name = name.as_bytes().chunks(size_of::<usize>()).map(|bytes| {
        let word = (bytes.iter().rev()).fold(0, |word, &it| word << 8 | usize::from(it));
        (NodeKind::BlockName.pack(), word)
    });
    let is_of_code = |it: &(u8, usize)| it.0 != NodeKind::Access.pack();
    let (code, data) = (
        nodes.iter().take_while(is_of_code),
        nodes.iter().skip_while(is_of_code),
    );
    let all = code.chain(name).chain(unknown).chain(data).chain(offset);
    stacks.extend(sample.stack, all)
}
