//! Workloads for precise sampling. Each instruction that matters has a symbol of its own.

use core::arch::global_asm;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::sys;

const LINE: usize = 64;
/// Twice the level 2 cache.
const TABLE: usize = 512 * 1024;

/// Defines functions whose instructions or runs of them are functions too, to perf.
macro_rules! labelled {
    ($($name:ident: $code:literal,)*) => {
        global_asm!(".text", $(concat!(
            ".globl ", stringify!($name), "\n.type ", stringify!($name), ", @function\n",
            stringify!($name), ": ", $code, "\n.size ", stringify!($name), ", . - ", stringify!($name)
        ),)*);
    };
}

labelled! {
    // Each of the seven leaves in EAX the number that ends its name.
    numbered: "mov ecx, 1000000",
    mov_1: "mov eax, 1",
    call_1: "call mov_2",
    mov_3: "mov eax, 3",
    dec_3: "dec ecx",
    jnz_3: "jnz mov_1",
    numbered_end: "ret",
    mov_2: "mov eax, 2",
    ret_2: "ret",

    // Of four rounds, three call `often` and one `seldom`. Only `choose` is ever mispredicted.
    branching: "mov ecx, 1000000",
    round: "test ecx, 3",
    choose: "jz call_seldom",
    call_often: "call often",
    skip: "jmp count",
    call_seldom: "call seldom",
    count: "dec ecx",
    repeat: "jnz round",
    branching_end: "ret",
    often: "ret",
    seldom: "ret",

    // Reads every other line of the table that `table` names, which defeats the prefetcher.
    read_table: "mov ecx, [table]; lea edx, [ecx + 512 * 1024]",
    the_load: "mov eax, [ecx]",
    read_on: "add ecx, 128; cmp ecx, edx; jne the_load; ret",
}

unsafe extern "C" {
    pub safe fn numbered();
    pub safe fn branching();
    /// `table` must hold the address of a [`Table`].
    fn read_table();
}

#[repr(align(4096))]
struct Table(#[expect(dead_code, reason = "`read_table` reads it")] [u8; TABLE]);

// They are not zero, since perf names only data that is in the file.
#[unsafe(export_name = "hot_table")]
static HOT: Table = Table([1; _]);
#[unsafe(export_name = "cold_table")]
static COLD: Table = Table([2; _]);
#[unsafe(export_name = "table")]
static CHOSEN: AtomicUsize = AtomicUsize::new(0);

/// Misses both levels 600 times on each line that it reads of `hot_table`, and 200 times on each of
/// `cold_table`.
pub fn tables() {
    for _ in 0..200 {
        for table in [&HOT, &HOT, &HOT, &COLD] {
            CHOSEN.store(core::ptr::from_ref(table).expose_provenance(), SeqCst);
            // SAFETY: that is a table's address, and the program lies below 4 GiB.
            unsafe { read_table() };
        }
    }
}

#[repr(align(64))]
struct Line(AtomicUsize);

type Lines = [Line; 64];

#[unsafe(no_mangle)]
#[inline(never)]
fn add_to_shared(lines: &Lines) {
    lines
        .iter()
        .for_each(|line| _ = line.0.fetch_add(1, SeqCst));
}

#[unsafe(no_mangle)]
#[inline(never)]
fn add_to_private(lines: &Lines) {
    lines
        .iter()
        .for_each(|line| _ = line.0.fetch_add(2, SeqCst));
}

/// Two processes on two CPUs take 50 turns each. In a turn, one adds to 64 lines that they share, and
/// to 64 of its own, which have the same addresses in both.
pub fn sharing() {
    static PRIVATE: Lines = [const { Line(AtomicUsize::new(0)) }; _];
    let memory = sys::map_shared(size_of::<Lines>() + LINE);
    // SAFETY: the memory is zeroed, aligned, large enough for both, and never unmapped.
    let (shared, turn) = unsafe { &*memory.cast::<(Lines, Line)>() };
    // SAFETY: the call takes no pointer.
    let cpu = usize::from(unsafe { sys::call(sys::FORK, []) } == 0);
    let cpus = 1_usize << cpu;
    // SAFETY: the pointer is to a mask of the size given.
    unsafe {
        sys::call(
            sys::SET_AFFINITY,
            [0, size_of_val(&cpus), &raw const cpus as usize],
        )
    };
    for own in (cpu..100).step_by(2) {
        while turn.0.load(SeqCst) != own {
            core::hint::spin_loop();
        }
        add_to_shared(shared);
        add_to_private(&PRIVATE);
        turn.0.store(own + 1, SeqCst);
    }
}
