#!/usr/bin/env bash
# Builds the native code twice in build/, and runs its tests and the fuzzers under the sanitizers.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$PWD/.venv/bin/python

run() {
    local name=$1 flags=$2
    shift 2
    mkdir -p "build/$name"
    git ls-files -zco --exclude-standard | xargs -0 cp -u --parents -t "build/$name"
    (
        cd "build/$name"
        CFLAGS="$flags -g -fno-omit-frame-pointer" LDFLAGS=$flags \
            "$python" setup.py -q build_ext --inplace
        export PYTHONPATH=$PWD/src:$PWD/server PYTHONMALLOC=malloc
        # Without address randomisation, which older sanitizers cannot live with on new kernels.
        setarch -R env LD_PRELOAD="$(cc -print-file-name="lib$name.so")" \
            "$python" -m pytest -q --capture=sys --timeout=3600 -m "not slow" "$@"
    )
}

export ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1
export FASTCOL_FUZZ_ROUNDS=${FASTCOL_FUZZ_ROUNDS:-2000}
run tsan -fsanitize=thread tests/agent/test_ringbuf.py
run asan "-fsanitize=address,undefined -fno-sanitize-recover=all" \
    tests/faults/test_{fuzz,simulation}.py tests/test_rollup.py tests/wire tests/jobs/plan/test_replay.py \
    tests/storage/test_{codec,histories,store}.py tests/query/test_rules.py tests/ingest/test_validation.py \
    tests/prometheus/inputs/test_{series,job_labels}.py \
    tests/prometheus/inputs/test_remote_write.py::test_damaged_requests_are_refused_or_stored_and_never_break_a_batch \
    tests/agent/test_{ringbuf,sampler,collector}.py
