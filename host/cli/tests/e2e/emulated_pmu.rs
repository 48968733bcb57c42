//! The QEMU plugin, against the loops of known length in `qemu/guests/bare`.

use barepmc_vpmu::{FAULT_EXIT_STATUS, MODELS, Model, Pmu};

use crate::support::guest::{assert_printed, boot_bare, printed};
use crate::support::{Outcome, Sandbox, assert_near};

fn boot(options: &str) -> Outcome {
    boot_bare(&Sandbox::new(), options, "")
}

/// The guest's 2,000,000 instructions over its period of 10,007.
const NMIS: u64 = 199;

#[test]
fn every_model_counts_exactly_interrupts_and_refuses_a_bad_write() {
    for model in MODELS {
        let run = boot(&format!("--cpu {}", model.name())).exits(FAULT_EXIT_STATUS);
        let run = run.says("WRMSR of 0x1 to 0x38e (IA32_PERF_GLOBAL_STATUS)");
        let masks_on_delivery = !matches!(model.name(), "p6" | "k7" | "zen");
        let signature = Pmu::new(Model::named(model.name()).unwrap()).cpuid(1, 0, 0)[0];
        assert_printed(
            &run,
            &[
                ("signature", signature.into()),
                ("last-leaf", 0x4000_0102),
                ("plain", 2000),
                ("reading", 4000),
                ("device", 5000),
                ("restarted", 7000),
                ("trapping", 4000),
                ("sysenter-kernel", 5000),
                ("sysenter-user", 3000),
                ("repeated", 80),
                ("wrong-flags", 0),
                ("rdpmc", 123_456),
                (
                    "with-timer",
                    4_000_000 + 3 * printed(&run, "with-timer-ticks"),
                ),
                ("nmis-xapic", NMIS),
                ("nmis-not-rearmed", if masks_on_delivery { 1 } else { NMIS }),
            ],
        );
        if matches!(model.name(), "corei7" | "zen" | "kvm-intel") {
            let lvtpc = if masks_on_delivery { 0x1_0400 } else { 0x400 };
            assert_printed(&run, &[("nmis-x2apic", NMIS), ("x2apic-lvtpc", lvtpc)]);
        }
    }
}

#[test]
fn branches_caches_and_interrupts_have_their_known_counts() {
    // A second CPU makes QEMU use threads, and must pause while probes are added.
    let run = boot("--cpu k7 --smp 2").says("0x4200d1 is not modelled");
    assert_printed(
        &run,
        &[
            ("branches", 2000),
            ("taken", 1500),
            ("well-predicted", 0),
            ("mispredicted", 1000),
            ("accesses", 1000),
            ("code-misses", 513 * 1000),
            ("masked-cycles", 4000),
            ("masked-sections", 2000),
            ("probed", 7000),
            ("interrupts", printed(&run, "interrupts-ticks")),
            ("edges", printed(&run, "edges-ticks")),
        ],
    );
    // The loops also evict a line or two of the stack.
    for (name, misses) in [
        ("strided-misses", 1000.0),
        ("strided-tlb-misses", 1000.0),
        ("sequential-misses", 10_000.0),
    ] {
        assert_near(name, printed(&run, name) as f64, misses, 3.0);
    }
}

#[test]
fn a_sample_lands_in_the_function_that_caused_it_and_changes_no_count() {
    for qemu in ["", "-icount shift=0", "-smp 2 -icount shift=0"] {
        let run = boot_bare(&Sandbox::new(), "--cpu k7", qemu);
        // The callee's share of the event, and what each NMI's handler adds to the other counter.
        for (event, share, handler) in [
            ("instructions", 10.0 / 13.0, 14),
            ("branches", 1.0 / 3.0, 0),
            ("misses", 1.0, 14),
        ] {
            let [samples, in_callee, added] = ["samples", "in-callee", "added"]
                .map(|what| printed(&run, &format!("{event}-{what}")));
            assert!(samples > 190, "{run}");
            assert_near(event, in_callee as f64 / samples as f64, share, 0.01);
            assert_eq!(added, handler * samples, "{event}: {run}");
        }
        assert_printed(&run, &[("wrong-flags", 0), ("wrong-flags-sampled", 0)]);
    }
}

/// The guest's awkward loops, with the instructions in a round of each.
const AWKWARD: [(&str, u64); 6] = [
    ("reading", 4),
    ("device", 5),
    ("restarted", 7),
    ("trapping", 4),
    ("sysenter", 8),
    ("repeated", 8),
];

#[test]
fn pebs_records_each_instruction_in_its_turn_and_needs_its_memory() {
    for (cpu, qemu) in [
        ("core2", ""),
        ("atom", "-icount shift=0"),
        ("corei7 --smp 2 --schedule turns", ""),
    ] {
        let qemu = format!("{qemu} -append precise");
        let run = boot_bare(&Sandbox::new(), &format!("--cpu {cpu}"), &qemu);
        let run = run
            .exits(FAULT_EXIT_STATUS)
            .says("PEBS access to 0x90000028");
        // One instruction in eleven, for 55 rounds.
        for (name, length) in AWKWARD {
            let [records, places] = ["records", "places"].map(|it| format!("{name}-{it}"));
            // A record names the next instruction, and a DIV that restarts follows two.
            let different = length - u64::from(name == "restarted");
            assert_printed(&run, &[(&records, 5 * length), (&places, different)]);
        }
        assert_printed(
            &run,
            &[
                ("misc-enable", 0x880),
                ("right-branches", 3),
                ("while-probes-go", 20_000_000),
                ("later-records", 10),
            ],
        );
    }
    boot_bare(&Sandbox::new(), "--cpu kvm-intel", "-append precise")
        .exits(FAULT_EXIT_STATUS)
        .says("no such register");
}

