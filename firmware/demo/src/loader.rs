//! Loads a position-independent ELF program.

use elf::abi::{ET_DYN, PT_LOAD, SHT_REL, SHT_RELA};
use elf::endian::LittleEndian;
use elf::note::Note;
use elf::{ElfBytes, ParseError};

use crate::arch::WORD;
use crate::memory;

/// `R_386_RELATIVE` and `R_X86_64_RELATIVE`.
const RELATIVE: u32 = 8;
const MACHINE: u16 = if WORD == 8 {
    elf::abi::EM_X86_64
} else {
    elf::abi::EM_386
};

pub(crate) struct Loaded {
    pub addresses: core::ops::Range<usize>,
    pub entry: extern "C" fn(usize) -> !,
    pub build_id: &'static [u8],
}

/// # Safety
/// The file must be a program for this kernel: it will run with all memory open to it.
pub(crate) unsafe fn load(file: &'static [u8]) -> Result<Loaded, ParseError> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(file)?;
    assert!(
        elf.ehdr.e_type == ET_DYN && elf.ehdr.e_machine == MACHINE,
        "the module is not a position-independent {}-bit program",
        8 * WORD
    );
    let segments = || {
        elf.segments()
            .into_iter()
            .flatten()
            .filter(|segment| segment.p_type == PT_LOAD)
    };
    let size = segments()
        .map(|segment| segment.p_vaddr + segment.p_memsz)
        .max()
        .unwrap_or(0);
    let image = memory::allocate_zeroed(size as usize);
    for segment in segments() {
        let data = elf.segment_data(&segment)?;
        image[segment.p_vaddr as usize..][..data.len()].copy_from_slice(data);
    }

    for section in elf.section_headers().into_iter().flatten() {
        match section.sh_type {
            SHT_REL => (elf.section_data_as_rels(&section)?)
                .for_each(|entry| relocate(image, entry.r_type, entry.r_offset, None)),
            SHT_RELA => (elf.section_data_as_relas(&section)?).for_each(|entry| {
                relocate(image, entry.r_type, entry.r_offset, Some(entry.r_addend))
            }),
            _ => {}
        }
    }

    let mut build_id: &[u8] = &[];
    if let Some(section) = elf.section_header_by_name(".note.gnu.build-id")?
        && let Some(Note::GnuBuildId(id)) = elf.section_data_as_notes(&section)?.next()
    {
        build_id = id.0;
    }
    let start = image.as_ptr().expose_provenance();
    // SAFETY: the caller vouches for the program, whose entry point takes one argument.
    let entry = unsafe {
        core::mem::transmute::<usize, extern "C" fn(usize) -> !>(start + elf.ehdr.e_entry as usize)
    };
    Ok(Loaded {
        addresses: start..start + image.len(),
        entry,
        build_id,
    })
}

/// Without an addend, the word in place is the addend.
fn relocate(image: &mut [u8], kind: u32, offset: u64, addend: Option<i64>) {
    assert!(kind == RELATIVE, "the module needs a dynamic linker");
    let base = image.as_ptr().addr();
    let word = image[offset as usize..]
        .first_chunk_mut()
        .expect("a relocation lies outside the module");
    let addend = addend.map_or(usize::from_le_bytes(*word), |addend| addend as usize);
    *word = base.wrapping_add(addend).to_le_bytes();
}
