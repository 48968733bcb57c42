/* Folds the library into the four sections that every kernel's linker script places. */
SECTIONS {
    .text 0 : { *(.text .text.*) }
    .rodata 0 : { *(.rodata .rodata.*) }
    .data 0 : { *(.data .data.*) }
    .bss 0 : { *(.bss .bss.*) }
    .eh_frame 0 : { KEEP(*(.eh_frame)) }
    /DISCARD/ : { *(.llvmbc .llvmcmd .comment .debug_*) }
}
