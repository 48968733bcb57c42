/* Inlined code with a label at each place to sample. The tests know its line numbers. */
#define INLINE static inline __attribute__((always_inline))
#define MARK(name) __asm__ volatile(#name ": nop")

volatile long barepmc_data_anchor = 1;
__attribute__((noipa)) void barepmc_code_anchor(void) {}

INLINE void looping(void) {
#pragma GCC unroll 1
    do {
        MARK(in_loop);
    } while (barepmc_data_anchor);
}

INLINE void slight(void) { MARK(in_slight); }

/* It is linked but never run. */
void _start(void) {
    looping();
    slight();
    MARK(in_outer);
}
