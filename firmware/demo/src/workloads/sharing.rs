//! False sharing: two CPUs write neighbouring fields of one struct.

use core::arch::asm;
use core::sync::atomic::AtomicU32;

use super::rounds::in_exact_rounds;
use crate::memory::PAGE_SIZE;
use crate::{Verdict, current_cpu, exit, println, smp};

#[repr(C, align(64))]
struct PacketCounts {
    received: AtomicU32,
    sent: AtomicU32,
}

#[unsafe(no_mangle)]
static packet_counts: PacketCounts = PacketCounts {
    received: AtomicU32::new(0),
    sent: AtomicU32::new(0),
};

/// One more than the emulated L1 has ways, so that lines a page apart keep evicting each other.
const ROUTES: usize = 5;

#[repr(C)]
struct Route {
    gateway: AtomicU32,
    padding: [u8; PAGE_SIZE - 4],
}

/// Both CPUs read these, and neither writes them. Each misses more often than `packet_counts`.
#[unsafe(no_mangle)]
static routes: [Route; ROUTES] = [const {
    Route {
        gateway: AtomicU32::new(0),
        padding: [0; _],
    }
}; _];

/// Defines a function that reads every route twice for each packet, and counts the packet in a field.
macro_rules! counter {
    ($name:ident, $field:ident) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        fn $name(packets: usize) {
            // SAFETY: the loads stay within the routes, and only this CPU touches the field.
            unsafe {
                asm!(
                    "2:",
                    ".rept 2",
                    ".irp route, 0, 1, 2, 3, 4",
                    "mov {gateway:e}, [{routes} + \\route * {ROUTE_SIZE}]",
                    ".endr",
                    ".endr",
                    "inc dword ptr [{count}]",
                    // Emulated CPUs that take turns change over here.
                    "pause",
                    "dec {packets}",
                    "jnz 2b",
                    routes = in(reg) &routes,
                    count = in(reg) packet_counts.$field.as_ptr(),
                    packets = inout(reg) packets => _,
                    gateway = out(reg) _,
                    ROUTE_SIZE = const size_of::<Route>(),
                    options(nostack),
                );
            }
        }
    };
}

counter!(receive_packets, received);
counter!(send_packets, sent);

pub(super) fn sharing(rounds: usize) {
    const PACKETS: usize = 20_000;
    if smp::cpu_count() < 2 {
        println!("demo: `sharing` needs two CPUs, and this machine has one; in QEMU, use --smp 2");
        exit(Verdict::Fail);
    }
    in_exact_rounds(rounds, |_| match current_cpu() {
        0 => receive_packets(PACKETS),
        1 => send_packets(PACKETS),
        _ => {}
    });
}
