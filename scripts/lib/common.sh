# shellcheck shell=bash
# What every script starts with: strict mode, the environment and messages.

set -euo pipefail
shopt -s inherit_errexit nullglob

# shellcheck source=scripts/lib/env.sh
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "error: $*"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# need PROGRAM REMEDY
need() {
    have "$1" || die "$1 is missing: $2"
}

# A script's opening comment is its help text.
usage() {
    sed -n '1d; /^#/!q; s/^# \?//p' "$0"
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
