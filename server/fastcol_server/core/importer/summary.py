"""What `fastcol import` says of each file, as text and as JSON."""

import dataclasses
import sys
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any

from fastcol_server.core.importer.files.skips import SkipCounts
from fastcol_server.core.importer.files.summary import Summary
from fastcol_server.core.importer.reader import ImportSummary
from fastcol_server.core.util.times import format_time
from fastcol_server.features.jobs.readers.summary import JobSummary

NAMES_SHOWN = 12

Facts = list[tuple[str, str]]
AnySummary = Summary | JobSummary | ImportSummary


def as_json(summary: AnySummary) -> dict[str, Any]:
    def causes(tally: SkipCounts) -> list[dict[str, Any]]:
        return [{"cause": cause, **dataclasses.asdict(seen)} for cause, seen in tally.items()]

    if isinstance(summary, ImportSummary):
        return {
            "format": summary.format,
            "found": dict(summary.found),
            "rows_skipped": summary.skipped.total,
            "skipped": causes(summary.skipped),
            "from": summary.start,
            "to": summary.end,
            "notes": summary.notes,
        }
    own: dict[str, Any]
    if isinstance(summary, JobSummary):
        own = {
            "jobs": summary.jobs,
            "jobs_with_gpus": summary.with_gpus,
            "jobs_without_gpus": summary.without_gpus,
            "jobs_left_out": summary.left_out,
            "steps": summary.steps,
            "repeats": summary.repeats,
            "states": dict(summary.states.most_common()),
            "gpu_hours": round(summary.gpu_hours, 3),
        }
    else:
        own = {
            "rows_ignored": summary.rows_ignored,
            "gpus": summary.gpus,
            "mig_instances": summary.mig_instances,
            "hosts": summary.hosts,
            "intervals_s": sorted(summary.intervals_s),
            "metrics": summary.metrics,
        }
    return {
        "format": summary.format,
        "rows": summary.rows,
        "rows_skipped": summary.skipped.total,
        "skipped": causes(summary.skipped),
        "values_rejected": summary.rejected.total,
        "rejected": causes(summary.rejected),
        **own,
        "zone": summary.zone,
        "from": summary.start,
        "to": summary.end,
        "ignored": summary.ignored,
        "notes": summary.notes,
    }


def as_text(path: str, summary: AnySummary, zone: tzinfo) -> str:
    if isinstance(summary, ImportSummary):
        return _laid_out(f"{path}: {summary.format}", _of_account(summary, zone))
    kept = f"{_many(summary.rows, 'row')} kept, {summary.skipped.total:,} skipped"
    if isinstance(summary, Summary) and summary.rows_ignored:
        kept += f", {summary.rows_ignored:,} of other metrics"
    found, *details = _of_jobs(summary) if isinstance(summary, JobSummary) else _of_log(summary)
    facts = [
        found,
        ("time", f"{format_time(summary.start, zone)} to {format_time(summary.end, zone)}"),
        ("zone", f"{summary.zone}, as the file states none" if summary.zone else "not needed"),
        *details,
        ("ignored", _listed(summary.ignored)),
        *(("skipped", cause) for cause in summary.skipped.describe()),
        *(("rejected", cause) for cause in summary.rejected.describe()),
        *(("note", note) for note in summary.notes),
    ]
    return _laid_out(f"{path}: {summary.format}, {kept}", facts)


def _laid_out(heading: str, facts: Facts) -> str:
    lines = [f"  {name:<9}{text}" for name, text in facts if text]
    return _printable("\n".join([heading, *lines]))


def _of_account(account: ImportSummary, zone: tzinfo) -> Facts:
    times = [format_time(one, zone) for one in (account.start, account.end) if one is not None]
    return [
        ("found", ", ".join(f"{noun}: {n:,}" for noun, n in account.found.items()) or "nothing"),
        ("time", " to ".join(times)),
        *(("skipped", cause) for cause in account.skipped.describe()),
        *(("note", note) for note in account.notes),
    ]


def _of_log(summary: Summary) -> Facts:
    gpus = _many(summary.gpus, "GPU")
    if summary.mig_instances:
        gpus += " and " + _many(summary.mig_instances, "MIG instance")
    hosts = "host" if len(summary.hosts) == 1 else f"{len(summary.hosts)} hosts:"
    metrics = [
        name if column == name else f"{name} ({column})" for name, column in summary.metrics.items()
    ]
    return [
        ("found", f"{gpus} on {hosts} {_listed(summary.hosts)}"),
        ("interval", _listed([f"{seconds} s" for seconds in sorted(summary.intervals_s)])),
        ("metrics", ", ".join(metrics)),
    ]


def _of_jobs(summary: JobSummary) -> Facts:
    found = f"{_many(summary.jobs, 'job')}: {summary.with_gpus:,} with GPUs"
    found += f" ({summary.gpu_hours:,.1f} GPU-hours)"
    if summary.without_gpus:
        found += f", {summary.without_gpus:,} with none (--gpu-jobs-only leaves them out)"
    if unknown := summary.jobs - summary.with_gpus - summary.without_gpus:
        found += f", {unknown:,} whose GPUs the file does not give"
    folded = ((summary.steps, "step"), (summary.repeats, "repeated record"))
    return [
        ("found", found),
        ("states", _listed([f"{n:,} {state}" for state, n in summary.states.most_common()])),
        ("folded", " and ".join(_many(count, noun) for count, noun in folded if count)),
        ("left out", f"{_many(summary.left_out, 'job')} with no GPU" * bool(summary.left_out)),
    ]


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _printable(text: str) -> str:
    """Names come from the file: they must neither drive the terminal nor trip its encoding."""
    text = "".join(char if char.isprintable() or char == "\n" else "?" for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
