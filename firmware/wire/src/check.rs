//! The self-test's exchange. It is plain text, so that a person at a terminal can take either end.
//!
//! A report is a [`BEGIN`] line, findings, and an [`END`] line that closes with their [`Checksum`]
//! in hexadecimal. A finding is `STATUS [cpu N] [counter NAME] TEST: DETAIL`, and a failure goes on
//! with ` [CAUSE] EXPLANATION`.

/// The version of this exchange.
pub const VERSION: u32 = 1;
/// Starts a report, followed by [`VERSION`].
pub const BEGIN: &str = "barepmc check, format ";
/// Starts a report's last line.
pub const END: &str = "check ends: ";
/// Starts the line that a kernel repeats while it waits for a command. A host sends nothing before
/// it, since a boot loader would take that for key presses.
pub const READY: &str = "check is ready: ";

/// The command for a report.
pub const CHECK: &str = "check";
/// The command for a report that also tries every event.
pub const SWEEP: &str = "sweep";
/// Starts a command whose rest is sent back, after [`ECHOED`].
pub const ECHO: &str = "echo ";
/// Starts the answer to [`ECHO`].
pub const ECHOED: &str = "echoed ";
/// The longest command, in bytes. A carriage return or a line feed ends each.
pub const MAX_COMMAND: usize = 64;

/// Known bytes with which to test the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// Every value in turn.
    Bytes,
    /// Every printable ASCII character in turn.
    Text,
}

impl Pattern {
    /// Precedes the pattern in the kernel's answer.
    pub const BEGIN: &str = "pattern begins:";
    /// Follows it.
    pub const END: &str = ":pattern ends";
    /// How many bytes lie between the two.
    pub const LENGTH: usize = 4096;

    /// The command that asks for it.
    pub const fn command(self) -> &'static str {
        match self {
            Self::Bytes => "send bytes",
            Self::Text => "send text",
        }
    }

    /// The byte at this position.
    pub const fn byte(self, position: usize) -> u8 {
        match self {
            Self::Bytes => position as u8,
            Self::Text => b'!' + (position % 94) as u8,
        }
    }
}

/// The 32-bit FNV-1a hash of a report's findings, without their line ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum(pub u32);

impl Checksum {
    /// That of no bytes.
    pub const EMPTY: Self = Self(0x811C_9DC5);

    /// Takes more bytes in.
    pub fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        }
    }
}
