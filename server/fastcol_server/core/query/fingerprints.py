"""Lets a cache notice that the labels behind an entry have changed."""

import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.storage.interface import Spans


def keys_of(groups: Iterable[object]) -> Integers:
    """For each group, a hash of its labels that is the same in every process."""
    return np.array([xxh64_intdigest(json.dumps(one).encode()) >> 1 for one in groups], np.int64)


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ (values >> np.uint64(31))


class Fingerprints:
    """For any period, a hash of which entity was in which group when. `keys` name the groups."""

    def __init__(self, spans: Spans, keys: Integers) -> None:
        entities = _mix(spans["entity"].astype(np.uint64))
        member = _mix(entities + keys[spans["group"]].view(np.uint64))
        times = np.concatenate([spans["start"], spans["end"]])
        signs = np.repeat(np.array([1, -1]).view(np.uint64), len(spans))
        order = np.argsort(times)
        self._times, members, signs = times[order], np.tile(member, 2)[order], signs[order]
        self._present, self._moves = (
            np.concatenate([np.zeros(1, np.uint64), np.cumsum(signs * terms)])
            for terms in (members, _mix(members + self._times.view(np.uint64)))
        )

    def of(self, starts: Integers, length: int) -> list[int]:
        first = self._times.searchsorted(starts, "right")
        last = self._times.searchsorted(starts + length)
        hashes = self._present[first] + self._moves[last] - self._moves[first]
        prints: list[int] = hashes.view(np.int64).tolist()
        return prints
