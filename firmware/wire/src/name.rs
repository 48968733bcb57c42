//! Text and bytes of bounded length.

/// The name of an event, an image or a region.
pub type Name = heapless::String<64, u8>;
/// The name of a task.
pub type TaskName = heapless::String<32, u8>;
/// The contents of an ELF's GNU build-id note. Empty when unknown.
pub type BuildId = heapless::Vec<u8, 32, u8>;

/// As many whole characters of `text` as fit.
pub fn truncated<const N: usize>(text: &str) -> heapless::String<N, u8> {
    let mut name = heapless::String::new();
    if let Some(start) = text.get(..text.floor_char_boundary(N)) {
        // Cannot fail: `start` is at most N bytes long.
        let _ = name.push_str(start);
    }
    name
}
