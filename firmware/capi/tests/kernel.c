// Exercises the C interface, on the C example's boot code. The command line chooses the part.

#include <barepmc.h>

#include "machine.h"

#define TEXT(number) #number
#define LINE(number) TEXT(number)
#define CHECK(claim) ((claim) ? (void)passed++ : print("FAILED, line " LINE(__LINE__) ": " #claim "\n"))
#define OK(call) (CHECK((call) == BAREPMC_OK))
#define NEAR(value, truth, slack) CHECK((value) + (slack) >= (truth) && (value) <= (truth) + (slack))

static unsigned passed;
static char memory[512 * 1024];
static barepmc_error error;

static bool holds(const char *text, const char *part)
{
    for (; *text; text++) {
        size_t same = 0;
        while (part[same] && text[same] == part[same]) same++;
        if (!part[same]) return true;
    }
    return false;
}

__attribute__((noinline)) void three_quarters(void) { SPIN(300000); }
__attribute__((noinline)) void one_quarter(void) { SPIN(100000); }

__attribute__((noinline)) void work(int rounds, bool pumps)
{
    while (rounds--) {
        three_quarters();
        one_quarter();
        if (pumps) barepmc_pump();
    }
}

static barepmc_setup usual(void)
{
    return (barepmc_setup){
        .memory = memory, .memory_size = sizeof memory, .local_apic = 0xFEE00000,
        .stacks = stack, .stacks_size = stack_top - stack,
    };
}

static void set_up(const barepmc_setup *setup)
{
    set_gate(2, barepmc_nmi_entry);
    OK(barepmc_init(setup, &error));
    OK(barepmc_add_cpu(&error));
}

static void counters(void)
{
    barepmc_event events[] = {barepmc_portable(BAREPMC_INSTRUCTIONS), barepmc_spec("br_inst_retired")};
    barepmc_counters set;
    uint64_t counts[2], later[2];
    if (barepmc_counters_open(&set, events, 2, &error) == BAREPMC_BAD_SPEC) {
        // That was the P6's name.
        events[1] = barepmc_spec("br_inst_retired.any");
        OK(barepmc_counters_open(&set, events, 2, &error));
    }
    barepmc_counters_begin(&set);
    SPIN(1000);
    barepmc_counters_end(&set, counts);
    NEAR(counts[0], 2001, 4);
    NEAR(counts[1], 1000, 0);
    barepmc_counters_pause(&set, true);
    barepmc_counters_read(&set, counts);
    SPIN(1000);
    barepmc_counters_read(&set, later);
    CHECK(counts[0] > 2000 && later[0] == counts[0]);
    barepmc_counters_close(&set);

    // Retired branches, on both parts.
    events[1] = barepmc_raw(0xC4);
    OK(barepmc_counters_open(&set, events, 2, &error));
    barepmc_counters_begin(&set);
    SPIN(1000);
    barepmc_counters_end(&set, counts);
    NEAR(counts[1], 1000, 0);
    barepmc_counters_close(&set);

    events[1] = barepmc_spec("cycles,nonsense");
    CHECK(barepmc_counters_open(&set, events, 2, &error) == BAREPMC_BAD_SPEC);
    CHECK(error.event == 1 && error.value == 7 && holds(error.message, "unknown qualifier"));
    barepmc_counters_end(&set, counts);
    CHECK(counts[0] == 0);
    events[1] = barepmc_portable(99);
    CHECK(barepmc_counters_open(&set, events, 2, NULL) == BAREPMC_NO_SUCH_EVENT);
}

