"""Reads a log as the command does, and lays its batches out by second."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from fastcol import limits
from fastcol.metrics import BY_ID, MISSING
from fastcol.wire._packed import unpack
from fastcol.wire.records import Labels
from fastcol_server.core.importer.files import formats
from fastcol_server.core.importer.files.gpulog import read_log
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import open_text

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


def read_path(path, **options):
    options = Options(**{"zone": UTC, "now": NOW, "host": "node", **options})
    with open_text(str(path)) as file, read_log(file, formats.detect(file.head), options) as log:
        result = Imported(log.summary, list(log.batches()))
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
