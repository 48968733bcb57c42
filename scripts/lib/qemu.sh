# shellcheck shell=bash
# QEMU, unpacked from Debian with all its libraries.

# What the emulated PMU is written for.
readonly QEMU_SERIES=11.1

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

# check_qemu BIN-FOLDER REMEDY
#
# The test is whether QEMU loads a plugin of our API version, so that a later QEMU serves as long as
# it can.
check_qemu() {
    local qemu=$1/qemu-system-x86_64 remedy=$2 version api probe output status=0
    version=$("$qemu" --version 2>/dev/null | sed -n 's/^QEMU emulator version \([0-9.]*\).*/\1/p') || true
    [[ $version ]] || die "$qemu does not run: $remedy"
    api=$(grep -rhoP 'const API_VERSION: \w+ = \K\d+' "$BAREPMC_ROOT/qemu/src") ||
        die "qemu/src no longer declares API_VERSION: update check_qemu in scripts/lib/qemu.sh"
    need cc "install gcc"
    probe=$(mktemp "$BAREPMC_CACHE/.probe.XXXXXX")
    output=$({
        cc -shared -fPIC -x c -o "$probe" - <<<"int qemu_plugin_version = $api;
            int qemu_plugin_install(void) { return 0; }" &&
            timeout 60 "$qemu" -machine none -nodefaults -display none -monitor stdio \
                -plugin "${probe//,/,,}" <<<quit >/dev/null
    } 2>&1) || status=$?
    rm -f "$probe"
    if ((status)); then
        printf '%s\n' "$output" >&2
        die "QEMU $version does not load plugins of API version $api, as the emulated PMU needs: $remedy"
    fi
    [[ $version == "$QEMU_SERIES".* ]] || say "warning: the emulated PMU is tested on QEMU $QEMU_SERIES, and this is $version"
}

unpack_current_qemu() {
    unpack_qemu "$1" trixie trixie-backports
    check_qemu "$1/bin" "set BAREPMC_QEMU to the bin folder of a QEMU $QEMU_SERIES built with --enable-plugins"
}

setup_qemu() {
    if [[ ${BAREPMC_QEMU:-} ]]; then
        make_cache
        check_qemu "$BAREPMC_QEMU" "point BAREPMC_QEMU at the bin folder of QEMU $QEMU_SERIES, or unset it to have one fetched"
    else
        install_part qemu 1 unpack_current_qemu
    fi
}

setup_qemu-7.2() {
    install_part qemu-7.2 2 unpack_qemu bookworm
}
