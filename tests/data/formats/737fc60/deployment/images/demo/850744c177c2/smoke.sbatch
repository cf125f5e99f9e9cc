#!/bin/bash
#SBATCH --output=%x_%j.out
#SBATCH --error=%x_%j.err
#SBATCH --job-name=smoke
#SBATCH --time=00:30:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
# Written by orch for the site slurm.

set -eo pipefail
fail() { printf 'orch: %s\n' "$1" >&2; exit 1; }
warn() { [ "${SLURM_PROCID:-0}" != 0 ] || printf 'orch: %s\n' "$1" >&2; }
export SLURM_EXPORT_ENV=ALL

# Links are followed once, so that a deployment during the job changes nothing for it.
image=/srv/orch/images/demo/850744c177c2/image.sif
[ -e "$image" ] || fail "$image is not there, or this node cannot see it"
image=$(readlink -e -- "$image")

runtime=$(command -v apptainer || command -v singularity) ||
    fail "neither apptainer nor singularity is on PATH"

binds=
if [ -n "$ORCH_BIND" ]; then binds="${binds:+$binds,}$ORCH_BIND"; fi

# These would name directories of the host, which the image does not have.
unset PYTHONHOME
[ -z "$PYTHONPATH" ] || warn "PYTHONPATH is set, so $PYTHONPATH comes before the packages that were tested"

# Compiled kernels are cached on each node, for this job alone.
cache="/tmp/orch-$(id -u)-$SLURM_JOB_ID"
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 install -d -m 700 "$cache"
trap 'srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 rm -rf "$cache" || true' EXIT
export MIOPEN_USER_DB_PATH="${MIOPEN_USER_DB_PATH:-$cache}"
export MIOPEN_CUSTOM_CACHE_DIR="${MIOPEN_CUSTOM_CACHE_DIR:-$cache}"
export NUMBA_CACHE_DIR="${NUMBA_CACHE_DIR:-$cache/numba}"
export CUPY_CACHE_DIR="${CUPY_CACHE_DIR:-$cache/cupy}"

launch() {
    srun --ntasks-per-node=1 --kill-on-bad-exit=1 \
        "$runtime" exec ${binds:+--bind "$binds"} \
        --bind /srv/orch/images/demo/850744c177c2/smoke \
        "$image" \
        "$@"
}

launch /srv/orch/images/demo/850744c177c2/smoke/run
