"""The public surface as the code has it. Each part's docstring heads its pinned file.

A fact is one word. What a caller must give is one fact, so that asking for more changes it.
"""

import argparse
import inspect
import json
import re
import tempfile
import time
from contextlib import closing
from pathlib import Path

import fastcol
from fastcol import exposition, limits, metrics
from fastcol.cli.main import COMMANDS, load
from fastcol.cli.options import add_config_option
from fastcol.runs import messages
from fastcol.wire import frames, records
from fastcol_server.app.features import FEATURES
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.features.alerts.defaults import DEFAULT_RULES
from tests.processes import Server
from tests.surface.outputs import outputs

_MADE_FOR_THE_CALLER = ("QueryResult", "Run", "Sender")  # their constructors are internal
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}


def _needs(names):
    return f"needs({','.join(names)})"


def python():
    """`1:name` may be given in that place, and the others by name only. `.name` is an attribute."""
    subjects = {"fastcol": sorted(fastcol.__all__)}
    for name in fastcol.__all__:
        if inspect.isfunction(found := getattr(fastcol, name)):
            subjects[f"{name}()"] = arguments(found)
        elif inspect.isclass(found):
            methods = {
                key: member
                for key, member in inspect.getmembers(found, inspect.isfunction)
                if key in ("__enter__", "__exit__") or not key.startswith("_")
            }
            source = inspect.getsource(found)
            attributes = set(re.findall(r"\bself\.([a-z]\w*)", source)) - methods.keys()
            attributes |= {key for key, one in vars(found).items() if isinstance(one, property)}
            subjects[name] = [
                *(f"is({base.__name__})" for base in found.__mro__[1:] if base is not object),
                *(f".{key}" for key in sorted(attributes) if not key.startswith("_")),
                *(key for key in methods if key.startswith("_")),
            ]
            if "__init__" in vars(found) and name not in _MADE_FOR_THE_CALLER:
                subjects[f"{name}()"] = arguments(found.__init__)
            for key in (key for key in methods if not key.startswith("_")):
                subjects[f"{name}.{key}()"] = arguments(methods[key])
    return subjects


