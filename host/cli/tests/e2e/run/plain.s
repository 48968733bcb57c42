# A Multiboot kernel with no barepmc in it. It greets, and then does what ENDING says.
    .intel_syntax noprefix
    .long 0x1BADB002, 0, -0x1BADB002
    .globl _start
_start:
    mov esi, offset greeting
    mov ecx, offset greeting_length
    mov dx, 0x3F8
    rep outsb

.if ENDING < 0x80
    mov al, ENDING
    out 0xF4, al
.elseif ENDING == 0x80              # The PIIX4's ACPI port, where SeaBIOS puts it.
    mov dx, 0x604
    mov ax, 0x2000
    out dx, ax
.elseif ENDING == 0x81              # With no IDT, this is a triple fault.
    lidt [no_idt]
    ud2
.endif
    jmp stuck

    .type stuck, @function
stuck:
    hlt
    jmp stuck
    .size stuck, . - stuck

no_idt:
    .zero 6
greeting:
    .ascii "hello from a plain kernel\n"
    greeting_length = . - greeting
