"""`fastcol.Client`: the HTTP API for Python programs."""

import os
import re
import socket
import urllib.parse
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, Literal

from fastcol import limits
from fastcol.client.http import TIMEOUT_S, Remote
from fastcol.client.jobs import JobReport, ListedJob
from fastcol.client.saving import format_of, save
from fastcol.client.sender import Sender
from fastcol.errors import BadInput
from fastcol.wire.credentials import TOKEN_PATTERN, Credentials

if TYPE_CHECKING:
    from fastcol.client.result import QueryResult

SENDER_TIMEOUT_S = 10

Time = str | float | date  # ISO 8601 or "-90d", epoch seconds, or a datetime
Step = str | float | timedelta
Names = str | Iterable[str]
Where = Mapping[str, str | int | Iterable[str | int | None] | None]
FilePath = str | os.PathLike[str]


class _WithToken(Credentials):
    secret: str

    def token(self) -> str:
        return self.secret


class Client:
    """Each argument that is left out comes from its variable: FASTCOL_URL, FASTCOL_TOKEN,
    FASTCOL_TOKEN_FILE, FASTCOL_CA_FILE, FASTCOL_CLIENT_CERT and FASTCOL_CLIENT_KEY."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        token_file: FilePath | None = None,
        ca_file: FilePath | None = None,
        client_cert: FilePath | None = None,
        client_key: FilePath | None = None,
        timeout: float = TIMEOUT_S,
    ) -> None:
        given = zip(
            Credentials._fields, (token_file, ca_file, client_cert, client_key), strict=True
        )
        files = [os.fspath(path) if path else _variable(name) for name, path in given]
        self._credentials = Credentials(*files)
        if token is not None:
            if not re.fullmatch(TOKEN_PATTERN, token.strip()):
                raise BadInput("the token is not one that `fastcol token create` prints")
            self._credentials = _WithToken(*files)
            self._credentials.secret = token.strip()
        self._remote = Remote(url or _variable("url"), self._credentials, timeout)
        self._timeout = timeout
        self.url = self._remote.url

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def query(
        self,
        metrics: Names,
        *,
        start: Time | None = None,
        end: Time | None = None,
        step: Step = "auto",
        by: Names = (),
        where: Where | None = None,
        kind: str | None = None,
        tz: str | None = None,
    ) -> "QueryResult":
        """Metrics over time, grouped by labels. For over five million points, use `export`."""
        from fastcol.client.result import QueryResult  # a program that only sends needs no numpy

        names, labels = _names(metrics), _names(by)
        asked = {"metric": names, "by": labels, "step": step, "kind": kind, "tz": tz}
        answer = self.get("query", start=start, end=end, where=where, **asked)
        return QueryResult(answer, names, labels)

    def export(
        self,
        path: FilePath,
        metrics: Names,
        *,
        start: Time | None = None,
        end: Time | None = None,
        step: Step = "30s",
        by: Names | None = None,
        where: Where | None = None,
        kind: str | None = None,
        tz: str | None = None,
        format: Literal["csv", "parquet"] | None = None,
    ) -> None:
        """Write a query of any size to a file. By default each GPU is apart, and the file's name
        decides the format."""
        asked = {
            "metric": _names(metrics),
            "start": start,
            "end": end,
            "step": step,
            "where": where,
            "kind": kind,
            "tz": tz,
            "format": format or format_of(path),
            "by": None if by is None else ",".join(_names(by)),
        }
        save(self._remote.stream(f"export?{_query_string(asked)}"), path)

    def jobs(
        self,
        *,
        start: Time | None = None,
        end: Time | None = None,
        where: Where | None = None,
        sort: str = "-start",
        limit: int | None = None,
        tz: str | None = None,
    ) -> list[ListedJob]:
        """The attempts that waited or ran in a range: all of them, unless there is a `limit`."""
        size = limits.JOBS_LISTED if limit is None else min(limit, limits.JOBS_LISTED)
        asked = {"start": start, "end": end, "where": where, "sort": sort, "tz": tz, "limit": size}
        found: dict[object, ListedJob] = {}
        page, more = 0, True
        while more and (limit is None or len(found) < limit):
            page += 1
            answer = self.get("jobs", page=page, **asked)
            more = answer["more"]
            for job in answer["jobs"]:  # a new job pushes one of the last page onto this one
                found.setdefault((job["cluster"], job["job"], job["submit"], job["start"]), job)
        return list(found.values())[:limit]

    def job(
        self, id: str | int, *, cluster: str | None = None, attempt: int | None = None
    ) -> JobReport:
        """The report on a job's latest attempt, or on the one with this number, from 1."""
        report: JobReport = self.get("job", id=id, cluster=cluster, attempt=attempt)
        return report

    def get(self, name: str, /, **parameters: object) -> Any:
        """The JSON of `GET /api/v1/NAME`. Write `start` and `end` for `from` and `to`."""
        return self._remote.request(f"{urllib.parse.quote(name)}?{_query_string(parameters)}")

    def sender(self, *, host: str | None = None, interval: int = 1) -> Sender:
        """For metrics of your own. Each sample stands for `interval` seconds."""
        remote = Remote(self.url, self._credentials, min(self._timeout, SENDER_TIMEOUT_S))
        return Sender(remote.send, host or _variable("host") or socket.gethostname(), interval)


def _variable(name: str) -> str | None:
    return os.environ.get(f"FASTCOL_{name.upper()}") or None


def _names(given: Names) -> list[str]:
    parts = (part.strip() for text in _each(given) for part in str(text).split(","))
    return list(dict.fromkeys(filter(None, parts)))


def _each(given: object) -> Iterable[object]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _text(value: object) -> str:
    if isinstance(value, date):  # one with no zone is read in `tz`
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.15g}s"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _query_string(parameters: Mapping[str, object]) -> str:
    pairs: list[tuple[str, str]] = []
    for name, given in parameters.items():
        if isinstance(given, Mapping):
            for label, values in given.items():
                if not (texts := [f"{label}={_text(value)}" for value in _each(values)]):
                    raise BadInput(f"'{name}' lists no value for '{label}'")  # it would match all
                pairs += ((name, text) for text in texts)
        elif given is not None:
            name = {"start": "from", "end": "to"}.get(name, name)
            pairs += ((name, _text(value)) for value in _each(given))
    return urllib.parse.urlencode(pairs)
