# shellcheck shell=bash
# QEMU, unpacked from Debian with all its libraries.

# unpack_qemu FOLDER SUITE...: the last suite is preferred.
unpack_qemu() {
    local dir=$1 system
    shift
    say "fetching qemu-system-x86 and its libraries from Debian ${*: -1}"
    debian_open amd64 "$@"
    unpack_with_dependencies "$dir/root" --target-release "${*: -1}" qemu-system-x86
    for system in x86_64 i386; do
        write_wrapper "$dir/bin/qemu-system-$system" "export QEMU_MODULE_DIR=\"\$lib/qemu\"
load \"\$root/usr/bin/qemu-system-$system\" -L \"\$root/usr/share/qemu\" -L \"\$root/usr/share/seabios\" -L \"\$root/usr/lib/ipxe/qemu\""
    done
}

setup_qemu() {
    install_part qemu 1 unpack_qemu trixie trixie-backports
}

setup_qemu-7.2() {
    install_part qemu-7.2 1 unpack_qemu bookworm
}
