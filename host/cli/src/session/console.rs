//! Passes the kernel's console text on to standard error, a line at a time.

use crate::term;

/// A longer line is broken.
const LONGEST_LINE: usize = 4096;

#[derive(Default)]
pub struct Console {
    line: Vec<u8>,
}

impl Console {
    pub fn push(&mut self, text: &[u8]) {
        for &byte in text {
            match byte {
                b'\n' => self.end_line(),
                b'\r' | 0 => {}
                _ => self.line.push(byte),
            }
            if self.line.len() >= LONGEST_LINE {
                self.end_line();
            }
        }
    }

    /// Shows a line that has no end yet, such as a prompt.
    pub fn flush(&mut self) {
        if !self.line.is_empty() {
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        term::console_line(&without_control_sequences(&String::from_utf8_lossy(
            &self.line,
        )));
        self.line.clear();
    }
}

/// Firmware and kernels colour their text and move the cursor. Spelled out, that would bury it.
fn without_control_sequences(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c| (' '..='?').contains(&c));
        text += rest
            .strip_prefix(|c| ('@'..='~').contains(&c))
            .unwrap_or(rest);
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn colours_and_cursor_moves_are_dropped() {
        let line = "\x1b[2J\x1b[01;01H[\x1b[1;32m ok \x1b[0m] disk\x1b[";
        assert_eq!(super::without_control_sequences(line), "[ ok ] disk");
    }
}
