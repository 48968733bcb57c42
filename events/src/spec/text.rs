//! Comparing words the way that people type them.

fn fold(byte: u8) -> u8 {
    match byte {
        b'-' | b'.' | b':' | b' ' => b'_',
        _ => byte.to_ascii_uppercase(),
    }
}

/// Whether two names are the same but for case and the choice of separator.
pub(crate) fn same(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).all(|(a, b)| fold(a) == fold(b))
}

/// Whether `word` is any of the `/`-separated `names`.
pub(crate) fn is_one_of(word: &str, names: &str) -> bool {
    names.split('/').any(|name| same(word, name))
}

/// What follows the longest of the `/`-separated `names` that `text` starts with, in whole words.
/// It is empty, or begins with a separator.
pub(super) fn after<'a>(text: &'a str, names: &str) -> Option<&'a str> {
    let rests = names
        .split('/')
        .filter(|name| !name.contains('='))
        .filter_map(|name| {
            let (head, rest) = text.split_at_checked(name.len())?;
            let whole_word = rest.bytes().next().is_none_or(|byte| fold(byte) == b'_');
            (whole_word && same(head, name)).then_some(rest)
        });
    rests.min_by_key(|rest| rest.len())
}

/// Drops the separator that [`after`] left.
pub(super) fn skip_separator(rest: &str) -> &str {
    rest.get(1..).unwrap_or(rest)
}

/// Splits before the first `:`.
pub(super) fn until_colon(text: &str) -> (&str, &str) {
    text.split_at(text.find(':').unwrap_or(text.len()))
}

pub(super) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Reads a decimal number, or a hexadecimal one after `0x`. `_` may group the digits.
pub(crate) fn number(text: &str) -> Option<u64> {
    match strip_prefix(text, "0x") {
        Some(hex) => digits(hex, 16),
        None => digits(text, 10),
    }
}

pub(super) fn digits(text: &str, radix: u32) -> Option<u64> {
    text.chars().next()?.to_digit(radix)?;
    text.chars()
        .filter(|&c| c != '_')
        .try_fold(0u64, |value, c| {
            value
                .checked_mul(radix.into())?
                .checked_add(c.to_digit(radix)?.into())
        })
}
