# shellcheck shell=bash
# Unpacks Debian packages into a folder. apt checks their signatures, but works on a private state
# under $scratch, so it needs no privileges and cannot change the system's packages.

: "${BAREPMC_DEBIAN_MIRROR:=http://deb.debian.org/debian}"

# apt_open ARCH SOURCE-LINE...: later calls of private_apt use these sources, with nothing installed.
apt_open() {
    local arch=$1
    shift
    need apt-get "setup unpacks Debian packages, so it needs Debian, Ubuntu or a relative"
    apt_dir=$(mktemp -d "${scratch:?}/apt.XXXXXX")
    mkdir -p "$apt_dir"/{etc/apt/{apt.conf,preferences,sources.list}.d,var/lib/apt/lists/partial,debs/partial}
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
APT::Sandbox::User "$(id -un 2>/dev/null || echo root)";
Acquire::Languages "none";
EOF
    } >"$apt_dir/apt.conf"
    private_apt update --error-on=any >/dev/null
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

# debian_open ARCH SUITE...
debian_open() {
    local arch=$1 suite sources=()
    shift
    for suite; do
        sources+=("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $BAREPMC_DEBIAN_MIRROR $suite main")
    done
    apt_open "$arch" "${sources[@]}"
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
