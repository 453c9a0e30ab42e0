"""Places the rows under one header in time."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST
from fastcol_server.core.importer.files.clock import TIMES_ADVICE, Clock, NoTimes, choose_clock
from fastcol_server.core.importer.files.layout import SAMPLE_ROWS, Columns, Layout
from fastcol_server.core.importer.files.numbers import Floats, Ints
from fastcol_server.core.importer.files.wall_clock import WallClock
from fastcol_server.core.importer.reader import Input
from fastcol_server.core.util.text import quote

_WIDEST_OFFSETS_S = 26 * 3600


class Timeline:
    def __init__(
        self,
        layout: Layout,
        sample: Columns,
        series: Ints,
        every_cell: Callable[[], Iterable[str]],
        to_record_times: str,
        wall: WallClock,
        source: Input,
    ) -> None:
        self._layout = layout
        self._wall = wall
        self._options, self._summary = source.options, source.summary
        self._sweep: set[int] = set()
        self._sweeps = 0
        self._clock: Clock | None = None
        try:
            if "time" not in layout.roles:
                raise NoTimes(
                    "the rows have no timestamp. Give --start TIME and --interval DURATION, or to"
                    f" record times, {to_record_times}"
                )
            cells = layout.times(sample)
            new_clock = partial(choose_clock, cells[:SAMPLE_ROWS], every_cell, source)
            self._refuse_lost_seconds(new_clock(), list(cells), series)
            self._clock = new_clock()  # a clock remembers the rows that it has read
        except NoTimes:
            if self._options.start is None or self._options.interval_s is None:
                raise
            self._summary.note("the times are counted from --start, by --interval")

    @property
    def is_counted(self) -> bool:
        return self._clock is None

    def _refuse_lost_seconds(self, clock: Clock, cells: list[str], series: Ints) -> None:
        times = clock.read(cells)[0]
        known = ~np.isnan(times)
        distinct = np.unique(times[known])
        on_minutes = len(distinct) > 1 and not (distinct % 60).any()
        if clock.step_s <= 1 and not on_minutes:
            return
        by_series = np.argsort(series[known], kind="stable")
        own_times, own_series = times[known][by_series], series[known][by_series]
        gpus = 1 if self._layout.names_gpus else self._options.gpus or 1
        repeats = (own_times[gpus:] == own_times[:-gpus]) & (
            own_series[gpus:] == own_series[:-gpus]
        )
        # An hourly log repeats one time when daylight saving ends.
        if clock.step_s > 60 or repeats.sum() > max(len(repeats) / 10, len(set(own_series)) * gpus):
            others = (
                "" if self._layout.names_gpus else " (or --gpus N, if a minute's rows are GPUs)"
            )
            raise NoTimes(
                f"the times, such as {quote(cells[int(np.argmax(known))].strip())}, have lost their"
                f" seconds, as when a spreadsheet saves them. {TIMES_ADVICE}{others}"
            )
        if clock.step_s > 1:
            self._summary.note(f"the times are only exact to {clock.step_s:g} s")

    def counted(self, sweeps: Ints) -> Floats:
        assert self._options.start is not None and self._options.interval_s is not None
        return (self._options.start + sweeps.astype(np.float64) * self._options.interval_s).round(3)

    def place(self, columns: Columns, series: Ints, lines: Ints) -> Floats:
        """UTC times; NaN for the rows that have none, which are counted here."""
        if self._clock is None:
            return self.counted(self._count_sweeps(series))
        cells = self._layout.times(columns)
        times, local = self._clock.read(cells)
        local &= not self._layout.in_utc
        skip, now = self._summary.skipped.add, self._options.now
        skip("with an unreadable time", lines[np.isnan(times)])
        skip("dated before 2000", lines[times < EARLIEST])
        far = times > now + _WIDEST_OFFSETS_S + limits.FUTURE_S
        skip("dated in the future", lines[far])
        times[far | (times < EARLIEST)] = np.nan
        local &= ~np.isnan(times)
        if local.any():
            self._summary.zone = str(self._options.zone)
            times[local] = self._wall.to_utc(times[local], series[local])
        never, future = local & np.isnan(times), times > now + limits.FUTURE_S
        for wrong, what in ((never, "does not exist"), (future & local, "lies in the future")):
            # One such row is a garbled line. More mean a wrong zone, which would shift every row.
            if len({cells[row] for row in np.flatnonzero(wrong).tolist()}) > 1:
                row = int(np.argmax(wrong))
                raise BadInput(
                    f"line {lines[row]}: {quote(cells[row].strip())} {what} in the zone"
                    f" {self._options.zone}. Give the zone that the log was written in with --tz"
                )
        skip(f"at a time that {self._options.zone} skips", lines[never])
        skip("dated in the future", lines[future])
        times[future] = np.nan
        return times

    def _count_sweeps(self, series: Ints) -> Ints:
        """A sweep ends where a GPU comes again."""
        sweeps = []
        for key in series.tolist():
            if key in self._sweep:
                self._sweep.clear()
                self._sweeps += 1
            if key >= 0:
                self._sweep.add(key)
            sweeps.append(self._sweeps)
        return np.array(sweeps, np.int64)
