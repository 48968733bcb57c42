//! Reads captures as people make them: from a file or a pipe, compressed, or in UTF-16.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Cursor, Read},
    path::Path,
    rc::Rc,
};

use super::{Capture, Cause, Diagnosis, Options, Recording, line};

const CHUNK: usize = 1 << 16;
/// How far gzip may expand, beyond a first `FREE_EXPANSION` bytes. Recordings expand about 3 times.
const MAX_RATIO: u64 = 100;
const FREE_EXPANSION: u64 = 32 << 20;
/// The most bytes in a row that may hold no frame.
const MAX_BARREN: u64 = 1 << 30;

/// Why a recording cannot be loaded. The message does not name the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It cannot be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It holds no measurement.
    #[error("{0}")]
    Unusable(Diagnosis),
    /// [`Options::measurement`] names none of its measurements.
    #[error("there is no measurement {number}; pick one of these ({list})")]
    NoSuchMeasurement {
        /// The number asked for.
        number: usize,
        /// Those that it has.
        list: String,
    },
    /// A time range was given, but seconds cannot be turned into ticks.
    #[error(
        "the kernel did not give its clock's rate, so a time range cannot be applied; leave the range out"
    )]
    NoClock,
}

/// Loads the recording at `path`, or on standard input if that is `-`.
///
/// # Errors
/// If it cannot be read or holds no measurement, with the cause and a remedy.
pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Recording, Error> {
    Input::open(path)?.load(options)
}

/// Loads a recording from any reader, such as a slice of bytes.
///
/// # Errors
/// As for [`open`].
pub fn read(reader: impl Read, options: &Options) -> Result<Recording, Error> {
    Input::new(reader)?.load(options)
}

/// The bytes of a line, with the file's compression and text encoding undone.
pub struct Input<'a> {
    reader: Box<dyn Read + 'a>,
    /// How many compressed bytes have been read, if it is compressed.
    compressed: Option<Rc<Cell<u64>>>,
    expanded: u64,
    utf16: Option<Utf16>,
    raw: Vec<u8>,
    text: Vec<u8>,
    /// Why the compressed data ended early.
    broken: Option<io::Error>,
}

