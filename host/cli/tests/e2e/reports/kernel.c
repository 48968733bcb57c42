/* A stand-in for a kernel, for recordings with known contents. It is linked but never run. */
#define KEEP __attribute__((noipa))
/* A label for the tests to take an address from. It lies just after the call before it. */
#define MARK(name) __asm__ volatile(#name ": nop" ::: "memory")

volatile long barepmc_data_anchor = 1;
KEEP void barepmc_code_anchor(void) {}

static inline __attribute__((always_inline)) void helper(void) {
    MARK(in_helper);
    /* Its length and its branch earn it a row of its own. */
    __asm__ volatile("jz 1f; .rept 13; movl $1, %%eax; .endr; 1:" ::: "eax");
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

static inline __attribute__((always_inline)) void tiny(void) {
    MARK(in_tiny);
    __asm__ volatile("jz 1f; nop; 1:");
}

static inline __attribute__((always_inline)) void branchless(void) {
    __asm__ volatile("in_branchless: .rept 200; nop; .endr");
}

static inline __attribute__((always_inline)) void tiny_loop(void) {
    __asm__ volatile("in_tiny_loop: nop; jnz in_tiny_loop");
}

KEEP void holder(void) {
    barepmc_code_anchor();
    tiny();
    branchless();
    tiny_loop();
}
