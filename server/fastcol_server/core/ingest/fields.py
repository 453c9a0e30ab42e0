"""Checks for the single fields of a record, which may hold anything that msgpack can."""

import math
import reprlib
from typing import Any

from fastcol import limits
from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol.wire.records import EARLIEST, Scalar

shown = reprlib.repr


def integer(value: Any, what: str, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        raise BadInput(f"{what} must be an integer from {low} to {high}, not {shown(value)}")
    return value


def moment(value: Any, now: int) -> int:
    if type(value) is not int:
        raise BadInput(f"a time must be an integer of epoch seconds, not {shown(value)}")
    if value < EARLIEST:
        raise BadInput(f"the time {value} is before the year 2000: check the sender's clock")
    if value > now + limits.FUTURE_S:
        hint = "send seconds, not a smaller unit" if value > 100 * now else "check both clocks"
        raise BadInput(
            f"the time {value} is {value - now} s ahead of the server's clock, and the limit is "
            f"{limits.FUTURE_S} s: {hint}"
        )
    return value


def text(value: Any, what: str, most: int = limits.TEXT_CHARS) -> str:
    if type(value) is not str or len(value) > most:
        raise BadInput(f"{what} must be a string of up to {most} characters, not {shown(value)}")
    return value


def identifier(value: Any, what: str) -> str:
    if type(value) is str and 0 < len(value) <= limits.NAME_CHARS and value.isprintable():
        return value
    text(value, what, limits.NAME_CHARS)
    raise BadInput(f"{what} must be printable and not empty, not {shown(value)}")


def entity(kind: Any, value: Any) -> None:
    if kind not in ENTITY_KINDS:
        raise BadInput(f"the kind must be one of {', '.join(ENTITY_KINDS)}, not {shown(kind)}")
    if type(value) is int and kind == "gpu":
        integer(value, "a GPU's index", 0, 65_535)
    else:
        identifier(value, "the entity")


def name(value: Any, what: str) -> str:
    if type(value) is not str or not is_name(value):
        raise BadInput(f"{what} must be a letter and then letters, digits or _.:/-: {shown(value)}")
    return value


def scalars(value: Any, what: str) -> dict[str, Scalar]:
    if type(value) is not dict or len(value) > limits.LABELS_ON_ENTITY:
        raise BadInput(f"{what} must be a map of up to {limits.LABELS_ON_ENTITY} entries")
    for key, item in value.items():
        if type(key) is not str or len(key) > limits.NAME_CHARS:
            raise BadInput(f"{shown(key)} cannot be a key of {what}")
        if type(item) is str:
            text(item, f"'{key}'")
        elif item is not None and not (isinstance(item, int | float) and math.isfinite(item)):
            raise BadInput(f"'{key}' must be a string, a finite number, a boolean or nil")
    return value
