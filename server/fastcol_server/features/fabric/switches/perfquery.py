"""Reads the counters that `perfquery` prints for an InfiniBand switch."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import MIB
from fastcol.wire.records import EARLIEST, Batch
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.importer.host_files import batches, host_of, note, one_time
from fastcol_server.core.importer.reader import ImportSummary, Reader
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


class _Dump(NamedTuple):
    """One round over the ports."""

    time: int | None
    readings: list[Reading]


def _recognises(file: TextFile) -> bool:
    return any(_HEADING.match(" ".join(line.split())) for _, line in file.head[:20])


def _read(file: TextFile, options: Options, account: ImportSummary) -> Iterator[Batch]:
    times = [dump.time for dump in _dumps(file, options, ImportSummary())]
    if not times:
        raise BadInput("it has perfquery's headings, but no counter of a single port")
    switch, (dated, interval) = (
        host_of(file, options, account),
        _dated(times, file, options, account),
    )
    cadence, ports = Cadence(switch), set[str]()
    for time, dump in zip(dated, _dumps(file, options, account), strict=True):
        for reading in dump.readings:
            cadence.add(reading, time, interval)
            ports.add(reading.name)
        account.cover(time, time + interval)
        if cadence.waiting > ROWS_HELD:
            yield from batches(switch, cadence.samples())
    cadence.give_up(math.inf)
    yield from batches(switch, cadence.samples())
    account.found.update(ports=len(ports), rounds=len(times))


def _dated(
    times: list[int | None], file: TextFile, options: Options, account: ImportSummary
) -> tuple[list[int], int]:
    """Each round's time, and the interval."""
    known = [time for time in times if time is not None]
    gaps = [b - a for a, b in pairwise(known) if 0 < b - a <= limits.INTERVAL_S]
    usual = median_low(gaps) if gaps else DEFAULT_INTERVAL_S
    interval = max(1, round(options.interval_s or usual))
    if len(times) == 1:
        # Files of one round each must meet end to end, or no increase could be told.
        time = known[0] if known else one_time(file, options, account)
        text = f"one round gives no increase until the next is imported, {interval} s later"
        note(account, f"{text}; --interval sets that")
        return [time - time % interval], interval
    if len(known) == len(times):
        return known, interval
    if options.start is None or not options.interval_s:
        raise BadInput(
            "it has several rounds, and not each with a time: put the output of `date +%s` before "
            "each, or give --start and --interval"
        )
    return [options.start + place * interval for place in range(len(times))], interval


def _dumps(file: TextFile, options: Options, account: ImportSummary) -> Iterator[_Dump]:
    dump, seen = _Dump(None, []), set[tuple[str, bool]]()
    addresses: Counter[str] = Counter()
    port, extended = None, False
    for number, line in file.lines():
        line = " ".join(line.split())
        if heading := _HEADING.match(line):
            addresses[heading[2]] += 1
            if len(addresses) > 1:
                named = " and ".join(addresses)
                raise BadInput(f"line {number}: it has {named}; keep one switch in each file")
            port, extended = str(int(heading[3])), bool(heading[1])
            if (port, extended) in seen:
                yield from [dump] if dump.readings else []
                dump, seen = _Dump(None, []), set()
            seen.add((port, extended))
            if int(port) in (0, ALL_PORTS):
                account.skipped.add("sums over all ports, or of port 0; give -a -l", [number])
                port = None
        elif port and line.startswith("PortSelect:") and line.rpartition(".")[2] != port:
            account.skipped.add("ports whose heading is garbled", [number])
            port = None
        elif _TIME.fullmatch(line):
            time = parse_time(line, options.zone, options.now)
            if not EARLIEST <= time <= options.now + limits.FUTURE_S:
                raise BadInput(f"line {number}: {line} is in the future or before 2000; see --tz")
            yield from [dump] if dump.readings else []
            dump, seen, port = _Dump(time, []), set(), None
        elif port and (match := _COUNTER.fullmatch(line)) and match[1] in _COUNTERS:
            metric, unit, bits = _COUNTERS[match[1]]
            if not re.fullmatch(r"[0-9]{1,20}", match[2]) or number == file.unended_line:
                account.skipped.add("counters that are no number, or may be cut short", [number])
            elif int(match[2]) == 2 ** (64 if extended else bits) - 1:
                account.skipped.add("counters that are stuck at their maximum; give -x", [number])
            else:
                dump.readings.append(Reading("port", port, metric, int(match[2]) // unit))
    yield from [dump] if dump.readings else []


READER = Reader("perfquery's counters", _recognises, _read)
