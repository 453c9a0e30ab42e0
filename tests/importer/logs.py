"""Reads a log as the command does, and lays its batches out by second."""

from argparse import Namespace
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fastcol import limits
from fastcol.metrics import BY_ID, MISSING
from fastcol.wire._packed import unpack
from fastcol.wire.records import Labels
from fastcol_server.app.features import FEATURES
from fastcol_server.core.importer.files import gpulog
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.formats import all_readers, read_input
from fastcol_server.core.importer.reader import Input

NOW = 1_800_000_000
T0 = 1_741_948_200  # 2025-03-14 10:30:00 UTC


def smi_time(seconds, zone=UTC):
    return datetime.fromtimestamp(round(seconds, 3), zone).strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]


@dataclass
class Imported:
    summary: object
    batches: list
    rows: dict = field(default_factory=dict)  # (host, entity, metric): {start: (value, seconds)}
    labels: dict = field(default_factory=dict)

    def series(self, metric, entity=0):
        (rows,) = (rows for key, rows in self.rows.items() if key[1:] == (entity, metric))
        return rows

    def values(self, metric, entity=0):
        return [value for value, _ in self.series(metric, entity).values()]

    def covered(self, metric, entity=0):
        return sum(seconds for _, seconds in self.series(metric, entity).values())

    @property
    def skipped(self):
        return {cause: seen.first_lines for cause, seen in self.summary.skipped.items()}

    @property
    def notes(self):
        return "\n".join(self.summary.notes)


def import_path(path, options, readers=None):
    """The summary and the batches."""
    batches = []
    with Input(str(path), options, batches.append, Namespace()) as source:
        read_input(source, readers or all_readers(FEATURES))
    return source.summary, batches


def formats_of(path, options):
    """The readers that take the file, but for that of GPU logs, which takes any."""
    with Input(str(path), options, None, Namespace()) as source:
        return [one for one in all_readers(FEATURES)[:-1] if one.recognises(source)]


def read_path(path, **options):
    options = Options(**{"zone": UTC, "now": NOW, "host": "node", **options})
    result = Imported(*import_path(path, options, [gpulog.READER]))
    for batch in result.batches:
        for record in batch.records:
            if isinstance(record, Labels):
                result.labels[record.entity] = dict(record.labels)
            else:
                _lay_out(result, batch.host, record)
    return result


def _lay_out(result, host, record):
    spans = [record.interval] * record.rows if isinstance(record.rows, int) else record.rows
    assert 1 <= record.interval <= limits.INTERVAL_S
    assert all(1 <= span <= 2 * record.interval for span in spans)
    values = iter(unpack(record.values, len(record.metrics), len(spans)))
    for metric in map(BY_ID.get, record.metrics):
        rows = result.rows.setdefault((host, record.entity, metric.name), {})
        time = record.start
        for span, value in zip(spans, values, strict=False):
            if value != MISSING:
                assert time not in rows, "a second was sent twice"
                assert metric.low <= value <= metric.high
                rows[time] = value / metric.scale, span
            time += span
