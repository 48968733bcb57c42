//! What a sample costs Linux perf, on the same emulated PMU.

use std::sync::LazyLock;

use crate::support::costs::{CPU, Nmi, REPORT};
use crate::support::guest::printed;
use crate::support::{Sandbox, linux};

pub struct Sample {
    pub nmi: Nmi,
    /// The size of its record in perf.data.
    pub bytes: u64,
}

pub static ADDRESS_ONLY: LazyLock<Sample> = LazyLock::new(|| measure("", 1));
/// The limit spares perf the page fault that would otherwise end its walk.
pub static WITH_18_FRAMES: LazyLock<Sample> = LazyLock::new(|| measure("--call-graph fp,18", 18));

fn measure(options: &str, frames: u64) -> Sample {
    // A record's size is printed as `[0xc0]:`, and a frame as a line of its own.
    let script = format!(
        r#"{prepare}
        perf record -q -B --no-bpf-event -e instructions:u -c 100003 {options} -- /workload long chain
        perf script -D | busybox grep PERF_RECORD_SAMPLE | busybox grep -o '\[0x[0-9a-f]*\]' >sizes
        echo =samples $(busybox wc -l <sizes)
        echo =bytes $(($(busybox tr -d '[]' <sizes | busybox tr '\n' +) 0))
        echo =frames $(perf script -F ip | busybox grep -c .)"#,
        prepare = linux::PREPARE_FOR_PERF
    );
    let sandbox = Sandbox::new();
    let run = linux::run(&sandbox, CPU, REPORT, &script);
    let mean = |name| (printed(&run, name) as f64 / printed(&run, "samples") as f64).round() as u64;
    assert_eq!(mean("frames"), frames, "{run}");
    Sample {
        nmi: Nmi::reported(&sandbox),
        bytes: mean("bytes"),
    }
}
