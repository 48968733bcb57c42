# shellcheck shell=bash
# QEMU, unpacked from Debian with all its libraries.

# unpack_qemu FOLDER SUITE...: the last suite is preferred.
unpack_qemu() {
    local dir=$1 name program
    shift
    say "fetching qemu-system-x86 and its libraries from Debian ${*: -1}"
    debian_open amd64 "$@"
    unpack_with_dependencies "$dir/root" --target-release "${*: -1}" qemu-system-x86
    for name in qemu-system-x86_64 qemu-system-i386; do
        # Debian 12 puts a script in the place of one of the programs.
        program=usr/libexec/$name
        [[ -f $dir/root/$program ]] || program=usr/bin/$name
        write_wrapper "$dir/bin/$name" "export QEMU_MODULE_DIR=\"\$lib/qemu\"
load \"\$root/$program\" -L \"\$root/usr/share/qemu\" -L \"\$root/usr/share/seabios\" -L \"\$root/usr/lib/ipxe/qemu\""
        "$dir/bin/$name" --version >/dev/null || die "Debian's $name does not start on this machine"
    done
}

# The tool checks whether a QEMU can load the emulated PMU, each time that it needs one.
setup_qemu() {
    [[ ${BAREPMC_QEMU:-} ]] || install_part qemu 1 unpack_qemu trixie trixie-backports
}

setup_qemu-7.2() {
    install_part qemu-7.2 2 unpack_qemu bookworm
}
