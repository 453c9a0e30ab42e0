"""`POST /api/v1/jobs`: job records as JSON, from any scheduler."""

import asyncio
import re
import time
from datetime import datetime
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import defstruct

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import JOB_FIELDS, Batch, Job, Source
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Permission, hosts_of
from fastcol_server.core.http.bodies import read_body, require_type
from fastcol_server.core.ingest._counts import count_json
from fastcol_server.core.ingest.decoding import load_json
from fastcol_server.core.util.fields import convert, shown
from fastcol_server.core.util.schema import JSON, EndpointSpec
from fastcol_server.features.jobs.records import Hosts, check_job

SENDER = "api"
_TIMES = ("time", "submit", "eligible", "start", "end")
_OPTIONAL: dict[str, Any] = {
    **JOB_FIELDS,
    **dict.fromkeys(_TIMES, str | float),
    **dict.fromkeys(("alias", "exit_code"), str | int),
    "hosts": list[str] | Hosts,
}
# Only the types: `check_job` has the limits, for every way in.
_RECORD = defstruct(
    "JobRecord",
    [("id", str | int), *((name, kind | None, None) for name, kind in _OPTIONAL.items())],
    forbid_unknown_fields=True,
)
_SPEC = EndpointSpec(
    "Store any scheduler's job records, all or none", {"stored": int}, body={"jobs": [_RECORD]}
)


def add_routes(api: Api) -> None:
    api.add("POST", "/api/v1/jobs", Permission.WRITE, partial(_take_jobs, api), _SPEC)


async def _take_jobs(api: Api, request: web.Request) -> web.Response:
    require_type(request, JSON)
    data = await read_body(request)

    def store() -> int:
        jobs = parse_jobs(data, int(time.time()))
        api.store(Batch(SENDER, Source.PUSH, jobs).encode(), hosts_of(request))  # all or none
        return len(jobs)

    return web.json_response({"stored": await asyncio.to_thread(store)})


def parse_jobs(data: bytes, now: int) -> list[Job]:
    data = data.removeprefix(b"\xef\xbb\xbf")
    if (count := count_json(data)[1]) > limits.RECORDS_IN_BATCH:
        raise BadInput(f"a request may hold {limits.RECORDS_IN_BATCH} jobs, not {count}")
    body = load_json(data, limits.ITEMS_IN_JOBS)
    entries = body["jobs"] if type(body) is dict and body.keys() == {"jobs"} else body
    if type(entries) is not list:
        raise BadInput(
            'the body must be {"jobs": [...]}; the output of sacct --json goes to `fastcol import`'
        )
    jobs = []
    for place, entry in enumerate(entries):
        try:
            jobs.append(_job(entry, now))
        except BadInput as error:
            raise BadInput(f"jobs[{place}]: {error}") from None
    return jobs


def _job(entry: Any, now: int) -> Job:
    if type(entry) is dict:  # an empty text is no value
        entry = {key: None if value == "" else value for key, value in entry.items()}
    convert(entry, _RECORD)
    fields = {key: value for key, value in entry.items() if value is not None}
    if not fields.keys() & {"submit", "start"}:
        raise BadInput("it needs 'submit' or 'start', which tell one attempt from another")
    for key, value in fields.items():
        if key in _TIMES:
            fields[key] = _moment(key, value)
        elif key in ("id", "alias", "exit_code"):
            fields[key] = str(value)
    if state := fields.get("state"):
        fields["state"] = re.sub(r"\W+", "_", state.upper().partition(" BY ")[0].strip())
    elif "end" not in fields:
        fields["state"] = "RUNNING" if "start" in fields else "PENDING"
    hosts = fields.pop("hosts", {})
    hosts = dict.fromkeys(hosts) if type(hosts) is list else hosts
    id, known_at = fields.pop("id"), fields.pop("time", now)
    return check_job(Job(id, known_at, fields, hosts, []), False, now)


def _moment(key: str, value: str | float) -> int:
    if not isinstance(value, str):
        return int(value)
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        moment = None
    if not moment or not moment.tzinfo:
        raise BadInput(
            f"'{key}' must be epoch seconds, or ISO 8601 with a zone such as"
            f" 2025-06-12T08:00:00Z, not {shown(value)}"
        )
    return int(moment.timestamp())
