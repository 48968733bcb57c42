//! The demo kernel's workloads, measured through the whole chain and held to their known answers.

mod boot;
mod branches;
mod counts;
mod data;
mod precise;
mod refusals;
mod shares;
mod stacks;

use std::process::Command;

use serde_json::Value;

use crate::support::{Outcome, Sandbox, assert_near, demo_kernel};

/// The default period. The tests name it where a busy line could stretch it.
const PERIOD: f64 = 65_536.0;

/// Defines a module of tests, one for each emulated PMU, that pass its name to the function.
/// `penryn` and `pineview` have the PMUs of `core2` and `atom`.
macro_rules! on_every_model {
    ($function:ident) => {
        on_every_model!($function: p6 "p6", k7 "k7", core2 "core2", corei7 "corei7", atom "atom", zen "zen", kvm_intel "kvm-intel");
    };
    ($function:ident: $($test:ident $model:literal),*) => {
        mod $function {
            $(
                #[test]
                fn $test() {
                    super::$function($model);
                }
            )*
        }
    };
}
use on_every_model;

/// A finished `barepmc record`.
struct Recording {
    sandbox: Sandbox,
    outcome: Outcome,
}

impl Recording {
    fn of(words: &str) -> Self {
        Self::with(words, |_| ())
    }

    fn with(words: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let sandbox = Sandbox::new();
        let mut command = sandbox.barepmc(&format!("record -o run.data {words}"));
        adjust(&mut command);
        let outcome = sandbox.spawn(&mut command).wait().succeeds();
        Self { sandbox, outcome }
    }

    fn report(&self, options: &str) -> Value {
        let words = format!("report run.data --json {options}");
        self.sandbox.run(&words).succeeds().json()
    }

    /// The report of a run in which nothing was lost.
    fn whole_report(&self, options: &str) -> Value {
        let report = self.report(options);
        assert_eq!(report["lost"], 0, "{}", self.outcome);
        assert_eq!(report["damaged_frames"], 0, "{}", self.outcome);
        report
    }

    /// Each distinct stack, outermost frame first, with its samples.
    fn stacks(&self) -> Vec<(Vec<String>, u64)> {
        self.sandbox
            .run("export run.data --format folded -o run.folded")
            .succeeds();
        let folded = std::fs::read_to_string(self.sandbox.path("run.folded")).unwrap();
        let parse = |line: &str| {
            let (frames, samples) = line.rsplit_once(' ').unwrap();
            (
                frames.split(';').map(str::to_owned).collect(),
                samples.parse().unwrap(),
            )
        };
        folded.lines().map(parse).collect()
    }
}

/// One instruction of the demo kernel, as binutils show it.
#[derive(Debug)]
struct Instruction {
    address: u64,
    text: String,
}

/// The code of a function of the demo kernel for `arch`.
fn disassemble(arch: &str, function: &str) -> Vec<Instruction> {
    let sandbox = Sandbox::new();
    let mut objdump = sandbox.program("objdump");
    objdump.args([
        "-Mintel",
        "--no-show-raw-insn",
        &format!("--disassemble={function}"),
    ]);
    let listing = sandbox
        .spawn(objdump.arg(demo_kernel(arch)))
        .wait()
        .succeeds();
    let parse = |line: &str| {
        let (address, text) = line.trim().split_once(":\t")?;
        Some(Instruction {
            address: u64::from_str_radix(address, 16).ok()?,
            text: text.into(),
        })
    };
    listing.stdout.lines().filter_map(parse).collect()
}

/// The demo kernel that these options boot.
fn arch_of(options: &str) -> &'static str {
    let is_narrow = options
        .split(' ')
        .any(|it| matches!(it, "--i686" | "p6" | "k7"));
    if is_narrow { "i686" } else { "x86_64" }
}

fn address(value: &Value) -> u64 {
    let digits = value.as_str().and_then(|it| it.strip_prefix("0x"));
    u64::from_str_radix(
        digits.unwrap_or_else(|| panic!("{value} is no address")),
        16,
    )
    .unwrap()
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

/// The samples in a function itself, from an event or a group of a report.
fn samples_in(table: &Value, function: &str) -> f64 {
    let rows = table["functions"].as_array().unwrap().iter();
    rows.filter(|row| row["name"] == function)
        .map(|row| number(&row["self"]))
        .sum()
}

/// The percentage that `first` has of the samples in it and `second`.
fn share(table: &Value, first: &str, second: &str) -> f64 {
    let (first, second) = (samples_in(table, first), samples_in(table, second));
    100.0 * first / (first + second)
}

#[track_caller]
fn assert_three_to_one(table: &Value, points: f64) {
    let share = share(table, "three_quarters", "one_quarter");
    assert_near("the share of three_quarters", share, 75.0, points);
}

#[track_caller]
fn assert_within_percent(what: &str, value: f64, expected: f64, percent: f64) {
    assert_near(what, value, expected, expected * percent / 100.0);
}
