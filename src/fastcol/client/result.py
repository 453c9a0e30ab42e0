"""A query's answer as arrays and tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastcol import extras
from fastcol.errors import BadInput

if TYPE_CHECKING:
    import pandas
    import pyarrow

Figure = Literal["mean", "min", "max", "seconds", "coverage", "increase", "last"]
_FIGURES: tuple[Figure, ...] = ("mean", "min", "max", "seconds", "coverage")
_OF_COUNTERS: tuple[Figure, ...] = ("increase", "last")


class QueryResult:
    """Figures by metric, group and time. Missing is NaN, or null in Arrow."""

    def __init__(self, answer: Mapping[str, Any], metrics: list[str], by: list[str]) -> None:
        self._series: list[Mapping[str, Any]] = answer["series"]
        self._by = by
        self.metrics = metrics
        self.times: NDArray[np.datetime64] = np.array(answer["times"], "datetime64[s]")
        self.groups: list[dict[str, str | None]] = [
            series["labels"] for series in self._series[:: len(metrics)]
        ]
        self.units: dict[str, str] = {one["metric"]: one["unit"] for one in self._series}
        self.step: int | None = answer["step"]
        self.approximate: bool = any(series["approximate"] for series in self._series)
        self.missing: list[dict[str, Any]] = answer.get("missing", [])
        self.simulated: bool = answer["simulated"]

    def __repr__(self) -> str:
        size = f"{len(self.groups)} groups by {len(self.times)} times"
        return f"<QueryResult of {', '.join(self.metrics)}: {size}{', simulated' * self.simulated}>"

    def to_numpy(self, metric: str | None = None, figure: Figure = "mean") -> NDArray[np.float64]:
        """A row for each of `groups`, a column for each of `times`."""
        if metric is None and len(self.metrics) == 1:
            metric = self.metrics[0]
        if metric not in self.metrics:
            raise BadInput(f"name one of the query's metrics: {', '.join(self.metrics)}")
        series = self._series[self.metrics.index(metric) :: len(self.metrics)]
        if series and figure not in {*_FIGURES, *_OF_COUNTERS} & series[0].keys():
            raise BadInput(f"'{metric}' has no figure '{figure}'")
        return np.array([one[figure] for one in series], float).reshape(-1, len(self.times))

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each time, group and metric with data."""
        library = extras.require("pandas", "pandas", "a data frame")
        frame: pandas.DataFrame = library.DataFrame(self._columns())
        frame["time"] = frame["time"].dt.tz_localize("UTC")
        frame.attrs.update(units=self.units, simulated=self.simulated)
        return frame

    def to_arrow(self) -> "pyarrow.Table":
        """The rows of `to_pandas`."""
        arrow = extras.require("pyarrow", "arrow", "an Arrow table")
        types = {"M": arrow.timestamp("s", "UTC"), "O": arrow.string()}
        columns = {
            name: arrow.array(values, types.get(values.dtype.kind), mask=values != values)
            for name, values in self._columns().items()
        }
        return arrow.table(
            columns, metadata={"fastcol.simulated": "true"} if self.simulated else None
        )

    def _columns(self) -> dict[str, NDArray[Any]]:
        def figure(name: str) -> NDArray[np.float64]:
            lacking = [None] * len(self.times)
            rows = [series.get(name, lacking) for series in self._series]
            return np.array(rows, float).reshape(-1, len(self.times))

        bucket, row = np.nonzero(figure("seconds").T)
        has_counter = any("increase" in series for series in self._series)
        own: dict[str, NDArray[Any]] = {
            "metric": np.array([series["metric"] for series in self._series], object)[row],
            **{name: figure(name)[row, bucket] for name in _FIGURES + _OF_COUNTERS * has_counter},
        }
        if twice := {"time", *own}.intersection(self._by):
            raise BadInput(f"the label '{min(twice)}' has the name of another column")
        labels = {
            name: np.array([series["labels"][name] for series in self._series], object)[row]
            for name in self._by
        }
        return {"time": self.times[bucket], **labels, **own}
