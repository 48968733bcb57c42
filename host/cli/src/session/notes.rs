//! What the tool adds to a recording.

use std::os::unix::ffi::OsStrExt;

use barepmc_wire::NoteKey;

use crate::target::Target;

/// What the tool knows and the kernel does not.
pub fn about(target: &Target) -> anyhow::Result<Vec<(NoteKey, Vec<u8>)>> {
    let mut notes = Vec::new();
    for elf in &target.elfs {
        notes.extend(barepmc_profile::internal::elf_notes(elf)?);
    }
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    notes.push((
        NoteKey::Command,
        [b"barepmc ", words.join(" ".as_ref()).as_bytes()].concat(),
    ));
    Ok(notes)
}
