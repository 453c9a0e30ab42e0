"""Reads what gnmic prints: its `event` format, and its default JSON."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from statistics import median_low
from typing import Any

import orjson

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import Record
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.importer.reader import Input, Reader
from fastcol_server.features.fabric.switches.cadence import Cadence, Reading
from fastcol_server.features.fabric.switches.drops import Drop
from fastcol_server.features.fabric.switches.leaves import Keys, bare, elements, found_in, is_fit

DOCUMENT_CHARS = 64 << 20
READINGS_SAMPLED = 1_000_000
ROWS_HELD = 100_000
DEFAULT_INTERVAL_S = 10
_SIGNS = re.compile(r'"timestamp":\s*\d{18,}'), re.compile(r'"(subscription-name|source)":')

Found = tuple[str, int, Reading | Drop]  # with its switch and time


def _recognises(source: Input) -> bool:
    start = source.file.start
    return '"values"' in start and all(sign.search(start) for sign in _SIGNS)


def _read(source: Input) -> None:
    intervals = _intervals(source)
    cadences: dict[str, Cadence] = {}
    events: defaultdict[str, list[Record]] = defaultdict(list)
    seen: set[tuple[str, str, str]] = set()

    def store(switch: str) -> None:
        source.store(switch, [*cadences[switch].samples(), *events.pop(switch, ())])

    for switch, time, one in _found(source):
        if switch not in cadences:
            cadences[switch] = Cadence(switch)
        if isinstance(one, Drop):
            events[switch].append(one.event(switch, time))
            source.summary.found["drop events"] += 1
        else:
            cadences[switch].add(one, time, intervals[switch, one.kind, one.metric])
            seen.add((one.kind, switch, one.name))
            source.summary.found["readings"] += 1
        source.summary.cover(time, time + 1)
        if cadences[switch].waiting + len(events[switch]) > ROWS_HELD // len(cadences):
            store(switch)
    if not cadences:
        skipped = "; skipped: " * bool(source.summary.skipped) + ", ".join(
            source.summary.skipped.describe()
        )
        raise BadInput(f"it is gnmic's output, but has no counter of a port or a queue{skipped}")
    for switch, cadence in cadences.items():
        cadence.give_up(math.inf)
        store(switch)
    source.summary.found.update(
        {"switches": len(cadences), **Counter(f"{one[0]}s" for one in seen)}
    )


def _intervals(source: Input) -> Mapping[tuple[str, str, str], int]:
    """For each switch and metric, the usual time between readings."""
    if source.options.interval_s:
        given = max(1, round(source.options.interval_s))
        return defaultdict(lambda: given)
    last: dict[tuple[str, ...], int] = {}
    gaps: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
    for switch, time, one in islice(_found(source.for_preview()), READINGS_SAMPLED):
        if isinstance(one, Reading):
            if 0 < (gap := time - last.get((switch, *one[:3]), time)) <= limits.INTERVAL_S:
                gaps[switch, one.kind, one.metric].append(gap)
            last[switch, *one[:3]] = time
    known = {key: median_low(some) for key, some in gaps.items()}
    usual = median_low(known.values()) if known else DEFAULT_INTERVAL_S
    return defaultdict(lambda: usual, known)


def _found(source: Input) -> Iterator[Found]:
    for line, message in _messages(source):
        tags = message.get("tags")
        tags = {bare(k): str(v) for k, v in tags.items()} if type(tags) is dict else {}
        stamp = message.get("timestamp")
        if type(stamp) is not int or not source.options.is_storable(stamp // 10**9):
            if "sync-response" not in message:
                source.summary.skipped.add("messages with no time, or one that cannot be", [line])
            continue
        switch = _switch(str(tags.get("source") or message.get("source") or ""), source)
        switch = switch or source.default_host()
        if not is_fit(switch) or "/" in switch:
            source.summary.skipped.add("messages whose source is no switch's name", [line])
            continue
        for path, keys, value in _values(message, tags):
            names = [bare(name) for name in path.split("/") if name]
            for one in found_in(names, keys, value):
                yield switch, round(stamp / 1e9), one


def _switch(address: str, source: Input) -> str:
    """gnmic names a switch by the address that it dialled."""
    if source.options.host:
        return source.options.host
    name = re.sub(r"^\[(.*)\](:\d+)?$|^([^:]*):\d+$", r"\1\3", address)
    if re.fullmatch(r"[\d.]+|.*:.*", name):
        source.summary.note("switches are named by address; the map needs their names: see --host")
    return name


def _values(message: dict[str, Any], tags: Keys) -> Iterator[tuple[str, Keys, Any]]:
    if type(values := message.get("values")) is dict:
        yield from ((path, tags, value) for path, value in values.items())
    updates = message.get("updates")
    for update in updates if type(updates) is list else ():
        if type(update) is dict and type(values := update.get("values")) is dict:
            parts = elements(f"{message.get('prefix', '')}/{update.get('Path', '')}")
            keys = {f"{bare(name)}_{key}": one[key] for name, one in parts for key in one}
            path = "/".join(name for name, _ in parts)
            yield from ((path, keys, value) for value in values.values())


def _messages(source: Input) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in _documents(source.file):
        try:
            document = orjson.loads(text)
        except orjson.JSONDecodeError:
            source.summary.skipped.add("messages that are broken or cut short", [line])
            continue
        for message in document if type(document) is list else [document]:
            if type(message) is dict:
                yield line, message


def _documents(file: TextFile) -> Iterator[tuple[int, str]]:
    """Each is one line, or is indented between its brackets. gnmic's remarks lie between them."""
    first, held, size = 0, list[str](), 0
    for number, line in file.lines(DOCUMENT_CHARS):
        opens = line.startswith(("{", "["))
        if held and (opens or size > DOCUMENT_CHARS):
            yield first, "".join(held)
            held = []
        if opens:
            first, size = number, 0
        if opens or held:
            held.append(line)
            size += len(line)
            if line.startswith(("}", "]")) or (opens and line.rstrip().endswith(("}", "]"))):
                yield first, "".join(held)
                held = []
    if held:
        yield first, "".join(held)


READER = Reader("gnmic's JSON", _recognises, _read)
