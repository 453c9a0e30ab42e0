"""Pieces of SQL made from numbers, and RowBinary's rows. No user's text ever gets in."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]


def listed(values: ArrayLike) -> str:
    return ",".join(map(str, np.asarray(values).tolist()))


def among(column: str, values: ArrayLike, step: int = 1) -> str:
    """The column has only multiples of `step`."""
    unique = np.unique(values)
    if unique[-1] - unique[0] == step * (len(unique) - 1):
        return f"{column} BETWEEN {unique[0]} AND {unique[-1]}"
    return f"{column} IN ({listed(unique)})"


def lookup(key: str, keys: ArrayLike, values: ArrayLike, default: int | None = None) -> str:
    """With no default, the key must be one of the keys."""
    found = np.asarray(values)
    if default is None and (found == found[0]).all():
        return str(found[0])
    return f"transform({key}, [{listed(keys)}], [{listed(found)}], {default or 0})"


def put_string(data: bytes) -> bytes:
    size, head = len(data), bytearray()
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    head.append(size)
    return bytes(head) + data


def put_stamp(kept_from: int, version: int) -> bytes:
    """The columns that the rows of every tier have."""
    return struct.pack("<IQ", kept_from, version)


def rows_with_string(data: bytes, numbers: struct.Struct) -> Iterator[tuple[Any, bytes]]:
    """Of rows that are some numbers and then a string."""
    at = 0
    while at < len(data):
        head = numbers.unpack_from(data, at)
        at += numbers.size
        size = shift = 0
        while data[at] > 127:
            size |= (data[at] & 127) << shift
            at, shift = at + 1, shift + 7
        size |= data[at] << shift
        at += 1 + size
        yield head, data[at - size : at]
