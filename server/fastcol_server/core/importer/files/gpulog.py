"""Reads a whole GPU log, then turns it into batches."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import MISSING, Kind
from fastcol.wire._packed import pack
from fastcol.wire.records import Batch, Record, Samples, Source
from fastcol_server.core.importer.files.cadence import Cadence, Run
from fastcol_server.core.importer.files.devices import Device
from fastcol_server.core.importer.files.formats import Format
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.reading import Guesses, Pass
from fastcol_server.core.importer.files.staging import Seconds, Series
from fastcol_server.core.importer.files.summary import Summary
from fastcol_server.core.importer.files.tables import open_table
from fastcol_server.core.importer.files.text import Progress, TextFile
from fastcol_server.core.ingest.counters import Dips

BATCH_VALUES = 200_000
BATCH_RECORDS = limits.RECORDS_IN_BATCH // 8


class GpuLog:
    """A log that has been read to its end. Its summary is whole once `batches` is used up."""

    def __init__(self, done: Pass, name: str) -> None:
        self._pass = done
        self.summary = done.summary
        host = _stem(name)
        if not done.devices.have_uuids:
            # Every node's log may be called gpu.csv, and an index alone would make them one GPU.
            host += f"-{(done.fingerprint or 0) & 0xFFFFFF:06x}"
        self._devices = done.devices.resolve(host, done.options, self.summary)

    def batches(self, progress: Progress | None = None) -> Iterator[Batch]:
        host, records, size = "", list[Record](), 0
        for device, record, values in self._records(progress):
            full = size + values > BATCH_VALUES or len(records) == BATCH_RECORDS
            if records and (full or device.host != host):
                yield Batch(host, Source.FILE, records)
                records, size = [], 0
            host, size = device.host, size + values
            records.append(record)
        if records:
            yield Batch(host, Source.FILE, records)

    def _records(self, progress: Progress | None) -> Iterator[tuple[Device, Record, int]]:
        done = self._pass
        cadence = Cadence(done.options.interval_s, done.whole_seconds, done.damaged)
        # Host by host, so that batches are few.
        for code, device in sorted(self._devices.items(), key=lambda pair: pair[1].host):
            for labels in device.labels:
                yield device, labels, 0
            for series, chunks in done.staging.read(code, progress):
                for run in cadence.runs(self._watched(series, chunks)):
                    if record := self._samples(device, series, run):
                        yield device, record, run.values.size

    def _watched(self, series: Series, chunks: Iterator[Seconds]) -> Iterator[Seconds]:
        counters = [at for at, metric in enumerate(series.metrics) if metric.kind is Kind.COUNTER]
        for chunk in chunks:
            for at in counters:
                if (np.diff(chunk.values[:, at]) < 0).any():
                    name = series.metrics[at].name
                    self.summary.note(f"{name} drops in places; those intervals have no increase")
                    _drop_rebounds(chunk, at)
            yield chunk

    def _samples(self, device: Device, series: Series, run: Run) -> Samples | None:
        missing = np.isnan(run.values)
        kept = np.flatnonzero(~missing.all(axis=0))
        if not len(kept):
            return None
        columns = np.nan_to_num(run.values).astype(np.int64)
        columns[missing] = MISSING
        summary = self.summary
        summary.start = min(summary.start or run.start, run.start)
        summary.end = max(summary.end, run.start + int(run.seconds.sum()))
        summary.intervals_s.add(run.interval)
        rows = len(run.seconds)
        return Samples(
            device.kind,
            device.entity,
            run.start,
            run.interval,
            rows if (run.seconds == run.interval).all() else run.seconds.tolist(),
            [series.metrics[at].id for at in kept],
            pack(np.ascontiguousarray(columns.T[kept]).ravel().data, rows),
        )


@contextmanager
def read_log(file: TextFile, kind: Format, options: Options) -> Iterator[GpuLog]:
    """Raises BadInput before there is any batch, so a file that cannot be read stores nothing."""
    table = open_table(file, kind, options.columns)
    done = Pass(table, Guesses(), options, Summary(kind.value))
    try:
        guesses = done.run()
        if guesses != done.guesses:
            done.staging.close()
            done = Pass(table, guesses, options, Summary(kind.value))
            done.run()
        _refuse_if_empty(done)
        done.values.finish()
        for note in table.notes:
            done.summary.note(note)
        if done.wall.met_repeated_hour:
            done.summary.note("the hour that daylight saving repeats was resolved by row order")
        if file.ends_early:
            done.summary.note("the compressed data ends early; the rows before that are kept")
        yield GpuLog(done, file.name)
    finally:
        done.staging.close()


def _refuse_if_empty(done: Pass) -> None:
    summary = done.summary
    if summary.rows and summary.metrics:
        return
    causes = [*summary.skipped.describe(), *filter(None, [done.blocks.first_misfit])]
    if summary.rows:
        rejected = "; ".join(summary.rejected.describe())
        hint = f"{rejected}. If the unit is another, give --unit" if rejected else "all are missing"
        raise BadInput(f"no value can be kept: {hint}")
    if summary.rows_ignored:
        raise BadInput(f"no row holds a GPU metric; the first are {', '.join(summary.ignored[:3])}")
    if causes:
        raise BadInput(f"no row can be read: {'; '.join(causes)}")
    raise BadInput("the file has a header but no rows")


def _stem(name: str) -> str:
    stem = re.sub(r"(?i)(\.(gz|bz2|xz|csv|tsv|txt|log|out|\d+))+$", "", PurePath(name).name)
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", stem).strip("-.")[:64] or "log"


def _drop_rebounds(chunk: Seconds, counter: int) -> None:
    dips, values = Dips(), chunk.values[:, counter]
    for row in np.flatnonzero(~np.isnan(values)).tolist():
        if dips.is_rebound(chunk.first[row], values[row]):
            values[row] = np.nan