static void refusals(void)
{
    CHECK(!barepmc_pump() && !barepmc_is_measuring());
    CHECK(barepmc_add_cpu(NULL) == BAREPMC_NOT_INITIALISED);
    CHECK(barepmc_init(NULL, NULL) == BAREPMC_TOO_LITTLE_MEMORY);
    barepmc_setup setup = usual();
    setup.cpus = 2;
    CHECK(barepmc_init(&setup, &error) == BAREPMC_BAD_ARGUMENT && holds(error.message, "`cpu`"));
    setup = usual(), setup.flags = BAREPMC_COUNT;
    CHECK(barepmc_init(&setup, NULL) == BAREPMC_BAD_ARGUMENT);
    setup = usual(), setup.port = 0x2E8, setup.baud = 115200;
    CHECK(barepmc_init(&setup, NULL) == BAREPMC_NO_LINE);

    // A later header's struct is taken unless it sets a new field.
    struct { barepmc_setup setup; size_t added; } later = {usual(), 1};
    CHECK(barepmc_init_sized(&later.setup, sizeof later, NULL) == BAREPMC_BAD_ARGUMENT);
    later.added = 0, later.setup.memory_size = 100;
    CHECK(barepmc_init_sized(&later.setup, sizeof later, &error) == BAREPMC_TOO_LITTLE_MEMORY);

    // Nothing past the end of an earlier header's struct is read: here, all after the memory.
    setup = usual(), setup.memory_size = error.value, setup.flags = ~0u;
    OK(barepmc_init_sized(&setup, offsetof(barepmc_setup, local_apic), NULL));
    OK(barepmc_add_cpu(NULL));
    CHECK(barepmc_init(&setup, NULL) == BAREPMC_ALREADY_INITIALISED);
    CHECK(barepmc_start(NULL, 0, NULL, &error) == BAREPMC_NO_APIC && holds(error.message, "local_apic"));
    CHECK(barepmc_finish(NULL) == BAREPMC_NO_LINE);
    OK(barepmc_shut_down(NULL));
    CHECK(!barepmc_has_pmu() && barepmc_shut_down(NULL) == BAREPMC_NOT_INITIALISED);
    CHECK(barepmc_self_test(&(barepmc_setup){0}, NULL, NULL) == BAREPMC_NO_LINE);
}

static volatile unsigned periods, in_three_quarters, foreign_nmis;

static void on_overflow(const barepmc_overflow *overflow)
{
    periods += overflow->periods;
    if (overflow->registers && overflow->registers->instruction_pointer - (size_t)three_quarters < 16)
        in_three_quarters++;
}

static void after_nmi(const barepmc_registers *registers, bool handled)
{
    foreign_nmis += !handled && registers->code_segment == 8;
}

static void measurements(void)
{
    barepmc_setup setup = usual();
    setup.tasks = 4, setup.after_nmi = after_nmi;
    set_up(&setup);
    __asm__ volatile("int $2" : : : "memory");
    CHECK(foreign_nmis == 1 && barepmc_has_pmu());

    barepmc_probe probe = {.event = barepmc_portable(BAREPMC_INSTRUCTIONS), .period = 2, .call = on_overflow};
    CHECK(barepmc_start(&probe, 1, NULL, &error) == BAREPMC_PERIOD_TOO_SHORT);
    CHECK(error.event == 0 && error.value > 2 && holds(error.message, "too short"));
    probe.period = 10007;
    OK(barepmc_start(&probe, 1, NULL, NULL));
    CHECK(barepmc_start(NULL, 0, NULL, NULL) == BAREPMC_BUSY);
    work(5, false);
    OK(barepmc_stop(NULL));
    // 4,000,000 instructions, and the part of each NMI before the counters pause.
    NEAR(periods, 403, 6);
    NEAR(in_three_quarters, 302, 6);
    CHECK(foreign_nmis == 1);

    barepmc_task big = barepmc_task_spawned(7, "big", BAREPMC_NO_TASK);
    barepmc_task other = barepmc_task_spawned(8, "other", BAREPMC_NO_TASK);
    probe = (barepmc_probe){.event = barepmc_spec("instructions:k"), .flags = BAREPMC_COUNT | BAREPMC_PER_TASK};
    OK(barepmc_start(&probe, 1, &(barepmc_options){.task_name = "big"}, NULL));
    barepmc_task_switched(big);
    three_quarters();
    barepmc_task_switched(other);
    one_quarter();
    barepmc_task_switched(BAREPMC_NO_TASK);
    barepmc_total total;
    OK(barepmc_read_task(0, big, &total, NULL));
    NEAR(total.count, 600000, 500);
    CHECK(barepmc_read_task(0, other, &total, NULL) == BAREPMC_TASK_NOT_SELECTED);
    CHECK(barepmc_read(1, &total, NULL) == BAREPMC_NO_SUCH_PROBE);
    CHECK(barepmc_read_cpu(0, 1, &total, NULL) == BAREPMC_NO_SUCH_CPU);
    OK(barepmc_read(0, &total, NULL));
    CHECK(total.count > 800000 && !total.estimated);

    barepmc_region region;
    uint64_t count;
    barepmc_region_begin(&region, "a region with quite a long name");
    SPIN(1000);
    CHECK(barepmc_region_end(&region, &count, 1) == 1);
    print_number("counted in a region of 2001: ", count);
    CHECK(count >= 2001 && count <= 2001 + 40);
    OK(barepmc_shut_down(NULL));
}

