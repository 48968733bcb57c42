// barepmc: x86 performance counters for kernels in C and C++. See docs/integration.md.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Generated from firmware/capi/src by `scripts/build header`.
//
// Every function runs in ring 0, with the System V calling convention (no -mregparm). None may be
// called in an NMI but the two that handle one, and `barepmc_print`. Pointers must be valid unless NULL
// is said to be allowed, strings are terminated, and nothing is kept after a call unless that is said.
//
// Structs that the kernel fills in may grow at their end. Zero the fields that you do not set.

#ifndef BAREPMC_H
#define BAREPMC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// For `barepmc_share_console`: the kernel reads the line, and gives each byte to `barepmc_filter_input`.
#define BAREPMC_SHARE_INPUT 1

// The most events in a measurement or a set of counters.
#define BAREPMC_MAX_EVENTS 16

// The first serial port.
#define BAREPMC_COM1 1016

// The second serial port.
#define BAREPMC_COM2 760

// The transmit-only debug console of QEMU and Bochs.
#define BAREPMC_DEBUGCON 233

// For `barepmc_probe.flags`: counts the event and takes no samples.
#define BAREPMC_COUNT 256

// For `barepmc_probe.flags`: samples without call chains.
#define BAREPMC_FLAT 512

// For `barepmc_probe.flags`: measures in ring 0 only.
#define BAREPMC_KERNEL_ONLY 1024

// For `barepmc_probe.flags`: measures in rings 1 to 3 only.
#define BAREPMC_USER_ONLY 2048

// For `barepmc_probe.flags`: also counts for each selected task, and samples only in those.
#define BAREPMC_PER_TASK 4096

// For `barepmc_probe.flags`: samples the last event of each period, and not a random one. A loop that
// keeps step with the period then gives a wrong profile.
#define BAREPMC_EXACT_PERIOD 8192

// For `barepmc_probe.flags`: copies the top of the stack for the host to unwind, for code without
// frame pointers. `depth` is then the bytes to copy, up to 4,096. The default is 1,024.
#define BAREPMC_COPY_STACK 16384

// For `barepmc_probe.flags`: each sample names the instruction that caused its event, or the one that
// ran next, as with perf's `:p`. This and the next three need `barepmc_use_detail`, and sampling at
// random points. Where the CPU cannot give the detail, the start is refused with the reason.
#define BAREPMC_PRECISE 1048576

// For `barepmc_probe.flags`: each sample names that instruction and no other, as with perf's `:pp`.
#define BAREPMC_EXACT 2097152

// For `barepmc_probe.flags`: as `BAREPMC_EXACT`, and with the data's address, source and latency.
#define BAREPMC_DATA 4194304

// For `barepmc_probe.flags`: each sample holds the last 4 to 32 branches that were taken.
#define BAREPMC_LAST_BRANCHES 8388608

// For `barepmc_options.flags`: also selects the tasks that a selected task spawns.
#define BAREPMC_DESCENDANTS 65536

// For `barepmc_options.flags`: logs the counts of each turn of a selected task.
#define BAREPMC_LOG_SWITCHES 131072

// For `barepmc_wait_for_host`.
#define BAREPMC_FOREVER 4294967295

// For `barepmc_self_test_options.flags`: also tries every event, without being asked to.
#define BAREPMC_SWEEP 16777216

// For `barepmc_self_test_options.flags`: never returns, and tests again whenever `barepmc check` or
// someone at a terminal asks. Without it, read the one report with `barepmc check --listen`.
#define BAREPMC_SERVE 33554432

// For `barepmc_setup.flags`: never reads from the line, whose input stays the kernel's.
#define BAREPMC_TRANSMIT_ONLY 1

// For `barepmc_setup.flags`: sends printable ASCII only.
#define BAREPMC_TEXT_SAFE 2

// For `barepmc_setup.flags`: with no PMU, samples with NMIs from the PIT's channel 0, which the
// kernel must not use. Needs `io_apic`.
#define BAREPMC_PIT_TIMER 4