def arguments(function):
    listed = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    named = [one for one in listed if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    facts = [_needs(one.name for one in named if one.default is one.empty)]
    for place, one in enumerate(listed, 1):
        front = {one.KEYWORD_ONLY: "", one.VAR_KEYWORD: "**", one.VAR_POSITIONAL: "*"}
        default = "" if one.default is one.empty else f"={one.default!r}".replace(" ", "")
        facts.append(f"{front.get(one.kind, f'{place}:')}{one.name}{default}")
    return facts


def commands():
    """`--flag=` takes a value, and `--flag=...` may be repeated. `1:` is the first positional, with
    `?`, `*` or `+` for how many. Each choice is a fact, and `:=` gives the default among them. Each
    flag is also a key of the config file and a FASTCOL_ variable."""
    subjects = {}
    for name in sorted(COMMANDS):
        parser = argparse.ArgumentParser(add_help=False)
        load(name).configure(parser)
        add_config_option(parser)
        subjects |= command(f"fastcol {name}", parser)
    sources = (path.read_text() for path in Path(fastcol.__file__).parent.rglob("*.py"))
    own = {name for text in sources for name in re.findall(r'"(FASTCOL_[A-Z_]+)"', text)}
    return subjects | {"variables": sorted(own)}


def command(subject, parser):
    subjects, needed, positionals, flags = {}, [], [], []
    for place, action in enumerate(parser._get_positional_actions(), 1):
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                subjects |= command(f"{subject} {name}", inner)
            continue
        needed += [str(place)] * (action.nargs not in ("?", "*"))
        positionals += [f"{place}:{action.dest}{action.nargs or ''}", *_choices(place, action)]
    for action in parser._get_optional_actions():
        needed += action.option_strings[-1:] * action.required
        value = "=..." if isinstance(action, argparse._AppendAction) else "=" * (action.nargs != 0)
        for flag in action.option_strings if action.dest != "help" else ():
            flags += _choices(flag, action) or [flag + value]
    return {subject: [_needs(needed), *positionals, *sorted(flags)], **subjects}


def _choices(name, action):
    facts = [f"{name}={choice}" for choice in action.choices or ()]
    return facts + [f"{name}:={action.default}"] * bool(facts and action.default)


def routes():
    """From /api/v1/openapi.json. A route has its parameters, then `<` its body and `>` its answer.
    A name with a capital is a shape that several share. `name?` may be absent, and `{}` is an
    object whose keys are data."""
    document = _description()
    subjects = {}
    for path, methods in sorted(document["paths"].items()):
        for method, operation in sorted(methods.items()):
            route, taken = f"{method.upper()} {path}", operation["parameters"]
            subjects[route] = [_needs(one["name"] for one in taken if one["required"])]
            for one in taken:
                subjects[route] += _field(one["name"], one["schema"], subjects, route, True)
            bodies = {"<": operation.get("requestBody")} | {
                f"> {status}".removesuffix(" 200"): answer
                for status, answer in operation["responses"].items()
                if status.startswith("2")
            }
            for mark, body in bodies.items():
                for media, form in (body or {}).get("content", {}).items():
                    subject = f"{route} {mark} {media}".removesuffix(" application/json")
                    shape(subject, form["schema"], subjects, mark == "<")
                if body and "content" not in body:
                    subjects[f"{route} {mark}"] = []
    for name, schema in sorted(document["components"]["schemas"].items()):
        shape(name, schema, subjects, False)
    return subjects


def _description():
    with tempfile.TemporaryDirectory() as data:
        with closing(Catalog(Path(data, "catalog.db"), FEATURES)) as catalog:
            secret = catalog[Tokens].create(Token(role="admin"), int(time.time()))[1]
        with Server(data, "--auth") as server:
            headers = {"Authorization": f"Bearer {secret}"}
            return json.loads(server.request("/api/v1/openapi.json", None, headers)[1])


def shape(subject, schema, subjects, is_taken):
    facts = subjects.setdefault(subject, [])
    if "properties" not in schema:
        facts += _field("is", schema, subjects, subject, is_taken) if schema else []
        return
    facts += [_needs(schema["required"])] * is_taken
    for name, field in schema["properties"].items():
        mark = "?" * (not is_taken and name not in schema["required"])
        facts += _field(name, field, subjects, f"{subject} .{name}", is_taken, mark)


def _field(name, schema, subjects, subject, is_taken, mark=""):
    """The facts of one field. The objects inside it become subjects of their own."""
    values = []

    def spelt(one):
        if "$ref" in one:
            return one["$ref"].rpartition("/")[2]
        if "anyOf" in one:
            return "|".join(map(spelt, one["anyOf"]))
        if "items" in one:
            return f"[{spelt(one['items'])}]"
        if "properties" in one:
            shape(subject, one, subjects, is_taken)
            return "object"
        if "additionalProperties" in one:
            return f"{{{spelt(one['additionalProperties'])}}}"
        values.extend(value for value in one.get("enum", ()) if value is not None)
        types = one.get("type", "any")
        return "|".join(_TYPES.get(t, t) for t in (types if isinstance(types, list) else [types]))

    return [f"{name}{mark}:{spelt(schema)}", *(f"{name}={v}".replace(" ", "_") for v in values)]


def metric_table():
    """A stored integer is the value in `unit` times `scale`. `of` are the kinds of entity."""
    table = {
        f"{one.id} {one.name}": [
            one.kind.name.lower(),
            f"unit={one.unit}",
            f"scale={one.scale}",
            f"range={one.low}..{one.high}",
            *[f"alarm_bits={one.alarm_bits}"] * bool(one.alarm_bits),
            *(f"of={kind}" for kind in one.entities),
        ]
        for one in metrics.METRICS
    }
    families = *exposition.FAMILIES, exposition.XID, exposition.XID_TIME, exposition.JOB_SHARE
    return table | {
        "for Prometheus": sorted(f"{one.name}:{one.type}" for one in families),
        "default alert rules": sorted(DEFAULT_RULES),
    }


def protocol():
    """See docs/protocol.md. `1:` is a record's first field after its type."""
    subjects = {
        "frame": [
            f"magic={frames.MAGIC.decode()}",
            f"version={frames.VERSION}",
            f"header={frames.HEADER.format}",
            f"port={frames.DEFAULT_PORT}",
            *(f"{one.name}={one.value}" for one in frames.FrameType),
        ],
        "sources": [f"{one.name.lower()}={one.value}" for one in records.Source],
        "kinds": list(metrics.ENTITY_KINDS),
        "records": [
            f"earliest={records.EARLIEST}",
            f"first_optional_type={records.FIRST_OPTIONAL_TYPE}",
            f"first_custom_metric={metrics.FIRST_CUSTOM_ID}",
            f"rollup_columns={records.ROLLUP_COLUMNS}",
            *(f"width={width}" for width in records.ROLLUP_WIDTHS),
            *(f"via={origin}" for origin in records.LINK_ORIGINS),
        ],
        **{f"{n} {one.__name__}": _fields(one) for one, n in records.RECORD_TYPES.items()},
        "Hold": _fields(records.Hold),
        "Batch": _fields(records.Batch),
        "a job's fields": [f"{name}:{one.__name__}" for name, one in records.JOB_FIELDS.items()],
        "a run's message": [
            f"magic={messages.MAGIC.decode()}",
            f"version={messages.VERSION}",
            f"header=<{len(messages.MAGIC)}s{messages.FORMAT._header.format[1:]}",
            _needs(messages.Message._fields),
            *(f"state={state}" for state in messages.STATES),
        ],
        "its worker": [_needs(messages.Worker._fields)],
    }
    return subjects | {"limits": [f"{name}={getattr(limits, name)}" for name in _SENDERS_LIMITS]}


_SENDERS_LIMITS = (
    *("FRAME_BYTES", "DECOMPRESSED_BYTES", "RECORDS_IN_BATCH", "VALUES_IN_BATCH"),
    *("METRICS_IN_RECORD", "INTERVAL_S", "RECORD_SPAN_S", "FUTURE_S", "NAME_CHARS", "TEXT_CHARS"),
    *("LABELS_ON_ENTITY", "HOSTS_IN_JOB", "HOLDS_IN_JOB", "PEERS_IN_RECORD"),
)


def _fields(record):
    return [f"{place}:{name}" for place, name in enumerate(record._fields, 1)]


PARTS = {
    "python": python,
    "commands": commands,
    "routes": routes,
    "metrics": metric_table,
    "protocol": protocol,
    "outputs": outputs,
}
