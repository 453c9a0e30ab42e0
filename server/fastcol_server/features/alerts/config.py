"""Reads a table of the config file into a struct, with errors that name the key."""

import sys
from collections.abc import Collection, Mapping
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from fastcol.errors import BadInput
from fastcol_server.core.util.times import parse_duration

S = TypeVar("S", bound=Struct)


def duration(least: str, most: str) -> Meta:
    text = f"a duration from {least} to {most}"
    return Meta(ge=parse_duration(least), le=parse_duration(most), description=text)


def between(low: float, high: float) -> Meta:
    return Meta(ge=low, le=high, description=f"from {low:g} to {high:g}")


def among(*words: str) -> Meta:
    return Meta(pattern=f"^({'|'.join(words)})$", description=f"one of {', '.join(words)}")


# A type's description completes "must be".
Text = Annotated[str, Meta(description="given as text")]
Texts = Annotated[list[str], Meta(description="text, or an array of texts")]
Flag = Annotated[bool, Meta(description="true or false")]
Number = Annotated[
    float, Meta(ge=-sys.float_info.max, le=sys.float_info.max, description="a number")
]
Choices = Annotated[
    dict[str, list[str | int | bool]],
    Meta(description='a table such as { name = "value", other = [1, 2] }'),
]


def read_table(name: str, entries: object, kind: type[S], keys: Collection[str] = ()) -> S:
    """`keys` narrows those of the struct. A field whose name ends in `_s` is a duration."""
    if not isinstance(entries, Mapping):
        raise BadInput(f"[{name}] must be a table, not {entries!r}")
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    values = {}
    for spelling, value in entries.items():
        if (key := spelling.replace("_", "-")) not in (keys or fields):
            raise BadInput(f"[{name}] has no key '{key}'; its keys are {', '.join(keys or fields)}")
        field = fields[key]
        type_ = get_args(field.type)[0] if field.default is None else field.type
        if type_ is Any:
            values[field.name] = value
            continue
        try:
            plain = parse_duration(str(value)) if field.name.endswith("_s") else value
            if type_ is Choices and isinstance(value, dict):
                plain = {label: _listed(one) for label, one in value.items()}
            values[field.name] = msgspec.convert(_listed(value) if type_ is Texts else plain, type_)
        except (msgspec.ValidationError, BadInput):
            raise wrong(name, key, f"{get_args(type_)[1].description}, not {value!r}") from None
    return kind(**values)


def wrong(table: str, key: str, wanted: str) -> BadInput:
    return BadInput(f"[{table}]: '{key}' must be {wanted}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def fits(where: Mapping[str, Collection[object]], labels: Mapping[str, str]) -> bool:
    return all(labels.get(name, "") in map(str, values) for name, values in where.items())
