#include "truth.h"

struct queue;
extern struct queue *opaque;
struct queue *opaque;
struct { int large, larger; } replaced;
static struct { char left, right; } twin = {1};
/* It keeps the bytes after `odd` free of other variables. */
char after_odd __attribute__((aligned(64))) = 1;

TRUTHS = {
    PLACE(opaque), PLACE(replaced.large), PLACE(replaced.larger), PLACE(after_odd),
    NAMED(twin.right, "twin (other.c).right"),
};
