# shellcheck shell=bash
# Linux guests, which show that the emulated PMU satisfies a driver other than ours.

# copy_with_libraries FROM-ROOT TO-ROOT PATH
copy_with_libraries() {
    local from=$1 to=$2 path=$3 libraries library found
    if [[ -e $to/$path ]]; then return; fi
    install -D "$from/$path" "$to/$path"
    libraries=$(LC_ALL=C readelf --dynamic "$from/$path" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
    for library in $libraries; do
        found=$(compgen -G "$from/usr/lib/*-linux-gnu/$library") || die "Debian's $path lacks $library"
        copy_with_libraries "$from" "$to" "${found#"$from/"}"
    done
}

# unpack_guest FOLDER ARCH KERNEL-FLAVOUR LOADER
unpack_guest() {
    local dir=$1/$2 arch=$2 flavour=$3 loader=$4 all=${scratch:?}/$2 kernel
    say "fetching linux-image-$flavour, busybox-static and linux-perf from Debian bookworm"
    debian_open "$arch" bookworm
    merge_usr "$dir/root"

    kernel=$(private_apt depends "linux-image-$flavour" | sed -n 's/^ *Depends: //p')
    private_apt download "$kernel" >/dev/null
    dpkg-deb --fsys-tarfile "$(compgen -G "${apt_dir:?}/debs/*.deb")" |
        tar -xO "./boot/vmlinuz-${kernel#linux-image-}" >"$dir/vmlinuz"
    rm "$apt_dir"/debs/*.deb

    unpack_with_dependencies "$all" busybox-static linux-perf
    copy_with_libraries "$all" "$dir/root" usr/bin/busybox
    copy_with_libraries "$all" "$dir/root" usr/bin/perf
    ln -s "$(cd "$dir/root" && compgen -G "usr/lib/*/${loader##*/}" | sed 's|^|/|')" "$dir/root$loader"
}

unpack_guests() {
    need readelf "install binutils"
    unpack_guest "$1" amd64 amd64 /lib64/ld-linux-x86-64.so.2
    unpack_guest "$1" i386 686 /lib/ld-linux.so.2
}

setup_linux() {
    install_part linux 1 unpack_guests
}
