//! Debian's Linux and its perf on the emulated PEBS, last branch records and IBS, against the known
//! answers of the workloads in `qemu/guests/linux/src/precise.rs`.

use std::collections::BTreeMap;

use crate::support::{Outcome, Sandbox, assert_near, linux};

/// The loop of `numbered`. Each instruction leaves in EAX the number that ends its name.
const NUMBERED: [&str; 7] = [
    "mov_1", "call_1", "mov_2", "ret_2", "mov_3", "dec_3", "jnz_3",
];

/// A command that records a workload, the workload, and a command that prints the samples.
type Recording = (&'static str, &'static str, &'static str);

const CODE: &str = "perf script -F ip,sym";
const CODE_AND_EAX: &str = "perf script -F ip,sym,iregs";
const STACKS: &str = "perf script -F brstacksym";
const DATA: &str = "perf mem report --stdio -q -n --sort=symbol_daddr,sym,mem,local_weight";
const BRANCHES: Recording = (
    "perf record -b -e instructions:u -c 20011",
    "branching",
    STACKS,
);

/// Prints each different line once, after its number of samples. A report has that in its second column.
const SUMMARY: &str = r#"{
    times = $1 ~ /%$/ ? $2 : 1
    gsub(/\+0x[0-9a-f]*/, ""); sub(/^ *([0-9.]+% +)?[0-9a-f]+ /, ""); n[$0] += times
} END { for (line in n) print label, n[line], line }"#;

/// The words that perf printed for each sample of a recording.
struct Samples(Vec<Vec<String>>);

/// Boots Linux, whose log must hold `announcement`, and makes the recordings.
fn record<const N: usize>(
    cpu: &str,
    cpus: u32,
    announcement: &str,
    recordings: [Recording; N],
) -> [Samples; N] {
    let mut script = format!("{}\nbusybox dmesg >log\n", linux::PREPARE_FOR_PERF);
    script +=
        "busybox grep -i 'Performance Events\\|IBS\\|PEBS\\|LBR\\|MSR access\\|Firmware Bug' log\n";
    for (index, (command, workload, _)) in recordings.iter().enumerate() {
        script += &format!("{command} -q -B --no-bpf-event -o {index} -- /workload {workload}\n");
    }
    for (index, (.., print)) in recordings.iter().enumerate() {
        script += &format!("{print} -i {index} | busybox awk -v label=={index} '{SUMMARY}'\n");
    }
    let options = format!("--smp {cpus} --schedule host");
    let run = linux::run(&Sandbox::new(), cpu, &options, &script).prints(announcement);
    for complaint in ["disabled", "MSR access", "Firmware Bug", "NMI received"] {
        assert!(!run.stdout.contains(complaint), "{run}");
    }
    let run = run.never_says("warning");
    std::array::from_fn(|index| Samples::printed(&run, index))
}

impl Samples {
    fn printed(run: &Outcome, index: usize) -> Self {
        let prefix = format!("={index} ");
        let lines = run.stdout.lines().filter_map(|it| it.strip_prefix(&prefix));
        let samples = Vec::from_iter(lines.flat_map(|line| {
            let mut words = line.split_whitespace().map(String::from);
            let times = words.next().unwrap().parse().unwrap();
            vec![Vec::from_iter(words); times]
        }));
        assert!(!samples.is_empty(), "recording {index} is empty: {run}");
        Self(samples)
    }

    /// The samples that have all these words.
    fn with(&self, words: &[&str]) -> f64 {
        let has_all =
            |sample: &&Vec<String>| words.iter().all(|word| sample.iter().any(|it| it == word));
        self.0.iter().filter(has_all).count() as f64
    }

    /// `numbered` has `least` samples, and each has the EAX that the instruction it names leaves.
    fn assert_exact(&self, least: f64) {
        for name in NUMBERED {
            let eax = format!("AX:0x{}", &name[name.len() - 1..]);
            assert_eq!(self.with(&[name, &eax]), self.with(&[name]), "{name}");
        }
        let samples: f64 = NUMBERED.map(|name| self.with(&[name])).iter().sum();
        assert!(samples >= least, "{samples} samples");
    }

    /// The seven instructions of `numbered` have `each` samples.
    fn assert_even(&self, each: f64, tolerance: f64) {
        for name in NUMBERED {
            assert_near(name, self.with(&[name]), each, tolerance);
        }
    }

    /// The samples of `branching` hold `depth` branches each, in an order in which they can run.
    fn assert_branches(&self, depth: usize, marks_mispredictions: bool) {
        // Each branch, how often it is taken in four rounds, and the sources that can come next.
        let branches: [(&str, &str, f64, &[&str]); 7] = [
            ("repeat", "round", 4.0, &["call_often", "choose"]),
            ("call_often", "often", 3.0, &["often"]),
            ("often", "skip", 3.0, &["skip"]),
            ("skip", "count", 3.0, &["repeat"]),
            ("choose", "call_seldom", 1.0, &["call_seldom"]),
            ("call_seldom", "seldom", 1.0, &["seldom"]),
            ("seldom", "count", 1.0, &["repeat"]),
        ];
        let (mut taken, mut whole) = (BTreeMap::<&str, f64>::new(), 0.0);
        for sample in &self.0 {
            let entries = Vec::from_iter(sample.iter().map(|it| Vec::from_iter(it.split('/'))));
            let known = |it: &Vec<&str>| branches.iter().find(|b| [b.0, b.1] == it[..2]);
            // The rest were taken just after an interrupt.
            let found: Option<Vec<_>> = entries.iter().map(known).collect();
            let Some(found) = found.filter(|found| found.len() == depth) else {
                continue;
            };
            whole += 1.0;
            assert!(
                found.windows(2).all(|it| it[1].3.contains(&it[0].0)),
                "{sample:?}"
            );
            for (entry, branch) in entries.iter().zip(found) {
                *taken.entry(branch.0).or_default() += 1.0;
                let prediction = match (marks_mispredictions, branch.0) {
                    (false, _) => "-",
                    (true, "choose") => "M",
                    (true, _) => "P",
                };
                assert_eq!(entry[2], prediction, "{sample:?}");
            }
        }
        // A round has seven instructions, or six if it calls `seldom`.
        assert_near("samples", whole, 6.75e6 / 20_011.0, 10.0);
        for (source, _, times, _) in branches {
            assert_near(
                source,
                taken[source] / (whole * depth as f64),
                times / 16.0,
                0.02,
            );
        }
    }

