"""What is usual for each series, from its hourly means of the past week."""

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.live import read_each
from fastcol_server.core.query.readings import COVERAGE_MIN, Floats
from fastcol_server.features.alerts.context import EvalContext, means_of
from fastcol_server.features.alerts.rules import Rule

HOURS = 7 * 24
HOURS_MIN = 12
RENEWED_S = 6 * HOUR_S
OUTLYING = 0.1  # the share of hours, at each end, that does not count as usual
ALIKE = 0.1  # how far `given` may have been from its present value
AT_ONCE = 512

Hours = NDArray[np.float32]


def usual_range(
    rule: Rule, context: EvalContext, kind: str, wanted: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """The low and the high end for each of `live.of_kind[kind]`. NaN with too short a past."""
    ends = np.full((2, len(wanted)), np.nan)
    places = np.flatnonzero(wanted)
    for at in range(0, len(places), AT_ONCE):
        some = places[at : at + AT_ONCE]
        hours = _hours(context, kind, some, rule.metric)
        if rule.given:
            present = context.means(kind, rule.over_s, rule.given, COVERAGE_MIN)[some, None]
            is_alike = np.abs(_hours(context, kind, some, rule.given) - present) <= ALIKE * present
            hours[~is_alike] = np.nan
        hours.sort()  # NaN goes last
        counts = np.count_nonzero(~np.isnan(hours), axis=1)
        cut, rows = (counts * OUTLYING).astype(int), np.arange(len(some))
        found = hours[rows, cut], hours[rows, counts - 1 - cut]
        ends[:, some] = np.where(counts >= HOURS_MIN, found, np.nan)
    return ends[0], ends[1]


def _hours(context: EvalContext, kind: str, places: NDArray[np.intp], name: str) -> Hours:
    # They end before the rule's window does, so that a departure is not its own baseline.
    end = (context.now - HOUR_S) // RENEWED_S * RENEWED_S
    if context.kept.get(name, (0,))[0] != end:
        context.kept[name] = end, {}
    kept, metric = context.kept[name][1], context.metric(name)
    spans = [context.live.of_kind[kind][at] for at in places]
    new = [span for span in spans if span.entity not in kept]
    read = read_each(context.store, new, [metric.id], end + HOUR_S * np.arange(-HOURS, 1))[:, 0]
    means = means_of(read, metric, COVERAGE_MIN * HOUR_S).astype(np.float32)
    kept.update(zip((span.entity for span in new), means, strict=True))
    return np.stack([kept[span.entity] for span in spans])
