//! Reading a live line.

use std::fmt;

use super::{Error, Options, Recording};
use crate::{decode::Item, recording::Capture};

/// Takes the bytes of a line as they come, and parts the console text from the recording. It does no
/// I/O, and how the bytes are split changes nothing.
///
/// ```
/// use barepmc_profile::{Decoder, Options};
///
/// # let line = std::fs::read("tests/fixtures/v1/split.pmc")?;
/// let mut decoder = Decoder::new(&Options::new());
/// let mut console = Vec::new();
/// decoder.push(b"booting\n", |text| console.extend_from_slice(text));
/// for bytes in line.chunks(100) {
///     decoder.push(bytes, |text| console.extend_from_slice(text));
/// }
/// let recording = decoder.finish(|text| console.extend_from_slice(text))?;
/// assert!(recording.has_ended() && console.starts_with(b"booting\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Decoder {
    capture: Capture,
    options: Options,
}

fn only_text(mut console: impl FnMut(&[u8])) -> impl FnMut(Item<'_>) {
    move |item| {
        if let Item::Text(text) = item {
            console(text);
        }
    }
}

impl Decoder {
    /// A decoder that has seen nothing.
    pub fn new(options: &Options) -> Self {
        Self {
            capture: Capture::new(options.0.clone()),
            options: options.clone(),
        }
    }

    /// Takes the next bytes. `console` gets the text among them, in pieces of any size that are not
    /// always UTF-8. Text printed within a frame comes when that frame ends.
    pub fn push(&mut self, bytes: &[u8], console: impl FnMut(&[u8])) {
        self.capture.push(bytes, only_text(console));
    }

    /// A copy of the newest measurement as it stands, if one has begun. It remembers no ELF file.
    pub fn snapshot(&self) -> Option<Recording> {
        let newest = self.capture.current().filter(|it| it.is_measurement())?;
        Some(self.options.wrap(newest.clone()))
    }

    /// Ends the input, and gives `console` the last of the text.
    ///
    /// # Errors
    /// If no measurement arrived, with the likely cause.
    pub fn finish(mut self, console: impl FnMut(&[u8])) -> Result<Recording, Error> {
        self.capture.finish(only_text(console));
        let model = self.capture.into_recording().map_err(Error::of_input)?;
        Ok(self.options.wrap(model))
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}