static size_t send_slowly(const uint8_t *bytes, size_t count)
{
    if (!count || !(in(0x3FD) & 0x20)) return 0;
    out(0x3F8, *bytes);
    return 1;
}

static int32_t receive(void) { return in(0x3FD) & 1 ? in(0x3F8) : -1; }

static bool find_stack(size_t address, bool user, size_t *start, size_t *end)
{
    *start = (size_t)stack, *end = (size_t)stack_top;
    return !user && address >= *start && address < *end;
}

// How far below the caller's frame the stack has been written since the last call.
__attribute__((always_inline)) static inline size_t stack_used(void)
{
    volatile char *top, *byte = stack;
#ifdef __x86_64__
    __asm__ volatile("mov %%rsp, %0" : "=r"(top));
#else
    __asm__ volatile("mov %%esp, %0" : "=r"(top));
#endif
    while (byte < top && *byte == 0x5A) byte++;
    size_t used = top - byte;
    while (byte < top) *byte++ = 0x5A;
    return used;
}

// The guide gives these bounds.
static void stack_depths(void)
{
    barepmc_setup setup = usual();
    barepmc_probe probe = {.event = barepmc_spec("cycles")};
    setup.port = BAREPMC_COM2;
    stack_used();
    set_up(&setup);
    OK(barepmc_start(&probe, 1, NULL, NULL));
    size_t starting = stack_used();
    work(3, false);
    size_t nmi = stack_used();
    work(3, true);
    size_t pumping = stack_used();
    print_number("stack to start: ", starting);
    print_number("stack for an NMI: ", nmi);
    print_number("stack to pump: ", pumping);
    CHECK(starting <= 12288 && nmi <= 1024 && pumping <= 3072);
    OK(barepmc_shut_down(NULL));
}

// Takes a whole profile before the first byte is sent.
static void buffer_then_dump(void)
{
    barepmc_setup setup = usual();
    setup.send = send_slowly, setup.tasks = 1, setup.images = 1;
    setup.stacks_size = 0, setup.find_stack = find_stack;
    set_up(&setup);
    OK(barepmc_start(NULL, 0, NULL, NULL));
    OK(barepmc_image_loaded(&(barepmc_image){.name = "module.ko", .start = 0x800000, .end = 0x801000}, NULL));
    barepmc_task task = barepmc_task_spawned(1, "unnamed", BAREPMC_NO_TASK);
    barepmc_task_renamed(task, "early-boot");
    barepmc_task_switched(task);
    barepmc_region region;
    barepmc_region_begin(&region, "all-the-work");
    work(50, false);
    barepmc_region_end(&region, NULL, 0);
    barepmc_task_exited(task);
    OK(barepmc_finish(NULL));
}

// A table that fills no cache, and whose every line is read in turn.
volatile unsigned char big_table[1 << 20];

