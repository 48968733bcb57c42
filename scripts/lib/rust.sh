# shellcheck shell=bash
# The standard library's source, from which `core` is built for the bare-metal targets.

rust_release() {
    rustc -vV | sed -n 's/^release: //p'
}

# Prints the folder of the source that matches rustc, or fails if there is none.
rust_library() {
    local library
    library=$(rustc --print sysroot)/lib/rustlib/src/rust/library
    if [[ ! -f $library/Cargo.lock ]]; then
        is_installed rust-src "$(rust_release)" || return
        library=$BAREPMC_CACHE/rust-src/library
    fi
    printf '%s\n' "$library"
}

fetch_rust_src() {
    local dir=$1 release=$2
    say "fetching rust-src $release from conda-forge"
    micromamba create --quiet --yes --no-rc --root-prefix "${scratch:?}/mamba" --prefix "$scratch/env" \
        --override-channels --channel conda-forge --no-deps "rust-src=$release" >&2 ||
        die "conda-forge gave no rust-src $release: run 'rustup component add rust-src' with a working network"
    mv "$scratch/env/lib/rustlib/src/rust/library" "$dir/library"
}

setup_rust-src() {
    need rustc "install Rust from https://rustup.rs"
    if rust_library >/dev/null; then return; fi
    if have rustup; then
        say "adding the rust-src component with rustup"
        if rustup component add rust-src && rust_library >/dev/null; then return; fi
    fi
    have micromamba || die "rust-src is missing and rustup could not add it:" \
        "run 'rustup component add rust-src', or install the rust-src package that matches your rustc"
    install_part rust-src "$(rust_release)" fetch_rust_src "$(rust_release)"
}
