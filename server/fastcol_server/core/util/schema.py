"""What a route says of itself, for the OpenAPI description.

A shape is any type that msgspec knows, such as a request's struct. There are two short forms:
`[shape]` is a list, and a dict is an object. A key there may name several fields, and one with `?`
at its end may be absent: `{"host uuid": str, "rank?": int}`. `object` is anything.
"""

from collections.abc import Iterable, Mapping
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

import msgspec

Shape = Any
Schema = dict[str, Any]
JSON = "application/json"
TEXT, WHOLE, NUMBER = str | None, int | None, float | None

_SHARED = "Shared_"  # in front of a class's name, for a shape that keeps its name


class Parameter(NamedTuple):
    text: str
    shape: Shape = str  # a list for one that may be repeated
    required: bool = False


class EndpointSpec(NamedTuple):
    summary: str
    answer: Shape  # an `Endpoint`'s gains `simulated`; None is status 204
    parameters: Mapping[str, Parameter] = {}
    body: Shape = None
    errors: Shape = None  # where a protocol prescribes its own


class Media(dict[str, Shape]):
    """A body by its content types, where it is not just JSON. `bytes` is a shape here."""


def named(name: str, shape: Mapping[str, Shape]) -> Shape:
    """An object that several answers share. Generated clients name a class after it."""
    return _struct(_SHARED + name, shape)


def either(*shapes: Shape) -> Shape:
    """For objects that no tag tells apart, of which msgspec takes no union."""
    schemas = [schema_of(one, {}) for one in shapes]
    return Annotated[Any, msgspec.Meta(extra_json_schema={"anyOf": schemas})]


def nullable(shape: Shape) -> Shape:
    return _as_type(shape) | None


def one_of(values: Iterable[str]) -> Shape:
    return Literal[tuple(values)]


def by_name(shape: Shape) -> Shape:
    """An object whose keys are data, such as labels."""
    return GenericAlias(dict, (str, _as_type(shape)))


def fields_of(row: type, *without: str) -> dict[str, Shape]:
    """For an answer that is made of a NamedTuple's or a dataclass's fields."""
    return {name: kind for name, kind in get_type_hints(row).items() if name not in without}


def _as_type(shape: Shape) -> Any:
    if isinstance(shape, list):
        return GenericAlias(list, _as_type(shape[0]))
    if isinstance(shape, dict):
        return _struct("Unnamed", shape)
    return Any if shape in (object, bytes) else shape


def _struct(name: str, shape: Mapping[str, Shape]) -> type:
    fields = {key: _as_type(one) for keys, one in shape.items() for key in keys.split()}
    listed = [
        (key[:-1], kind, msgspec.UNSET) if key.endswith("?") else (key, kind)
        for key, kind in fields.items()
    ]
    return msgspec.defstruct(name, listed, kw_only=True)


def schema_of(shape: Shape, components: dict[str, Schema]) -> Schema:
    """msgspec's JSON Schema, with only the `named` shapes left as references into `components`."""
    [whole], classes = msgspec.json.schema_components([_as_type(shape)], ref_template="{name}")

    def finished(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(finished, node))
        if not isinstance(node, dict):
            return node
        if name := node.get("$ref"):
            own = finished({key: one for key, one in classes[name].items() if key != "title"})
            if not name.startswith(_SHARED):
                return own
            if components.setdefault(name := name.removeprefix(_SHARED), own) != own:
                raise ValueError(f"two shapes are named {name}")
            return {"$ref": f"#/components/schemas/{name}"}
        return {key: finished(one) for key, one in (node | _implied(node)).items()}

    return dict(finished(whole))


def _implied(schema: Schema) -> Schema:
    """What msgspec leaves unsaid, and generators of clients need."""
    if "enum" in schema:
        return {"type": "string"}
    if "prefixItems" in schema:  # a tuple, whose length is stated too
        types = dict.fromkeys(item["type"] for item in schema["prefixItems"])
        return {"items": {"type": list(types)}}
    if schema.get("type") == "object" and "properties" not in schema:
        return {"additionalProperties": schema.get("additionalProperties", {})}
    return {"items": schema.get("items", {})} if schema.get("type") == "array" else {}