// For `barepmc_setup.flags`: the same with the RTC. The kernel must leave IRQ 8 and the CMOS ports
// alone while time is sampled.
#define BAREPMC_RTC_TIMER 8

// For `barepmc_setup.flags`: `timer_pin` is the timer's pin on the I/O APIC. Otherwise that is 2
// for the PIT and 8 for the RTC.
#define BAREPMC_TIMER_PIN 16

// For `barepmc_setup.flags`: ring 0 may run code that it cannot read, because it is execute-only,
// paged on demand, or in a segment with a base of its own. Otherwise the NMI copies a few bytes
// around some interrupted instructions, by which the host checks its ELF files.
#define BAREPMC_UNREADABLE_CODE 32

// For `barepmc_setup.flags`: for a kernel with small stacks. The calls that set up, start, pump, stop
// and finish run on stacks of the driver's own, which take 16 KiB of `memory` for each CPU. Interrupts
// stay as they are, so the kernel's handlers and callbacks may run there too. They have 3 KiB, and must
// not find their thread or CPU from the stack pointer.
#define BAREPMC_OWN_STACKS 128

// The result of a call. A refusal leaves any running measurement alone. Later versions may add values.
enum barepmc_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Success.
  BAREPMC_OK = 0,
  // A refusal that this header has no name for. The message explains it.
  BAREPMC_REFUSED = 1,
  // An argument or a field is missing, unknown or contradicts another.
  BAREPMC_BAD_ARGUMENT = 2,
  // An event spec is wrong from byte `value` on.
  BAREPMC_BAD_SPEC = 3,
  // The setup names no line, or the device is not there.
  BAREPMC_NO_LINE = 4,
  // The CPU has no usable counters.
  BAREPMC_NO_PMU = 5,
  // Sampling needs `local_apic`.
  BAREPMC_NO_APIC = 6,
  // Sampling time needs a timer or `tick_rate`.
  BAREPMC_NO_TIMER = 7,
  // The CPU does not have the event.
  BAREPMC_NO_SUCH_EVENT = 8,
  // The emulated PMU does not model the event.
  BAREPMC_NOT_MODELLED = 9,
  // The event sets bits or an MSR that the CPU does not have.
  BAREPMC_BAD_ENCODING = 10,
  // No counter that can count the event is free.
  BAREPMC_NO_COUNTER_FREE = 11,
  // The period is below `value`.
  BAREPMC_PERIOD_TOO_SHORT = 12,
  // The period is above `value`.
  BAREPMC_PERIOD_TOO_LONG = 13,
  // CPU `value` was not added.
  BAREPMC_NO_SUCH_CPU = 14,
  // No live task has the id `value`.
  BAREPMC_NO_SUCH_TASK = 15,
  // Tasks were selected, but the setup has no room for any.
  BAREPMC_NO_TASK_HOOKS = 16,
  // There were no events, or too many.
  BAREPMC_EVENT_COUNT = 17,
  // Time can only be sampled, and only by itself.
  BAREPMC_TIME_NOT_ALONE = 18,
  // A measurement is running or still being sent.
  BAREPMC_BUSY = 19,
  // No measurement is running.
  BAREPMC_NOT_RUNNING = 20,
  // `barepmc_init` has not succeeded.
  BAREPMC_NOT_INITIALISED = 21,
  // The driver, or this CPU, was already set up.
  BAREPMC_ALREADY_INITIALISED = 22,
  // The lent memory is smaller than `value` bytes.
  BAREPMC_TOO_LITTLE_MEMORY = 23,
  // The line or a CPU did not respond in time.
  BAREPMC_TIMED_OUT = 24,
  // The event needs a pair of counters, or works only when it is sampled precisely.
  BAREPMC_UNSUPPORTED = 25,
  // `value` parts of the self-test failed.
  BAREPMC_SELF_TEST_FAILED = 26,
  // No host started a measurement while the kernel waited.
  BAREPMC_NO_HOST = 27,
  // The measurement has no probe at that position.
  BAREPMC_NO_SUCH_PROBE = 28,
  // The probe is not per task, or the task is not selected.
  BAREPMC_TASK_NOT_SELECTED = 29,
  // More than 16 tasks were selected by id.
  BAREPMC_TOO_MANY_TASK_IDS = 30,
  // `tsc_hz` is too low to be in hertz.
  BAREPMC_CLOCK_TOO_SLOW = 31,
  // Samples of the event cannot hold the instruction, the data or the branches that were asked for.
  BAREPMC_NO_DETAIL = 32,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum barepmc_status barepmc_status;
