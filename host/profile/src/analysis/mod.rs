//! Answers drawn from a [`Profile`](crate::profile::Profile): tables, trees, differences and annotated code.

mod annotate;
mod chains;
mod diff;
mod tree;

pub use annotate::{Annotation, Instruction, Location, Subject};
pub use chains::{Chains, Detail, Group, Inlining, Label, Row, View};
pub(crate) use chains::{labels_of, short_path};
pub use diff::{Change, Cost, Difference, diff};
pub use tree::{Direction, Node, TreeOptions};
