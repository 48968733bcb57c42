# One stub for each vector, then the code that builds a TrapFrame and calls the handler.

.pushsection .text.trap_entry, "ax"
.global trap_entry
.type trap_entry, @function
.balign {STUB_SIZE}
trap_entry:
.set .Lvector, 0
.rept {VECTORS}
    .balign {STUB_SIZE}
    .if (({HAS_ERROR_CODE} >> .Lvector) & 1) == 0
    push $0
    .endif
    push $.Lvector
    jmp .Lsave_registers
    .set .Lvector, .Lvector + 1
.endr

.Lsave_registers:
    cld
.if {LONG_MODE}
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    push %\register
    .endr
    pushq {IP}(%rsp)
    push %rbp
    xor %ebp, %ebp                      # a walk of the kernel's stack ends at an entry from ring 3
    testb $3, {CS}(%rsp)
    cmovz %rsp, %rbp
    mov %rsp, %rdi
    call {handle}
    pop %rbp
    .irp register, rax, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    pop %\register
    .endr
    add $16, %rsp
    iretq
.else
    push %edx
    push %ecx
    push %eax
    pushl {IP}(%esp)
    push %ebp
    xor %ebp, %ebp
    testb $3, {CS}(%esp)
    cmovz %esp, %ebp
    mov %esp, %eax
    and $-16, %esp
    sub $8, %esp
    push %eax                           # to restore
    push %eax                           # the argument
    call {handle}
    mov 4(%esp), %esp
    .irp register, ebp, eax, eax, ecx, edx
    pop %\register
    .endr
    add $8, %esp
    iretl
.endif
.size trap_entry, . - trap_entry
.popsection
