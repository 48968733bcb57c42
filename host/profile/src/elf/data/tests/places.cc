#include "truth.h"
#include "device.h"

namespace vm {
struct Counted { int references; char kind; };
struct Linked { Linked *next; int references; };
struct Empty {};
class Page : public Empty, public Counted, public Linked {
public:
    static int total;
    static constexpr int SIZE = 4096;
    long frame;
    int Counted::*which;
};
int Page::total;
Page pages[4];
namespace { struct { short hits, misses; } cache; }
}
template <typename T> struct Atomic { T _M_value; };
template <typename T, int N> struct Ring { static T spare[N]; Atomic<int> head; T slots[N]; };
template <typename T, int N> T Ring<T, N>::spare[N];
Ring<long, 4> ring;
struct Disk : hw::Device { int sector; };
Disk disk;
/* A class of the same name, which must not be taken for the other. */
struct Device { char unrelated[64]; } unrelated;

extern "C" void _start()
{
    TRUTHS = {
        PLACE(vm::pages[1].kind), PLACE(vm::pages[2].next), PLACE(vm::pages[3].frame),
        PLACE(vm::pages[3].which), PLACE(vm::pages[1].Counted::references),
        PLACE(vm::pages[1].Linked::references), PLACE(vm::Page::total),
        NAMED(vm::cache.misses, "vm::(anonymous namespace)::cache.misses"),
        PLACE(ring.head), PLACE(ring.slots[3]),
        NAMED((Ring<long, 4>::spare[2]), "Ring<long, 4>::spare[2]"),
        PLACE(disk.sector), PLACE(disk.irq), PLACE(unrelated.unrelated[8]),
    };
}
