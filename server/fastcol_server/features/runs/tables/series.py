"""Runs' metrics by step, in blocks that follow each other without overlap."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.db.sql import inserting
from fastcol_server.core.db.tables import Conditions, Tables
from fastcol_server.core.util import deadline
from fastcol_server.features.runs.tables import points as run_points
from fastcol_server.features.runs.tables.points import CELL, POINT, Cells, Damaged, Points

MIGRATIONS = [
    """
    CREATE TABLE series (
        number $KEY, run $INT, name $TEXT, rank $INT, attempt $INT, first $INT, last $INT,
        value $TEXT, UNIQUE (run, rank, name, attempt));
    CREATE TABLE blocks (
        number $KEY, series $INT, first $INT, last $INT, start $REAL, "end" $REAL,
        shift $INT, cell_s $REAL, fine_s $REAL, cells $BLOB, fine $BLOB, points $BLOB,
        UNIQUE (series, first));
    CREATE TABLE set_aside (run $INT, data $BLOB)
    """,
    # The rows lie far apart, between their points. In the index, a whole run is a few pages.
    """
    ALTER TABLE blocks ADD rough_s $REAL;
    ALTER TABLE blocks ADD rough $BLOB;
    CREATE INDEX blocks_in_brief
        ON blocks (series, first, last, start, "end", shift, cell_s, fine_s, rough_s, rough)
    """,
]
ALL_RANKS = -1
BLOCK_POINTS = 4096
CELLS = 32  # in a block's digest, at most about
FINER = 3  # its fine digest has 2**FINER times as many, and its rough one as many times fewer
FINE_FROM_POINTS = 1024
_BLOCK = 'number, first, last, start, "end", shift, cell_s, fine_s, rough_s, rough'
_STORED = "series, first, last, start, end, shift, cell_s, cells, fine_s, fine, rough_s, rough"


class Series(NamedTuple):
    """One attempt's part of a metric."""

    number: int
    run: int
    name: str
    rank: int
    attempt: int
    first: int
    last: int
    value: float  # the mean at its last step


class Block(NamedTuple):
    number: int
    first: int
    last: int
    start: float
    end: float
    shift: int  # a cell of its digest spans 2**shift steps
    cell_s: float  # and at most these seconds
    fine_s: float | None  # None where it has no fine digest
    rough_s: float | None
    rough: bytes | None


