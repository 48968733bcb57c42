# shellcheck shell=bash
# What every script starts with: the environment, its help text and its arguments.

# shellcheck source=scripts/lib/base.sh
source "$(dirname "${BASH_SOURCE[0]}")/base.sh"
# shellcheck source=scripts/lib/env.sh
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"

# The crates that others may depend on.
# shellcheck disable=SC2034 # The scripts read it.
LIBRARY_CRATES=(barepmc-events barepmc-wire barepmc-vpmu barepmc barepmc-profile)

need_cargo() {
    need cargo "install Rust from https://rustup.rs"
    need cc "install gcc, which Rust needs for linking"
}

# A script's opening comment is its help text.
SCRIPT=$(realpath -- "$0")
usage() {
    sed -n '1d; /^#/!q; s/^# \?//p' "$SCRIPT"
}

usage_error() {
    say "error: $*"
    usage >&2
    exit 2
}

help_if_asked() {
    case ${1:-} in
        -h | --help)
            usage
            exit
            ;;
    esac
}

# Prints the bare-metal workspaces: the crates that are not part of the host's.
bare_workspaces() {
    local manifest
    for manifest in "$BAREPMC_ROOT"/{firmware,firmware/examples,qemu/guests}/*/Cargo.toml; do
        if grep -q '^\[workspace\]' "$manifest"; then dirname "${manifest#"$BAREPMC_ROOT/"}"; fi
    done
}

# Builds the workspace's programs as the tests do, so that nothing is compiled twice.
build_debug_programs() {
    cargo test --locked --workspace --no-run --quiet
}

# choose 'NAME...' [ARG...]: sets $chosen to the arguments, each one of the names, or else to all names.
choose() {
    local names=$1 name
    shift
    help_if_asked "$@"
    for name; do
        [[ $name != *' '* && " $names " == *" $name "* ]] || usage_error "'$name' is not one of: $names"
    done
    chosen=("$@")
    # shellcheck disable=SC2034 # The caller reads it.
    (($#)) || read -ra chosen <<<"$names"
}
