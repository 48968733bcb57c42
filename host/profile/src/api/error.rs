//! The one error of the public interface.

use std::{fmt, path::Path};

use crate::{profile::SymbolError, recording};

/// Why a recording cannot be read or named. It displays the cause, and a remedy if there is one.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input cannot be opened or read.
    Io,
    /// The input holds no measurement, or not the one or the time range that was asked for.
    NoMeasurement,
    /// The measurement has no samples.
    NoSamples,
    /// An ELF file or a search root is of no use.
    BadSymbols,
    /// An ELF file is not the one that ran.
    Mismatch,
}

impl Error {
    /// What kind of trouble this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    // These are no `From`, which would be public.
    pub(super) fn of_input(error: recording::Error) -> Self {
        match error {
            recording::Error::Io(_) => Self::new(ErrorKind::Io, error),
            _ => Self::new(ErrorKind::NoMeasurement, error),
        }
    }

    pub(super) fn of_symbols(error: SymbolError) -> Self {
        match error {
            SymbolError::Mismatch { .. } => Self::new(ErrorKind::Mismatch, error),
            _ => Self::new(ErrorKind::BadSymbols, error),
        }
    }

    pub(super) fn in_file(self, path: &Path) -> Self {
        Self::new(self.kind, format!("{}: {self}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
