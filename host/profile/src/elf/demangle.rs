//! Rust and C++ names as their source spells them.

use crate::text::printable;

pub(super) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// The readable form of a symbol. A name that is not recognised is left alone.
pub(crate) fn demangle(name: &str) -> String {
    // The name of a variable in C++ also reads as one of Rust's, whose last part may pass for a hash.
    let demangled = is_mangled(name).then(|| match rustc_demangle::try_demangle(name) {
        Ok(rust) if name.starts_with("_R") || name.contains("17h") => Some(format!("{rust:#}")),
        _ => cpp_demangle::Symbol::new(name).ok()?.demangle().ok(),
    });
    printable(demangled.flatten().as_deref().unwrap_or(name)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn rust_and_cpp_names_are_demangled_and_others_kept() {
        for (mangled, expected) in [
            ("_ZN4demo5split17h0123456789abcdefE", "demo::split"),
            ("_ZN4demo5split17h0123456789abcdefE.llvm.42", "demo::split"),
            ("_ZN4demo5split17h0123456789abcdefE.1", "demo::split.1"),
            ("_RNvCs1234_4demo5split", "demo::split"),
            ("_ZN2vm4Page3mapEmb", "vm::Page::map(unsigned long, bool)"),
            ("_ZN2vm4headE", "vm::head"),
            ("_start", "_start"),
            ("i", "i"),
            ("_Z_end", "_Z_end"),
        ] {
            assert_eq!(demangle(mangled), expected);
        }
    }
}
