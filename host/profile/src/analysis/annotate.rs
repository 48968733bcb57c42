//! A function's machine code, with the samples and source line of each instruction.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, OpKind};

use crate::{
    elf::{Elf, LinkAddress},
    profile::{BinaryId, Bucket, EventProfile, Profile, Weight},
    text::{is_called, percent, printable},
};

/// A function that an instruction belongs to, and the line that it had reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Location {
    /// The function.
    pub function: String,
    /// The source file, as the compiler named it.
    pub file: Option<String>,
    /// The line.
    pub line: Option<u32>,
}

/// One instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// Its address in the ELF file.
    pub address: u64,
    /// Its disassembly, in Intel syntax.
    pub text: String,
    /// The samples that lie on it.
    pub samples: u64,
    /// Those of them whose event it is known to have caused.
    pub exact: u64,
    /// The names of the hottest data that its samples touched, each with its samples.
    pub data: Vec<(String, u64)>,
    /// The function that holds it, then those inlined there.
    pub locations: Vec<Location>,
    /// How many of the last locations are too slight to be charged with its samples.
    within_skid: usize,
}

/// A function whose code was inlined into an [`Annotation`]'s, and sampled there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inlined {
    /// Its name.
    pub function: String,
    /// The samples in all its copies there, with the code inlined into them.
    pub samples: u64,
    /// Whether it is the one asked for. Even its slightest copies are then charged.
    pub is_named: bool,
}

impl Inlined {
    /// The line that this function had reached at `instruction`, and the samples charged to it.
    pub(crate) fn place_of<'a>(&self, instruction: &'a Instruction) -> Option<(&'a Location, u64)> {
        let locations = &instruction.locations;
        let depth = (1..locations.len()).find(|&at| locations[at].function == self.function)?;
        let is_charged = self.is_named || depth + instruction.within_skid < locations.len();
        Some((
            &locations[depth],
            if is_charged { instruction.samples } else { 0 },
        ))
    }
}

/// The inlined functions that have samples, the hottest first.
fn inlined_in(instructions: &[Instruction], subject: Subject) -> Vec<Inlined> {
    let sampled: Vec<_> = instructions.iter().filter(|it| it.samples != 0).collect();
    let locations = sampled.iter().flat_map(|it| it.locations.iter().skip(1));
    let mut found = Vec::<Inlined>::new();
    for Location { function, .. } in locations {
        if function.is_empty() || found.iter().any(|known| known.function == *function) {
            continue;
        }
        let mut inlined = Inlined {
            function: function.clone(),
            samples: 0,
            is_named: matches!(subject, Subject::Named(name) if is_called(function, name)),
        };
        let places = sampled.iter().filter_map(|it| inlined.place_of(it));
        inlined.samples = places.map(|(_, samples)| samples).sum();
        found.push(inlined);
    }
    found.retain(|inlined| inlined.samples != 0);
    // The sort is stable, so a caller stays before the callee that has all its samples.
    found.sort_by_key(|inlined| Reverse(inlined.samples));
    found
}

/// One function of the symbol table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Annotation {
    /// Its name.
    pub function: String,
    /// Its image's name.
    pub image: String,
    /// The samples in it, inlined code included.
    pub samples: u64,
    /// The same, with what margins of error need.
    pub weight: Weight,
    /// The functions inlined into it that have samples, the hottest first.
    pub inlined: Vec<Inlined>,
    /// Its code.
    pub instructions: Vec<Instruction>,
}

/// Which functions to annotate.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// Those of this name, and those into which one of this name was inlined and sampled.
    Named(&'a str),
    /// The hottest, and any other with this percentage of the samples.
    Hottest(f64),
}

/// The most data that is named for one instruction.
const DATA_NAMED: usize = 10;

struct Sampled<'a> {
    name: String,
    addresses: Range<u64>,
    /// By address.
    samples: BTreeMap<u64, Vec<&'a Bucket>>,
    /// How many of the frames at each sampled address are too slight to be charged.
    within_skid: BTreeMap<u64, usize>,
    weight: Weight,
    is_named: bool,
}

