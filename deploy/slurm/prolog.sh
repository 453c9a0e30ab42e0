#!/bin/sh
# Slurm prolog: tells the fastcol agent which GPUs a job holds. See docs/attribution.md.
# A prolog that fails drains its node, so this one takes at most 3 s and always succeeds.
PATH=/usr/bin:/bin
export PATH

# shellcheck disable=SC2016
timeout -s KILL 3 sh -c '
    case $SLURM_JOB_ID in "" | *[!0-9]*) exit ;; esac
    [ -n "$SLURM_JOB_GPUS$CUDA_VISIBLE_DEVICES" ] || exit
    folder=${FASTCOL_HOOKS:-/run/fastcol/jobs}
    umask 022
    mkdir -p "$folder" && cd "$folder" || exit
    printf "%s\0" \
        "START=$(date +%s)" \
        "SLURM_CONF=$SLURM_CONF" \
        "SLURMD_NODENAME=$SLURMD_NODENAME" \
        "SLURM_JOB_GPUS=$SLURM_JOB_GPUS" \
        "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES" \
        "SLURM_JOB_USER=$SLURM_JOB_USER" \
        "SLURM_JOB_ACCOUNT=$SLURM_JOB_ACCOUNT" \
        "SLURM_JOB_PARTITION=$SLURM_JOB_PARTITION" \
        "SLURM_JOB_RESTART_COUNT=$SLURM_JOB_RESTART_COUNT" \
        "SLURM_JOB_COMMENT=$SLURM_JOB_COMMENT" \
        >".$SLURM_JOB_ID" && mv ".$SLURM_JOB_ID" "slurm-$SLURM_JOB_ID" || rm -f ".$SLURM_JOB_ID"
' </dev/null >/dev/null 2>&1
exit 0
