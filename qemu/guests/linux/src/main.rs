//! Measures workloads of known length through Linux's own PMU driver, and prints `=NAME VALUE`
//! lines. For `perf record`, it instead runs the workload that its argument names.

#![no_std]
#![no_main]

mod precise;
mod sys;

use core::arch::asm;
use core::ffi::{CStr, c_char};
use core::fmt::Write;

use sys::Stdout;

/// Linux's generic hardware events.
const CYCLES: u64 = 0;
const INSTRUCTIONS: u64 = 1;
const BRANCHES: u64 = 4;

const PAGE: usize = 4096;

/// Retires two instructions, one of them a branch, `times` times.
#[inline(always)]
fn spin(times: u32) {
    // SAFETY: only the register given changes.
    unsafe { asm!("2: dec {0:e}", "jnz 2b", inout(reg) times => _) };
}

#[unsafe(no_mangle)]
#[inline(never)]
fn three_quarters() {
    spin(30_000_000);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn one_quarter() {
    spin(10_000_000);
}

/// Spins beneath `calls` more calls of itself.
#[inline(never)]
fn descend(calls: u32) {
    match calls {
        0 => spin(20_000_000),
        _ => descend(core::hint::black_box(calls - 1)),
    }
    // Keeps the call from becoming a jump.
    core::hint::black_box(());
}

/// Retires six instructions `times` times: a system call, and a REP that takes two page faults.
#[inline(never)]
fn cross_rings(fresh: *mut u8, times: usize) {
    // SAFETY: the caller gives `2 * times` pages to overwrite, and `getpid` has no effect.
    unsafe {
        asm!(
            "2: mov eax, {getpid}",
            #[cfg(target_arch = "x86_64")] "syscall",
            #[cfg(target_arch = "x86")] "int 0x80",
            "mov ecx, {length}",
            "rep stosb",
            "dec edx",
            "jnz 2b",
            getpid = const sys::GETPID, length = const 2 * PAGE,
            inout("edi") fresh => _, inout("edx") times => _, out("eax") _, out("ecx") _,
            clobber_abi("C"),
        );
    }
}

/// A counter of this process's events in ring 3.
struct Counter(usize);

impl Counter {
    fn open(event: u64, period: u64) -> Self {
        const SAMPLE_IP: u64 = 1;
        const DISABLED_AND_USER_ONLY: u64 = 1 | 1 << 5 | 1 << 6;
        // The first version of `perf_event_attr`: type 0 with its size, then the event.
        let attributes = [
            64 << 32,
            event,
            period,
            SAMPLE_IP,
            0,
            DISABLED_AND_USER_ONLY,
            0,
            0,
        ];
        let (this_process, any_cpu, no_group) = (0, usize::MAX, usize::MAX);
        let arguments = [
            attributes.as_ptr() as usize,
            this_process,
            any_cpu,
            no_group,
        ];
        // SAFETY: the attributes are as long as they say.
        Self(unsafe { sys::call(sys::PERF_EVENT_OPEN, arguments) })
    }

    fn measure(self, work: impl FnOnce()) -> u64 {
        const ENABLE: usize = 0x2400;
        const DISABLE: usize = 0x2401;
        let mut count = 0_u64;
        // SAFETY: the only pointer is to the eight bytes of `count`.
        unsafe {
            sys::call(sys::IOCTL, [self.0, ENABLE]);
            work();
            sys::call(sys::IOCTL, [self.0, DISABLE]);
            sys::call(sys::READ, [self.0, &raw mut count as usize, 8]);
            sys::call(sys::CLOSE, [self.0]);
        }
        count
    }
}

/// The samples that Linux records of 40 million instructions, at a period of 100,003.
fn samples() -> usize {
    const DATA_HEAD: usize = 1024;
    const RECORD_SAMPLE: u32 = 9;
    let counter = Counter::open(INSTRUCTIONS, 100_003);
    let ring = sys::map(9 * PAGE, Some(counter.0));
    counter.measure(|| spin(20_000_000));
    let (mut samples, mut offset) = (0, 0);
    // SAFETY: the kernel has stopped writing. The ring, which was never consumed and so has not
    // wrapped, holds whole records up to its head, each starting with its type and size.
    unsafe {
        while offset < ring.add(DATA_HEAD).cast::<usize>().read_volatile() {
            let record = ring.add(PAGE + offset);
            samples += usize::from(record.cast::<u32>().read() == RECORD_SAMPLE);
            offset += usize::from(record.add(6).cast::<u16>().read());
        }
    }
    samples
}

#[inline(never)]
fn count_crossings(times: usize) -> u64 {
    let fresh = sys::map(2 * times * PAGE, None);
    Counter::open(INSTRUCTIONS, 0).measure(|| cross_rings(fresh, times))
}

#[inline(always)]
fn run(workload: &[u8]) {
    match workload {
        // With the first call, `main` and `_start`, 18 frames.
        b"long" => descend(core::hint::black_box(15)),
        b"split" => {
            three_quarters();
            one_quarter();
        }
        b"numbered" => precise::numbered(),
        b"branching" => precise::branching(),
        b"tables" => precise::tables(),
        b"sharing" => precise::sharing(),
        _ => panic!("there is no such workload"),
    }
}

extern "C" fn main(argc: usize, argument: *const c_char) -> ! {
    if argc > 1 {
        // SAFETY: Linux passes C strings.
        run(unsafe { CStr::from_ptr(argument) }.to_bytes());
        sys::exit(0);
    }
    for (name, event) in [
        ("instructions", INSTRUCTIONS),
        ("cycles", CYCLES),
        ("branches", BRANCHES),
    ] {
        let count = Counter::open(event, 0).measure(|| spin(1_000_000));
        writeln!(Stdout, "={name} {count}").unwrap();
    }
    let [long, short] = [101, 1].map(|times| count_crossings(core::hint::black_box(times)));
    writeln!(Stdout, "=crossings {}", long - short).unwrap();
    writeln!(Stdout, "=samples {}", samples()).unwrap();
    sys::exit(0)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let _ = writeln!(Stdout, "{info}");
    sys::exit(1)
}
