//! Evidence about the line itself, for when it yields no frame.

use barepmc_wire::{VERSION, armor::Armor, frame::MAX_ARMORED};

use super::{Cause, Diagnosis};
use crate::decode::{Damage, Item};

/// Files that are mistaken for recordings, by their first bytes.
const OTHER_FILES: &[(&[u8], &str)] = &[
    (
        b"\x7FELF",
        "this is an ELF file, not a recording; name the recording first, and the ELF file with --elf",
    ),
    (
        b"PERFILE2",
        "this is a perf.data file, not a recording; read it with `perf report`",
    ),
    (
        b"\x28\xB5\x2F\xFD",
        "this file is compressed with zstd; pipe it through `zstd -dc` and name the file `-`",
    ),
    (
        b"\xFD7zXZ\0",
        "this file is compressed with xz; pipe it through `xz -dc` and name the file `-`",
    ),
    (
        b"BZh91AY",
        "this file is compressed with bzip2; pipe it through `bzip2 -dc` and name the file `-`",
    ),
    (
        b"PK\x03\x04",
        "this is a zip archive; unpack the recording from it first",
    ),
];

/// Says what a file is, if its first bytes show that it is no recording.
pub(super) fn other_file(start: &[u8]) -> Option<Diagnosis> {
    let (_, message) = OTHER_FILES
        .iter()
        .find(|(magic, _)| start.starts_with(magic))?;
    Some(Diagnosis::new(Cause::NotARecording, *message))
}

#[derive(Debug, Default)]
pub(super) struct Line {
    pub armor: Option<Armor>,
    /// Bytes since the last whole frame, to within one push.
    pub barren: u64,
    start: Vec<u8>,
    /// How often each byte came before the kernel's first frame.
    histogram: Vec<u64>,
    /// The same for what follows the first opening delimiter, which leaves out the boot text.
    framed: Vec<u64>,
    notes: u64,
    corrupt: u64,
    partial: u64,
    unknown_records: u64,
    other_version: Option<u8>,
    /// The last three bytes of console text.
    tail: [u8; 3],
    doubled_returns: bool,
    escapes: Escapes,
}

/// The runs of 0xFF in the first binary frames. Telnet sends that byte twice.
#[derive(Debug, Default)]
struct Escapes {
    /// How many bytes have come since the first opening delimiter.
    seen: usize,
    run: usize,
    odd: usize,
    even: usize,
}

impl Escapes {
    const ENOUGH: usize = 1 << 16;

    fn bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.seen == Self::ENOUGH {
                break;
            }
            self.seen += usize::from(self.seen != 0 || Armor::Binary.opening() == [byte]);
            if byte == 0xFF {
                self.run += usize::from(self.seen != 0);
            } else if let run @ 1.. = std::mem::take(&mut self.run) {
                self.odd += run % 2;
                self.even += 1 - run % 2;
            }
        }
    }

    /// Every description has an even run of its own, so the runs must also have spoilt their frames.
    fn are_doubled(&self, corrupt_frames: u64) -> bool {
        self.odd == 0 && self.even >= 4 && corrupt_frames * 2 >= self.even as u64
    }
}

