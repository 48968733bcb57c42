/* A stand-in for a kernel, for recordings with known contents. It is linked but never run. */
#define KEEP __attribute__((noipa))
/* A label for the tests to take an address from. It lies just after the call before it. */
#define MARK(name) __asm__ volatile(#name ": nop" ::: "memory")

volatile long barepmc_data_anchor = 1;
KEEP void barepmc_code_anchor(void) {}

static inline __attribute__((always_inline)) void helper(void) {
    MARK(in_helper);
}

KEEP void hot(void) {
    barepmc_code_anchor();
    MARK(in_hot);
    helper();
}

KEEP void recurse(void) {
    if (barepmc_data_anchor--) {
        recurse();
        MARK(from_recurse);
    }
    hot();
    MARK(from_base);
}

KEEP void awkward(void) __asm__("\"(1) =cmd|</text><script>&;\033[2J\"");
KEEP void awkward(void) {
    barepmc_code_anchor();
    MARK(in_awkward);
}

KEEP void _start(void) {
    hot();
    MARK(from_start);
    recurse();
    MARK(into_recursion);
}