#else
typedef uint32_t barepmc_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The events that go by one name on every CPU that has them.
enum barepmc_portable_id
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Core cycles while not halted.
  BAREPMC_CYCLES = 1,
  // Retired instructions.
  BAREPMC_INSTRUCTIONS = 2,
  // Cycles of a constant clock while not halted.
  BAREPMC_REF_CYCLES = 3,
  // Requests to the last-level cache.
  BAREPMC_CACHE_REFERENCES = 4,
  // Misses in the last-level cache.
  BAREPMC_CACHE_MISSES = 5,
  // Retired branches.
  BAREPMC_BRANCHES = 6,
  // Retired branches that were mispredicted.
  BAREPMC_BRANCH_MISSES = 7,
  // Misses in the L1 data cache.
  BAREPMC_DC_MISSES = 8,
  // Misses in the L1 instruction cache.
  BAREPMC_IC_MISSES = 9,
  // Misses in the instruction TLB.
  BAREPMC_ITLB_MISSES = 10,
  // Misses in the data TLB.
  BAREPMC_DTLB_MISSES = 11,
  // Hardware interrupts taken.
  BAREPMC_INTERRUPTS = 12,
  // Nanoseconds, which can be sampled without a PMU.
  BAREPMC_TIME = 256,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum barepmc_portable_id barepmc_portable_id;
#else
typedef uint32_t barepmc_portable_id;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Counters on one CPU. They need no `barepmc_init`, interrupt or line, and are used and closed on
// the CPU that opened them.
typedef struct barepmc_counters {
  // Private.
  uint64_t storage[256];
} barepmc_counters;

// What to count, from `barepmc_portable`, `barepmc_raw` or `barepmc_spec`. All zeros mean cycles, or
// in a measurement on a CPU with no PMU, time.
typedef struct barepmc_event {
  // Private.
  uint64_t value;
  // Private.
  size_t kind;
  // Private.
  const char *spec;
  // Private.
  const void *parser;
} barepmc_event;

// The particulars of a refusal. A function that takes one fills it in if it fails, and accepts NULL.
typedef struct barepmc_error {
  // What the function returned.
  barepmc_status status;
  // The position of the event at fault, or -1.
  int32_t event;
  // The number that the status speaks of, or 0.
  uint64_t value;
  // The cause and the remedy, as a terminated string.
  char message[176];
} barepmc_error;

// The driver's name for a task, for the kernel to keep with it.
typedef uint32_t barepmc_task;

// An ELF file that the kernel has loaded.
typedef struct barepmc_image {
  // The name or path by which the host finds the file.
  const char *name;
  // The page that holds the start of its lowest segment.
  size_t start;
  // The end of its highest segment.
  size_t end;
  // The task in whose address space it is, with that task's children. By default, every task's.
  size_t task;
  // Its GNU build id, bare or as the whole note, or NULL.
  const void *build_id;
  // The size of that.
  size_t build_id_size;
} barepmc_image;

// The state of interrupted code.
typedef struct barepmc_registers {
  // RBP or EBP.
  size_t frame_pointer;
  // RIP or EIP.
  size_t instruction_pointer;
  // CS.
  size_t code_segment;
  // RFLAGS or EFLAGS.
  size_t flags;
  // RSP or ESP. An i686 pushes it only when the ring changes; otherwise it is the address just
  // past the pushed EFLAGS.
  size_t stack_pointer;
} barepmc_registers;

