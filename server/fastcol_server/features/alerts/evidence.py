"""Which hosts the closed loop should take out, and whether that is beyond doubt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastcol_server.core.util.grouping import grouped
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.alerts.command import LoopSettings
from fastcol_server.features.alerts.config import fits
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.tables.actions import Action
from fastcol_server.features.alerts.tables.incidents import Alert

# Rules that see one fault by separate ways. `gpu_lost` and `gpu_missing` are one way.
AGREEING = (
    {"xid_bus", "gpu_lost"},
    {"xid_bus", "gpu_missing"},
    {"xid_memory", "ecc_uncorrected"},
    {"xid_memory", "remap_failed"},
    {"xid_memory", "reset_required"},
    {"ecc_uncorrected", "remap_failed"},
)
NAMED = 4


class Evidence(NamedTuple):
    alerts: Sequence[Alert]  # the agreeing ones first
    doubt: str  # why a person must decide; empty if none need

    @property
    def text(self) -> str:
        told = "; ".join(f"{alert.place}: {alert.summary}" for alert in self.alerts[:NAMED])
        return told + f"; and {len(self.alerts) - NAMED} more" * (len(self.alerts) > NAMED)


def weigh(
    settings: LoopSettings,
    rules: Sequence[Rule],
    context: EvalContext,
    closed: Mapping[str, Action],
) -> dict[str, Evidence]:
    """`closed` has each host's latest action that a person has had the last word on."""
    asking = (one for rule in rules if rule.ask for one in context.open[rule.name].values())
    by_host = grouped(
        (alert.host, alert)
        for alert in asking
        if alert.host and not alert.muted and "port" not in alert.labels
        if not context.silencer.is_out(alert.host)
    )
    namesakes = Counter(map(short_name, context.live.gpus_of_host if by_host else ()))
    found = {}
    for host, alerts in by_host.items():
        if not fits(settings.where, context.labels_of(host)):
            continue
        if before := closed.get(host):  # only a new fault calls for another
            alerts = [alert for alert in alerts if alert.number > before.alert]
            if not alerts:
                continue
        agreeing, doubt = _agreeing(alerts), ""
        if not agreeing:
            doubt = "no two signals agree on a fault of one GPU"
        elif host not in context.live.gpus_of_host:
            doubt = "no GPU of this host has been reporting"
        elif namesakes[short_name(host)] > 1 and "{node}" in " ".join(settings.command):
            doubt = "another host has the same name without its domain"
        elif settings.always_ask:
            doubt = "always-ask is set"
        found[host] = Evidence([*agreeing, *(a for a in alerts if a not in agreeing)], doubt)
    return found


def _agreeing(alerts: Sequence[Alert]) -> list[Alert]:
    for key in dict.fromkeys(alert.key for alert in alerts if alert.kind == "gpu"):
        own = [alert for alert in alerts if alert.key == key]
        for pair in AGREEING:
            if pair <= {alert.rule for alert in own}:
                return [alert for alert in own if alert.rule in pair]
    return []
