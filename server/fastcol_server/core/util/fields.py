"""Types for the fields of records and requests, and `convert`, which holds a value to a type."""

import re
import reprlib
import sys
from bisect import bisect_left
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol.wire.records import EARLIEST
from fastcol_server.core.util.text import one_line

T = TypeVar("T")
GPU_INDEX_MAX = 65_535
shown = reprlib.repr

Text = Annotated[str, Meta(max_length=limits.TEXT_CHARS)]
Key = Annotated[str, Meta(max_length=limits.NAME_CHARS)]
# No pattern can say "printable": call `check_identifier` too, in the struct's `__post_init__`.
Identifier = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARS)]
_NAME = r"^[A-Za-z_][A-Za-z0-9_.:/-]*$(?!\n)"  # of a label, an event or a custom metric
Name = Annotated[str, Meta(pattern=_NAME, max_length=limits.NAME_CHARS)]
Time = Annotated[int, Meta(ge=EARLIEST, le=2**33)]  # may lie ahead; `check_time` forbids that
GpuIndex = Annotated[int, Meta(ge=0, le=GPU_INDEX_MAX)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Scalar = Text | int | Finite | bool | None
Scalars = Annotated[dict[Key, Scalar], Meta(max_length=limits.LABELS_ON_ENTITY)]

_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[\.\.\.\]")


def convert(value: object, kind: type[T], what: str = "") -> T:
    """Decoded JSON or msgpack as `kind`, or a BadInput that names the field and the limit.

    `what` is the value's own name, with which the field's path begins.
    """
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        message = str(error)
    names = getattr(kind, "__struct_encode_fields__", ())
    if names and isinstance(value, dict) and message.startswith("Object contains unknown field"):
        for key in value:
            if key not in names:
                cause = f"unknown field {one_line(str(key), 80)}; the fields are {', '.join(names)}"
                raise BadInput(f"{what}: {cause}" if what else cause)

    def fails_alike() -> bool:
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            return str(error) == message
        return False

    found = re.fullmatch(r"(.*?)(?: - at (`key` in )?`\$([^`]*)`)?", message, re.DOTALL)
    assert found
    cause, in_key, path = found.groups("")
    # msgspec counts the fields of a struct that is sent as an array, and names no key of a map.
    part: Any = value
    with ExitStack() as restoring:
        for field, index in _STEP.findall(path):
            key = field or (int(index) if index else _bad_key(part, fails_alike, restoring))
            name = names[key] if names and part is value and index else key
            what += f"[{name}]" if type(name) is int else f".{name}"
            part = part[key]
        if in_key:
            what, part = f"a key of {what.lstrip('.')}", _bad_key(part, fails_alike, restoring)
    cause = re.sub(r"[<>]= -?1.79\d+e\+308", "that is finite", cause)
    cause = cause.replace(
        f"`str` matching regex {_NAME!r}", "a letter, then letters, digits or _.:/-"
    )
    cause = (cause[:1].lower() + cause[1:300]).replace("`", "")
    if cause.startswith("expected") and not isinstance(part, list | dict):
        cause = f"{cause.partition(', got ')[0]}, not {shown(part)}"
    raise BadInput(f"{what.lstrip('.')}: {cause}" if what else cause)


def _bad_key(mapping: dict[Any, Any], fails: Callable[[], bool], restoring: ExitStack) -> Any:
    """Finds it by halving, and leaves the map cut off after it until `restoring` closes."""
    items = list(mapping.items())
    restoring.callback(mapping.update, items)

    def fails_up_to(last: int) -> bool:
        mapping.clear()
        mapping.update(items[: last + 1])
        return fails()

    last = bisect_left(range(len(items) - 1), True, key=fails_up_to)
    fails_up_to(last)
    return items[last][0]


def check_identifier(value: Any, what: str) -> str:
    if type(value) is str and 0 < len(value) <= limits.NAME_CHARS and value.isprintable():
        return value
    raise BadInput(
        f"{what} must be printable, of 1 to {limits.NAME_CHARS} characters, not {shown(value)}"
    )


def check_choice(value: Any, choices: Collection[str], what: str) -> str:
    """Unlike `Literal`, it lists the choices."""
    if type(value) is not str or value not in choices:
        raise BadInput(f"{what} must be one of {', '.join(choices)}, not {shown(value)}")
    return value


def check_integer(value: Any, what: str, low: int, high: int) -> int:
    """For bounds that depend on another field."""
    if type(value) is not int or not low <= value <= high:
        raise BadInput(f"{what} must be an integer from {low} to {high}, not {shown(value)}")
    return value


def check_entity(kind: Any, entity: Any) -> None:
    check_choice(kind, ENTITY_KINDS, "the kind")
    if type(entity) is int and kind == "gpu":
        check_integer(entity, "a GPU's index", 0, GPU_INDEX_MAX)
    else:
        check_identifier(entity, "the entity")


def check_time(value: Any, now: int) -> int:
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
