//! What the PMU saw, written as JSON when QEMU exits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How often each value occurred.
#[derive(Clone, Default)]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    pub fn add(&mut self, value: u64, times: u64) {
        *self.0.entry(value).or_default() += times;
    }

    fn merge(&mut self, other: &Self) {
        for (&value, &times) in &other.0 {
            self.add(value, times);
        }
    }

    /// The most frequent value, the least of them in a tie.
    fn mode_as_json(&self) -> String {
        let mode = self.0.iter().min_by_key(|&(_, &times)| Reverse(times));
        mode.map_or("null".into(), |(value, _)| value.to_string())
    }
}

/// The totals of one CPU, or of all.
#[derive(Clone, Default)]
pub struct Totals {
    pub instructions: u64,
    /// Overflows of counters whose interrupt bit was set.
    pub overflows: u64,
    /// Interrupts that passed LVTPC.
    pub interrupts: u64,
    /// Instructions from the delivery of each NMI to its IRET, inclusive.
    pub nmi_instructions: Histogram,
    /// Accesses to PMU registers in the same spans.
    pub nmi_accesses: Histogram,
}

impl Totals {
    fn json_fields(&self) -> String {
        format!(
            r#""instructions": {}, "overflows": {}, "interrupts": {}, "nmis": {}, "instructions_per_nmi": {}, "pmu_accesses_per_nmi": {}"#,
            self.instructions,
            self.overflows,
            self.interrupts,
            self.nmi_instructions.0.values().sum::<u64>(),
            self.nmi_instructions.mode_as_json(),
            self.nmi_accesses.mode_as_json(),
        )
    }
}

pub fn to_json(model: &str, cpus: &[Totals]) -> String {
    let mut total = Totals::default();
    let mut rows = Vec::new();
    for (index, cpu) in cpus.iter().enumerate() {
        total.instructions += cpu.instructions;
        total.overflows += cpu.overflows;
        total.interrupts += cpu.interrupts;
        total.nmi_instructions.merge(&cpu.nmi_instructions);
        total.nmi_accesses.merge(&cpu.nmi_accesses);
        rows.push(format!(r#"    {{"cpu": {index}, {}}}"#, cpu.json_fields()));
    }
    let (total, rows) = (total.json_fields(), rows.join(",\n"));
    format!(
        "{{\n  \"model\": \"{model}\",\n  \"total\": {{{total}}},\n  \"cpus\": [\n{rows}\n  ]\n}}\n"
    )
}
