/* A stand-in for a kernel with data, for recordings in detail. It is linked but never run. */
#define KEEP __attribute__((noipa))
#define LINE __attribute__((aligned(64)))

volatile long barepmc_data_anchor = 1;
KEEP void barepmc_code_anchor(void) {}

long hot_table[4096];
long cold_table[4096] = {1};
struct queue { long head, lock; } LINE run_queue[4];
struct { int sent, received; } LINE counts;
long awkward __asm__("\"=cmd|<&,\033[2J\"");

KEEP void lookup(void) {
    __asm__ volatile("in_load: mov (%%rdi), %%rax; in_after_load: dec %%rcx" ::: "rax", "rcx");
    __asm__ volatile("in_loop: jnz in_load"); /* the loop */
    __asm__ volatile("in_rare: jz in_after_load"); /* the rare branch */
}

KEEP void sender(void) { __asm__ volatile("in_sender: incl counts(%rip)"); }
KEEP void receiver(void) { __asm__ volatile("in_receiver: incl counts+4(%rip)"); }

KEEP void _start(void) {
    lookup();
    __asm__ volatile("from_start: nop");
    sender();
    receiver();
}