impl Profile {
    /// The code of sampled functions, the hottest first.
    pub fn annotate(&self, event: &EventProfile, subject: Subject) -> Vec<Annotation> {
        let catalog = &*self.catalog;
        let mut functions = BTreeMap::<(Option<BinaryId>, u64), Sampled>::new();
        for bucket in &event.buckets {
            let site = catalog.leaf(bucket.stack);
            let Some(symbol) = catalog.symbol(site) else {
                continue;
            };
            let key = (site.binary, symbol.addresses.start);
            let function = functions.entry(key).or_insert_with(|| Sampled {
                name: catalog[site.frames[0].function].name.to_string(),
                addresses: symbol.addresses.clone(),
                samples: BTreeMap::new(),
                within_skid: BTreeMap::new(),
                weight: Weight::default(),
                is_named: false,
            });
            function
                .samples
                .entry(site.address.0)
                .or_default()
                .push(bucket);
            (function.within_skid).insert(site.address.0, site.frames_within_skid);
            function.weight += bucket.amount();
            if let Subject::Named(name) = subject {
                let functions = site.frames.iter().map(|it| &catalog[it.function]);
                let mut names =
                    functions.flat_map(|it| it.aliases.iter().map(|it| &**it).chain([&*it.name]));
                function.is_named |= names.any(|full| is_called(full, name));
            }
        }
        let total = |function: &Sampled| function.weight.samples;
        let mut functions: Vec<_> = functions.into_iter().collect();
        functions.sort_by_cached_key(|(_, function)| Reverse(total(function)));
        let mut annotations = Vec::new();
        for (rank, ((binary, _), function)) in functions.into_iter().enumerate() {
            let samples = total(&function);
            let wanted = match subject {
                Subject::Named(_) => function.is_named,
                Subject::Hottest(least) => rank == 0 || percent(samples, event.samples) >= least,
            };
            if let Some(elf) = catalog.elf(binary).filter(|_| wanted) {
                let mut instructions = disassemble(elf, &function);
                for instruction in &mut instructions {
                    if let Some(buckets) = function.samples.get(&instruction.address) {
                        self.charge(instruction, event, buckets);
                    }
                }
                annotations.push(Annotation {
                    function: function.name,
                    image: catalog.binary_name(binary).to_owned(),
                    samples,
                    weight: function.weight,
                    inlined: inlined_in(&instructions, subject),
                    instructions,
                });
            }
        }
        annotations
    }

    fn charge(&self, instruction: &mut Instruction, event: &EventProfile, buckets: &[&Bucket]) {
        for bucket in buckets {
            instruction.samples += bucket.weight;
            instruction.exact += if self.is_exact(bucket) {
                bucket.weight
            } else {
                0
            };
        }
        if event.has_data() {
            instruction.data = self.data_table(event, buckets, None).hottest(DATA_NAMED);
        }
    }
}

fn name_at(elf: &Elf, address: u64) -> String {
    let outermost = elf.frames(LinkAddress(address)).into_iter().next();
    outermost.and_then(|frame| frame.name).unwrap_or_default()
}

fn disassemble(elf: &Elf, function: &Sampled) -> Vec<Instruction> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(7);

    let Range { start, end } = function.addresses;
    // A sample always lies at the start of an instruction. Decoding afresh from each one keeps
    // data among the code from hiding it.
    let mut starts: Vec<_> = [start]
        .into_iter()
        .chain(function.samples.keys().copied())
        .collect();
    starts.push(end);
    starts.dedup();
    let mut instructions = Vec::new();
    let mut add = |address, text| {
        let locations = elf
            .frames(LinkAddress(address))
            .into_iter()
            .map(|frame| Location {
                function: frame.name.unwrap_or_default(),
                file: frame.file.map(|file| printable(&file).into_owned()),
                line: frame.line,
            });
        instructions.push(Instruction {
            address,
            text,
            samples: 0,
            exact: 0,
            data: Vec::new(),
            locations: locations.collect(),
            within_skid: function.within_skid.get(&address).copied().unwrap_or(0),
        });
    };
    for run in starts.windows(2) {
        let code = elf.code(run[0]..run[1]);
        if code.is_empty() {
            add(run[0], "(the file holds no code)".to_owned());
        }
        for decoded in Decoder::with_ip(u32::from(elf.word) * 8, code, run[0], DecoderOptions::NONE)
        {
            let mut text = String::new();
            formatter.format(&decoded, &mut text);
            let is_branch = matches!(
                decoded.op0_kind(),
                OpKind::NearBranch32 | OpKind::NearBranch64
            );
            let target = decoded.near_branch_target();
            if is_branch && !(start + 1..end).contains(&target) && elf.is_code(LinkAddress(target))
            {
                text += &format!(" <{}>", name_at(elf, target));
            }
            add(decoded.ip(), text);
        }
    }
    instructions
}
