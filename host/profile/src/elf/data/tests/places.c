#include "truth.h"

typedef struct { int owner; short depth; } lock_t;
typedef const volatile lock_t guarded_t;
typedef long row_t[5];
enum colour { RED, BLACK };
struct queue {
    char state;
    int length;
    unsigned lock;
    guarded_t guard;
    struct queue *restrict next;
    _Atomic long long waiters[2][3];
    enum colour colour;
    void (*wake)(void);
};
struct page {
    int flags;
    union { void *next; long order; };
    union { char tag; struct { short low, high; }; };
    union { char bytes[16]; int first; } body;
    struct { int inner; };
};
struct bits { int before; unsigned present : 1, dirty : 1, frame : 20; char after; unsigned alone : 9; };
struct many { unsigned a : 1, b : 1, c : 1, d : 1, e : 1; };
struct __attribute__((packed)) pointer { short limit; long long base; };
struct message { int length; short text[]; };
struct old_message { int length; char marker[0]; int kind; short text[0]; };
struct empty {};

extern struct queue run_queue[];
extern int defined_later;
struct queue run_queue[8];
int defined_later = 1;
row_t grid[3][4];
struct page pages[4];
struct bits bits;
struct many many;
struct pointer pointers[3];
struct message greeting = {3, {1, 2, 3}};
struct old_message old_message;
struct empty nothing;
const short constants[6] = {1};
long double wide;
int original = 2;
extern int __original __attribute__((alias("original")));
__attribute__((weak)) struct { char small; } replaced;
__thread int per_thread[1024];
char odd[5] __attribute__((aligned(64))) = {1};
static int twin[2] = {1};
int dropped[4096] = {1};

void _start(void)
{
    static struct { int calls, failures; } counts;
    TRUTHS = {
        PLACE(run_queue[0].state), PLACE(run_queue[3].lock), PLACE(run_queue[7].guard.depth),
        PLACE(run_queue[2].next), PLACE(run_queue[5].waiters[1][2]), PLACE(run_queue[1].colour),
        PLACE(run_queue[7].wake), PLACE(defined_later), PLACE(grid[0][0][0]), PLACE(grid[2][1][4]),
        BYTE(run_queue[4], 2, 0, "run_queue[4]+0x2"),
        BYTE(run_queue[4].guard, 7, 0, "run_queue[4].guard+0x7"),
        BYTE(pages[1].next, 0, sizeof(long), "pages[1].{next|order}"),
        BYTE(pages[1].tag, 0, 2, "pages[1].{tag|low}"),
        BYTE(pages[2].body, 1, 16, "pages[2].body.{bytes|first}+0x1"),
        PLACE(pages[1].high), PLACE(pages[2].body.bytes[9]), PLACE(pages[3].inner),
        PLACE(bits.before), PLACE(bits.after),
        BYTE(bits, 6, 3, "bits.{present|dirty|frame}"), BYTE(bits, 9, 2, "bits.alone"),
        BYTE(many, 0, 1, "many.{a|b|c|...}"),
        PLACE(pointers[1].base), PLACE(pointers[2].limit),
        PLACE(greeting.length), PLACE(greeting.text[2]), PLACE(old_message.kind),
        PLACE(constants[5]), PLACE(wide), PLACE(original), PLACE(odd[4]), BYTE(odd, 5, 0, ""),
        NAMED(counts.failures, "_start::counts.failures"),
        NAMED(twin[1], "twin (places.c)[1]"),
    };
}
