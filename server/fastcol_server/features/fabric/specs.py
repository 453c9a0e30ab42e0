"""The map, the switches' ports, and why a job is slow."""

from fastcol_server.core.http.common_specs import NUMBER, TEXT, WHOLE
from fastcol_server.core.util.schema import (
    EndpointSpec,
    Parameter,
    by_name,
    either,
    named,
    nullable,
    one_of,
)
from fastcol_server.features.jobs.specs import JOB_ID

_UNMAPPED = by_name(named("Names", {"count": int, "names": [str]}))
_CLOCKS = [{"host": str, "ahead_s": int}]
_PORT = {
    "port sign": str,
    "values": by_name(NUMBER),
    "approximate between_switches": bool,
    "peers": [{"kind name": str}],
    "job_count": int,
    "jobs": [{"job": str, "cluster user": TEXT, "start": int}],
}
_REMARK = {"text component": str, "time": WHOLE}
_TRACE = {"text component metric title unit": str, "values": [NUMBER], "peers": nullable([NUMBER])}

ROUTES = {
    "GET /api/v1/map": EndpointSpec(
        "Each way from a GPU to a switch port, and where it is not known",
        {
            "from to": int,
            "paths": [
                {
                    "job host gpu uuid nic switch port nic_via port_via": TEXT,
                    "rank": WHOLE,
                    "from to": int,
                }
            ],
            "trunks": [{"port peer via": str, "from to": int}],
            "truncated": bool,
            "unmapped": _UNMAPPED,
            "clocks": nullable(_CLOCKS),
        },
    ),
    "GET /api/v1/fabric": EndpointSpec(
        "The worst ports of each traffic class, and the jobs that cross them",
        {
            "from to switches gpus gpus_mapped": int,
            "data": nullable({"from to": int}),
            "classes": [{"class": TEXT, "ports showing": int, "worst": [_PORT]}],
            "unmapped": _UNMAPPED,
            "clocks": _CLOCKS,
        },
    ),
    "GET /api/v1/probes": EndpointSpec(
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
        {"host": Parameter("Only of this host", [str])},
    ),
    "GET /api/v1/why": EndpointSpec(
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
        {"id": JOB_ID},
    ),
}
