//! A second decoder, which takes its layouts from the tables of docs/stream.md and uses nothing of
//! `barepmc-wire`. If the page and the format part, this fails.

use barepmc_profile::internal::wire::{self, armor::Armor, frame};

use crate::{captures::crc32c, support::*};

fn page() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/stream.md")).unwrap()
}

/// Splits at commas outside brackets.
fn items(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let outer_comma = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    list.split(outer_comma)
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .collect()
}

/// Reads bytes by the page, and writes them as Rust's `Debug` would, less all punctuation.
struct Reader<'a> {
    page: &'a str,
    bytes: &'a [u8],
    words: Vec<String>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        self.bytes.split_off(..count).unwrap()
    }

    fn varint(&mut self) -> u64 {
        let length = self.bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
        self.take(length)
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F))
    }

    fn say(&mut self, word: impl ToString) {
        self.words.push(word.to_string());
    }

    /// The cells of the first table row that starts with `first`.
    fn row(&self, first: &str) -> Vec<&'a str> {
        let rows = self
            .page
            .split("## Encoding of records")
            .nth(1)
            .unwrap()
            .lines();
        let mut cells = rows.map(|row| row.split('|').map(str::trim).skip(1).collect::<Vec<_>>());
        cells
            .find(|cells| cells.first() == Some(&first))
            .unwrap_or_else(|| panic!("no row for {first}"))
    }

    fn fields(&mut self, list: &str, named: bool) {
        for field in items(list) {
            let mut parts = field.split('`');
            let name = parts.next().unwrap().trim();
            if named {
                self.say(name);
            }
            self.value(parts.next().unwrap());
        }
    }

    fn value(&mut self, kind: &str) {
        if let Some(inner) = kind.strip_suffix('?') {
            let present = self.take(1) == [1];
            self.say(if present { "Some" } else { "None" });
            return self.value(if present { inner } else { "nothing" });
        }
        let (name, arguments) = kind
            .strip_suffix(')')
            .and_then(|kind| kind.split_once('('))
            .unwrap_or((kind, ""));
        match name {
            "nothing" => {}
            "bool" => {
                let value = self.take(1) == [1];
                self.say(value);
            }
            "u8" | "le16" | "le32" | "le64" => {
                let bytes = self.take(
                    name.trim_start_matches(char::is_alphabetic)
                        .parse::<usize>()
                        .unwrap()
                        / 8,
                );
                self.say(
                    bytes
                        .iter()
                        .rev()
                        .fold(0, |value, &byte| value << 8 | u64::from(byte)),
                );
            }
            "u16" | "u32" | "u64" => {
                let value = self.varint();
                self.say(value);
            }
            "i64" => {
                let value = self.varint();
                self.say(if value.is_multiple_of(2) {
                    value / 2
                } else {
                    !(value / 2)
                });
            }
            "str" => {
                let length = self.varint() as usize;
                let text = str::from_utf8(self.take(length)).unwrap();
                self.words.extend(words(&format!("{text:?}")));
            }
            "bytes" => (0..self.varint()).for_each(|_| self.value("u8")),
            "raw" => (0..arguments.parse().unwrap()).for_each(|_: u8| self.value("u8")),
            "CpuSet" => (0..32).for_each(|_| self.value("u8")),
            "result" => {
                let failed = self.take(1) == [1];
                self.say(if failed { "Err" } else { "Ok" });
                self.value(items(arguments)[usize::from(failed)]);
            }
            "EventConfig" => {
                let list = self.page.split_once("`EventConfig` is:").unwrap().1;
                self.fields(list.split_once('.').unwrap().0, true);
            }
            enumeration => {
                let variant =
                    items(self.row(&format!("`{enumeration}`"))[1])[self.varint() as usize];
                let (variant, fields) = variant
                    .strip_suffix(')')
                    .and_then(|variant| variant.split_once('('))
                    .unwrap_or((variant, ""));
                self.say(variant);
                self.fields(fields, enumeration == "Error" && variant != "NoPmu");
            }
        }
    }

    fn record(&mut self) {
        let tag = self.varint().to_string();
        let row = self.row(&tag);
        self.say(row[1]);
        self.fields(row[2], true);
    }
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
}

/// The words of a record's `Debug`, without the names of types.
fn expected(record: &wire::Record) -> Vec<String> {
    let mut words: Vec<_> = words(&format!("{record:?}").replace("(Detail { bits:", "("))
        .filter(|word| word != "EventConfig" && word != "CpuSet")
        .collect();
    if words[0] == words[1] {
        words.remove(1);
    }
    if let wire::Record::StackNode(node) = record {
        words[3] = "above_parent".to_owned();
        words[4] = node.id.wrapping_sub(node.parent).to_string();
    }
    words
}

