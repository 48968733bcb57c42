# shellcheck shell=bash
# Fills the cache folder one part at a time. A part is either whole or absent.

make_cache() {
    mkdir -p "$BAREPMC_CACHE" 2>/dev/null || true
    [[ -d $BAREPMC_CACHE && -w $BAREPMC_CACHE ]] ||
        die "cannot write to $BAREPMC_CACHE: set BAREPMC_CACHE to another folder"
}

is_installed() {
    local part=$1 stamp=$2
    [[ -f $BAREPMC_CACHE/$part/.stamp && $(<"$BAREPMC_CACHE/$part/.stamp") == "$stamp" ]]
}

# install_part PART STAMP RECIPE [ARGS...]
#
# Unless CACHE/PART was made for STAMP, runs `RECIPE FOLDER ARGS...` on an empty folder and renames
# that into place. Recipes may use $scratch, and must leave nothing that depends on FOLDER's path.
install_part() {
    local part=$1 stamp=$2 recipe=$3
    shift 3
    if is_installed "$part" "$stamp"; then return; fi
    make_cache
    (
        if ! flock --nonblock 9; then
            say "waiting for another setup to finish with $part"
            flock 9
        fi
        if is_installed "$part" "$stamp"; then exit; fi

        scratch=$BAREPMC_CACHE/.$part.partial
        trap 'rm -rf "$scratch"' EXIT
        rm -rf "$scratch"
        mkdir -p "$scratch/new"
        "$recipe" "$scratch/new" "$@"
        printf '%s\n' "$stamp" >"$scratch/new/.stamp"
        if [[ -e $BAREPMC_CACHE/$part ]]; then mv -T "$BAREPMC_CACHE/$part" "$scratch/old"; fi
        mv -T "$scratch/new" "$BAREPMC_CACHE/$part"
        say "installed $BAREPMC_CACHE/$part ($(du -sh "$BAREPMC_CACHE/$part" | cut -f1))"
    ) 9>"$BAREPMC_CACHE/.$part.lock"
}

# write_wrapper FILE COMMAND
#
# Writes a script that runs COMMAND and the caller's arguments. COMMAND may use $root, which is
# ../root from the script, and `load PROGRAM`, which runs a program from there with the loader and
# libraries beside it: they may be newer than the system's.
write_wrapper() {
    local file=$1 command=$2
    mkdir -p "${file%/*}"
    {
        cat <<'EOF'
#!/bin/sh
root=$(readlink -f -- "$0")
root=${root%/*/*}/root
lib=$root/usr/lib/x86_64-linux-gnu
load() { exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$@"; }
EOF
        printf '%s "$@"\n' "$command"
    } >"$file"
    chmod +x "$file"
}
