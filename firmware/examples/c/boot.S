// From a Multiboot loader to kernel_main(command_line), with a GDT and a stack.

#ifdef __x86_64__
#define LOW(address) ((address) - 0xFFFFFFFF80000000)
#else
#define LOW(address) (address)
#endif

#define MAGIC 0x1BADB002
// Giving the addresses lets QEMU load a 64-bit ELF file.
#define HAS_ADDRESSES 0x10000

    .section .multiboot, "ax"
header:
    .long MAGIC, HAS_ADDRESSES, -(MAGIC + HAS_ADDRESSES)
    .long LOW(header), LOW(header), LOW(data_end), LOW(bss_end), LOW(start)

    .text
    .code32
    .globl start
start:
    mov 16(%ebx), %edi
    lgdt LOW(gdt_pointer)
    mov $16, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    // A null frame pointer ends every call chain.
    xor %ebp, %ebp
#ifdef __x86_64__
    mov $LOW(level4), %eax
    mov %eax, %cr3
    mov $0x20, %eax // PAE
    mov %eax, %cr4
    mov $0xC0000080, %ecx
    rdmsr
    or $0x100, %eax // Long mode
    wrmsr
    mov $0x80000011, %eax // Paging
    mov %eax, %cr0
    ljmp $8, $LOW(1f)
    .code64
1:  mov $stack_top, %rsp
    mov %edi, %edi
    mov $2f, %rax
    jmp *%rax
#else
    ljmp $8, $1f
1:  mov $stack_top - 12, %esp
    push %edi
#endif
2:  call kernel_main
    ud2

    .data
    .balign 8
gdt:
#ifdef __x86_64__
    .quad 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF
#else
    .quad 0, 0x00CF9B000000FFFF, 0x00CF93000000FFFF
#endif
gdt_pointer:
    .word 23
    .long LOW(gdt)

#ifdef __x86_64__
// The first 16 MiB, both at 0 and at -2 GiB, and the two APICs where they lie, uncached.
    .balign 4096
level4:
    .quad LOW(level3) + 3
    .fill 510, 8, 0
    .quad LOW(level3) + 3
level3:
    .quad LOW(memory_pages) + 3, 0, 0, LOW(device_pages) + 3
    .fill 506, 8, 0
    .quad LOW(memory_pages) + 3, 0
memory_pages:
    .irp page, 0, 1, 2, 3, 4, 5, 6, 7
    .quad \page << 21 | 0x83
    .endr
    .fill 504, 8, 0
device_pages:
    .fill 502, 8, 0
    .quad 0xFEC0009B, 0xFEE0009B
    .fill 8, 8, 0
#endif

    .bss
    .balign 16
    .globl stack, stack_top
stack:
    .skip 32768
stack_top:
