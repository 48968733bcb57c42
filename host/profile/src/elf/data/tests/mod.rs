//! Names checked against what gcc and rustc say of their own variables.

use std::{fs, path::Path, process::Command};

use object::{Object, ObjectSection, ObjectSymbol};

use crate::elf::{Elf, ElfFile, LinkAddress};

const LINK: &str = "-w -nostdlib -static -fno-PIE -no-pie -o kernel";
const C: &str = "places.c other.c";
const CPP: &str = "-fno-rtti places.cc device.cc";
const RUST: &str = "rustc --edition 2024 --crate-name places places.rs.in -o kernel -g -Cpanic=abort \
                    -Crelocation-model=static -Clink-arg=-nostartfiles -Clink-arg=-Wl,-u,count";

/// A folder with the samples, in which `script` has made `kernel`.
struct Built(tempfile::TempDir);

/// An entry of a sample's section `truth`. The name is empty where there should be none.
struct Truth {
    address: u64,
    size: u64,
    name: String,
}

impl Built {
    fn by(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/elf/data/tests");
        for sample in fs::read_dir(samples).unwrap().map(Result::unwrap) {
            fs::copy(sample.path(), folder.path().join(sample.file_name())).unwrap();
        }
        let mut shell = Command::new("sh");
        let output = shell.args(["-ec", script]).current_dir(&folder).output();
        let output = output.unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {errors}");
        Self(folder)
    }

    fn open(&self, name: &str) -> Elf {
        Elf::open(&self.0.path().join(name)).unwrap()
    }
}

fn truths(elf: &Elf) -> Vec<Truth> {
    let (file, word) = (elf.file.parse().unwrap(), usize::from(elf.word));
    let number = |bytes: &[u8]| (bytes.iter().rev()).fold(0, |sum, &it| sum << 8 | u64::from(it));
    let entries = file.section_by_name("truth").unwrap().data().unwrap();
    let truths = entries.chunks(128).map(|entry| Truth {
        address: number(&entry[..word]),
        size: number(&entry[word..2 * word]),
        name: String::from_utf8_lossy(&entry[2 * word..]).replace('\0', ""),
    });
    let truths = Vec::from_iter(truths);
    assert!(truths.len() > 10);
    truths
}

fn name_at(elf: &Elf, address: u64) -> String {
    let datum = elf.data_at(LinkAddress(address));
    datum.map(|it| it.name()).unwrap_or_default()
}

fn symbol(elf: &Elf, name: &str) -> u64 {
    let file = elf.file.parse().unwrap();
    file.symbol_by_name(name).unwrap().address()
}

#[track_caller]
fn assert_truths(script: &str) {
    let built = Built::by(script);
    let elf = built.open("kernel");
    let mut wrong = Vec::new();
    for truth in truths(&elf) {
        let datum = elf.data_at(LinkAddress(truth.address));
        let found = datum.as_ref().map(|it| (it.name(), it.size));
        let start = datum.map_or(truth.address, |it| it.variable.addresses.start + it.offset);
        let is_inside = (start..start + truth.size.max(1)).contains(&truth.address);
        if found.clone().unwrap_or_default() != (truth.name.clone(), truth.size) || !is_inside {
            wrong.push(format!("{} of {}: {found:?}", truth.name, truth.size));
        }
        // The last byte of a field has the name of its first.
        if truth.size != 0 && !truth.name.contains('{') {
            let last = name_at(&elf, start + truth.size - 1);
            wrong.extend((last != truth.name).then(|| format!("end of {}: {last}", truth.name)));
        }
    }
    assert!(wrong.is_empty(), "{script}: {wrong:#?}");
}

#[test]
fn c_places_have_the_names_of_their_expressions() {
    for flags in [
        "-O0 -gdwarf-5",
        "-O2 -gdwarf-4",
        "-O2 -gdwarf-2 -gstrict-dwarf",
        "-O2 -gdwarf-5 -m32",
        "-O0 -gdwarf-4 -m32 -fcommon",
        "-O2 -g -gz -fdata-sections -Wl,--gc-sections,-u,__start_truth,-T,keep.ld",
        "-O2 -g -flto",
    ] {
        let keep = "echo 'SECTIONS { truth : { KEEP(*(truth)) } } INSERT AFTER .rodata' > keep.ld";
        assert_truths(&format!("{keep}; gcc {flags} {C} {LINK}"));
    }
}

#[test]
fn cpp_places_have_the_names_of_their_expressions() {
    for flags in [
        "-gdwarf-5",
        "-gdwarf-4 -m32",
        "-gdwarf-4 -fdebug-types-section",
        "-gdwarf-5 -fdebug-types-section",
    ] {
        assert_truths(&format!("gcc -O1 {flags} {CPP} {LINK}"));
    }
}

#[test]
fn rust_places_are_named_without_their_wrappers() {
    for flags in [
        "",
        "-O -Csymbol-mangling-version=v0 -Csplit-debuginfo=unpacked",
    ] {
        assert_truths(&format!("{RUST} {flags}"));
    }
}

#[test]
fn the_pieces_of_a_variable_that_was_split_up_keep_their_fields() {
    let built = Built::by(&format!("{RUST} -O"));
    let elf = built.open("kernel");
    let file = elf.file.parse().unwrap();
    let pieces = (file.symbols()).filter(|it| it.name().unwrap().contains("APART"));
    let mut names = Vec::from_iter(pieces.map(|it| name_at(&elf, it.address())));
    names.sort();
    assert_eq!(names, ["places::count::APART.0", "places::count::APART.1"]);
}

