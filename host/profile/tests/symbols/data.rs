//! Data is named for the task that touched it, and lines are judged by who shares them.

use barepmc_profile::{
    Detail, Options, Report, Symbols,
    internal::{
        format::report::{write_json, write_text},
        recording,
        wire::{self, Access, DataSource, Prediction},
    },
};
use barepmc_synthetic::{Builder, branches, load, store};
use serde_json::{Value, json};

use crate::{Built, profile, text_of, with_elfs};

const SOURCE: &str = "
struct queue { long head, lock; } __attribute__((aligned(64)));
struct queue run_queue[8];
long table[1 << 16];
CALLER(reader)
CALLER(writer)
__asm__(\"in_add: incq (%rdi); ret\");
__asm__(\"in_update: mov 8(%rdi), %rax; test %rax, %rax; jz 1f; ret; 1: movq $1, 8(%rdi); ret\");
__asm__(\"in_copy: mov (%rdi), %rax; mov %rax, 8(%rdi); ret\");
__asm__(\"in_walk: mov (%rdi), %rdi; mov %rax, (%rdi); ret\");
";
const HIGHER_HALF: &str = "-mcmodel=kernel -Wl,-Ttext-segment=0xffffffff80000000";

fn first_event(stream: &mut Builder, built: &[&Built], detail: Detail) -> Value {
    let elfs = Vec::from_iter(built.iter().map(|it| it.elf.as_path()));
    let profile = profile(&stream.load(), with_elfs(&elfs)).unwrap();
    let mut report = Report::default();
    report.detail = detail;
    let text = text_of(|out| write_json(&profile, &report, out));
    serde_json::from_str::<Value>(&text).unwrap()["events"][0].take()
}

/// These `keys` of each object in a list.
fn columns(list: &Value, keys: &[&str]) -> Value {
    let row = |it: &Value| Value::from_iter(keys.iter().map(|&key| it[key].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn equal_user_addresses_in_two_tasks_are_different_data() {
    let built = Built::kernel(&[("data.c", SOURCE)], HIGHER_HALF);
    let mut program = Built::kernel(&[("data.c", SOURCE)], "-Wl,-Ttext-segment=0x10000");
    program.shell("mv kernel app");
    program.elf = program.path("app");
    let (offset, heap) = (0x5000_0000, 0x7000_0010);
    let [code, variable] = ["in_reader", "table"].map(|it| program.at(it) + offset);
    let in_kernel = [built.at("in_reader")];
    let on_stack = Access {
        is_on_stack: true,
        ..store()
    };

    let mut stream = built.stream_in(wire::Detail::DATA);
    stream.touch(&in_kernel, on_stack, built.at("table"), 1);
    for (serial, name, weight) in [(1, "first", 100), (2, "second", 10)] {
        stream.cpu = serial as u16;
        stream.spawn(serial, 0, name);
        stream
            .map("app", offset + 0x1_0000, offset + 0x20_0000)
            .ring = 3;
        stream.touch(&[code], store(), variable, 7 * weight);
        stream.touch(&[code], store(), heap, 4 * weight);
        stream.touch(&[code], on_stack, 0x7fff_0000, 3 * weight);
        // The kernel copies to the program's heap, and then uses memory of its own.
        stream.ring = 0;
        stream.touch(&in_kernel, store(), heap, 2 * weight);
        stream.touch(&in_kernel, store(), 0xffff_8000_0000_1040, weight);
        stream.touch(&in_kernel, on_stack, built.at("table"), 2 * weight);
    }
    let event = first_event(&mut stream, &[&built, &program], Detail::CacheLine);
    assert_eq!(
        columns(
            &event["data"],
            &["name", "kind", "image", "task_id", "samples"]
        ),
        json!([
            ["table of first (task 101)", "variable", "app", 101, 700],
            [
                "[page 0x70000000 of first (task 101)]",
                "page",
                null,
                101,
                600
            ],
            ["[user stack of first (task 101)]", "stack", null, 101, 300],
            ["[stack of first (task 101)]", "stack", null, 101, 200],
            ["[page 0xffff800000001000]", "page", null, null, 110],
            ["table of second (task 102)", "variable", "app", 102, 70],
            [
                "[page 0x70000000 of second (task 102)]",
                "page",
                null,
                102,
                60
            ],
            ["[user stack of second (task 102)]", "stack", null, 102, 30],
            ["[stack of second (task 102)]", "stack", null, 102, 20],
            ["[stack of CPU 0]", "stack", null, null, 1]
        ])
    );
    let lines = event["cache_lines"].as_array().unwrap().iter();
    let mut addresses = lines.map(|it| it["address"].as_str().unwrap());
    assert_eq!(addresses.clone().count(), 2);
    assert!(addresses.all(|it| it.starts_with("0xffff")), "{event}");
}

#[test]
fn lines_are_ranked_by_contention_and_judged_by_their_fields() {
    let built = Built::kernel(&[("data.c", SOURCE)], "");
    let (head, lock) = (0, 8);
    let (hit, taken) = (
        load(DataSource::L1, 4),
        load(DataSource::OtherCoreModified, 70),
    );
    let mut stream = built.stream_in(wire::Detail::DATA);
    for (line, cpu, field, access, weight) in [
        // Read by all, and hotter than any other.
        (0, 0, head, hit, 5000),
        (0, 1, head, hit, 5000),
        // Written by one CPU, and hardly ever touched by another.
        (1, 0, head, store(), 3000),
        (1, 1, head, hit, 1),
        (2, 0, head, store(), 400),
        (2, 1, lock, store(), 400),
        // Only loads are sampled, and their code writes nothing.
        (3, 0, lock, taken, 300),
        (3, 1, lock, taken, 300),
        (4, 0, head, taken, 200),
        (4, 1, lock, taken, 200),
        // All read one field, which lies beside one that a single CPU writes.
        (5, 0, lock, store(), 100),
        (5, 1, head, taken, 100),
        (5, 2, head, taken, 100),
        (6, 1, head, taken, 50),
        // No other CPU touches it.
        (7, 0, head, store(), 9000),
    ] {
        stream.cpu = cpu;
        let code = built.at(if access.is_store {
            "in_writer"
        } else {
            "in_reader"
        });
        stream.touch(
            &[code],
            access,
            built.at("run_queue") + 64 * line + field,
            weight,
        );
    }
    let lines = first_event(&mut stream, &[&built], Detail::CacheLine)["cache_lines"].take();
    let at = |line: u64| format!("{:#x}", built.at("run_queue") + 64 * line);
    assert_eq!(
        columns(&lines, &["address", "contended", "sharing", "cpus"]),
        json!([
            [at(2), 800, "false", [0, 1]],
            [at(3), 600, "unknown", [0, 1]],
            [at(4), 400, "unknown", [0, 1]],
            [at(5), 200, "false", [0, 1, 2]],
            [at(6), 50, "unknown", [1]],
            [at(1), 2, "true", [0, 1]],
            [at(0), 0, "none", [0, 1]]
        ])
    );
    assert_eq!(
        columns(
            &lines[3]["fields"],
            &["name", "offset", "cpus", "loads", "stores"]
        ),
        json!([
            ["run_queue[5].head", 0, [1, 2], 200, 0],
            ["run_queue[5].lock", 8, [0], 0, 100]
        ])
    );
    assert_eq!(lines[3]["fields"][1]["functions"][0]["name"], "writer");
}

/// The verdict on a line whose misses each have an event, a CPU, code, an offset and a count.
fn verdict(built: &Built, misses: &[(u8, u16, &str, u64, u16)]) -> Value {
    let stream = built.stream_in(wire::Detail::DATA);
    let mut stream = stream.sampled("stores", 1).in_detail(wire::Detail::DATA);
    for &(event, cpu, code, offset, count) in misses {
        (stream.event, stream.cpu) = (event, cpu);
        let access = [load(DataSource::OtherCoreModified, 70), store()][usize::from(event)];
        let address = built.at("run_queue") + offset;
        stream.touch(&[built.at(code)], access, address, count);
    }
    first_event(&mut stream, &[built], Detail::CacheLine)["cache_lines"][0]["sharing"].take()
}

#[test]
fn a_verdict_needs_a_write_in_the_code_or_in_another_event() {
    let built = Built::kernel(&[("data.c", SOURCE)], "");
    let (head, lock) = (0, 8);
    for (code, apart, together) in [
        ("in_add", "false", "true"),
        ("in_update", "false", "true"),
        ("in_copy", "unknown", "unknown"),
        ("in_walk", "unknown", "unknown"),
    ] {
        let of = |other| verdict(&built, &[(0, 0, code, head, 50), (0, 1, code, other, 50)]);
        assert_eq!([of(lock), of(head)], [apart, together], "{code}");
    }
    let few = [(0, 0, "in_add", head, 2), (0, 1, "in_add", lock, 2)];
    assert_eq!(verdict(&built, &few), "unknown");

    // A queue: each CPU reads the field that the other writes.
    let queue = [
        (0, 0, "in_copy", head, 50),
        (0, 1, "in_copy", lock, 50),
        (1, 0, "in_writer", lock, 5),
        (1, 1, "in_writer", head, 5),
    ];
    assert_eq!(verdict(&built, &queue), "true");
    // Both read a setting, beside which one of them keeps a count.
    let setting = [
        (0, 0, "in_copy", head, 50),
        (0, 1, "in_copy", head, 50),
        (1, 0, "in_writer", lock, 5),
    ];
    assert_eq!(verdict(&built, &setting), "false");
}

#[test]
fn a_table_of_stores_says_that_it_shows_no_readers() {
    let built = Built::kernel(&[("data.c", SOURCE)], "");
    let mut stream = built.stream_in(wire::Detail::DATA);
    let update = Access {
        is_load: true,
        ..store()
    };
    for (cpu, access) in [(0, store()), (1, update)] {
        stream.cpu = cpu;
        stream.touch(&[built.at("in_writer")], access, built.at("run_queue"), 50);
    }
    let profile = profile(&stream.load(), with_elfs(&[&built.elf])).unwrap();
    let mut report = Report::default();
    report.detail = Detail::CacheLine;
    let text = text_of(|out| write_text(&profile, &report, out));
    assert!(text.contains("Only stores were sampled here"), "{text}");
}

#[test]
fn a_hot_element_is_found_among_thousands_and_two_measurements_add_up() {
    let built = Built::kernel(&[("data.c", SOURCE)], "");
    let mut bytes = Vec::new();
    for number in 1..=2 {
        let mut stream = built.stream_in(wire::Detail::DATA);
        stream.stream = number;
        for index in 0..5000 {
            let weight = if index == 1234 { 1001 } else { 1 };
            let address = built.at("table") + 8 * index;
            stream.touch(&[built.at("in_reader")], store(), address, weight);
        }
        bytes.extend(stream.finish());
    }
    let both = recording::read(&*bytes, &recording::Options::default()).unwrap();
    let profile = profile(&both, with_elfs(&[&built.elf])).unwrap();
    let text = text_of(|out| write_json(&profile, &Report::default(), out));
    let data = &serde_json::from_str::<Value>(&text).unwrap()["events"][0]["data"];
    assert_eq!(
        columns(data, &["name", "samples"]),
        json!([["table", 12_000]])
    );
    let elements = columns(&data[0]["elements"], &["name", "samples"]);
    assert_eq!(elements[0], json!(["table[1234]", 2002]));
    assert_eq!(elements[1][1], 2);
}

#[test]
fn more_addresses_than_fit_in_memory_are_counted_as_lost() {
    let mut stream = Builder::new()
        .sampled("loads", 1)
        .in_detail(wire::Detail::DATA);
    for index in 0..20_000 {
        stream.touch(&[0x1000], store(), index << 12, 1);
    }
    let mut options = recording::Options::default();
    options.memory_limit = 1 << 20;
    let cut = recording::read(&*stream.finish(), &options).unwrap();
    assert!((1000..10_000).contains(&cut.weight()), "{}", cut.weight());
    assert_eq!(cut.weight() + cut.lost(), 20_000);
    let warnings = format!("{:?}", cut.warnings());
    assert!(!warnings.contains("overwrite"), "{warnings}");
    assert!(warnings.contains("limit of 1 MiB of memory"), "{warnings}");
}

#[test]
fn the_public_interface_gives_a_samples_data_and_branches() {
    let built = Built::kernel(&[("data.c", SOURCE)], "");
    let [reader, writer] = ["in_reader", "in_writer"].map(|it| built.at(it));
    let address = built.at("run_queue") + 3 * 64 + 8;
    let mut stream = built.stream_in(wire::Detail::DATA.with(wire::Detail::BRANCHES));
    stream.touch(&[reader], load(DataSource::Dram, 200), address, 1);
    stream.sample_with(
        &[reader],
        &branches(&[(writer, reader, Prediction::Wrong)]),
        1,
    );
    let recording = Options::new().timeline(true).read(&*stream.finish());
    let profile = recording.unwrap().profile(&Symbols::new().elf(&built.elf));
    let profile = profile.unwrap();
    let event = profile.events().next().unwrap();
    assert!(event.has_data() && event.has_branches());
    let [first, second] = Vec::from_iter(event.samples())[..] else {
        panic!()
    };

    let data = first.data().unwrap();
    assert_eq!(
        (data.name(), data.element()),
        ("run_queue".into(), "run_queue[3].lock".into())
    );
    assert_eq!(
        (data.address(), data.latency(), data.source()),
        (address, Some(200), "memory")
    );
    assert!(first.is_exact() && data.is_load() && !data.is_store());
    assert_eq!(first.branches().count(), 0);

    assert!(!second.is_exact() && second.data().is_none());
    let branch = second.branches().next().unwrap();
    assert_eq!(
        [branch.from().function(), branch.to().function()],
        ["writer", "reader"]
    );
    assert_eq!(branch.is_mispredicted(), Some(true));
}
