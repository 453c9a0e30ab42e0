"""Reads a table of the config file, with errors that name the key."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from fastcol.errors import BadInput
from fastcol_server.core.util.times import parse_duration


class Table:
    def __init__(self, name: str, entries: object, keys: Collection[str]) -> None:
        if not isinstance(entries, Mapping):
            raise BadInput(f"[{name}] must be a table, not {entries!r}")
        self.name = name
        self.entries = {key.replace("_", "-"): value for key, value in entries.items()}
        if unknown := [key for key in self.entries if key not in keys]:
            raise BadInput(f"[{name}] has no key '{unknown[0]}'; its keys are {', '.join(keys)}")

    def wrong(self, key: str, wanted: str) -> BadInput:
        given = f", not {self.entries[key]!r}" if key in self.entries else ""
        return BadInput(f"[{self.name}]: '{key}' must be {wanted}{given}")

    def text(self, key: str, default: str | None = None, among: Collection[str] = ()) -> str:
        value = self.entries.get(key, default)
        if type(value) is not str or (among and value not in among):
            raise self.wrong(key, f"one of {', '.join(among)}" if among else "given as text")
        return value

    def texts(self, key: str) -> list[str]:
        values = _listed(self.entries.get(key, []))
        if not all(type(value) is str for value in values):
            raise self.wrong(key, "text, or an array of texts")
        return values

    def flag(self, key: str, default: bool = False) -> bool:
        if type(value := self.entries.get(key, default)) is not bool:
            raise self.wrong(key, "true or false")
        return value

    def number(self, key: str) -> float | None:
        if (value := self.entries.get(key)) is None:
            return None
        if type(value) not in (int, float) or not math.isfinite(value):
            raise self.wrong(key, "a number")
        return float(value)

    def between(self, key: str, default: float, low: float, high: float) -> float:
        value = self.number(key)
        if value is not None and not low <= value <= high:
            raise self.wrong(key, f"from {low:g} to {high:g}")
        return default if value is None else value

    def duration(self, key: str, default: str, least: str, most: str) -> int:
        try:
            seconds = parse_duration(str(self.entries.get(key, default)))
        except BadInput:
            seconds = -1
        if not parse_duration(least) <= seconds <= parse_duration(most):
            raise self.wrong(key, f"a duration from {least} to {most}")
        return seconds

    def choices(self, key: str) -> dict[str, list[Any]]:
        """A table of names, each with a value or an array of them."""
        entries = self.entries.get(key, {})
        if not isinstance(entries, dict) or not all(
            type(value) in (str, int, bool) for one in entries.values() for value in _listed(one)
        ):
            raise self.wrong(key, 'a table such as { name = "value", other = [1, 2] }')
        return {name: _listed(values) for name, values in entries.items()}

    def where(self) -> dict[str, list[str]]:
        return {name: list(map(str, values)) for name, values in self.choices("where").items()}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def fits(where: Mapping[str, Collection[str]], labels: Mapping[str, str]) -> bool:
    return all(labels.get(name, "") in values for name, values in where.items())
