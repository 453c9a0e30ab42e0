"""How fast unavailable GPUs use up the budget that an objective leaves."""

from collections.abc import Iterator

from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.inventory.scoped_index import united
from fastcol_server.core.inventory.timeline import Range, subtract
from fastcol_server.core.util.grouping import grouped
from fastcol_server.core.util.wording import format_length
from fastcol_server.features.alerts.config import fits
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.rules import CRITICAL, Rule
from fastcol_server.features.alerts.silences import DRAINED, FAILED, MAINTENANCE
from fastcol_server.features.alerts.subjects import SITE, Finding, Firing
from fastcol_server.features.alerts.tables.incidents import Incidents

OF_GPUS = ("gpu_lost", "gpu_hung", "gpu_missing", "remap_failed", "reset_required")
OF_HOSTS = ("agent_silent", "host_silent")
SHORT_WINDOWS = 12  # in a long one; the short one lets the alert clear soon after the cause does


def check_burn(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """A drain counts only where the rule is a warning, since a drained node must not page."""
    now = context.now
    excused = (MAINTENANCE, DRAINED) if rule.severity == CRITICAL else (MAINTENANCE,)
    ended = context.catalog[Incidents].ended_after(EVERYTHING, now - rule.over_s)
    faults = grouped(
        (alert.entity if alert.kind == "gpu" else alert.host, (alert.since, alert.until or now))
        for alert in context.alerts + ended
        if (alert.rule in OF_GPUS and alert.kind == "gpu") or alert.rule in OF_HOSTS
    )
    lost: list[Range] = []
    count = 0
    for host, gpus in context.gpus_of_host.items():
        for gpu in gpus:
            if fits(rule.where, gpu.labels):
                count += 1
                intervals = context.silencer.intervals(host, gpu.labels)
                out = [one[:2] for one in intervals if one.kind in (DRAINED, FAILED)]
                holes = [one[:2] for one in intervals if one.kind in excused]
                for start, end in united(out + faults[host] + faults[gpu.entity]):
                    lost += subtract(start, min(end, now), holes)

    def share(seconds: int) -> float:
        return sum(max(0, end - max(start, now - seconds)) for start, end in lost) / count / seconds

    budget = 1 - rule.objective / 100
    windows = rule.over_s, rule.over_s // SHORT_WINDOWS
    if count and min(map(share, windows)) > (rule.above or 0) * budget:
        yield Firing(
            SITE,
            f"{1 - share(rule.over_s):.1%} of {count:,} GPUs were available over "
            f"{format_length(rule.over_s)}, which burns the budget of {rule.objective:g}% at "
            f"{share(rule.over_s) / budget:.1f} times its rate",
        )
