//! `report`, `annotate` and `diff` on recordings whose contents are known.

pub mod detail;
pub mod known;
mod views;

use known::{AWKWARD, Known, line_of, squeezed};
use serde_json::{Value, json};

/// Each function as `[name, self, total]`.
fn rows(table: &Value) -> Value {
    let rows = table["functions"].as_array().unwrap().iter();
    rows.map(|row| json!([row["name"], row["self"], row["total"]]))
        .collect()
}

#[track_caller]
fn assert_holds(text: &str, expected: &str) {
    assert!(squeezed(text).contains(&squeezed(expected)), "{text}");
}

fn first_event(known: &Known, options: &str) -> Value {
    let report = known.run(&format!("report --json {options}"));
    report.succeeds().json()["events"][0].take()
}

#[test]
fn the_table_counts_own_and_total_samples_and_recursion_once() {
    let known = Known::recorded();
    let report = known.run("report --json").succeeds().json();
    assert_eq!(report["source"], "emulated");
    assert_eq!([&report["lost"], &report["damaged_frames"]], [0, 0]);
    assert_eq!(report["events"][0]["samples"], 1000);
    let expected = json!([
        ["hot", 800, 900],
        [AWKWARD, 100, 100],
        ["helper", 100, 100],
        ["_start", 0, 900],
        ["recurse", 0, 300]
    ]);
    assert_eq!(rows(&report["events"][0]), expected);
    assert_eq!(report["events"][1]["name"], "cycles");

    let text = known.run("report -v").succeeds();
    assert_eq!(text.stderr, "");
    assert_holds(
        &text.stdout,
        &format!(
            "Event: instructions, 1,000 samples, period 1,000, 0 lost

             samples self ± cumulative total ± function
             800 80.00% ±3.51 80.00% 90.00% ±2.77 hot
             100 10.00% ±2.77 90.00% 10.00% ±2.77 {AWKWARD}
             100 10.00% ±2.77 100.00% 10.00% ±2.77 (inlined) helper"
        ),
    );
    assert_holds(&text.stdout, "1,120 samples in total");
    let csv = known.run("report --csv --group task").succeeds();
    csv.prints("emulated,instructions,'=small (task 102),300,300,hot,kernel,0.060865,0.060865\n");
}

#[test]
fn samples_can_be_charged_to_lines_addresses_offsets_and_images() {
    let known = Known::recorded();
    let first = |options: &str| {
        let row = &first_event(&known, options)["functions"][0];
        format!("{} {}", row["self"], row["name"].as_str().unwrap())
    };
    let [start, address] = known.chain("hot in_hot")[..] else {
        panic!()
    };
    let line = line_of("MARK(in_hot)");
    assert!(first("--by line").ends_with(&format!("kernel.c:{line} hot")));
    assert_eq!(first("--by address"), format!("800 {address:#x}"));
    assert_eq!(
        first("--by offset"),
        format!("800 hot+{:#x}", address - start)
    );
    assert_eq!(first("--by image"), "1000 kernel");
    assert_eq!(first("--no-inline"), "900 hot");
}

#[test]
fn short_or_branchless_inlined_code_is_charged_to_its_caller_unless_it_loops() {
    for width in ["-m32", "-m64"] {
        let known = Known::kernel(width);
        let mut stream = known.stream(1000);
        stream.sample(&known.chain("in_tiny"), 600);
        stream.sample(&known.chain("in_branchless"), 100);
        stream.sample(&known.chain("in_tiny_loop"), 300);
        known.save("barepmc.data", &mut stream);
        let run = |words: &str| known.run(words).succeeds();
        let table = |words| rows(&run(words).json()["events"][0]);
        assert_eq!(
            table("report --json"),
            json!([["holder", 700, 1000], ["tiny_loop", 300, 300]])
        );
        assert_eq!(
            table("report --json --all-inline"),
            json!([
                ["tiny", 600, 600],
                ["tiny_loop", 300, 300],
                ["branchless", 100, 100],
                ["holder", 0, 1000]
            ])
        );
        run("export --format folded").prints("holder 700\nholder;tiny_loop 300\n");
        assert!(!run("export --format callgrind").stdout.contains(" tiny\n"));
        run("export --format callgrind --all-inline").prints(" tiny\n");
        run("report --by line").prints(&format!(":{} tiny ", line_of("MARK(in_tiny)")));
        known.run("report -f tiny").exits(1).says("--all-inline");
    }
}