// An overflow, as a probe's `call` sees it. Later versions may add fields at its end.
typedef struct barepmc_overflow {
  // The periods since the last call: 1, unless the NMI was late or throttled.
  uint64_t periods;
  // The probe's position.
  size_t event;
  // The CPU.
  size_t cpu;
  // The interrupted state, or NULL if the overflow fell within one of the driver's hooks.
  const struct barepmc_registers *registers;
  // The task that was running.
  barepmc_task task;
} barepmc_overflow;

// One event, and what to do with it. All zeros give the best profile that the CPU can, with call chains.
typedef struct barepmc_probe {
  // The event.
  struct barepmc_event event;
  // Events between samples or calls. By default the driver chooses, and stretches it to fit the line.
  uint64_t period;
  // Any of the flags for probes.
  uint32_t flags;
  // The most callers to keep with a sample, up to 128. The default is 64.
  uint32_t depth;
  // Called once in each period, instead of sampling. It runs in the NMI, and must not lock, fault,
  // touch FPU or SSE state, or call the driver.
  void (*call)(const struct barepmc_overflow *overflow);
  // The CPUs to measure on. By default, all.
  const size_t *cpus;
  // How many those are.
  size_t cpu_count;
} barepmc_probe;

// The rest of a measurement. Per-task probes select all tasks unless some are named here.
// Naming or logging tasks is refused unless some probe has `BAREPMC_PER_TASK`.
typedef struct barepmc_options {
  // Selects every task with this name, now or later.
  const char *task_name;
  // Selects the tasks with these ids. They must be live, unless the kernel has yet to report one.
  const uint64_t *task_ids;
  // How many those are, up to 16.
  size_t task_id_count;
  // Any of the flags for options.
  uint32_t flags;
  // Sends the counts at this interval, and not only at the end.
  uint32_t read_every_ms;
} barepmc_options;

// A region that has begun. Regions may nest.
typedef struct barepmc_region {
  // Private.
  uint64_t storage[32];
} barepmc_region;

// What the kernel tells the driver once. Zero is every field's default, and only `memory` is needed.
// The line is either `port` or `send`. The functions from `cpu` to `after_nmi` are called in NMIs,
// and must not lock, fault, touch FPU or SSE state, or call the driver.
typedef struct barepmc_setup {
  // Memory that is the driver's from now on, mapped in every address space.
  void *memory;
  // 256 KiB suits one CPU. Add 128 KiB for each further one.
  size_t memory_size;
  // Where the local APIC's page is mapped, uncached. Sampling needs it. In x2APIC mode, any
  // value but 0 will do.
  size_t local_apic;
  // Memory that holds ring 0 stacks, and that can all be read at any time without a fault.
  const void *stacks;
  // Its size.
  size_t stacks_size;
  // The I/O port of a 16550, or `BAREPMC_DEBUGCON`.
  uint32_t port;
  // The rate to set the 16550 to. With 0, the kernel has set it up.
  uint32_t baud;
  // Any of the flags for the setup.
  uint32_t flags;
  // See `BAREPMC_TIMER_PIN`.
  uint32_t timer_pin;
  // Where the I/O APIC's page is mapped, uncached. Only the timers need it.
  size_t io_apic;
  // How often a second each CPU calls `barepmc_timer_tick`.
  size_t tick_rate;
  // How many CPUs `cpu` numbers. The default is 1.
  size_t cpus;
  // How many tasks can live at once, if the kernel reports them.
  size_t tasks;
  // How many modules and programs can be loaded at once. The default is 16.
  size_t images;
  // The rate of the time-stamp counter, in Hz. By default it is taken from CPUID, or measured in 10 ms
  // against the PIT's speaker channel.
  uint64_t tsc_hz;
  // The kernel's GNU build id, bare or as the whole note. It must stay in place.
  const void *build_id;
  // Its size.
  size_t build_id_size;
  // Sends as many bytes as the device takes now, unchanged, and returns how many. It must not wait.
  size_t (*send)(const uint8_t *bytes, size_t count);
  // Returns a byte from the host, or -1 if none has arrived.
  int32_t (*receive)(void);
  // Says whether all that `send` took has left the device.
  bool (*is_idle)(void);
  // Returns the calling CPU's index, below `cpus`.
  size_t (*cpu)(void);
  // If `address` is on a stack outside `stacks` that can all be read now, writes that stack's
  // bounds and returns true.
  bool (*find_stack)(size_t address, bool user, size_t *start, size_t *end);
  // Reads an aligned word of any other stack. `address` may be anything, and must be refused
  // unless it is plain memory of that privilege.
  bool (*read_word)(size_t address, bool user, size_t *word);
  // If the current task entered the kernel from ring 3, writes the registers that it had and
  // returns true.
  bool (*user_registers)(struct barepmc_registers *registers);
  // Called by the entry stubs after each NMI. NMIs merge, so poll other sources even if `handled`.
  void (*after_nmi)(const struct barepmc_registers *registers, bool handled);
  // The virtual address of physical address 0, if the kernel maps physical memory in one piece, in
  // every address space. The driver then reads user stacks by walking the page tables.
  size_t direct_map;
  // How many bytes are mapped there, or 0 for none. Each page table and each cached user page among
  // them must be plain memory. `read_word` is still asked for whatever the walk refuses.
  size_t direct_map_size;
  // Private. `barepmc_use_detail` or `barepmc_use_heap_blocks` sets it.
  const void *detail;
} barepmc_setup;

