"""Scheduled nccl-tests runs. Their results arrive as files, so this rule alone reads imports."""

from collections.abc import Iterator

from fastcol import limits
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.features.alerts.config import fits
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.subjects import Finding, Firing, host_key, of_host
from fastcol_server.features.diagnosis.probes import RESULTS_MAX, compare

BASELINE_S = 30 * DAY_S


def check_probe(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    period = context.now - BASELINE_S, context.now + limits.FUTURE_S + 1
    events = context.catalog.events.find(EVERYTHING, *period, {"name": ["nccl_test"]}, RESULTS_MAX)
    for row in reversed(compare(events)):  # a host's worst comes last, and stays
        host = row["host"]
        since = max(
            context.now - rule.over_s, context.over_until(rule.name, host_key(host), host) + 1
        )
        if row["verdict"] not in ("slow", "failed") or row["time"] < since:
            continue
        if host in context.live.host_labels and fits(rule.where, labels := context.labels_of(host)):
            outcome = "failed"
            if row["verdict"] == "slow":
                outcome = f"reached {row['busbw']:g} GB/s, {row['ratio']:.0%} of what is usual"
            yield Firing(of_host(host, labels), f"{row['test'] or 'a test'} {outcome}", row["time"])
