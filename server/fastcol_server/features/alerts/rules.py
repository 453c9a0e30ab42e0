"""A rule, as the config file or the defaults give it."""

import re
from collections.abc import Mapping
from typing import Any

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
_WINDOW_TYPES = ("idle", "burn", "missing", "unheard")  # with no metric, but read by 30 s windows


class Bound:
    def __init__(self, table: Table, has_metric: bool = True) -> None:
        self.metric = table.text("metric") if has_metric else ""
        self.above, self.below = table.number("above"), table.number("below")
        if has_metric and self.above is None and self.below is None:
            raise BadInput(f"[{table.name}] needs 'above' or 'below'")


class Rule(Bound):
    def __init__(self, name: str, of_type: str, table: Table) -> None:
        super().__init__(table, has_metric="metric" in KEYS[of_type])
        self.name, self.type, self.where = name, of_type, table.where()
        self.title = table.text("title", name.replace("_", " ").capitalize())
        self.severity = table.text("severity", WARNING, (CRITICAL, WARNING))
        # How long it must hold before it fires, and how long it goes on firing afterwards.
        self.for_s = table.duration("for", "0s", "0s", "1d")
        self.keep_s = table.duration("keep", "0s", "0s", "7d")
        reads_windows = "metric" in KEYS[of_type] or of_type in _WINDOW_TYPES
        usual, least = "1h" if of_type in EVENT_TYPES else "5m", "30s" if reads_windows else "1s"
        self.over_s = table.duration("over", usual, least, "1d")
        self.latch = table.flag("latch")  # it fires until the fault is repaired
        self.ask = table.flag("ask")  # the closed loop proposes its command
        self.spreads = table.flag("spreads")  # one cause may set it off on many hosts at once
        self.source = table.text("source", "agent", ("agent", "scrape", "push"))
        self.stopped = table.flag("stopped")
        self.objective = table.between("objective", 99, 50, 99.999)
        self._read_verdict(table)
        self._read_series(table)
        self._read_event(table)

    def _read_verdict(self, table: Table) -> None:
        self.layer = table.text("layer", among=LAYERS) if "layer" in table.entries else None
        self.advice = table.text("advice", "") or None
        if self.advice:
            table.require(self.layer, "advice", "left out unless the rule has a 'layer'")
        # A warning is critical when its job's verdict has one of these causes.
        self.pages_if = table.texts("pages-if")
        table.require({*self.pages_if} <= CAUSES.keys(), "pages-if", f"among {', '.join(CAUSES)}")

    def _read_series(self, table: Table) -> None:
        known = BY_NAME.get(self.metric)
        kinds = known.entities if known else ENTITY_KINDS
        self.kinds = table.texts("kind") or [kind for kind in kinds if kind != "mig"]
        wanted = f"among {', '.join(kinds)} for {self.metric}"
        table.require({*self.kinds} <= {*kinds}, "kind", wanted)
        is_counter, is_mask = (known and known.kind == kind for kind in (Kind.COUNTER, Kind.MASK))
        figures = FIGURES if is_counter else FIGURES[:1] if is_mask else FIGURES[:-1]
        self.figure = table.text("figure", "mean", figures)
        self.bits = 0
        if "bits" in table.entries:
            table.require(is_mask, "bits", "left out unless the metric is a mask")
            self.bits = int(table.between("bits", 1, 1, 2**24 - 1))
        if self.type in ("baseline", "peers"):
            for key, distance in ("above", self.above), ("below", self.below):
                table.require((distance or 0) >= 0, key, "a distance, so 0 or more")
        self.relative, self.given = table.flag("relative"), table.text("given", "")
        self.peer_labels = table.texts("among") or ["host"]
        self.only_if: Bound | None = None
        if "only-if" in table.entries:
            keys = "metric", "above", "below"
            self.only_if = Bound(Table(f"{table.name}.only-if", table.entries["only-if"], keys))

    def _read_event(self, table: Table) -> None:
        self.event = table.text("event") if "event" in KEYS[self.type] else ""
        fields: dict[str, dict[str, Any]] = {
            "has": dict.fromkeys(table.texts("has")),  # None stands for any value
            **{key: table.choices(key) for key in ("match", "or-match", "unless")},
        }
        for key, names in fields.items():
            table.require(all(map(is_name, names)), key, "made of the names of an event's fields")
        has, match, or_match, self.unless = fields.values()
        if "or-match" in table.entries:
            table.require(match, "or-match", "left out unless the rule has a 'match'")
        self.match, self.or_match = has | match, or_match and has | or_match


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
            rules.append(Rule(name, of_type, table))
    return rules


def _type(name: str, own: Mapping[str, Any], default: Mapping[str, Any]) -> str:
    if not default and not own.keys() & {"metric", "event"}:
        raise BadInput(
            f"[rules.{name}] needs a 'metric' or an 'event', since it is none of the default "
            f"rules: {', '.join(DEFAULT_RULES)}"
        )
    first = default or own
    usual = first.get("type", "event" if "event" in first else "threshold")
    table = Table(f"rules.{name}", {"type": own.get("type", usual)}, ["type"])
    return table.text("type", among=(usual,) if default else OWN_TYPES)
