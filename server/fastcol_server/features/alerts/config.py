"""Reads a table of the config file, with errors that name the key."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

import msgspec

from fastcol.errors import BadInput
from fastcol_server.core.util.fields import Finite
from fastcol_server.core.util.times import parse_duration

_Choice = str | int | bool


class Table:
    """Each method reads one key, or gives the default where that is left out."""

    def __init__(self, name: str, entries: object, keys: Collection[str]) -> None:
        if not isinstance(entries, Mapping):
            raise BadInput(f"[{name}] must be a table, not {entries!r}")
        self.name = name
        self.entries = {key.replace("_", "-"): value for key, value in entries.items()}
        if unknown := [key for key in self.entries if key not in keys]:
            raise BadInput(f"[{name}] has no key '{unknown[0]}'; its keys are {', '.join(keys)}")

    def require(self, is_right: object, key: str, wanted: str) -> None:
        if not is_right:
            raise self._wrong(key, wanted)

    def _wrong(self, key: str, wanted: str) -> BadInput:
        given = f", not {self.entries[key]!r}" if key in self.entries else ""
        return BadInput(f"[{self.name}]: '{key}' must be {wanted}{given}")

    def get(self, key: str, default: object, kind: Any, wanted: str) -> Any:
        try:
            return msgspec.convert(self.entries.get(key, default), kind)
        except msgspec.ValidationError:
            raise self._wrong(key, wanted) from None

    def text(self, key: str, default: str | None = None, among: Collection[str] = ()) -> str:
        wanted = f"one of {', '.join(among)}" if among else "given as text"
        value: str = self.get(key, default, str, wanted)
        self.require(not among or value in among, key, wanted)
        return value

    def texts(self, key: str) -> list[str]:
        return _listed(self.get(key, [], str | list[str], "text, or an array of texts"))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.get(key, default, bool, "true or false"))

    def number(self, key: str) -> float | None:
        return float(self.get(key, None, Finite, "a number")) if key in self.entries else None

    def between(self, key: str, default: float, low: float, high: float) -> float:
        kind = Annotated[float, msgspec.Meta(ge=low, le=high)]
        return float(self.get(key, default, kind, f"a number from {low:.10g} to {high:.10g}"))

    def duration(self, key: str, default: str, least: str, most: str) -> int:
        try:
            seconds = parse_duration(str(self.entries.get(key, default)))
        except BadInput:
            seconds = -1
        is_right = parse_duration(least) <= seconds <= parse_duration(most)
        self.require(is_right, key, f"a duration from {least} to {most}")
        return seconds

    def choices(self, key: str) -> dict[str, list[Any]]:
        """A table of names, each with a value or an array of them."""
        wanted = 'a table such as { name = "value", other = [1, 2] }'
        entries = self.get(key, {}, dict[str, _Choice | list[_Choice]], wanted)
        return {name: _listed(values) for name, values in entries.items()}

    def where(self) -> dict[str, list[str]]:
        return {name: list(map(str, values)) for name, values in self.choices("where").items()}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def fits(where: Mapping[str, Collection[str]], labels: Mapping[str, str]) -> bool:
    return all(labels.get(name, "") in values for name, values in where.items())
