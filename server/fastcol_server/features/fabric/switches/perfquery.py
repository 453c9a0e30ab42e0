"""Reads the counters that `perfquery` prints for an InfiniBand switch."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import MIB
from fastcol_server.core.importer.reader import Input, Reader
from fastcol_server.core.util.times import parse_time
from fastcol_server.features.fabric.switches.cadence import Cadence, Reading

DEFAULT_INTERVAL_S = 60
ALL_PORTS = 255
ROWS_HELD = 100_000
_HEADING = re.compile(r"# Port (extended )?counters: (.+?) port (\d{1,3})\b")
_COUNTER = re.compile(r"(\w+):\.*(\S*)")
_TIME = re.compile(r"\d{10}|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*")
# The metric, how many of the counter's units make one of its own, and the bits that it has
# unless it is extended. Data is counted in words of four bytes.
_COUNTERS = {
    "PortXmitData": ("net_tx", MIB // 4, 32),
    "PortRcvData": ("net_rx", MIB // 4, 32),
    "PortXmitWait": ("xmit_wait", 1, 32),
    "SymbolErrorCounter": ("symbol_errors", 1, 16),
    "LinkErrorRecoveryCounter": ("link_recoveries", 1, 8),
    "LinkDownedCounter": ("link_downs", 1, 8),
    "PortRcvErrors": ("rx_errors", 1, 16),
    "PortRcvSwitchRelayErrors": ("rx_discards", 1, 16),
    "PortXmitDiscards": ("tx_discards", 1, 16),
}


class _Round(NamedTuple):
    """One reading of all the ports."""

    time: int | None
    readings: list[Reading]


def _recognises(source: Input) -> bool:
    return any(_HEADING.match(" ".join(line.split())) for _, line in source.file.head[:20])


def _read(source: Input) -> None:
    times = [one.time for one in _rounds(source.for_preview()) if one.readings]
    if not times:
        raise BadInput("it has perfquery's headings, but no counter of a single port")
    switch = source.default_host()
    dated, interval = _dated(times, source)
    cadence, ports = Cadence(switch), set[str]()
    rounds = (one for one in _rounds(source) if one.readings)
    for time, current in zip(dated, rounds, strict=True):
        for reading in current.readings:
            cadence.add(reading, time, interval)
            ports.add(reading.name)
        source.summary.cover(time, time + interval)
        if cadence.waiting > ROWS_HELD:
            source.store(switch, cadence.samples())
    cadence.give_up(math.inf)
    source.store(switch, cadence.samples())
    source.summary.found.update(ports=len(ports), rounds=len(times))


def _dated(times: list[int | None], source: Input) -> tuple[list[int], int]:
    """Each round's time, and the interval."""
    known = [time for time in times if time is not None]
    gaps = [b - a for a, b in pairwise(known) if 0 < b - a <= limits.INTERVAL_S]
    usual = median_low(gaps) if gaps else DEFAULT_INTERVAL_S
    interval = max(1, round(source.options.interval_s or usual))
    if len(times) == 1:
        # Files of one round each must meet end to end, or no increase could be told.
        time = known[0] if known else source.default_time()
        text = f"one round gives no increase until the next is imported, {interval} s later"
        source.summary.note(f"{text}; --interval sets that")
        return [time - time % interval], interval
    if len(known) == len(times):
        return known, interval
    if source.options.start is None or not source.options.interval_s:
        raise BadInput(
            "it has several rounds, and not each with a time: put the output of `date +%s` before "
            "each, or give --start and --interval"
        )
    return [source.options.start + place * interval for place in range(len(times))], interval


def _rounds(source: Input) -> Iterator[_Round]:
    current, seen = _Round(None, []), set[tuple[str, bool]]()
    first_address = ""
    port, extended = None, False
    for number, line in source.file.lines():
        line = " ".join(line.split())
        if heading := _HEADING.match(line):
            if (first_address := first_address or heading[2]) != heading[2]:
                named = f"{first_address} and {heading[2]}"
                raise BadInput(f"line {number}: it has {named}; keep one switch in each file")
            port, extended = str(int(heading[3])), bool(heading[1])
            if (port, extended) in seen:
                yield current
                current, seen = _Round(None, []), set()
            seen.add((port, extended))
            if int(port) in (0, ALL_PORTS):
                source.summary.skipped.add(
                    "sums over all ports, or of port 0; give -a -l", [number]
                )
                port = None
        elif port and line.startswith("PortSelect:") and line.rpartition(".")[2] != port:
            source.summary.skipped.add("ports whose heading is garbled", [number])
            port = None
        elif _TIME.fullmatch(line):
            time = parse_time(line, source.options.zone, source.options.now)
            if not source.options.is_storable(time):
                raise BadInput(f"line {number}: {line} is in the future or before 2000; see --tz")
            yield current
            current, seen, port = _Round(time, []), set(), None
        elif port and (match := _COUNTER.fullmatch(line)) and match[1] in _COUNTERS:
            metric, unit, bits = _COUNTERS[match[1]]
            if not re.fullmatch(r"[0-9]{1,20}", match[2]) or number == source.file.unended_line:
                source.summary.skipped.add(
                    "counters that are no number, or may be cut short", [number]
                )
            elif int(match[2]) == 2 ** (64 if extended else bits) - 1:
                source.summary.skipped.add(
                    "counters that are stuck at their maximum; give -x", [number]
                )
            else:
                current.readings.append(Reading("port", port, metric, int(match[2]) // unit))
    yield current


READER = Reader("perfquery's counters", _recognises, _read)
