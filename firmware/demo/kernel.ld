/* Multiboot loads a 64-bit ELF as a flat image, so file offsets must keep step with addresses. */
ENTRY(boot_entry)
EXTERN(boot_entry)

SECTIONS {
    . = 1M;
    image_start = .;
    .text : {
        KEEP(*(.multiboot))
        *(.text .text.*)
    }

    . = ALIGN(4K);
    .note.gnu.build-id : {
        build_id_note = .;
        KEEP(*(.note.gnu.build-id))
        build_id_note_end = .;
    }
    .rodata : { *(.rodata .rodata.*) }
    .eh_frame_hdr : { *(.eh_frame_hdr) }
    .eh_frame : { KEEP(*(.eh_frame)) }

    . = ALIGN(4K);
    .got : { *(.got .got.*) }
    .data : { *(.data .data.*) }
    image_file_end = .;

    .bss : { *(.bss .bss.* COMMON) }
    image_end = .;
}
