//! Recordings of `kernel.c` whose every sample is known.

use std::collections::BTreeMap;
use std::fs;

use barepmc_synthetic::Builder;

use crate::support::{Outcome, Sandbox, root};

/// A function's name that means something to a terminal, a spreadsheet, XML and callgrind, as
/// reports spell it.
pub const AWKWARD: &str = r"(1) =cmd|</text><script>&;\u{1b}[2J";

pub const HIGHER_HALF: &str = "-mcmodel=kernel -Wl,-Ttext-segment=0xffffffff80000000";

pub struct Known {
    pub sandbox: Sandbox,
    labels: BTreeMap<String, u64>,
}

/// Runs another program in `sandbox`, with `words` split at spaces, and expects success.
#[track_caller]
pub fn tool(sandbox: &Sandbox, words: &str) -> Outcome {
    let mut words = words.split_whitespace();
    let mut command = sandbox.program(words.next().unwrap());
    // perf would otherwise read and write the user's own files.
    command.args(words).env("HOME", sandbox.path(""));
    sandbox.spawn(&mut command).wait().succeeds()
}

impl Known {
    /// Builds `kernel` for `-m32`, `-m64` or [`HIGHER_HALF`].
    pub fn kernel(width: &str) -> Self {
        Self::built_from("kernel.c", width)
    }

    /// The same, from another source in this folder.
    pub fn built_from(source: &str, width: &str) -> Self {
        let sandbox = Sandbox::new();
        let source = root().join("host/cli/tests/e2e/reports").join(source);
        fs::copy(source, sandbox.path("kernel.c")).unwrap();
        let flags = "-g -O0 -nostdlib -static -fno-PIE -no-pie -fno-stack-protector";
        tool(&sandbox, &format!("gcc {width} {flags} kernel.c -o kernel"));
        let symbols = tool(&sandbox, "nm --defined-only kernel").stdout;
        let labels = symbols.lines().map(|line| {
            let words: Vec<_> = line.splitn(3, ' ').collect();
            (
                words[2].to_owned(),
                u64::from_str_radix(words[0], 16).unwrap(),
            )
        });
        let labels = labels.collect();
        // Other tools would take the labels for functions.
        tool(&sandbox, "objcopy -w -N in_* -N from_* -N into_* kernel");
        Self { sandbox, labels }
    }

    /// The kernel, and in `barepmc.data` these 1,000 samples of `instructions`, a millisecond apart:
    ///
    /// | Samples | Chain | Where |
    /// |---|---|---|
    /// | 500 | `_start` `hot` | CPU 0, task `big` |
    /// | 100 | `_start` `hot` `helper` | the same, with interrupts off |
    /// | 300 | `_start` `recurse` ×3 `hot` | CPU 1, task `=small` |
    /// | 100 | the awkward name | the same, in ring 3 |
    ///
    /// Then come 120 samples of `cycles` in `hot`.
    pub fn recorded() -> Self {
        let known = Self::kernel(HIGHER_HALF);
        let mut stream = known.stream(1000).sampled("cycles", 2000);
        stream.spawn(1, 0, "big");
        stream.excerpt(known.labels["hot"], known.code_of("hot"));
        stream.sample(&known.chain("from_start in_hot"), 500);
        stream.interrupts_off = true;
        stream.sample(&known.chain("from_start in_helper"), 100);
        (stream.interrupts_off, stream.cpu) = (false, 1);
        stream.spawn(2, 0, "=small");
        let deep = "into_recursion from_recurse from_recurse from_base in_hot";
        stream.sample(&known.chain(deep), 300);
        stream.ring = 3;
        stream.sample(&known.chain("in_awkward"), 100);
        (stream.event, stream.ring) = (1, 0);
        stream.sample(&known.chain("from_start in_hot"), 120);
        known.save("barepmc.data", &mut stream);
        known
    }

    pub fn stream(&self, period: u32) -> Builder {
        let mut stream = Builder::new().sampled("instructions", period);
        // The fifth byte is the ELF class: 1 or 2.
        stream.hello.pointer_bytes = 4 * std::fs::read(self.sandbox.path("kernel")).unwrap()[4];
        stream.hello.code_anchor = self.labels["barepmc_code_anchor"];
        stream.hello.data_anchor = self.labels["barepmc_data_anchor"];
        stream
    }

    /// The first bytes of a function.
    pub fn code_of(&self, function: &str) -> [u8; 32] {
        tool(&self.sandbox, "objcopy -O binary -j .text kernel text");
        let text = fs::read(self.sandbox.path("text")).unwrap();
        let start = self.labels[function] - self.labels["barepmc_code_anchor"];
        *text[start as usize..].first_chunk().unwrap()
    }

    pub fn chain(&self, labels: &str) -> Vec<u64> {
        labels.split(' ').map(|label| self.labels[label]).collect()
    }

    pub fn save(&self, name: &str, stream: &mut Builder) {
        fs::write(self.sandbox.path(name), stream.finish()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.sandbox.path(name)).unwrap()
    }

    /// Runs the tool with the kernel's ELF file.
    #[track_caller]
    pub fn run(&self, words: &str) -> Outcome {
        self.sandbox.run(&format!("{words} --elf kernel"))
    }
}

/// The line of `kernel.c` that holds `text`.
pub fn line_of(text: &str) -> usize {
    1 + include_str!("kernel.c")
        .lines()
        .position(|line| line.contains(text))
        .unwrap()
}

/// Text with runs of spaces made one, and none at either end of a line.
pub fn squeezed(text: &str) -> String {
    let line = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + "\n";
    text.lines().map(line).collect()
}
