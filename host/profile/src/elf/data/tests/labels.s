    .text
    .globl _start
_start: ret
    .section .rodata
gdt_pointer: .quad 0
    .asciz "a compiler's text, which has no symbol"
    .bss
kernel_bss_start:
    .skip 64
page_table: .skip 4096
stack_bottom: .skip 256
stack_top: .skip 32
    .type sized, @object
    .size sized, 8
sized: .skip 4
inside: .skip 12
heap_start: .skip 128
