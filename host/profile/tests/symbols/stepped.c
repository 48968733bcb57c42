/* Single-steps its own calls, and prints for each instruction what the driver would capture: the
 * address, the top of the stack and the chain of frame pointers. Each function has one caller, so
 * the true chain of every line is known: main, outer, middle, then leaf or inner and its leaf. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

#define KEEP __attribute__((noipa))

volatile long barepmc_data_anchor = 1;
KEEP void barepmc_code_anchor(void) {}

static unsigned long *stack_end;

KEEP long leaf(long n) { return n * 3 + 1; }

#ifdef REUSE_FRAME_POINTER
KEEP __attribute__((optimize("omit-frame-pointer"))) long wide_leaf(long n) {
    __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
    return n + 2;
}
#else
KEEP long wide_leaf(long n) {
    __asm__ volatile("" ::: "rbx", "r12");
    return n + 2;
}
#endif

KEEP long inner(long n) { return wide_leaf(n) + n; }

static inline __attribute__((always_inline)) long inlined(long n) { return inner(n) * n; }

KEEP long middle(long n) {
    /* Leaves before it has a frame. */
    if (n == 0)
        return 7;
    volatile long sum = leaf(n);
    return sum + inlined(n);
}

KEEP long outer(long n) { return middle(0) + middle(n); }

static void on_step(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned long *top = (unsigned long *)registers[REG_RSP];
    printf("%llx", registers[REG_RIP]);
    for (int slot = 0; slot < 4; slot++)
        printf(" %lx", top[slot]);
    unsigned long *frame = (unsigned long *)registers[REG_RBP];
    for (; frame >= top && frame < stack_end; frame = (unsigned long *)frame[0]) {
        printf(" %lx", frame[1]);
        top = frame + 2;
    }
    printf("\n");
}

int main(void) {
    stack_end = __builtin_frame_address(0);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, 0);
    printf("%lx %lx\n", (unsigned long)barepmc_code_anchor, (unsigned long)&barepmc_data_anchor);
    __asm__ volatile("pushf; orl $0x100, (%%rsp); popf" ::: "memory");
    barepmc_data_anchor = outer(barepmc_data_anchor);
    __asm__ volatile("pushf; andl $~0x100, (%%rsp); popf" ::: "memory");
    return 0;
}
