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

# Leaves target/firmware/TARGET/dist/libbarepmc.a for both targets.
make_libraries() {
    local target dir emulation symbols
    need objcopy "install binutils"
    # Position-independent code that uses no GOT entry links at any address, and into any kernel.
    scripts/cargo-bare firmware/capi build --profile dist --locked -Zprofile-rustflags --config \
        'profile.dist.rustflags = ["-Crelocation-model=pie", "-Zplt=yes", "-Zdefault-visibility=hidden"]'
    for target in x86_64-unknown-none i686-none; do
        dir=target/firmware/$target/dist emulation=elf_x86_64
        if [[ $target == i686-none ]]; then emulation=elf_i386; fi
        mapfile -t symbols < <(readelf --wide --syms "$dir/libbarepmc_capi.a" |
            awk '$5 == "GLOBAL" && $8 ~ /^barepmc_/ && $8 !~ /^barepmc_(spec|self_test|use_detail)/ { print $8 }')
        archive_member "$dir/libbarepmc_capi.a" "$emulation" "$dir/driver.o" "${symbols[@]}"
        archive_member "$dir/libbarepmc_capi.a" "$emulation" "$dir/specs.o" barepmc_spec
        archive_member "$dir/libbarepmc_capi.a" "$emulation" "$dir/detail.o" barepmc_use_detail
        # The host must find only the driver's own anchors.
        objcopy --redefine-sym=barepmc_{code_anchor=detail_code,data_anchor=detail_data} "$dir/detail.o"
        archive_member "$dir/libbarepmc_capi.a" "$emulation" "$dir/self_test.o" \
            barepmc_self_test_{sized,handle_nmi,nmi_entry}
        rm -f "$dir/libbarepmc.a"
        ar crsD "$dir/libbarepmc.a" "$dir"/{driver,specs,detail,self_test}.o
    done
}