#[test]
fn debug_information_may_lie_in_other_files() {
    for (flags, script) in [
        ("-gdwarf-5 -gsplit-dwarf", ""),
        ("-gdwarf-4 -gsplit-dwarf -m32", ""),
        ("-gdwarf-4 -gsplit-dwarf", "dwp -e kernel; rm *.dwo"),
        (
            "-g",
            "objcopy --only-keep-debug kernel debug; strip kernel
             objcopy --add-gnu-debuglink=debug kernel",
        ),
    ] {
        assert_truths(&format!("gcc -O2 {flags} {C} {LINK}; {script}"));
    }
}

#[test]
fn a_field_is_one_for_all_elements() {
    let built = Built::by(&format!("gcc -g {C} {LINK}"));
    let elf = built.open("kernel");
    let field = |name| {
        let truth = truths(&elf).into_iter().find(|it| it.name == name).unwrap();
        elf.data_at(LinkAddress(truth.address)).unwrap().field
    };
    assert_eq!(field("run_queue[5].waiters[1][2]"), "[].waiters[][]");
    assert_eq!(field("run_queue[4].guard+0x7"), "[].guard");
    assert_eq!(field("wide"), "");
}

#[test]
fn dwarf_names_the_variables_that_have_no_symbols() {
    assert_truths(&format!("gcc -g -O2 {C} {LINK} -Wl,--discard-all"));
    let built = Built::by(&format!(
        "gcc -g {C} {LINK}; objcopy -O pei-x86-64 --long-section-names enable kernel app.efi"
    ));
    let (elf, image) = (built.open("kernel"), built.open("app.efi"));
    let lock = (truths(&elf).into_iter()).find(|it| it.name == "run_queue[3].lock");
    assert_eq!(name_at(&image, lock.unwrap().address), "run_queue[3].lock");
}

#[test]
fn without_dwarf_a_place_is_a_symbol_and_an_offset() {
    let built = Built::by(&format!("gcc {C} {LINK}; strip kernel -o stripped"));
    let elf = built.open("kernel");
    let (grid, odd) = (symbol(&elf, "grid"), symbol(&elf, "odd"));
    assert_eq!(name_at(&elf, grid), "grid");
    assert_eq!(name_at(&elf, grid + 0x48), "grid+0x48");
    assert_eq!(name_at(&elf, odd + 4), "odd+0x4");
    assert_eq!(name_at(&elf, odd + 5), "");
    assert_eq!(name_at(&elf, symbol(&elf, "_start")), "");
    let names = Vec::from_iter(truths(&elf).iter().map(|it| name_at(&elf, it.address)));
    for name in ["counts+0x4", "twin (places.c)+0x4", "twin (other.c)+0x1"] {
        assert!(names.contains(&name.into()), "{name} in {names:?}");
    }
    assert_eq!(name_at(&built.open("stripped"), grid), "");
}

#[test]
fn a_label_reaches_to_the_next_unless_it_marks_an_edge() {
    let built = Built::by(&format!("gcc labels.s {LINK}"));
    let elf = built.open("kernel");
    for (label, offset, name) in [
        ("page_table", 0xFFF, "page_table+0xfff"),
        ("stack_bottom", 0xFF, "stack_bottom+0xff"),
        ("heap_start", 0x7F, "heap_start+0x7f"),
        ("inside", 0, "sized+0x4"),
        ("gdt_pointer", 0, "gdt_pointer"),
        ("gdt_pointer", 9, ""),
        ("kernel_bss_start", 8, ""),
        ("stack_top", 8, ""),
        ("inside", 4, ""),
        ("heap_start", 0x1000, ""),
    ] {
        assert_eq!(name_at(&elf, symbol(&elf, label) + offset), name);
    }
}

#[test]
fn a_module_has_no_variables_since_their_places_are_unknown() {
    let built = Built::by("gcc -w -g -c places.c -o module.o");
    let module = built.open("module.o");
    assert!((0..0x8000).all(|it| module.variable_at(LinkAddress(it)).is_none()));
}

/// References are redirected at random, which makes cycles, and bytes are changed.
#[test]
fn damaged_dwarf_causes_no_panic_and_moves_no_variable() {
    let scripts = [C, CPP].map(|sources| format!("gcc -g {sources} {LINK}"));
    for script in scripts.into_iter().chain([RUST.into()]) {
        let built = Built::by(&script);
        let elf = built.open("kernel");
        let (truths, file) = (truths(&elf), elf.file.parse().unwrap());
        let section = file.section_by_name(".debug_info").unwrap();
        let (start, _) = section.file_range().unwrap();
        let length = u32::from_le_bytes(*section.data().unwrap().first_chunk().unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..60 {
            let mut bytes = elf.file.bytes.to_vec();
            let unit = &mut bytes[start as usize..][12..length as usize];
            let as_number = |it: &[u8]| u32::from_le_bytes(it.try_into().unwrap());
            let is_reference = |&at: &usize| (12..length).contains(&as_number(&unit[at..at + 4]));
            let references = Vec::from_iter((0..unit.len() - 4).filter(is_reference));
            for _ in 0..8 {
                let [from, to] = [(); 2].map(|()| *random.choice(&references).unwrap());
                unit.copy_within(from..from + 4, to);
            }
            unit[random.usize(..unit.len())] = random.u8(..);
            let (path, bytes) = (elf.path().into(), bytes.into());
            let damaged = Elf::new(ElfFile { path, bytes }, None).unwrap();
            for truth in truths.iter().filter(|it| !it.name.is_empty()) {
                let [was, is] = [&elf, &damaged].map(|it| it.data_at(LinkAddress(truth.address)));
                assert_eq!(
                    was.unwrap().variable.addresses,
                    is.unwrap().variable.addresses
                );
            }
        }
    }
}
