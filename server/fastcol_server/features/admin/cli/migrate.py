"""`fastcol migrate`."""

import argparse
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import UTC

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.folder import databases as database_options
from fastcol_server.core.folder.databases import MIGRATED, MIGRATION_NOTE
from fastcol_server.core.folder.folder import Folder, default_path
from fastcol_server.core.folder.retention_options import remembered
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.storage.clickhouse.store import ClickHouseStore
from fastcol_server.core.storage.embedded.cold.manifest import ManifestFile
from fastcol_server.core.storage.tiers import TIER_NAMES, date_of
from fastcol_server.core.util.times import format_duration, format_time
from fastcol_server.features.admin.cli import print_problems
from fastcol_server.features.admin.migration.compare import Difference
from fastcol_server.features.admin.migration.series import Migration, Progress
from fastcol_server.features.admin.migration.source import Source
from fastcol_server.features.admin.migration.target import Target

NOT_FINISHED = 3  # the exit status beside a running server
PROGRESS_EVERY_S = 5
DIFFERENCES_SHOWN = 50
LOCK_TIMEOUT_S = 5  # the lock of a try that was just killed may take a moment to go
_SAME = "The catalog and the series of {} days are the same in the databases."


def configure(parser: argparse.ArgumentParser) -> None:
    text = f"the data folder to move, in use or not (default: {default_path()})"
    parser.add_argument("--data", metavar="DIR", help=text)
    text = "copy nothing, and compare all of the folder with the databases anew"
    parser.add_argument("--check", action="store_true", help=text)
    database_options.configure(parser)


def run(args: argparse.Namespace) -> int:
    folder = Folder(args.data or default_path(), args.features)
    databases = database_options.from_args(args)
    if databases is None:
        raise BadInput("name the databases to move to, with --clickhouse and --postgres")
    if folder.databases:
        raise BadInput(f"{folder.path} holds only caches; --data names the folder to move")
    with (
        closing(folder.open_catalog()) as ours,
        folder.try_lock("`fastcol migrate`") as is_locked,
        closing(Source(folder.path, is_live=not is_locked)) as source,
        closing(databases.open_catalog(folder.path, folder.features)) as theirs,
        closing(ClickHouseStore(databases.clickhouse)) as store,
    ):
        return (_check if args.check else _move)(folder, source, ours, theirs, Target(store))


def _check(folder: Folder, source: Source, ours: Catalog, theirs: Catalog, target: Target) -> int:
    if source.is_live:
        raise BadInput(f"{folder.path} is in use, and changes: stop its server to compare it")
    progress = Migration(source, target, theirs.notes, _ProgressPrinter()).check()
    if problems := _series_problems(ours, progress) + _catalog_problems(ours, theirs):
        why = "no move has finished"
        if theirs.notes.get(MIGRATION_NOTE) == MIGRATED:
            why = "as they must once a server has used either"
        problems.append(f"the folder and the databases differ ({why})")
        return print_problems("migrate", problems)
    print(_SAME.format(progress.days))
    return 0


def _move(folder: Folder, source: Source, ours: Catalog, theirs: Catalog, target: Target) -> int:
    started = time.monotonic()
    if unknown := ours.unknown_tables():  # now, and not after hours of copying series
        raise BadInput(f"{unknown}, so it cannot move that folder")
    _require_free(ours, theirs, target)  # first, so as not to take the lock from a server
    with closing(_LeaderLease(theirs)) as lease:
        _require_free(ours, theirs, target)
        if target.store.claim(ours.identity) != ours.identity:
            raise BadInput(
                "the database in --clickhouse belongs to another catalog; name a new one"
            )
        theirs.notes.set(MIGRATION_NOTE, _moving_note(ours))
        migration = Migration(source, target, theirs.notes, _ProgressPrinter(lease.require))
        progress = migration.run(int(time.time()))
        problems = _series_problems(ours, progress)
        if not problems:
            print(_summary(progress, time.monotonic() - started), flush=True)
            if source.is_live:
                print(
                    "That is what was sealed so far; the folder is in use. Stop its server and "
                    "run this again: only what has changed is then copied, and the catalog."
                )
                return NOT_FINISHED
            ours.copy_to(theirs, replace=True)
            problems = _catalog_problems(ours, theirs)
        if problems:
            problems.append("the move has not finished, and servers refuse the databases")
            return print_problems("migrate", problems)
        lease.require()
        theirs.notes.set(MIGRATION_NOTE, MIGRATED)
    steps = (f"- {step}" for step in _next_steps(folder, ours))
    print(_SAME.format(progress.days), "", "Next:", *steps, sep="\n")
    return 0


