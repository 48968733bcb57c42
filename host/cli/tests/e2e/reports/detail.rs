//! Data, cache lines, branches and exact instructions, in a recording of `detail.c` that is known.

use barepmc_synthetic::{branches, load, store};
use barepmc_wire::{Access, Cause, DataSource, Detail, NodeKind, Prediction};
use serde_json::json;

use super::assert_holds;
use super::known::{HIGHER_HALF, Known, squeezed, tool};
use crate::exports::row;

const AWKWARD: &str = "=cmd|<&,\x1b[2J";

/// The kernel, and in `barepmc.data` these 1,000 samples of `dc-misses`:
///
/// | Samples | Data | By | Found in |
/// |---|---|---|---|
/// | 600 | As many elements of `hot_table` | `lookup` | Memory, in 200 cycles |
/// | 200 | As many of `cold_table` | `lookup` | Half in L2, in 10 cycles, and half in memory |
/// | 40, 10 | `run_queue[3].lock`, `run_queue[1].lock` | `lookup` | L3 |
/// | 60, 60 | `counts.sent` on CPU 0, `counts.received` on CPU 1 | `sender`, `receiver` | The other core |
/// | 30 | The awkward name, written | `sender` | Unknown |
///
/// Then come 100 skidded samples of `cycles`. Each holds the loop's branch three times and the rare
/// one once, and in 25 of them the rare one was mispredicted.
pub fn recorded() -> Known {
    let known = Known::built_from("detail.c", HIGHER_HALF);
    let at = |label| known.chain(label)[0];
    let stream = known
        .stream(1000)
        .in_detail(Detail::EXACT.with(Detail::DATA));
    let mut stream = stream.sampled("cycles", 2000).in_detail(Detail::BRANCHES);
    stream.events[0].name = barepmc_wire::truncated("dc-misses");
    stream.excerpt(at("lookup"), known.code_of("lookup"));

    // As PEBS gives it: the end of the load, under an NMI that came later still.
    let mut look_up = |access: Access, address, overflows| {
        let detail = [
            (NodeKind::Cause(Cause::End), at("in_after_load")),
            (NodeKind::Access, access.pack().into()),
            (NodeKind::DataAddress, address),
        ];
        stream.sample_with(&known.chain("from_start in_loop"), &detail, overflows);
    };
    let [far, near] = [load(DataSource::Dram, 200), load(DataSource::L2, 10)];
    (0..600).for_each(|it| look_up(far, at("hot_table") + 8 * it, 1));
    (0..200).for_each(|it| look_up([far, near][it as usize % 2], at("cold_table") + 8 * it, 1));
    for (index, overflows) in [(3, 40), (1, 10)] {
        look_up(
            load(DataSource::L3, 40),
            at("run_queue") + 64 * index + 8,
            overflows,
        );
    }
    let taken = load(DataSource::OtherCoreModified, 70);
    stream.touch(&[at("in_sender")], taken, at("counts"), 60);
    stream.touch(&[at("in_sender")], store(), at(AWKWARD), 30);
    stream.cpu = 1;
    stream.touch(&[at("in_receiver")], taken, at("counts") + 4, 60);

    stream.event = 1;
    let again = (at("in_loop"), at("in_load"), Prediction::Right);
    for (prediction, overflows) in [(Prediction::Right, 75), (Prediction::Wrong, 25)] {
        let rare = (at("in_rare"), at("in_after_load"), prediction);
        let log = branches(&[again, again, rare, again]);
        stream.sample_with(&known.chain("from_start in_loop"), &log, overflows);
    }
    known.save("barepmc.data", &mut stream);
    known
}

fn line_of(text: &str) -> usize {
    let mut lines = include_str!("detail.c").lines();
    1 + lines.position(|line| line.contains(text)).unwrap()
}

