// A kernel that knows nothing of the profiler. WORKLOAD names the function that it runs.

#include <stdint.h>

#include "levels.h"

#define WORD sizeof(uintptr_t)
extern char stack_top[], trap_entry[], fast_entry[];
extern uint64_t gdt[];
void enter_program(void);

static void out(uint16_t port, uint8_t value) { __asm__ volatile("outb %0, %1" : : "a"(value), "Nd"(port)); }

static uint8_t in(uint16_t port) {
    uint8_t value;
    __asm__ volatile("inb %1, %0" : "=a"(value) : "Nd"(port));
    return value;
}

static void put(char letter) {
    while (!(in(0x3FD) & 0x20)) {}
    out(0x3F8, letter);
}

static void print(const char *text) {
    while (*text) put(*text++);
}

static void copy(uintptr_t to, const char *from, uintptr_t size) {
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

FUNCTION void split(void) {
    for (;;) level1(24);
}

// The same, in a copy of the kernel that lies 1 MiB higher.
FUNCTION void moved(void) {
    extern char data_end[];
    copy(0x200000, (char *)0x100000, (uintptr_t)data_end - 0x100000);
    ((void (*)(void))((uintptr_t)split + 0x100000))();
    STAY;
}

// With this, `split` is a function that has a caller.
FUNCTION void call_split(void) {
    split();
    STAY;
}

// The same, on a stack whose first return address follows no call.
FUNCTION void forged(void) {
    __asm__ volatile("push %0; jmp split" : : "r"((uintptr_t)three_quarters + 1));
}

// The same, on a new stack that starts with a cleared frame pointer. Asking for its frame's address
// makes this function keep one.
FUNCTION void new_stack(void) {
    static char stack[4096] __attribute__((aligned(16)));
    __asm__ volatile("mov %0, %%esp; xor %%ebp, %%ebp; call split"
                     :
                     : "r"((uint32_t)(uintptr_t)(stack + sizeof stack)), "r"(__builtin_frame_address(0)));
    __builtin_trap();
}

FUNCTION void sleep(void) {
    for (;;) __asm__ volatile("hlt");
}

FUNCTION void echo(void) {
    print("say> ");
    for (;;) {
        if (in(0x3FD) & 1) put(in(0x3F8) ^ 0x20);
    }
}

// Prints a line after each round, for as long as it runs.
FUNCTION void heartbeat(void) {
    for (;;) {
        level1(24);
        print("beat\n");
    }
}

FUNCTION void power_off(void) {
    for (int round = 0; round < 100; round++) level1(24);
    out(0xF4, 0x10);
}

// Each line of these misses whenever it is touched, since together they outgrow the L1 cache.
#define LINES 128
struct line { int value, padding[15]; } __attribute__((aligned(64)));
volatile struct line only_read[LINES], only_written[LINES], counted[LINES];

FUNCTION void touch_lines(void) {
    volatile struct line on_stack[LINES];
    for (int round = 0; round < 2000; round++) {
        for (int line = 0; line < LINES; line++) {
            (void)only_read[line].value;
            only_written[line].value = 1;
            __asm__ volatile("incl %0" : "+m"(counted[line].value));
            on_stack[line].value = 1;
        }
    }
    (void)on_stack;
}

FUNCTION void touch_and_exit(void) {
    touch_lines();
    out(0xF4, 0x10);
}

// The same here, and then in a copy of the kernel that lies 1 MiB higher, with data of its own.
FUNCTION void touch_in_two_places(void) {
    extern char data_end[];
    touch_lines();
    copy(0x200000, (char *)0x100000, (uintptr_t)data_end - 0x100000);
    ((void (*)(void))((uintptr_t)touch_and_exit + 0x100000))();
    STAY;
}

#ifdef PROGRAMS
// Three programs at one address take turns. The last two have the same page tables.

__asm__(".section .rodata\n.irp name, red, green, blue\n\\name: .incbin \"\\name\\().bin\"\n.endr\n.text");
extern const char red[], green[], blue[];

static uintptr_t tables[2][3][4096 / WORD] __attribute__((aligned(4096)));

FUNCTION void next_program(void) {
    static unsigned turn;
    const char *const programs[] = {red, green, blue};
    unsigned program = turn++ % 3, space = program != 0;
    uintptr_t *top = tables[space][0], *directory = top;
    if (WORD == 8) {
        directory = tables[space][2];
        top[0] = (uintptr_t)tables[space][1] | 7;
        tables[space][1][0] = (uintptr_t)directory | 7;
    }
    directory[0] = 0x83;
    directory[WORD / 4] = (0x800000 + 0x400000 * space) | 0x87;
    uintptr_t control;
    __asm__ volatile("mov %%cr4, %0; or $0x10, %0; mov %0, %%cr4; mov %1, %%cr3;"
                     "mov %%cr0, %0; bts $31, %0; mov %0, %%cr0"
                     : "=&r"(control) : "r"(top) : "memory");
    copy(0x400000, programs[program], green - red);
    enter_program();
}

FUNCTION void programs(void) {
    static uint32_t idt[256][WORD / 2];
    static uint32_t tss[26];
    uintptr_t entry = (uintptr_t)trap_entry;
    idt[0x80][0] = 8 << 16 | (entry & 0xFFFF);
    idt[0x80][1] = (entry & 0xFFFF0000) | 0xEE00;
    tss[1] = (uintptr_t)stack_top;
    tss[2] = WORD == 4 ? 16 : 0;
    gdt[5] = 0x0000890000000067 | (uint64_t)(uintptr_t)tss << 16;
    struct __attribute__((packed)) { uint16_t limit; void *base; } pointer = {sizeof idt - 1, idt};
    __asm__ volatile("lidt %0; ltr %w1" : : "m"(pointer), "r"(40) : "memory");
    if (WORD == 8) {
        __asm__ volatile("wrmsr" : : "c"(0xC0000081), "a"(0), "d"(0x100008));
        __asm__ volatile("wrmsr" : : "c"(0xC0000082), "a"(fast_entry), "d"(0));
    }
    next_program();
}
#else
void next_program(void) {}
#endif

FUNCTION void serve(void) { SPIN(200000); }

FUNCTION uintptr_t *handle_trap(uintptr_t *frame) {
    if (frame[WORD == 8 ? 10 : 7] == 1) next_program();
    serve();
    STAY;
    return frame;
}

FUNCTION void handle_system_call(void) {
    serve();
    STAY;
}

FUNCTION void kernel_main(void) {
    print("booted\n");
    WORKLOAD();
    STAY;
}
