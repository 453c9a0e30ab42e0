"""Reads raw samples through Prometheus's query API, which VictoriaMetrics has too.

A range query would repeat the last value into gaps, so each request asks for a range vector.
"""

import re
import time
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.ingest._counts import count_json
from fastcol_server.core.util.http_client import HttpClient, NoAnswer
from fastcol_server.features.prometheus.inputs._tracks import SampleBuffer
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.inputs.batches import Outcome

GPU_NAMES = '__name__=~"(DCGM_|nvidia_gpu_).+"'
TIMEOUT_S = 150
RETRY_PAUSES_S = (1, 4, 15)
ANSWER_BYTES = 64 << 20
ANSWER_ITEMS = ANSWER_BYTES // 6  # a sample is three items, in 18 bytes or more
SAMPLES_IN_WINDOW = 4_000_000  # an aim, over all names
FIRST_WINDOW_S, SHORTEST_S, LONGEST_S = 3600, 60, 86_400
# Thanos and VictoriaMetrics would else leave out a store that is down, and call that a success.
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": 1}

Range = tuple[int, int]


class TooMuch(BadInput):
    """A shorter range may work."""


class _Overfull(Exception):
    """After an empty stretch, a window can be far too long to hold in memory."""


class Api:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        try:
            parts = urllib.parse.urlsplit(url)
        except ValueError as error:
            raise BadInput(f"it is not a URL: {error}") from None
        if "@" in parts.netloc:
            raise BadInput(
                "others can read a command line: give the password by --source-auth-file"
            )
        path = re.sub(r"(/(api/v1.*|graph|query|vmui.*))?/*$", "", parts.path, count=1)
        self._base = f"{parts.scheme}://{parts.netloc}{path}/api/v1"
        self._client = HttpClient(headers)
        self._has_answered = False
        self.warnings: set[str] = set()

    @property
    def doubts(self) -> set[str]:
        """Warnings that may mean missing samples. A sound `remote_read` cannot list names."""
        return self.warnings - {"not implemented"}

    def get(self, path: str, parameters: dict[str, object]) -> Any:
        for pause in RETRY_PAUSES_S if self._has_answered else ():
            try:
                return self._get(path, parameters)
            except Unavailable:
                time.sleep(pause)
        return self._get(path, parameters)

    def _get(self, path: str, parameters: dict[str, object]) -> Any:
        address = f"{self._base}/{path}?{urllib.parse.urlencode(parameters | _WHOLE_ANSWERS)}"
        try:
            status, _, body = self._client.get(address, TIMEOUT_S, ANSWER_BYTES + 1)
        except NoAnswer as error:
            raise Unavailable(f"it does not answer: {error}") from None
        if len(body) > ANSWER_BYTES:
            raise TooMuch(f"an answer is over {ANSWER_BYTES} bytes: choose fewer series by --match")
        if count_json(body)[0] > ANSWER_ITEMS:
            raise TooMuch(
                f"an answer has over {ANSWER_ITEMS} items: choose fewer series by --match"
            )
        return self._data(status, body)

    def _data(self, status: int, body: bytes) -> Any:
        try:
            answer = orjson.loads(body)
            if answer["status"] == "success":
                self._has_answered = True
                self.warnings.update(map(str, answer.get("warnings") or ()))
                return answer["data"]
            cause = str(answer["error"])[:500]
        except (orjson.JSONDecodeError, KeyError, TypeError):
            cause = f"it answered {status}, but not as Prometheus's API does"
        if status in (401, 403):
            raise BadInput(
                f"it answered {status}: give a token or password by --source-auth-file, or a "
                "tenant by --source-header X-Scope-OrgID=NAME"
            )
        if re.search("too many|exceed|timed out|timeout|max[A-Z]", cause):
            raise TooMuch(cause)
        raise (Unavailable if status >= 500 or status == 429 else BadInput)(cause)


def matchers(selector: str | None) -> str:
    """What stands between a selector's braces. One that names no metric takes the GPUs'."""
    match = re.fullmatch(r"\s*([A-Za-z_:][\w:]*)?\s*(?:\{(.*?),?\s*\})?\s*", selector or "", re.A)
    if not match:
        raise BadInput(f"""--match takes a selector such as '{{cluster="a"}}', not {selector}""")
    name, inner = match[1], (match[2] or "").strip()
    names = f'__name__="{name}"' if name else "" if "__name__" in inner else GPU_NAMES
    return ",".join(filter(None, (names, inner)))


def windows(
    api: Api, chosen: str, start: int, end: int, appender: SeriesAppender
) -> Iterator[tuple[int, Outcome]]:
    """Oldest first, each with its end."""
    found = api.get(
        "label/__name__/values", {"match[]": f"{{{chosen}}}", "start": start, "end": end}
    )
    if not found:
        raise BadInput(f"it has no series like {{{chosen}}} in that time")
    length = FIRST_WINDOW_S
    while start < end:
        until, buffer = min(start + length, end), appender.begin()
        try:
            for name in found:
                selector = f"{{__name__={orjson.dumps(name).decode()},{chosen}}}"
                for part, answer in _answers(api, selector, start, until):
                    _gather(answer, *part, appender, buffer)
                    if buffer.samples > 2 * SAMPLES_IN_WINDOW and until - start > SHORTEST_S:
                        raise _Overfull
        except _Overfull:
            length = max(SHORTEST_S, (until - start) // 8)
            continue
        except (KeyError, TypeError, ValueError, AttributeError):
            raise BadInput("it answered, but not as Prometheus's API does") from None
        yield until, appender.finish(buffer, final=until == end)
        appender.forget_idle()
        fitting = length * SAMPLES_IN_WINDOW // max(buffer.samples, 1)
        start, length = until, max(SHORTEST_S, min(fitting, 2 * length, LONGEST_S))


def _answers(api: Api, selector: str, start: int, end: int) -> Iterator[tuple[Range, Any]]:
    try:
        # Servers differ on whether a range has its first moment, so a second more is asked for.
        data = api.get("query", {"query": f"{selector}[{end - start + 1}s]", "time": end})
    except TooMuch:
        if end - start <= SHORTEST_S:
            raise
    else:
        yield (start, end), data
        return
    yield from _answers(api, selector, start, (start + end) // 2)
    yield from _answers(api, selector, (start + end) // 2, end)


def _gather(
    data: Any, start: int, end: int, appender: SeriesAppender, buffer: SampleBuffer
) -> None:
    for series in data["result"]:
        labels = series["metric"]
        key = orjson.dumps(labels, option=orjson.OPT_SORT_KEYS)
        refusal = "" if "values" in series else "histograms are not kept"
        track = appender.tracks.get(key) or appender.track(
            key, labels.pop("__name__", ""), labels, refusal=refusal
        )
        pairs = [(one[0], 0) for one in series["histograms"]] if refusal else series["values"]
        buffer.add_pairs(track, pairs, start, end)