static void in_detail(void)
{
    barepmc_setup setup = usual();
    setup.port = 0x3F8, setup.baud = 115200, setup.flags = BAREPMC_TRANSMIT_ONLY;
    barepmc_probe probe = {.event = barepmc_portable(BAREPMC_DC_MISSES), .period = 1000, .flags = BAREPMC_DATA};
    set_up(&setup);
    CHECK(barepmc_start(&probe, 1, NULL, &error) == BAREPMC_NO_DETAIL && holds(error.message, "barepmc_use_detail"));
    OK(barepmc_shut_down(NULL));

    barepmc_use_detail(&setup);
    set_up(&setup);
    probe.flags = BAREPMC_EXACT | BAREPMC_COUNT;
    CHECK(barepmc_start(&probe, 1, NULL, &error) == BAREPMC_NO_DETAIL && error.event == 0);
    probe.flags = BAREPMC_DATA | BAREPMC_LAST_BRANCHES;
    OK(barepmc_start(&probe, 1, NULL, NULL));
    stack_used();
    for (size_t at = 0; at < 8 * sizeof big_table; at += 64) (void)big_table[at % sizeof big_table];
    size_t nmi = stack_used();
    print_number("stack for an NMI: ", nmi);
    CHECK(nmi <= 2048);
    OK(barepmc_finish(NULL));
}

static void on_invalid_opcode(void)
{
    barepmc_finish_after_panic();
    power_off();
}

static void die_on_debugcon(void)
{
    barepmc_setup setup = usual();
    setup.port = BAREPMC_DEBUGCON;
    set_up(&setup);
    set_gate(6, on_invalid_opcode);
    OK(barepmc_start(&(barepmc_probe){.event = barepmc_spec("instructions,period=100003")}, 1, NULL, NULL));
    work(10, true);
    work(40, false);
    __builtin_trap();
}

static volatile unsigned ticks;

struct frame { size_t ip, cs, flags, sp; };

__attribute__((interrupt)) static void on_tick(struct frame *frame)
{
    size_t *saved_frame_pointer = __builtin_frame_address(0);
    size_t sp = sizeof sp == 8 ? frame->sp : (size_t)&frame->sp;
    barepmc_timer_tick(&(barepmc_registers){*saved_frame_pointer, frame->ip, frame->cs, frame->flags, sp});
    barepmc_pump();
    ticks++;
    out(0x20, 0x20);
}

// The kernel's own timer, through the 8259, and a host on the kernel's own line.
static void own_timer(void)
{
    barepmc_setup setup = usual();
    setup.local_apic = 0, setup.tick_rate = 1000, setup.send = send_slowly, setup.receive = receive;
    set_up(&setup);
    OK(barepmc_wait_for_host(BAREPMC_FOREVER, NULL));
    set_gate(32, (void (*)(void))on_tick);
    out(0x20, 0x11), out(0x21, 32), out(0x21, 4), out(0x21, 1), out(0x21, 0xFE);
    out(0x43, 0x34), out(0x40, 1193 & 0xFF), out(0x40, 1193 >> 8);
    __asm__ volatile("sti");
    while (ticks < 600) work(1, false);
    __asm__ volatile("cli");
    OK(barepmc_finish(NULL));
}

static void rtc_timer(void)
{
    barepmc_setup setup = usual();
    setup.port = BAREPMC_COM1, setup.io_apic = 0xFEC00000, setup.flags = BAREPMC_RTC_TIMER;
    set_up(&setup);
    out(0x70, 0xB);
    uint8_t control = in(0x71);
    OK(barepmc_wait_for_host(BAREPMC_FOREVER, NULL));
    barepmc_total time = {0};
    while (time.count < 600000000 && barepmc_read(0, &time, NULL) == BAREPMC_OK) work(1, true);
    OK(barepmc_finish(NULL));
    out(0x70, 0xB);
    CHECK(in(0x71) == control);
}

#ifdef __x86_64__
#define GS_BASE 0xC0000101
#define OTHER_GS_BASE 0xC0000102

static const char per_cpu = 'k', users = 'u';
static volatile unsigned with_kernels_gs, with_another_gs;

static void set_base(uint32_t msr, size_t base)
{
    __asm__ volatile("wrmsr" : : "c"(msr), "a"(base), "d"(base >> 32) : "memory");
}

