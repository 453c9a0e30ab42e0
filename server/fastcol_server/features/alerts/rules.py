"""A rule, as the config file or the defaults give it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME, ENTITY_KINDS, Kind
from fastcol_server.features.alerts.config import Table
from fastcol_server.features.alerts.defaults import DEFAULT_RULES
from fastcol_server.features.diagnosis.suspects import CAUSES

CRITICAL, WARNING = "critical", "warning"
LAYERS = ("gpu", "host", "nic", "switch", "application")
FIGURES = ("mean", "min", "max", "increase")

_COMMON = ("type", "enabled", "title", "severity", "over", "for", "keep", "where")
_OF_PARTS = ("layer", "advice", "ask", "spreads", "pages-if")
_SERIES = ("metric", "kind", "above", "below", "only-if", *_OF_PARTS)
# The further keys of each type. A site's own rules have one of the first four.
KEYS = {
    "threshold": (*_SERIES, "figure", "bits", "latch"),
    "event": ("event", "match", "or-match", "unless", "has", "latch", *_OF_PARTS),
    "baseline": (*_SERIES, "relative", "given"),
    "peers": (*_SERIES, "relative", "among"),
    "follower": ("event", "match", *_OF_PARTS),
    "lost": ("event", *_OF_PARTS),
    "missing": _OF_PARTS,
    "unheard": _OF_PARTS,
    "probe": _OF_PARTS,
    "failing": _OF_PARTS,
    "silent": ("source", "stopped", *_OF_PARTS),
    "skew": ("above", *_OF_PARTS),
    "idle": ("above", "layer", "advice"),
    "burn": ("objective", "above"),
    "loop": ("above",),
    "stuck": (),
    "fault": (),
    "disk": (),
}
OWN_TYPES = tuple(KEYS)[:4]
EVENT_TYPES = ("event", "follower")


class Bound(NamedTuple):
    metric: str
    above: float | None
    below: float | None


class Rule(NamedTuple):
    name: str
    type: str
    title: str
    severity: str
    over_s: int
    for_s: int  # how long it must hold before it fires
    keep_s: int  # how long it goes on firing afterwards
    latches: bool  # it fires until the fault is repaired
    where: Mapping[str, Sequence[str]]
    layer: str | None
    advice: str | None  # goes with the verdict that the layer makes
    asks: bool  # the closed loop proposes its command
    spreads: bool  # one cause may set it off on many hosts at once
    pages_if: Sequence[str]  # a warning is critical when its job's verdict has such a cause
    metric: str
    kinds: Sequence[str]
    figure: str
    bits: int
    above: float | None
    below: float | None
    relative: bool
    only_if: Bound | None
    given: str
    among: Sequence[str]
    event: str
    match: Mapping[str, Sequence[object] | None]  # None: any value
    or_match: Mapping[str, Sequence[object] | None]
    unless: Mapping[str, Sequence[object]]
    source: str
    stopped: bool
    objective: float


def parse_rules(tables: object) -> list[Rule]:
    """A table with a default rule's name changes that rule."""
    if not isinstance(tables, Mapping):
        raise BadInput("each rule needs a table of its own, as in [rules.hot_memory]")
    rules = []
    for name in {**DEFAULT_RULES, **tables}:
        own, default = tables.get(name, {}), DEFAULT_RULES.get(name, {})
        if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
            raise BadInput(f"[rules.{name}]: a rule's name has letters, digits and underscores")
        if not isinstance(own, Mapping):
            raise BadInput(f"[rules.{name}] must be a table, not {own!r}")
        of_type = _type(name, own, default)
        if "match" in own:  # it replaces all that the default rule matches
            default = {key: value for key, value in default.items() if key != "or-match"}
        table = Table(f"rules.{name}", {**default, **own}, (*_COMMON, *KEYS[of_type]))
        if table.flag("enabled", True):
            rules.append(_rule(name, of_type, table))
    return rules


