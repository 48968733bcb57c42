// A kernel in C++ that defines what the library also holds. It is only linked.

#include <barepmc.h>

extern "C" {
void *memcpy(void *to, const void *, size_t) { return to; }
void *memset(void *to, int, size_t) { return to; }
size_t strlen(const char *) { return 0; }
uint64_t __udivdi3(uint64_t, uint64_t) { return 0; }

void _start()
{
    barepmc_setup setup{};
    barepmc_probe probe{};
    probe.event = barepmc_spec("cycles");
    barepmc_init(&setup, nullptr);
    barepmc_start(&probe, 1, nullptr, nullptr);
}
}
