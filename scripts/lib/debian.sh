# shellcheck shell=bash
# Unpacks Debian packages into a folder. apt checks their signatures, but works on a private state
# under $scratch, so it needs no privileges and cannot change the system's packages.

: "${BAREPMC_DEBIAN_MIRROR:=http://deb.debian.org/debian}"

readonly KEYRING=usr/share/keyrings/debian-archive-keyring.gpg

# apt_open ARCH SETTING...: later calls of private_apt see nothing installed, and obey the settings.
apt_open() {
    local arch=$1 setting
    shift
    apt_dir=$(mktemp -d "${scratch:?}/apt.XXXXXX")
    mkdir -p "$apt_dir"/{etc/apt/{apt.conf,preferences,sources.list}.d,var/lib/apt/lists/partial,debs/partial}
    touch "$apt_dir/status"
    {
        # Of the system's settings only those for reaching a mirror carry over, and none of its hooks.
        apt-config dump | grep -E '^Acquire::(https?::|Check-|Force|Retries)' || true
        cat <<EOF
Dir "$apt_dir/";
Dir::State::status "$apt_dir/status";
Dir::Cache "$apt_dir/";
Dir::Cache::archives "$apt_dir/debs";
Dir::Cache::srcpkgcache "";
APT::Architecture "$arch";
APT::Architectures { "$arch"; };
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
EOF
        for setting; do printf '%s;\n' "$setting"; done
    } >"$apt_dir/apt.conf"
}

private_apt() {
    local program=(apt-get --quiet --yes)
    case $1 in depends) program=(apt-cache) ;; esac
    if (cd "$apt_dir/debs" && LC_ALL=C APT_CONFIG=$apt_dir/apt.conf "${program[@]}" "$@" 2>"$apt_dir/errors"); then
        return
    fi
    tail -n 15 "$apt_dir/errors" >&2
    die "apt $1 failed. Check the network, or set BAREPMC_DEBIAN_MIRROR (now $BAREPMC_DEBIAN_MIRROR)"
}

# mirror_open KEYRING ARCH SUITE...
mirror_open() {
    local keyring=$1 arch=$2 suite
    shift 2
    apt_open "$arch"
    # The only keys that this apt has. `signed-by` could not name a path with a space in it.
    install -Dm644 "$keyring" "$apt_dir/etc/apt/trusted.gpg.d/debian.gpg"
    for suite; do
        printf 'deb %s %s main\n' "$BAREPMC_DEBIAN_MIRROR" "$suite"
    done >"$apt_dir/etc/apt/sources.list"
    private_apt update --error-on=any >/dev/null
}

# Trust comes from the system's own archive: its copy of Debian's keys, which may be years old,
# vouches for the copy in Debian 12, which knows Debian 13.
fetch_keyring() {
    local dir=$1 known=/$KEYRING
    if [[ ! -f $known ]]; then
        say "fetching debian-archive-keyring from this system's archive (Ubuntu has it in universe)"
        apt_open amd64 'Dir::Etc::sourcelist "/etc/apt/sources.list"' \
            'Dir::Etc::sourceparts "/etc/apt/sources.list.d"' \
            'Dir::Etc::trusted "/etc/apt/trusted.gpg"' \
            'Dir::Etc::trustedparts "/etc/apt/trusted.gpg.d"'
        # An unrelated source that is broken must not stop us.
        (private_apt update >/dev/null 2>&1) || true
        (private_apt download debian-archive-keyring >/dev/null 2>&1) ||
            die "this system's archive gave no debian-archive-keyring: check the network, or install that package"
        unpack_downloads "${scratch:?}/known"
        known=$scratch/known/$KEYRING
    fi
    say "fetching debian-archive-keyring from Debian bookworm"
    mirror_open "$known" amd64 bookworm
    private_apt download debian-archive-keyring >/dev/null
    unpack_downloads "$scratch/current"
    cp "$scratch/current/$KEYRING" "$dir/debian.gpg"
}

# debian_open ARCH SUITE...
debian_open() {
    local keyring=/$KEYRING
    if ! have apt-get || [[ $(uname -m) != x86_64 ]]; then
        die "only Debian, Ubuntu and their relatives on x86_64 can fetch this." \
            "Elsewhere, scripts/demo works with BAREPMC_QEMU set to the bin folder of QEMU 11.1"
    fi
    if ! compgen -G '/usr/share/keyrings/debian-archive-trixie-automatic.*' >/dev/null; then
        install_part keyring 1 fetch_keyring
        keyring=$BAREPMC_CACHE/keyring/debian.gpg
    fi
    mirror_open "$keyring" "$@"
}

# Debian 12's packages still use both /lib and /usr/lib.
merge_usr() {
    local root=$1 dir
    for dir in bin sbin lib lib64; do
        mkdir -p "$root/usr/$dir"
        ln -sfn "usr/$dir" "$root/$dir"
    done
}

# unpack_downloads ROOT
unpack_downloads() {
    local root=$1 deb
    merge_usr "$root"
    for deb in "$apt_dir"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" |
            tar -x -C "$root" --keep-directory-symlink --no-same-owner --no-same-permissions \
                --exclude=./usr/share/{doc,man,info,locale}
        rm "$deb"
    done
}

# unpack_with_dependencies ROOT [APT-OPTION...] PACKAGE...
unpack_with_dependencies() {
    private_apt install --download-only "${@:2}" >/dev/null
    unpack_downloads "$1"
}
