//! The cap on memory, which all the streams of a capture share.

/// What an entry of a growing table costs beyond its own size, as a factor: spare capacity, and
/// the old table beside the new one while it grows.
const SLACK: usize = 2;

#[derive(Debug)]
pub(super) struct Budget {
    left: usize,
    /// Whether anything was refused.
    pub exceeded: bool,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self {
            left: bytes,
            exceeded: false,
        }
    }

    /// Reserves room for a `T` in a table, if there is any.
    #[must_use]
    pub fn take<T>(&mut self) -> bool {
        self.take_bytes(size_of::<T>() * SLACK)
    }

    #[must_use]
    pub fn take_bytes(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes);
        self.left = left.unwrap_or(self.left);
        self.exceeded |= left.is_none();
        left.is_some()
    }

    pub fn give_back<T>(&mut self, entries: usize) {
        self.left = self.left.saturating_add(entries * size_of::<T>() * SLACK);
    }
}
