"""Lost GPUs, silent senders and wrong clocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcol.metrics import WINDOW_S
from fastcol_server.core.query.live import FRESH_S, edges_back, reporting
from fastcol_server.core.util.wording import format_length
from fastcol_server.features.alerts.checks.events import by_subject, listed, told
from fastcol_server.features.alerts.config import fits
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.subjects import (
    Finding,
    Firing,
    Subject,
    Unknown,
    of_host,
    of_span,
)

BACK = "gpu_back"
HEARD_WITHIN_S = 45
SKEW_MAX_S = 45
FAILING = ("down", "failing", "partly failing", "connecting")
POLLED_WITHIN_S = 900


def check_lost(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """An agent that is restarted never says that its GPU is back, but its data does."""
    lost = {
        key: Firing(Subject(key, a.kind, a.place, a.labels, a.entity), a.summary, a.since, a.events)
        for key, a in context.open[rule.name].items()
    }
    for subject, events in by_subject(rule, context, [rule.event, BACK]):
        # A GPU that fails before its UUID is known has its events on the host, with the others'.
        latest = {event.fields.get("gpu"): event for event in events}
        if ailing := [event for event in latest.values() if event.name != BACK]:
            lost[subject.key] = Firing(subject, told(ailing), ailing[-1].time, listed(ailing))
        else:
            lost.pop(subject.key, None)
    for one in lost.values():
        if not _has_recovered(context, one.subject, max(event["time"] for event in one.events)):
            yield one


def _has_recovered(context: EvalContext, subject: Subject, since: int) -> bool:
    gpu, after = context.live.by_entity.get(subject.entity or 0), since + WINDOW_S
    if gpu and gpu.kind == "gpu":
        edges = edges_back(context.now, min(FRESH_S, context.now - after - WINDOW_S))
        return bool(edges[0] < edges[1] and reporting(context.store, [gpu], edges).any())
    if subject.host not in context.agents:
        return since < context.now - 86_400
    agent = context.agents[subject.host]
    is_well = agent["status"].get("state") == "sampling" and not agent["status"].get("gpus_failing")
    return is_well and agent["last_seen"] + (agent["skew"] or 0) > after


def check_missing(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """A card that is gone after a reboot raises no event."""
    gpus = context.live.of_kind["gpu"]
    seen = reporting(context.store, gpus, edges_back(context.now, rule.over_s, rule.over_s // 2))
    alive = {gpus[at].labels["host"] for at in np.flatnonzero(seen[:, 1])}
    for at in context.chosen(rule, "gpu", ~(seen[:, 0] | seen[:, 1])):
        subject = of_span(gpus[at])
        host = gpus[at].labels["host"]
        if context.timing.put_off > context.now - rule.over_s:
            yield Unknown(subject.key)
        elif host in alive:
            yield Firing(
                subject, f"no data for {format_length(rule.over_s)}, unlike the host's other GPUs"
            )
        elif state := _state_while_prompt(context, context.agents.get(host)):
            cause = "finds no driver" if state == "waiting" else "is running"
            yield Firing(
                subject, f"no data for {format_length(rule.over_s)}, and the agent {cause}"
            )
        else:
            yield Unknown(subject.key)


def _state_while_prompt(context: EvalContext, agent: dict[str, Any] | None) -> str | None:
    """None unless its GPUs' data would be here by now. A detached agent has let go on purpose."""
    if not agent or agent["last_seen"] < context.now - HEARD_WITHIN_S:
        return None
    state = agent["status"].get("state")
    is_prompt = abs(agent["skew"] or 0) <= SKEW_MAX_S and not agent["status"].get("spooled_bytes")
    return state if is_prompt and state in ("sampling", "waiting") else None


def check_silent(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    over_s = rule.over_s if rule.source == "agent" else max(rule.over_s, 3 * context.timing.poll_s)
    for sender in context.senders:
        host, last = sender["host"], sender["last_seen"]
        if sender["source"] == rule.source and last <= context.now - over_s:
            has_stopped = sender["status"].get("state") == "stopped"
            is_expected = has_stopped == rule.stopped and host not in context.live.vacated
            if is_expected and fits(rule.where, context.labels_of(host)):
                yield _silence(context, host, over_s, last)


def check_unheard(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """For hosts that have an exporter in place of an agent, and so no heartbeat."""
    hosts = {host: own for host, own in context.gpus_of_host.items() if host not in context.agents}
    gpus = [gpu for own in hosts.values() for gpu in own]
    seen = reporting(context.store, gpus, edges_back(context.now, rule.over_s))
    for host in sorted(hosts.keys() - {gpus[at].labels["host"] for at in np.flatnonzero(seen)}):
        if fits(rule.where, context.labels_of(host)):
            yield _silence(context, host, rule.over_s, context.now - rule.over_s)


def _silence(context: EvalContext, host: str, over_s: int, last: int) -> Finding:
    """Time in which the server was down or full, or the host out of service, does not count."""
    subject = of_host(host, context.labels_of(host))
    since = max(
        last, context.timing.started, context.timing.put_off, context.silencer.unmuted_at(host)
    )
    if since > context.now - over_s:
        return Unknown(subject.key)
    return Firing(subject, f"nothing has come for over {format_length(over_s)}", since)


def check_failing(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """The server's own pollers go on reporting when their targets do not answer."""
    for sender in context.senders:
        host, status = sender["host"], sender["status"]
        if sender["source"] == "scrape" and status.get("state") in FAILING:
            is_polled = sender["last_seen"] >= context.now - POLLED_WITHIN_S
            if is_polled and fits(rule.where, labels := context.labels_of(host)):
                yield Firing(of_host(host, labels), str(status.get("error") or status["state"]))


def check_skew(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """Rules go by the server's clock, and would not see such a host's latest data."""
    for host, agent in context.agents.items():
        skew, labels = agent["skew"] or 0, context.labels_of(host)
        is_heard = agent["last_seen"] >= context.now - rule.over_s
        if is_heard and abs(skew) > (rule.above or 0) and fits(rule.where, labels):
            way = "ahead of" if skew > 0 else "behind"
            yield Firing(of_host(host, labels), f"{format_length(abs(skew))} {way} the server's")
