"""What the routes for training runs and their artefacts take and give."""

from fastcol.client.artefacts import CHUNKS_TYPE
from fastcol.runs.messages import MEDIA_TYPE
from fastcol_server.core.query.specs import usual
from fastcol_server.core.util.schema import (
    NUMBER,
    TEXT,
    WHOLE,
    EndpointSpec,
    Media,
    Parameter,
    by_name,
    named,
    nullable,
    one_of,
)
from fastcol_server.features.runs.artefacts.requests import (
    BeginRequest,
    FinishRequest,
    OfferRequest,
)

AXES = ("step", "elapsed", "time")

_VALUE = float | str  # NaN, Infinity and -Infinity are text
_CODE = {"commit branch": TEXT, "dirty": bool | None}
_RUN = {
    "id name state": str,
    "user account job cluster model": TEXT,
    "start seen workers dropped": int,
    "step": WHOLE,
    "duration_s": float,
    "gpus gpu_hours energy_kwh sm_active gpu_util coverage mean_step_s mfu": NUMBER,
    "approximate partial": bool | None,
    **_CODE,
    "config": by_name(object),
    "metrics": by_name(_VALUE),
}
_ATTEMPT = {
    "state": str,
    "job cluster kind": TEXT,
    "workers start seen reporting": int,
    "uuids": nullable([str]),
    **_CODE,
}
_CURVE = {
    "id metric": str,
    "x step steps not_finite": [int],
    "not_finite_steps": int,
    "time mean min max": [NUMBER],
    "outlier": [WHOLE],
    "damaged": bool,
}
_ARTEFACT = named(
    "Artefact",
    {"id run name sha256": str, "bytes saved": int, "step files last_read": WHOLE, "cold": bool},
)

_ONE_RUN = {"id": Parameter("The run's id", required=True)}
_RUNS = {"id": Parameter("The runs' ids", [str], required=True)}
_RANK = {"rank": Parameter("One worker's own values. Default: all workers' together", int)}
_UPLOAD = {"id": Parameter("The upload's id", required=True)}
_ONE_ARTEFACT = {"id": Parameter("The artefact's id", required=True)}

RUNS = EndpointSpec(
    "A page of training runs",
    {"runs": [named("Run", _RUN)], "more current": bool},
    usual(
        "from to tz sort limit page",
        id=Parameter("Only these runs", [str]),
        where=Parameter("A condition on a field, the config or a metric", [str]),
        metric=Parameter("The metrics whose last values to give", [str]),
    ),
)
RUN = EndpointSpec(
    "One run, with its attempts and its code",
    {
        **_RUN,
        "diff python": TEXT,
        "command": nullable([str]),
        "flops_per_step peak_flops": NUMBER,
        "packages": nullable(by_name(str)),
        "per_worker": [str],
        "attempts": [_ATTEMPT],
        "ranks": [{"rank": int, "host": TEXT, "gpus": [str]}],
        "xids": [{"time": int, "host uuid": TEXT, "xid": WHOLE}],
        "withheld damaged current": bool,
    },
    _ONE_RUN,
)
RUN_DIFF = EndpointSpec(
    "Where runs differ",
    {
        "ids": [str],
        "config code packages": by_name([object]),
        "diffs": [TEXT],
        "withheld": bool,
    },
    _RUNS,
)
RUN_CURVES = EndpointSpec(
    "Runs' metrics in buckets, for a chart",
    {"axis": one_of(AXES), "from to width": int, "curves": [_CURVE], "current": bool},
    {
        **_RUNS,
        "metric": Parameter("The metrics' names", [str], required=True),
        **_RANK,
        "axis": Parameter("Default: step", one_of(AXES)),
        "from": Parameter("The start of the range on that axis"),
        **usual("to tz points"),
    },
)
RUN_STEPS = EndpointSpec(
    "A run's metric, step by step",
    {
        "step count": [int],
        "time": [float],
        "mean min max": [_VALUE],
        "outlier": [WHOLE],
        "next": WHOLE,
        "damaged current": bool,
    },
    {
        **_ONE_RUN,
        "metric": Parameter("The metric's name", required=True),
        **_RANK,
        "from": Parameter("The first step", int),
        "to": Parameter("The step after the last", int),
        **usual("limit"),
    },
)
ARTEFACTS = EndpointSpec(
    "Runs' saved files and folders",
    {
        "artefacts": [_ARTEFACT],
        "more": bool,
        "usage": nullable({"stored_bytes": int, "quota_bytes cold_bytes": WHOLE}),
    },
    {name: Parameter(f"Only with this {name}", [str]) for name in ("id", "run", "name")}
    | usual("search from to tz limit page", step=Parameter("Only of this step", [int])),
)

STORE_RUNS = EndpointSpec(
    "Store what a run's workers have logged",
    {"deleted": bool},
    {"clock": Parameter("The sender's time in epoch seconds", float)},
    Media({MEDIA_TYPE: bytes}),
)
DELETE_RUN = EndpointSpec("Delete a run and its artefacts", {"deleted": str}, _ONE_RUN)
DELETE_ARTEFACT = EndpointSpec("Delete an artefact", {"deleted": str}, _ONE_ARTEFACT)
CONTENT = EndpointSpec(
    "An artefact's bytes; a folder is a tar file",
    Media({"application/octet-stream": bytes}),
    {**_ONE_ARTEFACT, "offset": Parameter("The first byte to send", int)},
)
BEGIN = EndpointSpec(
    "Begin an upload. One that is finished under its key gives the artefact",
    {"id": str},
    body=BeginRequest,
)
ABORT = EndpointSpec("Give up an upload", {"deleted": str}, _UPLOAD)
OFFERS = EndpointSpec(
    "Offer chunks as [offset, sha256, bytes], and learn the offsets of those to send",
    {"missing": [int]},
    _UPLOAD,
    OfferRequest,
)
CHUNKS = EndpointSpec(
    "Send chunks: a line of JSON as for an offer, then their bytes",
    {"stored": int},
    _UPLOAD,
    Media({CHUNKS_TYPE: bytes}),
)
FINISH = EndpointSpec("Finish an upload", _ARTEFACT, _UPLOAD, FinishRequest)
