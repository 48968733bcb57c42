//! Reads one data file. `data/README.md` describes the format.

use std::collections::HashMap;

/// What an event or a mask contributes to an encoding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Bits {
    pub select: u64,
    pub counters: u64,
    pub msr: u64,
    pub extra: u64,
}

impl Bits {
    pub fn with(self, other: Self) -> Self {
        Self {
            select: self.select | other.select,
            counters: self.counters & other.counters,
            msr: self.msr | other.msr,
            extra: self.extra | other.extra,
        }
    }
}

/// One line that defines an event or a mask.
#[derive(Clone)]
pub struct Line {
    pub names: String,
    pub description: String,
    pub bits: Bits,
    pub code: Option<u64>,
    /// Empty for no limit.
    pub pmus: Vec<String>,
    pub sets: Vec<String>,
    pub default: bool,
    pub alone: bool,
}

impl Line {
    pub fn is_on(&self, pmu: &str) -> bool {
        self.pmus.is_empty() || self.pmus.iter().any(|known| known == pmu)
    }
}

/// Masks of which a spec chooses one or more.
#[derive(Clone, Default)]
pub struct Set {
    pub masks: Vec<Line>,
    pub one_of: bool,
    pub optional: bool,
}

pub struct Event {
    pub line: Line,
    /// The masks written under the event, and its `-` lines.
    pub own: Set,
}

#[derive(Default)]
pub struct File {
    pub pmus: Vec<String>,
    pub prefix: Option<String>,
    pub sets: HashMap<String, Set>,
    pub events: Vec<Event>,
}

pub fn read(text: &str) -> Result<File, String> {
    let mut reader = Reader::default();
    for (index, line) in text.lines().enumerate() {
        reader
            .line(line)
            .map_err(|error| format!("line {}: {error}", index + 1))?;
    }
    Ok(reader.file)
}

#[derive(Default)]
struct Reader {
    file: File,
    only: Vec<String>,
    /// The set that indented lines go to. `None` means the latest event.
    open_set: Option<String>,
}

impl Reader {
    fn line(&mut self, text: &str) -> Result<(), String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let owned = |words: &[&str]| words.iter().map(|word| word.to_string()).collect();
        match words[..] {
            [] => {}
            [first, ..] if first.starts_with('#') => {}
            ["pmus", ref pmus @ ..] => self.file.pmus = owned(pmus),
            ["only", ref pmus @ ..] => self.only = owned(pmus),
            ["prefix", prefix] => self.file.prefix = Some(prefix.into()),
            ["set", name, ref flags @ ..] => {
                let mut set = Set::default();
                for &flag in flags {
                    match flag {
                        "one-of" => set.one_of = true,
                        "optional" => set.optional = true,
                        _ => return Err(format!("unknown option `{flag}`")),
                    }
                }
                self.file.sets.insert(name.into(), set);
                self.open_set = Some(name.into());
            }
            _ if text.starts_with(' ') => {
                let mask = self.definition(text, 8)?;
                let set = match &self.open_set {
                    Some(name) => self.file.sets.get_mut(name),
                    None => self.file.events.last_mut().map(|event| &mut event.own),
                };
                set.ok_or("a mask must follow an event or a set")?
                    .masks
                    .push(mask);
            }
            _ => {
                let mut line = self.definition(text, 0)?;
                if line.pmus.is_empty() {
                    line.pmus = self.only.clone();
                }
                let own = Set {
                    one_of: line.alone,
                    ..Set::default()
                };
                self.file.events.push(Event { line, own });
                self.open_set = None;
            }
        }
        Ok(())
    }

    /// Reads `NAMES VALUE OPTION... | description`, where the value belongs at bit `shift`.
    fn definition(&self, text: &str, shift: u32) -> Result<Line, String> {
        let (head, description) = text.split_once('|').unwrap_or((text, ""));
        let [names, value, ref options @ ..] = head.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return Err("expected a name and a value".into());
        };
        if names != "-" && description.trim().is_empty() {
            return Err(format!("{names} has no description"));
        }
        let select = number(value)? << shift;
        if select > 0xFFFF {
            return Err(format!("{value} is too large"));
        }
        let mut line = Line {
            names: names.into(),
            description: description.trim().into(),
            bits: Bits {
                select,
                counters: u64::MAX,
                msr: 0,
                extra: 0,
            },
            code: None,
            pmus: Vec::new(),
            sets: Vec::new(),
            default: false,
            alone: false,
        };
        for option in options {
            self.option(&mut line, option)?;
        }
        Ok(line)
    }

    fn option(&self, line: &mut Line, option: &str) -> Result<(), String> {
        let list = |text: &str| text.split(',').map(String::from).collect::<Vec<_>>();
        match option.split_once('=').unwrap_or((option, "")) {
            ("default", "") => line.default = true,
            ("alone" | "one-of", "") => line.alone = true,
            ("edge", "") => line.bits.select |= 1 << 18,
            ("any", "") => line.bits.select |= 1 << 21,
            ("inv", "") => line.bits.select |= 1 << 23,
            ("cmask", value) => line.bits.select |= number(value)? << 24,
            ("code", value) => line.code = Some(number(value)?),
            ("msr", value) => line.bits.msr = number(value)?,
            ("extra", value) => line.bits.extra = number(value)?,
            ("pmus", pmus) if list(pmus).iter().all(|pmu| self.file.pmus.contains(pmu)) => {
                line.pmus = list(pmus);
            }
            ("use", sets)
                if list(sets)
                    .iter()
                    .all(|set| self.file.sets.contains_key(set)) =>
            {
                line.sets = list(sets);
            }
            ("counters", counters) => {
                line.bits.counters = 0;
                for counter in counters.split(',') {
                    line.bits.counters |= match counter.strip_prefix("fixed") {
                        Some(index) => 1 << (32 + number(index)?),
                        None => 1 << number(counter)?,
                    };
                }
            }
            _ => return Err(format!("cannot use the option `{option}`")),
        }
        Ok(())
    }
}

fn number(text: &str) -> Result<u64, String> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    }
    .map_err(|_| format!("`{text}` is not a number"))
}
