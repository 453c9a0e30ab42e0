"""Works out which links held when, from what each origin reported."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fastcol.wire.records import LINK_ORIGINS
from fastcol_server.core.inventory.timeline import Range, subtract
from fastcol_server.features.fabric.tables import Name, Statement

FOR_EVER = 2**62

End = tuple[Name, bool]  # a NIC has two sides: True is the one toward its GPUs


class Cable(NamedTuple):
    a: Name
    b: Name
    start: int
    end: int
    via: str


class _Claim(NamedTuple):
    precedence: int  # the lower wins
    cable: Cable  # `a` is the end that reported


def cables(statements: Sequence[Statement]) -> list[Cable]:
    """No two of them join the same things at the same time."""
    claims = list(_claims(statements))
    taken: defaultdict[End, list[_Claim]] = defaultdict(list)
    for claim in claims:
        own, other = _ends(claim.cable.a, claim.cable.b)
        taken[own].append(claim)
        # What a host sees of a switch says nothing of who else is on that port.
        if claim.cable.via != "lldp" or other[0][0] != "port":
            taken[other].append(claim)
    held: defaultdict[tuple[Name, Name], list[tuple[int, int, str]]] = defaultdict(list)
    for precedence, (a, b, start, end, via) in claims:
        # Several GPUs share a NIC, so only the GPU's own end can be taken.
        ends = [e for e in _ends(a, b) if not e[1] or e[0][0] == "gpu"]
        better = [
            rival.cable[2:4]
            for one in ends
            for rival in taken.get(one, ())
            if rival.precedence < precedence
        ]
        held[min(a, b), max(a, b)] += ((*part, via) for part in subtract(start, end, better))
    return [Cable(a, b, *run) for (a, b), parts in held.items() for run in _runs(parts)]


def _ends(a: Name, b: Name) -> tuple[End, End]:
    inward = "gpu" in (a[0], b[0])
    return (a, inward), (b, inward)


def _claims(statements: Sequence[Statement]) -> Iterator[_Claim]:
    """A report holds until its origin says something new about either end."""
    reported: defaultdict[tuple[End, str], list[int]] = defaultdict(list)
    for subject, via, time, peers in sorted(statements, key=lambda one: one.time):
        inward = subject[0] == "gpu" or via == "pci"
        for side in {inward, *("gpu" in (subject[0], peer[0]) for peer in peers)}:
            reported[(subject, side), via].append(time)
        for peer in peers:
            # A port has one cable. So has a NIC, unless it is an Ethernet bond.
            if via == "ibnetdiscover" or (via == "cabling" and peer[0] == "port"):
                reported[(peer, False), via].append(time)
    for subject, via, time, peers in statements:
        precedence = LINK_ORIGINS.index(via)
        for peer in peers:
            histories = [reported.get((end, via), ()) for end in _ends(subject, peer)]
            until = min(_after(times, time) for times in histories)
            yield _Claim(precedence, Cable(subject, peer, time, until, via))
            # A survey is mostly taken after the fact, so its first word fills the time before.
            if via == "ibnetdiscover" and all(not times or times[0] >= time for times in histories):
                yield _Claim(precedence + len(LINK_ORIGINS), Cable(subject, peer, 0, time, via))


def _after(times: Sequence[int], time: int) -> int:
    place = bisect_right(times, time)
    return times[place] if place < len(times) else FOR_EVER


def _runs(parts: Iterable[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    runs: list[tuple[int, int, str]] = []
    for start, end, via in sorted(parts):
        last: Range = runs[-1][:2] if runs else (0, -1)
        if runs and start <= last[1] and via == runs[-1][2]:
            runs[-1] = last[0], max(end, last[1]), via
        elif end > last[1]:
            runs.append((max(start, last[1]), end, via))
    return runs