#[test]
fn a_threshold_that_hides_everything_says_so() {
    let known = Known::recorded();
    for shape in ["", "--callers"] {
        let report = known.run(&format!("report -e instructions --threshold 95 {shape}"));
        report
            .succeeds()
            .prints("nothing reaches the threshold of 95%");
    }
}

#[test]
fn trees_follow_callers_and_callees_within_their_limits() {
    let known = Known::recorded();
    let tree = |options: &str| {
        known
            .run(&format!("report -e instructions {options}"))
            .succeeds()
            .stdout
    };
    let callers = tree("--callers --function hot --depth 2");
    assert!(
        callers.ends_with(
            "    900   90.00% ±2.77   hot
    600   60.00% ±4.10   ├ _start
    300   30.00% ±3.91   └ recurse
    300   30.00% ±3.91     └ recurse
"
        ),
        "{callers}"
    );
    let callees = tree("--callees --threshold 20");
    assert!(
        callees.ends_with(
            "    900   90.00% ±2.77     0.00% ±0.76   _start
    600   60.00% ±4.10    50.00% ±4.11   ├ hot
    300   30.00% ±3.91     0.00% ±0.76   └ recurse
    300   30.00% ±3.91     0.00% ±0.76     └ recurse
    300   30.00% ±3.91     0.00% ±0.76       └ recurse
    300   30.00% ±3.91    30.00% ±3.91         └ hot
"
        ),
        "{callees}"
    );
}

#[test]
fn filters_and_groups_pick_out_the_right_samples() {
    let known = Known::recorded();
    let event = |options: &str| first_event(&known, options);
    for (options, samples) in [
        ("-e cycles", 120),
        ("--cpus 1-3", 400),
        ("-t 0x66", 400),
        ("-t ^big$", 600),
        ("-t 102 --ring 0", 300),
        ("--interrupts off", 100),
        ("--image kernel", 1000),
        ("--from 0.0005 --to 2.5ms", 400),
    ] {
        assert_eq!(event(options)["samples"], samples, "{options}");
    }
    let groups = |options| {
        let groups = event(options)["groups"].as_array().unwrap().clone();
        Value::from_iter(groups.iter().map(|it| json!([it["name"], it["samples"]])))
    };
    assert_eq!(
        groups("--group cpu,ring"),
        json!([
            ["CPU 0, ring 0", 600],
            ["CPU 1, ring 0", 300],
            ["CPU 1, ring 3", 100]
        ])
    );
    assert_eq!(
        groups("--interval 2ms"),
        json!([["0 s to 0.002 s", 600], ["0.002 s to 0.004 s", 400]])
    );
}

#[test]
fn an_empty_or_doubtful_report_says_why() {
    let known = Known::recorded();
    for (options, code, why) in [
        (
            "report -e branches",
            1,
            "its events are: instructions, cycles",
        ),
        ("report -t nobody", 1, "big (101)"),
        ("report -t (", 2, "not a regular expression"),
        ("report -C 7", 1, "passes the filters"),
        ("report --image net", 1, "its images are: kernel"),
        ("report --from 5", 1, "time range"),
        ("report --from 2 --to 1", 2, "later than"),
        ("report -f cold", 1, "no sampled function"),
        ("annotate barepmc.data cold", 1, "no sample was taken"),
        ("report --elf kernel.c", 1, "not an ELF file"),
        (
            "report absent.data",
            1,
            "cannot read absent.data: No such file or directory\nhelp:",
        ),
        ("annotate hot", 2, "annotate barepmc.data hot"),
        ("report -o barepmc.data", 2, "cannot be the output"),
        (
            "export --format folded -o kernel",
            2,
            "cannot be the output",
        ),
        ("export --format perf --title x", 2, "it is for flamegraph"),
    ] {
        known.run(options).exits(code).says(why);
    }
    known
        .sandbox
        .run("report")
        .succeeds()
        .says("pass it with --elf")
        .prints("0x");

    let mut stream = known.stream(1000);
    stream.hello.data_anchor += 64;
    known.save("other.data", stream.sample(&known.chain("in_hot"), 16));
    known
        .run("report other.data")
        .exits(1)
        .says("does not match");
    let allowed = known.run("report other.data --allow-mismatch").succeeds();
    allowed
        .says("names may be wrong")
        .says("too few samples")
        .prints("hot");
}

