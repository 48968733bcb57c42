/* Keeps each function and each table in a section of its own, for a kernel that links with
   --gc-sections. scripts/lib/capi.sh then gives them the names that every linker script places. */
SECTIONS {
    .eh_frame 0 : { KEEP(*(.eh_frame)) }
    /DISCARD/ : { *(.llvmbc .llvmcmd .comment .debug_*) }
}
