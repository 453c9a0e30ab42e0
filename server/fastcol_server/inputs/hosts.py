"""Reads the site's CSV of hosts and their labels."""

import codecs
import csv
import io
import time
from pathlib import Path

from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol_server.catalog.timeline import HostRow
from fastcol_server.times import parse_time, parse_zone

_OWN_LABELS = ("uuid", "gpu")


def read_hosts(path: Path) -> list[HostRow]:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return _rows(data.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except (OSError, csv.Error, BadInput) as error:
        raise BadInput(f"{path}: {error}") from None


def _table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, which is the first row with a `host` cell, and the rows below it."""
    found = []
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for place, (_, row) in enumerate(rows):
            if "host" in (header := [cell.lower() for cell in row]):
                found.append((header, rows[place + 1 :]))
                break
    if not found:
        raise BadInput("no header has a 'host' column; it should read like: host,cluster,rack")
    return max(found, key=lambda table: len(table[0]))


def _rows(text: str) -> list[HostRow]:
    header, table = _table(text)
    for name in filter(None, header):
        if not is_name(name) or name in _OWN_LABELS or header.count(name) > 1:
            raise BadInput(f"the column '{name}' cannot be a label, or is there twice")
    rows: dict[tuple[str, int], HostRow] = {}
    for line, cells in table:
        if not any(cells) or cells[0].startswith("#") or [c.lower() for c in cells] == header:
            continue
        labels = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        try:
            if len(labels) < sum(map(bool, cells)):
                raise BadInput("it has a value under no column name")
            if not (host := labels.pop("host", "")):
                raise BadInput("it has no host")
            since = parse_time(labels.pop("from", "0"), parse_zone(None), time.time())
            if rows.setdefault((host, since), HostRow(host, since, labels)).labels != labels:
                raise BadInput(f"'{host}' is there twice; give the later row a 'from' time")
        except BadInput as error:
            raise BadInput(f"line {line}: {error}") from None
    return list(rows.values())
