"""Finds the evidence that ends faults: a host's reboot, and a GPU's reset."""

from collections.abc import Iterator

import numpy as np

from fastcol import limits
from fastcol.metrics import BY_NAME, WINDOW_S
from fastcol.sources.logs.faults import RECOVERY_XID
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.live import edges_back, read_each
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.subjects import host_key
from fastcol_server.features.alerts.tables.recent_events import RecentEvents
from fastcol_server.features.alerts.tables.repairs import EVERY_RULE, Repair

REBOOTED, RESET = "host rebooted", "GPU reset"
RESET_FLAGS = ("reset_required", "remap_pending")  # only a reset clears these
FLAGS_BACK_S = 600
JITTER_S = 5


def reboots(context: EvalContext) -> Iterator[Repair]:
    """A boot keeps the earliest time that was told for it, since the host's clock may step."""
    for host, agent in context.agents.items():
        mark, time = agent["status"].get("boot_id"), agent["status"].get("booted")
        if type(mark) is not str or type(time) is not int or not 0 < time <= context.now:
            continue
        known = context.repairs.get((host_key(host), EVERY_RULE))
        if not known or (time < known.time - JITTER_S if mark == known.mark else time > known.time):
            yield Repair(host_key(host), EVERY_RULE, time, REBOOTED, mark)


def resets(context: EvalContext) -> Iterator[Repair]:
    """The driver has asked for a reset, and asks no longer."""
    for key, time in sorted((*_cleared_flags(context), *_withdrawn_actions(context))):
        known = context.repairs.get((key, EVERY_RULE))
        if not known or time > known.time:
            yield Repair(key, EVERY_RULE, time, RESET)


def _cleared_flags(context: EvalContext) -> Iterator[tuple[str, int]]:
    edges = edges_back(context.now, *range(FLAGS_BACK_S, -1, -WINDOW_S))
    for flag in RESET_FLAGS:
        flagged = [
            (alert, span)
            for alert in context.alerts
            if alert.metric == flag and alert.kind == "gpu" and alert.until is None
            if (span := context.live.by_entity.get(alert.entity or 0))
        ]
        read = read_each(context.store, [span for _, span in flagged], [BY_NAME[flag].id], edges)
        for (alert, _), cells in zip(flagged, read[:, 0], strict=True):
            has_data = cells["seconds"] > 0
            last_set = max(np.flatnonzero(has_data & (cells["high"] > 0)), default=-1)
            if (clear := np.flatnonzero(has_data[last_set + 1 :]) + last_set + 1).size:
                # Clear from the first: the reset came at some time after the alert began.
                yield alert.key, int(edges[clear[0]]) - 1 if clear[0] else alert.since


def _withdrawn_actions(context: EvalContext) -> Iterator[tuple[str, int]]:
    if not (alerts := context.open["xid_recovery"].values()):
        return
    period = context.now - FLAGS_BACK_S, context.now + limits.FUTURE_S + 1
    match = {"xid": [RECOVERY_XID], "recovery_action": None}
    events = context.catalog[RecentEvents].find(EVERYTHING, ["xid"], period, match, {})
    latest = {event.entity: event for event in events}
    for alert in alerts:
        event = latest.get(alert.entity or 0)
        if event and event.kind == "gpu" and event.fields["recovery_action"] == 0:
            yield alert.key, event.time
