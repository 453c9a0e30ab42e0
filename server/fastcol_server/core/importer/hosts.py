"""Reads the site's CSV of hosts and their labels."""

import time
from pathlib import Path

from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol_server.core.importer.sheet import Sheet, naming, read_sheet
from fastcol_server.core.inventory.timeline import HostRow
from fastcol_server.core.util.times import parse_time, parse_zone

_OWN_LABELS = ("uuid", "gpu")


def read_hosts(path: Path) -> list[HostRow]:
    with naming(path):
        if not (sheet := read_sheet(path, lambda header: "host" in header)):
            raise BadInput("no header has a 'host' column; it should read like: host,cluster,rack")
        return _rows(sheet)


def _rows(sheet: Sheet) -> list[HostRow]:
    header = sheet.header
    for name in filter(None, header):
        if not is_name(name) or name in _OWN_LABELS or header.count(name) > 1:
            raise BadInput(f"the column '{name}' cannot be a label, or is there twice")
    rows: dict[tuple[str, int], HostRow] = {}
    for line, cells in sheet.rows:
        labels = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        with naming(f"line {line}"):
            if not (host := labels.pop("host", "")):
                raise BadInput("it has no host")
            since = parse_time(labels.pop("from", "0"), parse_zone(None), time.time())
            if rows.setdefault((host, since), HostRow(host, since, labels)).labels != labels:
                raise BadInput(f"'{host}' is there twice; give the later row a 'from' time")
    return list(rows.values())
