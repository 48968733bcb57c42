//! Answers drawn from a [`Profile`](crate::profile::Profile): tables, trees, differences and annotated code.

mod accesses;
mod annotate;
mod cache_lines;
mod chains;
mod data;
mod data_names;
mod diff;
mod group;
mod hide;
mod jumps;
mod slice;
mod titles;
mod tree;
mod updates;

pub use crate::profile::Inlining;
pub(crate) use accesses::{Accesses, Named, source_keyword};
pub use annotate::{Annotation, Inlined, Instruction, Location, Subject};
pub(crate) use cache_lines::{CacheLine, CacheLines, Sharing, Side};
pub use chains::{Chains, Detail, Label, Margins, Row, View};
pub(crate) use chains::{labels_of, short_path};
pub(crate) use data::{DataRow, DataTable, Parts};
use data_names::CACHE_LINE;
pub use diff::{Change, Cost, Difference, diff};
pub use group::Group;
pub(crate) use hide::ALL_HIDDEN;
pub(crate) use jumps::{End, Jump, Jumps, Outcomes};
pub(crate) use slice::Slice;
pub use titles::Titles;
pub use tree::{Direction, Node, TreeOptions};
