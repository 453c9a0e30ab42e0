"""`fastcol import URL`: the history that a Prometheus or VictoriaMetrics has of the GPUs."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from typing import Any

from tqdm import tqdm

from fastcol.cli.values import label
from fastcol.errors import BadInput, FastcolError
from fastcol.wire.records import EARLIEST, Batch, Job, Samples, Source
from fastcol_server.core.importer.reader import Evidence, Input, Reader
from fastcol_server.core.importer.summary import ImportSummary
from fastcol_server.core.util.http_client import auth_from_file, checked_headers
from fastcol_server.core.util.times import format_time, parse_time
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.inputs.batches import Outcome, PendingBatch
from fastcol_server.features.prometheus.inputs.cardinality import CardinalityLimiter
from fastcol_server.features.prometheus.inputs.history import Api, matchers, windows

BATCHES_AT_ONCE = 6  # each waits for a commit, and the server needs threads for queries too

Send = Callable[[Batch], Any]


def _configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for the URL of a Prometheus or VictoriaMetrics").add_argument
    add("--from", dest="since", metavar="TIME", default="-92d", help="default: %(default)s")
    add("--to", dest="until", metavar="TIME", default="now", help="default: %(default)s")
    text = """which series, such as '{cluster="north"}' (default: all of dcgm-exporter's)"""
    add("--match", metavar="SELECTOR", help=text)
    text = "a file that holds a bearer token for it, or USER:PASSWORD"
    add("--source-auth-file", metavar="FILE", help=text)
    text = "such as X-Scope-OrgID=hpc; may be repeated"
    add("--source-header", metavar="NAME=VALUE", type=label, action="append", default=[], help=text)


def _read(source: Input) -> None:
    args, options, summary, send = source.args, source.options, source.summary, source.send
    start, end = (parse_time(t, options.zone, int(options.now)) for t in (args.since, args.until))
    start, end = max(start, EARLIEST), min(end, int(options.now) + 1)
    if start >= end:
        raise BadInput(f"--from {args.since} must be before --to {args.until}, and in the past")
    headers = checked_headers("source", args.source_header) | auth_from_file(args.source_auth_file)
    api = Api(source.path, headers)
    appender = SeriesAppender(Source.FILE, "import", CardinalityLimiter(), options.labels)
    total, done = Outcome(), start
    cards, jobs = set[tuple[str, str, object]](), set[str]()
    whole_until = start  # since an answer with a warning may lack a store's part
    hours = (end - start) / 3600
    bar = tqdm(desc="fetching", total=hours, unit="h", leave=False, disable=None, unit_scale=True)
    try:
        with bar:
            for until, outcome in windows(api, matchers(args.match), start, end, appender):
                for pending, refusal in _sent(outcome, send, 1 if args.data else BATCHES_AT_ONCE):
                    if refusal:
                        appender.note_refusal(pending, refusal, outcome)
                    else:
                        _note(pending, summary, jobs)
                cards.update(appender.cards)
                total.add(outcome)
                bar.update((until - done) / 3600)
                done, whole_until = until, whole_until if api.doubts else until
    except FastcolError as error:
        before = format_time(whole_until, UTC)
        advice = f"; what is before {before} is stored, so go on with --from {whole_until}"
        raise BadInput(f"{error}{advice * bool(total.samples)}") from None
    if api.doubts:
        raise BadInput(
            f"its answers from {format_time(whole_until, UTC)} on may be partial, as it warns: "
            f"{min(api.doubts)[:500]}; what it gave is stored, so put that right and repeat with "
            f"--from {whole_until}"
        )
    if not total.samples:
        raise BadInput("it has no samples of those series in that time")
    if total.lost >= total.samples:
        raise BadInput(f"none of its samples can be kept: {'; '.join(total.causes())}")
    counts = {
        "samples": total.samples - total.lost,
        "hosts": len({host for host, _, _ in cards}),
        "GPUs": len({_identity(*card) for card in cards if card[1] == "gpu"}),
        "MIG instances": len({card[2] for card in cards if card[1] == "mig"}),
        "jobs": len(jobs),
        "samples refused": total.refused.total(),
        "samples rejected": total.rejected,
    }
    summary.found.update({noun: count for noun, count in counts.items() if count})
    summary.notes += [*total.causes(), *(f"it warns: {text}" for text in sorted(api.warnings))]


def _identity(host: str, kind: str, entity: object) -> object:
    return entity if isinstance(entity, str) else (host, entity)


def _sent(outcome: Outcome, send: Send, at_once: int) -> Iterator[tuple[PendingBatch, str | None]]:
    """Each batch, and why it was refused. Only one of custom metrics may be."""

    def attempt(pending: PendingBatch) -> tuple[PendingBatch, str | None]:
        try:
            send(pending.batch)
        except BadInput as error:
            if not pending.is_custom:
                raise
            return pending, str(error)
        return pending, None

    if at_once == 1:
        yield from map(attempt, outcome.batches)
    else:
        with ThreadPoolExecutor(at_once) as threads:
            yield from threads.map(attempt, outcome.batches)


def _note(pending: PendingBatch, summary: ImportSummary, jobs: set[str]) -> None:
    for record in pending.batch.records:
        if isinstance(record, Samples):
            rows = record.rows
            length = rows * record.interval if isinstance(rows, int) else sum(rows)
            summary.cover(record.start, record.start + length)
        elif isinstance(record, Job):
            jobs.add(record.id)


READERS = [
    Reader("Prometheus's API", lambda source: source.is_url, _read, Evidence.URL, _configure)
]
