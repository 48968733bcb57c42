//! What only a host needs: lists of specs, event files, descriptions and helpful errors.

mod advice;
mod catalog;
mod file;
mod json;
mod mem_loads;

pub use advice::SpecError;
pub use catalog::{Catalog, Entry, Precision, Resolved};
pub use file::{FileError, Loaded};
