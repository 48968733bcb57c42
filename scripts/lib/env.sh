# shellcheck shell=bash
# The environment of the scripts and the tests. Safe to source from an interactive bash.

BAREPMC_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." >/dev/null && pwd)
BAREPMC_CACHE=$(realpath -ms -- "${BAREPMC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/barepmc}")
BAREPMC_LIB=$BAREPMC_ROOT/target/dist/lib/barepmc
case :$PATH: in
    *:"$BAREPMC_CACHE/tools/bin":*) ;;
    *) PATH=$BAREPMC_CACHE/tools/bin:$PATH ;;
esac
export BAREPMC_ROOT BAREPMC_CACHE BAREPMC_LIB PATH