/// The frames of a capture that has no print inside a frame.
fn frames_by_the_page(capture: &[u8], armor: Armor) -> Vec<Vec<u8>> {
    const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let (opening, closing, width): (&[u8], _, _) = match armor {
        Armor::Binary => (b"\x1E", 0x1F, 7),
        Armor::Text => (b"@pmc:", b';', 6),
    };
    let starts = (0..capture.len()).filter(|&at| capture[at..].starts_with(opening));
    starts
        .map(|start| {
            let symbols = capture[start + opening.len()..]
                .iter()
                .take_while(|&&byte| byte != closing);
            let values = symbols.map(|symbol| {
                BASE64
                    .iter()
                    .position(|letter| letter == symbol)
                    .map_or(*symbol, |at| at as u8)
            });
            let bits: Vec<u8> = values
                .flat_map(|value| (0..width).rev().map(move |bit| value >> bit & 1))
                .collect();
            bits.chunks_exact(8)
                .map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit))
                .collect()
        })
        .collect()
}

pub fn assert_the_page_reads(capture: &[u8], armor: Armor, version: u8) {
    let (page, frames, truth) = (
        page(),
        frames_by_the_page(capture, armor),
        decode(capture).frames,
    );
    assert!(frames.len() == truth.len() && !frames.is_empty());
    for (frame, (sequence, records)) in frames.iter().zip(truth) {
        let (body, checksum) = frame.split_at(14 + usize::from(frame[1]));
        assert_eq!(
            (body[0], checksum, &body[6..10]),
            (
                version,
                &crc32c(body).to_le_bytes()[..],
                &sequence.to_le_bytes()[..]
            )
        );
        let mut reader = Reader {
            page: &page,
            bytes: &body[14..],
            words: Vec::new(),
        };
        for record in &records {
            let has_size = version >= 2 && reader.bytes[0] != 0;
            let rest = has_size.then(|| {
                let size = usize::from(reader.take(1)[0]);
                reader.bytes.len() - size
            });
            reader.record();
            assert!(rest.is_none_or(|rest| rest == reader.bytes.len()));
            assert_eq!(std::mem::take(&mut reader.words), expected(record));
        }
        assert_eq!(reader.bytes, b"");
    }
}

#[test]
fn the_page_describes_every_record_and_variant() {
    // Small random bytes now and then spell a record, and so reach every variant.
    let (mut random, mut capture, mut seen) = (
        fastrand::Rng::with_seed(3),
        Vec::new(),
        std::collections::BTreeSet::new(),
    );
    for _ in 0..60_000 {
        let mut body = vec![1, 100, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, random.u8(..32)];
        body.extend((1..100).map(|_| match random.u8(..8) {
            0 => random.u8(..),
            1 => random.u8(..32),
            2 => random.u8(..6),
            _ => random.u8(..2),
        }));
        let Ok((record, _)) = postcard::take_from_bytes::<wire::Record>(&body[14..]) else {
            continue;
        };
        let names = expected(&record)
            .into_iter()
            .filter(|word| word.starts_with(char::is_uppercase));
        if names.filter(|name| seen.insert(name.clone())).count() != 0 {
            let (mut writer, mut line) = (frame::Writer::new(), [0; frame::MAX_ARMORED]);
            assert!(writer.push(&record));
            let length = writer.seal(frame::Header::default(), Armor::Text, &mut line);
            capture.extend_from_slice(&line[..length]);
        }
    }
    for name in [
        "Sample", "Cpu", "Event", "Image", "Note", "AmdV2", "AllHeld", "Call", "TimedOut",
    ] {
        assert!(seen.contains(name), "{name}");
    }
    assert_the_page_reads(&capture, Armor::Text, 2);
}

#[test]
fn the_example_is_what_the_page_says() {
    assert_eq!(crc32c(b"123456789"), 0xE306_9283);
    let sample = wire::Sample {
        stack: 3,
        task: 1,
        time: 1 << 20,
        overflows: 3,
        cpu_and_doublings: 2,
        context: 3 << 5,
    };
    let (mut writer, mut line) = (frame::Writer::new(), [0; frame::MAX_ARMORED]);
    assert!(writer.push(&wire::Record::Sample(sample)));
    let length = writer.seal(
        frame::Header {
            stream: 1,
            sequence: 7,
            ticks: 1 << 30,
        },
        Armor::Text,
        &mut line,
    );
    let bytes = &frames_by_the_page(&line[..length], Armor::Text)[0];
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let example = format!(
        "{}\nheader    {}\nsample    {}\nchecksum  {}\n",
        str::from_utf8(&line[..length]).unwrap(),
        hex(&bytes[..14]),
        hex(&bytes[14..32]),
        hex(&bytes[32..])
    );
    assert!(page().contains(&example), "\n{example}");
}
