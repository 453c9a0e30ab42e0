"""The parameters and answers of the endpoints for the map and the switches' ports."""

from fastcol_server.core.query.specs import usual
from fastcol_server.core.util.schema import (
    NUMBER,
    TEXT,
    WHOLE,
    EndpointSpec,
    by_name,
    named,
    nullable,
)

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

MAP = EndpointSpec(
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
    usual("where from to tz limit"),
)
FABRIC = EndpointSpec(
    "The worst ports of each traffic class, and the jobs that cross them",
    {
        "from to switches gpus gpus_mapped": int,
        "data": nullable({"from to": int}),
        "classes": [{"class": TEXT, "ports showing": int, "worst": [_PORT]}],
        "unmapped": _UNMAPPED,
        "clocks": _CLOCKS,
    },
    usual("where from to tz limit"),
)
