/* A sample lists places in its own variables, and the compiler fills in their addresses and sizes. */
struct truth {
    const volatile void *at;
    unsigned long size;
    char name[128 - 2 * sizeof(long)];
};
#define TRUTHS static const struct truth truths[] __attribute__((used, section("truth"), aligned(8)))
/* A place whose name is its expression, and one with another name. */
#define PLACE(expression) {&(expression), sizeof(expression), #expression}
#define NAMED(expression, name) {&(expression), sizeof(expression), name}
/* One byte of something, with the size that should be reported. */
#define BYTE(expression, offset, size, name) {(const volatile char *)&(expression) + (offset), size, name}
