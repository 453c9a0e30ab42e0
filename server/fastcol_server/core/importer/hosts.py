"""Reads the site's CSV of hosts and their labels."""

import time
from pathlib import Path

from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol_server.core.importer.sheet import naming, open_sheet
from fastcol_server.core.inventory.timeline import HostRow
from fastcol_server.core.util.times import parse_time, parse_zone

_OWN_LABELS = ("uuid", "gpu")
_NO_HEADER = "no header has a 'host' column; it should read like: host,cluster,rack"


def read_hosts(path: Path) -> list[HostRow]:
    rows: dict[tuple[str, int], HostRow] = {}
    with open_sheet(path, lambda header: "host" in header, _NO_HEADER) as sheet:
        for name in filter(None, sheet.header):
            if not is_name(name) or name in _OWN_LABELS or sheet.header.count(name) > 1:
                raise BadInput(f"the column '{name}' cannot be a label, or is there twice")
        for line, labels in sheet.rows:
            with naming(f"line {line}"):
                if not (host := labels.pop("host", "")):
                    raise BadInput("it has no host")
                since = parse_time(labels.pop("from", "0"), parse_zone(None), time.time())
                if rows.setdefault((host, since), HostRow(host, since, labels)).labels != labels:
                    raise BadInput(f"'{host}' is there twice; give the later row a 'from' time")
    return list(rows.values())
