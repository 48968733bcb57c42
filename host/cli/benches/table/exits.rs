//! What a sample costs under a hypervisor: KVM's exits, nested on the emulated PMU.

use std::collections::BTreeMap;
use std::fs;

use crate::row::Row;
use crate::support::guest::build_guest;
use crate::support::{Sandbox, nested};

/// Has KVM log its latest exits, but for those of port I/O and of the host's own interrupts.
const TRACE_EXITS: &str = "mount -t tracefs tracefs /sys/kernel/tracing
    echo 400 >/sys/kernel/tracing/buffer_size_kb
    echo 'exit_reason != 0x7b && exit_reason != 0x60' >/sys/kernel/tracing/events/kvm/kvm_exit/filter
    echo 1 >/sys/kernel/tracing/events/kvm/kvm_exit/enable";

/// The most frequent run of exits from an overflow to the guest's IRET, both included.
fn exits_per_sample(command: &str) -> f64 {
    let sandbox = Sandbox::new();
    let workload = build_guest("linux", "x86_64-unknown-none");
    fs::copy(workload, sandbox.path("workload")).unwrap();
    let script = format!("{TRACE_EXITS}\n{command}\ncat /sys/kernel/tracing/trace >trace");
    nested::run(&sandbox, "--linux", &script).succeeds();

    let trace = fs::read_to_string(sandbox.path("trace")).unwrap();
    let reasons =
        (trace.lines()).filter_map(|line| line.split_once(" reason ")?.1.split(' ').next());
    let mut runs = BTreeMap::new();
    for after_nmi in reasons.collect::<Vec<_>>().split(|&reason| reason == "nmi") {
        if let Some(iret) = after_nmi.iter().position(|&reason| reason == "iret") {
            *runs.entry(after_nmi[..=iret].to_vec()).or_insert(0) += 1;
        }
    }
    let (run, count) = runs
        .iter()
        .max_by_key(|&(_, count)| count)
        .expect("no NMI was traced");
    eprintln!(
        "bench: {count} samples took these exits: nmi {}",
        run.join(" ")
    );
    assert!(*count >= 50, "{runs:?}");
    (1 + run.len()) as f64
}

pub fn rows() -> Vec<Row> {
    let ours = exits_per_sample("barepmc record --demo deep --cpu host -e instructions -n 400009");
    // On a busy host perf would throttle the event, which costs each sample one more exit.
    let perfs = exits_per_sample(
        "linux-guest 'echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
         perf record -q -B --no-bpf-event -e instructions:u -c 400009 \
         --call-graph fp,18 -- ./workload long chain' workload",
    );
    let title = "Exits to KVM for a sample, from the overflow to IRET";
    vec![
        Row::new("exits", title, ours)
            .perf(perfs)
            .at_most(perfs / 2.0),
    ]
}
