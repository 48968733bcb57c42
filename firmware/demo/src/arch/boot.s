# From the boot loader, or from a start-up IPI, to Rust. The first 4 GiB are mapped one to one and
# open to ring 3: the demo has privilege levels to be measured, but nothing to protect.

.set MULTIBOOT_MAGIC, 0x1BADB002
.set MULTIBOOT_FLAGS, 1 << 16 | 3       # address fields; memory map; page-aligned modules
.set MULTIBOOT2_MAGIC, 0xE85250D6
.set PAGE_TABLE, 0x07                   # present, writable, user
.set LARGE_PAGE, 0x87

.pushsection .multiboot, "ax"
.balign 8
multiboot_header:
    .long MULTIBOOT_MAGIC, MULTIBOOT_FLAGS, -(MULTIBOOT_MAGIC + (MULTIBOOT_FLAGS))
    .long multiboot_header, image_start, image_file_end, image_end, boot_entry
    .long MULTIBOOT2_MAGIC, 0, 40, 0x100000000 - (MULTIBOOT2_MAGIC + 40)
    .long 1 << 16 | 4, 12, 2, 0         # optional tag: any console will do, or none
    .long 0, 8                          # end tag
.popsection

.pushsection .text.boot, "ax"
.code32
.global boot_entry
.type boot_entry, @function
boot_entry:
    cli
    cld
    mov %eax, %edi                      # the loader's magic number
    mov %ebx, %esi                      # its information
    mov $boot_stack_top, %esp
    lgdt boot_gdt_pointer

.if {LONG_MODE}
    mov $0x80000001, %eax
    cpuid
    bt $29, %edx
    jnc .Lno_long_mode
    movl $page_pointers + PAGE_TABLE, page_root
    .irp gigabyte, 0, 1, 2, 3
    movl $page_directories + \gigabyte * 4096 + PAGE_TABLE, page_pointers + \gigabyte * 8
    .endr
    .set LARGE_PAGE_SIZE, 2 << 20
    mov $page_directories, %ecx
.else
    .set LARGE_PAGE_SIZE, 4 << 20
    mov $page_root, %ecx
.endif
    mov $LARGE_PAGE, %eax
2:  mov %eax, (%ecx)
    add ${WORD}, %ecx
    add $LARGE_PAGE_SIZE, %eax
    jnc 2b
    mov ${first_cpu}, %ebx
    jmp .Lenable_paging

.if {LONG_MODE}
.Lno_long_mode:
    mov $.Lno_long_mode_text, %esi
2:  mov $0x3FD, %dx
3:  in %dx, %al
    test $0x20, %al
    jz 3b
    lodsb
    mov $0x3F8, %dx
    out %al, %dx
    cmp $10, %al
    jne 2b
    mov ${EXIT_FAILURE}, %al
    out %al, ${EXIT_PORT}
2:  hlt
    jmp 2b
.endif

.Lother_cpu:
    mov $0x10, %eax
    mov %eax, %ds
    mov $-{STACK_SIZE}, %esp
    lock xadd %esp, {next_stack_top}
    mov ${other_cpu}, %ebx

# Calls the function in EBX with the arguments in EDI and ESI.
.Lenable_paging:
    mov $0x10, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov $page_root, %eax
    mov %eax, %cr3
.if {LONG_MODE}
    mov $1 << 5, %eax                   # PAE
    mov %eax, %cr4
    mov $0xC0000080, %ecx               # EFER
    rdmsr
    bts $8, %eax
    wrmsr
.else
    mov $1 << 4, %eax                   # PSE
    mov %eax, %cr4
.endif
    mov $0x80000011, %eax               # paging and protection on, caches enabled
    mov %eax, %cr0
    xor %ebp, %ebp
.if {LONG_MODE}
    ljmp $0x18, $2f
.code64
2:  mov %esp, %esp                      # the upper halves are undefined after the switch
    mov %ebx, %ebx
    xor %ebp, %ebp
    call *%rbx
.else
    ljmp $0x08, $2f
2:  sub $8, %esp
    push %esi
    push %edi
    call *%ebx
.endif
    ud2
.size boot_entry, . - boot_entry
.popsection

.pushsection .rodata.boot, "a"
.Lno_long_mode_text:
    .ascii "demo: this CPU has no long mode; boot demo-i686 instead\r\n"

.balign 8
boot_gdt:
    .quad 0, 0x00CF9B000000FFFF, 0x00CF93000000FFFF, 0x00AF9B000000FFFF

# Copied to a page below 1 MiB, where the other CPUs start in real mode.
.global trampoline, trampoline_end
.code16
trampoline:
    cli
    lgdtl %cs:(boot_gdt_pointer - trampoline)
    mov %cr0, %eax
    or $1, %al
    mov %eax, %cr0
    ljmpl $0x08, $.Lother_cpu
boot_gdt_pointer:
    .word 31
    .long boot_gdt
trampoline_end:
.if {LONG_MODE}
.code64
.else
.code32
.endif
.popsection

.pushsection .bss.boot, "aw", @nobits
.balign 4096
page_root:
    .skip 4096
.if {LONG_MODE}
page_pointers:
    .skip 4096
page_directories:
    .skip 4 * 4096
.endif
    .skip {STACK_SIZE}
boot_stack_top:
.popsection
