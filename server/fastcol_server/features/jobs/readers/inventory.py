"""Reads a site's list of hosts with their GPUs."""

import re
from collections.abc import Mapping

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST, Inventory
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.reader import Evidence, Input, Reader
from fastcol_server.core.importer.sheet import first_header, naming, read_sheet
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.core.util.text import quote
from fastcol_server.core.util.times import parse_time

SENDER = "inventory"
_NO_ROWS = "it has no rows under a header like host,gpus,model,from,to"
_COLUMNS = {
    "host": ("host", "hostname", "node", "nodename", "machine", "sn"),
    "gpus": ("gpus", "gpu", "gpucount", "numgpus", "numberofgpus", "capgpu"),
    "model": ("model", "gpumodel", "gputype"),
    "cluster": ("cluster",),
    "from": ("from", "since"),
    "to": ("to", "until"),
}
_MEANINGS = {name: meaning for meaning, names in _COLUMNS.items() for name in names}
# A GPU log, a list of jobs or one of cables may have a host and GPUs too.
_OF_OTHERS = re.compile(r"time|job|pod|user|submit|^(date|start|end|index|uuid|nic|switch)$|util")

Key = tuple[str, str | None, int | None]  # host, cluster and start


def _name(title: str) -> str:
    return re.sub(r"[\W_]", "", title)


def _is_header(header: list[str]) -> bool:
    names = list(map(_name, header))
    meanings = set(map(_MEANINGS.get, names))
    # Alone, `gpu` is more often an index than a count.
    is_count = "model" in meanings or "gpu" not in names
    return {"host", "gpus"} <= meanings and is_count and not any(map(_OF_OTHERS.search, names))


def _recognises(source: Input) -> object:
    return first_header(source.file.head[:20], _is_header)


def _read(source: Input) -> None:
    if not (sheet := read_sheet(source.file, _is_header, _NO_ROWS)).rows:
        raise BadInput(_NO_ROWS)
    if len(sheet.rows) > limits.INVENTORY_ROWS:
        raise BadInput(f"an inventory may have {limits.INVENTORY_ROWS:,} rows at most")
    columns = [_MEANINGS.get(_name(title)) for title in sheet.header]
    if twice := next((one for one in columns if one and columns.count(one) > 1), None):
        raise BadInput(f"two of its columns may be '{twice}': rename the one that is not")
    records: dict[Key, Inventory] = {}
    for line, cells in sheet.rows:
        with naming(f"line {line}"):
            named = ((_MEANINGS.get(_name(title)), cell) for title, cell in cells.items())
            row = {name: " ".join(cell.split()) for name, cell in named if name}
            if row.get("host", "").lower() in ("total", "sum"):
                source.summary.skipped.add("a total", [line])
            elif row:
                _add(records, _record(row, source.options))
    latest = {key[:2]: records[key] for key in sorted(records, key=lambda key: key[2] or 0)}
    counts = [sum(record.gpus.values()) for record in latest.values()]
    source.summary.found.update({"hosts": len(counts), "hosts with GPUs": sum(map(bool, counts))})
    source.summary.found["GPUs"] = sum(counts)
    if any(record.start is None for record in records.values()):
        source.summary.notes.append(
            "a row with no 'from' holds for all the past; --start gives it one"
        )
    if ignored := [title for title in sheet.header if title and _name(title) not in _MEANINGS]:
        source.summary.notes.append(f"these columns are not used: {', '.join(ignored)}")
    source.store(SENDER, records.values())


def _record(row: Mapping[str, str], options: Options) -> Inventory:
    host, count = row.get("host", ""), row.get("gpus", "")
    if not re.fullmatch(r"[\w.-]{1,255}", host):
        raise BadInput(f"{quote(host)} is not the name of one host")
    if not (match := re.fullmatch(r"([0-9]{1,4})([.,]0{1,2})?", count)):
        raise BadInput(f"the GPUs of {host} must be a count, such as 8 or 0, not {quote(count)}")
    start, end = (_moment(row[name], options) if name in row else None for name in ("from", "to"))
    start = start or options.start
    if start and end and end <= start:
        raise BadInput(f"its 'to', {row['to']}, is not after its 'from'")
    model = row.get("model") or options.labels.get("model", "")
    cluster = row.get("cluster") or options.labels.get("cluster")
    return Inventory(host, cluster, start, end, {model: int(match[1])})


def _moment(cell: str, options: Options) -> int:
    if (time := parse_time(cell, options.zone, options.now)) < EARLIEST:
        raise BadInput(f"{quote(cell)} is before 2000; write it like 2025-06-12")
    return time


def _add(records: dict[Key, Inventory], new: Inventory) -> None:
    """A host with two models has a row for each."""
    key = short_name(new.host), new.cluster, new.start
    if old := records.get(key):
        if old.end != new.end or old.gpus.keys() & new.gpus.keys():
            raise BadInput(
                f"{key[0]} is there twice: give one row with its count of GPUs, or give the later "
                "row its own 'from' or 'cluster'"
            )
        new = new._replace(gpus={**old.gpus, **new.gpus})
    records[key] = new


READER = Reader("an inventory", _recognises, _read, Evidence.COMMON_WORDS)