def _require_free(ours: Catalog, theirs: Catalog, target: Target) -> None:
    """A move replaces and drops rows, so the databases must be its alone."""
    state = theirs.notes.get(MIGRATION_NOTE)
    if state == MIGRATED:
        raise BadInput(
            "a move to these databases has finished, and servers may have written to them "
            "since; --check compares them with the folder, and a new move needs empty ones"
        )
    if state not in (None, _moving_note(ours)):
        raise BadInput("another data folder is being moved to these databases")
    if state is None and not (theirs.is_empty() and target.is_empty()):
        which = "--clickhouse" if theirs.is_empty() else "--postgres"
        raise BadInput(f"the database in {which} is in use already; name an empty one")


def _moving_note(source: Catalog) -> str:
    return f"from {source.identity}"


class _LeaderLease:
    """Holds the catalog's leader lock, which keeps a second move out."""

    def __init__(self, catalog: Catalog) -> None:
        self._lock, deadline = catalog.lead(), time.monotonic() + LOCK_TIMEOUT_S
        while not self._lock.try_acquire():
            if time.monotonic() > deadline:
                self._lock.release()
                raise Unavailable("a server or another `fastcol migrate` is using these databases")
            time.sleep(0.2)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._renew)
        self._thread.start()

    def require(self) -> None:
        if not self._thread.is_alive():
            raise Unavailable("the lock in PostgreSQL was lost; run this again to go on")

    def close(self) -> None:
        self._ended.set()
        self._thread.join()
        self._lock.release()

    def _renew(self) -> None:
        with suppress(Unavailable):
            while not self._ended.wait(1) and self._lock.try_acquire():
                pass


class _ProgressPrinter:
    def __init__(self, check_lock: Callable[[], None] = lambda: None) -> None:
        self._check_lock = check_lock
        self._started = self._shown = time.monotonic()

    def __call__(self, progress: Progress) -> None:
        self._check_lock()
        if (now := time.monotonic()) - self._shown >= PROGRESS_EVERY_S:
            self._shown = now
            line = f"At {date_of(progress.day)}: {progress.share:.0%}"
            if progress.chunk_bytes:
                line += f", {progress.chunk_bytes / 2**20:,.0f} MiB copied"
            if progress.share > 0.02:
                left_s = (now - self._started) * (1 - progress.share) / progress.share
                line += f", about {left_s / 60:.0f} min left"
            print(line, file=sys.stderr, flush=True)


def _summary(done: Progress, seconds: float) -> str:
    return (
        f"Copied and compared {done.chunks:,} chunks ({done.chunk_bytes / 2**20:,.1f} MiB) in "
        f"{seconds:.1f} s; {done.unchanged_days} of {done.days} days were done already."
    )


def _series_problems(catalog: Catalog, progress: Progress) -> list[str]:
    shown = [_describe(catalog, one) for one in progress.differences[:DIFFERENCES_SHOWN]]
    return shown + ["and more"] * (len(progress.differences) > len(shown))


def _describe(catalog: Catalog, difference: Difference) -> str:
    tier, at, entity, metric, what = difference
    spans = [span for span in catalog.entities.label_index().spans if span.entity == entity]
    labels = spans[-1].labels if spans else {}
    known = [f"{name}={labels[name]}" for name in ("host", "gpu", "nic", "port") if name in labels]
    names = {one.id: one.name for one in catalog.metrics.all()}
    subject = " ".join([f"entity {entity}", *known])
    if metric is not None:
        subject += f", {names.get(metric, f'metric {metric}')}"
    return f"{TIER_NAMES[tier]} tier, {format_time(at, UTC)}, {subject}: {what}"


def _catalog_problems(ours: Catalog, theirs: Catalog) -> list[str]:
    here, there = ours.fingerprint(), theirs.fingerprint()
    tables = sorted(
        name for name in here.keys() | there.keys() if here.get(name) != there.get(name)
    )
    return [f"the catalog's table {name} differs in PostgreSQL" for name in tables]


def _next_steps(folder: Folder, catalog: Catalog) -> Iterator[str]:
    is_remembered = remembered(catalog.notes) is not None
    yield (
        "Start each server with these --clickhouse and --postgres, and a new --data for its "
        f"caches. Tokens{' and the retention' * is_remembered} stay as they were."
    )
    if not is_remembered:
        yield "This folder has no record of its retention: give the --keep options that it had."
    if not is_remembered and (cold := ManifestFile(folder.path).read()) and cold.days:
        kept = format_duration(cold.kept_s)
        yield (
            f"The cold days are ordinary 1 s data now. In place of --cold, give --keep-1s {kept} "
            f"--keep-30s {kept}."
        )
    for kind in folder.features.load("backup"):
        yield from kind(catalog).steps_after_migration()
    yield (
        f"{folder.path} is as it was. Start no server on it, and remove it when you no longer "
        "need a way back."
    )
