# shellcheck shell=bash
# The static libraries and the header for kernels in C.

print_header() {
    host_tool firmware/capi/header run
}

# archive_member ARCHIVE EMULATION OBJECT SYMBOL...: links what the symbols need into one object in
# which all else is local, so that memcpy, libgcc's routines and Rust's runtime clash with nothing.
archive_member() {
    local archive=$1 emulation=$2 object=$3 renames
    shift 3
    ld -m "$emulation" --relocatable --gc-sections --force-group-allocation -z noexecstack \
        --script firmware/capi/sections.ld "${@/#/--require-defined=}" "$archive" -o "$object"
    mapfile -t renames < <(objdump --section-headers "$object" |
        sed -nE 's/^ *[0-9]+ ((\.(text|rodata|data|bss))\.[^ ]*) .*/--rename-section=\1=\2/p' | sort -u)
    objcopy "${@/#/--keep-global-symbol=}" "${renames[@]}" "$object"
    objcopy --wildcard --strip-unneeded-symbol='.L*' "$object"
}

# compile_library [CARGO OPTION...]
compile_library() {
    # Position-independent code that uses no GOT entry links at any address, and into any kernel.
    scripts/cargo-bare firmware/capi build --profile dist --locked -Zprofile-rustflags --config \
        'profile.dist.rustflags = ["-Crelocation-model=pie", "-Zplt=yes", "-Zdefault-visibility=hidden"]' "$@"
}

# Leaves target/firmware/TARGET/dist/libbarepmc.a for both targets.
make_libraries() {
    local target dir emulation symbols
    local -A emulations=([x86_64-unknown-none]=elf_x86_64 [i686-none]=elf_i386)
    need objcopy "install binutils"
    # LLVM pools all constants of one size, and a linker keeps a pool whole. So the driver's member comes
    # from a build that lacks the other members, or every kernel would get pieces of the event tables.
    compile_library --no-default-features
    for target in "${!emulations[@]}"; do
        dir=target/firmware/$target/dist
        mapfile -t symbols < <(readelf --wide --syms "$dir/libbarepmc_capi.a" |
            awk '$5 == "GLOBAL" && $8 ~ /^barepmc_/ { print $8 }')
        archive_member "$dir/libbarepmc_capi.a" "${emulations[$target]}" "$dir/driver.o" "${symbols[@]}"
    done
    compile_library
    for target in "${!emulations[@]}"; do
        dir=target/firmware/$target/dist emulation=${emulations[$target]}
        archive_member "$dir/libbarepmc_capi.a" "$emulation" "$dir/specs.o" barepmc_spec
        archive_member "$dir/libbarepmc_capi.a" "$emulation" "$dir/detail.o" \
            barepmc_{use_detail,use_heap_blocks,blocks_init,block_allocated,block_freed}
        # The host must find only the driver's own anchors.
        objcopy --redefine-sym=barepmc_{code_anchor=detail_code,data_anchor=detail_data} "$dir/detail.o"
        archive_member "$dir/libbarepmc_capi.a" "$emulation" "$dir/self_test.o" \
            barepmc_self_test_{sized,handle_nmi,nmi_entry}
        rm -f "$dir/libbarepmc.a"
        ar crsD "$dir/libbarepmc.a" "$dir"/{driver,specs,detail,self_test}.o
    done
}
