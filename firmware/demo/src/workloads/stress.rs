//! Tasks in both rings that switch often and keep nonsense in the frame pointer.

use core::arch::asm;

use barepmc::Task;
use barepmc_demo_user::{Call, exit};

use crate::arch::{WORD, wide};
use crate::memory::STACK_SIZE;
use crate::scheduler::{self, Program};

const TASKS: usize = 8;

/// Retires 10,000 instructions with `frame_pointer` in place.
#[unsafe(no_mangle)]
#[inline(never)]
fn wild_work(frame_pointer: usize) {
    // SAFETY: the loop does not use the frame pointer, which is restored after it.
    unsafe {
        asm!(
            concat!("xchg ", wide!(bp), ", {wild}"),
            "2:",
            ".rept 8",
            "nop",
            ".endr",
            "dec {turns}",
            "jnz 2b",
            concat!("mov ", wide!(bp), ", {wild}"),
            wild = inout(reg) frame_pointer => _,
            turns = inout(reg) 1000_usize => _,
            options(nostack),
        );
    }
}

extern "C" fn stress_main(rounds: usize) -> ! {
    let mut records = [[0_usize; 2]; 3];
    let address = records.as_ptr().addr();
    let top = address.next_multiple_of(STACK_SIZE);
    // Frame records that lead to themselves, downwards, and off the stack.
    records = [[address, 1], [address, usize::MAX], [usize::MAX - WORD, 2]];
    core::hint::black_box(&records);

    let mut random = 0x9E37_79B9_usize;
    for _ in 0..10 * rounds {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        for frame_pointer in [
            0,
            usize::MAX - 2 * WORD + 1,
            // In long mode the first is not canonical, and the second not mapped.
            1 << (usize::BITS - 1),
            1 << (usize::BITS / 2),
            address,
            address + 2 * WORD,
            address + 4 * WORD,
            address + 1,
            top - WORD,
            random,
        ] {
            wild_work(frame_pointer);
        }
        Call::Work.make(25_000);
        Call::Yield.make(0);
    }
    exit(0)
}

/// A round is ten million instructions over all tasks.
pub(super) fn stress(rounds: usize) {
    for index in 0..TASKS {
        let user = index % 2 == 0;
        let name = if user { "wild-user" } else { "wild-kernel" };
        scheduler::spawn(
            Program {
                name,
                entry: stress_main,
                argument: rounds,
                user,
                child: None,
            },
            Task::NONE,
        );
    }
    scheduler::run();
}