class RunSeries(Tables, name="series", steps=MIGRATIONS):
    def find(
        self, runs: Sequence[int], names: Sequence[str] | None = None, rank: int = ALL_RANKS
    ) -> list[Series]:
        where = Conditions(self._database, "rank = ?", rank)
        where.among("run", runs)
        where.among("name", names)
        select = f"SELECT * FROM series WHERE {where} ORDER BY run, name, attempt"
        rows = self._run(select, *where.values)
        return [Series._make([*row[:-1], float(row[-1])]) for row in rows]

    def kept(self, run: int) -> set[tuple[str, int]]:
        """Each name and rank."""
        return set(self._run("SELECT name, rank FROM series WHERE run = ?", run))

    def add(self, run: int, attempt: int, name: str, rank: int, points: Points) -> None:
        points = run_points.merged(points)
        first, last = int(points["step"][0]), int(points["step"][-1])
        key = run, name, rank, attempt
        self._run(
            "INSERT INTO series (run, name, rank, attempt, first, last) VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (run, rank, name, attempt) DO UPDATE "
            "SET first = min(series.first, excluded.first), last = max(series.last, excluded.last)",
            *(*key, first, last),
        )
        select = "SELECT number, last FROM series WHERE (run, name, rank, attempt) = (?, ?, ?, ?)"
        [(number, last_known)] = self._run(select, *key)
        near = self._run(
            "SELECT first, number FROM blocks WHERE series = ?1 AND first <= ?3 AND first >= "
            "coalesce((SELECT max(first) FROM blocks WHERE series = ?1 AND first <= ?2), 0) "
            "ORDER BY first",
            *(number, first, last),
        ) or [(0, None)]
        parts = np.split(points, points["step"].searchsorted([start for start, _ in near[1:]]))
        for (_, block), part in zip(near, parts, strict=True):
            if len(part):
                whole = run_points.merged(np.concatenate([self._take(run, block), part]))
                for at in range(0, len(whole), BLOCK_POINTS):
                    self._put(number, whole[at : at + BLOCK_POINTS])
                if whole["step"][-1] == last_known:  # as text, since SQLite has no NaN
                    value = repr(float(run_points.means(whole[-1:])[0]))
                    self._run("UPDATE series SET value = ? WHERE number = ?", value, number)

    def _take(self, run: int, block: int | None) -> Points:
        for data in self._column("SELECT points FROM blocks WHERE number = ?", block):
            self._run("DELETE FROM blocks WHERE number = ?", block)
            try:
                return run_points.unpack(data)
            except Damaged:
                self.set_aside(run, data)
        return np.empty(0, POINT)

    def _put(self, series: int, points: Points) -> None:
        first, last, times = int(points["step"][0]), int(points["step"][-1]), points["time_ms"]
        shift, cells = ((last - first) // CELLS).bit_length(), run_points.as_cells(points)
        cell_s, coarse = run_points.digest(points, cells, shift)
        fine_s = fine = rough_s = rough = None
        if len(points) >= FINE_FROM_POINTS:
            fine_s, fine = run_points.digest(points, cells, shift - FINER)
            rough_s, rough = run_points.digest(points, cells, shift + FINER)
        span = first, last, times.min() / 1000, times.max() / 1000
        digests = shift, cell_s, coarse, fine_s, fine, rough_s, rough
        insert = inserting("blocks", f"{_STORED}, points")
        self._run(insert, series, *span, *digests, run_points.pack(points))

    def set_aside(self, run: int, data: bytes) -> None:
        self._run("INSERT INTO set_aside VALUES (?, ?)", run, data)

    def has_set_aside(self, run: int) -> bool:
        return bool(self._run("SELECT 1 FROM set_aside WHERE run = ? LIMIT 1", run))

    def blocks(self, series: int, first: int = 0, last: int = 2**62) -> list[Block]:
        select = (
            f"SELECT {_BLOCK} FROM blocks {self._dialect.indexed_by('blocks_in_brief')} "
            "WHERE series = ? AND first <= ? AND last >= ? ORDER BY first"
        )
        return list(map(Block._make, self._run(select, series, last, first)))

    def points(self, block: Block) -> Points:
        deadline.check()
        select = "SELECT points FROM blocks WHERE number = ?"
        return run_points.unpack(self._value(select, block.number))

    def _digest(self, block: Block, column: str) -> bytes:
        select = f"SELECT {column} FROM blocks WHERE number = ?"
        return run_points.opened(self._value(select, block.number))

    def cells(
        self,
        blocks: Sequence[Block],
        digest_serves: Callable[[Block, int, float], bool],
        keep: Callable[[Points], Points],
    ) -> tuple[Cells, bool]:
        """From each block the coarsest digest whose cells' steps and seconds serve, or else a cell
        for each point that is kept. Also whether any was damaged, and so is missing."""
        parts, damaged = [], False
        for block in blocks:
            try:
                if block.rough_s is not None and digest_serves(
                    block, 1 << block.shift + FINER, block.rough_s
                ):
                    parts.append(run_points.opened(block.rough or b""))
                elif digest_serves(block, 1 << block.shift, block.cell_s):
                    parts.append(self._digest(block, "cells"))
                elif block.fine_s is not None and digest_serves(
                    block, 1 << block.shift - FINER, block.fine_s
                ):
                    parts.append(self._digest(block, "fine"))
                else:
                    parts.append(run_points.as_cells(keep(self.points(block))).tobytes())
            except Damaged:
                damaged = True
        return np.frombuffer(b"".join(parts), CELL), damaged

    def drop_some(self, run: int) -> bool:
        """Whether any of the run was left to remove."""
        own = "SELECT number FROM series WHERE run = ?"
        some = f"SELECT number FROM blocks WHERE series IN ({own}) LIMIT 512"
        if self._run(some, run):
            self._run(f"DELETE FROM blocks WHERE number IN ({some})", run)
            return True
        for table in ("series", "set_aside"):
            self._run(f"DELETE FROM {table} WHERE run = ?", run)
        return False

    def damaged(self) -> Iterator[tuple[Series, Block]]:
        for row in self._run("SELECT * FROM series"):
            for block in self.blocks(row[0]):
                try:
                    self._digest(block, "cells")
                    self.points(block)
                    if block.fine_s is not None:
                        self._digest(block, "fine")
                    if block.rough_s is not None:
                        run_points.opened(block.rough or b"")
                except Damaged:
                    yield Series._make(row), block

    def repair(self) -> None:
        """A damaged digest is made anew, and damaged points are set aside."""
        for series, block in list(self.damaged()):
            if len(points := self._take(series.run, block.number)):
                self._put(series.number, points)
