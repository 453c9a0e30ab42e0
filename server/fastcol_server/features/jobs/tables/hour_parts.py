"""Each GPU's readings in the parts into which jobs, outages and labels cut an hour.

They outlive the finer tiers. They name no job, so they hold when a job's record is corrected.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables

MIGRATIONS = [
    """
    CREATE TABLE kept_hours (hour $KEY, revision $INT NOT NULL, labels $INT NOT NULL);
    CREATE TABLE hour_parts (hour $KEY, parts $BLOB NOT NULL)
    """
]
# These two are a stored format.
METRICS = ("gpu_util", "sm_active", "power", "energy")
PART = np.dtype(
    [
        *(("entity", "<i8"), ("start", "<i8"), ("end", "<i8")),
        *((name, "<f8", len(METRICS)) for name in ("seconds", "total", "prorated")),
    ]
)

Parts = NDArray[np.void]
Stamp = tuple[int, int]  # the hour's revision, and a hash of the fleet in it


def _encoded(parts: Parts) -> bytes:
    """Byte by byte down the rows, where like values meet."""
    return zlib.compress(parts.view(np.uint8).reshape(-1, PART.itemsize).T.tobytes())


def _decoded(blob: bytes) -> Parts:
    planes = np.frombuffer(zlib.decompress(blob), np.uint8).reshape(PART.itemsize, -1)
    return np.frombuffer(planes.T.tobytes(), PART)


class HourParts(Tables, name="hour_parts", steps=MIGRATIONS):
    def of(self, hours: Iterable[int]) -> Parts:
        """In order of entity and time. A damaged hour has none, and `problems` names it."""
        found = [np.empty(0, PART)]
        select = f"SELECT parts FROM hour_parts WHERE hour {self._among} ORDER BY hour"
        for blob in self._column(select, self._each(hours)):
            with suppress(zlib.error):
                found.append(_decoded(blob))
        parts = np.concatenate(found)
        return parts[np.argsort(parts["entity"], kind="stable")]

    def put(self, hour: int, parts: Parts) -> None:
        if len(parts):
            self._run(replacing("hour_parts", "hour", "parts"), hour, _encoded(parts))
        else:
            self._run("DELETE FROM hour_parts WHERE hour = ?", hour)

    def stamps(self) -> dict[int, Stamp]:
        """What each hour rested on when it was last kept."""
        return {row[0]: (row[1], row[2]) for row in self._run("SELECT * FROM kept_hours")}

    def mark_kept(self, stamps: Iterable[tuple[int, Stamp]]) -> None:
        rows = [(hour, *stamp) for hour, stamp in stamps]
        self._run_many(replacing("kept_hours", "hour", "revision, labels"), rows)

    def is_behind(self, before: int) -> bool:
        """Whether an hour that starts before then has changed since it was kept."""
        select = (
            "SELECT 1 FROM job_hours LEFT JOIN kept_hours USING (hour) WHERE hour < ? "
            "AND job_hours.revision != coalesce(kept_hours.revision, 0) LIMIT 1"
        )
        return bool(self._value(select, before))

    def expire(self, before: int) -> None:
        self._run("DELETE FROM hour_parts WHERE hour < ?", before)

    def problems(self) -> Iterator[str]:
        with self._database.snapshot():
            for hour, blob in self._database.stream("SELECT * FROM hour_parts"):
                try:
                    _decoded(blob)
                except zlib.error:
                    yield f"what jobs did in the hour from {np.datetime64(hour, 's')}Z is damaged"
