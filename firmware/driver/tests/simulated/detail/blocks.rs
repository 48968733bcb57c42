//! Heap blocks, named as of the time of each sample.

use std::collections::BTreeMap;

use barepmc::HeapBlocks;
use events::Portable::DcMisses;

use super::*;

const CODE: u64 = 0x10_0000;
const HEAP: usize = 0x80_0000;

/// Two CPUs, and a table of this many bytes. Nothing is being measured yet.
fn boot_with_table(bytes: usize) -> (Rc<Machine>, &'static HeapBlocks<Handle>) {
    let machine = Machine::new(vec![nehalem(); 2]);
    let blocks = &*Box::leak(Box::new(HeapBlocks::with_hardware(machine.handle.clone())));
    blocks.allocated(HEAP, 64, "too early");
    // SAFETY: the hardware is simulated.
    let lend = |bytes| unsafe { blocks.init(Box::leak(Box::new_uninit_slice(bytes))) };
    assert_eq!([lend(100), lend(bytes), lend(bytes)], [false, true, false]);
    // The second call must not undo the first.
    let setup = SETUP.heap_blocks(blocks).detail();
    (machine.booted(setup, 4 << 20), blocks)
}

fn start(machine: &Machine) {
    let probe = sample(DcMisses, 40).data();
    machine.profiler.start(&[probe]).unwrap();
}

/// Misses at `address` until the current CPU has taken one sample.
fn miss(machine: &Rc<Machine>, address: usize) {
    let nmis = machine.core().nmis;
    while machine.core().nmis == nmis {
        retire(machine, &Op::miss(CODE, address as u64));
    }
}

/// The weight of the samples with each name, which is `NAME+OFFSET`, `unknown COUNT` or empty.
fn names(capture: &Capture) -> BTreeMap<String, u64> {
    let mut weights = BTreeMap::new();
    for sample in &capture.samples {
        let mut name = Vec::new();
        for (kind, value) in capture.stack(sample).into_iter().rev() {
            match kind {
                NodeKind::BlockName => {
                    name.extend(value.to_le_bytes().iter().filter(|&&it| it != 0))
                }
                NodeKind::BlockOffset => name.extend(format!("+{value}").bytes()),
                NodeKind::BlockUnknown => name.extend(format!("unknown {value}").bytes()),
                _ => {}
            }
        }
        *weights.entry(String::from_utf8(name).unwrap()).or_default() += sample.weight();
    }
    weights
}

#[track_caller]
fn assert_names(machine: &Rc<Machine>, expected: &[(&str, u64)]) {
    let expected = expected
        .iter()
        .map(|&(name, weight)| (name.to_owned(), weight));
    assert_eq!(
        names(&Host::new(machine).finish()),
        BTreeMap::from_iter(expected)
    );
}

#[test]
fn a_reused_address_has_the_name_that_it_had_at_each_sample() {
    let (machine, blocks) = boot_with_table(64 << 10);
    blocks.allocated(HEAP + 4096, 8, "from before the start");
    start(&machine);
    for _ in 0..100 {
        for name in ["packet", "inode"] {
            blocks.allocated(HEAP, 64, name);
            machine.on(1, || miss(&machine, HEAP + 8));
            miss(&machine, HEAP + 64);
            machine.on(1, || blocks.freed(HEAP));
            miss(&machine, HEAP + 8);
        }
    }
    miss(&machine, HEAP + 4096 + 7);
    let expected = [
        ("packet+8", 100),
        ("inode+8", 100),
        ("", 400),
        ("from before the start+7", 1),
    ];
    assert_names(&machine, &expected);
}

#[test]
fn the_smallest_block_and_the_newest_name_count() {
    let (machine, blocks) = boot_with_table(4096);
    start(&machine);
    miss(&machine, HEAP);
    blocks.allocated(HEAP, 4096, "slab");
    blocks.allocated(HEAP + 256, 64, "kmalloc");
    blocks.allocated(HEAP + 256, 56, "task");
    miss(&machine, HEAP + 256);
    miss(&machine, HEAP + 256 + 56);
    blocks.freed(HEAP + 256);
    blocks.freed(HEAP + 1);
    miss(&machine, HEAP + 256);
    assert_names(
        &machine,
        &[("", 1), ("task+0", 1), ("slab+312", 1), ("slab+256", 1)],
    );
}

#[test]
fn long_names_stay_apart() {
    let (machine, blocks) = boot_with_table(4096);
    start(&machine);
    for middle in ["a", "b"] {
        let name: &str = format!("{0}{middle}{0}", "é".repeat(40)).leak();
        blocks.allocated(HEAP, 64, name);
        miss(&machine, HEAP);
    }
    let names = names(&Host::new(&machine).finish());
    assert_eq!(names.len(), 2);
    assert!(
        names
            .keys()
            .all(|it| it.starts_with("éé") && it.ends_with("éé+0")),
        "{names:?}"
    );
}

#[test]
fn what_the_table_had_no_room_for_is_marked_and_not_misnamed() {
    let (machine, blocks) = boot_with_table(1500);
    start(&machine);
    blocks.allocated(HEAP, 64, "forgotten");
    miss(&machine, HEAP);
    (0..100).for_each(|_| blocks.allocated(HEAP, 64, "kept"));
    (1..100).for_each(|it| blocks.allocated(HEAP + 64 * it, 64, "left out"));
    miss(&machine, HEAP);
    miss(&machine, HEAP + 64 * 99);
    miss(&machine, HEAP - 1);
    assert_names(
        &machine,
        &[("unknown 0", 1), ("kept+0", 1), ("unknown 64", 1), ("", 1)],
    );
}
