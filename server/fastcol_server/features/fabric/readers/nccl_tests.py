"""The results of nccl-tests, from among the other lines of a job's output."""

import re
import zlib
from dataclasses import dataclass, field

from fastcol.wire.records import Scalar

HELD_CHARS = 1024
_TESTS = ("all_reduce", "all_gather", "reduce_scatter", "alltoall", "broadcast", "sendrecv")
_LABEL = re.compile(r"^ *(?:\d+: |\[[\d,]+\]<stdout>: ?)")  # from srun -l and mpirun --tag-output
_PROGRAM = re.compile(r"\b([a-z][a-z_]{2,30})_perf(?:_mpi)?\b")
_RANK = re.compile(r"# +Rank +(\d+) .*?Pid +(\d{1,9}) on +([\w.-]{1,128}) device", re.A)
_AVERAGE = re.compile(r"# Avg bus bandwidth *: *(\d{1,9}(?:\.\d+)?)")
_WRONG = re.compile(r"# Out of bounds values *: *(\d{1,18})")
_FIGURE = r"(\d{1,12}(?:\.\d+)?(?:e[+-]?\d\d?)?)"
# The size, the count, the type, the operation and root where there are any, then out-of-place.
_ROW = re.compile(
    rf" *(\d{{1,15}}) +\d+ +[a-z]\w*(?: +[a-z]+)?(?: +-?\d+)??"
    rf" +{_FIGURE} +{_FIGURE} +{_FIGURE} +\S+(?: +\S+){{4}}(?: +\d{{4}}-\S+ \S+)? *$"
)


def is_header(text: str) -> bool:
    return "# nThread " in text


def name_in(text: str) -> str | None:
    """A test's name in a file's, however it is spelt."""
    plain = re.sub("[^a-z]", "", text.lower())
    return next((test for test in _TESTS if test.replace("_", "") in plain), None)


@dataclass
class Run:
    test: str | None
    hosts: dict[str, int] = field(default_factory=dict)  # each one's first pid
    ranks: int = 0
    size: int = -1
    algbw: float = 0
    busbw: float = 0
    average: float | None = None
    wrong: int = 0
    has_failed: bool = False
    checksum: int = 0

    def fields(self, named: str | None) -> dict[str, Scalar]:
        """A run that did not reach its end has no figure to compare."""
        is_whole = self.average is not None and self.size >= 0 and not self.has_failed
        found: dict[str, Scalar] = {"ranks": self.ranks, "hosts": len(self.hosts)}
        found |= {
            "test": self.test or named or self._inferred(),
            "failed": not is_whole or self.wrong > 0,
        }
        if is_whole:
            found |= {"bytes": self.size, "busbw": self.busbw, "mean_busbw": self.average}
        return found

    def _inferred(self) -> str:
        """Only an all-reduce has a bus bandwidth above its algorithm's."""
        return "all_reduce" if self.busbw > 1.1 * self.algbw else "unknown"


class Results:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._test: str | None = None
        self._begun = ""

    def take_start(self, text: str) -> None:
        """What stood before a line of NCCL's: the row goes on after it."""
        self._begun = (self._begun + _LABEL.sub("", text))[-HELD_CHARS:]

    def take(self, text: str) -> tuple[str, int] | None:
        """Returns the host and pid that the line names, if it does."""
        whole, self._begun = self._begun + _LABEL.sub("", text[:HELD_CHARS]), ""
        run = self.runs[-1] if self.runs else None
        if is_header(whole):
            self.runs.append(Run(self._test))
            self._test = None
        elif "_perf" in whole and "concluded" not in whole and (match := _PROGRAM.search(whole)):
            self._test = match[1]
        elif run is None or run.average is not None:
            pass
        elif match := _ROW.match(whole):
            run.checksum = zlib.crc32(" ".join(whole.split()).encode(), run.checksum)
            if int(match[1]) >= run.size:
                run.size, run.algbw, run.busbw = int(match[1]), float(match[3]), float(match[4])
        elif match := _RANK.search(whole):
            run.ranks += 1
            run.hosts.setdefault(match[3], int(match[2]))
            return match[3], int(match[2])
        elif match := _WRONG.search(whole):
            run.wrong = int(match[1])
        elif match := _AVERAGE.search(whole):
            run.average = float(match[1])
        elif re.search(r"Test (?:NCCL|CUDA) failure|: Test failure", whole):
            run.has_failed = True
        return None
