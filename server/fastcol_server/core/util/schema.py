"""What a route says of itself, for the OpenAPI description.

A shape is `str`, `int`, `float`, `bool`, `object` for anything, a union such as `str | None`,
`[shape]` for an array, or a dict for an object. A key there may name several fields, and one with
`?` at its end may be absent: `{"host uuid": str, "rank?": int}`. The functions here make the rest.
"""

from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args

Shape = Any
Schema = dict[str, Any]
JSON = "application/json"

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


class Parameter(NamedTuple):
    text: str
    shape: Shape = str  # an array for one that may be repeated
    required: bool = False


class EndpointSpec(NamedTuple):
    """Method, path, who may call, and a question's parameter names come from the route itself."""

    summary: str
    answer: Shape  # a question's `simulated` is added; None is status 204
    parameters: Mapping[str, Parameter] = {}  # beyond, or unlike, the usual ones
    body: Shape = None
    errors: Shape = None  # where a protocol prescribes its own


class Media(dict[str, Shape]):
    """A body by its content types, where it is not just JSON. `bytes` is a shape here."""


class _Made(NamedTuple):
    keywords: Schema
    parts: Mapping[str, Shape] = {}  # keywords whose values are shapes, or tuples of them


class _Named(NamedTuple):
    name: str
    shape: Shape


def named(name: str, shape: Shape) -> Shape:
    """A shape that several answers share. Generated clients name a class after it."""
    return _Named(name, shape)


def either(*shapes: Shape) -> Shape:
    return _Made({}, {"anyOf": shapes})


def nullable(shape: Shape) -> Shape:
    return either(shape, NoneType)


def one_of(values: Iterable[str | int | None]) -> Shape:
    listed = list(values)
    types = list(dict.fromkeys(_TYPES[type(value)] for value in listed))
    return _Made({"type": types if types[1:] else types[0], "enum": listed})


def by_name(shape: Shape) -> Shape:
    """An object whose keys are data, such as labels."""
    return _Made({"type": "object"}, {"additionalProperties": shape})


def schema_of(shape: Shape, components: dict[str, Schema]) -> Schema:
    """JSON Schema. Named shapes go into `components`."""
    if isinstance(shape, _Named):
        made = schema_of(shape.shape, components)
        if components.setdefault(shape.name, made) != made:
            raise ValueError(f"two shapes are named {shape.name}")
        return {"$ref": f"#/components/schemas/{shape.name}"}
    if isinstance(shape, _Made):
        return shape.keywords | {
            keyword: [schema_of(one, components) for one in part]
            if type(part) is tuple
            else schema_of(part, components)
            for keyword, part in shape.parts.items()
        }
    if isinstance(shape, list):
        return {"type": "array", "items": schema_of(shape[0], components)}
    if isinstance(shape, dict):
        fields = {name: one for names, one in shape.items() for name in names.split()}
        return {
            "type": "object",
            "properties": {n.rstrip("?"): schema_of(one, components) for n, one in fields.items()},
            "required": [name for name in fields if not name.endswith("?")],
        }
    if isinstance(shape, UnionType):
        return {"type": [_TYPES[one] for one in get_args(shape)]}
    return {} if shape in (object, bytes) else {"type": _TYPES[shape]}
