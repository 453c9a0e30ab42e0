"""Reads a block's columns of readings, and checks the units that had to be guessed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fastcol.errors import BadInput
from fastcol.metrics import Metric
from fastcol_server.core.importer.files.cells import DIGITS_LOST, GARBLED, OUT_OF_RANGE
from fastcol_server.core.importer.files.columns import meaning_of
from fastcol_server.core.importer.files.layout import MetricColumn
from fastcol_server.core.importer.files.numbers import Floats, Ints
from fastcol_server.core.importer.reader import Input
from fastcol_server.core.util.text import quote

_REJECTED = {
    OUT_OF_RANGE: "out of range",
    DIGITS_LOST: "with digits lost to a spreadsheet or a narrow column",
}


class Values:
    """Counts hints of whether activities and utilisation are ratios or percentages."""

    def __init__(self, source: Input) -> None:
        self._summary, units = source.summary, source.options.units
        self.metrics: dict[str, str] = {}  # each with the column that gave it
        self._stated = {m.metric.name for n in units if (m := meaning_of(n)) and m.metric}
        self._guessed: dict[str, None] = {}
        self._activity: Counter[str] = Counter()
        self._utilisation: Counter[str] = Counter()
        self._block_activities: list[Floats] = []
        self._block_busy: Floats | None = None

    def read(self, column: MetricColumn, cells: Sequence[str]) -> Floats:
        """In stored units, with GARBLED and the like for the cells that give none."""
        reader = column.reader
        numbers, factors = reader.numbers(cells)
        if column.unit_guessed and "%" not in cells[0]:
            self._guessed[reader.metric.name] = None
            # DCGM's ratios overshoot 1 a little, and its faults overshoot 100.
            over = (numbers > 2) & (numbers <= 100)
            self._activity.update(over=int(over.sum()), all=int((numbers > 0).sum()))
            self._block_activities.append(numbers)
        elif reader.metric.name == "gpu_util" and reader.factor == 1 and "%" not in cells[0]:
            self._utilisation.update(
                over=int((numbers > 1).sum()), under=int(((numbers > 0) & (numbers < 1)).sum())
            )
        scaled = reader.scaled(numbers, factors)
        if reader.metric.name == "gpu_util" and self._block_busy is None:
            self._block_busy = scaled / reader.metric.scale
        return scaled

    def _compare_with_utilisation(self) -> None:
        """No part of a GPU is active for much longer than any kernel runs on it."""
        if (busy := self._block_busy) is not None:
            for numbers in self._block_activities:
                both = (numbers > 0) & (numbers <= 100) & (busy > 0)  # MIG has no utilisation
                above = 100 * numbers[both] > 2 * busy[both] + 10
                self._activity.update(compared=len(above), above=int(above.sum()))
        self._block_activities, self._block_busy = [], None

    def combine(
        self, metric_columns: Sequence[MetricColumn], read: Sequence[Floats], lines: Ints
    ) -> tuple[tuple[Metric, ...], Floats]:
        """One column for each metric. A lesser column fills in where the better has no value."""
        self._compare_with_utilisation()
        merged: dict[str, Floats] = {}
        metrics: dict[int, Metric] = {}
        for column, values in zip(metric_columns, read, strict=True):
            metric = metrics[column.reader.metric.id] = column.reader.metric
            held = merged.get(metric.name, np.full(len(lines), np.nan))
            if column.bit:
                known = (values == 0) | (values == 1)
                merged[metric.name] = np.where(
                    known, np.nan_to_num(held) + values * column.bit, held
                )
                self._summary.note("throttle holds only the reasons that have a column")
            else:
                known = np.isnan(held) & (values > GARBLED)
                merged[metric.name] = np.where(np.isnan(held), values, held)
            if known.any():
                self.metrics.setdefault(metric.name, column.reader.name)
        for name, values in merged.items():
            for marker, cause in _REJECTED.items():
                self._summary.rejected.add(f"of {name} {cause}", lines[values == marker])
            values[values <= GARBLED] = np.nan
        ordered = tuple(metrics[metric_id] for metric_id in sorted(metrics))
        return ordered, np.column_stack([merged[metric.name] for metric in ordered])

    @property
    def look_like_percentages(self) -> bool:
        """Of the activity columns with no unit, over all rows read."""
        found = self._activity
        return found["over"] * 20 > found["all"] or found["above"] * 2 > found["compared"]

    def finish(self) -> None:
        if self._guessed:
            how = "percentages" if self.look_like_percentages else "ratios (1 is 100%)"
            self._summary.note(
                f"{', '.join(self._guessed)}: read as {how}, by their values; --unit overrides that"
            )
        like_ratios = self._utilisation["under"] >= 3 and not self._utilisation["over"]
        if like_ratios and "gpu_util" not in self._stated:
            raise BadInput(
                f"the column {quote(self.metrics.get('gpu_util', 'gpu_util'))} has"
                " fractions and stays within 0 to 1. Give --unit gpu_util=ratio if 1 is 100%,"
                " else --unit gpu_util=%"
            )
