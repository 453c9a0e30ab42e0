"""Repairs rows of sacct's, which prints delimiters and line ends within a field as they are."""

import re
from collections.abc import Callable, Iterable, Iterator

from fastcol_server.core.importer.files.delimited import Row
from fastcol_server.features.jobs.readers.columns import TIMES, Columns

LINES_IN_ROW = 1000
SURPLUS_MAX = 200

_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline"),
    *("workdir", "extra", "container", "stdin", "stdout", "stderr"),
}
_LISTS = re.compile(r".*[tg]res.*|nodelist|flags|partition")


def _is_tres(text: str) -> bool:
    entries = [entry.partition("=") for entry in text.split(",")]
    names = {name for name, _, count in entries if count}
    return not text or len(names) == len(entries)


_CHECKS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("id", "alias"), re.compile(r"\d[^\s|]*").fullmatch),
    **dict.fromkeys(TIMES, re.compile(r"\d{4}-\d\d-\d\d.[\d:]+|\d{9,10}|Unknown|None|").fullmatch),
    **dict.fromkeys(("elapsed", "suspended"), re.compile(r"[\d:.-]+").fullmatch),
    **dict.fromkeys(("nodes", "cpus", "attempt"), re.compile(r"[\d.K]*").fullmatch),
    **dict.fromkeys(("user", "account", "cluster", "wckey"), re.compile(r"[^\s=]*").fullmatch),
    **dict.fromkeys(("alloc_tres", "req_tres"), _is_tres),
    "state": re.compile(r"[A-Z_]{4,}(?: by \d+)?").fullmatch,
    "exit_code": re.compile(r"\d+:\d+|").fullmatch,
    "hosts": re.compile(r"None assigned|(?:[\w.,-]|\[[\d,-]+\])*").fullmatch,
}


def join_lines(rows: Iterable[Row], columns: Columns) -> Iterator[Row]:
    """A short row takes in the lines after it, if they complete it."""
    width = len(columns.names)
    free = [spelling in _FREE_TEXT for spelling in columns.spellings]
    held: list[Row] = []
    joined: list[str] = []
    for number, cells in rows:
        goes_on = len(cells) < width if len(joined) < width else len(cells) == 1 and free[-1]
        if held and goes_on and any(free[: len(joined)]) and len(held) < LINES_IN_ROW:
            joined[-1:] = [f"{joined[-1]} {cells[0]}", *cells[1:]]
        else:
            yield from [(held[0][0], joined)] if len(joined) >= width else held
            held, joined = [], list(cells)
        held.append((number, cells))
    yield from [(held[0][0], joined)] if len(joined) >= width else held


class Realigner:
    """Finds the columns that a row's surplus cells belong to, by what the others must look like."""

    def __init__(self, columns: Columns, delimiter: str) -> None:
        self._delimiter = delimiter
        self._elastic = [
            name in _FREE_TEXT or (delimiter == "," and bool(_LISTS.fullmatch(name)))
            for name in columns.spellings
        ]
        self._checks = {at: _CHECKS[key] for key, at in columns.places.items() if key in _CHECKS}
        self._vital = [
            at for at in columns.places.values() if columns.spellings[at] not in _FREE_TEXT
        ]

    def repair(self, cells: list[str]) -> list[str] | None:
        """None unless there is a way, and the two most unlike ways differ in free text alone."""
        surplus = len(cells) - len(self._elastic)
        if surplus > SURPLUS_MAX:
            return None
        late, early = (self._fit(cells, surplus, backwards) for backwards in (False, True))
        if late and early and all(late[at] == early[at] for at in self._vital):
            return late
        return None

    def _fit(self, cells: list[str], surplus: int, backwards: bool) -> list[str] | None:
        ways: dict[int, list[str]] = {0: []}  # by the surplus cells used so far
        for at, elastic in enumerate(self._elastic):
            check = self._checks.get(at)
            longer: dict[int, list[str]] = {}
            for used in sorted(ways, reverse=backwards):
                for then in range(used, (surplus if elastic else used) + 1):
                    if then not in longer:
                        cell = self._delimiter.join(cells[at + used : at + then + 1])
                        if not check or check(cell):
                            longer[then] = [*ways[used], cell]
            ways = longer
        return ways.get(surplus)
