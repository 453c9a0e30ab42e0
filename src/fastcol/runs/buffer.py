"""Holds logged values until they are packed. `add` is all that a training step pays for."""

import operator
from array import array
from collections.abc import Callable, Iterator, Mapping
from time import time
from typing import Any

from fastcol import limits
from fastcol.runs.messages import LAST_STEP, STEP_TIME, Table, is_name

SHAPES_MAX = 1024  # sets of names; past this, each new set is held name by name
TABLE_NUMBERS_MAX = 1 << 17
_DEPTH_MAX = 8


def _number(value: Any) -> float:
    """numpy's and torch's scalars have `item`. On a GPU's tensor, it waits for the GPU."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, str | bytes):
        raise TypeError("it is text")
    return float(value)


class Buffer:
    """It takes no lock: each change to an array is one call, which the GIL keeps whole."""

    def __init__(self, warn: Callable[[str, str], None], wake: Callable[[], None]) -> None:
        self._warn, self._wake = warn, wake
        self._rows: dict[tuple[str, ...], array[float]] = {}
        self._names: set[str] = set()
        self._free = limits.RUN_BUFFER_NUMBERS
        self._wake_at = self._free * 3 // 4
        self._timed: tuple[float, float] | None = None  # the highest step's time, and that step
        self.step = -1
        self.dropped = 0
        self.times_steps = True

    def add(self, values: Mapping[str, Any], step: int | None = None) -> None:
        try:
            rows = self._rows[tuple(values)]
            at = self.step + 1 if step is None else operator.index(step)
            row = [at, time(), *[v if type(v) is float else _number(v) for v in values.values()]]
        except Exception:
            return self._add_checked(values, step)
        if self._free <= self._wake_at or not 0 <= at <= LAST_STEP:
            return self._add_checked(values, step)
        self.step = at
        self._free -= len(row)
        return rows.fromlist(row)

    def _add_checked(self, values: Mapping[str, Any], step: int | None) -> None:
        if not isinstance(values, Mapping):
            return self._drop(1, "mapping", f"log takes a mapping, not {type(values).__name__}")
        try:
            at = self.step + 1 if step is None else operator.index(step)
        except Exception:
            at = int(step) if isinstance(step, float) and step.is_integer() else -1
        if not 0 <= at <= LAST_STEP:
            why = f"a step is a whole number from 0 to {LAST_STEP}, not {step!r:.40}"
            return self._drop(len(values), "step", why)
        self.step, now = at, time()
        numbers = dict(self._numbers(values, "", 0))
        if self._free <= self._wake_at:
            self._wake_at = min(self._wake_at, 0)
            self._wake()
        if self._free <= 0:
            return self._drop(len(numbers), "room", "values come faster than they can be packed")
        is_held = tuple(numbers) in self._rows or len(self._rows) < SHAPES_MAX
        for part in [numbers] if is_held else [dict([pair]) for pair in numbers.items()]:
            if part:
                self._free -= len(part) + 2
                self._rows.setdefault(tuple(part), array("d")).fromlist([at, now, *part.values()])
        return None

    def _numbers(
        self, values: Mapping[Any, Any], prefix: str, depth: int
    ) -> Iterator[tuple[str, float]]:
        for key, value in list(values.items()):
            name = f"{prefix}{key}"
            if isinstance(value, Mapping) and depth < _DEPTH_MAX:
                yield from self._numbers(value, f"{name}/", depth + 1)
                continue
            try:
                number = _number(value)
            except Exception as error:
                self._drop(1, "value", f"{name!r:.80} is not one number ({error!s:.80})")
                continue
            if name not in self._names:
                if not is_name(name):
                    rule = f"1 to {limits.NAME_CHARS} printable characters"
                    self._drop(1, "name", f"a metric's name has {rule}, unlike {name!r:.80}")
                    continue
                if len(self._names) >= limits.RUN_METRICS - 1:  # one is the step time's
                    self._drop(1, "names", f"a run has {limits.RUN_METRICS:,} metrics at most")
                    continue
                self._names.add(name)
            yield name, number

    def _drop(self, count: int, kind: str, why: str) -> None:
        self.dropped += count
        self._warn(kind, f"{why}; such values are dropped and counted")

    def take(self) -> list[Table]:
        """For one thread at a time."""
        taken = []
        for names, rows in list(self._rows.items()):
            if size := len(rows):
                taken.append((names, rows[:size]))
                del rows[:size]
        self._free = limits.RUN_BUFFER_NUMBERS
        self._wake_at = self._free * 3 // 4
        self.times_steps &= STEP_TIME not in self._names  # the program's own comes first
        if self.times_steps and (timed := self._step_times(taken)):
            taken.append(((STEP_TIME,), timed))
        return [
            (list(names), rows[at : at + most].tobytes())
            for names, rows in taken
            for most in [TABLE_NUMBERS_MAX - TABLE_NUMBERS_MAX % (len(names) + 2)]
            for at in range(0, len(rows), most)
        ]

    def _step_times(self, taken: list[tuple[tuple[str, ...], "array[float]"]]) -> "array[float]":
        """The seconds for each step since the last one that was logged."""
        moments: list[tuple[float, float]] = []
        for names, rows in taken:
            moments += zip(rows[1 :: len(names) + 2], rows[:: len(names) + 2], strict=True)
        timed: list[float] = []
        if moments:
            if len(taken) > 1:
                moments.sort()
            since, last = self._timed or moments[0]
            for now, step in moments:
                if step > last:
                    if now >= since:  # else the clock was set back
                        timed += step, now, (now - since) / (step - last)
                    since, last = now, step
            self._timed = since, last
        return array("d", timed)
