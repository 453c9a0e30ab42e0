"""Alerts about the closed loop, and about alerting itself."""

from collections.abc import Iterator

from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.util.wording import format_length
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.rules import WARNING, Rule
from fastcol_server.features.alerts.subjects import Finding, Firing, Subject, of_host
from fastcol_server.features.alerts.tables.actions import FAILED, HELD, REFUSED, Actions

USUAL_DAYS = 30
UNUSUAL = 3  # times the usual number
_LOOP = Subject("loop", "site", "the closed loop")


def check_loop(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    if context.dry_run is None:
        return
    start = context.now - rule.over_s
    runs = context.catalog[Actions].runs(start - USUAL_DAYS * DAY_S, context.dry_run)
    recent = sum(time >= start for time in runs)
    usual = (len(runs) - recent) * rule.over_s / (USUAL_DAYS * DAY_S)
    if recent > max(rule.above or 0, UNUSUAL * usual):
        yield Firing(
            _LOOP,
            f"it {'would have' if context.dry_run else 'has'} acted {recent} times in "
            f"{format_length(rule.over_s)}, against a mean of {usual:.1f} in the "
            f"{USUAL_DAYS} days before",
            severity=WARNING if context.dry_run else None,
        )


def check_stuck(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """It lasts as long as the fault that the action was for."""
    first: dict[str | None, int] = {}
    for alert in context.alerts:
        if alert.number and alert.rule != rule.name:
            first.setdefault(alert.host, alert.number)
    latest = {one.host: one for one in context.actions()}
    for host, action in latest.items():
        is_open = first.get(host, action.alert + 1) <= action.alert
        if action.state in (FAILED, HELD, REFUSED) and is_open:
            yield Firing(
                of_host(host, context.labels_of(host)),
                f"action {action.number} is {action.state}: {action.note}",
                severity=WARNING if action.dry_run else None,
            )


def check_fault(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    for what, problem in context.faults.items():
        yield Firing(Subject(what, "site", what), problem)
