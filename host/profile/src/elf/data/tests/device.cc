#include "truth.h"
#include "device.h"

/* GCC describes the class only here, with its first virtual function. */
void hw::Device::reset()
{
    static int resets[2];
    TRUTHS = {NAMED(resets[1], "hw::Device::reset()::resets[1]")};
}