// What the self-test needs beyond a `barepmc_setup`.
typedef struct barepmc_self_test_options {
  // Calls `job(context)` in ring 0 on the CPU with this index, and waits for it. A setup with
  // several `cpus` needs it.
  void (*run_on_cpu)(size_t cpu, void (*job)(void *context), void *context);
  // Retires this many instructions in ring 3 on the calling CPU, and far fewer in ring 0. Without
  // it, that ring is not tested.
  void (*in_ring_3)(size_t instructions);
  // Any of the flags for the self-test.
  size_t flags;
} barepmc_self_test_options;

// A count.
typedef struct barepmc_total {
  // The events.
  uint64_t count;
  // Whether the event shared its counter, so that `count` is scaled up from a part of the time.
  bool estimated;
  // Zero, for later versions.
  uint64_t reserved[2];
} barepmc_total;

// No task: the idle loop, or the kernel before its scheduler runs.
#define BAREPMC_NO_TASK 0

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes the line the kernel's console too, for `barepmc_print`. `flags` is 0 or `BAREPMC_SHARE_INPUT`.
// Call it before the first pump or wait, and before or after `barepmc_init`.
void barepmc_share_console(uint32_t flags);

// Takes a byte that the kernel has read from the line, and calls `on_key` with each that is not the
// driver's: usually that byte, or none. The next pump acts on the others. A typed `@` may open a
// request, so it comes back only with the next key.
void barepmc_filter_input(uint8_t byte, void (*on_key)(uint8_t key));

// Sends text unchanged between frames, and waits until the line has taken it. Any CPU may call it in
// any context. An NMI may interrupt the line's own `send`, which a UART bears, so do not call it there
// on a virtio console. It returns false, and sends nothing, while no line is set up.
bool barepmc_print(const char *text, size_t length);

// Takes a counter for each of `count` events, and starts them at 0. If it fails, the other
// functions may still be called, and give counts of 0.
barepmc_status barepmc_counters_open(struct barepmc_counters *counters,
                                     const struct barepmc_event *events,
                                     size_t count,
                                     struct barepmc_error *error);

// Marks the beginning of the code to be counted.
void barepmc_counters_begin(struct barepmc_counters *counters);

// Writes each event's count since `barepmc_counters_begin`, less the cost of these two calls.
void barepmc_counters_end(struct barepmc_counters *counters, uint64_t *counts);

