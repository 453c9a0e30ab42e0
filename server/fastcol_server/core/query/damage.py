"""The catalog's record of damaged data: what waits for repair, and what is lost.

Any process may come upon damage. All must then say what their answers lack, also where those come
from a cache, or long after the damaged chunk has been removed.
"""

import json
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fastcol.errors import Unavailable
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.events import SERVER
from fastcol_server.core.inventory.scoped_index import united
from fastcol_server.core.query.buckets import DAY_S, Integers
from fastcol_server.core.storage.interface import (
    ANY_ENTITY,
    Finding,
    Loss,
    Range,
    Spans,
    Stage,
    StoreReader,
)
from fastcol_server.core.util.grouping import grouped

log = logging.getLogger(__name__)

SAVED_AT_ONCE = 100
LOSSES_IN_DAY = 256  # beyond which they no longer name their entities
_ALL, _FOUND, _LOST = "damage ", "damage found ", "damage lost "


class DamageLog:
    def __init__(self, catalog: Catalog, store: StoreReader, clock: Callable[[], float]) -> None:
        self._catalog, self._notes, self._store, self._clock = catalog, catalog.notes, store, clock
        self._unsaved: dict[tuple[int, int, int], Finding] = {}
        self._lock = threading.Lock()

    def save(self) -> None:
        """What the store has found since. It commits, so it belongs outside a transaction."""
        with self._lock:
            self._unsaved.update((one.place, one) for one in self._store.take_findings())
            try:
                for finding in list(islice(self._unsaved.values(), SAVED_AT_ONCE)):
                    self._save(finding)
                    del self._unsaved[finding.place]
            except Unavailable as error:
                log.error("damage cannot be recorded yet: %s", error)

    def save_all(self) -> None:
        self.save()
        for _ in range(0, len(self._unsaved), SAVED_AT_ONCE):
            self.save()

    def losses(self) -> list[Loss]:
        self.save()
        with self._lock:
            losses = [loss for one in self._unsaved.values() for loss in one.losses]
        for text in self._notes.starting(_ALL).values():
            losses += map(Loss._make, json.loads(text)["losses"])
        return losses

    def waiting(self) -> list[Finding]:
        notes = map(json.loads, self._notes.starting(_FOUND).values())
        return [
            Finding._make(
                (*one["place"], one["text"], [*map(Loss._make, one["losses"])], Stage.FOUND)
            )
            for one in notes
            if one["stage"] == Stage.FOUND
        ]

    def expire(self, before: int) -> None:
        """Also what was left as it is, once no reader has met it for a day."""
        for name, text in self._notes.starting(_ALL).items():
            note = json.loads(text)
            is_stale = note.get("stage") == Stage.LEFT and note["time"] < self._clock() - DAY_S
            if is_stale or (name.startswith(_LOST) and int(name[len(_LOST) :]) + DAY_S < before):
                self._notes.delete(name)

    def _save(self, finding: Finding) -> None:
        name, now = _FOUND + " ".join(map(str, finding.place)), int(self._clock())
        before = json.loads(self._notes.get(name) or "{}")
        if finding.stage == Stage.REPAIRED:
            self._add_lost(finding.losses)
            outcome = "it has been made anew from the finer tier"
            if finding.losses or finding.tier == 1:
                outcome = "what no other tier has of it is lost"
            self._announce(now, f"{finding.text}; {outcome}")
            self._notes.delete(name)
            return
        losses = {*map(Loss._make, before.get("losses", ())), *finding.losses}
        if not before:
            self._announce(now, finding.text)
        is_left = finding.stage == Stage.LEFT != before.get("stage")
        if not before or is_left or not losses <= {*map(Loss._make, before["losses"])}:
            note = {"place": finding.place, "text": finding.text, "stage": finding.stage}
            self._notes.set(name, json.dumps({**note, "time": now, "losses": _merged(losses)}))

    def _add_lost(self, losses: Sequence[Loss]) -> None:
        for day in {loss.start - loss.start % DAY_S for loss in losses}:
            known = json.loads(self._notes.get(f"{_LOST}{day}") or "{}").get("losses", ())
            own = (loss for loss in losses if day <= loss.start < day + DAY_S)
            merged = _merged([*map(Loss._make, known), *own])
            self._notes.set(f"{_LOST}{day}", json.dumps({"losses": merged}))

    def _announce(self, now: int, text: str) -> None:
        with self._catalog.transaction():
            self._catalog.events.add(SERVER, None, now, "damaged", text[-500:], {"message": text})


def _merged(losses: Iterable[Loss]) -> list[Loss]:
    by_entity = grouped((loss.entity, loss[1:]) for loss in losses)
    merged = [Loss(entity, *part) for entity, own in by_entity.items() for part in united(own)]
    if len(merged) > LOSSES_IN_DAY:
        return [Loss(ANY_ENTITY, *part) for part in united(loss[1:] for loss in merged)]
    return merged


def missing(
    losses: Iterable[Loss], spans: Spans, edges: Integers, is_short: NDArray[np.bool_]
) -> dict[int, list[Range]]:
    """By group, the time that is lost. `is_short` tells by group and bucket where data lacks:
    elsewhere another tier has answered, or the data has been sent again."""
    near = [loss for loss in losses if loss.start < edges[-1] and loss.end > edges[0]]
    if not near:
        return {}
    short_before = np.pad(is_short.cumsum(axis=1), ((0, 0), (1, 0)))
    found: list[list[int]] = []
    for entity, start, end in _merged(near):
        own = spans if entity == ANY_ENTITY else spans[spans["entity"] == entity]
        since = own["start"].clip(min=max(start, edges[0]))
        until = own["end"].clip(max=min(end, edges[-1]))
        parts = np.unique(np.stack([own["group"], since, until], 1)[since < until], axis=0)
        groups, since, until = parts.T
        first, last = edges.searchsorted(since, "right") - 1, edges.searchsorted(until)
        found += parts[short_before[groups, last] > short_before[groups, first]].tolist()
    by_group = grouped((group, (start, end)) for group, start, end in found)
    return {group: united(parts) for group, parts in sorted(by_group.items())}
