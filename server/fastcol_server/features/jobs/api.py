"""`POST /api/v1/jobs`: job records as JSON, from any scheduler."""

import asyncio
import re
import time
from datetime import datetime
from functools import partial
from typing import Any

from aiohttp import web

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import JOB_FIELDS, Batch, Job, Source
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Permission, Submit, hosts_of
from fastcol_server.core.http.bodies import read_body
from fastcol_server.core.ingest._counts import count_json
from fastcol_server.core.ingest.decoding import load_json
from fastcol_server.core.ingest.fields import shown
from fastcol_server.features.jobs.records import check_job

SENDER = "api"
_TIMES = ("time", "submit", "eligible", "start", "end")
_KEYS = ("id", "time", "hosts", *JOB_FIELDS)


def add_routes(api: Api) -> None:
    api.auth.add("POST", "/api/v1/jobs", Permission.WRITE, partial(_take_jobs, api.store))


async def _take_jobs(submit: Submit, request: web.Request) -> web.Response:
    # A page on another site cannot send this type without the server's consent.
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="the content type must be application/json")
    data = await read_body(request)

    def store() -> int:
        jobs = parse_jobs(data, int(time.time()))
        submit(Batch(SENDER, Source.PUSH, jobs).encode(), hosts_of(request))  # all or none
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
    if type(entry) is not dict:
        raise BadInput(f"a job must be an object, not {shown(entry)}")
    if unknown := [key for key in entry if key not in _KEYS]:
        raise BadInput(f"{shown(unknown[0])} is not a field; the fields are {', '.join(_KEYS)}")
    fields = {key: value for key, value in entry.items() if value not in (None, "")}
    if "id" not in fields:
        raise BadInput("it has no 'id'")
    if not fields.keys() & {"submit", "start"}:
        raise BadInput("it needs 'submit' or 'start', which tell one attempt from another")
    for key, value in fields.items():
        if key in _TIMES:
            fields[key] = _moment(key, value)
        elif key in ("id", "alias", "exit_code") and type(value) is int:
            fields[key] = str(value)
    if type(state := fields.get("state")) is str:
        fields["state"] = re.sub(r"\W+", "_", state.upper().partition(" BY ")[0].strip())
    elif state is None and "end" not in fields:
        fields["state"] = "RUNNING" if "start" in fields else "PENDING"
    hosts = fields.pop("hosts", {})
    if type(hosts) is list and all(type(host) is str for host in hosts):
        hosts = dict.fromkeys(hosts)
    elif type(hosts) is not dict:
        raise BadInput("'hosts' must be an array of names, or an object of each one's GPU indexes")
    id, known_at = fields.pop("id"), fields.pop("time", now)
    return check_job(Job(id, known_at, fields, hosts, []), False, now)


def _moment(key: str, value: Any) -> int:
    if type(value) in (int, float):
        return int(value)
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        moment = None
    if not moment or not moment.tzinfo:
        raise BadInput(
            f"'{key}' must be epoch seconds, or ISO 8601 with a zone such as"
            f" 2025-06-12T08:00:00Z, not {shown(value)}"
        )
    return int(moment.timestamp())
