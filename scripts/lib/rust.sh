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
    need_cargo
    if rust_library >/dev/null; then return; fi
    if have rustup; then
        say "adding the rust-src component with rustup"
        if rustup component add rust-src && rust_library >/dev/null; then return; fi
    fi
    have micromamba || die "rust-src is missing and rustup could not add it:" \
        "run 'rustup component add rust-src', or install the rust-src package that matches your rustc"
    install_part rust-src "$(rust_release)" fetch_rust_src "$(rust_release)"
}

# Lets cargo take -Zbuild-std from here on.
allow_build_std() {
    setup_rust-src
    # Cargo's only way to take the source from outside the sysroot.
    __CARGO_TESTS_ONLY_SRC_ROOT=$(rust_library)
    export __CARGO_TESTS_ONLY_SRC_ROOT RUSTC_BOOTSTRAP=1
}

# Hard links cost no space, but cannot cross file systems or, for most users, owners.
link_or_copy() {
    cp -RLl "$@" 2>/dev/null || cp -RL --remove-destination "$@"
}

# rustc finds its sysroot from where its own library lies, so symbolic links would not do.
copy_sysroot() {
    local dir=$1 from host program
    from=$(rustc --print sysroot)
    host=$(rustc --print host-tuple)
    say "copying the Rust toolchain, with its source and LLVM tools, for the bootloader crate"
    mkdir -p "$dir/bin" "$dir/lib/rustlib/src/rust"
    for program in cargo cargo-clippy clippy-driver rustc; do
        if [[ -e $from/bin/$program ]]; then link_or_copy "$from/bin/$program" "$dir/bin"; fi
    done
    link_or_copy "$from"/lib/lib{rustc_driver,LLVM}* "$dir/lib"
    link_or_copy "$from/lib/rustlib/$host" "$dir/lib/rustlib"
    link_or_copy "$(rust_library)" "$dir/lib/rustlib/src/rust"

    # The crate runs only llvm-objcopy, which rustc ships under another name, but it recognises the
    # folder by llvm-objdump.
    local bin=$dir/lib/rustlib/$host/bin
    [[ -e $bin/llvm-objcopy ]] || ln -s rust-objcopy "$bin/llvm-objcopy"
    [[ -e $bin/llvm-objdump ]] || ln -s "$(command -v llvm-objdump || command -v objdump)" "$bin/llvm-objdump"
    # Without rustup to set a library path, the tools look for LLVM only here.
    link_or_copy "$dir"/lib/libLLVM* "$bin/../lib"
    env -u LD_LIBRARY_PATH "$bin/llvm-objcopy" --version >/dev/null ||
        die "this toolchain has no working objcopy: run 'rustup component add llvm-tools'"
}

setup_sysroot() {
    setup_rust-src
    install_part sysroot "2 $(rustc -V)" copy_sysroot
}
