"""Prepares the spans of a read, for both stores."""

import numpy as np

from fastcol_server.core.storage.interface import Range, Spans


def clip(spans: Spans, start: int, end: int) -> Spans:
    """Cuts the spans to a range in place, and gives those that are not empty."""
    spans["start"], spans["end"] = np.maximum(spans["start"], start), np.minimum(spans["end"], end)
    return spans[spans["start"] < spans["end"]]


def union(spans: Spans, grain: int) -> list[Range]:
    """The time that the spans cover, widened to whole multiples of `grain`."""
    order = np.argsort(spans["start"], kind="stable")
    starts = spans["start"][order] // grain * grain
    ends = np.maximum.accumulate(-(-spans["end"][order] // grain) * grain)
    apart = np.flatnonzero(starts[1:] > ends[:-1])
    firsts, lasts = starts[np.append(0, apart + 1)], ends[np.append(apart, -1)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def coalesce(spans: Spans) -> Spans:
    """Sorted by entity, with a group's adjoining spans as one: each edge may cut a rollup."""
    spans = spans[np.lexsort((spans["start"], spans["group"], spans["entity"]))]
    earlier, later = spans[:-1], spans[1:]
    begins = np.ones(len(spans) + 1, bool)
    begins[1:-1] = (
        (earlier["entity"] != later["entity"])
        | (earlier["group"] != later["group"])
        | (earlier["end"] != later["start"])
    )
    joined = spans[begins[:-1]]
    joined["end"] = spans["end"][begins[1:]]
    return joined
