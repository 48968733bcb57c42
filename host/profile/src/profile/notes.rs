//! How a recording remembers its ELF files.

use std::path::{Path, PathBuf};

use barepmc_wire::NoteKey;

use crate::{
    elf::{Elf, ElfError},
    recording::Notes,
};

/// An ELF file that a recording remembers, and its digest if that was kept.
pub(super) type Remembered = (PathBuf, Vec<u8>);

/// The notes by which a recording remembers the ELF file at `path`. Write the kernel's first.
///
/// # Errors
/// If it is not a readable x86 ELF file.
pub fn elf_notes(path: &Path) -> Result<[(NoteKey, Vec<u8>); 2], ElfError> {
    let elf = Elf::open(path)?;
    let path = elf.path.as_os_str().as_encoded_bytes().to_vec();
    Ok([(NoteKey::ElfPath, path), (NoteKey::ElfDigest, digest(&elf))])
}

pub(super) fn remembered(notes: &Notes) -> Vec<Remembered> {
    let mut files: Vec<Remembered> = Vec::new();
    for (key, value) in notes.iter() {
        match (key, files.last_mut()) {
            (NoteKey::ElfPath, _) => files.push((path_from(value), Vec::new())),
            // After a lost path, a digest must not replace that of the file before.
            (NoteKey::ElfDigest, Some((_, digest))) if digest.is_empty() => digest.extend(value),
            _ => {}
        }
    }
    files
}

#[cfg(unix)]
fn path_from(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(not(unix))]
fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// A byte that says whether the file holds the driver, then the checksum of its code if it has any.
pub(super) fn digest(elf: &Elf) -> Vec<u8> {
    let mut digest = vec![u8::from(elf.symbols.code_anchor.is_some())];
    digest.extend(elf.code_digest().into_iter().flat_map(u32::to_le_bytes));
    digest
}

pub(super) fn holds_driver(digest: &[u8]) -> bool {
    digest.first() == Some(&1)
}

/// Whether both digests have a checksum, and the two differ.
pub(super) fn code_differs(a: &[u8], b: &[u8]) -> bool {
    a.len() > 1 && a.len() == b.len() && a[1..] != b[1..]
}
