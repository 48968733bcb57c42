//! Frames: a header, whole records, and a CRC-32.
//!
//! The version byte at the start and the checksum at the end keep their places in every version,
//! so that a reader can tell a newer format from damage.
//!
//! In version 2 a record follows a byte that gives its size, so that a reader can skip a record that
//! it does not know. A sample has one size, and goes without: its tag, 0, is the size of no record.
//! Version 1 differs only in having no such bytes.

use serde::Serialize;

use crate::{Record, Request, Sample, VERSION, armor::Armor, compact::Compact, parse};

/// The oldest format version. Requests still use it.
pub const FIRST_VERSION: u8 = 1;

/// The size of a header: version, payload length, stream, sequence and time.
pub const HEADER_SIZE: usize = 14;
/// The most bytes of records in a frame. Ten samples spread the header's cost, and are few enough
/// that one bad byte in 10,000 spoils about one frame in 44.
pub const MAX_PAYLOAD: usize = 180;
/// The size of the checksum.
pub const CRC_SIZE: usize = 4;
/// The size of the largest frame.
pub const MAX_FRAME: usize = HEADER_SIZE + MAX_PAYLOAD + CRC_SIZE;
/// The size of the largest frame on the line, in either form and with its delimiters.
pub const MAX_ARMORED: usize =
    Armor::Text.opening().len() + Armor::Text.symbols(MAX_FRAME) + Armor::Text.closing().len();

/// CRC-32C, which catches any five bad bits in frames of this size.
static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

/// The checksum of a frame's header and records.
fn checksum(bytes: &[u8]) -> u32 {
    CRC.checksum(bytes)
}

/// What a frame says about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Names the measurement, and differs from boot to boot.
    pub stream: u32,
    /// Counts the stream's frames from 0.
    pub sequence: u32,
    /// The clock when the frame was sealed. Only bits 55:24 are sent.
    pub ticks: u64,
}

const TICKS_SHIFT: u32 = 24;

/// Writes one record into `bytes` as a frame holds it. Returns its length, or `None` if it does not fit.
pub fn encode(record: &Record, bytes: &mut [u8]) -> Option<usize> {
    if let Record::Sample(_) = record {
        return Compact::write(record, bytes);
    }
    let (size, rest) = bytes.split_first_mut()?;
    *size = Compact::write(record, rest)? as u8;
    Some(usize::from(*size) + 1)
}

/// Writes a request's frame as it goes on the line, and returns its length.
pub fn seal_request(
    request: &impl Serialize,
    header: Header,
    armor: Armor,
    line: &mut [u8; MAX_ARMORED],
) -> usize {
    let mut writer = Writer::of_version(FIRST_VERSION);
    let length = writer.room().and_then(|room| Compact::write(request, room));
    writer.payload = length.unwrap_or(0) as u8;
    writer.seal(header, armor, line)
}

/// Gathers records into a frame.
#[derive(Clone, Debug)]
pub struct Writer {
    bytes: [u8; MAX_FRAME],
    version: u8,
    payload: u8,
}

impl Default for Writer {
    fn default() -> Self {
        Self::new()
    }
}

impl Writer {
    /// An empty frame.
    pub const fn new() -> Self {
        Self::of_version(VERSION)
    }

    /// An empty frame of any version, for [`Writer::push_encoded`].
    pub const fn of_version(version: u8) -> Self {
        Self {
            bytes: [0; MAX_FRAME],
            version,
            payload: 0,
        }
    }

    /// Whether it holds no record.
    pub const fn is_empty(&self) -> bool {
        self.payload == 0
    }

    /// Adds a record if there is room for it. Every record fits an empty frame.
    #[must_use]
    pub fn push(&mut self, record: &Record) -> bool {
        let length = self.room().and_then(|room| encode(record, room));
        length.map(|length| self.payload += length as u8).is_some()
    }

    /// As [`Writer::push`], for a record that [`encode`] wrote earlier.
    #[must_use]
    #[inline]
    pub fn push_encoded(&mut self, record: &[u8]) -> bool {
        let Some(room) = self.room().and_then(|room| room.get_mut(..record.len())) else {
            return false;
        };
        // A kernel that is built for size would link `copy_from_slice`'s panic.
        for (slot, byte) in room.iter_mut().zip(record) {
            *slot = *byte;
        }
        self.payload += record.len() as u8;
        true
    }

    #[inline]
    fn room(&mut self) -> Option<&mut [u8]> {
        self.bytes
            .get_mut(HEADER_SIZE + usize::from(self.payload)..HEADER_SIZE + MAX_PAYLOAD)
    }

    /// Writes the frame as it goes on the line, returns its length, and starts an empty one.
    pub fn seal(&mut self, header: Header, armor: Armor, line: &mut [u8; MAX_ARMORED]) -> usize {
        let payload = core::mem::take(&mut self.payload);
        self.bytes[0] = self.version;
        self.bytes[1] = payload;
        self.bytes[2..6].copy_from_slice(&header.stream.to_le_bytes());
        self.bytes[6..10].copy_from_slice(&header.sequence.to_le_bytes());
        self.bytes[10..14].copy_from_slice(&((header.ticks >> TICKS_SHIFT) as u32).to_le_bytes());
        let end = HEADER_SIZE + usize::from(payload).min(MAX_PAYLOAD);
        let crc = checksum(&self.bytes[..end]);
        self.bytes[end..end + CRC_SIZE].copy_from_slice(&crc.to_le_bytes());
        armor
            .encode(&self.bytes[..end + CRC_SIZE], line)
            .unwrap_or(0)
    }
}

