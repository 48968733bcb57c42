# shellcheck shell=bash
# Unpacks Debian packages into a folder. apt checks their signatures, but works on a private state
# under $scratch, so it needs no privileges and cannot change the system's packages.

: "${BAREPMC_DEBIAN_MIRROR:=http://deb.debian.org/debian}"

# The archive keys of Debian 12 and 13, and the checksum of the two together.
readonly KEY_FILES=(/usr/share/keyrings/debian-archive-{bookworm,trixie}-automatic.gpg)
readonly KEYS_SHA256=d0e4e6be55f31a25b95a1a52cfaea8f26e219ceefe541a83f7c6c50c5663d573

# apt_open ARCH SOURCE-LINE...: later calls of private_apt use these sources, and see nothing installed.
apt_open() {
    local arch=$1
    shift
    apt_dir=$(mktemp -d "${scratch:?}/apt.XXXXXX")
    mkdir -p "$apt_dir"/{etc/apt/{apt.conf,preferences,sources.list,trusted.gpg}.d,var/lib/apt/lists/partial,debs/partial}
    touch "$apt_dir/status"
    printf '%s\n' "$@" >"$apt_dir/etc/apt/sources.list"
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
    } >"$apt_dir/apt.conf"
}

private_apt() {
    local program=(apt-get --quiet --yes)
    case $1 in depends) program=(apt-cache) ;; esac
    if (cd "$apt_dir/debs" && LC_ALL=C APT_CONFIG=$apt_dir/apt.conf "${program[@]}" "$@" 2>"$apt_dir/errors"); then
        return
    fi
    tail -n 15 "$apt_dir/errors" >&2
    die "apt $1 failed: check the network, or set BAREPMC_DEBIAN_MIRROR (now $BAREPMC_DEBIAN_MIRROR)"
}

# Ubuntu has none of Debian's keys, or only old ones. The package that holds them cannot be checked
# by signature yet, so nothing is taken from it but two keys whose checksum is known.
fetch_keys() {
    local dir=$1
    say "fetching Debian's archive keys, which this system lacks"
    apt_open amd64 "deb [trusted=yes] $BAREPMC_DEBIAN_MIRROR bookworm main"
    private_apt update >/dev/null
    private_apt download debian-archive-keyring >/dev/null
    dpkg-deb --fsys-tarfile "$apt_dir"/debs/*.deb | tar -xO "${KEY_FILES[@]/#/.}" >"$dir/debian.gpg"
    [[ $(sha256sum <"$dir/debian.gpg") == "$KEYS_SHA256 "* ]] ||
        die "the keys from $BAREPMC_DEBIAN_MIRROR are not the expected ones:" \
            "set BAREPMC_DEBIAN_MIRROR to another mirror, or install debian-archive-keyring 2025.1 or later"
}

# debian_open ARCH SUITE...
debian_open() {
    local arch=$1 keys=("${KEY_FILES[@]}") suite sources=()
    shift
    if ! have apt-get || [[ $(uname -m) != x86_64 ]]; then
        die "only Debian, Ubuntu and their relatives on x86_64 can fetch this: see docs/install.md"
    fi
    if ! cat "${keys[@]}" >/dev/null 2>&1; then
        install_part keys "$KEYS_SHA256" fetch_keys
        keys=("$BAREPMC_CACHE/keys/debian.gpg")
    fi
    for suite; do
        sources+=("deb $BAREPMC_DEBIAN_MIRROR $suite main")
    done
    apt_open "$arch" "${sources[@]}"
    # The only keys that this apt has. `signed-by` could not name a path with a space in it.
    cp "${keys[@]}" "$apt_dir/etc/apt/trusted.gpg.d"
    private_apt update --error-on=any >/dev/null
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
