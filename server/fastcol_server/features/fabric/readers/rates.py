"""A CSV of NICs' bytes a second, with two columns for each: `ib0_tx_bytes_s`, `ib0_rx_bytes_s`."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME, MIB
from fastcol.wire._packed import pack
from fastcol.wire.records import Labels, Record, Samples
from fastcol_server.core.importer.files import numbers
from fastcol_server.core.importer.files.clock import read_times
from fastcol_server.core.importer.files.delimited import Candidate, find_header
from fastcol_server.core.importer.files.numbers import Floats
from fastcol_server.core.importer.reader import Input, Reader

VALUES_MAX = 32 << 20
ROWS_IN_RECORD = 3600
RATE_MAX = 1e13  # bytes a second; far over any link's
GAP_INTERVALS = 1.9
_COLUMN = re.compile(r"([a-z][\w.-]{0,63})[_ ](tx|rx)[_ ]bytes(?:[_ /]|_per_)s", re.A | re.I)
_TIME_NAMES = ("timestamp", "time", "datetime", "ts")
_NOT_NICS = ("total", "pcie", "nvlink", "gpu", "dcgm")


def _nic_columns(names: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Each column's device and metric, by its place."""
    matches = ((place, _COLUMN.fullmatch(name.strip())) for place, name in enumerate(names))
    return {
        # Capitals are the device's own only where the rest has none.
        place: (match[1] if match[2].islower() else match[1].lower(), f"net_{match[2].lower()}")
        for place, match in matches
        if match and not match[1].lower().startswith(_NOT_NICS)
    }


def _header(source: Input) -> Candidate | None:
    if not any("bytes" in text.lower() for _, text in source.file.head):
        return None
    found = find_header(source.file.head, lambda names: len(_nic_columns(names)))
    # A GPU log may carry its host's traffic too.
    has_gpus = found and re.search("(?i)gpu|uuid|power", ",".join(found.header.names))
    return None if has_gpus else found


def _rate(cell: str, decimal: str | None) -> float:
    if cell.isascii() and cell.isdigit():
        return float(cell)
    if numbers.is_no_value(cell := numbers.plain(cell)):
        return math.nan
    number = numbers.parse_number(cell, decimal)
    if number.unit or not 0 <= number.value <= RATE_MAX:
        raise ValueError(cell)
    return number.value


def _rows(found: Candidate, source: Input) -> tuple[Floats, Floats]:
    """The times in order, and a row of rates for each."""
    _, dialect, header = found
    names = [name.strip().lower() for name in header.names]
    time_at = next((names.index(name) for name in _TIME_NAMES if name in names), None)
    if time_at is None:
        raise BadInput("it has NICs' rates but no column named timestamp or time")
    places = list(_nic_columns(names))
    sample = (cell for _, cells in dialect.rows(source.file.head) for cell in cells)
    decimal = source.options.decimal or numbers.decimal_mark(sample)
    lines, stamps, rates = array("q"), [], array("d")
    for line, cells in dialect.rows(one for one in source.file.lines() if one[0] > header.line):
        try:
            if len(cells) != len(names):
                raise ValueError(line)
            rates.extend([_rate(cells[place], decimal) for place in places])
        except numbers.AmbiguousNumber as error:
            raise BadInput(f"line {line}: {error} needs --decimal point or comma") from None
        except ValueError:
            source.summary.skipped.add("garbled rows", [line])
            continue
        if len(rates) > VALUES_MAX:
            raise BadInput(f"it has over {VALUES_MAX:,} rates: split the file")
        lines.append(line)
        stamps.append(cells[time_at].strip())
    if len(stamps) < 2:
        causes = "".join(f"; {cause}" for cause in source.summary.skipped.describe())
        raise BadInput(f"it needs two rows with plain numbers of bytes a second{causes}")
    times = read_times(stamps, source)
    source.summary.skipped.add("rows with no usable time", np.array(lines)[np.isnan(times)])
    order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
    table = np.frombuffer(rates).reshape(len(times), -1)[order]
    table[table > RATE_MAX] = np.nan
    # Rows with one time, as where fractions of a second were cut off, give their mean.
    times, firsts, counts = np.unique(times[order], return_index=True, return_counts=True)
    if len(times) < 2:
        raise BadInput("it needs two rows with different times")
    return times, np.add.reduceat(table, firsts) / counts[:, None]


def _samples(nic: str, metric: str, times: Floats, rates: Floats) -> Iterator[Samples]:
    """A rate is that since the row before. Summed, they give the counter's readings."""
    steps = np.diff(times)
    usual_s = float(np.median(steps))
    interval = min(max(1, round(usual_s)), limits.INTERVAL_S)
    is_known = (steps < max(GAP_INTERVALS * usual_s, 1)) & np.isfinite(rates[1:])
    totals = np.concatenate([[0], np.cumsum(np.where(is_known, rates[1:] * steps, 0))]) / MIB
    edges = np.flatnonzero(np.diff(is_known, prepend=False, append=False))
    last = -math.inf
    for begin, end in edges.reshape(-1, 2):
        # A reading straight after the last run would claim an increase across the gap.
        first = math.ceil(max(times[begin], last + 2 * interval))
        moments = np.arange(first, math.floor(times[end]) + 1, interval)
        run = slice(begin, end + 1)
        readings = np.interp(moments, times[run], totals[run]).round().astype(np.int64)
        last = moments[-1] if len(moments) else last
        for at in range(0, len(moments), ROWS_IN_RECORD):
            part = readings[at : at + ROWS_IN_RECORD]
            values = pack(part.data, len(part))
            yield Samples(
                "nic", nic, int(moments[at]), interval, len(part), [BY_NAME[metric].id], values
            )


def _read(source: Input) -> None:
    found = _header(source)
    assert found
    times, rates = _rows(found, source)
    host = source.default_host()
    columns = list(_nic_columns(found.header.names).values())
    devices = list(dict.fromkeys(device for device, _ in columns))
    source.summary.found.update({"NICs": len(devices), "rows": len(times)})
    source.summary.cover(math.ceil(times[0]), math.floor(times[-1]))

    def records() -> Iterator[Record]:
        for device in devices:
            labels = {**source.options.labels, "nic": f"{device}/1"}
            yield Labels("nic", f"{host}/{device}/1", int(times[0]), labels)
        for (device, metric), column in zip(columns, rates.T, strict=True):
            yield from _samples(f"{host}/{device}/1", metric, times, column)

    source.store(host, records())


READER = Reader("NIC rates", _header, _read)
