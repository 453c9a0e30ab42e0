"""The parameters and answers of the endpoints for probes and slow jobs."""

from fastcol_server.core.query.specs import usual
from fastcol_server.core.util.schema import (
    NUMBER,
    TEXT,
    WHOLE,
    EndpointSpec,
    Parameter,
    either,
    nullable,
    one_of,
)
from fastcol_server.features.jobs.specs import JOB

_REMARK = {"text component": str, "time": WHOLE}
_TRACE = {"text component metric title unit": str, "values": [NUMBER], "peers": nullable([NUMBER])}

PROBES = EndpointSpec(
    "Each host's latest nccl-tests result, beside its earlier ones and other hosts'",
    {
        "probes": [
            {
                "host test": TEXT,
                "time": int,
                "ranks hosts bytes": WHOLE,
                "busbw baseline peers ratio": NUMBER,
                "verdict": one_of(("ok", "slow", "failed", "unknown")),
            }
        ],
        "truncated": bool,
    },
    usual("from to tz", host=Parameter("Only of this host", [str])),
)
WHY = EndpointSpec(
    "Why a job is slow",
    {
        "job summary": str,
        "layer": one_of(("gpu", "host", "nic", "switch", "application", "none", "unknown")),
        "cluster cause component kind host advice basis": TEXT,
        "start from to step": WHOLE,
        "slowdown": nullable({"from to": int, "loss": float}),
        "straggler": nullable({"rank": WHOLE, "host gpu uuid": TEXT}),
        "coverage": NUMBER,
        "missing": [str],
        "times": [int],
        "evidence": [either(_TRACE, _REMARK)],
    },
    usual("from to", **JOB.parameters),
)
