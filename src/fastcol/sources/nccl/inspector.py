"""The NCCL inspector's JSON, as each GPU's time in collectives, bandwidth and count."""

from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastcol import limits
from fastcol.metrics import BY_NAME, COUNTER_MAX, MISSING
from fastcol.wire._packed import pack
from fastcol.wire.records import Entity, Samples

INTERVAL_S = 5
QUIET_MAX_S = 300  # for this long, no record between two others means that no collective ended
SEQUENCES_MAX = 1024
ROWS_IN_RECORD = 720
_METRICS = [BY_NAME[name] for name in ("nccl_time", "nccl_busbw", "nccl_ops")]
_TIME, _BANDWIDTH, _ = _METRICS


class Dump(NamedTuple):
    """Whose records follow."""

    host: str
    pid: int
    communicator: str
    rank: int
    ranks: int
    nodes: int
    time: int


class Collective(NamedTuple):
    dump: Dump
    time: int
    kind: str
    number: int
    time_us: float
    busbw_gbs: float


def _number(value: Any, low: float, high: float) -> Any:
    if type(value) not in (int, float) or not low <= value <= high:
        raise ValueError(value)
    return value


def _name(value: Any) -> str:
    if type(value) is not str or not 0 < len(value) <= limits.NAME_CHARS // 2:
        raise ValueError(value)
    if not value.isprintable():
        raise ValueError(value)
    return value


class Decoder:
    """One file's. Newer versions give the header once, before the records of a dump."""

    def __init__(self) -> None:
        self.dump: Dump | None = None

    def decode(self, record: Any) -> Collective | None:
        """None for a record of another kind. Raises ValueError."""
        try:
            if "header" in record:
                self.dump = None
                self.dump = _dump(record["header"], record["metadata"])
            if "coll_perf" not in record:
                return None
            if self.dump is None:
                raise ValueError("no header")
            found = record["coll_perf"]
            began_us = found.get("event_trace_ts", {}).get("coll_start_ts")
            return Collective(
                self.dump,
                int(_number(began_us, 0, 2**62) // 10**6) if began_us else self.dump.time,
                _name(found["coll"]),
                int(_number(found["coll_sn"], 0, 2**63)),
                _number(found["coll_exec_time_us"], 0, _TIME.high),
                _number(found["coll_busbw_gbs"], 0, _BANDWIDTH.high / _BANDWIDTH.scale),
            )
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(error) from None


def _dump(header: Any, metadata: Any) -> Dump:
    ranks = int(_number(header["n_ranks"], 1, 2**31))
    return Dump(
        _name(metadata["hostname"]),
        int(_number(metadata["pid"], 0, 2**31)),
        _name(header["id"]),
        int(_number(header["rank"], 0, ranks - 1)),
        ranks,
        int(_number(header["nnodes"], 1, ranks)),
        int(_number(metadata["dump_timestamp_us"], 0, 2**62) // 10**6),
    )


class _Bucket:
    __slots__ = ("busbw_us", "ops", "records", "time_us")

    def __init__(self) -> None:
        self.records = self.ops = 0
        self.time_us = self.busbw_us = 0.0


class Timings:
    """One GPU's collectives, by interval."""

    def __init__(self, gpu: Entity, interval: int = INTERVAL_S) -> None:
        self._gpu, self._interval = gpu, interval
        self._buckets: dict[int, _Bucket] = {}
        self._numbers: dict[tuple[str, str], int] = {}
        self._ops = self._sent_to = 0
        self._has_gap = False

    def add(self, one: Collective) -> None:
        """The inspector leaves records out, so collectives are counted by their numbers."""
        key = one.dump.communicator, one.kind
        last = self._numbers.get(key, one.number - 1)
        if len(self._numbers) >= SEQUENCES_MAX:
            self._numbers.clear()
        self._numbers[key] = max(last, one.number)
        start = max(one.time - one.time % self._interval, self._sent_to)
        bucket = self._buckets.get(start) or self._buckets.setdefault(start, _Bucket())
        bucket.ops += max(0, one.number - last)
        if one.time_us:
            bucket.records += 1
            bucket.time_us += one.time_us
            bucket.busbw_us += one.busbw_gbs * one.time_us

    def interrupt(self) -> list[Samples]:
        """Records were passed over, so the time until the next one is not known to be quiet."""
        samples = self.samples()
        self._numbers.clear()
        self._has_gap = True
        return samples

    def samples(self, before: float = float("inf")) -> list[Samples]:
        """Of the intervals that ended before then. What comes later for them joins the next."""
        runs: list[tuple[int, list[tuple[int, int, int]]]] = []
        for start, *row in self._rows(before):
            rows = runs[-1][1] if runs else []
            if rows and start == runs[-1][0] + (len(rows) - 1) * self._interval:
                rows.pop()  # the reading that closed the interval before
            elif not rows or start != runs[-1][0] + len(rows) * self._interval:
                runs.append((start, rows := []))
            rows.append((row[0], row[1], row[2]))
        return [
            self._record(start + at * self._interval, rows[at : at + ROWS_IN_RECORD])
            for start, rows in runs
            for at in range(0, len(rows), ROWS_IN_RECORD)
        ]

    def _rows(self, before: float) -> Iterator[tuple[int, int, int, int]]:
        step = self._interval
        for start in sorted(start for start in self._buckets if start + step <= before):
            bucket = self._buckets.pop(start)
            if not self._has_gap and start - self._sent_to <= QUIET_MAX_S:
                for quiet in range(self._sent_to + step, start, step):
                    yield quiet, MISSING, MISSING, self._ops
            time_us = busbw = MISSING
            if bucket.records:
                time_us = round(bucket.time_us / bucket.records)
                busbw = round(bucket.busbw_us / bucket.time_us * _BANDWIDTH.scale)
            yield start, time_us, busbw, self._ops
            self._ops = (self._ops + bucket.ops) % COUNTER_MAX
            self._sent_to, self._has_gap = start + step, False
            yield self._sent_to, MISSING, MISSING, self._ops

    def _record(self, start: int, rows: list[tuple[int, int, int]]) -> Samples:
        columns = array("q", [value for column in zip(*rows, strict=True) for value in column])
        ids = [metric.id for metric in _METRICS]
        return Samples(
            "gpu", self._gpu, start, self._interval, len(rows), ids, pack(columns, len(rows))
        )
