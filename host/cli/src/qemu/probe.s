// The guest of probe.rs. It runs in real mode from F000:0000, and counts a loop on counter 0.
.pushsection .rodata.barepmc_probe_guest, "a"
.globl barepmc_probe_guest
.hidden barepmc_probe_guest
.code16
barepmc_probe_guest:
    jmp .Lprobe_start
.org 4
    mov al, {fault}                 // The handler of #GP, at F000:0004.
    out 0xF4, al

.Lprobe_start:
    xor ax, ax
    mov ds, ax
    mov ss, ax
    mov sp, 0x7000
    mov dword ptr [13 * 4], 0xF0000004

    xor eax, eax
    cpuid
    cmp ebx, 0x756E6547             // "Genu"
    jne .Lprobe_amd
    cmp eax, 0xA
    jb .Lprobe_not_announced
    mov eax, 0xA
    cpuid
    test ah, ah                     // The number of general counters.
    jz .Lprobe_not_announced
    mov esi, 0x186                  // IA32_PERFEVTSEL0
    mov edi, 0xC1                   // IA32_PMC0
    mov ecx, 0x38F                  // IA32_PERF_GLOBAL_CTRL, from version 2
    cmp al, 2
    jae .Lprobe_enable
    jmp .Lprobe_count

.Lprobe_amd:
    mov esi, 0xC0010000             // PerfEvtSel0
    mov edi, 0xC0010004             // PerfCtr0
    mov eax, 0x80000000
    cpuid
    cmp eax, 0x80000022
    jb .Lprobe_count
    mov eax, 0x80000022
    cpuid
    test al, 1                      // PerfMonV2
    jz .Lprobe_count
    mov ecx, 0xC0000301             // PerfCntrGlobalCtl

.Lprobe_enable:
    xor edx, edx
    mov eax, 1
    wrmsr

.Lprobe_count:
    xor edx, edx
    xor eax, eax
    mov ecx, edi
    wrmsr
    mov eax, 0x4300C0               // Retired instructions, in all rings, enabled.
    mov ecx, esi
    wrmsr
    mov cx, 2000
.Lprobe_loop:
    dec cx
    jnz .Lprobe_loop
    mov ecx, edi
    rdmsr
    cmp eax, 2000                   // Half the true count: this asks only whether it counts.
    mov al, {advance}
    jae .Lprobe_report
    mov al, {stand_still}
    jmp .Lprobe_report

.Lprobe_not_announced:
    mov al, {not_announced}
.Lprobe_report:
    out 0xF4, al
    hlt
.org {size}
.code64
.popsection
