"""One pass over a GPU log: rows in, staged readings out, and everything else counted."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import Metric
from fastcol_server.core.importer.files.blocks import Block, Blocks, trimmed
from fastcol_server.core.importer.files.cells import GARBLED, looks_cut
from fastcol_server.core.importer.files.delimited import Header
from fastcol_server.core.importer.files.devices import UNNAMED, Devices
from fastcol_server.core.importer.files.layout import Columns, Layout, MetricColumn
from fastcol_server.core.importer.files.numbers import Floats, Ints
from fastcol_server.core.importer.files.staging import Staging
from fastcol_server.core.importer.files.sweeps import UNKNOWN, Sweep, find_sweep, number_gpus
from fastcol_server.core.importer.files.tables import Table
from fastcol_server.core.importer.files.timeline import Timeline
from fastcol_server.core.importer.files.values import Values
from fastcol_server.core.importer.files.wall_clock import WallClock
from fastcol_server.core.importer.reader import Input
from fastcol_server.core.importer.summary import ImportSummary

MOST_HEADERS = 256
MOST_DAMAGED_SECONDS = 100_000
IN_BROKEN_SWEEP = "in a sweep that lacks a GPU"

Metrics = tuple[Metric, ...]


class Guesses(NamedTuple):
    """What only a whole pass can confirm. A wrong guess costs a second pass."""

    percentages: bool = False
    starts_in_second_pass: bool = False


class Readings(NamedTuple):
    lines: Ints
    places: Ints
    times: Floats
    devices: Ints
    described: Ints
    values: Floats

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Readings":
        return Readings._make(part[rows] for part in self)


class Pass:
    def __init__(self, table: Table, guesses: Guesses, source: Input) -> None:
        self.table = table
        self.guesses = guesses
        self.source = source
        self.options = options = source.options
        self.summary = source.summary = ImportSummary(table.format)  # each pass counts afresh
        self.blocks = Blocks(table, self.summary.skipped, options.gpus)
        self.staging = source.enter_context(closing(Staging()))
        self.devices = Devices()
        self.values = Values(source)
        self.wall = WallClock(options.zone, guesses.starts_in_second_pass)
        self.whole_seconds = True
        self.damaged: set[int] = set()
        self.fingerprint: int | None = None  # of the first reading

    def run(self) -> Guesses:
        """Returns what the guesses should have been."""
        sections: dict[tuple[str, ...], Section] = {}
        for block in self.blocks:
            if block.rows and block.names not in sections:
                if len(sections) == MOST_HEADERS:
                    raise BadInput(f"line {block.lines[0]}: the header changes too often")
                try:
                    sections[block.names] = Section(self, block)
                except BadInput as error:
                    if not sections:
                        raise
                    raise BadInput(f"from line {block.lines[0]} on, {error}") from None
            if block.names in sections:
                sections[block.names].read(block)
        broken = self.summary.skipped.get(IN_BROKEN_SWEEP)
        if broken and broken.count > 64 + self.summary.rows / 5:
            raise BadInput(
                f"the rows name no GPU, and their number in a sweep changes ({broken})."
                " Split the file there, and record with index or uuid in --query-gpu"
            )
        return Guesses(self.values.look_like_percentages, self.wall.began_in_second_pass)

    def stage(self, metrics: Metrics, readings: Readings) -> None:
        if readings.times.max() > self.options.now + limits.FUTURE_S:
            # Rows with times of their own have been checked by now.
            raise BadInput("counted from --start by --interval, the rows run into the future")
        self.summary.rows += len(readings.times)
        self.whole_seconds &= not (readings.times % 1).any()
        if self.fingerprint is None:
            first = np.nan_to_num(np.r_[readings.times[0] // 1, np.rint(readings.values[0])])
            self.fingerprint = zlib.crc32(first.astype("<i8").tobytes())
        self.devices.observe(readings.devices, readings.described, readings.times)
        self.staging.add(metrics, readings.devices, readings.times, readings.values)


class Section:
    """The rows under one header."""

    def __init__(self, log: Pass, first: Block) -> None:
        self._log = log
        self._names = first.names
        self._skip = log.summary.skipped.add
        columns = list(zip(*first.rows, strict=True))
        self._layout = layout = Layout(
            first.names, columns, log.table.separator, log.guesses.percentages, log.source
        )
        devices = log.devices.name_rows(layout.roles, columns, layout.names_gpus)[0]
        self._timeline = Timeline(
            layout,
            columns,
            self._series(columns, devices),
            self._every_time,
            log.table.to_record_times,
            log.wall,
            log.source,
        )
        self._unnamed: dict[tuple[int, int], UnnamedGpus] = {}

    def _every_time(self) -> Iterator[str]:
        names: tuple[str, ...] = ()
        for item in self._log.table:
            if isinstance(item, Header):
                names = trimmed(item.names)
            elif names == self._names and len(item[1]) >= len(names):
                yield self._layout.times([[cell] for cell in item[1]])[0]

    def _series(self, columns: Columns, devices: Ints) -> Ints:
        """A number for each run of rows that should rise in time."""
        if not self._layout.is_long:
            return devices
        names = columns[self._layout.roles["metric"]]
        numbers = {name: zlib.crc32(name.encode()) for name in set(names)}
        series: Ints = devices << 32 | np.array([numbers[name] for name in names], np.int64)
        return series

    def read(self, block: Block) -> None:
        self._drop_cut_row(block)
        if block.rows:
            self._read_rows(block)
        if block.final:
            for gpus in self._unnamed.values():
                gpus.finish()
            self._unnamed.clear()

    def _drop_cut_row(self, block: Block) -> None:
        if not block.rows or block.lines[-1] != self._log.table.file.unended_line:
            return
        last = len(self._names) - 1
        used = {
            *self._layout.roles.values(),
            *(column.at for column in self._layout.metric_columns),
        }
        if last in used and looks_cut(block.rows[-1][last], [row[last] for row in block.rows[:-1]]):
            self._skip("cut short", [block.lines.pop()])
            block.places.pop()
            block.rows.pop()

    def _read_rows(self, block: Block) -> None:
        log, layout = self._log, self._layout
        columns = list(zip(*block.rows, strict=True))
        lines, places = np.array(block.lines), np.array(block.places)
        devices, described = log.devices.name_rows(layout.roles, columns, layout.names_gpus)
        times = self._timeline.place(columns, self._series(columns, devices), lines)
        good = ~np.isnan(times)
        self._skip("whose GPU is not named, or garbled", lines[good & (devices == UNNAMED)])
        good &= devices != UNNAMED
        for metric_columns, rows in self._groups(columns, good):
            read = [
                log.values.read(column, _pick(columns[column.at], rows))
                for column in metric_columns
            ]
            sound = ~np.any([values == GARBLED for values in read], axis=0)
            self._skip("with an unreadable value", lines[rows[~sound]])
            good[rows] = sound
            rows = rows[sound]
            if len(rows):
                metrics, values = log.values.combine(
                    metric_columns, [v[sound] for v in read], lines[rows]
                )
                parts = (part[rows] for part in (lines, places, times, devices, described))
                self._stage(metrics, Readings._make((*parts, values)))
        if len(log.damaged) < MOST_DAMAGED_SECONDS:
            before_damage = times[good][:-1][np.diff(places[good]) > 1]
            log.damaged.update(before_damage.astype(np.int64).tolist())

    def _groups(
        self, columns: Columns, good: NDArray[np.bool_]
    ) -> Iterator[tuple[Sequence[MetricColumn], Ints]]:
        """The rows that hold the same metrics."""
        if not self._layout.is_long:
            if good.any():
                yield self._layout.metric_columns, np.flatnonzero(good)
            return
        rows_of: dict[str, list[int]] = {}
        names = columns[self._layout.roles["metric"]]
        for row in np.flatnonzero(good).tolist():
            rows_of.setdefault(names[row], []).append(row)
        for name, rows in rows_of.items():
            if column := self._layout.column_named(name):
                yield [column], np.array(rows)
            else:
                self._log.summary.rows_ignored += len(rows)

    def _stage(self, metrics: Metrics, readings: Readings) -> None:
        if self._layout.names_gpus:
            self._log.stage(metrics, readings)
            return
        alone = not self._layout.is_long and "host" not in self._layout.roles
        for host in np.unique(readings.devices).tolist():
            key = host, metrics[0].id
            if key not in self._unnamed:
                self._unnamed[key] = UnnamedGpus(self._log, self._timeline, metrics, alone)
            self._unnamed[key].add(readings.take(readings.devices == host))


def _pick(cells: Sequence[str], rows: Ints) -> Sequence[str]:
    return cells if len(rows) == len(cells) else [cells[row] for row in rows.tolist()]


class UnnamedGpus:
    """One host's rows, which only their order gives to a GPU."""

    _SAMPLE_ROWS = 2000

    def __init__(self, log: Pass, timeline: Timeline, metrics: Metrics, alone: bool) -> None:
        """`alone`: the log has no other rows, so an unreadable one was one of these."""
        self._log = log
        self._timeline = timeline
        self._metrics = metrics
        self._alone = alone
        self._rows = 0
        self._sweep: Sweep | None = None
        self._held: Readings | None = None

    def add(self, readings: Readings) -> None:
        if not self._alone:
            readings = readings._replace(places=self._rows + np.arange(len(readings.lines)))
        self._rows += len(readings.lines)
        if self._held:
            readings = Readings._make(map(np.concatenate, zip(self._held, readings, strict=True)))
        self._held = readings
        if self._rows >= self._SAMPLE_ROWS:
            self._stage(readings, final=False)

    def finish(self) -> None:
        if self._held and len(self._held.lines):
            self._stage(self._held, final=True)

    def _stage(self, readings: Readings, final: bool) -> None:
        self._sweep = sweep = self._sweep or self._find(readings.take(slice(self._SAMPLE_ROWS)))
        indices = number_gpus(sweep, readings.times, readings.places, final)
        self._held = readings.take(slice(len(indices), None))
        readings = readings.take(slice(len(indices)))
        known = indices != UNKNOWN
        self._log.summary.skipped.add(IN_BROKEN_SWEEP, readings.lines[~known])
        if not known.any():
            return
        devices = self._log.devices.at_indices(int(readings.devices[0]), indices[known])
        readings = readings.take(known)._replace(devices=devices)
        if self._timeline.is_counted:
            readings = readings._replace(
                times=self._timeline.counted(readings.places // sweep.gpus)
            )
        self._log.stage(self._metrics, readings)

    def _find(self, sample: Readings) -> Sweep:
        given = self._log.options.gpus
        sweep = find_sweep(
            None if self._timeline.is_counted else sample.times, sample.values, given
        )
        if not given:
            count = "one GPU was" if sweep.gpus == 1 else f"{sweep.gpus} interleaved GPUs were"
            self._log.summary.note(
                f"the rows name no GPU: {count} inferred from their order; --gpus N overrides that"
            )
        return sweep
