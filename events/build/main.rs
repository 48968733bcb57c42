//! Turns `data/*.events` into the modules of `tables`.

mod data;
mod expand;

use std::collections::HashMap;
use std::error::Error;
use std::fmt::{self, Write};
use std::path::Path;
use std::{env, fs};

use data::Bits;
use expand::{Definition, Entry};

const FILES: [&str; 6] = ["p6", "core", "atom", "corei7", "k7", "k8"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=data");
    let mut code = String::new();
    let mut modules = Vec::new();
    let mut arms = String::new();
    for name in FILES {
        let path = format!("data/{name}.events");
        let file =
            data::read(&fs::read_to_string(&path)?).map_err(|error| format!("{path}, {error}"))?;
        let models: Vec<Model> = file.pmus.iter().map(|pmu| Model::new(&file, pmu)).collect();
        for model in &models {
            model.write(&mut code, &models)?;
            modules.push(format!("&{}::TABLE", model.module));
            let constants: Vec<String> = model.entries.iter().map(constant).collect();
            writeln!(
                arms,
                "{} => {{ use {}::*; &[{}] }}",
                model.variant,
                model.module,
                constants.join(", ")
            )?;
        }
    }
    writeln!(
        code,
        "/// Every table. A kernel that names this links them all."
    )?;
    writeln!(
        code,
        "pub static ALL: &[&Table] = &[{}];",
        modules.join(", ")
    )?;
    writeln!(
        code,
        "/// Every event in the table of `pmu`, if it has one. A kernel that calls this links them all."
    )?;
    writeln!(
        code,
        "pub const fn events_of(pmu: Pmu) -> &'static [Event] {{ match pmu {{\n{arms}_ => &[] }} }}"
    )?;
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("tables.rs"),
        code,
    )?)
}

/// The events of one PMU.
struct Model {
    module: String,
    variant: String,
    definitions: Vec<Definition>,
    entries: Vec<Entry>,
    encodings: HashMap<String, Bits>,
}

impl Model {
    fn new(file: &data::File, pmu: &str) -> Self {
        let definitions = expand::definitions(file, pmu);
        let entries = expand::entries(&definitions, file.prefix.as_deref());
        let capitalised = pmu
            .split('-')
            .map(|word| word[..1].to_uppercase() + &word[1..]);
        Self {
            module: pmu.replace('-', "_"),
            variant: format!("Pmu::{}", capitalised.collect::<String>()),
            encodings: entries
                .iter()
                .map(|entry| (entry.name.clone(), entry.bits))
                .collect(),
            definitions,
            entries,
        }
    }

    fn write(&self, code: &mut String, family: &[Self]) -> fmt::Result {
        let Self {
            module, variant, ..
        } = self;
        writeln!(
            code,
            "/// The events of [`{variant}`].\npub mod {module} {{\nuse super::*;"
        )?;
        for entry in &self.entries {
            let alike = family
                .iter()
                .filter(|other| other.encodings.get(&entry.name) == Some(&entry.bits));
            let alike: Vec<String> = alike
                .map(|other| format!("{}.bit()", other.variant))
                .collect();
            writeln!(code, "#[doc = {:?}]", entry.description)?;
            writeln!(
                code,
                "pub const {}: Event = {}.listed({:?}, {variant}, {});",
                constant(entry),
                bits(entry.bits),
                entry.name,
                alike.join(" | "),
            )?;
        }
        writeln!(code, "/// All of this PMU's names, for [`Event::parse`].")?;
        writeln!(
            code,
            "pub static TABLE: Table = Table {{ pmu: Some({variant}), core: CoreKind::Uniform, definitions: &["
        )?;
        for definition in &self.definitions {
            write_definition(code, definition)?;
        }
        writeln!(code, "],\n#[cfg(feature = \"std\")] entries: &[")?;
        for entry in &self.entries {
            let Entry {
                name,
                aliases,
                description,
                ..
            } = entry;
            writeln!(
                code,
                "Entry {{ name: {name:?}, aliases: &{aliases:?}, description: {description:?}, event: {} }},",
                constant(entry),
            )?;
        }
        writeln!(code, "] }};\n}}")
    }
}

fn write_definition(code: &mut String, definition: &Definition) -> fmt::Result {
    let Definition {
        names,
        base,
        bare,
        groups,
        ..
    } = definition;
    writeln!(
        code,
        "Definition {{ names: {names:?}, base: {}, bare: {}, groups: &[",
        bits(*base),
        optional(*bare)
    )?;
    for group in groups {
        writeln!(
            code,
            "Group {{ default: {}, masks: &[",
            optional(group.default)
        )?;
        for mask in &group.masks {
            writeln!(
                code,
                "Mask {{ names: {:?}, bits: {}, alone: {} }},",
                mask.names,
                bits(mask.bits),
                mask.alone
            )?;
        }
        writeln!(code, "] }},")?;
    }
    writeln!(code, "] }},")
}

fn constant(entry: &Entry) -> String {
    entry.name.replace('.', "_")
}

fn bits(
    Bits {
        select,
        counters,
        msr,
        extra,
    }: Bits,
) -> String {
    format!(
        "Bits {{ select: {select:#x}, counters: {counters:#x}, msr: {msr:#x}, extra: {extra:#x} }}"
    )
}

fn optional(value: Option<Bits>) -> String {
    value.map_or("None".into(), |value| format!("Some({})", bits(value)))
}