// Writes each event's total. A running counter must be read at least once a minute.
void barepmc_counters_read(struct barepmc_counters *counters, uint64_t *counts);

// Pauses the counters, or lets them go on.
void barepmc_counters_pause(struct barepmc_counters *counters, bool paused);

// Gives the counters back.
void barepmc_counters_close(struct barepmc_counters *counters);

// Opens counters, calls `work`, writes what that counted, and closes them. If they cannot be opened,
// it still calls `work`, and the counts are 0.
barepmc_status barepmc_measure(const struct barepmc_event *events,
                               size_t count,
                               void (*work)(void *context),
                               void *context,
                               uint64_t *counts,
                               struct barepmc_error *error);

// For `barepmc_setup.cpu`: numbers up to 1,024 CPUs by their APIC ids. Where those run from 0 with no
// gaps, a CPU's number is its id. It runs CPUID, which under a hypervisor is an exit in each NMI, task
// switch and pump, so prefer the kernel's own per-CPU data if an NMI can reach that.
size_t barepmc_cpu_by_apic_id(void);

// The event with this `barepmc_portable_id`.
struct barepmc_event barepmc_portable(uint32_t id);

// The event with this value of the select register, such as 0x412E. Its ring, interrupt and enable
// bits are ignored.
struct barepmc_event barepmc_raw(uint64_t select);

// The event that `barepmc -e SPEC` would name, such as "l2_rqsts.miss:k" or "r412e". The call that
// takes the event reads the string, and reports any mistake. Only a kernel that uses this function
// links the parser and the event tables.
struct barepmc_event barepmc_spec(const char *spec);

// Reports a new task, before it first runs. `id` is the kernel's own number for it. A name of over
// 64 bytes has its middle replaced by a hash, and a byte that is not UTF-8 is written in hexadecimal.
barepmc_task barepmc_task_spawned(uint64_t id, const char *name, barepmc_task parent);

// Reports that this CPU now runs `next`. Call it where the scheduler cannot be preempted, and before
// another CPU can pick up the task that is leaving.
void barepmc_task_switched(barepmc_task next);

// Reports a task's new name.
void barepmc_task_renamed(barepmc_task task, const char *name);

// Reports that a task has ended.
void barepmc_task_exited(barepmc_task task);

// Call `barepmc_image_loaded`, which passes the size.
barepmc_status barepmc_image_loaded_sized(const struct barepmc_image *image,
                                          size_t size,
                                          struct barepmc_error *error);

// Frees the room of the image that begins at `start`. A task's images are freed when it exits.
void barepmc_image_unloaded(barepmc_task task, size_t start);

// Call `barepmc_start`, which passes the sizes.
barepmc_status barepmc_start_sized(const struct barepmc_probe *probes,
                                   size_t count,
                                   size_t probe_size,
                                   const struct barepmc_options *options,
                                   size_t options_size,
                                   struct barepmc_error *error);

// Whether a measurement is running on any CPU, or about to.
bool barepmc_is_measuring(void);

// Stops the measurement on every CPU. Its counts are then final, and later pumps send the rest.
barepmc_status barepmc_stop(struct barepmc_error *error);

// Handles an NMI, for a kernel with its own entry code. Returns whether it was the driver's.
bool barepmc_handle_nmi(const struct barepmc_registers *registers);

// The address for the interrupt gate of vector 2. Only the CPU may call it. On x86_64, a kernel that
// uses SYSCALL or the red zone must give the gate an IST stack on each CPU.
void barepmc_nmi_entry(void);

// The same, for a kernel whose callbacks need SWAPGS. It swaps unless the GS base is negative, as the
// kernel's must be and user code's never. On i686 it does not differ.
void barepmc_nmi_entry_swapgs(void);

// Reports a tick of the kernel's own timer on this CPU. With no PMU and no NMI timer, these are the
// samples. See `tick_rate`.
void barepmc_timer_tick(const struct barepmc_registers *registers);

