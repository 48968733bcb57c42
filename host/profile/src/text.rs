//! Names from a target or an ELF file, made fit for each place where they are written.

use std::borrow::Cow;

/// The width from which tables abridge a name.
pub const NAME_WIDTH: usize = 72;

/// Control characters, those that reorder the text around them, and those that XML forbids.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
        )
        || matches!(c, '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` as one harmless line: whatever a terminal would act on is spelled as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// `text` as one CSV field that a spreadsheet will not take for a formula.
pub fn csv_field(text: &str) -> String {
    let mut field = printable(text).into_owned();
    if field.trim_start().starts_with(['=', '+', '-', '@']) {
        field.insert(0, '\'');
    }
    if field.contains([',', ';', '"']) {
        field = format!("\"{}\"", field.replace('"', "\"\""));
    }
    field
}

/// A count with thousands separators.
pub fn grouped(count: u64) -> String {
    let mut text = count.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// `part` as a percentage of `whole`, or 0 if there is no whole.
pub fn percent(part: u64, whole: u64) -> f64 {
    match whole {
        0 => 0.0,
        _ => 100.0 * part as f64 / whole as f64,
    }
}

/// A function's name within about `width` characters, if leaving out a method's trait and then
/// generic arguments can do that. The most deeply nested go first.
pub fn abridged(name: &str, width: usize) -> String {
    let mut short = as_path(name, false);
    if short.chars().count() <= width {
        return short;
    }
    let path = as_path(name, true);
    for levels in (0..=4).rev() {
        if short.chars().count() > width {
            short = without_arguments(&path, levels, "<…>");
        }
    }
    short
}

/// Rust's `<a::B>::f` as `a::B::f` and, with `drop_trait`, `<&a::B as C>::f` too. A type that is no
/// path, such as `[u8]` or `T`, says too little alone and keeps its brackets and trait.
pub(crate) fn as_path(name: &str, drop_trait: bool) -> String {
    /// Bounds the recursion, whatever an ELF file holds.
    const LONGEST_TYPE: usize = 512;
    let split = || {
        let rest = name.strip_prefix('<')?;
        let (mut depth, mut end_of_type) = (0usize, None);
        for (at, c) in rest.char_indices() {
            match c {
                '<' => depth += 1,
                '>' if rest[..at].ends_with('-') => {}
                '>' if depth > 0 => depth -= 1,
                '>' if end_of_type.is_some() && !drop_trait => break,
                '>' => return Some((&rest[..end_of_type.unwrap_or(at)], &rest[at + 1..])),
                ' ' if depth == 0 && rest[at..].starts_with(" as ") => end_of_type = Some(at),
                _ => {}
            }
        }
        None
    };
    let path = split().and_then(|(owner, method)| {
        let owner = owner.trim_start_matches("&mut ").trim_start_matches('&');
        // A type declared in a method starts with that method's name.
        let owner = match owner.len() > LONGEST_TYPE {
            true => owner.to_owned(),
            false => as_path(owner, drop_trait),
        };
        let is_word = |word: &str| word.chars().all(|c| c == '_' || c.is_alphanumeric());
        let is_path = owner.split_once("::").is_some_and(|it| is_word(it.0));
        (is_path && method.starts_with("::")).then(|| owner + method)
    });
    path.unwrap_or_else(|| name.to_owned())
}

/// `name` with `mark` in place of each list of generic arguments that lies within `levels` others.
pub(crate) fn without_arguments(name: &str, levels: usize, mark: &str) -> String {
    let mut kept = String::new();
    // Whether each open bracket starts arguments, and not Rust's `<Type as Trait>`.
    let mut open = Vec::new();
    let (mut depth, mut previous) = (0, ' ');
    for (at, c) in name.char_indices() {
        let was_hidden = depth > levels;
        if c == '<' && name[..at].ends_with("operator") {
            return name.to_owned();
        } else if c == '<' {
            let starts_arguments = previous == ':' || previous == '_' || previous.is_alphanumeric();
            open.push(starts_arguments);
            depth += usize::from(starts_arguments);
        } else if c == '>' && previous != '-' {
            depth -= usize::from(open.pop() == Some(true));
        }
        match (was_hidden, depth > levels) {
            (false, false) => kept.push(c),
            (false, true) => kept = kept.trim_end_matches("::").to_owned() + mark,
            (true, _) => {}
        }
        previous = c;
    }
    kept
}

/// `text` as XML character data or an attribute's value.
pub(crate) fn xml(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// `text` as one plain component of a path: never hidden, empty or like an option.
pub(crate) fn file_name(text: &str) -> String {
    let plain = |(index, c): (usize, char)| match c {
        '.' | '-' if index > 0 => c,
        _ if c.is_ascii_alphanumeric() => c,
        _ => '_',
    };
    match text {
        "" => "_".to_owned(),
        _ => text.chars().take(100).enumerate().map(plain).collect(),
    }
}

/// The last component of a path from any system.
pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}ß"), r"a\u{1b}[2J\n\u{202e}ß");
        assert_eq!(xml("<a b=\"&\">"), "&lt;a b=&quot;&amp;&quot;&gt;");
        assert_eq!(csv_field("=SUM(A1,\"x\")"), "\"'=SUM(A1,\"\"x\"\")\"");
        assert_eq!(csv_field(" @a"), "' @a");
        assert_eq!(file_name("../a/b.elf"), "_._a_b.elf");
        assert_eq!(file_name("-rf"), "_rf");
    }

    #[test]
    fn long_names_lose_their_innermost_arguments_first() {
        let name = "<a::B<c::D<fn() -> u8>> as e::F>::get::<u16>";
        assert_eq!(abridged(name, 44), name);
        assert_eq!(abridged(name, 43), "a::B<c::D<fn() -> u8>>::get::<u16>");
        assert_eq!(abridged(name, 30), "a::B<c::D<…>>::get::<u16>");
        assert_eq!(abridged(name, 10), "a::B<…>::get<…>");
        assert_eq!(abridged("operator<<(int, int)", 10), "operator<<(int, int)");
    }

    #[test]
    fn methods_read_as_paths() {
        assert_eq!(abridged("<a::B>::get", 72), "a::B::get");
        for (name, expected) in [
            ("<&mut a::B as c::D>::get", "a::B::get"),
            ("<<a::B as c::D>::f::E as c::G>::get", "a::B::f::E::get"),
            ("<u8 as c::D>::get", "<u8 as c::D>::get"),
            ("<[a::B]>::get", "<[a::B]>::get"),
            ("<a::B", "<a::B"),
        ] {
            assert_eq!(abridged(name, 0), expected);
        }
    }

    #[test]
    fn counts_are_grouped_in_threes() {
        let texts = [0, 999, 1_000, 123_456, 1_234_567].map(grouped);
        assert_eq!(texts, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
