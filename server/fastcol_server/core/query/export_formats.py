"""Writes an export as CSV or Parquet, one piece of bytes after another."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson

from fastcol import extras
from fastcol.errors import BadInput
from fastcol_server.core.query.export import Export, Rows
from fastcol_server.core.util.csv_text import csv_line
from fastcol_server.core.util.times import format_time

ROW_GROUP_ROWS = 250_000


def _line(cells: Iterable[str | None]) -> bytes:
    return csv_line(cells).encode()


def _csv(export: Export) -> Iterator[bytes]:
    yield _line(export.columns) + b"\n"
    for rows in export:
        yield _csv_rows(export, rows) if rows else b""


def _csv_rows(export: Export, rows: Rows) -> bytes:
    result = rows.result
    buckets = np.unique(rows.bucket).tolist()
    times = {at: format_time(int(result.edges[at]), export.zone).encode() for at in buckets}
    groups = [_line(group) + b"," * bool(group) for group in result.groups]
    metrics = [_line([metric.name]) for metric in result.metrics]
    # orjson prints numbers twenty times as fast as Python does.
    text = orjson.dumps(rows.figures, option=orjson.OPT_SERIALIZE_NUMPY)
    text = text.replace(b".0,", b",").replace(b".0]", b"]").replace(b"null", b"")
    columns = rows.bucket, rows.group, rows.metric, rows.approximate
    return b"".join(
        b"%b,%b%b,%b,%b\n"
        % (times[bucket], groups[group], metrics[metric], figures, b"true" if rough else b"false")
        for figures, bucket, group, metric, rough in zip(
            text[2:-2].split(b"],["), *(column.tolist() for column in columns), strict=True
        )
    )


class _Buffer(io.BytesIO):
    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


def _parquet(export: Export) -> Iterator[bytes]:
    arrow = extras.require("pyarrow", "arrow", "writing Parquet")
    parquet = extras.require("pyarrow.parquet", "arrow", "writing Parquet")
    types = [
        arrow.timestamp("ms", "UTC"),  # Parquet has no seconds
        *[arrow.string()] * (len(export.by) + 1),
        *[arrow.float64()] * len(export.figures),
        arrow.bool_(),
    ]
    notes = {"fastcol.simulated": "true"} if export.simulated else None
    schema = arrow.schema(zip(export.columns, types, strict=True), notes)
    buffer, waiting = _Buffer(), []
    with parquet.ParquetWriter(buffer, schema, compression="zstd") as writer:
        for rows in export:
            if rows:
                waiting.append(arrow.table(_arrays(arrow, rows), schema=schema))
            if sum(map(len, waiting)) >= ROW_GROUP_ROWS:
                writer.write_table(arrow.concat_tables(waiting))
                waiting = []
            yield buffer.take()
        if waiting:
            writer.write_table(arrow.concat_tables(waiting))
    yield buffer.take()


def _arrays(arrow: Any, rows: Rows) -> list[Any]:
    result, text = rows.result, arrow.string()
    labels = zip(*result.groups, strict=True)
    return [
        arrow.array(result.edges[rows.bucket] * 1000, arrow.timestamp("ms", "UTC")),
        *(arrow.array(values, text).take(rows.group) for values in labels),
        arrow.array([metric.name for metric in result.metrics], text).take(rows.metric),
        *(arrow.array(column, mask=column != column) for column in rows.figures.T),
        arrow.array(rows.approximate),
    ]


class Format(NamedTuple):
    suffix: str
    media_type: str
    write: Callable[[Export], Iterator[bytes]]


FORMATS = {
    "csv": Format("csv", "text/csv; charset=utf-8", _csv),
    "parquet": Format("parquet", "application/vnd.apache.parquet", _parquet),
}


def format_named(name: str | None) -> Format:
    if name and name not in FORMATS:
        raise BadInput(f"'format' must be {' or '.join(FORMATS)}, not '{name}'")
    return FORMATS[name or "csv"]
