"""Holds a log's readings on disk, and gives them back in order, one row to a second.

Nothing is sent until the whole file has been read, and rows may come in any order.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fastcol.errors import Unavailable
from fastcol.metrics import Kind, Metric
from fastcol_server.core.importer.files.numbers import Floats, Ints
from fastcol_server.core.importer.files.text import Progress

PAGE_S = 4096
CHUNK_BYTES = 1 << 20
# A staged row: the times of its first and last reading, then two numbers for each metric. These
# are a gauge's sum and count, a mask's bits and count, or a counter's first reading and its time.
_FIRST, _LAST, _TIMES = 0, 1, 2


class Seconds(NamedTuple):
    first: Floats  # the time of each second's first reading
    last: Floats
    values: Floats  # rows by metrics; NaN for none


class Staging:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # a temporary file, which SQLite removes
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("CREATE TABLE pieces (layout, device, page, rows BLOB)")
        self._db.execute("CREATE INDEX in_order ON pieces (device, layout, page)")
        self._layouts: list[tuple[Metric, ...]] = []
        self._size = self._size_read = 0

    def close(self) -> None:
        self._db.close()

    def add(
        self, metrics: tuple[Metric, ...], devices: Ints, times: Floats, values: Floats
    ) -> None:
        if metrics not in self._layouts:
            self._layouts.append(metrics)
        layout = self._layouts.index(metrics)
        present = ~np.isnan(values)
        rows = np.empty((len(times), _TIMES + 2 * len(metrics)))
        rows[:, _FIRST] = rows[:, _LAST] = times
        rows[:, _TIMES::2] = np.where(present, values, 0)
        rows[:, _TIMES + 1 :: 2] = present
        for at, metric in enumerate(metrics):
            if metric.kind is Kind.COUNTER:
                rows[:, _TIMES + 2 * at + 1] = np.where(present[:, at], times, np.inf)
        devices, rows = _merge(metrics, devices, rows)
        pages = (rows[:, _FIRST] // PAGE_S).astype(np.int64)
        starts = _starts(devices, pages)
        pieces = (
            (layout, int(devices[at]), int(pages[at]), piece.tobytes())
            for at, piece in zip(starts, np.split(rows, starts[1:]), strict=True)
        )
        try:
            self._db.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", pieces)
        except sqlite3.OperationalError as error:
            raise Unavailable(
                f"cannot hold the readings in a temporary file ({error}). Point TMPDIR to a folder"
                " with more room"
            ) from None
        self._size += rows.nbytes

    def read(
        self, device: int, progress: Progress
    ) -> Iterator[tuple[tuple[Metric, ...], Iterator[Seconds]]]:
        """Each set of metrics that the device has, with its rows in chunks of rising time."""

        def counted(pieces: Iterable[tuple[int, int, bytes]]) -> Iterator[tuple[int, bytes]]:
            for _, page, rows in pieces:
                self._size_read += len(rows)
                progress("storing", self._size_read, self._size)
                yield page, rows

        pieces = self._db.execute(
            "SELECT layout, page, rows FROM pieces WHERE device = ? ORDER BY layout, page, rowid",
            (device,),
        )
        for layout, group in groupby(pieces, lambda piece: piece[0]):
            metrics = self._layouts[layout]
            yield metrics, _chunks(metrics, counted(group))


def _chunks(metrics: Sequence[Metric], pieces: Iterator[tuple[int, bytes]]) -> Iterator[Seconds]:
    def merged() -> Floats:
        rows = np.frombuffer(bytes(held)).reshape(-1, _TIMES + 2 * len(metrics))
        return _merge(metrics, np.zeros(len(rows), np.int64), rows)[1]

    held = bytearray()
    last_page = None
    for page, piece in pieces:
        if len(held) >= CHUNK_BYTES and page != last_page:
            yield _finished(metrics, merged())
            held = bytearray()
        elif len(held) >= 8 * CHUNK_BYTES:
            held = bytearray(merged().tobytes())
        held += piece
        last_page = page
    yield _finished(metrics, merged())


def _starts(*keys: Ints | Floats) -> Ints:
    changed = np.any([np.diff(key) != 0 for key in keys], axis=0)
    return np.flatnonzero(np.r_[True, changed])


def _merge(metrics: Sequence[Metric], devices: Ints, rows: Floats) -> tuple[Ints, Floats]:
    """One row for each device and second, in that order."""
    order = np.lexsort((rows[:, _FIRST], devices))
    devices, rows = devices[order], rows[order]
    seconds = np.floor(rows[:, _FIRST])
    starts = _starts(devices, seconds)
    if len(starts) == len(rows):
        return devices, rows
    merged = np.add.reduceat(rows, starts)
    merged[:, _FIRST] = rows[starts, _FIRST]
    merged[:, _LAST] = np.maximum.reduceat(rows[:, _LAST], starts)
    for at, metric in zip(range(_TIMES, rows.shape[1], 2), metrics, strict=True):
        if metric.kind is Kind.MASK:
            merged[:, at] = np.bitwise_or.reduceat(rows[:, at].astype(np.int64), starts)
        elif metric.kind is Kind.COUNTER:
            earliest = np.lexsort((rows[:, at + 1], seconds, devices))[starts]
            merged[:, at : at + 2] = rows[earliest, at : at + 2]
    return devices[starts], merged


def _finished(metrics: Sequence[Metric], rows: Floats) -> Seconds:
    totals, weights = rows[:, _TIMES::2], rows[:, _TIMES + 1 :: 2]
    gauges = np.array([metric.kind is Kind.GAUGE for metric in metrics])
    values = np.where(gauges, totals / np.maximum(weights, 1), totals)
    values[(weights == 0) | np.isinf(weights)] = np.nan
    # The first rounding keeps float error from tipping a mean that ends in exactly a half.
    return Seconds(rows[:, _FIRST], rows[:, _LAST], np.rint(np.round(values, 6)))
