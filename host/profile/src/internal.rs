//! What the `barepmc` tool and the project's tests need beyond the public interface.
//!
//! **Nothing here is promised.** It may change in any release, so whatever uses it depends on this
//! crate's exact version.
//!
//! Bytes go through [`decode`] into the model in [`recording`]. A [`Symbolizer`] makes a
//! [`Profile`] of that, which feeds every [`analysis`] and [`format`](mod@format).

pub use barepmc_wire as wire;

pub use crate::{
    elf::ElfError,
    lookup::Lookup,
    profile::{
        CONFIDENCE, Copies, Diagnostics, EventProfile, Filter, NotedElf, Precision, Profile,
        SymbolError, SymbolOptions, Symbolizer, Weight, elf_notes,
    },
};

macro_rules! expose {
    ($($module:ident),*) => {$(
        pub mod $module {
            pub use crate::$module::*;
        }
    )*};
}

expose!(analysis, decode, format, outside, recording, text);

/// The model within a public recording.
pub fn recording_model(recording: crate::Recording) -> recording::Recording {
    recording.model
}

/// The model within a public profile.
pub fn profile_model(profile: crate::Profile) -> Profile {
    profile.model
}

/// The models of a public profile's events.
pub fn events_of(profile: &crate::Profile) -> &[EventProfile] {
    &profile.model.events
}

/// Whether any recorded branch leaves or reaches a function that is called `name`.
pub fn has_branch_in(profile: &crate::Profile, name: &str) -> bool {
    let model = &profile.model;
    model.events.iter().any(|event| {
        let buckets = model.whole(event).buckets;
        let jumps = model.jumps(event, &buckets, crate::Inlining::All, Some(name));
        !jumps.rows.is_empty()
    })
}

/// A symbolizer for a recording that is still growing.
///
/// # Errors
/// As for [`Symbolizer::new`].
pub fn symbolizer(symbols: crate::Symbols) -> Result<Symbolizer, SymbolError> {
    Symbolizer::new(symbols.0)
}
