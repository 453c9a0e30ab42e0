"""`fastcol agent --dcgm`: the activity that this host's dcgm-exporter has, and NVML may lack."""

import logging
import time
from array import array
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from http.client import HTTPException
from typing import NoReturn
from urllib.error import URLError

from fastcol import http
from fastcol.errors import BadInput
from fastcol.metrics import WINDOW_S, Metric, highest_reading
from fastcol.sources.exporters import NSIGHT, exposition
from fastcol.sources.exporters.naming import Spelling, is_blank, meaning_of
from fastcol.sources.sink import Subject
from fastcol.wire._packed import pack
from fastcol.wire.records import Labels, Samples

log = logging.getLogger(__name__)

TIMEOUT_S = 5
PAGE_BYTES = 2 << 20
PAGE_LINES = 32_768
SERIES_MAX = 2048  # eight GPUs of seven instances have some 600
WAIT_FOR_GPUS_S = 1
PROFILED = "DCGM_FI_PROF_"

Readings = dict[Subject, dict[int, int]]  # stored values by metric id


class LocalExporter:
    """`tracked` gives the labels of what the agent samples, and `take` gets the samples."""

    def __init__(
        self,
        address: str,
        tracked: Callable[[], Sequence[Labels]] = list,
        take: Callable[[Sequence[Samples]], object] = len,
    ) -> None:
        self.url = exposition.exporter_url(address)
        self.problem: str | None = None
        self._tracked, self._take = tracked, take
        self._known: dict[str, tuple[Subject, Spelling] | None] = {}

    def run(self) -> NoReturn:
        log.warning("reading %s; %s", self.url, NSIGHT)
        while True:
            subjects = {Subject(one.kind, str(one.entity)) for one in self._tracked()}
            if all(subject.kind == "host" for subject in subjects):
                time.sleep(WAIT_FOR_GPUS_S)  # the driver is still being opened, or is detached
                continue
            start, before = int(time.time()) // WINDOW_S * WINDOW_S, self.problem
            for subject, values in self.read(subjects).items():
                columns = pack(array("q", values.values()), 1)
                self._take([Samples(*subject, start, WINDOW_S, 1, list(values), columns)])
            if self.problem != before:
                log.warning("%s: %s", self.url, self.problem or "it can be read again")
            time.sleep(min(max(0, start + 1.5 * WINDOW_S - time.time()), 2 * WINDOW_S))

    def read(self, subjects: Collection[Subject]) -> Readings:
        try:
            found = self._parse(self._fetch())
        except (OSError, ValueError, BadInput, HTTPException) as failure:
            error = failure.reason if isinstance(failure, URLError) else failure
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            self.problem = "".join(filter(str.isprintable, cause[:200]))
            return {}
        own = {subject: values for subject, values in found.items() if subject in subjects}
        self.problem = None if own else f"it has no {PROFILED} readings of this host's GPUs"
        return own

    def _fetch(self) -> bytes:
        body, headers = b"", {"Accept": exposition.ACCEPT}
        pieces = http.stream(self.url, headers=headers, timeout_s=TIMEOUT_S, strict=True)
        with closing(pieces):
            for piece in pieces:
                if len(body := body + piece) > PAGE_BYTES:
                    raise BadInput(f"its answer is over {PAGE_BYTES} bytes")
        return body

    def _parse(self, page: bytes) -> Readings:
        found: Readings = {}
        before, self._known = self._known, {}
        ranks: dict[tuple[Subject, int], int] = {}
        for series, value, _ in exposition.readings(page, PROFILED, PAGE_LINES):
            if value is None or len(self._known) >= SERIES_MAX:
                continue
            known = self._known[series] = before[series] if series in before else _meaning(series)
            if known and value == value and not is_blank(value):
                subject, (metric, factor, rank) = known
                if rank <= ranks.setdefault((subject, metric.id), rank):
                    ranks[subject, metric.id] = rank
                    found.setdefault(subject, {})[metric.id] = _stored(metric, value * factor)
        return found


def _stored(metric: Metric, value: float) -> int:
    """The server rejects and counts what is out of range."""
    highest = highest_reading(metric)
    stored = round(max(-1, min(value * metric.scale, highest + 1)))
    return min(stored, metric.high) if stored <= highest else stored


def _meaning(series: str) -> tuple[Subject, Spelling] | None:
    try:
        meaning = meaning_of(*exposition.name_and_labels(series), "this")
    except BadInput:
        return None
    # NVML has NVLink's traffic on every generation.
    if not meaning.spelling or meaning.spelling.metric.name.startswith("nvlink"):
        return None
    return Subject(meaning.owner.kind, str(meaning.owner.entity)), meaning.spelling