#[test]
fn annotate_gives_each_line_and_instruction_its_share() {
    let known = Known::recorded();
    let text = known
        .run("annotate barepmc.data helper -e instructions")
        .succeeds()
        .stdout;
    let (hot, call) = (line_of("MARK(in_hot)"), line_of("    helper();"));
    assert_holds(&text, "hot in kernel: 900 samples, 90.00% of all");
    assert_holds(
        &text,
        &format!("800 88.89% {hot} MARK(in_hot);\n100 11.11% {call} helper();"),
    );
    assert_holds(
        &text,
        &format!("100 11.11% {:x} nop", known.chain("in_helper")[0]),
    );
    assert_holds(&text, "<barepmc_code_anchor>");

    std::fs::create_dir(known.sandbox.path("moved")).unwrap();
    let [from, to] = ["kernel.c", "moved/kernel.c"].map(|it| known.sandbox.path(it));
    std::fs::rename(from, to).unwrap();
    known.run("annotate").succeeds().says("--source-root");
    known
        .run("annotate --source-root moved")
        .succeeds()
        .prints("MARK(in_hot)");

    let huge = std::fs::File::create(known.sandbox.path("kernel.c")).unwrap();
    huge.set_len(1 << 30).unwrap();
    let refused = known.run("annotate").succeeds();
    refused.says("kernel.c: it is larger than the limit of 16 MiB");
}

#[test]
fn a_log_behind_dev_stdout_keeps_what_it_has() {
    let known = Known::recorded();
    for words in ["report", "pmcstat -R barepmc.data -T"] {
        let mut shell = known.sandbox.program("sh");
        let script = format!("echo before >log; (\"$0\" {words} -o /dev/stdout; echo after) >>log");
        shell.args(["-c", &script]).arg(crate::support::tool());
        known.sandbox.spawn(&mut shell).wait().succeeds();
        let result = known.sandbox.run(words).succeeds().stdout;
        assert_eq!(known.read("log"), format!("before\n{result}after\n"));
    }
}

#[test]
fn diff_compares_events_whatever_the_periods() {
    let known = Known::kernel("-m64");
    let [hot, helper] = ["from_start in_hot", "from_start in_helper"].map(|it| known.chain(it));
    known.save(
        "old",
        known.stream(1000).sample(&hot, 600).sample(&helper, 400),
    );
    known.save(
        "new",
        known.stream(2000).sample(&hot, 600).sample(&helper, 200),
    );
    let text = known
        .run("diff old new --flamegraph diff.svg")
        .succeeds()
        .stdout;
    assert_holds(
        &text,
        "Event: instructions, 1,000,000 → 1,600,000 (+60.0%)

         old new difference change name
         600,000 1,200,000 +600,000 +100.0% * hot
         400,000 400,000 0 +0.0% helper",
    );
    assert!(
        known
            .read("diff.svg")
            .contains("hot (1,000 → 800 samples, +60.0%)")
    );
    known.run("diff old new -o table").succeeds();
    assert_eq!(known.read("table"), text);
    for both in ["table -o table", "- -o -", "- --json"] {
        let words = format!("diff old new --flamegraph {both}");
        known.run(&words).exits(2).says("the same place");
    }
    // One sample shows nothing, however far its share lies from the other run's.
    known.save("brief", known.stream(1000).sample(&hot, 1));
    let brief = known.run("diff old brief --normalize").succeeds().stdout;
    assert_holds(&brief, "400 0 -400 gone helper");
    let shares = known
        .run("diff old new --normalize --json")
        .succeeds()
        .json();
    let functions = shares["events"][0]["functions"].as_array().unwrap();
    let helper = functions.iter().find(|it| it["name"] == "helper").unwrap();
    assert_eq!(
        [&helper["old"]["self"], &helper["new"]["self"]],
        [640_000, 400_000]
    );
}