/// Why bytes are not a frame that this version can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Invalid {
    /// The checksum or the length is wrong.
    Damaged,
    /// The frame is whole, and of this other version.
    Version(u8),
    /// The frame is whole, but a record in it does not decode. In version 1 that also hides the
    /// records after it.
    Record,
}

/// A frame whose checksum is right. It yields its records through [`Frame::read`].
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Its format version.
    pub version: u8,
    /// Its header.
    pub header: Header,
    unread: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Checks the bytes that [`Armor::decode`] gave.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        Self::parse_with(bytes, checksum)
    }

    /// As [`Frame::parse`], for a host that has a quicker way to compute CRC-32C.
    #[inline]
    pub fn parse_with(bytes: &'a [u8], crc32c: impl FnOnce(&[u8]) -> u32) -> Result<Self, Invalid> {
        let (body, crc) = bytes.split_last_chunk().ok_or(Invalid::Damaged)?;
        let (header, payload) = body
            .split_first_chunk::<HEADER_SIZE>()
            .ok_or(Invalid::Damaged)?;
        if crc32c(body) != u32::from_le_bytes(*crc) {
            return Err(Invalid::Damaged);
        }
        let version = header[0];
        if !(FIRST_VERSION..=VERSION).contains(&version) {
            return Err(Invalid::Version(version));
        }
        if usize::from(header[1]) != payload.len() {
            return Err(Invalid::Damaged);
        }
        let word = |at: usize| {
            u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
        };
        let header = Header {
            stream: word(2),
            sequence: word(6),
            ticks: u64::from(word(10)) << TICKS_SHIFT,
        };
        Ok(Self {
            version,
            header,
            unread: payload,
        })
    }

    /// The bytes of the records that have not been read.
    pub const fn unread(&self) -> &'a [u8] {
        self.unread
    }

    /// The request that it holds, or `None` if that is not known.
    pub fn request(&self) -> Option<Request> {
        parse::request(self.unread)
    }

    /// The next record, if it is a sample. This is much quicker than [`Frame::read`].
    #[inline]
    pub fn read_sample(&mut self) -> Option<Sample> {
        let (bytes, rest) = self.unread.split_first_chunk().filter(|it| it.0[0] == 0)?;
        self.unread = rest;
        Some(Sample::from_record(bytes))
    }

    /// The next record, or `None` after the last. Any fields that a later driver has added at a
    /// record's end are left out.
    pub fn read(&mut self) -> Option<Result<Record, Invalid>> {
        if let Some(sample) = self.read_sample() {
            return Some(Ok(Record::Sample(sample)));
        }
        let unread = core::mem::take(&mut self.unread);
        let record;
        (record, self.unread) = match (self.version, *unread.first()?) {
            // The frame ends within a sample.
            (_, 0) => (None, self.unread),
            (FIRST_VERSION, _) => match postcard::take_from_bytes(unread) {
                Ok((record, rest)) => (Some(record), rest),
                Err(_) => (None, self.unread),
            },
            (_, size) => match unread[1..].split_at_checked(size.into()) {
                Some((bytes, rest)) => (postcard::from_bytes(bytes).ok(), rest),
                None => (None, self.unread),
            },
        };
        Some(record.ok_or(Invalid::Record))
    }
}

/// Finds frames of either form in a stream of bytes, in fixed memory. Whatever is not a whole frame
/// is dropped, which suits requests, since they are sent again.
#[derive(Clone, Debug)]
pub struct Receiver {
    symbols: heapless::Vec<u8, { Armor::Text.symbols(MAX_FRAME) }, u16>,
    frame: [u8; MAX_FRAME],
    armor: Armor,
}

impl Default for Receiver {
    fn default() -> Self {
        Self::new()
    }
}

impl Receiver {
    /// A receiver that has seen nothing.
    pub const fn new() -> Self {
        Self {
            symbols: heapless::Vec::new(),
            frame: [0; MAX_FRAME],
            armor: Armor::Binary,
        }
    }

    /// Takes one byte, and gives the frame that it completes, with that frame's form.
    pub fn push(&mut self, byte: u8) -> Option<(Armor, Result<Frame<'_>, Invalid>)> {
        for armor in [Armor::Binary, Armor::Text] {
            if armor.opening().last() == Some(&byte) {
                self.armor = armor;
                self.symbols.clear();
                return None;
            }
        }
        if self.armor.closing().first() == Some(&byte) {
            let frame = self.armor.decode(&self.symbols, &mut self.frame);
            self.symbols.clear();
            return Some((
                self.armor,
                frame.ok_or(Invalid::Damaged).and_then(Frame::parse),
            ));
        }
        if self.armor.value(byte).is_some() {
            // An overlong frame loses its end here, and then fails its checksum.
            let _ = self.symbols.push(byte);
        }
        None
    }
}