static char read_gs(void)
{
    char first;
    __asm__ volatile("mov %%gs:0, %0" : "=r"(first));
    return first;
}

static void note_gs(const barepmc_overflow *overflow)
{
    (void)overflow;
    read_gs() == per_cpu ? with_kernels_gs++ : with_another_gs++;
}

// NMIs in ring 0 with either GS loaded, as before and after a system call's SWAPGS.
static void swapped_gs(void)
{
    barepmc_setup setup = usual();
    set_up(&setup);
    // The kernel is also mapped at its load address, which is positive.
    set_base(GS_BASE, (size_t)&users & 0xFFFFFF);
    set_base(OTHER_GS_BASE, (size_t)&per_cpu);
    barepmc_probe probe = {.event = barepmc_portable(BAREPMC_INSTRUCTIONS), .period = 10007, .call = note_gs};
    set_gate(2, barepmc_nmi_entry_swapgs);
    OK(barepmc_start(&probe, 1, NULL, NULL));
    for (int round = 0; round < 100; round++) {
        SPIN(10000);
        CHECK(read_gs() == (round % 2 ? per_cpu : users));
        __asm__ volatile("swapgs");
    }
    CHECK(with_kernels_gs >= 199 && with_another_gs == 0);
    // The plain stub leaves GS as it is.
    set_gate(2, barepmc_nmi_entry);
    SPIN(10000);
    CHECK(with_another_gs > 0);
    OK(barepmc_shut_down(NULL));
}
#else
static void swapped_gs(void) {}
#endif

static unsigned jobs;

static void run_here(size_t cpu, void (*job)(void *), void *context)
{
    jobs += cpu == 0;
    job(context);
}

static void self_test(size_t flags, uint64_t tsc_hz)
{
    barepmc_setup setup = {.port = BAREPMC_COM1, .baud = 115200, .local_apic = 0xFEE00000, .tsc_hz = tsc_hz};
    barepmc_self_test_options options = {.run_on_cpu = run_here, .flags = flags};
    set_gate(2, barepmc_self_test_nmi_entry);
    barepmc_status status = barepmc_self_test(&setup, &options, &error);
    CHECK(jobs == 1);
    print_number("parts that failed: ", status == BAREPMC_SELF_TEST_FAILED ? error.value : status);
}

#ifdef __x86_64__
// The entry for one of the large pages of the fourth gigabyte, where the devices are.
static volatile uint64_t *device_entry(size_t address)
{
    uint64_t *table;
    __asm__("mov %%cr3, %0" : "=r"(table));
    table = (uint64_t *)(table[0] & ~0xFFF);
    return (uint64_t *)(table[3] & ~0xFFF) + (address >> 21 & 511);
}

static void set_device_entry(size_t address, uint64_t entry)
{
    *device_entry(address) = entry;
    __asm__ volatile("invlpg (%0)" : : "r"(address) : "memory");
}
#endif

// Tests twice, and moves the APIC's page in between, as a kernel does that leaves its boot mappings.
static void self_test_moved(void)
{
#ifdef __x86_64__
    barepmc_setup setup = {.port = BAREPMC_COM1, .baud = 115200, .local_apic = 0xC0000000};
    set_gate(2, barepmc_self_test_nmi_entry);
    set_device_entry(setup.local_apic, *device_entry(0xFEE00000));
    OK(barepmc_self_test(&setup, NULL, NULL));
    set_device_entry(setup.local_apic, 0);
#endif
    self_test(0, 0);
}

static void serve_host(const barepmc_setup *setup)
{
    set_up(setup);
    OK(barepmc_wait_for_host(BAREPMC_FOREVER, NULL));
    work(50, true);
    OK(barepmc_finish(NULL));
}

static size_t map_device(uint64_t physical, size_t size)
{
    CHECK(physical >> 30 == 3 && physical >> 21 == (physical + size - 1) >> 21);
#ifdef __x86_64__
    set_device_entry(physical, (physical & ~0x1FFFFF) | 0x9B);
#endif
    return physical;
}

