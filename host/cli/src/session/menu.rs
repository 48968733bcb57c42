//! Notices a boot menu on the line, which would take the tool's requests for key presses.
//!
//! A menu moves the cursor to a row and a column, and leaves it there while it waits. A kernel's
//! console writes lines.

use std::time::{Duration, Instant};

/// A countdown redraws itself within this time.
pub const REDRAW: Duration = Duration::from_millis(1250);
/// A menu that has been still for this long may have made way for a kernel that writes nothing.
const LONGEST_STILL: Duration = Duration::from_secs(30);

/// How much of `ESC [ ROW ; COLUMN H` has come.
#[derive(Clone, Copy, Default)]
enum Sequence {
    #[default]
    None,
    Escape,
    Row,
    Column,
}

#[derive(Default)]
pub struct Menu {
    sequence: Sequence,
    /// When the cursor was first moved.
    pub first_seen: Option<Instant>,
    /// When it was last moved, unless a frame has come since.
    last_seen: Option<Instant>,
    /// Whether a line has ended since.
    scrolled: bool,
}

impl Menu {
    pub fn notice(&mut self, bytes: &[u8], now: Instant) {
        for &byte in bytes {
            self.scrolled |= byte == b'\n';
            self.sequence = match (self.sequence, byte) {
                (_, 0x1B) => Sequence::Escape,
                (Sequence::Escape, b'[') | (Sequence::Row, b'0'..=b'9') => Sequence::Row,
                (Sequence::Row, b';') | (Sequence::Column, b'0'..=b'9') => Sequence::Column,
                (Sequence::Column, b'H') => {
                    self.first_seen.get_or_insert(now);
                    (self.last_seen, self.scrolled) = (Some(now), false);
                    Sequence::None
                }
                _ => Sequence::None,
            };
        }
    }

    /// Only a kernel sends frames.
    pub fn notice_frame(&mut self) {
        self.last_seen = None;
    }

    pub fn is_up(&self) -> bool {
        self.is_up_at(Instant::now())
    }

    fn is_up_at(&self, now: Instant) -> bool {
        let limit = if self.scrolled { REDRAW } else { LONGEST_STILL };
        self.last_seen.is_some_and(|last| now - last < limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_menu_lasts_until_the_console_scrolls() {
        let countdown = "\x1b[22;1H   executed automatically in 3s.   \x1b[5;78H";
        for (text, up_after) in [
            ("[\x1b[1;32m ok \x1b[0m] 1;2H", [false; 3]),
            (countdown, [true, true, false]),
            (&format!("{countdown}Booting\r\n"), [true, false, false]),
        ] {
            let (mut menu, start) = (Menu::default(), Instant::now());
            for byte in text.bytes() {
                menu.notice(&[byte], start);
            }
            let is_up = |seconds| menu.is_up_at(start + Duration::from_secs(seconds));
            assert_eq!([1, 20, 40].map(is_up), up_after, "{text:?}");
            menu.notice_frame();
            assert!(!menu.is_up_at(start));
        }
    }
}
