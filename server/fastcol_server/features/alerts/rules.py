"""A rule, as the config file or the defaults give it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Struct, field

from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME, ENTITY_KINDS, WINDOW_S, Kind
from fastcol_server.features.alerts.config import (
    Choices,
    Flag,
    Number,
    Text,
    Texts,
    among,
    between,
    duration,
    read_table,
    wrong,
)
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


class Bound(Struct):
    metric: Text = ""
    above: Number | None = None
    below: Number | None = None


class Rule(Bound, rename="kebab"):
    name: str = ""
    type: Text = ""
    enabled: Flag = True
    title: Text = ""
    severity: Annotated[str, among(CRITICAL, WARNING)] = WARNING
    over_s: Annotated[int, duration("1s", "1d")] = field(name="over", default=0)
    # How long it must hold before it fires, and how long it goes on firing afterwards.
    for_s: Annotated[int, duration("0s", "1d")] = field(name="for", default=0)
    keep_s: Annotated[int, duration("0s", "7d")] = field(name="keep", default=0)
    latch: Flag = False  # it fires until the fault is repaired
    where: Choices = {}
    layer: Annotated[str, among(*LAYERS)] | None = None
    advice: Text | None = None  # goes with the verdict that the layer makes
    ask: Flag = False  # the closed loop proposes its command
    spreads: Flag = False  # one cause may set it off on many hosts at once
    pages_if: Texts = []  # a warning is critical when its job's verdict has such a cause
    kinds: Texts = field(name="kind", default=[])
    figure: Text = "mean"
    bits: Annotated[int, between(1, 2**24 - 1)] = 0
    relative: Flag = False
    only_if: Any | None = None  # a Bound
    given: Text = ""
    peer_labels: Texts = field(name="among", default=[])
    event: Text = ""
    has: Texts = []
    match: Choices = {}
    or_match: Choices = {}
    unless: Choices = {}
    source: Annotated[str, among("agent", "scrape", "push")] = "agent"
    stopped: Flag = False
    objective: Annotated[float, between(50, 99.999)] = 99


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
        rule = read_table(f"rules.{name}", {**default, **own}, Rule, (*_COMMON, *KEYS[of_type]))
        if rule.enabled:
            rule.name, rule.type = name, of_type
            _complete(rule, f"rules.{name}")
            rules.append(rule)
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
    if (given := own.get("type", usual)) not in allowed:
        raise wrong(f"rules.{name}", "type", f"one of {', '.join(allowed)}, not {given!r}")
    return str(given)


def _complete(rule: Rule, table: str) -> None:
    """Fills in the defaults, and makes the checks, that depend on other keys."""
    is_series, known = "metric" in KEYS[rule.type], BY_NAME.get(rule.metric)
    kinds = known.entities if known else ENTITY_KINDS
    rule.kinds = rule.kinds or [kind for kind in kinds if kind != "mig"]
    rule.title = rule.title or rule.name.replace("_", " ").capitalize()
    rule.over_s = rule.over_s or (3600 if rule.type in EVENT_TYPES else 300)
    rule.peer_labels = rule.peer_labels or ["host"]
    if is_series:
        _check_bound(rule, table)
    if rule.only_if is not None:
        rule.only_if = read_table(f"{table}.only-if", rule.only_if, Bound)
        _check_bound(rule.only_if, f"{table}.only-if")
    is_counter, is_mask = (known and known.kind == kind for kind in (Kind.COUNTER, Kind.MASK))
    figures = FIGURES if is_counter else FIGURES[:1] if is_mask else FIGURES[:-1]
    reads_windows = is_series or rule.type in ("idle", "burn", "missing", "unheard")
    is_distance, of_fields = (
        rule.type in ("baseline", "peers"),
        "made of the names of an event's fields",
    )
    for key, is_right, wanted in (
        ("kind", {*rule.kinds} <= {*kinds}, f"among {', '.join(kinds)} for {rule.metric}"),
        ("figure", rule.figure in figures, f"one of {', '.join(figures)}, not {rule.figure!r}"),
        ("bits", is_mask or not rule.bits, "left out unless the metric is a mask"),
        ("over", rule.over_s >= WINDOW_S or not reads_windows, "a duration from 30s to 1d"),
        ("above", not is_distance or (rule.above or 0) >= 0, "a distance, so 0 or more"),
        ("below", not is_distance or (rule.below or 0) >= 0, "a distance, so 0 or more"),
        ("event", rule.event or "event" not in KEYS[rule.type], "given as text"),
        ("has", all(map(is_name, rule.has)), of_fields),
        ("match", all(map(is_name, rule.match)), of_fields),
        ("or-match", all(map(is_name, rule.or_match)), of_fields),
        ("unless", all(map(is_name, rule.unless)), of_fields),
        ("or-match", rule.match or not rule.or_match, "left out unless the rule has a 'match'"),
        ("pages-if", {*rule.pages_if} <= CAUSES.keys(), f"among {', '.join(CAUSES)}"),
        ("advice", rule.layer or not rule.advice, "left out unless the rule has a 'layer'"),
    ):
        if not is_right:
            raise wrong(table, key, wanted)
    any_value: dict[str, Any] = dict.fromkeys(rule.has)
    rule.match, rule.or_match = any_value | rule.match, rule.or_match and any_value | rule.or_match


def _check_bound(bound: Bound, table: str) -> None:
    if not bound.metric:
        raise wrong(table, "metric", "given as text")
    if bound.above is None and bound.below is None:
        raise BadInput(f"[{table}] needs 'above' or 'below'")
