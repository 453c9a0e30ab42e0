"""Reads others' JSON and protobuf, once it is known that they hold no more items than is allowed.

A limit on bytes is not enough: three of them make an object of a hundred, and microseconds of work.
"""

from array import array
from collections import Counter
from functools import cache
from typing import Any

import orjson

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.ingest import _counts
from fastcol_server.core.ingest._counts import count_json


class TooLarge(BadInput):
    """In smaller parts, the same data would be taken."""


def require_within(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLarge(f"it has {count} {what}, over the limit of {most}")


def load_json(data: bytes, most_items: int = limits.ITEMS_IN_REQUEST) -> Any:
    require_within(count_json(data)[0], most_items, "items")
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise BadInput(f"the body is not JSON: {error}") from None


def count_messages(descriptor: Any, data: bytes) -> Counter[str]:
    """By their types' names. Other values that are repeated count under the empty name."""
    names, layout = _layout(descriptor)
    counts = array("q", bytes(8 * len(names)))
    found = Counter({"": _counts.count_protobuf(data, layout, counts)})
    for name, count in zip(names, counts, strict=True):
        found[name] += count
    return found


@cache
def _layout(descriptor: Any) -> tuple[list[str], "array[int]"]:
    types, layout = [descriptor], array("h")
    for message in types:
        row = [_counts.SINGLE_VALUE] * _counts.FIELDS_IN_LAYOUT
        for field in message.fields:
            if inner := field.message_type:
                if inner not in types:
                    types.append(inner)
                row[field.number] = types.index(inner)
            elif field.default_value == []:
                is_packed = field.cpp_type != field.CPPTYPE_STRING and field.type not in (
                    *(field.TYPE_DOUBLE, field.TYPE_FIXED64, field.TYPE_SFIXED64),
                    *(field.TYPE_FLOAT, field.TYPE_FIXED32, field.TYPE_SFIXED32),
                )
                row[field.number] = _counts.PACKED_VARINTS if is_packed else _counts.REPEATED_VALUES
        layout.extend(row)
    return [message.name for message in types], layout
