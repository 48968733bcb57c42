# shellcheck shell=bash
# What every script starts with: the environment, its help text and its arguments.

# shellcheck source=scripts/lib/base.sh
source "$(dirname "${BASH_SOURCE[0]}")/base.sh"
# shellcheck source=scripts/lib/env.sh
source "$(dirname "${BASH_SOURCE[0]}")/env.sh"
# shellcheck source=scripts/lib/workspaces.sh
source "$BAREPMC_ROOT/scripts/lib/workspaces.sh"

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

# choose 'NAME...' [ARG...]: sets $chosen to the arguments, each one of the names, or else to all names.
choose() {
    local names=$1 name
    shift
    for name; do
        help_if_asked "$name"
        [[ $name != *' '* && " $names " == *" $name "* ]] || usage_error "'$name' is not one of: $names"
    done
    chosen=("$@")
    # shellcheck disable=SC2034 # The caller reads it.
    (($#)) || read -ra chosen <<<"$names"
}
