"""Forecasts a month's mean load from weekly means, and tests the forecast on the past."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.query.readings import Floats
from fastcol_server.features.jobs.plan.demand import mean_gpus
from fastcol_server.features.jobs.plan.workload import Workload

WEEK_S = 7 * DAY_S
MONTH = 4  # weeks, so that every month has the same weekdays
MONTHS_AHEAD = (1, 3, 6, 12)
FIT_WEEKS_MIN, FIT_WEEKS = 6, 26
BACKTESTS_MIN, BACKTESTS_MAX = 3, 52
# Student's t for an 80% interval, from one degree of freedom up.
_T80 = (3.078, 1.886, 1.638, 1.533, 1.476, 1.440, 1.415, 1.397, 1.383, 1.372)


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float]
    method: str
    backtests: int
    trend_error: float
    last_month_error: float


def weeks_needed(ahead: int) -> int:
    return max(FIT_WEEKS_MIN, ahead * MONTH) + ahead * MONTH + BACKTESTS_MIN - 1


def _trend(weeks: Floats, ahead: int) -> float:
    weeks = weeks[-max(FIT_WEEKS, 2 * ahead * MONTH) :]
    places = np.arange(len(weeks)) - (len(weeks) - 1) / 2
    middle = places[-1] + ahead * MONTH - (MONTH - 1) / 2
    return max(0.0, float(weeks.mean() + middle * (places @ weeks) / (places @ places)))


def _last_month(weeks: Floats, ahead: int) -> float:
    return float(weeks[-MONTH:].mean())


def estimate(weeks: Floats, ahead: int) -> Estimate:
    """The mean of the month that ends `ahead` months on, by the method that did better so far."""
    reach = ahead * MONTH
    origins = range(max(FIT_WEEKS_MIN, reach), len(weeks) - reach + 1)[-BACKTESTS_MAX:]
    came = np.array([weeks[origin + reach - MONTH : origin + reach].mean() for origin in origins])
    methods = {"last_month": _last_month, "trend": _trend}
    errors = {
        name: math.sqrt(np.mean((came - [method(weeks[:o], ahead) for o in origins]) ** 2))
        for name, method in methods.items()
    }
    best = min(errors, key=errors.__getitem__)
    mean = methods[best](weeks, ahead)
    # Back-tests a week apart overlap, and count only as often as they could without that.
    independent = min(math.ceil(len(origins) / reach), len(_T80))
    margin = _T80[independent - 1] * errors[best]
    interval = max(0.0, mean - margin), mean + margin
    return Estimate(mean, interval, best, len(origins), errors["trend"], errors["last_month"])


def _scaled(gpus: int, load: float, new_load: float) -> float:
    """The square-root rule of queues: the spare GPUs grow more slowly than the load."""
    growth, spare = new_load / load, max(0, gpus - load)
    return (gpus - spare) * growth + spare * math.sqrt(growth)


class Growth(NamedTuple):
    """The load that is forecast, and the one that today's pool was sized by."""

    ahead: int
    carried: float
    interval: tuple[float, float]

    def gpus(
        self, end: int, pool_gpus: int, node_gpus: int, largest: float, work: float = 1
    ) -> int:
        """At one end of the interval, for GPUs on which the jobs are `work` times the load."""
        size = _scaled(pool_gpus, max(1e-9, self.carried * work), self.interval[end] * work)
        return math.ceil(max(size, largest) / node_gpus - 1e-6) * node_gpus


def forecast(
    jobs: Workload, needed_gpus: int | None, node_gpus: int
) -> tuple[dict[str, Any], list[Growth]]:
    days = int(jobs.end - jobs.arrival.min()) // DAY_S
    if days // 7 < weeks_needed(1):
        reason = f"{days} days of history, and a forecast needs {7 * weeks_needed(1)}"
        return {"refused": reason, "months": []}, []
    if needed_gpus is None:
        return {"refused": "no job ran", "months": []}, []
    # As if no job had waited: what a full cluster ran shows its size rather than the demand.
    stops = jobs.arrival + jobs.stop - jobs.start
    edges = jobs.end - WEEK_S * np.arange(days // 7, -1, -1)
    weeks = mean_gpus(jobs.arrival, stops, jobs.gpus, edges)
    # The pool was sized by the range's busiest stretch, so growth is measured from that.
    carried = max(1e-9, float(np.convolve(weeks, np.ones(MONTH) / MONTH, "valid").max()))
    months, growths, largest = [], [], jobs.gpus.max()
    for ahead in (ahead for ahead in MONTHS_AHEAD if weeks_needed(ahead) <= len(weeks)):
        found = estimate(weeks, ahead)
        growths.append(growth := Growth(ahead, carried, found.interval))
        until = jobs.end + ahead * MONTH * WEEK_S
        when = {"ahead": ahead, "from": until - MONTH * WEEK_S, "to": until}
        gpus = [growth.gpus(end, needed_gpus, node_gpus, largest) for end in (0, 1)]
        months.append({**when, **found._asdict(), "gpus": gpus})
    return {"refused": None, "months": months}, growths