// Does what a measurement needs of this CPU. Only a kernel with several CPUs and no `local_apic`
// calls it, now and then on each.
void barepmc_poll(void);

// Takes the host's requests and sends what the line has room for, without waiting. Returns whether
// there is more to send now. Call it about once a millisecond, from any CPU, but not in an NMI.
bool barepmc_pump(void);

// Pumps until a host starts a measurement, and returns as soon as that runs on every CPU.
barepmc_status barepmc_wait_for_host(uint32_t milliseconds, struct barepmc_error *error);

// Stops any measurement and sends all of it. It gives up if the line takes nothing for ten seconds.
barepmc_status barepmc_finish(struct barepmc_error *error);

// As `barepmc_finish`, for a kernel that is dying: it takes over the driver's locks that this CPU
// held, and tells the host. No code that this CPU was running when it failed may ever run again.
void barepmc_finish_after_panic(void);

// Begins a region. `name` must last until its end, and with NULL the region is not logged.
// Passes with one name are summed. A name of over 128 bytes has its middle replaced by a hash, a byte
// that is not UTF-8 is written in hexadecimal, and an empty name is logged as `(unnamed)`.
void barepmc_region_begin(struct barepmc_region *region, const char *name);

// Ends a region, and logs what the running measurement counted in it, less the cost of measuring.
// Up to 40 instructions of these two calls remain in it; `barepmc_counters` are exact.
// Also writes the counts of the first `count` probes, which may be 0. Bit i of the result says
// whether probe i has a count: not if events took turns or the region moved to another CPU.
uint32_t barepmc_region_end(struct barepmc_region *region, uint64_t *counts, size_t count);

// Call `barepmc_self_test`, which passes the sizes.
barepmc_status barepmc_self_test_sized(const struct barepmc_setup *setup,
                                       size_t setup_size,
                                       const struct barepmc_self_test_options *options,
                                       size_t options_size,
                                       struct barepmc_error *error);

// Says whether an NMI came from the counter under test, for a kernel with its own entry code. Call
// it before anything else.
bool barepmc_self_test_handle_nmi(void);

// As `barepmc_nmi_entry`, for the time of the self-test.
void barepmc_self_test_nmi_entry(void);

// Lets samples hold the instruction that caused their event, its data and the last branches, where the
// CPU has PEBS, IBS or last branch records. Call it before `barepmc_init`. It takes about 3 KiB of
// `memory` for each CPU, which the CPU itself then writes to, in any ring. Only a kernel that calls this
// links the code.
void barepmc_use_detail(struct barepmc_setup *setup);

// Makes the setup's line a memory-mapped 16550, in place of `port`. Its registers are mapped uncached
// at `address`, `stride` bytes apart. If `setup->baud` is not 0, it is set to that rate, and `clock_hz`
// is its input clock. Call this before `barepmc_init` or `barepmc_self_test`, and not while either has
// a line.
barepmc_status barepmc_use_mapped_uart(struct barepmc_setup *setup,
                                       size_t address,
                                       size_t stride,
                                       uint32_t clock_hz,
                                       struct barepmc_error *error);

// Makes the setup's line the first virtio console on PCI, in place of `port`, and resets that device.
// `page` is 4,096 bytes with that alignment, which the driver keeps, and `physical` is their physical
// address. `map` returns where some of the device's registers are mapped, uncached and for good, or 0.
// Nothing else may use PCI's configuration ports meanwhile. Call this before `barepmc_init` or
// `barepmc_self_test`, and not while either has a line.
barepmc_status barepmc_use_virtio_console(struct barepmc_setup *setup,
                                          void *page,
                                          uint64_t physical,
                                          size_t (*map)(uint64_t physical, size_t size),
                                          struct barepmc_error *error);

// Call `barepmc_init`, which passes the size.
barepmc_status barepmc_init_sized(const struct barepmc_setup *setup,
                                  size_t size,
                                  struct barepmc_error *error);