static void on_virtio(void)
{
    static _Alignas(4096) char page[4096];
    uint64_t physical = (size_t)page & 0xFFFFFF;
    barepmc_setup setup = usual();
    CHECK(barepmc_use_virtio_console(&setup, page + 8, physical + 8, map_device, NULL) == BAREPMC_BAD_ARGUMENT);
    // The second call finds the device running, as one after `barepmc_shut_down` would.
    for (int call = 0; call < 2; call++)
        if (barepmc_use_virtio_console(&setup, page, physical, map_device, &error)) return print(error.message);
    serve_host(&setup);
}

#ifdef __x86_64__
// QEMU's PCs have no memory-mapped 16550, so each access to this unmapped address is passed on to COM1.
// The page fault maps plain memory there, for the one instruction that a debug trap then ends.
#define UART 0xC0000000
#define PLAIN_PAGE 0xE00000
#define TRAP_FLAG 0x100
#define FILLER 0xA5A5A500

static size_t stride, offset, bad_accesses;
static bool is_write;

__attribute__((interrupt)) static void before_access(struct frame *frame, uint64_t code)
{
    __asm__ volatile("mov %%cr2, %0" : "=r"(offset));
    offset -= UART, is_write = code & 2;
    if (offset % stride || offset / stride > 7) power_off();
    *(volatile uint32_t *)(PLAIN_PAGE + offset) = FILLER | (is_write ? 0 : in(BAREPMC_COM1 + offset / stride));
    set_device_entry(UART, PLAIN_PAGE | 0x83);
    frame->flags |= TRAP_FLAG;
}

__attribute__((interrupt)) static void after_access(struct frame *frame)
{
    uint32_t word = *(volatile uint32_t *)(PLAIN_PAGE + offset);
    if (is_write) {
        // A 32-bit write clears the filler, and a byte leaves it.
        bad_accesses += (word & ~0xFF) != (stride == 4 ? 0 : FILLER);
        out(BAREPMC_COM1 + offset / stride, word);
    }
    set_device_entry(UART, 0);
    frame->flags &= ~TRAP_FLAG;
}

static void on_mapped_uart(size_t its_stride)
{
    stride = its_stride;
    set_gate(1, (void (*)(void))after_access);
    set_gate(14, (void (*)(void))before_access);
    barepmc_setup setup = usual();
    setup.baud = 115200;
    CHECK(barepmc_use_mapped_uart(&setup, UART, 3, 48000000, NULL) == BAREPMC_BAD_ARGUMENT);
    CHECK(barepmc_use_mapped_uart(&setup, UART, stride, 2400000, NULL) == BAREPMC_NO_LINE);
    OK(barepmc_use_mapped_uart(&setup, UART, stride, 48000000, NULL));
    out(BAREPMC_COM1 + 3, 0x83);
    uint8_t divisor = in(BAREPMC_COM1);
    out(BAREPMC_COM1 + 3, 0x03);
    CHECK(divisor == 26);
    serve_host(&setup);
    CHECK(bad_accesses == 0);
}
#endif

void kernel_main(const char *command_line)
{
    if (holds(command_line, "part=calls")) counters(), refusals(), measurements(), stack_depths(), swapped_gs();
    if (holds(command_line, "part=dump")) buffer_then_dump();
    if (holds(command_line, "part=detail")) in_detail();
    if (holds(command_line, "part=panic")) die_on_debugcon();
    if (holds(command_line, "part=tick")) own_timer();
    if (holds(command_line, "part=rtc")) rtc_timer();
    if (holds(command_line, "part=virtio")) on_virtio();
#ifdef __x86_64__
    if (holds(command_line, "part=stride1")) on_mapped_uart(1);
    if (holds(command_line, "part=stride4")) on_mapped_uart(4);
#endif
    if (holds(command_line, "part=check")) self_test(0, 0);
    if (holds(command_line, "part=moved")) self_test_moved();
    if (holds(command_line, "part=khz")) self_test(0, 2400000);
    if (holds(command_line, "part=serve")) self_test(BAREPMC_SERVE, 0);
    print_number("checks passed: ", passed);
    power_off();
}
