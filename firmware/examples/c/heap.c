// A kernel that names the blocks of its heap: make SOURCES=heap.c. Its allocator hands the same memory
// out again at once, so only the time of a miss tells a packet from an inode.

#include <barepmc.h>
#include <stddef.h>

#include "machine.h"

#ifndef TABLE_BYTES
#define TABLE_BYTES (512 * 1024)
#endif

// Each is a cache line of its own, and together they are larger than the first-level cache.
enum { OBJECTS = 2048 };
struct object { struct object *next_free; volatile int first, second; } __attribute__((aligned(64)));

static struct object arena[OBJECTS], *free_list, *in_use[OBJECTS];

static struct object *allocate(const char *name)
{
    struct object *object = free_list;
    free_list = object->next_free;
    barepmc_block_allocated(object, sizeof *object, name);
    return object;
}

static void release(struct object *object)
{
    barepmc_block_freed(object);
    object->next_free = free_list;
    free_list = object;
}

static void start_profiler(void)
{
    static char memory[1024 * 1024];
    barepmc_setup setup = {
        .memory = memory, .memory_size = sizeof memory,
        .stacks = stack, .stacks_size = stack_top - stack,
        .local_apic = 0xFEE00000, .port = BAREPMC_COM1, .baud = 115200,
    };
    barepmc_error error;
    set_gate(2, barepmc_nmi_entry);
    barepmc_use_heap_blocks(&setup);
    if (barepmc_init(&setup, &error) || barepmc_add_cpu(&error) || barepmc_wait_for_host(10000, &error))
        print(error.message);
}

// Every object is allocated, read `passes` times, and freed.
__attribute__((noinline)) void use_all(const char *name, int passes)
{
    for (int i = 0; i < OBJECTS; i++)
        in_use[i] = allocate(name);
    while (passes--)
        for (int i = 0; i < OBJECTS; i++)
            (void)in_use[i]->second;
    for (int i = OBJECTS; i--;)
        release(in_use[i]);
}

void kernel_main(void)
{
    static char block_table[TABLE_BYTES];
    barepmc_blocks_init(block_table, sizeof block_table);
    for (int i = OBJECTS; i--;)
        release(&arena[i]);
    start_profiler();
    for (int round = 0; round < 10; round++) {
        use_all("struct packet", 150);
        use_all("struct inode", 50);
        // By now the blocks of all these samples are gone.
        for (int i = 0; i < 20; i++)
            barepmc_pump();
    }
    barepmc_finish(NULL);
    power_off();
}
