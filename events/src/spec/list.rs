//! Splits a comma list into specs. pmcstat's qualifiers follow commas too.

use super::qualifier::{is_code, is_qualifier};

/// The specs of a list, untrimmed. Commas between perf's slashes or braces do not split.
pub(crate) fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(list);
    core::iter::from_fn(move || {
        let text = rest?;
        let (spec, tail) = text.split_at(first_spec_len(text));
        rest = tail.strip_prefix(',');
        Some(spec)
    })
}

fn first_spec_len(text: &str) -> usize {
    let mut end = item_len(text);
    // In `umask=0x41,event=0x2e` the event comes second.
    let mut awaits_code =
        is_qualifier(&text[..end]) && !is_code(&text[..end]) && !text[..end].contains('/');
    while let Some(tail) = text[end..].strip_prefix(',') {
        let item = &tail[..item_len(tail)];
        let starts_spec =
            !is_qualifier(item) || item.contains(['/', '{']) || is_code(item) && !awaits_code;
        if starts_spec {
            break;
        }
        awaits_code &= !is_code(item);
        end += 1 + item.len();
    }
    end
}

fn item_len(text: &str) -> usize {
    let (mut in_slashes, mut in_braces) = (false, false);
    let comma = text.bytes().position(|byte| {
        match byte {
            b'/' => in_slashes = !in_slashes,
            b'{' => in_braces = true,
            b'}' => in_braces = false,
            _ => {}
        }
        byte == b',' && !in_slashes && !in_braces
    });
    comma.unwrap_or(text.len())
}