impl Line {
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.barren += bytes.len() as u64;
        self.escapes.bytes(bytes);
        if self.armor.is_some() {
            return;
        }
        self.start.extend(bytes.iter().take(8 - self.start.len()));
        self.histogram.resize(256, 0);
        for &byte in bytes {
            self.histogram[usize::from(byte)] += 1;
            if Armor::Binary.opening() == [byte] {
                self.framed.resize(256, 0);
            }
            if let Some(count) = self.framed.get_mut(usize::from(byte)) {
                *count += 1;
            }
        }
    }

    pub fn item(&mut self, item: &Item<'_>) {
        match *item {
            Item::Frame(frame) if frame.header.stream == 0 => self.notes += 1,
            Item::Frame(frame) => (self.armor, self.barren) = (Some(frame.armor), 0),
            Item::Damage(Damage::Corrupt) => self.corrupt += 1,
            Item::Damage(Damage::Partial) => self.partial += 1,
            Item::Damage(Damage::UnknownRecord) => self.unknown_records += 1,
            Item::Damage(Damage::Version(version)) => self.other_version = Some(version),
            Item::Text(text) => {
                for &byte in text {
                    self.tail = [self.tail[1], self.tail[2], byte];
                    self.doubled_returns |= &self.tail == b"\r\r\n";
                }
            }
        }
    }

    fn newer_format(&self) -> Option<Diagnosis> {
        let message = match self.other_version {
            Some(version) => format!(
                "the kernel sends format version {version} and this tool reads version {VERSION}; use the barepmc release that the kernel's driver came from"
            ),
            None if self.unknown_records != 0 => format!(
                "{} frames hold records that this tool, of format version {VERSION}, does not know; use the barepmc release that the kernel's driver came from",
                self.unknown_records
            ),
            None => return None,
        };
        Some(Diagnosis::new(Cause::OtherVersion, message))
    }

    /// What is worth saying although frames were read.
    pub fn remarks(&self) -> Vec<Diagnosis> {
        let returns = (self.doubled_returns && self.armor == Some(Armor::Binary)).then(|| Diagnosis::new(
            Cause::CarriageReturnsAdded,
            "a terminal added carriage returns to this capture; frames hold no line ending, so no sample was harmed"));
        let telnet = self.escapes.are_doubled(self.corrupt).then(|| Diagnosis::new(
            Cause::Recoded,
            "every byte 0xFF is doubled, as telnet sends it, which damages binary frames; put the server in raw mode, or have the kernel send the text form"));
        [self.newer_format(), returns, telnet]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Why no frame of a kernel's was read.
    pub fn diagnosis(&self) -> Diagnosis {
        const RAW: &str = "capture with `barepmc record` or from a raw line (`stty raw`, 8 data bits, no parity), or have the kernel send the text form";
        if let Some(diagnosis) = other_file(&self.start).or_else(|| self.newer_format()) {
            return diagnosis;
        }
        let count = |table: &[u64], test: fn(u8) -> bool| -> u64 {
            (0..=u8::MAX)
                .zip(table)
                .filter(|(byte, _)| test(*byte))
                .map(|(_, count)| count)
                .sum()
        };
        let bytes = count(&self.histogram, |_| true);
        let all = |test| count(&self.histogram, test);
        // In UTF-8 each leading byte announces its continuation bytes.
        let announced =
            all(|byte| byte >= 0xC0) + all(|byte| byte >= 0xE0) + all(|byte| byte >= 0xF0);
        let utf8 = announced.abs_diff(all(|byte| (0x80..0xC0).contains(&byte))) * 50 <= announced;
        let noise = all(is_odd_control)
            + if utf8 {
                0
            } else {
                all(|byte| !byte.is_ascii())
            };
        let letters = all(|byte| byte.is_ascii_alphabetic());
        let wordless = bytes >= 256 && all(|byte| byte.is_ascii_whitespace()) * 200 < bytes;
        let framed = count(&self.framed, |_| true);
        let high = count(&self.framed, |byte| byte >= 0x80);
        let controls = count(&self.framed, is_odd_control);
        let closed = count(&self.framed, |byte| byte == 0x1F);
        // What Latin-1, code page 437 and the replacement character become in UTF-8.
        let leads = count(&self.framed, |byte| {
            matches!(byte, 0xC2 | 0xC3 | 0xE2 | 0xEF)
        });
        // Noise has delimiters too, but as many control characters around them.
        let framelike = high >= 16 && all(is_odd_control) * 32 < high || noise * 16 < bytes;
        let (cause, message) = if bytes == 0 {
            (Cause::NothingReceived, "nothing was received; check the cable, the device or QEMU's -serial option, and that the kernel boots and calls the profiler's pump".to_owned())
        } else if self.notes != 0 && self.corrupt == 0 {
            (Cause::OnlyText, "the kernel sent no frame while this was recorded; check that it boots and calls the profiler's pump on this line".to_owned())
        } else if closed != 0 && high * 20 < framed && controls >= 16 {
            (
                Cause::HighBitStripped,
                format!("the line or terminal stripped the high bit from the binary frames; {RAW}"),
            )
        } else if closed != 0 && high >= 32 && leads * 4 > high {
            (
                Cause::Recoded,
                format!(
                    "a terminal or shell took the binary frames for text and changed their encoding; {RAW}"
                ),
            )
        } else if self.corrupt != 0 && framelike {
            (
                Cause::Damaged,
                format!(
                    "all {} frames are damaged; check the cable and the baud rate, and that only one program reads the line",
                    self.corrupt
                ),
            )
        } else if self.partial != 0 && framelike && noise <= 2 * MAX_ARMORED as u64 {
            (
                Cause::CutShort,
                "the input holds only part of a frame; capture for longer".to_owned(),
            )
        } else if all(|byte| byte == 0) * 3 > bytes && letters * 5 > bytes {
            (
                Cause::Recoded,
                "the file turns into UTF-16 after its start, as when PowerShell appends to it; capture to a new file".to_owned(),
            )
        } else if noise * 8 > bytes || wordless || noise * 50 > bytes && letters * 3 < bytes {
            (
                Cause::WrongBaudRate,
                format!(
                    "{bytes} bytes were received, but they are neither text nor frames, as with a wrong baud rate; set --baud to the kernel's rate, with 8 data bits and no parity"
                ),
            )
        } else {
            (
                Cause::OnlyText,
                format!(
                    "{bytes} bytes of console text were received, but no frame; check that the kernel calls the profiler's pump on this line, and starts a measurement if no tool asks for one"
                ),
            )
        };
        Diagnosis::new(cause, message)
    }
}

/// A control character that is neither usual in console text nor a frame's delimiter.
fn is_odd_control(byte: u8) -> bool {
    byte < 0x1E && !matches!(byte, 7..=13 | 0x1B)
}
