//! The blocks of the kernel's heap, as its allocator announces them.
//!
//! The NMI never looks here. The pump asks which block held a sample's address at the time of the
//! sample, and puts the answer among that sample's nodes. So only blocks that were hit use the line.

mod block;
mod cells;
mod freed;
mod live;
mod shared;
mod table;

pub(crate) use self::{
    block::Block,
    shared::{SharedTable, Ticks},
    table::Holder,
};
