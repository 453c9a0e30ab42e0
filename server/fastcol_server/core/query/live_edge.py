"""The last seconds of a live trend, for which some hosts' data is still on its way."""

from dataclasses import replace

import numpy as np

from fastcol_server.core.query.request import Query
from fastcol_server.core.query.result import Result

ARRIVING_S = 50  # an agent that sends only rollups is so late
COMPLETE = 0.99  # of the recent coverage, so that one slow host does not hold up a large fleet


def without_arriving(result: Result, query: Query, now: int) -> Result:
    """Empties the buckets at the end that would be the mean of whichever hosts have sent so far."""
    first = int(result.edges[:-1].searchsorted(now - ARRIVING_S))
    is_by_host = "host" in query.by or len(query.where.get("host", ())) == 1
    if query.step != "auto" or is_by_host or first == len(result.edges) - 1:
        return result
    before = max(0, first - 1)  # its coverage counts too, though it is never emptied
    seconds = result.aggregates["seconds"][:, :, before:]
    expected = np.maximum(result.expected[:, None, before:], seconds)
    coverage = seconds / np.where(expected > 0, expected, 1)
    is_short = coverage < COMPLETE * coverage.max(axis=2, keepdims=True)
    is_arriving = np.logical_and.accumulate(is_short[:, :, ::-1], axis=2)[:, :, ::-1]
    is_arriving &= (result.entities > 1)[:, None, None] & (seconds > 0)
    if not is_arriving.any():
        return result
    aggregates = result.aggregates.copy()
    aggregates[:, :, first:][is_arriving[:, :, first - before :]] = 0
    return replace(result, aggregates=aggregates)