#[test]
fn a_variable_is_one_row_with_its_hot_parts_and_functions_beneath() {
    let known = recorded();
    let report = known.run("report --by data").succeeds();
    assert_eq!(report.stderr, "");
    assert_holds(
        &report.stdout,
        r"samples share ± latency found in data
          600 60.00% ±4.10 200 memory hot_table
          600 60.00% ±4.10 200 memory └ by lookup
          200 20.00% ±3.51 105 L2 50%, memory cold_table
          200 20.00% ±3.51 105 L2 50%, memory └ by lookup
          120 12.00% ±2.96 70 other core's write counts
          60 6.00% ±2.30 70 other core's write ├ counts.received
          60 6.00% ±2.30 70 other core's write ├ counts.sent
          60 6.00% ±2.30 70 other core's write ├ by receiver
          60 6.00% ±2.30 70 other core's write └ by sender
          50 5.00% ±2.15 40 L3 run_queue
          50 5.00% ±2.15 40 L3 ├ run_queue[].lock
          40 4.00% ±1.99 40 L3 ├ run_queue[3].lock
          10 1.00% ±1.27 40 L3 ├ run_queue[1].lock
          50 5.00% ±2.15 40 L3 └ by lookup
          30 3.00% ±1.79 - - =cmd|<&,\u{1b}[2J",
    );
    report.prints("(cycles was recorded without data addresses; record them with");

    let names = |options: &str| {
        let report = known.run(&format!("report --json {options}")).succeeds();
        let rows = report.json()["events"][0]["data"].take();
        let rows = rows.as_array().unwrap().iter();
        json!(Vec::from_iter(rows.map(|it| [&it["name"], &it["samples"]])))
    };
    let hottest = json!([["hot_table", 600], ["cold_table", 200]]);
    assert_eq!(names("--limit 2"), hottest);
    assert_eq!(names("--by data --threshold 15"), hottest);
    assert_eq!(names("--by data -C 1"), json!([["counts", 60]]));
    assert_eq!(names("--by data -f receiver"), json!([["counts", 60]]));
    assert_eq!(names("--by data -f run_queue"), json!([["run_queue", 50]]));
    for (part, variable, samples) in [
        ("run_queue[3].lock", "run_queue", 40),
        ("run_queue[].lock", "run_queue", 50),
        ("counts.sent", "counts", 60),
    ] {
        let found = names(&format!("--by data -f {part}"));
        assert_eq!(found, json!([[variable, samples]]));
    }

    let csv = known.run("report --by data --csv --group cpu").succeeds();
    let csv = csv.prints("dc-misses,CPU 1,60,60,counts,kernel,");
    csv.prints(r#",30,30,"'=cmd|<&,\u{1b}[2J",kernel,"#);
    let folded = known.run("export --format folded --by data").succeeds();
    folded.prints("_start;lookup;cold_table 200\n_start;lookup;hot_table 600\n");
    let same = "diff --by data --json -e dc-misses barepmc.data barepmc.data";
    let changes = known.run(same).succeeds().json()["events"][0]["functions"].take();
    assert_eq!(changes.as_array().unwrap().len(), 5);
    assert_eq!(changes[0]["name"], "hot_table");
    let dump = known.sandbox.run("dump").succeeds();
    dump.prints("kind=Access source=Dram is_load=true is_store=false");
}

#[test]
fn the_falsely_shared_line_has_both_fields_and_both_functions() {
    let known = recorded();
    let report = known.run("report --by cache-line -e dc-misses").succeeds();
    assert_holds(
        &report.stdout,
        &format!(
            "samples share ± contended latency sharing CPUs cache line
             120 12.00% ±2.96 120 70 false 0-1 [line {:#x}] counts
             60 6.00% ±2.30 70 0 ├ +0x00 counts.sent, read and written by sender
             60 6.00% ±2.30 70 1 └ +0x04 counts.received, read and written by receiver

             false: the CPUs use different fields, and would not contend if each had a line of its own",
            known.chain("counts")[0]
        ),
    );
    let csv = known.run("report --by cache-line --csv").succeeds();
    csv.prints(",120,false,0-1,\"counts.sent, counts.received\",70.0,120,0\n");
    let unshared = known.run("report --by cache-line -f hot_table").succeeds();
    unshared.prints("(no line of that data or function was sampled on two CPUs)");
}

#[test]
fn branches_are_ranked_by_use_and_by_misprediction() {
    let known = recorded();
    let [again, rare, load, after] = known.chain("in_loop in_rare in_load in_after_load")[..]
    else {
        panic!()
    };
    let report = known.run("report --branches -e cycles").succeeds().stdout;
    let (hottest, missed) = report
        .split_once("Most mispredicted, of 25 in all")
        .unwrap();
    let to_line = line_of("in_load:");
    for (table, numbers, from, mark, to) in [
        (hottest, ["300", "75.00%", "0.0%"], again, "the loop", load),
        (hottest, ["100", "25.00%", "25.0%"], rare, "the rare", after),
        (missed, ["25", "100.00%", "25.0%"], rare, "the rare", after),
    ] {
        let mut words = row(table, &format!("{from:#x}"));
        words.retain(|word| !word.starts_with('±'));
        assert_eq!(words[..3], numbers, "{report}");
        let rest = format!("kernel.c:{} → {to:#x} line {to_line}", line_of(mark));
        assert_eq!(
            words[3..6],
            ["conditional", &format!("{from:#x}"), "lookup"]
        );
        assert!(words.join(" ").ends_with(&rest), "{report}");
    }
    assert!(!missed.contains(&format!("{again:#x}")));
    let csv = known.run("report --branches --csv").succeeds();
    csv.prints(&format!(",25,conditional,{rare:#x},lookup,kernel,"));
}

#[test]
fn annotate_marks_the_exact_instruction_and_says_which_samples_skid() {
    let known = recorded();
    let exact = known
        .run("annotate barepmc.data lookup -e dc-misses")
        .succeeds();
    assert_eq!(exact.stderr, "");
    assert_holds(
        &exact.stdout,
        &format!(
            "850 100.00% {:x} mov rax, [rdi] ◀ exact: hot_table 71%, cold_table 24%, run_queue[].lock 6%",
            known.chain("in_load")[0]
        ),
    );
    exact.prints("Skid:    none;");
    let skidded = known.run("annotate -e cycles").succeeds();
    assert!(!skidded.stdout.contains('◀'));
    skidded.prints("Skid:    each sample lies some instructions after its cause");
}

#[test]
fn a_view_that_the_recording_cannot_give_says_how_to_record_it() {
    let known = recorded();
    for (command, remedy) in [
        ("report --by data -e cycles", "record --data"),
        ("report --by cache-line --json -e cycles", "record --data"),
        (
            "export --format folded --by data -e cycles",
            "record --data",
        ),
        ("report --branches -e dc-misses", "record --branches"),
        ("report --branches -f sender", "no recorded branch leaves"),
        (
            "report --by data -f absent",
            "no sampled variable or function",
        ),
    ] {
        known.run(command).exits(1).says(remedy);
    }
}

#[test]
fn a_format_with_no_rows_of_data_names_those_that_have_them() {
    let known = recorded();
    for format in ["firefox", "pprof", "perf"] {
        let words = format!("export --by data --format {format} -o out");
        known.run(&words).exits(2).says("folded and flamegraph can");
    }
}

#[test]
fn perf_reads_the_data_and_the_branches() {
    let known = recorded();
    known.run("export --format perf -o perf.data").succeeds();
    let perf = |words: &str| squeezed(&tool(&known.sandbox, &format!("perf {words}")).stdout);
    let [load, after, again, rare, hot, counts] =
        known.chain("in_load in_after_load in_loop in_rare hot_table counts")[..]
    else {
        panic!()
    };

    let script = perf("script -G -F ip,addr,data_src,weight,brstack");
    let line = |text: String| {
        let line = script.lines().find(|it| it.contains(&text));
        line.unwrap_or_else(|| panic!("no {text} in {script}"))
    };
    let first = line(format!("{hot:x} "));
    assert!(first.contains("OP LOAD|LVL Local RAM"), "{first}");
    assert!(first.ends_with(&format!(" 200 {load:x}")), "{first}");
    assert!(line(format!("{counts:x} ")).contains("SNP HitM"));
    let missed = line(format!("{rare:#x}/{after:#x}/M/"));
    assert_eq!(
        missed.matches(&format!("{again:#x}/{load:#x}/P/")).count(),
        3
    );

    let memory = perf("report --stdio -g none --no-children --mem-mode -n --sort symbol_daddr");
    let samples = |variable: &str| {
        let rows = memory
            .lines()
            .filter(|it| it.contains(&format!(" {variable}+")));
        let counts = rows.map(|it| it.split(' ').nth(1).unwrap().parse::<u64>().unwrap());
        counts.sum::<u64>()
    };
    let variables = ["hot_table", "cold_table", "run_queue", "counts"];
    assert_eq!(variables.map(samples), [600, 200, 50, 120], "{memory}");

    let jumps = perf("report --stdio -g none -b -n --sort symbol_from,symbol_to,mispredict");
    assert!(
        jumps.contains("93.75% 375 [.] lookup [.] lookup N"),
        "{jumps}"
    );
    assert!(
        jumps.contains("6.25% 25 [.] lookup [.] lookup Y"),
        "{jumps}"
    );

    let raw = perf("report -D");
    let flagged = |misc| {
        raw.matches(&format!("PERF_RECORD_SAMPLE(IP, {misc})"))
            .count()
    };
    assert_eq!([flagged("0x4002"), flagged("0x2")], [1000, 100]);
}
