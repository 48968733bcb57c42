// A Multiboot kernel, 32-bit or higher-half 64-bit. The marked lines are all that barepmc adds.

#include "machine.h"

// begin sampling
#include <barepmc.h>

static void start_profiler(void)
{
    static char memory[256 * 1024];
    barepmc_setup setup = {
        .memory = memory, .memory_size = sizeof memory,
        .stacks = stack, .stacks_size = stack_top - stack,
        .local_apic = 0xFEE00000,
        // Only for a CPU with no PMU. A kernel that uses the PIT takes BAREPMC_RTC_TIMER.
        .io_apic = 0xFEC00000, .flags = BAREPMC_PIT_TIMER,
        .port = BAREPMC_COM1, .baud = 115200,
    };
    barepmc_error error;
    set_gate(2, barepmc_nmi_entry);
    if (barepmc_init(&setup, &error) || barepmc_add_cpu(&error) || barepmc_wait_for_host(10000, &error))
        print(error.message);
}
// end sampling

__attribute__((noinline)) void three_quarters(void) { SPIN(300000); }
__attribute__((noinline)) void one_quarter(void) { SPIN(100000); }

static void warm_up(void *unused)
{
    (void)unused;
    SPIN(50000);
}

__attribute__((noinline)) void work(void)
{
    for (int round = 0; round < 100; round++) {
        three_quarters();
        one_quarter();
        // begin sampling
        barepmc_pump();
        // end sampling
    }
}

void kernel_main(void)
{
    warm_up(0);
    // begin counting
    barepmc_event event = barepmc_portable(BAREPMC_INSTRUCTIONS);
    uint64_t instructions;
    if (barepmc_measure(&event, 1, warm_up, NULL, &instructions, NULL) == BAREPMC_OK)
        print_number("instructions: ", instructions);
    // end counting

    // begin sampling
    start_profiler();
    // end sampling
    work();
    // begin sampling
    barepmc_finish(NULL);
    // end sampling
    power_off();
}
