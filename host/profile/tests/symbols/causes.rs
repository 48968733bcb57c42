//! The instruction that caused an event takes the interrupted one's place, under its true callers.

use barepmc_profile::internal::{
    Profile,
    analysis::{Subject, View},
    wire::{Cause, Detail, NodeKind, WalkEnd},
};

use crate::{Built, assert_warns, chains, hex, names, profile, return_address, run, with_elfs};

const SOURCE: &str = r#"
volatile long sink;
static inline __attribute__((always_inline)) void slight(void) { MARK(slight); }
CALLER(callee)
CALLER(sibling)
CALLER(by_pointer)
void (*volatile pointer)(void) = by_pointer;
KEEP void work(void) {
    barepmc_code_anchor();
    /* Instructions of many lengths, whose last bytes decode as others. */
    __asm__ volatile("movabs $0x9090909090909090, %%rax; mov 0x90(%%rax,%%rbx,8), %%ecx; add $0x50, %%al"
                     ::: "rax", "rcx");
    slight();
    callee();
    MARK(work);
}
KEEP void outer(void) { work(); sink++; sibling(); pointer(); MARK(outer); }
KEEP void top(void) { outer(); MARK(top); }
"#;

fn kernel() -> Built {
    Built::kernel(&[("work.c", SOURCE)], "-fno-toplevel-reorder")
}

/// The profile of 100 samples whose NMI had this chain of `[caller, callee]` calls and this leaf.
fn fitted(built: &Built, calls: &[[&str; 2]], leaf: &str, cause: (Cause, u64)) -> Profile {
    let call = |&[caller, callee]: &[&str; 2]| return_address(&built.elf, caller, callee);
    let mut chain = Vec::from_iter(calls.iter().map(call));
    chain.push(built.at(leaf));
    let mut stream = built.stream_in(Detail::EXACT);
    stream.sample_with(&chain, &[(NodeKind::Cause(cause.0), cause.1)], 100);
    profile(&stream.load(), with_elfs(&[&built.elf])).unwrap()
}

#[test]
fn the_cause_gets_its_own_callers_wherever_the_nmi_landed() {
    let built = kernel();
    let [to_outer, to_work] = [["top", "outer"], ["outer", "work"]];
    let start = |label| (Cause::Start, built.at(label));
    for (calls, leaf) in [
        (&[to_outer, to_work][..], "in_work"),
        (&[to_outer, to_work, ["work", "callee"]], "in_callee"),
        (&[to_outer], "in_outer"),
        (&[to_outer, ["outer", "sibling"]], "in_sibling"),
    ] {
        let profile = fitted(&built, calls, leaf, start("in_slight"));
        assert_eq!(names(&profile), ["top;outer;work;slight"], "from {leaf}");
        assert_eq!(profile.warnings, [""; 0], "from {leaf}");
        // With skid, code as short as this would be charged to its caller.
        let rows = profile.chains(&profile.events[0], View::default()).rows();
        assert_eq!((&*rows[0].label.name, rows[0].own), ("slight", 100));
    }

    // Nothing in the code says who calls through a pointer, and no caller is made up.
    let profile = fitted(&built, &[to_outer], "in_outer", start("in_by_pointer"));
    assert_eq!(names(&profile), ["top;[missing frame];by_pointer"]);
    assert_warns(
        &profile,
        "came after the function of their cause had returned",
    );
}

#[test]
fn the_end_of_every_instruction_leads_back_to_its_start() {
    let built = kernel();
    let code = run(
        "objdump",
        "--no-show-raw-insn --disassemble=work",
        &[&built.elf],
    );
    let lines = code.lines().filter_map(|line| line.split_once(":\t"));
    let starts = Vec::from_iter(lines.map(|(address, _)| hex(address.trim())));
    assert!(starts.len() > 10, "{code}");
    let mut stream = built.stream_in(Detail::EXACT);
    for (&end, weight) in starts[1..].iter().zip(1..) {
        let cause = [(NodeKind::Cause(Cause::End), end)];
        stream.sample_with(&[built.at("in_work")], &cause, weight);
    }
    let profile = profile(&stream.load(), with_elfs(&[&built.elf])).unwrap();
    let event = &profile.events[0];
    assert_eq!(profile.precision(event).name(), "exact");
    let listing = &profile.annotate(event, Subject::Named("work"))[0];
    let sampled = listing.instructions.iter().filter(|it| it.samples != 0);
    let sampled = Vec::from_iter(sampled.map(|it| (it.address, it.exact)));
    let truth = starts[..starts.len() - 1].iter().copied().zip(1..);
    assert_eq!(sampled, Vec::from_iter(truth));
}

#[test]
fn a_sample_is_never_called_exact_unless_it_is() {
    let built = kernel();
    let precision = |cause| {
        let profile = fitted(&built, &[], "in_work", cause);
        (profile.precision(&profile.events[0]).name(), profile)
    };
    assert_eq!(precision((Cause::Next, built.at("in_slight"))).0, "next");
    // No instruction ends within the call that follows the mark, and no code lies at 0x1000.
    for end in [built.at("in_slight") + 3, 0x1000] {
        let (name, profile) = precision((Cause::End, end));
        assert_eq!(name, "next");
        assert_warns(&profile, "lie after the instruction that caused them");
    }
}

#[test]
fn detail_with_no_chain_above_it_is_no_crash_and_no_lost_sample() {
    let built = kernel();
    let mut stream = built.stream_in(Detail::DATA);
    let (root, at) = (NodeKind::Root(WalkEnd::Complete), built.at("in_work"));
    for nodes in [
        &[(NodeKind::DataAddress, u64::MAX)][..],
        &[(root, 0), (NodeKind::Cause(Cause::End), 0)],
        &[(NodeKind::BranchTo, at), (NodeKind::Access, u64::MAX)],
        &[(NodeKind::Access, 0), (NodeKind::Interrupted, at)],
    ] {
        stream.sample_nodes(nodes, 1);
    }
    let profile = profile(&stream.load(), with_elfs(&[&built.elf])).unwrap();
    assert_eq!(chains(&profile).values().sum::<u64>(), 4);
}
