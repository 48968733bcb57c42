/* A stand-in for a kernel, a module or a program. It is linked but never run. */
#define KEEP __attribute__((noipa))

#ifndef NO_DRIVER
volatile long barepmc_data_anchor = 1;
KEEP void barepmc_code_anchor(void) {}
#endif

#ifndef FACTOR
#define FACTOR 3
#endif

static inline __attribute__((always_inline)) long scale(long n) { return n * n + FACTOR; }

KEEP long work(long n) { return scale(n); }

KEEP long recurse(long n) {
    volatile long kept = n > 0 ? recurse(n - 1) : work(n);
    return kept;
}

KEEP long _start(void) { return recurse(3) + work(4); }
