#!/bin/bash
# One shard of a sweep for each task of a Slurm array. OUT must be on a shared file system.
#
#   sbatch --array=0-31 cluster/sweep.sbatch OUT SCENARIO... --seeds A..B [OPTION...]
#
# CAPLAB is the command, if it is not on the PATH. SHARDS is the number of shards, if the array
# has only some of them.
#
#SBATCH --job-name=caplab
#SBATCH --array=0-7
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

if (($# < 2)) || [[ -z ${SLURM_ARRAY_TASK_ID:-} ]]; then
    echo "usage: sbatch --array=0-31 sweep.sbatch OUT SCENARIO... --seeds A..B [OPTION...]" >&2
    exit 2
fi

"${CAPLAB:-caplab}" sweep "${@:2}" \
    --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
    --jobs "${SLURM_CPUS_PER_TASK:-1}" \
    --out "$1/shard-$SLURM_ARRAY_TASK_ID"
status=$?

# Slurm itself requeues a task that is preempted or loses its node, but not one whose process is
# killed or meets a passing trouble (75). The next attempt goes on from the shard's folder.
if (((status == 128 + 9 || status == 75) && ${SLURM_RESTART_COUNT:-0} < 6)); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
