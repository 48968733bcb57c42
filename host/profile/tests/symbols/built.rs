//! Stand-in kernels, built from sources that a test gives. They are linked but never run.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use barepmc_profile::internal::{
    Profile,
    wire::{Detail, NodeKind, WalkEnd},
};
use barepmc_synthetic::Builder;

use crate::{addresses, code_at, profile, with_elfs};

/// Precedes every C and C++ source. `MARK` leaves a label for a test to take an address from, and
/// `CALLER` defines a function with a frame and the label `in_NAME`.
const PRELUDE: &str = r#"
#define KEEP __attribute__((noipa))
#define MARK(name) __asm__ volatile("nop; in_" #name ": nop" ::: "memory")
#define CALLER(name) KEEP void name(void) { barepmc_code_anchor(); MARK(name); }
#ifdef __cplusplus
extern "C"
#endif
void barepmc_code_anchor(void);
"#;

const DRIVER: &str = "
volatile long barepmc_data_anchor = 1;
KEEP void barepmc_code_anchor(void) {}
CALLER(_start)
";

pub struct Built {
    folder: tempfile::TempDir,
    pub elf: PathBuf,
    labels: BTreeMap<String, u64>,
}

impl Built {
    /// Builds `kernel` from files with these names and contents, in a folder with a space in its name.
    pub fn kernel(files: &[(&str, &str)], flags: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        let elf = folder.path().join("kernel");
        let labels = BTreeMap::new();
        let mut built = Self {
            folder,
            elf,
            labels,
        };
        built.rebuild(files, flags);
        built
    }

    pub fn rebuild(&mut self, files: &[(&str, &str)], flags: &str) {
        let mut command = format!(
            "gcc -O2 -g -fno-omit-frame-pointer -fno-stack-protector -fcf-protection=none -nostdlib \
             -static -fno-PIE -no-pie -Wl,--build-id=none,-z,noexecstack {flags} -o kernel"
        );
        for (name, text) in files.iter().chain([&("driver.c", DRIVER)]) {
            let is_c = name.ends_with(".c") || name.ends_with(".cc");
            self.write(
                name,
                &format!("{}{text}\n", if is_c { PRELUDE } else { "" }),
            );
            if !name.ends_with(".h") {
                command += &format!(" {name}");
            }
        }
        self.shell(&command);
        self.labels = addresses(&self.elf);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Runs a command line in the kernel's folder.
    #[track_caller]
    pub fn shell(&self, line: &str) {
        let mut shell = Command::new("sh");
        let output = shell.args(["-ec", line]).current_dir(self.folder.path());
        let output = output.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{line}: {errors}");
    }

    #[track_caller]
    pub fn at(&self, label: &str) -> u64 {
        *(self.labels.get(label)).unwrap_or_else(|| panic!("no {label} in {:?}", self.labels))
    }

    pub fn labels_with(&self, text: &str) -> Vec<&str> {
        let labels = self.labels.keys().map(String::as_str);
        labels.filter(|label| label.contains(text)).collect()
    }

    pub fn code(&self, address: u64) -> [u8; 32] {
        code_at(&self.elf, address)
    }

    /// A sample with no callers at each label.
    pub fn profile_at(&self, labels: &[&str]) -> Profile {
        let mut stream = self.stream();
        for label in labels {
            let nodes = [
                (NodeKind::Root(WalkEnd::NotWalked), 0),
                (NodeKind::Interrupted, self.at(label)),
            ];
            stream.sample_nodes(&nodes, 1);
        }
        profile(&stream.load(), with_elfs(&[&self.elf])).unwrap()
    }

    /// A stream from this kernel, with an excerpt of its code but no samples yet.
    pub fn stream(&self) -> Builder {
        let (mut stream, at) = (self.bare_stream(), self.at("_start"));
        stream.excerpt(at, self.code(at));
        stream
    }

    /// As [`Built::stream`], of an event that asks for `detail`.
    pub fn stream_in(&self, detail: Detail) -> Builder {
        let (mut stream, at) = (self.bare_stream().in_detail(detail), self.at("_start"));
        stream.excerpt(at, self.code(at));
        stream
    }

    pub fn bare_stream(&self) -> Builder {
        let mut stream = Builder::new().sampled("instructions", 1000);
        stream.hello.code_anchor = self.at("barepmc_code_anchor");
        stream.hello.data_anchor = self.at("barepmc_data_anchor");
        stream
    }
}