impl<'a> Input<'a> {
    /// Opens `path`, or standard input if that is `-`.
    ///
    /// # Errors
    /// If it cannot be read, or is plainly another kind of file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        match path.as_ref() {
            path if path == Path::new("-") => Self::new(io::stdin().lock()),
            path => Self::new(File::open(path)?),
        }
    }

    /// Reads from `reader`.
    ///
    /// # Errors
    /// As for [`Input::open`].
    pub fn new(reader: impl Read + 'a) -> Result<Self, Error> {
        let mut reader: Box<dyn Read + 'a> = Box::new(reader);
        let (mut start, mut compressed, mut broken) = (Vec::new(), None, None);
        reader.by_ref().take(64).read_to_end(&mut start)?;
        if start.starts_with(b"\x1F\x8B\x08") {
            let count = Rc::new(Cell::new(0));
            let source = Cursor::new(std::mem::take(&mut start)).chain(reader);
            reader = Box::new(flate2::read::MultiGzDecoder::new(Counted(
                source,
                Rc::clone(&count),
            )));
            broken = reader.by_ref().take(64).read_to_end(&mut start).err();
            compressed = Some(count);
        }
        if let Some(diagnosis) = line::other_file(&start) {
            return Err(Error::Unusable(diagnosis));
        }
        if let Some(error) = broken {
            return Err(Error::Unusable(broken_gzip(&error)));
        }
        Ok(Self {
            utf16: Utf16::detect(&start),
            reader: Box::new(Cursor::new(start).chain(reader)),
            compressed,
            expanded: 0,
            raw: vec![0; CHUNK],
            text: Vec::new(),
            broken: None,
        })
    }

    /// The next bytes, or `None` at the end.
    ///
    /// # Errors
    /// If reading fails, or the data expands as no recording does.
    pub fn next_bytes(&mut self) -> Result<Option<&[u8]>, Error> {
        let length = loop {
            match self.reader.read(&mut self.raw) {
                Ok(0) => return Ok(None),
                Ok(length) => break length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // What came out before is still good: every frame has its own checksum.
                Err(error) if self.compressed.is_some() && error.raw_os_error().is_none() => {
                    self.broken = Some(error);
                    return Ok(None);
                }
                Err(error) => return Err(error.into()),
            }
        };
        self.expanded += length as u64;
        if self
            .compressed
            .as_ref()
            .is_some_and(|count| self.expanded > FREE_EXPANSION + count.get() * MAX_RATIO)
        {
            return Err(Error::Unusable(Diagnosis::new(
                Cause::OverLimit,
                format!(
                    "this gzip file expands more than {MAX_RATIO} times, as no recording does; if you trust it, pipe it through `gzip -dc` and name the file `-`"
                ),
            )));
        }
        Ok(Some(match &mut self.utf16 {
            Some(utf16) => {
                utf16.convert(&self.raw[..length], &mut self.text);
                &self.text
            }
            None => &self.raw[..length],
        }))
    }

    /// What was wrong with the file around the stream, once it has been read to its end.
    pub fn warning(&self) -> Option<Diagnosis> {
        self.broken.as_ref().map(broken_gzip)
    }

    fn load(mut self, options: &Options) -> Result<Recording, Error> {
        let mut capture = Capture::new(options.clone());
        let mut gave_up = None;
        while let Some(bytes) = self.next_bytes()? {
            capture.push(bytes, |_| {});
            if capture.barren_bytes() > MAX_BARREN {
                gave_up = Some(Diagnosis::new(
                    Cause::OverLimit,
                    format!(
                        "reading stopped after {} MiB without a frame; cut the recording out of the file",
                        MAX_BARREN >> 20
                    ),
                ));
                break;
            }
        }
        match (capture.into_recording(), gave_up.or_else(|| self.warning())) {
            (Ok(mut recording), warning) => {
                recording.remarks.extend(warning);
                Ok(recording)
            }
            (Err(Error::Unusable(_)), Some(warning)) => Err(Error::Unusable(warning)),
            (Err(error), _) => Err(error),
        }
    }
}

fn broken_gzip(error: &io::Error) -> Diagnosis {
    Diagnosis::new(
        Cause::CutShort,
        format!(
            "the gzip data is cut short or damaged ({error}), so the rest cannot be read; copy the file again"
        ),
    )
}

struct Counted<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.set(self.1.get() + length as u64);
        Ok(length)
    }
}

/// Turns UTF-16 into UTF-8, in pieces that may end anywhere.
struct Utf16 {
    unit: fn([u8; 2]) -> u16,
    unread: Vec<u8>,
}

impl Utf16 {
    fn detect(start: &[u8]) -> Option<Self> {
        let (pairs, _) = start.as_chunks::<2>();
        let orders: [fn([u8; 2]) -> u16; 2] = [u16::from_le_bytes, u16::from_be_bytes];
        let unit = orders.into_iter().find(|unit| {
            let ascii = pairs
                .iter()
                .filter(|&&pair| (1..0x80).contains(&unit(pair)))
                .count();
            // A late join can begin with the two bytes of a mark, but then no zero follows.
            let marked = pairs.first().is_some_and(|&pair| unit(pair) == 0xFEFF)
                && (start.contains(&0) || pairs.len() == 1);
            marked || ascii >= 8 && ascii == pairs.len()
        })?;
        Some(Self {
            unit,
            unread: Vec::new(),
        })
    }

    fn convert(&mut self, bytes: &[u8], text: &mut Vec<u8>) {
        self.unread.extend_from_slice(bytes);
        let (mut pairs, _) = self.unread.as_chunks::<2>();
        if let [whole @ .., last] = pairs
            && (0xD800..0xDC00).contains(&(self.unit)(*last))
        {
            pairs = whole;
        }
        text.clear();
        for character in char::decode_utf16(pairs.iter().map(|&pair| (self.unit)(pair))) {
            match character.unwrap_or(char::REPLACEMENT_CHARACTER) {
                '\u{FEFF}' => {}
                character => text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        self.unread.drain(..pairs.len() * 2);
    }
}
