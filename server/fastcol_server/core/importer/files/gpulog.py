"""Reads a whole GPU log, then turns it into batches."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePath

import numpy as np

from fastcol import limits
from fastcol.batching import batched
from fastcol.errors import BadInput
from fastcol.metrics import MISSING, Kind, Metric
from fastcol.wire._packed import pack
from fastcol.wire.records import Batch, Record, Samples, Source
from fastcol_server.core.importer.files.cadence import Cadence, Run
from fastcol_server.core.importer.files.columns import meaning_of
from fastcol_server.core.importer.files.devices import Device
from fastcol_server.core.importer.files.reading import Guesses, Pass
from fastcol_server.core.importer.files.staging import Seconds
from fastcol_server.core.importer.files.tables import open_table
from fastcol_server.core.importer.reader import Evidence, Input, Reader
from fastcol_server.core.importer.summary import listed, plural
from fastcol_server.core.ingest.counters import Dips

BATCH_VALUES = 200_000
BATCH_RECORDS = limits.RECORDS_IN_BATCH // 8


def _read(source: Input) -> None:
    """Raises BadInput before there is any batch, so a file that cannot be read stores nothing."""
    table = open_table(source.file, source.options.columns)
    done = Pass(table, Guesses(), source)
    if (guesses := done.run()) != done.guesses:
        done.staging.close()
        done = Pass(table, guesses, source)
        done.run()
    _refuse_if_empty(done)
    done.values.finish()
    done.summary.notes += table.notes
    if done.wall.met_repeated_hour:
        done.summary.note("the hour that daylight saving repeats was resolved by row order")
    host = _stem(source.file.name)
    if not done.devices.have_uuids:
        # Every node's log may be called gpu.csv, and an index alone would make them one GPU.
        host += f"-{(done.fingerprint or 0) & 0xFFFFFF:06x}"
    devices = sorted(done.devices.resolve(host, source), key=lambda device: device.host)
    intervals: set[int] = set()
    for host, own in groupby(devices, lambda device: device.host):
        records = (record for one in own for record in _records(done, one, intervals))
        for some in batched(records, _value_count, BATCH_VALUES, BATCH_RECORDS):
            source.send(Batch(host, Source.FILE, some))
    _describe(done, devices, sorted(intervals))


def _value_count(record: Record) -> int:
    if not isinstance(record, Samples):
        return 0
    rows = record.rows if isinstance(record.rows, int) else len(record.rows)
    return rows * len(record.metrics)


def _records(done: Pass, device: Device, intervals: set[int]) -> Iterator[Record]:
    """Adds the intervals that it meets to `intervals`."""
    cadence = Cadence(done.options.interval_s, done.whole_seconds, done.damaged)
    yield from device.labels
    for metrics, chunks in done.staging.read(device.code, done.source.progress):
        for run in cadence.runs(_without_rebounds(one, metrics, done) for one in chunks):
            if record := _samples(device, metrics, run):
                done.summary.cover(run.start, run.start + int(run.seconds.sum()))
                intervals.add(run.interval)
                yield record


def _without_rebounds(chunk: Seconds, metrics: Sequence[Metric], done: Pass) -> Seconds:
    """A counter that dips and comes back has not counted all the way up again."""
    for metric, values in zip(metrics, chunk.values.T, strict=True):
        if metric.kind is Kind.COUNTER and (np.diff(values) < 0).any():
            done.summary.note(f"{metric.name} drops in places; those intervals have no increase")
            dips = Dips()
            for row in np.flatnonzero(~np.isnan(values)).tolist():
                if dips.is_rebound(chunk.first[row], values[row]):
                    values[row] = np.nan
    return chunk


def _samples(device: Device, metrics: Sequence[Metric], run: Run) -> Samples | None:
    missing = np.isnan(run.values)
    kept = np.flatnonzero(~missing.all(axis=0))
    if not len(kept):
        return None
    columns = np.nan_to_num(run.values).astype(np.int64)
    columns[missing] = MISSING
    rows = len(run.seconds)
    return Samples(
        device.kind,
        device.entity,
        run.start,
        run.interval,
        rows if (run.seconds == run.interval).all() else run.seconds.tolist(),
        [metrics[at].id for at in kept.tolist()],
        pack(np.ascontiguousarray(columns.T[kept]).ravel().data, rows),
    )


def _describe(done: Pass, devices: Sequence[Device], intervals: Sequence[int]) -> None:
    hosts, metrics = sorted({device.host for device in devices}), done.values.metrics
    # An index names a GPU only together with its host.
    distinct = {(one.kind, one.entity, isinstance(one.entity, int) and one.host) for one in devices}
    kinds = Counter(kind for kind, _, _ in distinct)
    done.summary.details = {
        "rows_ignored": done.summary.rows_ignored,
        "gpus": kinds["gpu"],
        "mig_instances": kinds["mig"],
        "hosts": hosts,
        "intervals_s": intervals,
        "metrics": metrics,
    }
    found = plural(kinds["gpu"], "GPU")
    found += f" and {plural(kinds['mig'], 'MIG instance')}" if kinds["mig"] else ""
    found += " on host" if len(hosts) == 1 else f" on {len(hosts)} hosts:"
    named = (name if column == name else f"{name} ({column})" for name, column in metrics.items())
    done.summary.facts = {
        "found": f"{found} {listed(hosts)}",
        "interval": listed([f"{seconds} s" for seconds in intervals]),
        "metrics": ", ".join(named),
    }


def _refuse_if_empty(done: Pass) -> None:
    summary = done.summary
    if summary.rows and done.values.metrics:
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
    stem = re.sub(r"(?i)(\.(gz|bz2|xz|zst|csv|tsv|txt|log|out|\d+))+$", "", PurePath(name).name)
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", stem).strip("-.")[:64] or "log"


def _knows_columns(names: Sequence[str]) -> bool:
    return any(map(meaning_of, names)) or bool({"sm", "pwr"} & set(names))


READER = Reader("GPU log", lambda source: True, _read, Evidence.NONE, knows_columns=_knows_columns)
