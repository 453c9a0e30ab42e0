"""What runs' workers have reported. It has a lock of its own, which ingest never waits for."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import lz4.block
import msgpack
import numpy as np
import orjson

from fastcol import limits
from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.scoped_index import united
from fastcol_server.features.runs.schema import Message
from fastcol_server.features.runs.tables import points as run_points
from fastcol_server.features.runs.tables.points import Damaged, Points
from fastcol_server.features.runs.tables.series import ALL_RANKS, RunSeries

FILE = "runs.db"
MIGRATIONS = [
    """
    CREATE TABLE attempts (
        number $KEY, run $INT, launch $TEXT, start $REAL, seen $REAL, workers $INT,
        job $TEXT, cluster $TEXT, over_limit $INT DEFAULT 0, about_rank $INT, config $TEXT,
        about $TEXT);
    CREATE INDEX attempts_by_run ON attempts (run, launch);
    CREATE TABLE streams (
        run $INT, id $TEXT, attempt $INT, rank $INT, is_fork $INT, host $TEXT, gpus $TEXT,
        state $TEXT, heard $REAL, dropped $INT, taken $TEXT, PRIMARY KEY (run, id)) $CLUSTERED;
    CREATE INDEX streams_by_attempt ON streams (attempt, rank);
    CREATE TABLE inbox (run $INT, attempt $INT, rank $INT, size $INT, data $BLOB);
    CREATE INDEX inbox_by_run ON inbox (run, size);
    CREATE TABLE costs (run $INT, viewer $TEXT, cost $BLOB, PRIMARY KEY (run, viewer))
    """
]
# Points wait in the inbox and are folded into blocks in bulk: each of a thousand workers would
# otherwise rewrite the same blocks.
FOLD_AT_BYTES = 4 << 20
COSTLY_S, REST = 0.2, 20  # after a longer fold, so many times as long
_ROW_BYTES = 4096  # what a message counts for at least


class Attempt(NamedTuple):
    """One launch of a run."""

    number: int
    run: int
    start: float
    seen: float
    workers: int
    job: str | None
    cluster: str | None
    config: str | None  # JSON
    reporting: int  # of its workers
    state: str
    dropped: int


class RunLog(Tables, name="log", steps=MIGRATIONS):
    def _setup(self) -> None:
        self._rests_until: dict[int, float] = {}
        self.series = RunSeries(self._database)
        self.snapshot, self.copy = self._database.snapshot, self._database.copy

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Takes the lock at once, since what is written rests on what is read."""
        with self._database.transaction():
            self._database.lock()
            yield

    def add(self, run: int, message: Message, heard: float, now: float) -> None:
        """Inside `writing`. `heard` is the message's time by the server's clock."""
        worker = message.worker
        attempt = self._attempt_of(run, message)
        self._run("UPDATE attempts SET seen = max(seen, ?) WHERE number = ?", message.time, attempt)
        self._add_stream(run, message.stream, attempt, message, message.stream != worker.id)
        select = "SELECT taken FROM streams WHERE run = ? AND id = ?"
        taken = json.loads(self._value(select, run, message.stream))
        if any(start <= message.sequence < end for start, end in taken):
            return
        taken = united([*map(tuple, taken), (message.sequence, message.sequence + 1)])
        self._run(
            "UPDATE streams SET taken = ?, "
            "heard = max(CASE WHEN heard > ? THEN 0 ELSE heard END, ?), dropped = max(dropped, ?), "
            "gpus = coalesce(?, gpus), state = CASE WHEN state IN ('running', ?) THEN ? "
            "ELSE state END "
            "WHERE run = ? AND id = ?",
            *(json.dumps(taken), now + limits.FUTURE_S, heard, message.dropped),
            json.dumps(worker.gpus) if worker.gpus else None,
            # A program's exit status is known only after it has finished.
            "finished" if message.state == "failed" else "running",
            *(message.state, run, message.stream),
        )
        if (about := message.about) is not None:
            rest = {name: value for name, value in about.items() if name != "config"}
            rest["user"] = message.user
            # A worker that has looked at the code comes before one that has not.
            rank = worker.rank + limits.RUN_WORKERS * ("packages" not in about)
            self._run(
                "UPDATE attempts SET about_rank = ?1, config = ?2, about = ?3 "
                "WHERE number = ?4 AND (about_rank IS NULL OR about_rank > ?1)",
                *(rank, _text(about.get("config") or None), _text(rest), attempt),
            )
        if message.tables:
            packed = msgpack.packb([message.tables, message.per_worker])
            data, size = run_points.sealed(lz4.block.compress(packed)), len(packed) + _ROW_BYTES
            insert = "INSERT INTO inbox VALUES (?, ?, ?, ?, ?)"
            self._run(insert, run, attempt, worker.rank, size, data)

    def _attempt_of(self, run: int, message: Message) -> int:
        worker, value = message.worker, self._value
        attempt = value("SELECT attempt FROM streams WHERE run = ? AND id = ?", run, worker.id)
        if attempt is not None:
            return int(attempt)
        # Where launches cannot be told apart, a rank that comes again belongs to the next.
        attempt = value(
            "SELECT number FROM attempts WHERE run = ? AND launch = ? AND NOT EXISTS (SELECT 1 "
            "FROM streams WHERE attempt = number AND rank = ?) ORDER BY number LIMIT 1",
            *(run, worker.launch, worker.rank),
        )
        if attempt is None:
            columns = "run, launch, start, seen, workers, job, cluster"
            row = run, worker.launch, worker.start, worker.start, worker.workers
            attempt = self._database.insert("attempts", columns, *row, worker.job, worker.cluster)
        update = "UPDATE attempts SET start = min(start, ?) WHERE number = ?"
        self._run(update, worker.start, attempt)
        self._add_stream(run, worker.id, attempt, message, False)
        return int(attempt)

    def _add_stream(self, run: int, id: str, attempt: int, message: Message, fork: bool) -> None:
        self._run(
            "INSERT INTO streams VALUES (?, ?, ?, ?, ?, ?, NULL, 'running', 0, 0, '[]') "
            "ON CONFLICT DO NOTHING",
            *(run, id, attempt, message.worker.rank, fork, message.worker.host),
        )

    def fold_if_full(self, run: int) -> None:
        """Inside `writing`."""
        select = "SELECT CAST(sum(size) AS BIGINT) FROM inbox WHERE run = ?"
        if (self._value(select, run) or 0) > FOLD_AT_BYTES:
            self._fold(run)

    def waiting(self, runs: Sequence[int]) -> list[int]:
        """Those that have points which cannot be read until they are folded."""
        select = f"SELECT DISTINCT run FROM inbox WHERE run {self._among}"
        return self._column(select, self._each(runs))

    def fold(self, run: int) -> None:
        with self.writing():
            began = time.thread_time()
            self._fold(run)
            if (took_s := time.thread_time() - began) > COSTLY_S:
                self._rests_until[run] = time.monotonic() + REST * took_s

    def is_resting(self, run: int) -> bool:
        """A page that refreshes must not fold a run's thousands of metrics without a pause."""
        return time.monotonic() < self._rests_until.get(run, 0)

    def _fold(self, run: int) -> None:
        kept = self.series.kept(run)
        merged = sum(rank == ALL_RANKS for _, rank in kept)
        room = {True: limits.RUN_METRICS - merged}
        room[False] = limits.RUN_WORKER_SERIES - (len(kept) - merged)
        for (attempt, name, rank), parts in self._empty_inbox(run).items():
            if (name, rank) not in kept and room[rank == ALL_RANKS] > 0:
                room[rank == ALL_RANKS] -= 1
                kept.add((name, rank))
            if (name, rank) in kept:
                self.series.add(run, attempt, name, rank, np.concatenate(parts))
            else:
                update = "UPDATE attempts SET over_limit = over_limit + ? WHERE number = ?"
                self._run(update, sum(map(len, parts)), attempt)

    def _empty_inbox(self, run: int) -> dict[tuple[int, str, int], list[Points]]:
        """By attempt, name and rank."""
        alike: defaultdict[tuple[Any, ...], list[tuple[int, bytes]]] = defaultdict(list)
        taken = self._run("SELECT attempt, rank, data FROM inbox WHERE run = ?", run)
        self._run("DELETE FROM inbox WHERE run = ?", run)
        for attempt, rank, data in taken:
            try:
                packed = lz4.block.decompress(run_points.opened(data))
            except Damaged:
                self.series.set_aside(run, data)
                continue
            tables, per_worker = msgpack.unpackb(packed, use_list=False)
            apart = frozenset(per_worker)
            for names, rows in tables:
                alike[attempt, names, apart].append((rank, rows))
        found: defaultdict[tuple[int, str, int], list[Points]] = defaultdict(list)
        for (attempt, names, apart), tables in alike.items():
            ranks, parts = zip(*sorted(tables, key=lambda table: table[0]), strict=True)
            rows = np.frombuffer(b"".join(parts), "<f8").reshape(-1, len(names) + 2)
            of_rows = np.repeat(ranks, [len(part) // rows[0].nbytes for part in parts])
            each, firsts = np.unique(of_rows, return_index=True)
            for column, name in enumerate(names, 2):
                points = run_points.single(rows[:, 0], rows[:, 1], rows[:, column], of_rows)
                found[attempt, name, ALL_RANKS].append(points)
                if name in apart:
                    for rank, own in zip(each.tolist(), np.split(points, firsts[1:]), strict=True):
                        found[attempt, name, rank].append(own)
        return found

    def attempts(self, runs: Sequence[int], now: float) -> dict[int, list[Attempt]]:
        """By run, oldest first."""
        rows = self._run(
            "SELECT number, attempts.run, start, seen, workers, job, cluster, config, "
            "CAST(sum(1 - is_fork) AS BIGINT), "
            "CASE WHEN count(CASE WHEN state = 'failed' AND is_fork = 0 THEN 1 END) > 0 "
            "THEN 'failed' "
            "WHEN count(CASE WHEN state != 'finished' AND is_fork = 0 THEN 1 END) = 0 "
            "THEN 'finished' "
            "WHEN max(CASE WHEN state = 'running' AND heard <= ? THEN heard END) > ? "
            "THEN 'running' ELSE 'dead' END, over_limit + sum(CAST(dropped AS DOUBLE PRECISION)) "
            "FROM attempts JOIN streams ON attempt = number "
            f"WHERE attempts.run {self._among} GROUP BY number "
            "ORDER BY start, launch, number",
            *(now + limits.FUTURE_S, now - limits.RUN_SILENCE_S, self._each(runs)),
        )
        found: dict[int, list[Attempt]] = {}
        for *row, dropped in rows:
            found.setdefault(row[1], []).append(Attempt._make([*row, int(dropped)]))
        return found

    def about(self, attempt: int) -> dict[str, Any]:
        text = self._value("SELECT about FROM attempts WHERE number = ?", attempt)
        return dict(orjson.loads(text)) if text else {}

    def places(self, attempt: int) -> list[tuple[int, str | None, list[str]]]:
        """Each worker's rank, host and GPUs."""
        select = "SELECT rank, host, gpus FROM streams WHERE attempt = ? AND is_fork = 0"
        rows = self._run(f"{select} ORDER BY rank", attempt)
        return [(rank, host, orjson.loads(gpus or "[]")) for rank, host, gpus in rows]

    def cost(self, run: int, viewer: str) -> dict[str, Any] | None:
        select = "SELECT cost FROM costs WHERE run = ? AND viewer = ?"
        return (stored := self._value(select, run, viewer)) and dict(orjson.loads(stored))

    def keep_cost(self, run: int, viewer: str, cost: dict[str, Any]) -> None:
        with self.writing():
            if self._run("SELECT 1 FROM attempts WHERE run = ?", run):
                insert = replacing("costs", "run, viewer", "cost")
                self._run(insert, run, viewer, orjson.dumps(cost))

    def numbers(self) -> set[int]:
        return set(self._column("SELECT DISTINCT run FROM attempts"))

    def drop(self, run: int) -> None:
        """In pieces, so that other runs' workers do not wait long. Its attempts go last."""
        while True:
            with self.writing():
                if not self.series.drop_some(run):
                    for table in ("inbox", "costs", "streams", "attempts"):
                        self._run(f"DELETE FROM {table} WHERE run = ?", run)
                    return
            time.sleep(0.01)  # SQLite's waiters poll for the lock

    def damage(self) -> Iterator[tuple[int | None, str]]:
        """Each with its run, where that is known."""
        with self.snapshot():
            yield from ((None, line) for line in self._database.problems())
            for series, block in self.series.damaged():
                yield series.run, f"steps {block.first} to {block.last} of {series.name!r}"
            for run, data in self._run("SELECT run, data FROM inbox"):
                try:
                    run_points.opened(data)
                except Damaged:
                    yield run, "the latest points"

    def repair(self) -> None:
        for run in self.waiting(sorted(self.numbers())):
            self.fold(run)
        with self.writing():
            self.series.repair()


def _text(value: object) -> str | None:
    return None if value is None else orjson.dumps(value).decode()
