"""The NCCL inspector's JSON, as each GPU's time in collectives, bandwidth and count."""

from array import array
from typing import Any, NamedTuple

from fastcol import limits
from fastcol.metrics import BY_NAME, COUNTER_MAX, MISSING
from fastcol.wire._packed import pack
from fastcol.wire.records import Entity, Samples

INTERVAL_S = 5
QUIET_MAX_S = 300  # for this long, no record between two others means that no collective ended
SEQUENCES_MAX = 1024
ROWS_IN_RECORD = 720
_TIME, _BANDWIDTH = BY_NAME["nccl_time"], BY_NAME["nccl_busbw"]
_IDS = [_TIME.id, _BANDWIDTH.id, BY_NAME["nccl_ops"].id]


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
    if not (
        type(value) is str and 0 < len(value) <= limits.NAME_CHARS // 2 and value.isprintable()
    ):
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
        rows, step = self._rows(before), self._interval
        records, run = [], []
        for start, row in rows.items():
            run.append(row)
            if start + step not in rows or len(run) == ROWS_IN_RECORD:
                columns = array("q", [v for column in zip(*run, strict=True) for v in column])
                first, values = start - (len(run) - 1) * step, pack(columns, len(run))
                records.append(Samples("gpu", self._gpu, first, step, len(run), _IDS, values))
                run = []
        return records

    def _rows(self, before: float) -> dict[int, tuple[int, int, int]]:
        """By time. The count after each interval has a row too, unless the next replaces it."""
        rows, step = {}, self._interval
        for start in sorted(start for start in self._buckets if start + step <= before):
            bucket = self._buckets.pop(start)
            if not self._has_gap and start - self._sent_to <= QUIET_MAX_S:
                for quiet in range(self._sent_to + step, start, step):
                    rows[quiet] = MISSING, MISSING, self._ops
            time_us = busbw = MISSING
            if bucket.records:
                time_us = round(bucket.time_us / bucket.records)
                busbw = round(bucket.busbw_us / bucket.time_us * _BANDWIDTH.scale)
            rows[start] = time_us, busbw, self._ops
            self._ops = (self._ops + bucket.ops) % COUNTER_MAX
            self._sent_to, self._has_gap = start + step, False
            rows[self._sent_to] = MISSING, MISSING, self._ops
        return rows