// Adds the calling CPU, once its local APIC is in its final mode and its NMI handler is in place.
// It joins any running measurement. Having no PMU is no error.
barepmc_status barepmc_add_cpu(struct barepmc_error *error);

// Whether a CPU that was added has performance counters.
bool barepmc_has_pmu(void);

// Stops any measurement, drops what has not been sent, and gives the memory back. `barepmc_init`
// may then be called again, as by a kernel that has moved itself. No other CPU may be in the driver
// or call it meanwhile. If a CPU does not stop, the driver stays set up.
barepmc_status barepmc_shut_down(struct barepmc_error *error);

// Reads the probe at position `event` of the running or the last measurement, summed over all CPUs.
barepmc_status barepmc_read(size_t event, struct barepmc_total *total, struct barepmc_error *error);

// The same for one CPU.
barepmc_status barepmc_read_cpu(size_t event,
                                size_t cpu,
                                struct barepmc_total *total,
                                struct barepmc_error *error);

// The same for a selected task, of a per-task probe.
barepmc_status barepmc_read_task(size_t event,
                                 barepmc_task task,
                                 struct barepmc_total *total,
                                 struct barepmc_error *error);

// As `barepmc_use_detail`, and a sample's data also gets the name of the heap block that held it. Only a
// kernel that calls this links the code.
void barepmc_use_heap_blocks(struct barepmc_setup *setup);

// Lends the memory for the table of heap blocks, for good: up to 116 bytes on x86_64, and 80 on i686,
// for each block that can be in use at once. It may come before `barepmc_init`. Until this call, reports
// of blocks do nothing. It returns false if there is a table already, or if the memory holds no block.
bool barepmc_blocks_init(void *memory, size_t size);

// Reports that the `size` bytes at `start` are now a block. `name` is not copied, and must stay in place
// even after the block is freed. It replaces any block with the same `start`. Any CPU may call this,
// under any lock, but not in an NMI.
void barepmc_block_allocated(void *start, size_t size, const char *name);

// Reports the end of the block at `start`, before its memory can be handed out again. Any other address
// is ignored.
void barepmc_block_freed(void *start);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BAREPMC_H */


#ifndef BAREPMC_INLINE_H
#define BAREPMC_INLINE_H

// Takes the lent memory and opens the line. Until it has returned, make no call from another CPU.
// Each CPU then calls `barepmc_add_cpu`. Before that, hooks and pumps do nothing.
static inline barepmc_status barepmc_init(const barepmc_setup *setup, barepmc_error *error)
{
  return barepmc_init_sized(setup, sizeof *setup, error);
}

// Starts `count` probes on every CPU, with no host. Samples wait in memory until the kernel pumps.
// With NULL for `probes` it starts the default profile. `options` may be NULL.
static inline barepmc_status barepmc_start(const barepmc_probe *probes, size_t count,
                                           const barepmc_options *options, barepmc_error *error)
{
  return barepmc_start_sized(probes, count, sizeof *probes, options, sizeof *options, error);
}

// Reports a module or a program, before it runs. It replaces any that it overlaps.
static inline barepmc_status barepmc_image_loaded(const barepmc_image *image, barepmc_error *error)
{
  return barepmc_image_loaded_sized(image, sizeof *image, error);
}

// Tests each counter of each CPU, and writes what it finds to the line as text. It needs no
// `barepmc_init`, and must not run during a measurement. Of the setup it uses the line, `cpus`,
// `tsc_hz` and `local_apic`; with the last, vector 2 must lead to `barepmc_self_test_nmi_entry`.
// `options` may be NULL. Only a kernel that calls this links the test and the event tables.
static inline barepmc_status barepmc_self_test(const barepmc_setup *setup,
                                               const barepmc_self_test_options *options,
                                               barepmc_error *error)
{
  return barepmc_self_test_sized(setup, sizeof *setup, options, sizeof *options, error);
}

#endif  /* BAREPMC_INLINE_H */
