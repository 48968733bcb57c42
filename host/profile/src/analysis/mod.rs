//! Answers drawn from a [`Profile`](crate::Profile): tables, trees, differences and annotated code.

mod chains;
mod diff;
mod tree;

pub(crate) use chains::labels_of;
pub use chains::{Chains, Detail, Group, Label, Row, View};
pub use diff::{Change, Cost, Difference, diff};
pub use tree::{Direction, Node, TreeOptions};