def _type(name: str, own: Mapping[str, Any], default: Mapping[str, Any]) -> str:
    if not default and not own.keys() & {"metric", "event"}:
        raise BadInput(
            f"[rules.{name}] needs a 'metric' or an 'event', since it is none of the default "
            f"rules: {', '.join(DEFAULT_RULES)}"
        )
    first = default or own
    usual = first.get("type", "event" if "event" in first else "threshold")
    allowed = (usual,) if default else OWN_TYPES
    return Table(f"rules.{name}", {"type": own.get("type", usual)}, ["type"]).text(
        "type", among=allowed
    )


def _rule(name: str, of_type: str, table: Table) -> Rule:
    is_series = "metric" in KEYS[of_type]
    metric, above, below = _bound(table) if is_series else ("", table.number("above"), None)
    known = BY_NAME.get(metric)
    allowed = known.entities if known else ENTITY_KINDS
    kinds = table.texts("kind") or [kind for kind in allowed if kind != "mig"]
    if not {*kinds} <= {*allowed}:
        raise table.wrong("kind", f"among {', '.join(allowed)} for {metric}")
    is_counter, is_mask = (known and known.kind == kind for kind in (Kind.COUNTER, Kind.MASK))
    figures = FIGURES if is_counter else FIGURES[:1] if is_mask else FIGURES[:-1]
    if "bits" in table.entries and not is_mask:
        raise table.wrong("bits", "left out unless the metric is a mask")
    if of_type in ("baseline", "peers") and min(above or 0, below or 0) < 0:
        raise table.wrong("above" if (above or 0) < 0 else "below", "a distance, so 0 or more")
    only_if = table.entries.get("only-if")
    choices = {key: table.choices(key) for key in ("match", "or-match", "unless")}
    for key, fields in (*choices.items(), ("has", table.texts("has"))):
        if not all(map(is_name, fields)):
            raise table.wrong(key, "made of the names of an event's fields")
    if not {*table.texts("pages-if")} <= CAUSES.keys():
        raise table.wrong("pages-if", f"among {', '.join(CAUSES)}")
    if table.text("advice", "") and "layer" not in table.entries:
        raise table.wrong("advice", "left out unless the rule has a 'layer'")
    if "or-match" in table.entries and not choices["match"]:
        raise table.wrong("or-match", "left out unless the rule has a 'match'")
    has = dict.fromkeys(table.texts("has"))
    least = "30s" if is_series or of_type in ("idle", "burn", "missing", "unheard") else "1s"
    return Rule(
        name=name,
        type=of_type,
        title=table.text("title", name.replace("_", " ").capitalize()),
        severity=table.text("severity", WARNING, (CRITICAL, WARNING)),
        over_s=table.duration("over", "1h" if of_type in EVENT_TYPES else "5m", least, "1d"),
        for_s=table.duration("for", "0s", "0s", "1d"),
        keep_s=table.duration("keep", "0s", "0s", "7d"),
        latches=table.flag("latch"),
        where=table.where(),
        layer=table.text("layer", among=LAYERS) if "layer" in table.entries else None,
        advice=table.text("advice", "") or None,
        asks=table.flag("ask"),
        spreads=table.flag("spreads"),
        pages_if=table.texts("pages-if"),
        metric=metric,
        kinds=kinds,
        figure=table.text("figure", "mean", figures),
        bits=int(table.between("bits", 0, 1, 2**24 - 1)),
        above=above,
        below=below,
        relative=table.flag("relative"),
        only_if=None
        if only_if is None
        else _bound(Table(f"{table.name}.only-if", only_if, ("metric", "above", "below"))),
        given=table.text("given", ""),
        among=table.texts("among") or ["host"],
        event=table.text("event", None if "event" in KEYS[of_type] else ""),
        match={**has, **choices["match"]},
        or_match={**has, **choices["or-match"]} if choices["or-match"] else {},
        unless=choices["unless"],
        source=table.text("source", "agent", ("agent", "scrape", "push")),
        stopped=table.flag("stopped"),
        objective=table.between("objective", 99, 50, 99.999),
    )


def _bound(table: Table) -> Bound:
    bound = Bound(table.text("metric"), table.number("above"), table.number("below"))
    if bound.above is None and bound.below is None:
        raise BadInput(f"[{table.name}] needs 'above' or 'below'")
    return bound