    /// `the_load` misses on `hot_table` three times as often as on `cold_table`, and memory serves it.
    fn assert_tables(&self, tolerance: f64) {
        let [hot, cold] = ["hot_table", "cold_table"].map(|table| self.with(&[table]));
        assert!(hot + cold > 700.0, "{hot} and {cold} samples");
        assert_near("hot_table", 100.0 * hot / (hot + cold), 75.0, tolerance);
        assert_eq!(self.with(&["the_load"]), hot + cold);
        assert_eq!(self.with(&["the_load", "RAM", "200"]), hot + cold);
    }
}

#[test]
fn corei7() {
    let recordings = [
        (
            "perf record -e instructions:pp -c 10007 -Iax",
            "numbered",
            CODE_AND_EAX,
        ),
        (
            "perf record -e cycles:upp -c 10007 -Iax",
            "numbered",
            CODE_AND_EAX,
        ),
        // With no event, perf takes the most precise cycles, and reloads the counter itself.
        ("perf record -F 1000 -Iax", "numbered", CODE_AND_EAX),
        BRANCHES,
        (
            "perf record -j any_call,u -e instructions:u -c 100003",
            "branching",
            STACKS,
        ),
        // Nehalem has no event for stores.
        ("perf mem -t load record -c 4001", "tables", DATA),
        (
            "perf mem -t load record -U -c 37",
            "sharing",
            "perf script -F data_src,ip,sym",
        ),
    ];
    let announcement = "PEBS fmt1+, Nehalem events, 16-deep LBR";
    let [
        instructions,
        cycles,
        plain,
        branches,
        calls,
        tables,
        sharing,
    ] = record("corei7", 2, announcement, recordings);
    instructions.assert_exact(690.0);
    cycles.assert_exact(690.0);
    cycles.assert_even(100.0, 3.0);
    plain.assert_exact(10.0);
    branches.assert_branches(16, true);
    assert!(calls.0.iter().flatten().all(|it| it.starts_with("call_")));
    assert!(calls.0.iter().flatten().count() > 200);
    tables.assert_tables(2.0);

    // Each of 100 turns takes 64 lines from the other CPU.
    let from_other_cpu = |function| sharing.with(&[function, "HitM|TLB"]);
    assert_near(
        "shared",
        from_other_cpu("add_to_shared"),
        6400.0 / 38.0,
        20.0,
    );
    assert_eq!(from_other_cpu("add_to_private"), 0.0);
}

/// `misses` records the loads that miss level 2.
fn pebs_format_0(cpu: &str, announcement: &str, depth: usize, misses: &'static str) {
    let recordings = [
        (
            "perf record -e instructions:upp -c 10007 -Iax",
            "numbered",
            CODE_AND_EAX,
        ),
        BRANCHES,
        (misses, "tables", CODE),
    ];
    let [instructions, branches, misses] = record(cpu, 1, announcement, recordings);
    instructions.assert_exact(690.0);
    instructions.assert_even(100.0, 3.0);
    branches.assert_branches(depth, false);
    assert_near(
        "samples",
        misses.0.len() as f64,
        800.0 * 4096.0 / 10_008.0,
        2.0,
    );
    assert!(misses.with(&["the_load"]) >= misses.0.len() as f64 - 1.0);
}

#[test]
fn penryn() {
    let announcement = "PEBS fmt0+, Core2 events, 4-deep LBR";
    pebs_format_0(
        "penryn",
        announcement,
        4,
        "perf record -e r04cb:upp -c 10007",
    );
}

#[test]
fn pineview() {
    let announcement = "PEBS fmt0+, Atom events, 8-deep LBR";
    pebs_format_0(
        "pineview",
        announcement,
        8,
        "perf record -e r02cb:upp -c 10007",
    );
}

#[test]
fn zen() {
    // This Linux samples with IBS only on whole CPUs.
    let recordings = [
        ("perf record -a -e ibs_op// -c 100000", "split", CODE),
        (
            "perf record -a -e ibs_op/cnt_ctl=1/ -c 10000",
            "numbered",
            CODE,
        ),
        ("perf mem record -a -c 4000", "tables", DATA),
    ];
    let [split, ops, tables] = record("zen", 1, "AMD IBS detected", recordings);
    let [most, rest] = ["three_quarters", "one_quarter"].map(|name| split.with(&[name]));
    assert_near("the larger share", 100.0 * most / (most + rest), 75.0, 2.0);
    assert_near("samples", most + rest, 80e6 / 1e5, 30.0);
    // IBS takes ops at random, so these allow for five standard deviations.
    ops.assert_even(108.0, 50.0);
    tables.assert_tables(7.5);
}
