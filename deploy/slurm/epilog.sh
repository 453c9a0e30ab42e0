#!/bin/sh
# Slurm epilog: tells the fastcol agent when a job gave up its GPUs. See docs/attribution.md.
# An epilog that fails drains its node, so this one takes at most 3 s and always succeeds.
PATH=/usr/bin:/bin
export PATH

# The file stays for an hour, with the end in its name, for an agent that is not running now.
# shellcheck disable=SC2016
timeout -s KILL 3 sh -c '
    case $SLURM_JOB_ID in "" | *[!0-9]*) exit ;; esac
    cd "${FASTCOL_HOOKS:-/run/fastcol/jobs}" && [ -f "slurm-$SLURM_JOB_ID" ] || exit
    ended=slurm-$SLURM_JOB_ID.$(date +%s)
    mv "slurm-$SLURM_JOB_ID" "$ended" && touch -c "$ended"
    find . -maxdepth 1 -name "slurm-*.*" -mmin +60 -delete
' </dev/null >/dev/null 2>&1
exit 0