#[test]
fn ibs_tags_every_instruction_and_obeys_its_apic_entry_in_both_modes() {
    for options in ["--cpu zen", "--cpu zen --smp 2 --schedule turns"] {
        let run = boot_bare(&Sandbox::new(), options, "-append precise").exits(1);
        assert_printed(
            &run,
            &[
                ("entries", 4),
                ("entry-at-reset", 0x1_0000),
                ("samples-masked", 0),
                ("entry", 0x400),
                ("entry-x2apic", 0x400),
                ("samples-x2apic-masked", 0),
            ],
        );
        // Of 64 to 67 cycles, the handler's last two instructions take two, and the skid one or none.
        for name in ["samples-xapic", "samples-x2apic"] {
            assert_near(name, printed(&run, name) as f64, 6000.0 / 63.5, 3.0);
        }
        for (name, length) in &AWKWARD[..4] {
            assert_printed(&run, &[(&format!("{name}-places"), *length)]);
        }
    }
}

#[test]
fn cpus_that_share_a_thread_wait_for_a_lock_alike_on_every_run() {
    let runs = [
        ("--schedule turns", ""),
        ("", "-accel tcg,thread=single"),
        ("", "-icount shift=0"),
    ]
    .map(|(option, qemu)| {
        let options = format!("--cpu core2 --smp 4 {option}");
        boot_bare(&Sandbox::new(), &options, qemu).exits(1)
    });
    let tries = runs.each_ref().map(|run| printed(run, "failed-tries"));
    assert_eq!(tries, [tries[0]; 3]);
    // Each of three other CPUs holds the lock for a hundredth of the time.
    let waiting = 4.0 * tries[0] as f64 / (2000.0 * printed(&runs[0], "rounds") as f64);
    assert_near("the share of waiting", waiting, 0.03, 0.015);
}

#[test]
fn the_hosts_schedule_is_warned_of_unless_it_was_chosen() {
    const WARNING: &str = "the host's scheduler decides";
    let stat = |options: &str| Sandbox::new().run(&format!("stat --demo loop {options}"));
    stat("--cpu core2 --smp 2").succeeds().says(WARNING);
    for options in ["", "--smp 2 --schedule host", "--smp 2 --schedule turns"] {
        let run = stat(&format!("--cpu core2 {options}"));
        run.succeeds().never_says(WARNING);
    }
    stat("--cpu none --schedule turns")
        .exits(2)
        .says("needs the emulated PMU");
}

#[test]
fn excluded_interrupts_leave_counts_untouched() {
    let run = boot("--cpu k7 --pmu-option interrupts=exclude");
    let ticks = printed(&run, "interrupts-ticks");
    assert_printed(
        &run,
        &[
            ("with-timer", 4_000_000),
            ("edges", 0),
            ("interrupts", ticks),
            ("restarted", 7000),
        ],
    );
}

#[test]
fn the_report_measures_the_nmi_handler() {
    let sandbox = Sandbox::new();
    boot_bare(
        &sandbox,
        "--cpu core2 --smp 2 --pmu-option report=report.json",
        "",
    );
    let report = std::fs::read(sandbox.path("report.json")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    let total = &report["total"];
    // The handler that does not re-arm LVTPC runs once, and the overflow after that is lost.
    assert_eq!(total["overflows"], NMIS + 2);
    assert_eq!(total["interrupts"], NMIS + 1);
    assert_eq!(total["instructions_per_nmi"], 9);
    assert_eq!(total["pmu_accesses_per_nmi"], 1);
    assert_eq!(report["cpus"][0]["nmis"], NMIS + 1);
    assert_eq!(report["cpus"][1]["overflows"], 0);
    assert!(total["instructions"].as_u64().unwrap() > 8_000_000);
}

#[test]
fn without_strictness_the_guest_gets_the_fault() {
    let run = boot("--cpu core2 --pmu-option strict=off")
        .exits(1)
        .says("read-only");
    assert_printed(&run, &[("faulting-msr", 0x38E), ("faulting-counter", 64)]);
}

#[test]
fn faults_reach_the_guest() {
    let run = boot("--cpu k7 --pmu-option fault=no-interrupt");
    assert_printed(&run, &[("plain", 2000), ("nmis-xapic", 0)]);
    let run = boot("--cpu core2 --pmu-option fault=dead-counter");
    assert_printed(&run, &[("plain", 0), ("rdpmc", 123_456)]);
    // Each period now takes twice as long.
    let run = boot("--cpu p6 --pmu-option fault=late-nmi:10007");
    assert_printed(&run, &[("nmis-xapic", NMIS / 2)]);
}
